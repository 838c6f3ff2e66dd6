//! What a confined server may not read or change, even inside its grants.

use std::path::{Path, PathBuf};

use kanmon_config::{Endpoint, Resolved, Variables, hosts};

use super::env_files::is_named;
use crate::{
    consent::{Files, Grants},
    project::Project,
};

/// Files through which a server could run code outside its sandbox, or change what the hub runs.
/// The folders of the hosts that kanmon knows come on top.
const PROTECTED: [&str; 18] = [
    ".mcp.json",
    "kanmon.mcp.json",
    "kanmon.toml",
    "kanmon.lock",
    ".env",
    ".envrc",
    ".npmrc",
    ".git/hooks",
    ".git/config",
    ".git/config.worktree",
    ".git/commondir",
    ".git/modules",
    ".claude",
    ".idea",
    ".husky",
    ".githooks",
    ".pre-commit-config.yaml",
    ".devcontainer",
];

/// Found once for all of a project's servers, since it takes a look at the disk for each.
pub struct OffLimits {
    root: PathBuf,
    /// The state, and the files that hold servers' secrets.
    hidden: Vec<PathBuf>,
    /// The files that entries read as `${file:PATH}`.
    included: Vec<PathBuf>,
    /// The hub's own files, and the programs that it launches.
    programs: Vec<PathBuf>,
    /// Each local server's name, with its scripts and the code beside them.
    scripts: Vec<(String, Vec<PathBuf>)>,
}

impl OffLimits {
    pub fn find(project: &Project, files: &Files) -> Self {
        let entries = || files.wanted().iter().map(|wanted| &wanted.entry);
        let variables = Variables::from_process(&project.root);
        let mut hidden = vec![project.home.clone()];
        hidden.extend(entries().any(|entry| entry.masked() != *entry).then(|| project.servers_file()));
        hidden.extend(entries().filter_map(|entry| entry.env_file(&variables)));
        hidden.extend(hosts::backups(&project.root, variables.home.as_deref()));
        let included = entries().flat_map(|entry| entry.included_files(&variables)).collect();

        let mut programs: Vec<PathBuf> =
            [project.config.clone()].into_iter().chain(std::env::current_exe()).collect();
        let mut scripts = Vec::new();
        for resolved in files.wanted().iter().flat_map(|wanted| &wanted.resolved) {
            let Resolved { name, endpoint: Endpoint::Stdio(launch), .. } = resolved else { continue };
            let program = kanmon_sandbox::Launch {
                env: launch.env.clone(),
                ..kanmon_sandbox::Launch::new(&launch.command)
            };
            programs.extend(kanmon_sandbox::installation(&program).unwrap_or_default());
            let code = launch.args.iter().flat_map(|argument| code_named(&launch.cwd, argument));
            scripts.push((name.clone(), code.collect()));
        }
        Self { root: project.root.clone(), hidden, included, programs, scripts }
    }

    /// What a server with these grants may not read.
    pub(super) fn hidden(&self, grants: &Grants) -> Vec<PathBuf> {
        let included =
            self.included.iter().filter(|file| !is_named(file, grants.read.iter().chain(&grants.write)));
        self.hidden.iter().chain(included).cloned().collect()
    }

    /// What `server` must not change although it lies inside `writable`.
    pub(super) fn protected(&self, server: &str, writable: &[PathBuf]) -> Vec<PathBuf> {
        let mut paths = self.programs.clone();
        for folder in writable.iter().filter(|path| path.is_dir()).chain([&self.root]) {
            paths.extend(PROTECTED.into_iter().chain(hosts::project_folders()).map(|name| folder.join(name)));
        }
        for (owner, code) in &self.scripts {
            // A new file beside another server's script could take the place of a module that it imports.
            let holds_no_grant = |folder: &&Path| !writable.iter().any(|grant| grant.starts_with(folder));
            let folders = code.iter().filter(|_| owner != server).filter_map(|file| file.parent());
            paths.extend(folders.filter(holds_no_grant).map(Path::to_owned));
            paths.extend_from_slice(code);
        }
        paths.retain(|path| writable.iter().any(|grant| path.starts_with(grant)));
        paths.sort();
        paths.dedup();
        paths
    }
}

pub(super) fn is_worth_granting(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    !name.starts_with('.') && !PROTECTED.contains(&&*name)
}

/// If `argument` names a script: that, and the code beside it, which it may import.
fn code_named(folder: &Path, argument: &str) -> Vec<PathBuf> {
    let is_code = |path: &Path| {
        let extension = path.extension().and_then(|extension| extension.to_str()).unwrap_or_default();
        ["py", "js", "mjs", "cjs", "ts", "sh", "rb", "pl", "php", "jar"].contains(&extension)
    };
    let Some(script) =
        folder.join(argument).canonicalize().ok().filter(|path| path.is_file() && is_code(path))
    else {
        return Vec::new();
    };
    let beside = script.parent().unwrap_or(folder);
    let siblings = beside.read_dir().into_iter().flatten().flatten().map(|sibling| sibling.path());
    let is_module =
        |path: &PathBuf| path.extension() == script.extension() || path.join("__init__.py").exists();
    siblings.filter(is_module).chain(["node_modules", "__pycache__"].map(|name| beside.join(name))).collect()
}
