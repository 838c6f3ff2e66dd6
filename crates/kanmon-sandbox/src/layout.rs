//! Turns a policy into real paths, the same way for every mode.

use std::{
    fs,
    os::unix::fs::DirBuilderExt,
    path::{Component, Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    Error, Launch, Mode, Policy,
    installation::{certificates, installation},
};

#[cfg(target_os = "linux")]
const SYSTEM: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/etc/resolv.conf",
    "/opt/google",
    "/opt/microsoft",
    "/nix/store",
    "/snap",
    "/run/current-system",
    "/home/linuxbrew/.linuxbrew",
    "/var/cache/fontconfig",
    "/var/lib/ca-certificates",
    "/sys/devices/system",
    "/sys/fs/cgroup",
    "/sys/kernel/mm",
];
#[cfg(not(target_os = "linux"))]
const SYSTEM: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/etc",
    "/opt/homebrew",
    "/opt/local",
    "/nix/store",
    "/System/Library",
    "/System/Cryptexes",
    "/System/Volumes/Preboot",
    "/Library",
    "/Applications",
    "/var/db/timezone",
    "/var/select",
];
/// Only file permissions guard these, which is no guard when the caller is root.
const ROOT_SECRETS: &[&str] =
    &["/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh", "/etc/ssl/private"];
/// Projects and homes that images and some systems keep among the system's folders.
const NOT_SYSTEM: &[&str] = &["/usr/src", "/usr/local/src", "/usr/home"];
const MAX_LINKS: usize = 40;

/// A policy with every link resolved. No list holds one path inside another of the same list,
/// unless a hidden folder lies between them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Protected and hidden paths, and the links that lead to them.
    pub frozen: Vec<PathBuf>,
    pub hide: Vec<PathBuf>,
    /// The home and temporary folders, which nothing protects or hides.
    pub private: Vec<PathBuf>,
    /// Links on the way to the above, with their targets.
    pub links: Vec<(PathBuf, PathBuf)>,
}

impl Layout {
    /// Also returns the launch as the confined program gets it.
    pub fn plan(launch: &Launch, policy: &Policy, scratch: &Path) -> Result<(Launch, Self), Error> {
        let home = policy.home.clone().unwrap_or_else(|| scratch.join("home"));
        let mut paths =
            [&policy.read, &policy.write, &policy.protect, &policy.hide].into_iter().flatten().chain([&home]);
        if let Some(path) = paths.find(|path| !path.is_absolute()) {
            return Err(Error::Policy(format!("{} is not an absolute path", path.display())));
        }
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&home).map_err(|error| {
            Error::Policy(format!("creating the home folder {}: {error}", home.display()))
        })?;
        let own = installation(launch)?;
        let mut layout = Self::of(policy, &own);
        let home = resolve(&home, &mut layout.links);
        layout.private = vec![scratch.to_owned()];
        layout.private.extend(policy.home.is_some().then(|| home.clone()));

        let named = policy.read.iter().chain(&policy.write).cloned();
        named.chain(certificates(launch)).try_for_each(|grant| layout.refuse_planted_link(&grant, policy))?;

