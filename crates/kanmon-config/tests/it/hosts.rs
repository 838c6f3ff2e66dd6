use std::fs::read_to_string;
use std::path::{Path, PathBuf};

use kanmon_config::hosts::{Connection, Host, Installed, bypasses};
use kanmon_config::{Problem, effective_config, read_servers};
use tempfile::TempDir;

use crate::write;

struct Machine {
    home: TempDir,
    project: PathBuf,
}

impl Machine {
    fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        Self { project: home.path().join("project"), home }
    }

    fn with<T>(&self, host: Host, act: impl FnOnce(Connection) -> T) -> T {
        let config = effective_config(&self.project.join(".mcp.json"));
        act(Connection { host, kanmon: Path::new("/opt/kanmon"), config: &config, home: self.home.path() })
    }

    fn install(&self, host: Host) -> Result<Installed, Vec<Problem>> {
        self.with(host, |connection| connection.install())
    }

    fn plant(&self, host: Host, text: &str) -> PathBuf {
        write(Path::new("/"), host.file(&self.project, self.home.path()).unwrap().to_str().unwrap(), text)
    }

    fn direct(&self) -> Vec<String> {
        bypasses(&self.project, self.home.path()).iter().map(|b| format!("{}/{}", b.host, b.server)).collect()
    }
}

fn sample(host: Host) -> String {
    let root = match host {
        Host::Codex => {
            return "# keep\ntheme = 'dark'\n\n# inner\n[mcp_servers.a]\ncommand = 'x'\nenv_vars = ['V']\n\
                disabled_tools = ['t']\n[mcp_servers.a.env]\nA = '1'\n\n[other]\nb = 1\n"
                .into();
        }
        Host::VsCode => "servers",
        Host::Zed => "context_servers",
        _ => "mcpServers",
    };
    format!(
        "{{\n  // keep\n  \"theme\": \"dark\",\n  \"{root}\": {{\n    // above\n    \"a\": {{\n      \"command\": \"x\", // inner\n      \"disabledTools\": [\"t\"]\n    }}\n  }}\n}}\n"
    )
}

#[test]
fn every_host_moves_behind_the_hub_once_and_loses_nothing() {
    for host in Host::ALL.into_iter().filter(|host| *host != Host::LangGraph) {
        let machine = Machine::new();
        let file = machine.plant(host, &sample(host));
        let before = read_servers(&file).entries;
        assert_eq!(machine.direct(), [format!("{host}/a")]);

        let done = machine.install(host).unwrap();
        assert_eq!(read_servers(&done.config).entries, before, "{host}");
        assert_eq!(read_to_string(&done.backups[0]).unwrap(), sample(host));
        assert_eq!(machine.direct(), [""; 0]);
        let (text, moved) = (read_to_string(&file).unwrap(), read_to_string(&done.config).unwrap());
        for kept in ["keep", "dark", "/opt/kanmon", done.config.to_str().unwrap(), host.name()] {
            assert!(text.contains(kept), "{kept} is not in {text}");
        }
        for comment in ["inner", "above"].into_iter().filter(|comment| sample(host).contains(comment)) {
            assert!(text.contains(comment) || moved.contains(comment), "{comment} is not in {text}{moved}");
        }
        assert!(read_servers(&file).problems.is_empty(), "{text}");

        let again = machine.install(host).unwrap();
        assert_eq!((again.changed, again.backups.len()), (false, 0), "{text}");
    }
}

