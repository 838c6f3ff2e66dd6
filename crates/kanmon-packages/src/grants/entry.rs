//! What any entry shows of its needs: its script, and the paths and URLs that it names.

use std::path::{Path, PathBuf};

use url::Url;

use super::{Proposal, Use, host_grant};
use crate::package::file_name;
use crate::pattern;

const DATABASE_PORTS: [(&str, u16); 6] = [
    ("postgres", 5432),
    ("mysql", 3306),
    ("mariadb", 3306),
    ("redis", 6379),
    ("mongodb", 27017),
    ("amqp", 5672),
];

impl Proposal<'_> {
    pub(super) fn add_from_entry(&mut self, is_pinned: bool) {
        let launch = self.launch;
        let program = file_name(&launch.command);
        if ["docker", "podman"].contains(&program) {
            return self.note(
                true,
                "a container cannot start inside the sandbox: this server needs to run unconfined",
            );
        }
        let values = self.values();
        let elsewhere = values
            .iter()
            .find(|(option, _)| program == "uv" && ["--directory", "--project"].contains(&&**option));
        let base = launch.cwd.join(elsewhere.map_or("", |(_, folder)| folder));
        let runs_own_module = program.starts_with("python")
            && values.iter().any(|(option, module)| option == "-m" && is_local_module(&base, module));
        let runs_own_package = ["npx", "npm"].contains(&program) && base.join("package.json").exists();
        if program == "uv" && !is_pinned {
            self.uv_project(&base);
        } else if runs_own_module || runs_own_package && !is_pinned {
            self.path(&base, Use::Read);
        }
        if is_script(&launch.command) && !is_pinned {
            self.script(&launch.command);
        }

        let declared =
            launch.env.iter().filter(|(name, _)| launch.declared.contains(*name) && *name != "PATH");
        for (label, value) in values.iter().map(|(option, value)| (option, value)).chain(declared) {
            if let Some(file) = value.strip_prefix("sqlite:///") {
                self.named_path(label, &base.join(file));
            } else if value.contains("://") {
                pattern!(r#"[[:alpha:]][[:alnum:]+]*://[^\s"']+"#)
                    .find_iter(value)
                    .for_each(|url| self.url(url.as_str()));
            } else if let Some(prefix) =
                label.to_uppercase().strip_suffix("HOST").filter(|p| !p.starts_with('-') && !p.is_empty())
            {
                let port = launch.env.get(&format!("{prefix}PORT")).and_then(|port| port.parse().ok());
                let usual = default_port(&prefix.to_lowercase().replacen("pg", "postgres", 1));
                port.or(usual).into_iter().for_each(|port| self.endpoint(value, port, true));
            } else if label.ends_with("PATH") && value.contains(':') {
                value
                    .split(':')
                    .filter(|part| !part.is_empty())
                    .for_each(|part| self.named_path(label, &base.join(part)));
            } else if value.contains(['/', '.']) {
                self.named_path(label, &base.join(value));
            }
        }
    }

    fn named_path(&mut self, label: &str, path: &Path) {
        let is_database = pattern!(r"\.(db|sqlite3?|duckdb)$").is_match(file_name(path));
        if let Some(folder) = path.parent().filter(|folder| is_database && folder.is_dir()) {
            self.note(false, format!("{} needs its folder writable, for its journal", path.display()));
            self.path(folder, Use::Write);
        } else if is_script(path) {
            self.script(path);
        } else if path.exists() {
            let is_output =
                pattern!(r"(?i)(^|[-_])(out|output|cache|logs?|storage|downloads?)($|[-_])").is_match(label);
            self.path(path, if is_output { Use::Write } else { Use::Read });
        }
    }

    /// A script needs its siblings, and the package around a `dist` or `src` folder.
    fn script(&mut self, script: &Path) {
        let folders: Vec<PathBuf> =
            script.ancestors().skip(1).map(|folder| folder.components().collect()).collect();
        let is_package = |folder: &&PathBuf| {
            ["package.json", "pyproject.toml"].iter().any(|file| folder.join(file).exists())
        };
        let loads_env_file = std::fs::read_to_string(script).is_ok_and(|code| code.contains("dotenv"));
        if loads_env_file {
            self.env_file(&folders);
        }
        let modules = folders.iter().rfind(|folder| folder.ends_with("node_modules"));
        let package = folders.iter().take(3).filter(|folder| !self.is_wide(folder)).find(is_package);
        match modules.or(package).or(folders.first()).filter(|folder| !self.is_wide(&super::real(folder))) {
            Some(folder) => self.path(folder, Use::Read),
            None => {
                self.note(
                    false,
                    format!(
                        "only {} is granted: give it a folder of its own if it has imports",
                        script.display()
                    ),
                );
                self.path(script, Use::Read);
            }
        }
    }

    /// The project's nearest `.env`, which a grant of its folder leaves hidden. Without it, the script
    /// would run on with its defaults and say nothing.
    fn env_file(&mut self, folders: &[PathBuf]) {
        let inside =
            folders.iter().filter(|folder| super::real(folder).starts_with(super::real(self.project)));
        let is_no_link = |file: &PathBuf| file.symlink_metadata().is_ok_and(|found| found.is_file());
        if let Some(file) = inside.map(|folder| folder.join(".env")).find(is_no_link) {
            self.note(true, format!("its script uses dotenv, so it gets all that is in {}", file.display()));
            self.grants.read.insert(file);
        }
    }

    /// `uv run` would update the project's environment first, which takes writing and a registry.
    fn uv_project(&mut self, folder: &Path) {
        self.path(folder, Use::Read);
        match kanmon_sandbox::installation(&kanmon_sandbox::Launch::new(folder.join(".venv/bin/python"))) {
            Ok(parts) => {
                parts
                    .iter()
                    .filter(|part| !part.starts_with(folder))
                    .for_each(|part| self.path(part, Use::Read));
                self.default_variable("UV_NO_SYNC", "1");
            }
            Err(_) => self.note(
                true,
                format!("run `uv sync` in {} first: the server cannot install packages", folder.display()),
            ),
        }
    }

    fn url(&mut self, text: &str) {
        let Ok(url) = Url::parse(text) else { return };
        let database = default_port(url.scheme());
        let query =
            |key| url.query_pairs().find(|(name, _)| name == key).map(|(_, value)| value.into_owned());
        let host = database.and_then(|_| query("host")).or(url.host_str().map(str::to_owned));
        let host = host.or_else(|| database.map(|_| "localhost".to_owned()));
        if let Some((host, port)) = host.zip(url.port_or_known_default().or(database)) {
            // A managed database has a public name that often leads to a private address.
            self.endpoint(&host, port, database.is_some());
        }
    }

    fn endpoint(&mut self, host: &str, port: u16, private: bool) {
        if host.starts_with('/') {
            return self.path(&Path::new(host).join(format!(".s.PGSQL.{port}")), Use::Write);
        }
        match host_grant(host, port, private) {
            Some(grant) => drop(self.grants.network.insert(grant)),
            None => self.note(true, format!("the host {host} is NOT granted: it is not one ordinary host")),
        }
    }
}

fn default_port(kind: &str) -> Option<u16> {
    DATABASE_PORTS.iter().find(|(name, _)| kind.starts_with(name)).map(|(_, port)| *port)
}

fn is_script(path: &Path) -> bool {
    pattern!(r"\.(py|[cm]?[jt]s|rb|sh|php)$").is_match(file_name(path)) && path.is_file()
}

fn is_local_module(folder: &Path, module: &str) -> bool {
    let top = module.split('.').next().unwrap_or(module);
    [top.to_owned(), format!("{top}.py"), format!("src/{top}")].iter().any(|name| folder.join(name).exists())
}
