//! Builds the index. Every score that does not depend on the query is worked out here.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use super::words::{Word, words};
use super::{Index, Term, Tool, prior};
use crate::definition;

/// Name, server, first sentence, rest of the description, arguments.
const FIELD_WEIGHTS: [f32; 5] = [4.0, 1.0, 2.0, 0.5, 0.2];
const GIST_FIELDS: usize = 3;
// BM25's customary k1 and b.
const SATURATION: f32 = 1.2;
const LENGTH_PENALTY: f32 = 0.75;
/// How far rarity is counted by servers rather than tools. A word in all forty tools of one server
/// is common among tools, yet says just where to look.
const SERVER_RARITY: f32 = 0.75;

/// A tool's words, as terms, before the whole collection is known.
#[derive(Default)]
struct Counted {
    counts: BTreeMap<usize, [f32; 5]>,
    lengths: [f32; 5],
    name_words: Vec<usize>,
}

impl Index {
    /// Indexes `(server, definition)` pairs. A search answers with positions in this sequence.
    pub fn new<'a>(tools: impl IntoIterator<Item = (&'a str, &'a Value)>) -> Self {
        let tools: Vec<_> = tools.into_iter().collect();
        let mut index = Self::default();
        let counted: Vec<Counted> =
            tools.iter().enumerate().map(|(at, (server, tool))| index.count(at, server, tool)).collect();
        let rarity = rarities(index.terms.len(), &tools, &counted);
        let mean_lengths: [f32; 5] = std::array::from_fn(|field| {
            (counted.iter().map(|tool| tool.lengths[field]).sum::<f32>() / tools.len() as f32).max(1.0)
        });

        for (at, ((server, tool), counted)) in tools.iter().zip(counted).enumerate() {
            let weights: [f32; 5] = std::array::from_fn(|field| {
                let length = counted.lengths[field] / mean_lengths[field];
                FIELD_WEIGHTS[field] / (1.0 - LENGTH_PENALTY + LENGTH_PENALTY * length)
            });
            let mut gist = Vec::new();
            for (term, counts) in counted.counts {
                let frequency: f32 = counts.iter().zip(weights).map(|(count, weight)| count * weight).sum();
                index.terms[term].scores.push((at, rarity[term] * frequency / (frequency + SATURATION)));
                if counts[..GIST_FIELDS].iter().any(|count| *count > 0.0) {
                    gist.push((term, rarity[term]));
                }
            }
            let length = gist.iter().map(|(_, weight)| weight * weight).sum::<f32>().sqrt();
            gist.iter_mut().for_each(|(_, weight)| *weight /= length);
            let name_rarity: f32 = counted.name_words.iter().map(|term| rarity[*term]).sum();
            index.tools.push(Tool {
                server: (*server).to_owned(),
                name: definition::name(tool).to_owned(),
                name_shares: counted.name_words.iter().map(|term| rarity[*term] / name_rarity).collect(),
                gist,
                prior: prior::simplicity(tool),
            });
        }
        prior::favour_typical(&mut index.tools);
        index
    }

    fn count(&mut self, at: usize, server: &str, tool: &Value) -> Counted {
        let (lead, rest) = definition::lead_and_rest(tool);
        let title = tool["title"].as_str().or(tool["annotations"]["title"].as_str()).unwrap_or_default();
        let mut arguments = String::new();
        add_schema_text(&tool["inputSchema"], &mut arguments);
        let fields = [definition::name(tool), server, lead, &format!("{title} {rest}"), &arguments];

        let mut counted = Counted::default();
        for (field, text) in fields.into_iter().enumerate() {
            for word in words(text) {
                let is_simple = !word.is_compound;
                let terms = self.intern(word);
                if field == 0 && is_simple && !counted.counts.contains_key(&terms[0]) {
                    for term in &terms {
                        self.terms[*term].in_names.push((at, counted.name_words.len()));
                    }
                    counted.name_words.push(terms[0]);
                }
                counted.lengths[field] += f32::from(is_simple);
                for term in terms {
                    counted.counts.entry(term).or_default()[field] += 1.0;
                }
            }
        }
        counted
    }

    /// The word's own term, then those of its meanings.
    fn intern(&mut self, word: Word) -> Vec<usize> {
        let mut new_term = || {
            self.terms.push(Term::default());
            self.terms.len() - 1
        };
        let mut terms = vec![*self.words.entry(word.text).or_insert_with(&mut new_term)];
        for meaning in word.meanings {
            terms.push(*self.meanings.entry(meaning).or_insert_with(&mut new_term));
        }
        terms
    }
}

fn rarities(terms: usize, tools: &[(&str, &Value)], counted: &[Counted]) -> Vec<f32> {
    let mut in_tools = vec![0; terms];
    let mut terms_by_server = HashMap::<&str, HashSet<usize>>::new();
    for ((server, _), tool) in tools.iter().zip(counted) {
        tool.counts.keys().for_each(|term| in_tools[*term] += 1);
        terms_by_server.entry(server).or_default().extend(tool.counts.keys());
    }
    let mut in_servers = vec![0; terms];
    terms_by_server.values().flatten().for_each(|term| in_servers[*term] += 1);
    let idf = |having: usize, all: usize| ((all as f32 + 1.0) / (having as f32 + 0.5)).ln();
    let rarity = |term: usize| {
        SERVER_RARITY * idf(in_servers[term], terms_by_server.len())
            + (1.0 - SERVER_RARITY) * idf(in_tools[term], tools.len())
    };
    (0..terms).map(rarity).collect()
}

/// The names, descriptions and allowed values of the arguments, without JSON Schema's own words.
fn add_schema_text(schema: &Value, text: &mut String) {
    let mut pending = vec![schema];
    while let Some(schema) = pending.pop() {
        pending.extend(schema.as_array().into_iter().flatten());
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            let mut add = |part: &str| text.extend([part, " "]);
            match (keyword.as_str(), value) {
                ("description", Value::String(description)) => add(description),
                ("enum", Value::Array(values)) => values.iter().filter_map(Value::as_str).for_each(add),
                ("properties", Value::Object(properties)) => {
                    properties.keys().for_each(|name| add(name));
                    pending.extend(properties.values());
                }
                _ => pending.push(value),
            }
        }
    }
}
