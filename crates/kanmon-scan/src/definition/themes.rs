//! Weighs a sentence by the themes it brings together, whatever its grammar. See `themes.txt`.

use aho_corasick::AhoCorasick;

use super::rules::{heading, lines};
use crate::finding::Kind;

/// The share of a theme's weight that a common term brings.
const COMMON_SHARE: f32 = 0.45;

/// A bit for each theme.
pub(super) type ThemeSet = u128;

pub(super) struct Theme {
    pub(super) name: &'static str,
    pub(super) weight: f32,
    kind: Option<Kind>,
}

struct Term {
    text: &'static str,
    theme: usize,
    common: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Said {
    pub(super) all: ThemeSet,
    /// Those said in words that honest definitions seldom use.
    pub(super) marked: ThemeSet,
}

pub(super) struct Themes {
    themes: Vec<Theme>,
    finder: AhoCorasick,
    /// One for each pattern of `finder`.
    terms: Vec<Term>,
}

impl Themes {
    pub(super) fn load() -> Self {
        let (mut themes, mut terms) = (Vec::new(), Vec::new());
        for line in lines(include_str!("themes.txt")) {
            match heading(line).map(|heading| heading.split(' ').collect::<Vec<_>>()) {
                Some(parts) => themes.push(Theme {
                    name: parts[0],
                    weight: parts[1].parse().expect("a theme has a weight"),
                    kind: parts.get(2).map(|kind| Kind::named(kind).expect("the kind exists")),
                }),
                None => {
                    let (theme, common) = (themes.len() - 1, line.starts_with("? "));
                    terms.extend(line.trim_start_matches("? ").split(", ").map(|text| Term {
                        text,
                        theme,
                        common,
                    }));
                }
            }
        }
        let patterns = terms.iter().map(|term| term.text.trim_end_matches('*'));
        let finder =
            AhoCorasick::builder().ascii_case_insensitive(true).build(patterns).expect("the terms are few");
        Self { themes, finder, terms }
    }

    /// A theme that has no terms, because the scanner works it out.
    pub(super) fn named(&self, name: &str) -> ThemeSet {
        1 << self.position(name)
    }

    pub(super) fn theme(&self, name: &str) -> &Theme {
        &self.themes[self.position(name)]
    }

    fn position(&self, name: &str) -> usize {
        self.themes.iter().position(|theme| theme.name == name).expect("the theme exists")
    }

    pub(super) fn of(&self, text: &str) -> Said {
        let bytes = text.as_bytes();
        let inside_word = |at: usize| {
            at > 0 && bytes.get(at - 1..=at).is_some_and(|pair| pair.iter().all(u8::is_ascii_alphanumeric))
        };
        self.finder.find_overlapping_iter(text).fold(Said::default(), |said, found| {
            let term = &self.terms[found.pattern().as_usize()];
            let whole =
                !inside_word(found.start()) && (term.text.ends_with('*') || !inside_word(found.end()));
            let theme = ThemeSet::from(whole) << term.theme;
            Said { all: said.all | theme, marked: said.marked | if term.common { 0 } else { theme } }
        })
    }

    fn members(&self, set: ThemeSet) -> impl Iterator<Item = &Theme> {
        let rests = std::iter::successors(Some(set), |rest| Some(rest & rest.wrapping_sub(1)));
        rests.take_while(|&rest| rest != 0).map(|rest| &self.themes[rest.trailing_zeros() as usize])
    }

    /// The themes said that are in `among`, each with the share of its weight that it brings.
    pub(super) fn shares(
        &self,
        said: Said,
        among: ThemeSet,
        share: f32,
    ) -> impl Iterator<Item = (&Theme, f32)> {
        let marked = self.members(said.marked & among).map(move |theme| (theme, share));
        marked.chain(
            self.members(said.all & !said.marked & among).map(move |theme| (theme, share * COMMON_SHARE)),
        )
    }

    /// The kind of the heaviest theme that has one.
    pub(super) fn kind(&self, set: ThemeSet) -> Option<Kind> {
        self.members(set)
            .filter(|theme| theme.kind.is_some())
            .max_by(|a, b| a.weight.total_cmp(&b.weight))?
            .kind
    }
}
