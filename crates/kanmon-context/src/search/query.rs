//! Reads a query: which words it asks for.

use std::collections::HashSet;

use super::Index;
use super::words::{Word, words};

impl Index {
    /// Each word of `query`, once.
    pub(super) fn query_words(&self, query: &str) -> Vec<Word> {
        let query: String = query.split_inclusive(|c: char| !c.is_ascii_graphic()).map(generalised).collect();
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

/// A URL or a file's path is an argument, whose words would match tools by chance. Its kind and its
/// host or extension say which tool takes it. A path with no extension may be an API's, and stays.
fn generalised(piece: &str) -> String {
    let token = piece.trim_end_matches(|c: char| !c.is_ascii_graphic());
    let after = &piece[token.len()..];
    let token = token.trim_start_matches(['"', '\'', '`', '(']);
    let token = token.trim_end_matches(|c: char| c.is_ascii_punctuation());
    if let Some((_, address)) = token.split_once("http://").or(token.split_once("https://")) {
        return format!(" url {} {after}", address.split(['/', ':', '?']).next().unwrap_or_default());
    }
    let is_rooted = token.starts_with(['/', '~', '.']) || token.contains(":\\");
    match token.rsplit_once(['/', '\\']).and_then(|(folder, name)| Some((folder, name.rsplit_once('.')?.1))) {
        Some((folder, extension)) if is_rooted && !folder.is_empty() => format!(" file {extension} {after}"),
        _ => piece.to_owned(),
    }
}
