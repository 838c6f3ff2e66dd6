//! Reads TOML into a type, reporting every problem where serde would stop at the first.

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeArray, DeTable, DeValue, Deserializer};

use crate::Problem;
use crate::document::{Document, MAX_PROBLEMS};
use crate::secrets::{MASK, secrets_in};
use crate::text::{closest, pattern};

/// Reads `path` as a `T`. Give `T` `deny_unknown_fields`, and validate in `Deserialize` impls.
/// Under `flatten` or `untagged`, serde hides which key is wrong, so only the table is named.
pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T, Vec<Problem>> {
    deserialize(&Document::read(path).map_err(|problem| vec![problem])?)
}

/// [`read_toml`] for text that is already in hand. `path` only labels the problems.
pub fn parse_toml<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T, Vec<Problem>> {
    deserialize(&Document::new(path, text))
}

/// Takes each offending value out and tries again, until the rest reads.
fn deserialize<T: DeserializeOwned>(document: &Document) -> Result<T, Vec<Problem>> {
    let mut table = document.toml()?;
    let mut problems = Vec::new();
    let mut pruned = Pruned::default();
    while problems.len() < MAX_PROBLEMS {
        let error = match T::deserialize(Deserializer::from(table.clone())) {
            Ok(value) if problems.is_empty() => return Ok(value),
            Ok(_) => break,
            Err(error) => error,
        };
        let span = error.span().unwrap_or(table.span());
        let span = offending_item::<T>(&table, &span, error.message()).unwrap_or(span);
        let written = document.text.get(span.clone()).unwrap_or_default();
        let (message, hint, meant) = explain(error.message(), written);
        let is_echo = match error.message().strip_prefix("missing field `") {
            Some(field) => pruned.keys.contains(&(span.clone(), field.trim_end_matches('`').to_owned())),
            None => !error.message().starts_with("unknown field") && pruned.containers.contains(&span),
        };
        let root = table.span();
        let removed = pruned.take_from_table(table.get_mut(), &root, &span, meant.as_deref());
        if !is_echo {
            let written = written.trim_matches(['"', '\'']);
            let secrets = secrets_in(removed.as_deref().unwrap_or_default(), written);
            let is_value = !message.starts_with("unknown key");
            let message = secrets.iter().filter(|_| is_value).fold(message, |text, s| text.replace(s, MASK));
            problems.push(document.error(span.start, message, hint));
        }
        if removed.is_none() {
            break;
        }
    }
    problems.sort_by_key(|problem| problem.line);
    Err(problems)
}

/// A check inside an item's `Deserialize` impl is reported at the whole list. The item to blame is
/// the one whose removal, with all after it, first makes the complaint go away.
fn offending_item<T: DeserializeOwned>(
    table: &Spanned<DeTable>,
    span: &Range<usize>,
    message: &str,
) -> Option<Range<usize>> {
    let items: Vec<_> = list_at(table.clone().get_mut(), span)?.iter().map(Spanned::span).collect();
    let complains_with = |count: usize| {
        let mut table = table.clone();
        if let Some(list) = list_at(table.get_mut(), span) {
            *list = list.iter().take(count).cloned().collect();
        }
        let error = T::deserialize(Deserializer::from(table)).err();
        error.is_some_and(|error| error.span().as_ref() == Some(span) && error.message() == message)
    };
    let counts: Vec<_> = (0..items.len()).collect();
    let first_complaint = counts.partition_point(|count| !complains_with(*count));
    items.get(first_complaint.checked_sub(1)?).cloned()
}

fn list_at<'a, 'i>(table: &'a mut DeTable<'i>, span: &Range<usize>) -> Option<&'a mut DeArray<'i>> {
    fn within<'a, 'i>(
        value: &'a mut Spanned<DeValue<'i>>,
        span: &Range<usize>,
    ) -> Option<&'a mut DeArray<'i>> {
        let is_here = value.span() == *span;
        match value.get_mut() {
            DeValue::Table(table) => list_at(table, span),
            DeValue::Array(list) => {
                if is_here {
                    Some(list)
                } else {
                    list.iter_mut().find_map(|item| within(item, span))
                }
            }
            _ => None,
        }
    }
    table.iter_mut().find_map(|(_, value)| within(value, span))
}

