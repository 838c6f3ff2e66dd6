//! From a file to its servers.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::dialect::{Declared, declared};
use crate::document::{Document, MAX_PROBLEMS, Node};
use crate::fields::{Outcome, read_entry};
use crate::{Problem, ServerEntry};

/// Where `kanmon connect --write` moves a host's entries.
pub const HUB_FILE: &str = "kanmon.mcp.json";
pub(crate) const PROJECT_FILE: &str = ".mcp.json";

#[derive(Clone, Debug, Default)]
pub struct Servers {
    /// The usable entries in file order, without disabled ones and those that launch the hub.
    pub entries: Vec<ServerEntry>,
    pub problems: Vec<Problem>,
    /// False when the file could not be read at all, so that an empty `entries` means nothing.
    pub parsed: bool,
    /// The names of entries left out because of an error.
    pub broken: Vec<String>,
}

/// Reads a file in any dialect. One bad entry does not affect the others.
pub fn read_servers(path: &Path) -> Servers {
    let document = Document::read(path).and_then(|document| {
        // An editor empties a file for a moment as it saves, which must not read as "no servers".
        if document.text.trim().is_empty() {
            return Err(Problem::error(path, None, "the file is empty", "add a server under `mcpServers`"));
        }
        Ok(document)
    });
    let listing = document.map_err(|problem| vec![problem]).and_then(Listing::new);
    let Listing { items, problems, .. } = match listing {
        Ok(listing) => listing,
        Err(problems) => return Servers { problems, ..Servers::default() },
    };
    let mut servers = Servers { problems, parsed: true, ..Servers::default() };
    for (declared, outcome) in items {
        match outcome {
            Outcome::Server(entry) if !entry.target.is_hub() => servers.entries.push(*entry),
            Outcome::Broken => servers.broken.push(declared.name),
            _ => {}
        }
    }
    servers.broken.sort();
    servers.broken.dedup();
    servers
}

/// The file to read for `path`: a `kanmon.mcp.json` takes the place of the `.mcp.json` beside it.
pub fn effective_config(path: &Path) -> PathBuf {
    let moved = path.with_file_name(HUB_FILE);
    if path.ends_with(PROJECT_FILE) && moved.exists() { moved } else { path.to_owned() }
}

/// The project of an absolute config path: its folder, or the one above `.vscode` and its kin.
pub fn project_of(config: &Path) -> &Path {
    let folder = config.parent().unwrap_or(config);
    let is_editors = crate::hosts::project_folders().any(|name| folder.ends_with(name));
    folder.parent().filter(|_| is_editors).unwrap_or(folder)
}

/// Every entry of a file, with what became of it.
pub(crate) struct Listing {
    pub document: Document,
    pub items: Vec<(Declared, Outcome)>,
    pub problems: Vec<Problem>,
}

impl Listing {
    pub fn new(document: Document) -> Result<Self, Vec<Problem>> {
        let top = document.tree()?;
        Self::under(document, &top)
    }

    pub fn under(document: Document, top: &Node) -> Result<Self, Vec<Problem>> {
        let declared = declared(&document, top).map_err(|problem| vec![problem])?;
        let mut counts = HashMap::<String, usize>::new();
        declared.iter().for_each(|item| *counts.entry(item.name.clone()).or_default() += 1);
        let mut problems = Vec::new();
        let mut items = Vec::new();
        for item in declared {
            let outcome = if counts[&item.name] > 1 {
                let message = format!("server `{}` is defined more than once", item.name);
                problems.push(document.error(item.node.span.start, message, "rename or remove one of them"));
                Outcome::Broken
            } else {
                read_entry(&document, &item.name, &item.node, &mut problems)
            };
            items.push((item, outcome));
        }
        problems.sort_by_key(|problem| !problem.is_error());
        problems.truncate(MAX_PROBLEMS);
        problems.sort_by_key(|problem| problem.line);
        Ok(Self { document, items, problems })
    }
}
