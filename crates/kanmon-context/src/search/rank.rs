//! Answers a query from the index.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::ops::Bound;

use super::lexicon::related;
use super::words::Word;
use super::{Index, Tool};

/// Of a longer query, only the start is read.
const QUERY_BYTES: usize = 2000;
/// What a near spelling scores, against the word itself.
const NEAR_SPELLING: f32 = 0.8;
const SHORTEST_PREFIX: usize = 4;
const SHORTEST_TYPO: usize = 5;
/// What a related action scores, against a synonym.
const RELATED_ACTION: f32 = 0.5;
/// How far a synonym or translation covers a word of a tool's name.
const SYNONYM_COVER: f32 = 0.8;
/// What a tool loses for being just like one ranked above it.
const REPETITION_PENALTY: f32 = 0.4;
/// How many of the best tools are reordered for variety.
const VARIED: usize = 32;

impl Index {
    /// The positions of up to `limit` tools that match `query`, best first.
    pub fn search(&self, query: &str, limit: usize) -> Vec<usize> {
        let query = query[..query.floor_char_boundary(QUERY_BYTES)].trim();
        let query_words = self.query_words(query);
        let scores = self.match_scores(&query_words);
        let covers = self.name_covers(&query_words);
        let score = |at: usize| match self.tools[at].is_named(query) {
            true => f32::INFINITY,
            false => scores[at] * (1.0 + covers[at]) * self.tools[at].prior,
        };
        let mut found: Vec<_> =
            (0..self.tools.len()).map(|at| (at, score(at))).filter(|(_, score)| *score > 0.0).collect();
        let kept = limit.max(VARIED);
        if found.len() > kept {
            found.select_nth_unstable_by(kept, best_first);
            found.truncate(kept);
        }
        found.sort_unstable_by(best_first);
        let rest = found.split_off(found.len().min(VARIED));
        self.varied(found).chain(rest.into_iter().map(|(at, _)| at)).take(limit).collect()
    }

    /// Each query word adds its best spelling and its best meaning, so the exact word counts twice.
    /// The sum grows with the root of the words matched: one strong word is often a coincidence.
    fn match_scores(&self, query: &[Word]) -> Vec<f32> {
        let mut totals = vec![(0.0, 0.0_f32); self.tools.len()];
        let mut best = vec![[0.0_f32; 2]; self.tools.len()];
        let mut matched = Vec::new();
        for word in query {
            let meanings = self.meaning_terms(word).collect();
            for (way, alternatives) in [self.spellings(word), meanings].into_iter().enumerate() {
                for (term, weight) in alternatives {
                    for &(at, score) in &self.terms[term].scores {
                        if best[at] == [0.0; 2] {
                            matched.push(at);
                        }
                        best[at][way] = best[at][way].max(weight * score);
                    }
                }
            }
            for at in matched.drain(..) {
                let [spelling, meaning] = std::mem::take(&mut best[at]);
                totals[at] = (totals[at].0 + spelling + meaning, totals[at].1 + 1.0);
            }
        }
        totals.into_iter().map(|(sum, words)| sum * words.sqrt()).collect()
    }

    fn meaning_terms(&self, word: &Word) -> impl Iterator<Item = (usize, f32)> {
        let own = word.meanings.iter().map(|meaning| (*meaning, 1.0));
        own.chain(related(word.meanings).map(|meaning| (meaning, RELATED_ACTION)))
            .filter_map(|(meaning, weight)| Some((*self.meanings.get(meaning)?, weight)))
    }

    /// The word, words that start with it or that it starts with (`config`, `configure`), and,
    /// if it is unknown, words one slip away.
    fn spellings(&self, word: &Word) -> Vec<(usize, f32)> {
        let text = word.text.as_str();
        let exact = self.words.get(text);
        let mut near: Vec<usize> = Vec::new();
        let length = text.chars().count();
        // A single Han character is a word, which the index holds as the start of pairs.
        if length >= SHORTEST_PREFIX || length == 1 && !text.is_ascii() {
            near.extend(self.starting_with(text).map(|(_, term)| term));
            let starts = text.char_indices().skip(SHORTEST_PREFIX).map(|(end, _)| &text[..end]);
            near.extend(starts.filter_map(|start| self.words.get(start)));
        }
        if exact.is_none() && word.meanings.is_empty() && length >= SHORTEST_TYPO {
            let slips = self.starting_with(&text[..text.ceil_char_boundary(1)]).filter(|(known, _)| {
                known.len().abs_diff(text.len()) <= 1 && strsim::osa_distance(known, text) == 1
            });
            near.extend(slips.map(|(_, term)| term));
        }
        near.into_iter().map(|term| (term, NEAR_SPELLING)).chain(exact.map(|term| (*term, 1.0))).collect()
    }

    fn starting_with(&self, start: &str) -> impl Iterator<Item = (&String, &usize)> {
        let from = self.words.range::<str, _>((Bound::Included(start), Bound::Unbounded));
        from.take_while(move |(word, _)| word.starts_with(start))
    }

    /// How much of each tool's name the query asks for: "create a document" asks for all of
    /// `create_document` and for part of `create_document_style`.
    fn name_covers(&self, query: &[Word]) -> Vec<f32> {
        let exact = query.iter().filter_map(|word| self.words.get(&word.text)).map(|term| (*term, 1.0));
        let mut similar: Vec<_> = query.iter().flat_map(|word| self.meaning_terms(word)).collect();
        // A word of a name is covered once, by its closest match.
        similar.sort_unstable_by(best_first);
        let similar = similar.into_iter().map(|(term, weight)| (term, weight * SYNONYM_COVER));
        let mut covers = vec![0.0; self.tools.len()];
        let mut covered = HashSet::new();
        for (term, weight) in exact.chain(similar) {
            for &(at, place) in &self.terms[term].in_names {
                if covered.insert((at, place)) {
                    covers[at] += weight * self.tools[at].name_shares[place];
                }
            }
        }
        covers
    }

    /// Reorders `found` so that five answers are not five versions of one tool.
    fn varied(&self, found: Vec<(usize, f32)>) -> impl Iterator<Item = usize> {
        let mut waiting: Vec<_> = found.into_iter().map(|(at, score)| (at, score, 0.0_f32)).collect();
        std::iter::from_fn(move || {
            let worth =
                waiting.iter().map(|(_, score, likeness)| score * (1.0 - REPETITION_PENALTY * likeness));
            let (place, _) = worth.enumerate().min_by(best_first)?;
            let (chosen, ..) = waiting.remove(place);
            for (at, _, likeness) in &mut waiting {
                *likeness = likeness.max(self.tools[*at].likeness(&self.tools[chosen]));
            }
            Some(chosen)
        })
    }
}

fn best_first(a: &(usize, f32), b: &(usize, f32)) -> Ordering {
    b.1.total_cmp(&a.1).then(a.0.cmp(&b.0))
}

impl Tool {
    /// Whether `query` is `SERVER/TOOL`, `SERVER__TOOL`, or the tool's name and no plain word.
    fn is_named(&self, query: &str) -> bool {
        match query.strip_suffix(&self.name) {
            Some("") => !query.chars().all(char::is_lowercase),
            Some(start) => matches!(start.strip_prefix(&self.server), Some("/" | "__")),
            None => false,
        }
    }

    fn likeness(&self, other: &Self) -> f32 {
        let product = |(term, weight): &(usize, f32)| {
            let place = other.gist.binary_search_by_key(term, |(term, _)| *term).ok()?;
            Some(weight * other.gist[place].1)
        };
        self.gist.iter().filter_map(product).sum()
    }
}
