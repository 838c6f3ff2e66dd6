//! Proposes what a server may touch, from its entry. A person decides.

mod entry;
mod profiles;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use kanmon_config::{Endpoint, Launch, Resolved, is_secret_path, visible};
use kanmon_sandbox::HostGrant;
use serde::{Deserialize, Serialize};

use crate::Package;

/// Folders that hold everything of the system's or of some user's.
const WIDE: &str = "/ /home /Users /root /etc /usr /var /var/lib /opt /mnt /media /Volumes /run /private";
const WIDE_IN_HOME: [&str; 5] =
    [".config", ".local", ".local/share", "Library", "Library/Application Support"];
const KERNEL: [&str; 3] = ["/proc", "/sys", "/dev"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grants {
    pub read: BTreeSet<PathBuf>,
    pub write: BTreeSet<PathBuf>,
    pub network: BTreeSet<HostGrant>,
    /// Variables to lay over the server's own, so that it works confined. None is a secret.
    pub env: BTreeMap<String, String>,
    pub notes: Vec<Note>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    /// Something that the entry asks for was withheld, or is risky: show it prominently.
    pub loud: bool,
    pub text: String,
}

/// `private_home` is the folder that the server will get as `Policy::home`. It must outlive
/// restarts, because a server that would keep data beside its own code is pointed there.
pub fn propose(resolved: &Resolved, project: &Path, private_home: &Path) -> Grants {
    let Endpoint::Stdio(launch) = &resolved.endpoint else { return Grants::default() };
    let package = Package::of(resolved);
    let pinned = package.as_ref().ok().and_then(Option::as_ref);
    let mut proposal = Proposal {
        launch,
        args: pinned.map_or(&launch.args, |package| &package.args),
        server: &resolved.name,
        project,
        private_home,
        home: launch.env.get("HOME").map(|home| real(Path::new(home))),
        grants: Grants::default(),
    };
    proposal.add_profile(pinned);
    proposal.add_from_entry(pinned.is_some());
    if let Err(error) = &package {
        proposal.note(true, error.to_string());
    }
    if let Some(known) = pinned.and_then(Package::imitates) {
        proposal.note(true, format!("the package's name closely imitates {known}"));
    }
    let mut grants = proposal.grants;
    let read = grants.read.clone();
    let is_covered = |path: &Path| {
        path.ancestors().any(|above| grants.write.contains(above) || above != path && read.contains(above))
    };
    grants.read.retain(|path| path.ends_with(".env") || !is_covered(path));
    grants
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Read,
    Write,
}

struct Proposal<'a> {
    launch: &'a Launch,
    /// The server's own arguments, without those of `npx` or `uvx`.
    args: &'a [String],
    server: &'a str,
    project: &'a Path,
    private_home: &'a Path,
    home: Option<PathBuf>,
    grants: Grants,
}

impl Proposal<'_> {
    /// Every path passes here. One that is too much to hand over by default is withheld, loudly.
    fn path(&mut self, path: &Path, access: Use) {
        let named: PathBuf = self.launch.cwd.join(path).components().collect();
        let target = real(&named);
        let path = if named.iter().any(|part| part == "..") { target.clone() } else { named };
        let danger = if is_secret_path(&path) || is_secret_path(&target) {
            Some("holds secrets")
        } else if self.is_wide(&path) || self.is_wide(&target) {
            Some("is too wide")
        } else if path.starts_with(self.project) && !target.starts_with(real(self.project)) {
            // A cloned project could make `./data` mean any folder at all.
            Some("is a link that leads out of the project")
        } else {
            None
        };
        let key = if access == Use::Read { "read" } else { "write" };
        if let Some(danger) = danger {
            let place = format!("`{key}` under [servers.{}.sandbox] in kanmon.toml", self.server);
            return self.note(
                true,
                format!("{} {danger}, so it is NOT granted. To grant it, add it to {place}", path.display()),
            );
        }
        if target == real(&std::env::temp_dir()) {
            self.note(true, format!("{} holds other programs' temporary files", path.display()));
        }
        let file = path.join(".env");
        if file.is_file() && !self.grants.read.contains(&file) {
            self.note(
                false,
                format!("{} stays hidden, unless a grant names the file itself", file.display()),
            );
        }
        if access == Use::Read { &mut self.grants.read } else { &mut self.grants.write }.insert(path);
    }

    fn is_wide(&self, path: &Path) -> bool {
        let around_home = |home: &PathBuf| {
            home.starts_with(path) || WIDE_IN_HOME.iter().any(|folder| home.join(folder) == path)
        };
        WIDE.split(' ').any(|wide| path == Path::new(wide))
            || KERNEL.iter().any(|tree| path.starts_with(tree))
            || self.home.as_ref().is_some_and(around_home)
    }

    fn hosts(&mut self, hosts: &[&str]) {
        self.grants.network.extend(hosts.iter().filter_map(|host| host.parse::<HostGrant>().ok()));
    }

    /// Sets a variable, unless the entry does.
    fn default_variable(&mut self, name: &str, value: impl AsRef<Path>) {
        if !self.launch.env.contains_key(name) {
            self.grants.env.insert(name.to_owned(), value.as_ref().to_string_lossy().into_owned());
        }
    }

    fn note(&mut self, loud: bool, text: impl AsRef<str>) {
        let note = Note { loud, text: visible(text.as_ref()) };
        if !self.grants.notes.contains(&note) {
            self.grants.notes.push(note);
        }
    }

    /// Each argument, or the value of `--option=value`, with the option that it belongs to.
    fn values(&self) -> Vec<(String, String)> {
        let mut values = Vec::new();
        let mut option = "";
        for arg in self.args {
            match arg.split_once('=') {
                Some((name, value)) if name.starts_with('-') => {
                    values.push((name.to_owned(), value.to_owned()))
                }
                _ if arg.starts_with('-') => {
                    option = arg;
                    continue;
                }
                _ => values.push((option.to_owned(), arg.clone())),
            }
            option = "";
        }
        values
    }
}

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// A grant for one host and port. `private` lets a name lead into the private network too.
pub(crate) fn host_grant(host: &str, port: u16, private: bool) -> Option<HostGrant> {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>().map(|address| address.to_canonical());
    let host = match address {
        // Cloud metadata lives on link-local addresses.
        Ok(IpAddr::V4(address)) if address.is_link_local() => return None,
        Ok(IpAddr::V6(address)) if address.is_unicast_link_local() => return None,
        Ok(IpAddr::V4(address)) => address.to_string(),
        Ok(IpAddr::V6(address)) => format!("[{address}]"),
        // As a grant, these would mean far more than one host.
        Err(_)
            if host.trim_end_matches('.').eq_ignore_ascii_case("public")
                || host.contains(['*', ':', ' ']) =>
        {
            return None;
        }
        Err(_) if private && host != "localhost" => format!("private:{host}"),
        Err(_) => host.to_owned(),
    };
    format!("{host}:{port}").parse().ok()
}
