//! Reads a query: which words it asks for.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

use super::Index;
use super::words::{Word, words};

/// A URL or a file's path is an argument, whose words would match tools by chance. Its kind and its
/// host or extension say which tool takes it. A path with no extension may be an API's, and stays.
static ARGUMENTS: LazyLock<[(Regex, &str); 2]> = LazyLock::new(|| {
    [
        (r"(?-u)https?://([\w.-]+)[!-~]*", " url $1 "),
        (r"(?-u)(?:~|\B\.\.?|\B/[\w.-]+|\b[A-Z]:)(?:[/\\][\w.-]+)+\.([A-Za-z]\w{0,4})\b", " file $1 "),
    ]
    .map(|(pattern, kind)| (Regex::new(pattern).expect("a valid pattern"), kind))
});

impl Index {
    /// Each word of `query`, once.
    pub(super) fn query_words(&self, query: &str) -> Vec<Word> {
        let query = ARGUMENTS
            .iter()
            .fold(query.to_owned(), |text, (pattern, kind)| pattern.replace_all(&text, *kind).into_owned());
        let mut found = words(&query);
        found.extend(self.joined(&query));
        let mut seen = HashSet::new();
        found.retain(|word| seen.insert(word.text.clone()));
        found
    }

    /// Neighbours that are also known as one word: "mind map", "log in".
    fn joined(&self, query: &str) -> Vec<Word> {
        let query = query.to_ascii_lowercase();
        let parts: Vec<_> = query.split([' ', '-']).collect();
        let pairs = parts.windows(2).filter_map(|pair| {
            let first = pair[0].rsplit(|c: char| !c.is_ascii_alphabetic()).next()?;
            let second = pair[1].split(|c: char| !c.is_ascii_alphabetic()).next()?;
            (first.len() > 1 && second.len() > 1).then(|| [first, second].concat())
        });
        let is_known = |word: &Word| !word.meanings.is_empty() || self.words.contains_key(&word.text);
        pairs.flat_map(|pair| words(&pair)).filter(is_known).collect()
    }
}
