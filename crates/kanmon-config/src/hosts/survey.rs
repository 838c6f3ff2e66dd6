//! Finds the hosts' entries that do not lead to this project's hub.

use std::path::{Path, PathBuf};

use super::Host;
use crate::document::Document;
use crate::fields::Outcome;
use crate::servers::Listing;
use crate::{ServerEntry, Target, Variables, effective_config, project_of, visible};

/// A server that a host reaches without the hub.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Bypass {
    pub host: &'static str,
    pub server: String,
    pub file: PathBuf,
    pub line: usize,
    /// Whether `kanmon connect HOST --write` edits this file. It leaves a user-wide file alone when
    /// the host has one for the project.
    pub movable: bool,
}

/// An entry that launches a hub for another list of servers than this project's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stray {
    pub host: &'static str,
    pub file: PathBuf,
    pub line: usize,
    /// What its `--config` names.
    pub config: PathBuf,
    /// Whether `kanmon connect HOST --write` points this very entry at the project.
    pub mendable: bool,
}

/// An entry that a host uses in this project.
struct Seen<'a> {
    host: Host,
    file: &'a Path,
    line: usize,
    name: &'a str,
    outcome: &'a Outcome,
    /// It is in the file that `kanmon connect HOST --write` edits.
    is_edited: bool,
    /// The host uses it in every project.
    is_user_wide: bool,
}

fn for_each_entry(project: &Path, home: &Path, mut visit: impl FnMut(Seen)) {
    for host in Host::ALL {
        let (own, user) = (host.file(project, home), host.user_file(home));
        for file in own.iter().chain(user.iter().filter(|_| user != own)) {
            let Ok(document) = Document::read(file) else { continue };
            let Ok(top) = document.tree() else { continue };
            // Claude Code keeps a user's private entries for a project in its user-wide file.
            let private = top.get("projects").and_then(|all| all.get(&project.to_string_lossy()));
            let scopes = [(Some(&top), Some(file) == user.as_ref()), (private, false)];
            for (scope, is_user_wide) in scopes {
                let Some(Ok(listing)) = scope.map(|scope| Listing::under(document.clone(), scope)) else {
                    continue;
                };
                for (item, outcome) in &listing.items {
                    let (line, is_edited) =
                        (document.line_at(item.node.span.start), Some(file) == own.as_ref());
                    visit(Seen { host, file, line, name: &item.name, outcome, is_edited, is_user_wide });
                }
            }
        }
    }
}

/// The enabled entries of every host that go round the hub in this project, user-wide ones included.
pub fn bypasses(project: &Path, home: &Path) -> Vec<Bypass> {
    let mut found = Vec::new();
    for_each_entry(project, home, |seen| {
        let is_direct = match seen.outcome {
            Outcome::Server(entry) => !entry.target.is_hub(),
            Outcome::Disabled => false,
            Outcome::Extension | Outcome::Broken => true,
        };
        found.extend(is_direct.then(|| Bypass {
            host: seen.host.name(),
            server: visible(seen.name),
            file: seen.file.to_owned(),
            line: seen.line,
            movable: seen.is_edited,
        }));
    });
    found
}

/// The hub entries that a moved or copied project leaves behind. A user-wide file rightly holds
/// the hubs of other projects, so one there counts only if its project is gone.
pub fn strays(project: &Path, home: &Path) -> Vec<Stray> {
    let variables = Variables::new(project, Some(home.to_owned()), |name| std::env::var(name).ok());
    let mut found = Vec::new();
    for_each_entry(project, home, |seen| {
        let Outcome::Server(entry) = seen.outcome else { return };
        let Some(config) = hub_config(entry, &variables) else { return };
        let is_ours = project_of(&config).canonicalize().ok() == project.canonicalize().ok();
        if !is_ours && (!seen.is_user_wide || !effective_config(&config).exists()) {
            let (file, mendable) = (seen.file.to_owned(), seen.is_edited && !seen.is_user_wide);
            found.push(Stray { host: seen.host.name(), file, line: seen.line, config, mendable });
        }
    });
    found
}

fn hub_config(entry: &ServerEntry, variables: &Variables) -> Option<PathBuf> {
    let Target::Stdio { args, .. } = &entry.target else { return None };
    let value = |(index, arg): (usize, &String)| match arg.strip_prefix("--config")? {
        "" => args.get(index + 1).cloned(),
        rest => rest.strip_prefix('=').map(str::to_owned),
    };
    entry.path(&args.iter().enumerate().find_map(value).filter(|_| entry.target.is_hub())?, variables)
}
