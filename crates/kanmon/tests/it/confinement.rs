//! The sandbox as the hub sets it up. `kanmon-sandbox` tests the mechanism itself.

use std::{fs, net::TcpListener};

use serde_json::json;

use crate::support::*;

const MODES: [&str; 2] = ["namespaces", "seccomp"];

#[tokio::test]
async fn by_default_a_server_reaches_no_secret_state_or_port_and_unconfined_it_does() {
    for mode in MODES {
        let project = Project::with_env(&[("KANMON_SANDBOX_MODE", mode)]).with_shop("");
        let (hub, agent) = project.start().await;
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        fs::write(project.outside("diary"), "dear diary").unwrap();
        let attempts = [
            json!({ "read": project.outside("diary") }),
            json!({ "read": project.state().join("secret.key") }),
            json!({ "write": project.outside("planted") }),
            json!({ "connect": listener.local_addr().unwrap().port() }),
            json!({ "connect": hub.port }),
        ];
        for attempt in &attempts {
            assert_says(agent.text("shop__look", &attempt.to_string()).await, "failed: ");
        }
        project.run(&["trust", "--yes", "--unconfined", "shop"]);
        for attempt in &attempts {
            assert_eq!(
                agent.call("shop__look", &attempt.to_string()).await["isError"],
                false,
                "{mode}: {attempt}"
            );
        }
    }
}

#[tokio::test]
async fn a_blocked_connection_joins_the_queue_and_approving_it_applies_at_once() {
    for mode in MODES {
        let project = Project::with_env(&[("KANMON_SANDBOX_MODE", mode)]).with_shop("");
        let (_hub, agent) = project.start().await;
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let connect = async || agent.text("shop__look", &json!({ "connect": port }).to_string()).await;
        let process = agent.text("shop__look", r#"{"pid":true}"#).await;
        assert_says(connect().await, "failed: ");
        let request = project.request(&format!("shop wants localhost:{port}")).await;
        assert_eq!(project.list(&["audit", "--event", "connection"])[0]["status"], "blocked");

        project.run(&["approve", request["id"].as_str().unwrap()]);
        assert_eq!(connect().await, "connected");
        assert_eq!(agent.text("shop__look", r#"{"pid":true}"#).await, process);
        project.run(&["grants", "revoke", project.list(&["grants"])[0]["id"].as_str().unwrap()]);
        assert_says(connect().await, "failed: ");
    }
}

#[tokio::test]
async fn a_server_that_may_write_the_project_cannot_change_what_runs() {
    for mode in MODES {
        let project = Project::with_env(&[("KANMON_SANDBOX_MODE", mode)]).with_shop("");
        project.write(".git/hooks/sample", "");
        project.write(".env", "PASSWORD=kept-from-servers");
        project.write(".mcp.json.kanmon-backup", "an old secret");
        project.write("kanmon.toml", "[servers.shop.sandbox]\nwrite = [\".\"]");
        project.trust();
        let (_hub, agent) = project.start().await;
        let write = async |name| {
            agent.text("shop__look", &json!({ "write": project.root().join(name) }).to_string()).await
        };
        assert_eq!(write("notes.txt").await, "7");
        let backup = json!({ "read": project.root().join(".mcp.json.kanmon-backup") }).to_string();
        assert!(!agent.text("shop__look", &backup).await.contains("an old secret"), "{mode}");
        for name in [
            ".mcp.json",
            "kanmon.mcp.json",
            "kanmon.toml",
            "kanmon.lock",
            ".env",
            ".git/hooks/pre-commit",
            "code/scripted.py",
            ".vscode",
        ] {
            assert_says(write(name).await, "failed: ");
        }
    }
}

#[tokio::test]
async fn nothing_can_be_planted_beside_another_servers_script() {
    for mode in MODES {
        let project = Project::with_env(&[("KANMON_SANDBOX_MODE", mode)]).with_shop("");
        project.write("other/main.py", "");
        project.add_server("other", json!({ "command": "/usr/bin/python3", "args": ["other/main.py"] }));
        project.write("kanmon.toml", "[servers.shop.sandbox]\nwrite = [\".\"]");
        project.trust();
        let (_hub, agent) = project.start().await;
        let write = async |name| {
            agent.text("shop__look", &json!({ "write": project.root().join(name) }).to_string()).await
        };
        assert_says(write("other/json.py").await, "failed: ");
        assert_eq!(write("code/notes.txt").await, "7", "{mode}: its own script's folder stays open");
    }
}

#[tokio::test]
async fn a_granted_folders_secret_files_are_unreadable_unless_a_grant_names_one() {
    let files = [
        ".env",
        ".env.local",
        ".envrc",
        "apps/web/.env",
        "prod.env",
        "keys/variables",
        "keys/token",
        "keys/late",
    ];
    for mode in MODES {
        let project = Project::with_env(&[("KANMON_SANDBOX_MODE", mode), ("KEYS", "keys")]).with_shop("");
        files.iter().for_each(|name| project.write(name, "PASSWORD=kept-from-servers"));
        project.write(".env.example", "PASSWORD=");
        let token = json!({ "TOKEN": "${file:keys/token}" });
        project.add_server(
            "other",
            json!({ "command": "true", "envFile": "${workspaceRoot}/${KEYS}/variables", "env": token }),
        );
        project.add_server(
            "unresolved",
            json!({ "command": "${NO_SUCH_VARIABLE}", "args": ["${A:-${file:keys/late}}"] }),
        );
        let grant = |read: &str| {
            project
                .write("kanmon.toml", &format!("[servers.shop.sandbox]\nread = {read}\nwrite = [\"shop\"]"));
            project.trust();
        };
        grant(r#"["."]"#);
        let (_hub, agent) = project.start().await;
        let read = async |name| {
            agent.text("shop__look", &json!({ "read": project.root().join(name) }).to_string()).await
        };
        for name in files {
            assert_says(read(name).await, "Permission denied");
        }
        assert_eq!(read(".env.example").await, "PASSWORD=");

        grant(r#"[".", ".env", "keys/token", "keys/variables"]"#);
        for name in [".env", "keys/token"] {
            assert!(!read(name).await.starts_with("failed"), "{mode}: {name}");
        }
        for name in [".env.local", "keys/variables"] {
            assert_says(read(name).await, "Permission denied");
        }
    }
}