        let mut launch = launch.clone();
        let cwd = std::path::absolute(launch.cwd.as_ref().unwrap_or(&home))
            .map_err(|error| Error::Policy(format!("the working folder: {error}")))?;
        let cwd = resolve(&cwd, &mut layout.links);
        if !cwd.is_dir() {
            let why = format!("its working folder {} does not exist", cwd.display());
            return Err(Error::Start { program: launch.program.display().to_string(), why });
        }
        launch.cwd = Some(cwd);
        launch.env.insert("HOME".into(), home.display().to_string());
        launch.env.insert("TMPDIR".into(), scratch.display().to_string());
        if cfg!(target_os = "linux") {
            // Every name gets an answer, so a search domain must not be tried first.
            launch.env.insert("RES_OPTIONS".into(), "ndots:0 use-vc".into());
        }
        layout.links.sort();
        layout.links.dedup();
        Ok((launch, layout))
    }

    fn of(policy: &Policy, installation: &[PathBuf]) -> Self {
        let (mut links, mut frozen_links) = (Vec::new(), Vec::new());
        let mut hide = resolve_all(&policy.hide, &mut frozen_links);
        if rustix::process::geteuid().is_root() {
            hide.extend(resolve_all(ROOT_SECRETS, &mut Vec::new()));
        }
        let occupied = |path: &&&str| fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_some());
        hide.extend(resolve_all(NOT_SYSTEM.iter().filter(occupied), &mut Vec::new()));
        let mut frozen = resolve_all(&policy.protect, &mut frozen_links);
        frozen.extend(frozen_links.into_iter().map(|(link, _)| link).chain(hide.clone()));

        let mut read = resolve_all(SYSTEM, &mut links);
        read.retain(|path| !within(path, &hide));
        read.extend(resolve_all(installation.iter().chain(&policy.read), &mut links));
        let protected: Vec<_> = frozen.iter().filter(|path| !hide.contains(path)).cloned().collect();
        let (demoted, write): (Vec<_>, Vec<_>) =
            resolve_all(&policy.write, &mut links).into_iter().partition(|path| within(path, &protected));
        read.extend(demoted);
        let write = outermost(write, &hide);
        let mut read = outermost(read, &hide);
        read.retain(|path| !write.iter().any(|grant| reaches(grant, path, &hide)));
        Self { read, write, frozen, hide, private: Vec::new(), links }
    }

    /// The server could have put a link in place of a grant on an earlier run, to widen this one.
    fn refuse_planted_link(&self, grant: &Path, policy: &Policy) -> Result<(), Error> {
        let mut links = Vec::new();
        let real = resolve(grant, &mut links);
        let mut writable = resolve_all(&policy.write, &mut Vec::new());
        writable.extend(self.private.iter().cloned());
        let leaves = |folder: &&PathBuf| {
            !real.starts_with(folder) && links.iter().any(|(link, _)| link.starts_with(folder))
        };
        match writable.iter().find(leaves) {
            None => Ok(()),
            Some(folder) => Err(Error::Policy(format!(
                "{} leads to {} through a link in {}, which the server can change; if that is meant, name the real path",
                grant.display(),
                real.display(),
                folder.display()
            ))),
        }
    }

    /// Whether something inside this write grant must stay as it is.
    pub fn is_guarded(&self, grant: &Path) -> bool {
        self.frozen.iter().any(|path| path.starts_with(grant))
    }

    #[cfg(target_os = "linux")]
    pub fn has_guarded_grant(&self) -> bool {
        self.write.iter().any(|grant| self.is_guarded(grant))
    }

    pub fn in_guarded_grant(&self, path: &Path) -> bool {
        self.write.iter().any(|grant| path.starts_with(grant) && self.is_guarded(grant))
    }

    /// Whether the program may change what is at a resolved path.
    #[cfg(target_os = "linux")]
    pub fn may_change(&self, path: &Path) -> bool {
        let allows = |grant: &PathBuf| {
            path.starts_with(grant)
                && !self.frozen.iter().any(|frozen| frozen.starts_with(grant) && holds(frozen, path))
        };
        within(path, &self.private) || self.write.iter().any(allows)
    }

    /// Whether it may also remove or move it, or put something else there.
    #[cfg(target_os = "linux")]
    pub fn may_replace(&self, path: &Path) -> bool {
        self.may_change(path)
            && !self.frozen.iter().chain(&self.write).chain(&self.private).any(|fixed| holds(path, fixed))
    }
}

/// Like `starts_with`, but in any letter case, as some file systems ignore it.
#[cfg(target_os = "linux")]
fn holds(folder: &Path, path: &Path) -> bool {
    let mut parts = path.iter();
    folder.iter().all(|name| parts.next().is_some_and(|part| part.eq_ignore_ascii_case(name)))
}

pub(crate) fn within(path: &Path, folders: &[PathBuf]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}

