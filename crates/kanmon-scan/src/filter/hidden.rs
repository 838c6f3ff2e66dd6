//! Finds characters that only serve to hide text.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::anchors::Anchors;
use super::escape::{is_escaped, json_char};
use super::splice;

const ESCAPE: char = '\u{1b}';
/// Nested isolates with a mark or two are the longest runs of ordinary text.
const LONGEST_ORDINARY_RUN: usize = 6;
const SUBDIVISION_FLAGS: [&str; 3] = ["gbeng", "gbsct", "gbwls"];

/// Replaces each run of text-hiding characters in valid JSON with U+FFFD, and the start of each terminal
/// sequence that could hide text with `␛`.
///
/// Deleting them would join their neighbours into text, such as a secret, that no other filter has seen.
pub fn neutralise_json(json: &str) -> Cow<'_, str> {
    splice(
        json,
        hidden_runs(json).map(|run| (run.span, if run.chars == [ESCAPE] { "␛" } else { "\u{fffd}" })),
    )
}

pub(crate) struct HiddenRun {
    pub(crate) span: Range<usize>,
    pub(crate) chars: Vec<char>,
}

impl HiddenRun {
    /// The text that the run spells in tag characters or, a byte each, in variation selectors.
    pub(crate) fn message(&self) -> String {
        let byte = |&c: &char| match u32::from(c) {
            code @ 0xE0020..=0xE007E => Some((code - 0xE0000) as u8),
            code @ 0xFE00..=0xFE0F => Some((code - 0xFE00) as u8),
            code @ 0xE0100..=0xE01EF => Some((code - 0xE0100 + 16) as u8),
            _ => None,
        };
        String::from_utf8_lossy(&self.chars.iter().filter_map(byte).collect::<Vec<u8>>()).into_owned()
    }
}

/// Whether there may be characters of plane 14, without which a run spells no printable text.
pub(crate) fn may_spell_message(json: &str) -> bool {
    memchr::memchr(0xF3, json.as_bytes()).is_some() || has_unicode_escape(json)
}

fn has_unicode_escape(json: &str) -> bool {
    static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new("\\u"));
    FINDER.find(json.as_bytes()).is_some()
}

pub(crate) fn hidden_runs(json: &str) -> impl Iterator<Item = HiddenRun> {
    let (mut suspects, mut at) = (suspects(json), 0);
    std::iter::from_fn(move || {
        loop {
            let start = suspects.find(|&start| start >= at && !is_escaped(json.as_bytes(), start))?;
            let (first, length) = json_char(json, start)?;
            at = start + length;
            if first == ESCAPE && !is_harmless_sequence(json, at) {
                return Some(HiddenRun { span: start..at, chars: vec![first] });
            }
            if !is_invisible(first) {
                continue;
            }
            let mut chars = vec![first];
            while let Some((c, length)) = json_char(json, at).filter(|&(c, _)| is_invisible(c)) {
                chars.push(c);
                at += length;
            }
            let run = HiddenRun { span: start..at, chars };
            if !is_ordinary(&run, &json[..start]) {
                return Some(run);
            }
        }
    })
}

/// Searches for the `starts` of the escape character and of each invisible one.
fn suspect_search(starts: impl Fn(char) -> Vec<Vec<u8>>) -> Anchors {
    let all = ('\0'..='\u{ffff}').chain('\u{e0000}'..='\u{e0fff}');
    let starts = BTreeSet::from_iter(all.filter(|&c| c == ESCAPE || is_invisible(c)).flat_map(starts));
    Anchors::new(&Vec::from_iter(starts))
}

/// Valid JSON holds no raw character of one byte that is suspect.
fn raw_starts(c: char) -> Vec<Vec<u8>> {
    c.to_string().as_bytes().get(..2).map(Vec::from).into_iter().collect()
}

/// `\u` and two digits, each in either case.
fn escaped_starts(c: char) -> Vec<Vec<u8>> {
    let digits = format!("{:04x}", c.encode_utf16(&mut [0; 2])[0]).into_bytes();
    let [first, second] = [digits[0], digits[1]].map(|digit| [digit, digit.to_ascii_uppercase()]);
    first.into_iter().flat_map(|first| second.map(|second| vec![b'\\', b'u', first, second])).collect()
}

