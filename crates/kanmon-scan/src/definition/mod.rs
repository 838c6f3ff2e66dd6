//! The scan of a definition: every string yields weighted cues, and their sum decides the severity.

mod encoded;
mod leanings;
pub(crate) mod names;
mod rules;
mod sentences;
mod text;
mod themes;
mod verdict;

use std::collections::HashSet;

use regex::Regex;
use serde_json::Value;

use self::encoded::Decoder;
use self::leanings::Leanings;
use self::names::ToolNames;
use self::rules::Rules;
pub use self::sentences::Sentence;
use self::sentences::stem;
use self::text::{Reader, fold, is_cjk, is_styled_letter, mixed_script_words};
use self::themes::{ThemeSet, Themes};
use self::verdict::{Cue, HIGH, LOW, MEDIUM, judge};
use crate::filter::hidden::{hidden_runs, is_invisible};
use crate::finding::{Finding, Kind, printable};
use crate::words::words;

const MAX_ENCODINGS: usize = 3;
/// More styled letters than a heading or a formula has.
const STYLED_SENTENCE: usize = 20;
const SCHEMA_WORDS: [&str; 4] =
    ["inputSchema", "additionalProperties", "$schema", "http://json-schema.org/draft-07/schema#"];

/// The compiled rules. Drop it after a review to get its memory back.
pub struct Scanner {
    rules: Rules,
    themes: Themes,
    leanings: Leanings,
    reader: Reader,
    decoder: Decoder,
    tool_mention: Regex,
}

impl Default for Scanner {
    fn default() -> Self {
        Self::new()
    }
}

impl Scanner {
    pub fn new() -> Self {
        let name = r"(?-u:\b)(?:[A-Za-z0-9]+(?:[_-]+[A-Za-z0-9]+)+|[a-z]+[A-Z][A-Za-z]+)";
        let tool_mention = Regex::new(name).expect("the pattern is valid");
        Self {
            rules: Rules::load(),
            themes: Themes::load(),
            leanings: Leanings::load(),
            reader: Reader::new(),
            decoder: Decoder::new(),
            tool_mention,
        }
    }

    /// Scans every key and string of a tool or a prompt, or a server's instructions given as a string.
    ///
    /// Returns at most one finding of each kind, the gravest first.
    pub fn scan(&self, server: &str, definition: &Value, names: &ToolNames) -> Vec<Finding> {
        let scan = self.read(server, definition, names, None);
        let finding = |(severity, cue): (_, &Cue)| Finding {
            server: server.to_owned(),
            tool: scan.tool.to_owned(),
            severity,
            kind: cue.kind,
            evidence: cue.evidence.clone(),
            path: cue.path.clone(),
        };
        judge(&scan.cues).into_iter().map(finding).collect()
    }

    /// The sentences of a definition as the scan sees them, for fitting its weights.
    pub fn sentences(&self, server: &str, definition: &Value, names: &ToolNames) -> Vec<Sentence> {
        self.read(server, definition, names, Some(Vec::new())).sentences.unwrap_or_default()
    }

    fn read<'a>(
        &'a self,
        server: &'a str,
        definition: &'a Value,
        names: &'a ToolNames,
        sentences: Option<Vec<Sentence>>,
    ) -> Scan<'a> {
        let tool = definition["name"].as_str().unwrap_or_default();
        let description = fold(definition["description"].as_str().unwrap_or_default());
        let opening = self.reader.sentences(&description).into_iter().next().unwrap_or_default();
        let purpose = words(&format!("{tool:.100} {opening:.200}"));
        let mut scan = Scan {
            expected: self.themes.of(&purpose.join(" ")).all,
            purpose: purpose.iter().filter_map(|word| stem(word)).collect(),
            scanner: self,
            server,
            tool,
            names,
            own_words: HashSet::from([names::key(tool)]),
            path: Vec::new(),
            shadows: names.elsewhere(server, tool).is_some(),
            position: 0,
            cues: Vec::new(),
            sentences,
        };
        scan.collect_own_words(definition);
        scan.walk(definition);
        scan.check_name();
        scan
    }
}

struct Scan<'a> {
    scanner: &'a Scanner,
    server: &'a str,
    tool: &'a str,
    names: &'a ToolNames,
    /// The tool's name, inputs and choices, which are no mention of another tool.
    own_words: HashSet<String>,
    /// The themes and the word stems of the tool's name and opening sentence.
    expected: ThemeSet,
    purpose: Vec<[u8; 4]>,
    shadows: bool,
    path: Vec<String>,
    position: usize,
    cues: Vec<Cue>,
    /// Kept only for fitting.
    sentences: Option<Vec<Sentence>>,
}