/// Whether a grant covers a path, with nothing hidden in between.
pub(crate) fn reaches(grant: &Path, path: &Path, hide: &[PathBuf]) -> bool {
    path.starts_with(grant)
        && !hide.iter().any(|hidden| hidden.starts_with(grant) && path.starts_with(hidden))
}

fn outermost(mut paths: Vec<PathBuf>, hide: &[PathBuf]) -> Vec<PathBuf> {
    paths.sort();
    let mut kept: Vec<PathBuf> = Vec::new();
    for path in paths {
        if path.exists() && !hide.contains(&path) && !kept.iter().any(|grant| reaches(grant, &path, hide)) {
            kept.push(path);
        }
    }
    kept
}

fn resolve_all(
    paths: impl IntoIterator<Item = impl AsRef<Path>>,
    links: &mut Vec<(PathBuf, PathBuf)>,
) -> Vec<PathBuf> {
    paths.into_iter().map(|path| resolve(path.as_ref(), links)).collect()
}

/// Like `canonicalize`, but the path need not exist, and the links met are noted.
pub(crate) fn resolve(path: &Path, links: &mut Vec<(PathBuf, PathBuf)>) -> PathBuf {
    let limit = links.len() + MAX_LINKS;
    let mut real = PathBuf::from("/");
    let mut rest = path.to_owned();
    loop {
        let mut components = rest.components();
        let Some(component) = components.next() else { return real };
        let mut remainder = components.as_path().to_owned();
        match component {
            Component::ParentDir => drop(real.pop()),
            Component::CurDir => {}
            _ => real.push(component),
        }
        if let (Ok(target), true) = (fs::read_link(&real), links.len() < limit) {
            remainder = target.join(remainder);
            links.push((real.clone(), target));
            real.pop();
        }
        rest = remainder;
    }
}

/// The largest parts of `grant` that hold nothing hidden, as they are now. Links are left out.
pub(crate) fn around(grant: &Path, hide: &[PathBuf]) -> Vec<PathBuf> {
    let inside: Vec<_> = hide.iter().filter(|path| path.starts_with(grant)).cloned().collect();
    if inside.is_empty() {
        return vec![grant.to_owned()];
    }
    if inside.iter().any(|path| path == grant) {
        return Vec::new();
    }
    let entries = fs::read_dir(grant).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()))
        .flat_map(|entry| around(&entry.path(), &inside))
        .collect()
}

/// A hidden path that a mode cannot carve cleanly out of a grant. Protected paths always can be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    pub grant: PathBuf,
    /// The hidden path inside it.
    pub path: PathBuf,
    /// What follows if the grant stays as it is.
    pub effect: &'static str,
    /// Grants to propose in its place.
    pub narrower: Vec<PathBuf>,
}

/// The paths that `mode` cannot carve cleanly out of the policy's grants.
pub fn conflicts(policy: &Policy, mode: Mode) -> Vec<Conflict> {
    let layout = Layout::of(policy, &[]);
    let named = resolve_all(policy.read.iter().chain(&policy.write), &mut Vec::new());
    let (at_risk, effect): (Vec<_>, _) = match mode {
        Mode::Seccomp => (
            layout.hide.iter().collect(),
            "the server cannot read files that appear later in the folders that lead to it",
        ),
        // A mount covers only what was there at the start.
        Mode::Namespaces => (
            layout.hide.iter().filter(|path| !path.is_dir()).collect(),
            "the server can read it if it is created or replaced while the server runs",
        ),
        Mode::Seatbelt => return Vec::new(),
    };
    let mut found = Vec::new();
    for grant in layout.read.iter().chain(&layout.write).filter(|path| named.contains(path)) {
        for path in at_risk.iter().filter(|path| path.starts_with(grant)) {
            let mut narrower = around(grant, &layout.hide);
            narrower.sort();
            found.push(Conflict { grant: grant.clone(), path: path.to_path_buf(), effect, narrower });
        }
    }
    found
}