#[test]
fn the_new_file_takes_in_the_project_file_that_it_replaces() {
    let machine = Machine::new();
    machine.plant(Host::ClaudeCode, r#"{"mcpServers": {"first": {"command": "x"}}}"#);
    machine.plant(Host::Cursor, r#"{"mcpServers": {"second": {"command": "y"}}}"#);
    let config = machine.install(Host::Cursor).unwrap().config;
    assert_eq!(machine.direct(), ["claude-code/first"]);
    assert_eq!(machine.install(Host::ClaudeCode).unwrap().moved, ["first"]);
    let names: Vec<_> = read_servers(&config).entries.into_iter().map(|entry| entry.name).collect();
    assert_eq!(names, ["first", "second"]);
}

#[test]
fn a_name_clash_changes_nothing() {
    let machine = Machine::new();
    machine.plant(Host::ClaudeCode, r#"{"mcpServers": {"a": {"command": "other"}}}"#);
    let file = machine.plant(Host::Cursor, &sample(Host::Cursor));
    assert!(machine.install(Host::Cursor).unwrap_err()[0].message.contains("different server named `a`"));
    assert_eq!(read_to_string(file).unwrap(), sample(Host::Cursor));
    assert!(!machine.project.join("kanmon.mcp.json").exists());
}

#[test]
fn what_the_hub_cannot_serve_stays_with_the_host() {
    let machine = Machine::new();
    machine
        .plant(Host::Zed, r#"{"context_servers": {"extension": {"settings": {}}, "a": {"command": "x"}}}"#);
    assert_eq!(machine.install(Host::Zed).unwrap().left, ["extension"]);
    assert_eq!(machine.direct(), ["zed/extension"]);
}

#[test]
fn a_moved_secret_is_kept_out_of_git() {
    let machine = Machine::new();
    machine.plant(Host::Windsurf, r#"{"mcpServers": {"a": {"command": "x", "env": {"TOKEN": "hunter22"}}}}"#);
    assert_eq!(machine.install(Host::Windsurf).unwrap().notes.len(), 1);
    assert_eq!(
        read_to_string(machine.project.join(".gitignore")).unwrap(),
        "kanmon.mcp.json\n*.kanmon-backup*\n"
    );
}

#[test]
fn the_hubs_entry_passes_on_what_its_servers_need() {
    let machine = Machine::new();
    let text = r#"{"inputs": [{"id": "pat", "password": true}],
        "servers": {"a": {"command": "x", "env": {"A": "${input:pat}", "B": "${env:V}"}}}}"#;
    let file = machine.plant(Host::VsCode, text);
    machine.install(Host::VsCode).unwrap();
    assert!(read_to_string(file).unwrap().contains(r#""KANMON_INPUT_PAT": "${input:pat}""#));
    let snippet = machine.with(Host::Codex, |connection| connection.snippet());
    assert!(
        snippet.starts_with("[mcp_servers.kanmon]\n")
            && snippet.contains(r#"env_vars = ["KANMON_INPUT_PAT", "V"]"#)
    );
}

#[test]
fn a_user_wide_file_keeps_the_hubs_of_other_projects() {
    let machine = Machine::new();
    let other = r#"{"mcpServers": {"kanmon": {"command": "kanmon", "args": ["stdio", "--config", "/other/.mcp.json"]}}}"#;
    let file = machine.plant(Host::ClaudeDesktop, other);
    machine.install(Host::ClaudeDesktop).unwrap();
    let text = read_to_string(file).unwrap();
    assert!(text.contains("/other/.mcp.json") && text.contains("kanmon-2"), "{text}");
}

#[test]
fn private_entries_for_this_project_count_as_going_round() {
    let machine = Machine::new();
    let servers = |name: &str| serde_json::json!({"mcpServers": {name: {"command": "x"}}});
    let text = serde_json::json!({"projects": {machine.project.to_str().unwrap(): servers("here"), "/b": servers("there")}});
    write(machine.home.path(), ".claude.json", &text.to_string());
    assert_eq!(machine.direct(), ["claude-code/here"]);
}

#[test]
fn every_backup_is_found_again() {
    for host in Host::ALL.into_iter().filter(|host| *host != Host::LangGraph) {
        let machine = Machine::new();
        machine.plant(host, &sample(host));
        let made = machine.install(host).unwrap().backups;
        assert!(!made.is_empty(), "{host}");
        assert_eq!(kanmon_config::hosts::backups(&machine.project, Some(machine.home.path())), made);
    }
}