/// What has been taken out, so that the gaps are not reported as further problems.
#[derive(Default)]
struct Pruned {
    containers: HashSet<Range<usize>>,
    keys: HashSet<(Range<usize>, String)>,
}

impl Pruned {
    /// Removes the innermost key or value at `span`, and returns its key.
    fn take_from_table(
        &mut self,
        table: &mut DeTable,
        own: &Range<usize>,
        span: &Range<usize>,
        meant: Option<&str>,
    ) -> Option<String> {
        let inner = table.iter_mut().find_map(|(_, value)| self.take_from(value, span, meant));
        let removed = inner.or_else(|| {
            let (key, _) = table.iter().find(|(key, value)| key.span() == *span || value.span() == *span)?;
            let key = key.clone();
            table.remove(&key);
            let names = [Some(&**key.get_ref()), meant].into_iter().flatten();
            self.keys.extend(names.map(|name| (own.clone(), name.to_owned())));
            Some(key.into_inner().into_owned())
        })?;
        self.containers.insert(own.clone());
        Some(removed)
    }

    fn take_from(
        &mut self,
        value: &mut Spanned<DeValue>,
        span: &Range<usize>,
        meant: Option<&str>,
    ) -> Option<String> {
        let own = value.span();
        match value.get_mut() {
            DeValue::Table(table) => self.take_from_table(table, &own, span, meant),
            DeValue::Array(list) => {
                let inner = list.iter_mut().find_map(|item| self.take_from(item, span, meant));
                let removed = inner.or_else(|| {
                    list.iter().find(|item| item.span() == *span)?;
                    *list = list.iter().filter(|item| item.span() != *span).cloned().collect();
                    Some(String::new())
                })?;
                self.containers.insert(own);
                Some(removed)
            }
            _ => None,
        }
    }
}

/// Turns serde's message into a message, a hint, and the key that was probably meant.
fn explain(error: &str, written: &str) -> (String, String, Option<String>) {
    static UNKNOWN: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?s)^unknown (field|variant) `(.*?)`, (?:expected|there are no)(.*)$"));
    static MISMATCH: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?s)^invalid (?:type|value): .*, expected (.*)$"));
    if let Some(found) = UNKNOWN.captures(error) {
        let choices: Vec<_> = found[3].split('`').skip(1).step_by(2).collect();
        let meant = closest(&found[2], choices.iter().copied());
        let hint = match meant {
            Some(meant) => format!("did you mean `{meant}`?"),
            None if choices.is_empty() => "remove it".to_owned(),
            None => format!("use one of: {}", choices.join(", ")),
        };
        let is_key = &found[1] == "field";
        let message = format!("unknown {} `{}`", if is_key { "key" } else { "value" }, &found[2]);
        return (message, hint, meant.filter(|_| is_key).map(str::to_owned));
    }
    if error == "invalid type: map, expected a sequence"
        && let Some((name, _)) = written.strip_prefix('[').and_then(|header| header.split_once(']'))
    {
        let message = format!("`{name}` is a list, and [{name}] makes it one table");
        return (message, format!("write [[{name}]] above each of its tables"), None);
    }
    if let Some(found) = MISMATCH.captures(error) {
        let wanted = match &found[1] {
            "a sequence" => "a list, in square brackets",
            "a string" => "text, in quotes",
            "a boolean" => "true or false, without quotes",
            "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number in range, without quotes",
            other if other == "a map" || other.starts_with("struct ") => "a table",
            other => other,
        };
        return ("this value is of the wrong kind".to_owned(), format!("write {wanted}"), None);
    }
    match error.strip_prefix("missing field ") {
        Some(key) => (format!("the key {key} is missing"), format!("add {key} to this table"), None),
        None => (error.to_owned(), "correct this value, or remove it".to_owned(), None),
    }
}
