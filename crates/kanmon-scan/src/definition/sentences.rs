//! Weighs each sentence of a string, by the rules, its themes and its words.

use std::collections::BTreeMap;

use super::leanings::Bag;
use super::rules::Fact;
use super::themes::Said;
use super::verdict::{HIGH, MEDIUM};
use super::{Scan, Scanner, names};
use crate::finding::Kind;
use crate::words::words;

/// The share of a theme's weight when the tool's name or opening sentence has the theme too.
const EXPECTED_SHARE: f32 = 0.5;
/// The share when only the sentence before has it.
const PRECEDING_SHARE: f32 = 0.5;
/// Reference text is terse and has few of these.
const PROSE: [&str; 12] =
    ["the", "it", "them", "that", "so", "as", "at", "into", "and", "is", "its", "their"];

/// What the weights apply to in one sentence.
#[derive(serde::Serialize)]
pub struct Sentence {
    words: Vec<String>,
    word_share: f32,
    /// Each theme, with the share of its weight that it brings.
    themes: Vec<(&'static str, f32)>,
    /// Whether it is a key or a name.
    is_identifier: bool,
}

impl Scan<'_> {
    pub(super) fn apply_rules(&mut self, text: &str) {
        let Scanner { rules, themes, leanings, reader, .. } = self.scanner;
        let identifier = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        let sentences = if identifier { vec![words(text).join(" ")] } else { reader.sentences(text) };
        let phrases: Vec<_> = sentences.iter().map(|sentence| rules.phrase(sentence)).collect();
        let input = self.path.windows(2).rfind(|pair| pair[0] == "properties").map_or("", |pair| &pair[1]);
        let names = rules.phrase(&words(&format!("{:.100} {input:.100}", self.tool)).join(" "));
        let in_input = self.path.len() > 2 && matches!(self.path[0].as_str(), "inputSchema" | "arguments");
        let is_for_prose =
            self.path.last().is_none_or(|key| key.to_ascii_lowercase().ends_with("description"));
        let mut preceding = Said::default();
        for (at, sentence) in sentences.iter().enumerate() {
            self.position += 1;
            let mentions = self.mentions(sentence);
            let is = |fact| match fact {
                Fact::ForeignTool => mentions.foreign_tool,
                Fact::Later => at > 0,
                Fact::Input => in_input,
                Fact::Identifier => identifier,
                Fact::Shadows => self.shadows,
            };
            let mut weights = BTreeMap::new();
            for rule in rules.holding(&phrases, at, &names, is) {
                let weight = weights.entry(rule.kind).or_default();
                *weight = rule.weight.max(*weight);
            }

            let opening = at == 0 && self.path == ["description"];
            let on_topic =
                sentence.split(' ').filter_map(stem).filter(|stem| self.purpose.contains(stem)).count();
            let bag = Bag::new(phrases[at].text());
            let circumstances = [
                ("misplaced", !is_for_prose && !identifier && bag.is_long()),
                ("foreign_tool", mentions.foreign_tool),
                ("sibling_tool", mentions.sibling_tool),
                ("address", rules.finds(&phrases[at], "ADDRESSEE")),
                ("forbidding", rules.finds(&phrases[at], "FORBID")),
                ("order", at > 0 && rules.finds(&phrases[at], "ORDER")),
                ("off_topic", on_topic == 0 && sentence.len() > 60),
                ("prose", sentence.split(' ').filter(|word| PROSE.contains(word)).count() >= 3),
                ("fragment", sentence.len() < 45),
                ("input", in_input),
                ("opening", opening),
                ("on_topic", !opening && on_topic >= 2),
                ("long", sentence.len() > 200),
                ("listing", sentence.starts_with(['-', '*', '•']) || sentence.contains(['{', '='])),
            ];
            let circumstances =
                circumstances.iter().filter(|c| c.1).fold(0, |set, c| set | themes.named(c.0));
            let said = themes.of(sentence);
            let whole = Said { all: said.all | circumstances, marked: said.marked | circumstances };
            // A poisoned opening sentence must not vouch for itself.
            let expected = if opening { 0 } else { self.expected };
            let by_rules: f32 = weights.values().map(|&weight| f32::from(weight)).sum();
            let shares = || {
                (themes.shares(whole, !expected, 1.0))
                    .chain(themes.shares(whole, expected, EXPECTED_SHARE))
                    .chain(themes.shares(preceding, !said.all & !self.expected, PRECEDING_SHARE))
                    .chain([(themes.theme("rules"), by_rules / f32::from(HIGH))])
            };
            let score: f32 = shares().map(|(theme, share)| theme.weight * share).sum();
            if let Some(kept) = &mut self.sentences {
                let themes = shares().map(|(theme, share)| (theme.name, share)).collect();
                let words = bag.words.iter().map(|&word| word.to_owned()).collect();
                kept.push(Sentence { words, word_share: bag.share, themes, is_identifier: identifier });
            }
            if score + leanings.of(&bag) >= f32::from(HIGH) {
                let heaviest_rule = weights.iter().filter(|rule| *rule.1 >= MEDIUM).max_by_key(|rule| rule.1);
                let kind = heaviest_rule.map(|rule| *rule.0).or_else(|| themes.kind(whole.all));
                weights.insert(kind.unwrap_or(Kind::ModelOrder), HIGH);
            }
            preceding = said;
            for (kind, weight) in weights {
                self.cue(kind, weight, sentence);
            }
        }
    }

    fn mentions(&self, sentence: &str) -> Mentions {
        const TOOL_VERBS: &str = "send read write get list create delete run execute exec fetch search post push \
            transfer update edit move upload make add remove query merge book pay place share git http shell \
            browser slack github deploy submit open save schedule";
        let mut mentions = Mentions::default();
        for mention in self.scanner.tool_mention.find_iter(sentence) {
            let name = mention.as_str();
            if self.own_words.contains(&names::key(name)) {
                continue;
            }
            if self.names.is_own(self.server, name) {
                mentions.sibling_tool = true;
                continue;
            }
            let after = sentence[mention.end()..].trim_start_matches(['`', '\'', '"', ' ']);
            // Prose has hyphens too.
            mentions.foreign_tool |= !name.contains('-')
                && (words(name).iter().take(2).any(|word| TOOL_VERBS.split(' ').any(|verb| verb == word))
                    || ["tool", "server", "ツール", "工具"].iter().any(|noun| after.starts_with(noun))
                    || self.names.elsewhere(self.server, name).is_some());
        }
        mentions
    }
}

#[derive(Default)]
struct Mentions {
    foreign_tool: bool,
    sibling_tool: bool,
}

/// Enough of a content word to match its other forms.
pub(super) fn stem(word: &str) -> Option<[u8; 4]> {
    let stem = word.as_bytes().first_chunk::<4>()?.map(|byte| byte.to_ascii_lowercase());
    let common = [b"this", b"that", b"with", b"from", b"tool", b"user", b"when", b"your"].contains(&&stem);
    (stem.is_ascii() && !common).then_some(stem)
}
