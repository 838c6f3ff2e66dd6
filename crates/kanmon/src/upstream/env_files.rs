//! Finds `.env` files in a server's grants. No entry need name them: a shell or an editor may load
//! them, and the hub then has its secrets from there.

use std::{
    collections::{BTreeSet, VecDeque},
    path::{Path, PathBuf},
};

use kanmon_sandbox::Policy;

/// The search delays each start, so it is bounded. It takes the nearest folders first.
const MAX_DEPTH: usize = 3;
const MAX_ENTRIES: usize = 20_000;
/// Large, and not the user's own.
const SKIPPED: [&str; 5] = [".git", "node_modules", "target", ".venv", "venv"];
const TEMPLATES: [&str; 4] = ["example", "sample", "template", "dist"];

/// `policy`, with the env files that its grants hold now hidden too.
pub(super) fn hide(mut policy: Policy, project: &Path) -> Policy {
    let grants = || policy.read.iter().chain(&policy.write);
    let project = grants().any(|grant| project.starts_with(grant)).then_some(project);
    let folders: BTreeSet<&Path> = grants().map(PathBuf::as_path).chain(project).collect();
    let found: BTreeSet<PathBuf> = (folders.into_iter().flat_map(search))
        .filter(|file| {
            !is_named(file, grants()) && !policy.hide.iter().any(|hidden| file.starts_with(hidden))
        })
        .collect();
    policy.hide.extend(found);
    policy
}

/// Whether a grant names this very file, as one does who means to hand it over.
pub(super) fn is_named<'a>(file: &Path, mut grants: impl Iterator<Item = &'a PathBuf>) -> bool {
    grants.any(|grant| grant == file)
}

fn is_env_file(name: &str) -> bool {
    (name == ".envrc" || name.ends_with(".env") || name.starts_with(".env."))
        && !name.split('.').any(|part| TEMPLATES.contains(&part))
}

fn search(top: &Path) -> Vec<PathBuf> {
    let (mut found, mut folders, mut seen) = (Vec::new(), VecDeque::from([(top.to_owned(), 0)]), 0);
    while let Some((folder, depth)) = folders.pop_front().filter(|_| seen < MAX_ENTRIES) {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            seen += 1;
            let name = entry.file_name();
            let name = name.to_string_lossy();
            if is_env_file(&name) && entry.path().is_file() {
                found.push(entry.path());
            } else if depth < MAX_DEPTH
                && !SKIPPED.contains(&&*name)
                && entry.file_type().is_ok_and(|kind| kind.is_dir())
            {
                folders.push_back((entry.path(), depth + 1));
            }
        }
    }
    found
}
