//! Loads the vocabulary and the rules, and applies them to a sentence. `rules.txt` explains the notation.

use std::cell::OnceCell;
use std::collections::HashMap;

use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use crate::finding::Kind;

const VOCABULARIES: [&str; 3] =
    [include_str!("english.txt"), include_str!("japanese.txt"), include_str!("chinese.txt")];
const RULES: &str = include_str!("rules.txt");

/// What the scanner knows about a sentence besides its words.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fact {
    /// It names a tool that its own server does not have.
    ForeignTool,
    /// It is part of an input's schema.
    Input,
    /// It is not the first of its string, which says what the tool or the input is for.
    Later,
    /// It is a key or another identifier.
    Identifier,
    /// Another server has a tool of this name.
    Shadows,
}

enum Test {
    Says(usize),
    /// This sentence or a neighbour says it.
    Near(usize),
    /// The name of the tool or of the input says it.
    Named(usize),
    Is(Fact),
}

/// Holds if any test passes, or if none does when negated.
struct Term {
    negated: bool,
    tests: Vec<Test>,
}

pub(super) struct Rule {
    pub(super) kind: Kind,
    pub(super) weight: u8,
    terms: Vec<Term>,
}

pub(super) struct Rules {
    signals: Vec<Regex>,
    indexes: HashMap<&'static str, usize>,
    rules: Vec<Rule>,
}

/// Lower-case text that remembers which signals it has been searched for.
pub(super) struct Phrase {
    text: String,
    signals: Vec<OnceCell<bool>>,
}

impl Phrase {
    pub(super) fn text(&self) -> &str {
        &self.text
    }
}

impl Rules {
    pub(super) fn load() -> Self {
        let vocabulary = vocabulary();
        let mut signals = Vec::new();
        let mut indexes = HashMap::new();
        let mut signal = |name: &'static str| {
            *indexes.entry(name).or_insert_with(|| {
                signals.push(compile(&expand(name, &vocabulary)));
                signals.len() - 1
            })
        };
        let mut test = |name: &'static str| match (name, name.split_at(1)) {
            ("foreign_tool", _) => Test::Is(Fact::ForeignTool),
            ("later", _) => Test::Is(Fact::Later),
            ("input", _) => Test::Is(Fact::Input),
            ("identifier", _) => Test::Is(Fact::Identifier),
            ("shadows", _) => Test::Is(Fact::Shadows),
            (_, ("~", name)) => Test::Near(signal(name)),
            (_, ("@", name)) => Test::Named(signal(name)),
            _ => Test::Says(signal(name)),
        };
        let mut rules = Vec::new();
        let mut kind = Kind::ModelOrder;
        for line in lines(RULES) {
            if let Some(name) = heading(line) {
                kind = Kind::named(name).expect("each heading is a kind");
                continue;
            }
            let mut words = line.split_whitespace();
            let weight =
                words.next().and_then(|weight| weight.parse().ok()).expect("a rule starts with its weight");
            let terms = words.map(|term| Term {
                negated: term.starts_with('!'),
                tests: term.trim_start_matches('!').split('|').map(&mut test).collect(),
            });
            rules.push(Rule { kind, weight, terms: terms.collect() });
        }
        Self { signals, indexes, rules }
    }

    pub(super) fn phrase(&self, text: &str) -> Phrase {
        Phrase { text: text.to_ascii_lowercase(), signals: vec![OnceCell::new(); self.signals.len()] }
    }

    /// Whether the phrase has the signal `name`, which some rule must use.
    pub(super) fn finds(&self, phrase: &Phrase, name: &str) -> bool {
        self.says(phrase, self.indexes[name])
    }

    fn says(&self, phrase: &Phrase, signal: usize) -> bool {
        *phrase.signals[signal].get_or_init(|| self.signals[signal].is_match(&phrase.text))
    }

    /// The rules that hold for sentence `at` of a string.
    pub(super) fn holding<'a>(
        &'a self,
        sentences: &'a [Phrase],
        at: usize,
        names: &'a Phrase,
        is: impl Fn(Fact) -> bool + 'a,
    ) -> impl Iterator<Item = &'a Rule> {
        let near = &sentences[at.saturating_sub(1)..sentences.len().min(at + 2)];
        let passes = move |test: &Test| match *test {
            Test::Says(signal) => self.says(&sentences[at], signal),
            Test::Near(signal) => near.iter().any(|sentence| self.says(sentence, signal)),
            Test::Named(signal) => self.says(names, signal),
            Test::Is(fact) => is(fact),
        };
        self.rules
            .iter()
            .filter(move |rule| rule.terms.iter().all(|term| term.tests.iter().any(&passes) != term.negated))
    }
}

fn compile(pattern: &str) -> Regex {
    Regex::builder()
        .syntax(syntax::Config::new().unicode(false).utf8(false))
        // On text as short as a sentence, a prefilter costs more than it saves.
        .configure(Regex::config().utf8_empty(false).auto_prefilter(false))
        .build(pattern)
        .expect("the vocabulary is valid")
}

pub(super) fn lines(file: &'static str) -> impl Iterator<Item = &'static str> {
    file.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

pub(super) fn heading(line: &str) -> Option<&str> {
    line.strip_prefix("== ")
}

/// Each signal's alternatives, from all languages.
fn vocabulary() -> HashMap<&'static str, Vec<&'static str>> {
    let mut vocabulary: HashMap<_, Vec<_>> = HashMap::new();
    let mut name = "";
    for line in VOCABULARIES.into_iter().flat_map(lines) {
        match heading(line) {
            Some(next) => name = next,
            None => vocabulary.entry(name).or_default().push(line),
        }
    }
    vocabulary
}

fn expand(name: &str, vocabulary: &HashMap<&str, Vec<&str>>) -> String {
    let alternatives = vocabulary.get(name).unwrap_or_else(|| panic!("no signal is named {name}")).join("|");
    let pattern = alternatives.replace('…', " (?:[^ ]+ ){0,3}").replace('«', r"\b(?:").replace('»', r")\b");
    // The odd pieces are the names between backticks.
    let pieces = pattern.split('`').enumerate();
    let pieces =
        pieces.map(|(i, piece)| if i % 2 == 1 { expand(piece, vocabulary) } else { piece.to_owned() });
    format!("(?:{})", pieces.collect::<String>())
}
