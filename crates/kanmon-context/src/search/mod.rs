//! Tool search: BM25 over weighted fields, with a trilingual lexicon. `docs/context.md` has the method.

mod build;
mod lexicon;
mod prior;
mod query;
mod rank;
pub(crate) mod words;

use std::collections::{BTreeMap, HashMap};

/// An immutable search index over tool definitions.
#[derive(Debug, Default)]
pub struct Index {
    /// Words, sorted so that those with a common start lie together.
    words: BTreeMap<String, usize>,
    meanings: HashMap<&'static str, usize>,
    /// What `words` and `meanings` point into.
    terms: Vec<Term>,
    tools: Vec<Tool>,
}

#[derive(Debug, Default)]
struct Term {
    /// Each tool that has the term, and what a match adds to its score.
    scores: Vec<(usize, f32)>,
    /// The name words that this term is, or is a meaning of: a tool and a place in its `name_shares`.
    in_names: Vec<(usize, usize)>,
}

#[derive(Debug)]
struct Tool {
    server: String,
    name: String,
    /// How much of the name's information each of its words carries. They add up to one.
    name_shares: Vec<f32>,
    /// A unit vector, sorted by term, of the name, server and first sentence.
    gist: Vec<(usize, f32)>,
    /// Scales every score of the tool. One at most.
    prior: f32,
}
