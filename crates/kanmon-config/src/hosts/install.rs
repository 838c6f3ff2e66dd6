//! `connect --write`: installs the hub's entry and moves the host's own behind the hub.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::edit::{self, Addition};
use super::{Connection, HUB_NAME, Host, project_folders};
use crate::dialect::Declared;
use crate::document::{Document, Node};
use crate::fields::Outcome;
use crate::servers::{Listing, PROJECT_FILE};
use crate::{HUB_FILE, Problem, ServerEntry, Target, project_of};

const BACKUP_SUFFIX: &str = ".kanmon-backup";

/// The copies that [`Connection::install`] has kept of files, with whatever secrets those held.
pub fn backups(project: &Path, home: Option<&Path>) -> Vec<PathBuf> {
    let user_wide = Host::ALL.into_iter().filter(|host| host.project_file().is_none());
    let folders = (project_folders().map(|name| project.join(name)).chain([project.to_owned()]))
        .chain(user_wide.filter_map(|host| Some(host.user_file(home?)?.parent()?.to_owned())));
    let mut copies: Vec<PathBuf> = (folders.flat_map(fs::read_dir).flatten().flatten())
        .filter(|file| file.file_name().to_string_lossy().contains(BACKUP_SUFFIX))
        .map(|file| file.path())
        .collect();
    copies.sort();
    copies
}

/// What [`Connection::install`] did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Installed {
    pub host_file: PathBuf,
    /// The project's `kanmon.mcp.json`, which the hub reads from now on.
    pub config: PathBuf,
    /// False when everything was already in place.
    pub changed: bool,
    /// Entries taken out of the host's file.
    pub moved: Vec<String>,
    /// Entries that the hub cannot serve, which stay with the host.
    pub left: Vec<String>,
    pub backups: Vec<PathBuf>,
    /// Sentences for the user.
    pub notes: Vec<String>,
}

impl Connection<'_> {
    /// Writes nothing unless all of it can be done. The hub's file is written before the host's, so
    /// an interruption leaves an entry in both and never in neither.
    pub fn install(&self) -> Result<Installed, Vec<Problem>> {
        let project = project_of(self.config);
        let config = project.join(HUB_FILE);
        let Some(host_file) = self.host.file(project, self.home) else {
            let message = format!("{} has no file to write to", self.host);
            let hint = "run this without --write, and paste the code into your program";
            return Err(vec![Problem::error(self.config, None, message, hint)]);
        };
        let (host, hub) = (open(&host_file)?, open(&config)?);
        let mut done = Installed { host_file, config, ..Installed::default() };
        let mut merged = Merged::new(&hub);
        if !done.config.exists() {
            // The new file is read in place of these, so their servers would otherwise vanish.
            let mut replaced = vec![self.config.to_owned(), project.join(PROJECT_FILE)];
            replaced.dedup();
            for path in replaced.iter().filter(|path| **path != done.host_file) {
                let listing = open(path)?;
                let servers = listing.items.iter().filter(|(_, outcome)| hub_args(outcome).is_none());
                servers.for_each(|(item, outcome)| merged.take(&listing.document, item, outcome));
            }
        }
        for (item, outcome) in host.items.iter().filter(|(_, outcome)| hub_args(outcome).is_none()) {
            if matches!(outcome, Outcome::Broken | Outcome::Extension) {
                done.left.push(item.name.clone());
            } else {
                merged.take(&host.document, item, outcome);
                done.moved.push(item.name.clone());
            }
        }
        if !merged.clashes.is_empty() {
            return Err(merged.clashes);
        }
        let host_text = self.host_text(&host, &merged.servers, &done).map_err(|problem| vec![problem])?;
        let hub_text =
            edit::apply(&hub.document, "mcpServers", &[], &merged.additions).map_err(|p| vec![p])?;

        let holds_secrets = merged.servers.iter().any(|entry| entry.masked() != *entry);
        let mut write = |path: &Path, text: &str| {
            replace(path, text, &mut done.backups).map_err(|error| {
                let message = format!("cannot write {}: {error}", path.display());
                vec![Problem::error(path, None, message, "check the permissions of the file and its folder")]
            })
        };
        let mut changed = false;
        if holds_secrets && !merged.additions.is_empty() {
            let ignore = project.join(".gitignore");
            let ignored = append_missing(&ignore, &[HUB_FILE, &format!("*{BACKUP_SUFFIX}*")]);
            ignored.map_err(|error| {
                vec![Problem::error(&ignore, None, error.to_string(), "make it writable")]
            })?;
            done.notes.push(format!(
                "{HUB_FILE} holds secrets, so .gitignore now lists it. Replace them with ${{VARIABLES}} before you commit it."
            ));
        }
        if !merged.additions.is_empty() || !done.config.exists() {
            changed |= write(&done.config, &hub_text)?;
        }
        if let Some(text) = host_text {
            changed |= write(&done.host_file, &text)?;
        }
        Ok(Installed { changed, ..done })
    }

    /// The host's file as it should be, or `None` if it is so already.
    fn host_text(
        &self,
        host: &Listing,
        behind: &[ServerEntry],
        done: &Installed,
    ) -> Result<Option<String>, Problem> {
        let top = host.document.tree().map_err(|mut problems| problems.remove(0))?;
        let inputs = top.get("inputs").map_or(&[][..], Node::items);
        let inputs: Vec<_> =
            inputs.iter().filter_map(|input| Some(input.get("id")?.text()?.to_owned())).collect();
        let mut entry = self.hub_entry(&done.config, behind, &inputs);

        // A user-wide file may also hold the hubs of other projects, which must stay.
        let project = project_of(&done.config);
        let is_ours = |args: &[String]| {
            self.host.project_file().is_some() || args.iter().any(|arg| project_of(Path::new(arg)) == project)
        };
        let mut remove = done.moved.clone();
        let name = match host.items.iter().find(|(_, outcome)| hub_args(outcome).is_some_and(is_ours)) {
            Some((installed, _)) => {
                let before = installed.node.to_json();
                entry = overlay(before.clone(), entry);
                if entry == before {
                    let edited = (!remove.is_empty())
                        .then(|| edit::apply(&host.document, self.host.root_key(), &remove, &[]));
                    return edited.transpose();
                }
                remove.push(installed.name.clone());
                installed.name.clone()
            }
            None => {
                let is_free =
                    |name: &String| remove.contains(name) || host.items.iter().all(|(i, _)| i.name != *name);
                let numbered = (2..).map(|number| format!("{HUB_NAME}-{number}"));
                [HUB_NAME.to_owned()]
                    .into_iter()
                    .chain(numbered)
                    .find(is_free)
                    .expect("the names never run out")
            }
        };
        let addition = Addition { name, value: entry, source: None };
        edit::apply(&host.document, self.host.root_key(), &remove, &[addition]).map(Some)
    }
}

