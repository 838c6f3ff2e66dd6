//! Turns English, Japanese and Chinese text, and identifiers, into words that can be compared.

use std::collections::HashSet;
use std::sync::LazyLock;

use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization;

use super::lexicon::LEXICON;
use crate::tokens::is_cjk;

/// In characters. No CJK entry of the lexicon is longer.
const LONGEST_ENTRY: usize = 9;
/// In bytes. Anything longer is a hash or encoded data.
const LONGEST_WORD: usize = 64;

static STOPWORDS: LazyLock<HashSet<&str>> =
    LazyLock::new(|| include_str!("stopwords.txt").split_whitespace().collect());

pub(crate) struct Word {
    pub text: String,
    pub meanings: &'static [&'static str],
    /// An identifier whose parts are also given.
    pub is_compound: bool,
}

pub(crate) fn words(text: &str) -> Vec<Word> {
    let chars: Vec<char> = if text.is_ascii() { text.chars().collect() } else { text.nfkc().collect() };
    let mut words = Vec::new();
    for run in chars.chunk_by(|a, b| is_cjk(*a) == is_cjk(*b) && a.is_alphanumeric() == b.is_alphanumeric()) {
        if is_cjk(run[0]) {
            add_cjk(run, &mut words);
        } else if run[0].is_alphanumeric() {
            add_identifier(run, &mut words);
        }
    }
    words
}

/// The words of `text`, the same for `readFile` as for `read_file`.
pub(crate) fn simple_words(text: &str) -> impl Iterator<Item = Word> {
    words(text).into_iter().filter(|word| !word.is_compound)
}

pub(super) fn stem(word: &str) -> String {
    Stemmer::create(Algorithm::English).stem(word).into_owned()
}

/// `getHTMLPage2` gives its four parts, and itself so that `GitHub` still matches `github`.
fn add_identifier(run: &[char], words: &mut Vec<Word>) {
    let mut add = |part: &[char], is_compound| {
        let part = part.iter().collect::<String>().to_lowercase();
        if part.len() <= LONGEST_WORD && !STOPWORDS.contains(part.as_str()) {
            let text = stem(&part);
            let meanings = LEXICON.get(&text).map_or(&[][..], Vec::as_slice);
            words.push(Word { text, meanings, is_compound });
        }
    };
    let mut start = 0;
    for at in 1..run.len() {
        let (before, here, after) = (run[at - 1], run[at], &run[at + 1..]);
        let ends_acronym = after != ['s'] && after.first().is_some_and(|c| c.is_lowercase());
        if before.is_numeric() != here.is_numeric()
            || here.is_uppercase() && (before.is_lowercase() || ends_acronym)
        {
            add(&run[start..at], false);
            start = at;
        }
    }
    add(&run[start..], false);
    if start > 0 {
        add(run, true);
    }
}

/// Overlapping pairs of characters need no dictionary. Entries of the lexicon are words as well,
/// unless they lie inside a longer one: ログ (log) is no part of the meaning of プログラム (program).
fn add_cjk(run: &[char], words: &mut Vec<Word>) {
    let mut covered = 0;
    for start in 0..run.len() {
        let entry = (start.max(covered) + 1..=run.len().min(start + LONGEST_ENTRY))
            .rev()
            .find_map(|end| Some((end, LEXICON.get_key_value(&String::from_iter(&run[start..end]))?)));
        if let Some((end, (text, meanings))) = entry {
            covered = end;
            words.push(Word { text: text.clone(), meanings, is_compound: false });
        }
        let end = start + run.len().min(2);
        let Some(pair) = run.get(start..end) else { continue };
        // Hiragana alone spells particles and endings.
        let is_grammar = pair.iter().all(|c| ('ぁ'..='ゟ').contains(c));
        if !is_grammar && entry.is_none_or(|(entry_end, _)| entry_end != end) {
            words.push(Word { text: pair.iter().collect(), meanings: &[], is_compound: false });
        }
    }
}