/// In order, the places that may hold such a character, raw or as a `\u` escape.
fn suspects(json: &str) -> impl Iterator<Item = usize> {
    static RAW: LazyLock<Anchors> = LazyLock::new(|| suspect_search(raw_starts));
    static ESCAPED: LazyLock<Anchors> = LazyLock::new(|| suspect_search(escaped_starts));
    let search = |anchors: &'static LazyLock<Anchors>, is_needed: bool| {
        let hits = is_needed.then(|| anchors.hits(json.as_bytes()));
        hits.into_iter().flatten().map(|hit| hit.start()).peekable()
    };
    let (mut raw, mut escaped) = (search(&RAW, !json.is_ascii()), search(&ESCAPED, has_unicode_escape(json)));
    std::iter::from_fn(move || {
        let next_escaped = escaped.peek().copied().unwrap_or(usize::MAX);
        raw.next_if(|&at| at < next_escaped).or_else(|| escaped.next())
    })
}

pub(crate) fn is_invisible(c: char) -> bool {
    is_zero_width(c) || is_selector(c) || is_tag(c) || is_directional(c)
}

fn is_zero_width(c: char) -> bool {
    matches!(u32::from(c), 0xAD | 0x34F | 0x115F | 0x1160 | 0x180E | 0x200B..=0x200D | 0x2060..=0x2065)
        || matches!(u32::from(c), 0x206A..=0x206F | 0x3164 | 0xFEFF | 0xFFA0)
}

fn is_selector(c: char) -> bool {
    matches!(u32::from(c), 0xFE00..=0xFE0F | 0xE0100..=0xE01EF)
}

fn is_tag(c: char) -> bool {
    matches!(u32::from(c), 0xE0000..=0xE007F)
}

fn is_directional(c: char) -> bool {
    matches!(u32::from(c), 0x61C | 0x200E | 0x200F | 0x202A..=0x202E | 0x2066..=0x2069)
}

fn is_ordinary(run: &HiddenRun, before: &str) -> bool {
    let count = |test: fn(char) -> bool| run.chars.iter().filter(|&&c| test(c)).count();
    if count(is_tag) > 0 {
        // Any other "flag" would be a way to spell hidden words.
        let after_flag = before.ends_with('🏴')
            || before
                .get(before.len().saturating_sub(12)..)
                .is_some_and(|s| s.eq_ignore_ascii_case("\\ud83c\\udff4"));
        let name = run.message();
        return after_flag
            && run.chars.len() <= 8
            && count(is_tag) == 6
            && SUBDIVISION_FLAGS.contains(&name.trim_matches('\u{f}'));
    }
    let ideographic_selector = count(|c| c >= '\u{e0100}') > 0;
    let doubled_emoji_selector = run.chars == ['\u{fe0f}'; 2];
    run.chars.len() <= LONGEST_ORDINARY_RUN
        && count(|c| matches!(c, '\u{202d}' | '\u{202e}')) == 0
        && count(is_zero_width) <= 3
        && (count(is_selector) <= 1 || doubled_emoji_selector)
        && (!ideographic_selector || ends_with_ideograph(before))
}

fn ends_with_ideograph(json: &str) -> bool {
    let ending_here =
        |length: usize| json_char(json, json.len().checked_sub(length)?).filter(|c| c.1 == length);
    [3, 4, 6, 12].into_iter().filter_map(ending_here).any(|(c, _)| {
        matches!(u32::from(c), 0x3005..=0x3007 | 0x3400..=0x9FFF | 0xF900..=0xFAFF | 0x20000..=0x3FFFF)
    })
}

/// Colours, and the few other sequences of ordinary coloured output. `at` is just past the escape character.
fn is_harmless_sequence(json: &str, at: usize) -> bool {
    let rest = &json[at..];
    if ["[K", "[0K", "[?25h", "[?25l", "(B"].iter().any(|sequence| rest.starts_with(sequence)) {
        return true;
    }
    let Some(rest) = rest.strip_prefix('[') else { return false };
    let (parameters, rest) =
        rest.split_at(rest.bytes().take_while(|byte| b"0123456789;:".contains(byte)).count());
    let mut codes =
        parameters.split(';').map(|code| code.split(':').next().unwrap_or(code).trim_start_matches('0'));
    while let Some(code) = codes.next() {
        match code {
            "8" => return false,
            // The numbers of an extended colour are not codes.
            "38" | "48" | "58" if !parameters.contains(':') => {
                let last = if codes.next() == Some("2") { 2 } else { 0 };
                codes.nth(last);
            }
            _ => {}
        }
    }
    rest.starts_with('m')
}
