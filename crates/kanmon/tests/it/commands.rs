//! The commands, as people and hosts run them.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Stdio},
};

use serde_json::{Value, json};

use crate::support::*;

/// A host that has launched `kanmon stdio` from another folder.
struct Host(Child, BufReader<ChildStdout>);

impl Host {
    fn launch(project: &Project) -> Self {
        let mut command = project.command(&[
            "stdio",
            "--as",
            "editor",
            "--config",
            project.root().join(".mcp.json").to_str().unwrap(),
        ]);
        let mut child =
            command.current_dir("/").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut host = Self(child, output);
        host.request("initialize", json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "t", "version": "1" } }));
        host
    }

    fn send(&mut self, method: &str, params: Value) {
        writeln!(
            self.0.stdin.as_ref().unwrap(),
            "{}",
            json!({ "jsonrpc": "2.0", "id": 7, "method": method, "params": params })
        )
        .unwrap();
    }

    fn messages(&mut self) -> impl Iterator<Item = Value> {
        (&mut self.1).lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap())
    }

    fn request(&mut self, method: &str, params: Value) -> Value {
        self.send(method, params);
        self.messages().find(|message| message.get("id").is_some()).unwrap()
    }

    fn text(&mut self, tool: &str, arguments: Value) -> String {
        text_of(&self.request("tools/call", json!({ "name": tool, "arguments": arguments }))["result"])
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.0.stdin.take();
        self.0.wait().unwrap();
    }
}

#[tokio::test]
async fn hosts_share_one_hub_that_is_started_for_them_and_gives_way_to_serve() {
    let project = Project::shop(NO_WAIT);
    let mut hosts: Vec<Host> = std::thread::scope(|scope| {
        let launches: Vec<_> = (0..4).map(|_| scope.spawn(|| Host::launch(&project))).collect();
        launches.into_iter().map(|launch| launch.join().unwrap()).collect()
    });
    let servers: Vec<String> =
        hosts.iter_mut().map(|host| host.text("shop__look", json!({ "pid": true }))).collect();
    assert!(servers.iter().all(|server| *server == servers[0]), "{servers:?}");
    assert!(hosts[0].text("shop__order", json!({})).starts_with("APPROVAL_PENDING"));
    assert_eq!(project.list(&["approvals"])[0]["principal"], "editor");

    let hub = project.serve().await;
    assert_says(hosts[1].text("shop__order", json!({})), &hub.url);
    drop(hub);
    // The front may learn of the death only by this request, which it then must not send again.
    hosts[1].request("ping", json!({}));
    assert_eq!(hosts[1].text("shop__look", json!({ "say": "back" })), "back");
}

#[test]
fn a_long_wait_sends_rising_progress_to_a_caller_that_gave_a_token() {
    let project = Project::shop("[approval]\nwait = \"40s\"");
    let (mut silent, mut host) = (Host::launch(&project), Host::launch(&project));
    silent.send("tools/call", json!({ "name": "shop__order" }));
    host.send("tools/call", json!({ "name": "shop__order", "arguments": { "say": "done" }, "_meta": { "progressToken": "mine" } }));
    let is_about_call = |message: &Value| message["method"] != "notifications/tools/list_changed";
    let mut heard: Vec<Value> = host.messages().filter(is_about_call).take(2).collect();
    assert_says(heard[0]["params"]["message"].to_string(), "Waiting for approval at http");

    for request in project.list(&["approvals"]) {
        project.run(&["approve", request["id"].as_str().unwrap()]);
    }
    assert_eq!(silent.messages().find(is_about_call).unwrap()["id"], 7);
    heard.extend(host.messages().filter(is_about_call).take_while(|message| message["id"].is_null()));
    assert!(heard.last().unwrap()["params"]["message"].is_null(), "the server's own comes last: {heard:?}");
    assert!(heard.iter().all(|message| message["params"]["progressToken"] == "mine"), "{heard:?}");
    assert!(
        heard.iter().map(|message| message["params"]["progress"].as_f64()).is_sorted_by(|a, b| a < b),
        "{heard:?}"
    );
}

