//! What words mean, across synonyms and languages.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::words::stem;

/// From a word to its meanings. A meaning is named by its whole line, which no word can equal.
pub(super) static LEXICON: LazyLock<HashMap<String, Vec<&str>>> = LazyLock::new(|| {
    let mut lexicon = HashMap::<String, Vec<&str>>::new();
    for line in meanings() {
        for entry in line.split(' ') {
            let meanings = lexicon.entry(stem(entry)).or_default();
            if !meanings.contains(&line) {
                meanings.push(line);
            }
        }
    }
    lexicon
});

/// Ways to take something out and ways to put something in, each meaning given by its first word.
/// Whoever asks cannot know which of them a tool's author chose.
static FAMILIES: LazyLock<[Vec<&str>; 2]> = LazyLock::new(|| {
    [&["get", "read", "list", "show", "search"][..], &["create", "add", "write"]].map(|verbs| {
        meanings().filter(|line| line.split(' ').next().is_some_and(|first| verbs.contains(&first))).collect()
    })
});

fn meanings() -> impl Iterator<Item = &'static str> {
    include_str!("lexicon.txt").lines().filter(|line| !line.starts_with('#'))
}

/// The other meanings in the families of these.
pub(super) fn related(meanings: &[&str]) -> impl Iterator<Item = &'static str> {
    let families = FAMILIES.iter().filter(|family| family.iter().any(|member| meanings.contains(member)));
    families.flatten().copied().filter(|member| !meanings.contains(member))
}
