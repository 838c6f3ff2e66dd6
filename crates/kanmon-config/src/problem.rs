//! A located complaint about a file, and how it is shown.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use regex::Regex;
use serde::Serialize;

use crate::secrets::{MASK, looks_random};
use crate::text::{pattern, visible};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

/// Something wrong in a file. `Display` renders it with its source line, values masked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    pub file: PathBuf,
    /// Counted from 1. `None` when the problem is with the file as a whole.
    pub line: Option<usize>,
    pub message: String,
    pub hint: String,
    pub severity: Severity,
    #[serde(skip)]
    excerpt: Option<Box<str>>,
}

impl Problem {
    pub fn error(file: &Path, line: Option<usize>, message: impl AsRef<str>, hint: impl AsRef<str>) -> Self {
        Self {
            file: file.to_owned(),
            line,
            message: visible(message.as_ref()),
            hint: visible(hint.as_ref()),
            severity: Severity::Error,
            excerpt: None,
        }
    }

    pub fn into_warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    pub(crate) fn quoting(self, line: &str) -> Self {
        const LONGEST_EXCERPT: usize = 400;
        let excerpt = (line.len() <= LONGEST_EXCERPT).then(|| without_values(line.trim()).into());
        Self { excerpt, ..self }
    }

    /// The report for a terminal, with ANSI colours if asked.
    pub fn render(&self, colour: bool) -> String {
        let level = if self.is_error() { Level::ERROR } else { Level::WARNING };
        let path = visible(&self.file.to_string_lossy());
        let report = Group::with_title(level.primary_title(&self.message));
        let report = match (self.line, self.excerpt.as_deref()) {
            (Some(line), Some(excerpt)) if !excerpt.is_empty() => {
                let whole = AnnotationKind::Primary.span(0..excerpt.len());
                report.element(Snippet::source(excerpt).path(&path).line_start(line).annotation(whole))
            }
            (Some(line), _) => report.element(Origin::path(&path).line(line)),
            (None, _) => report.element(Origin::path(&path)),
        };
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        renderer.render(&[report.element(Level::HELP.message(&self.hint))])
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}

impl std::error::Error for Problem {}

/// Keeps a line's keys and punctuation. A broken line cannot be parsed to learn which values are
/// secret, so all are masked but those of a few keys that never hold one.
fn without_values(line: &str) -> String {
    const HARMLESS_KEYS: [&str; 4] = ["type", "transport", "action", "approver"];
    static HEADER: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\[\[?[a-z_]+(\.[\w-]+)*\]\]?$"));
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"(?x) (?<key> (?: ^ | [{,]\s* ) (?: "(?<quoted>[\w.-]{1,40})" \s* : | (?<bare>[\w.-]{1,40}) \s+ = ) \s* )
            | (?<mark> [\[\]{},\s] ) | "(?:[^"\\]|\\.)*" | [^"\s] [^\s]*? (?:$|\s) | .+"#,
        )
    });
    if HEADER.is_match(line) {
        return line.to_owned();
    }
    // Only before a quote or a bracket is a bare `=` surely no part of a value, as it is in base64.
    static TIGHT: LazyLock<Regex> = LazyLock::new(|| pattern(r#"^([a-z_]+)=(["'\[{])(.+)"#));
    let line = &TIGHT.replace(line, "$1 = $2$3");
    let mut shown = String::new();
    let mut harmless = false;
    for token in TOKEN.captures_iter(line) {
        let key = token.name("quoted").or(token.name("bare")).map(|key| key.as_str());
        let text = &token[0];
        let keep = match key {
            Some(key) => !looks_random(key),
            None => token.name("mark").is_some() || harmless || matches!(text, "true" | "false"),
        };
        harmless = key.is_some_and(|key| HARMLESS_KEYS.contains(&key));
        if keep {
            shown.push_str(text);
        } else if !shown.ends_with(MASK) {
            shown.push_str(MASK);
        }
    }
    visible(&shown.replace('\t', " "))
}