#[test]
fn the_status_tool_is_there_while_something_is_withheld() {
    let project = Project::new();
    project.add_scripted("shop", &json!([definition("look", true)]));
    let mut host = Host::launch(&project);
    let names = |host: &mut Host| {
        host.request("tools/list", json!({}))["result"]["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| tool["name"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(names(&mut host), ["kanmon__status"]);
    assert_says(host.text("kanmon__status", json!({})), "shop is stopped: it has not been trusted yet");
    project.trust();
    assert_eq!(names(&mut host), ["shop__look"]);
}

#[test]
fn call_has_an_exit_status_for_each_outcome_and_the_audit_has_filters() {
    let project = Project::shop(NO_WAIT);
    let status = |args: &[&str]| project.command(args).output().unwrap().status.code().unwrap();
    assert_eq!(
        [
            status(&["call", "look"]),
            status(&["call", "look", r#"{"fail":true}"#]),
            status(&["call", "shop/order"])
        ],
        [0, 1, 3]
    );
    assert_says(failure(project.command(&["call", "look", "{path: 1}"])), "must be one JSON object");

    let count = |filters: &[&str]| project.list(&[&["audit", "--event", "call"], filters].concat()).len();
    assert_eq!(
        [count(&[]), count(&["--tool", "shop__look"]), count(&["--status", "error"]), count(&["-n", "1"])],
        [3, 2, 1, 1]
    );
    assert_eq!(
        [count(&["--since", "1h"]), count(&["--until", "2001-02-03"]), count(&["--principal", "nobody"])],
        [3, 0, 0]
    );
    assert_says(project.run(&["audit", "verify"]), "ok: ");
}

#[test]
fn call_and_explain_warn_of_settings_that_are_not_in_force() {
    let project = Project::shop("");
    let warnings = |command| {
        let output = project.command(&[command, "look", "--json"]).output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    assert_eq!(warnings("call"), "");
    for (header, action, expected) in
        [("[rule]", "deny", "write [[rule]]"), ("[[rule]]", "allow", "once `kanmon trust` accepts them")]
    {
        project.configure(&format!("{header}\ntools = [\"*\"]\naction = {action:?}"));
        for command in ["call", "explain"] {
            assert_says(warnings(command), expected);
        }
    }
}

#[test]
fn an_agents_text_stays_text_in_the_terminal() {
    let project = Project::shop(NO_WAIT);
    failure(project.command(&[
        "call",
        "order",
        r#"{"note":"\u001b[2J\u202eevil\u009b\n  status   approved"}"#,
    ]));
    let id = project.list(&["approvals"])[0]["id"].as_str().unwrap().to_owned();
    for args in
        [&["approvals"][..], &["approvals", &id], &["approvals", "--json"], &["audit"], &["audit", "--json"]]
    {
        let shown = project.run(args);
        assert!(
            shown.contains("evil")
                && !shown.contains(['\u{1b}', '\u{202e}', '\u{9b}'])
                && !shown.contains("\n  status   approved"),
            "{shown}"
        );
    }
}

#[test]
fn watch_asks_about_each_request() {
    let project = Project::shop(NO_WAIT);
    for number in 1..=3 {
        failure(project.command(&["call", "order", &format!(r#"{{"n":{number}}}"#)]));
    }
    assert_says(project.at_terminal(&["approvals", "--watch"], "y\nn\ntoo many\n"), r#""n": 3"#);
    assert_eq!(stdout(project.command(&["call", "order", r#"{"n":1}"#])), "call 1\n");
    assert_says(failure(project.command(&["call", "order", r#"{"n":2}"#])), "too many");
}

#[test]
fn connect_moves_a_hosts_servers_behind_the_hub_and_consent_stays() {
    let home = tempfile::tempdir().unwrap();
    let project = Project::with_env(&[("HOME", home.path().to_str().unwrap())]).with_shop("");
    assert_says(project.run(&["doctor"]), "claude-code would reach shop without the gate");
    assert_says(project.run(&["connect", "claude-code", "--write"]), "Backup: ");

    let config: Value = serde_json::from_str(&project.read(".mcp.json")).unwrap();
    let entry = &config["mcpServers"]["kanmon"];
    assert_eq!(config["mcpServers"].as_object().unwrap().len(), 1);
    assert_eq!(entry["command"], KANMON);
    let mut host = project.command(
        &entry["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap()).collect::<Vec<_>>(),
    );
    let mut host = host.current_dir("/").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let meta = json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {} });
    writeln!(host.stdin.take().unwrap(), "{}", json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "shop__look", "_meta": meta } })).unwrap();
    assert_says(String::from_utf8(host.wait_with_output().unwrap().stdout).unwrap(), "call 1");
    assert_eq!(project.list(&["audit", "--event", "call"])[0]["principal"], "claude-code");
    assert!(!project.run(&["doctor"]).contains("without the gate"));
}

#[test]
fn doctor_finds_a_host_that_launches_another_projects_hub() {
    let (home, other) = (tempfile::tempdir().unwrap(), Project::untouched());
    let project = Project::with_env(&[("HOME", home.path().to_str().unwrap())]).with_shop("");
    let hub_for = |config: &str| {
        json!({ "mcpServers": { "kanmon": { "command": "kanmon", "args": ["stdio", "--config", config] } } })
            .to_string()
    };
    let others = other.root().join(".mcp.json").display().to_string();
    let user_wide = home.path().join(".claude.json");
    std::fs::write(&user_wide, hub_for(&others)).unwrap();
    project.write(".cursor/mcp.json", &hub_for("${workspaceFolder}/.mcp.json"));
    assert!(!project.run(&["doctor"]).contains("launches kanmon for"));

    project.write(".cursor/mcp.json", &hub_for(&others));
    assert_says(
        project.run(&["doctor"]),
        &format!("cursor launches kanmon for {others}, which is another project"),
    );
    project.run(&["connect", "cursor", "--write"]);
    assert!(!project.run(&["doctor"]).contains("launches kanmon for"));

    std::fs::remove_file(&others).unwrap();
    assert_says(
        project.run(&["doctor"]),
        &format!("claude-code launches kanmon for {others}, which does not exist"),
    );
}

#[test]
fn doctor_misses_a_deleted_lock() {
    let project = Project::shop("");
    assert!(!project.run(&["doctor"]).contains("kanmon.lock is missing"));
    std::fs::remove_file(project.root().join("kanmon.lock")).unwrap();
    assert_says(project.run(&["doctor"]), "kanmon.lock is missing");
}

#[test]
fn doctor_finds_a_rule_that_matches_nothing() {
    assert_says(
        Project::shop("[[rule]]\ntools = [\"shop/ordr\"]\naction = \"deny\"").run(&["doctor"]),
        "rule 1 names \"shop/ordr\", which matches no tool",
    );
}

#[test]
fn every_command_has_help_with_an_example() {
    let project = Project::untouched();
    let help = stdout(project.command(&["--help"]));
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names: Vec<&str> =
        listed.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help").collect();
    assert!(names.len() > 20, "{names:?}");
    for name in names {
        assert_says(stdout(project.command(&[name, "--help"])), "Example");
    }
    assert_says(stdout(project.command(&["completions", "bash"])), "approvals");
    let schema: Value = serde_json::from_str(&stdout(project.command(&["schema"]))).unwrap();
    assert!(schema["properties"]["rule"].is_object());
}
