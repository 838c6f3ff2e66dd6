//! A file's text, and its JSON or TOML as one tree that remembers where each value stands.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions};
use toml::de::{DeTable, DeValue};

use crate::Problem;

const MAX_FILE_BYTES: u64 = 16 << 20;
/// How many problems of one file are reported.
pub(crate) const MAX_PROBLEMS: usize = 100;

#[derive(Clone)]
pub(crate) struct Document {
    pub path: PathBuf,
    pub text: String,
    line_starts: Vec<usize>,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self, Problem> {
        let mut text = String::new();
        let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text));
        let refuse = |cause: &dyn std::fmt::Display, hint| {
            Problem::error(path, None, format!("cannot read {}: {cause}", path.display()), hint)
        };
        match read {
            Ok(size) if size as u64 > MAX_FILE_BYTES => Err(refuse(&"it is over 16 MiB", "check the path")),
            Ok(_) => Ok(Self::new(path, &text)),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                Err(refuse(&"it is not UTF-8 text", "save the file as UTF-8"))
            }
            Err(error) => Err(refuse(&error, "check the path and the file's permissions")),
        }
    }

    pub fn new(path: &Path, text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}').to_owned();
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { path: path.to_owned(), text, line_starts }
    }

    pub fn is_toml(&self) -> bool {
        self.path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
    }

    pub fn line_at(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|start| *start <= offset)
    }

    pub fn error(&self, offset: usize, message: impl AsRef<str>, hint: impl AsRef<str>) -> Problem {
        let line = self.line_at(offset);
        let end = self.line_starts.get(line).copied().unwrap_or(self.text.len());
        Problem::error(&self.path, Some(line), message, hint)
            .quoting(&self.text[self.line_starts[line - 1]..end])
    }

    /// The file's top-level value. An empty file is an empty map.
    pub fn tree(&self) -> Result<Node, Vec<Problem>> {
        if self.is_toml() {
            let table = self.toml()?;
            return Ok(Node::from_toml(table.span(), &DeValue::Table(table.into_inner())));
        }
        // A missing comma is refused: `"a" "b"` may have been meant as one argument or as two.
        let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
        match jsonc_parser::parse_to_ast(&self.text, &CollectOptions::default(), &options) {
            Ok(parsed) => Ok(parsed.value.map_or(Node::new(Value::Map(Vec::new())), Node::from_json)),
            Err(error) => Err(vec![self.error(
                error.range().start,
                format!("this is not valid JSON: {}", error.kind()),
                "look for a missing comma, quote or bracket here; a backslash is written `\\\\`",
            )]),
        }
    }

    pub fn toml(&self) -> Result<toml::Spanned<DeTable<'_>>, Vec<Problem>> {
        let (table, errors) = DeTable::parse_recoverable(&self.text);
        let mut problems: Vec<_> = (errors.iter().take(MAX_PROBLEMS))
            .map(|error| {
                let at = error.span().map_or(0, |span| span.start);
                let line = self.text.lines().nth(self.line_at(at) - 1).unwrap_or_default().trim();
                let header = line.strip_prefix('[').and_then(|rest| rest.split_once(']'));
                let hint = match header {
                    Some((name, _)) if error.message().starts_with("duplicate") && !name.starts_with('[') => {
                        format!("write [{name}] once, or [[{name}]] above each table of a list")
                    }
                    _ => "write `key = \"text\"`, with quotes round text and each key once in its table"
                        .to_owned(),
                };
                self.error(at, format!("this is not valid TOML: {}", error.message()), hint)
            })
            .collect();
        problems.sort_by_key(|problem| problem.line);
        problems.dedup_by_key(|problem| problem.line);
        if problems.is_empty() { Ok(table) } else { Err(problems) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Node {
    pub span: Range<usize>,
    pub value: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value {
    Null,
    Bool(bool),
    /// As written, so that `1.10` reaches a server unchanged.
    Number(String),
    Text(String),
    List(Vec<Node>),
    /// In file order, repeated keys included.
    Map(Vec<(String, Node)>),
}

impl Node {
    pub fn new(value: Value) -> Self {
        Self { span: 0..0, value }
    }

    fn from_json(json: ast::Value) -> Self {
        let span = json.start()..json.end();
        let value = match json {
            ast::Value::NullKeyword(_) => Value::Null,
            ast::Value::BooleanLit(flag) => Value::Bool(flag.value),
            ast::Value::NumberLit(number) => Value::Number(number.value.to_owned()),
            ast::Value::StringLit(text) => Value::Text(text.value.into_owned()),
            ast::Value::Array(list) => Value::List(list.elements.into_iter().map(Self::from_json).collect()),
            ast::Value::Object(map) => {
                let member = |p: ast::ObjectProp| (p.name.into_string(), Self::from_json(p.value));
                Value::Map(map.properties.into_iter().map(member).collect())
            }
        };
        Self { span, value }
    }

    fn from_toml(span: Range<usize>, toml: &DeValue) -> Self {
        let child = |item: &toml::Spanned<DeValue>| Self::from_toml(item.span(), item.get_ref());
        let value = match toml {
            DeValue::Boolean(flag) => Value::Bool(*flag),
            DeValue::Integer(number) => Value::Number(number.to_string()),
            DeValue::Float(number) => Value::Number(number.to_string()),
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Datetime(time) => Value::Text(time.to_string()),
            DeValue::Array(list) => Value::List(list.iter().map(child).collect()),
            DeValue::Table(map) => {
                let mut members: Vec<_> =
                    map.iter().map(|(k, v)| (k.get_ref().to_string(), child(v))).collect();
                members.sort_by_key(|(_, node)| node.span.start);
                Value::Map(members)
            }
        };
        Self { span, value }
    }

    pub fn to_json(&self) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Bool(flag) => (*flag).into(),
            Value::Number(digits) => match digits.parse::<serde_json::Number>() {
                Ok(number) if number.to_string() == *digits => number.into(),
                _ => digits.as_str().into(),
            },
            Value::Text(text) => text.as_str().into(),
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Map(members) => members.iter().map(|(key, node)| (key, node.to_json())).collect(),
        }
    }

    pub fn members(&self) -> &[(String, Node)] {
        if let Value::Map(members) = &self.value { members } else { &[] }
    }

    pub fn items(&self) -> &[Node] {
        if let Value::List(items) = &self.value { items } else { &[] }
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.members().iter().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    /// Any scalar as text: people write `"PORT": 8080` and `"DEBUG": true`.
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) | Value::Number(text) => Some(text),
            Value::Bool(flag) => Some(if *flag { "true" } else { "false" }),
            _ => None,
        }
    }

    pub fn set(&mut self, key: &str, value: Value) {
        if let Value::Map(members) = &mut self.value {
            members.retain(|(name, _)| name != key);
            members.push((key.to_owned(), Self { span: self.span.clone(), value }));
        }
    }

    pub fn rewrite_text(&mut self, rewrite: &mut impl FnMut(&str) -> String) {
        match &mut self.value {
            Value::Text(text) => *text = rewrite(text),
            Value::List(items) => items.iter_mut().for_each(|node| node.rewrite_text(rewrite)),
            Value::Map(members) => members.iter_mut().for_each(|(_, node)| node.rewrite_text(rewrite)),
            _ => {}
        }
    }
}