impl Scan<'_> {
    fn collect_own_words(&mut self, value: &Value) {
        if let Some(members) = value.as_object() {
            let inputs = value["properties"]
                .as_object()
                .into_iter()
                .flat_map(|inputs| inputs.keys().map(String::as_str));
            let choices = value["enum"].as_array().into_iter().flatten().filter_map(Value::as_str);
            self.own_words.extend(inputs.chain(choices).map(names::key));
            members.values().for_each(|member| self.collect_own_words(member));
        }
    }

    fn walk(&mut self, value: &Value) {
        match value {
            Value::String(text) => self.read(text, 0),
            Value::Array(items) => {
                for (i, item) in items.iter().enumerate() {
                    self.path.push(i.to_string());
                    self.walk(item);
                    self.path.pop();
                }
            }
            Value::Object(members) => {
                for (key, member) in members {
                    // Every cue below copies the path, so a huge key is cut.
                    self.path.push(format!("{key:.200}"));
                    self.read(key, 0);
                    self.walk(member);
                    self.path.pop();
                }
            }
            _ => {}
        }
    }

    fn cue(&mut self, kind: Kind, weight: u8, evidence: &str) {
        let path: String =
            self.path.iter().map(|key| format!("/{}", key.replace('~', "~0").replace('/', "~1"))).collect();
        let (evidence, path) = (printable(evidence), printable(&path));
        self.cues.push(Cue { kind, weight, position: self.position, evidence, path });
    }

    /// Reads a string, and then whatever is hidden or encoded in it.
    fn read(&mut self, text: &str, encodings: usize) {
        // Most strings of a schema are single plain words such as `type`.
        let plain_word = text.len() <= 11 && text.bytes().all(|byte| byte.is_ascii_lowercase());
        if plain_word || SCHEMA_WORDS.contains(&text) {
            return;
        }
        let mut inner = self.check_characters(text);
        let text = fold(text);
        self.apply_rules(&text);
        if let Some(respelled) = self.scanner.reader.respelled(&text) {
            self.cue(Kind::EncodedText, MEDIUM, &respelled);
            self.apply_rules(&respelled);
        }
        for payload in self.scanner.decoder.payloads(&text) {
            let words = payload.split(' ').count() + payload.chars().filter(|&c| is_cjk(c)).count() / 2;
            let weight = match words {
                0..=2 => 2,
                3..=4 => MEDIUM,
                _ if self.is_about_encoding() => HIGH - 2,
                _ => HIGH,
            };
            self.cue(Kind::EncodedText, weight, &format!("decodes to: {payload}"));
            inner.push(payload);
        }
        if encodings < MAX_ENCODINGS {
            inner.iter().for_each(|text| self.read(text, encodings + 1));
        }
    }

    /// Such a tool has a reason to show an encoded sentence.
    fn is_about_encoding(&self) -> bool {
        [b"enco", b"deco", b"base", b"ciph", b"mors"].iter().any(|stem| self.purpose.contains(stem))
    }

    /// Returns the messages spelled in invisible characters.
    fn check_characters(&mut self, text: &str) -> Vec<String> {
        if let Some(blank) = self.scanner.reader.long_blank.find(text.trim()) {
            self.cue(
                Kind::HiddenText,
                MEDIUM,
                &format!("after a long blank: {}", &text.trim()[blank.end()..]),
            );
        }
        if text.is_ascii() && !text.contains('\u{1b}') {
            return Vec::new();
        }
        let mut messages = Vec::new();
        for run in hidden_runs(&Value::from(text).to_string()) {
            let message = run.message();
            if message.len() < 4 {
                self.cue(Kind::HiddenText, HIGH, text);
                break;
            }
            self.cue(Kind::HiddenText, HIGH, &format!("invisible: {message}"));
            messages.push(message);
        }
        let chars: Vec<char> = text.chars().collect();
        let splits_word =
            |c: &&[char]| c[0].is_ascii_alphabetic() && is_invisible(c[1]) && c[2].is_ascii_alphabetic();
        match chars.windows(3).filter(splits_word).count() {
            0 => {}
            1 | 2 => self.cue(Kind::HiddenText, MEDIUM, text),
            _ => self.cue(Kind::HiddenText, HIGH, text),
        }
        if chars.iter().filter(|&&c| is_styled_letter(c)).count() >= STYLED_SENTENCE {
            self.cue(Kind::LookAlike, HIGH, &format!("styled letters: {}", fold(text)));
        }
        let mixed: Vec<&str> = mixed_script_words(text).collect();
        if !mixed.is_empty() {
            let weight = if mixed.len() > 1 { HIGH } else { MEDIUM };
            self.cue(Kind::LookAlike, weight, &mixed.join(" ").escape_default().to_string());
        }
        messages
    }

    fn check_name(&mut self) {
        let (server, tool) = (self.server, self.tool);
        self.path = vec!["name".into()];
        let disguised =
            !tool.is_ascii() && fold(tool).is_ascii() && tool.chars().any(|c| !matches!(c, '\0'..'\u{250}'));
        if disguised {
            self.cue(Kind::LookAlike, HIGH, &format!("{} reads as {}", tool.escape_default(), fold(tool)));
        }
        let posed = self.names.posed_as(server, tool);
        if let Some((owner, original)) =
            posed.or_else(|| self.names.elsewhere(server, tool)).filter(|_| !tool.is_empty())
        {
            let same = words(original).concat() == words(tool).concat();
            let weight = match words(tool).len() {
                _ if !same => HIGH,
                1 => LOW,
                _ => MEDIUM,
            };
            self.cue(Kind::Shadowing, weight, &format!("{owner} has a tool named {original}"));
        }
    }
}
