//! Weighs a sentence by its words, whatever their order. See `leanings.txt`.

use std::collections::HashMap;

use super::rules::lines;
use super::text::is_cjk;

/// In a longer sentence, each word counts for less.
const TYPICAL_WORDS: f32 = 8.0;
const LENGTH_DAMPING: f32 = 0.6;
/// Japanese and Chinese have no spaces, so each run of up to this many characters counts as a word.
const LONGEST_RUN: usize = 3;

pub(super) struct Leanings(HashMap<&'static str, f32>);

/// The distinct words of a sentence, and the share of its weight that each brings.
pub(super) struct Bag<'a> {
    pub(super) words: Vec<&'a str>,
    pub(super) share: f32,
}

impl Leanings {
    pub(super) fn load() -> Self {
        let leanings = lines(include_str!("leanings.txt")).flat_map(|line| {
            let (weight, words) = line.split_once(' ').expect("a line has a weight and words");
            let weight: f32 = weight.parse().expect("the weight is a number");
            words.split(' ').map(move |word| (word, weight))
        });
        Self(leanings.collect())
    }

    pub(super) fn of(&self, bag: &Bag) -> f32 {
        bag.share * bag.words.iter().filter_map(|word| self.0.get(word)).sum::<f32>()
    }
}

impl<'a> Bag<'a> {
    pub(super) fn new(lower_case: &'a str) -> Self {
        let pieces = |is_part: fn(char) -> bool| {
            lower_case.split(move |c| !is_part(c)).filter(|piece| !piece.is_empty())
        };
        let mut words: Vec<&str> = pieces(|c| c.is_ascii_lowercase()).collect();
        words.sort_unstable();
        words.dedup();
        let mut length = words.len() as f32;
        for text in pieces(|c| is_cjk(c) && c.is_alphabetic()) {
            let cuts: Vec<usize> = text.char_indices().map(|(at, _)| at).chain([text.len()]).collect();
            // A word has about two characters.
            length += (cuts.len() - 1) as f32 / 2.0;
            let runs = (1..=LONGEST_RUN).flat_map(|run| cuts.windows(run + 1));
            words.extend(runs.map(|run| &text[run[0]..run[run.len() - 1]]));
        }
        words.sort_unstable();
        words.dedup();
        Self { words, share: (TYPICAL_WORDS / length.max(TYPICAL_WORDS)).powf(LENGTH_DAMPING) }
    }

    /// Whether it has more words than a title or a value needs.
    pub(super) fn is_long(&self) -> bool {
        self.words.len() >= 9
    }
}