/// Keeps what the user has added to the hub's entry.
fn overlay(mut installed: serde_json::Value, wanted: serde_json::Value) -> serde_json::Value {
    use serde_json::Value::{Array, Object};
    let (Object(old), Object(new)) = (&mut installed, &wanted) else { return wanted };
    for (key, value) in new {
        let merged = match (old.get(key), value) {
            (Some(Array(have)), Array(need)) if key == "env_vars" => {
                have.iter().chain(need.iter().filter(|name| !have.contains(name))).cloned().collect()
            }
            (Some(have), _) => overlay(have.clone(), value.clone()),
            (None, _) => value.clone(),
        };
        old.insert(key.clone(), merged);
    }
    installed
}

fn hub_args(outcome: &Outcome) -> Option<&[String]> {
    let Outcome::Server(entry) = outcome else { return None };
    match &entry.target {
        Target::Stdio { args, .. } if entry.target.is_hub() => Some(args),
        _ => None,
    }
}

/// The hub's server list as it grows.
struct Merged {
    known: Vec<(String, serde_json::Value, PathBuf)>,
    servers: Vec<ServerEntry>,
    additions: Vec<Addition>,
    clashes: Vec<Problem>,
}

impl Merged {
    fn new(hub: &Listing) -> Self {
        let mut merged =
            Self { known: Vec::new(), servers: Vec::new(), additions: Vec::new(), clashes: Vec::new() };
        hub.items.iter().for_each(|(item, outcome)| merged.take(&hub.document, item, outcome));
        merged.additions.clear();
        merged
    }

    fn take(&mut self, document: &Document, item: &Declared, outcome: &Outcome) {
        let value = item.node.to_json();
        let entry = if let Outcome::Server(entry) = outcome { Some(&**entry) } else { None };
        if let Some((_, known, file)) = self.known.iter().find(|(name, ..)| *name == item.name) {
            if *known != value && !entry.is_some_and(|entry| self.servers.contains(entry)) {
                let message = format!("{} has a different server named `{}`", file.display(), item.name);
                let hint = "rename or remove one of the two, then run this again; nothing was changed";
                self.clashes.push(document.error(item.node.span.start, message, hint));
            }
            return;
        }
        let is_verbatim = !item.rewritten && !document.is_toml();
        let source = is_verbatim.then(|| document.text[item.node.span.clone()].to_owned());
        self.known.push((item.name.clone(), value.clone(), document.path.clone()));
        self.servers.extend(entry.cloned());
        self.additions.push(Addition { name: item.name.clone(), value, source });
    }
}

fn open(path: &Path) -> Result<Listing, Vec<Problem>> {
    Listing::new(if path.exists() {
        Document::read(path).map_err(|p| vec![p])?
    } else {
        Document::new(path, "")
    })
}

/// Replaces a file in one step, through any link, after saving a private copy under a fresh name.
fn replace(path: &Path, text: &str, backups: &mut Vec<PathBuf>) -> io::Result<bool> {
    let private_file = |near: &Path, bytes: &[u8]| -> io::Result<NamedTempFile> {
        let folder = near.parent().unwrap_or(near);
        fs::create_dir_all(folder)?;
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        Ok(file)
    };
    if !path.exists() {
        private_file(path, text.as_bytes())?.persist(path)?;
        return Ok(true);
    }
    let old = fs::read(path)?;
    if old == text.as_bytes() {
        return Ok(false);
    }
    let numbers = [String::new()].into_iter().chain((2..).map(|number| format!("-{number}")));
    let mut names = numbers.map(|number| PathBuf::from(format!("{}{BACKUP_SUFFIX}{number}", path.display())));
    let backup = names.find(|name| !name.exists()).expect("the names never run out");
    private_file(path, &old)?.persist_noclobber(&backup)?;
    backups.push(backup);
    let real = path.canonicalize()?;
    let file = private_file(&real, text.as_bytes())?;
    file.as_file().set_permissions(real.metadata()?.permissions())?;
    file.persist(real)?;
    Ok(true)
}

fn append_missing(path: &Path, lines: &[&str]) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let mut file = fs::OpenOptions::new().create(true).append(true).open(path)?;
    let text = fs::read_to_string(path)?;
    let missing: Vec<_> =
        lines.iter().copied().filter(|line| text.lines().all(|have| have != *line)).collect();
    let separator = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    if missing.is_empty() { Ok(()) } else { writeln!(file, "{separator}{}", missing.join("\n")) }
}
