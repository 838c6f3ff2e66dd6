//! Several hubs on one PostgreSQL, and what a deployment needs of each.

mod chaos;
#[path = "../../../kanmon-store/tests/it/cluster.rs"]
mod cluster;
pub mod operations;

use std::time::Duration;

use serde_json::{Value, json};

use self::cluster::{Cluster, SHARED};
use crate::support::*;

const KEY: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

fn on_postgres(cluster: &Cluster) -> Project {
    Project::with_env(&[("KANMON_DATABASE_URL", &cluster.new_url()), ("KANMON_SECRET_KEY", KEY)])
}

/// Two hubs that share no state folder, and one agent at each.
async fn pair(project: &mut Project) -> ([Hub; 2], [Agent; 2]) {
    let (first, agent) = project.start().await;
    project.env.push(("KANMON_HOME".to_owned(), project.outside("second").display().to_string()));
    let second = project.serve().await;
    project.env.pop();
    let agents = [agent.clone(), second.agent(&agent.token)];
    ([first, second], agents)
}

fn with_tasks(agent: &Agent) -> Agent {
    agent.declaring(json!({ "extensions": { "io.modelcontextprotocol/tasks": {} } }))
}

fn request_of(result: &Value) -> &str {
    result["_meta"]["kanmon/approval"]["id"].as_str().unwrap()
}

async fn end_of(agent: &Agent, task: &Value) -> String {
    let look = async || {
        let now = with_tasks(agent).request("tasks/get", json!({ "taskId": task["taskId"] })).await;
        now["result"].get("result").map(text_of)
    };
    eventually("the task's end", look).await
}

#[tokio::test]
async fn tokens_grants_rates_flow_and_large_results_count_on_every_replica() {
    let mut project = on_postgres(&SHARED);
    let tools = ["look", "count", "post"].map(|name| definition(name, true));
    project.add_scripted("shop", &json!([tools[0], tools[1], tools[2], definition("order", false)]));
    project.configure(&format!(
        "[[rule]]\ntools = ['count']\nrate = '2/hour'\n[[rule]]\ntools = ['count', 'post']\naction = 'allow'\n\
         [profiles.small]\ntools = ['*']\nresult_budget = 300\n{NO_WAIT}"
    ));
    project.trust();
    project.edit_json("kanmon.lock", |lock| {
        for (tool, labels) in [
            ("look", json!(["untrusted", "private"])),
            ("post", json!(["outbound"])),
            ("count", json!([])),
            ("order", json!([])),
        ] {
            lock["servers"]["shop"]["tools"][tool]["labels"] = labels;
        }
    });
    project.run(&["trust", "--yes", "--locked"]);
    let (_hubs, [a, b]) = pair(&mut project).await;

    project.run(&["approve", &a.held("shop__order", "{}").await, "--always"]);
    assert_eq!(b.text("shop__order", "{}").await, "call 1");
    assert_eq!(b.text("shop__order", r#"{"n":2}"#).await, "call 2");

    assert_eq!([a.text("shop__count", "{}").await, b.text("shop__count", "{}").await], ["call 3", "call 4"]);
    assert_says(b.text("shop__count", "{}").await, "rate limit");

    assert_eq!(b.text("shop__post", "{}").await, "call 5");
    let long: String = (0..999).map(|line| format!("line {line}\n")).collect();
    let summary = a.at("/profiles/small/mcp").text("shop__look", &json!({ "say": long }).to_string()).await;
    assert_says(b.text("shop__post", "{}").await, "it can send data out");
    let handle = summary.split(|c: char| !c.is_ascii_hexdigit()).find(|word| word.len() == 16).unwrap();
    let read = json!({ "handle": handle, "grep": "line 777" }).to_string();
    assert_says(b.at("/profiles/small/mcp").text("read_result", &read).await, "line 777");

    let late = Agent { token: project.token("late", &[]), ..b };
    assert_eq!(late.tools().await.len(), 4);
    project.run(&["token", "revoke", "late"]);
    let is_refused =
        async || late.send("tools/list", "", "", json!({})).await.ok().filter(|reply| reply.status == 401);
    eventually("the revocation", is_refused).await;
}

#[tokio::test]
async fn an_older_clients_session_goes_on_at_another_replica() {
    let mut project = on_postgres(&SHARED).with_shop(NO_WAIT);
    let ([first, _second], [a, b]) = pair(&mut project).await;
    let bearer = format!("Bearer {}", a.token);
    let headers = [("authorization", &*bearer), ("accept", "application/json, text/event-stream")];
    let greeting = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "old", "version": "1" } });
    let message =
        |method, params| json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string();
    let opened = http("POST", &a.url, &headers, &message("initialize", greeting)).await.unwrap();
    let headers =
        [headers[0], headers[1], ("mcp-session-id", opened.headers["mcp-session-id"].to_str().unwrap())];
    let order = message("tools/call", json!({ "name": "shop__order", "arguments": {} }));
    let order_at = async |agent: &Agent| {
        http("POST", &agent.url, &headers, &order).await.unwrap().json()["result"].take()
    };

    project.run(&["approve", &pending_id(&order_at(&a).await)]);
    drop(first);
    assert_eq!(text_of(&order_at(&b).await), "call 1");
}

#[tokio::test]
async fn a_task_is_seen_everywhere_and_outlives_its_replica() {
    let mut project = on_postgres(&SHARED).with_shop(NO_WAIT);
    let ([first, _second], [a, b]) = pair(&mut project).await;
    let task = with_tasks(&a).call("shop__order", "{}").await;
    drop(first);
    project.run(&["approve", request_of(&task)]);
    assert_eq!((end_of(&b, &task).await, project.calls("shop").len()), ("call 1".to_owned(), 1));
}

#[tokio::test]
async fn a_waiting_task_is_held_to_a_rule_that_has_grown_stricter() {
    let rule = |more| format!("[[rule]]\ntools = ['order']\naction = 'ask'\n{more}\n{NO_WAIT}");
    let project = Project::shop(&rule(""));
    let (hub, agent) = project.start().await;
    let task = with_tasks(&agent).call("shop__order", "{}").await;
    drop(hub);
    project.run(&["approve", request_of(&task)]);
    project.configure(&rule("approvals = 2"));
    let hub = project.serve().await;
    assert_says(end_of(&hub.agent(&agent.token), &task).await, "APPROVAL_WITHDRAWN");
    assert_eq!(project.calls("shop").len(), 0);
}

#[tokio::test]
async fn while_postgres_is_down_calls_fail_closed_and_nothing_under_way_is_lost() {
    let cluster = Cluster::new();
    let project = on_postgres(&cluster).with_shop(NO_WAIT);
    let (hub, agent) = project.start().await;
    let task = with_tasks(&agent).call("shop__order", r#"{"say":"later"}"#).await;
    let slow = r#"{"sleep":2,"say":"slow"}"#;
    for arguments in [slow, "{}"] {
        project.run(&["approve", &agent.held("shop__order", arguments).await]);
    }
    let outage = async {
        eventually("the run", async || project.calls("shop").pop()).await;
        cluster.crash();
        let refusal = agent.text("shop__order", "{}").await;
        assert_says(&refusal, "the state cannot be used: PostgreSQL");
        assert_says(&refusal, "Nothing ran");
        assert_eq!(http("GET", &format!("{}/readyz", hub.url), &[], "").await.unwrap().status, 503);
        assert_eq!(project.calls("shop").len(), 1);
        assert_eq!(agent.call("shop__look", "{}").await["isError"], true);
        // Long enough for the waiting task to look at its request.
        tokio::time::sleep(Duration::from_secs(6)).await;
        cluster.start();
    };
    assert_eq!(tokio::join!(agent.text("shop__order", slow), outage).0, "slow");
    project.run(&["approve", request_of(&task)]);
    assert_eq!(end_of(&agent, &task).await, "later");
    assert_says(agent.text("shop__order", "{}").await, "call ");
    assert_says(project.run(&["audit", "verify"]), "ok");
}

#[tokio::test]
async fn a_commit_that_only_seemed_to_fail_is_not_made_twice() {
    let project = Project::shop(NO_WAIT);
    let (hub, agent) = project.start().await;
    let slow = r#"{"sleep":1}"#;
    project.run(&["approve", &agent.held("shop__order", slow).await]);
    drop(hub);
    // On PostgreSQL the commit succeeds on a full disk, and only its checkpoint fails.
    let mut project = project;
    let url = SHARED.new_url();
    project.run(&["state", "move", &url]);
    project.env.push(("KANMON_DATABASE_URL".to_owned(), url));
    let (hub, agent) = crate::faults::serve_on_small_disk(&project, &agent.token).await;
    let fill = async {
        eventually("the run", async || project.calls("shop").pop()).await;
        hub.limit("--fsize=1:");
    };
    assert_eq!(tokio::join!(agent.text("shop__order", slow), fill).0, "call 1");
    assert_eq!(project.list(&["audit", "--event", "call", "--status", "ok"]).len(), 1);
}

#[tokio::test]
async fn tls_to_postgres_checks_the_certificate_and_its_name() {
    let cluster = Cluster::new();
    let (url, certificate) = (cluster.new_url(), cluster.require_tls());
    let verified = format!("{url}&sslmode=verify-full");
    let variables =
        [("KANMON_DATABASE_URL", &*verified), ("KANMON_SECRET_KEY", KEY), ("SSL_CERT_FILE", &certificate)];
    let project = Project::with_env(&variables).with_shop(NO_WAIT);
    let (_hub, agent) = project.start().await;
    project.run(&["approve", &agent.held("shop__order", "{}").await]);
    assert_eq!(agent.text("shop__order", "{}").await, "call 1");

    let required = format!("{url}&sslmode=require");
    let refused = |url: &str, trusted: &str| {
        let mut command = project.command(&["audit"]);
        command.env("KANMON_DATABASE_URL", url).env("SSL_CERT_FILE", trusted);
        failure(command)
    };
    assert_says(refused(&required, "/dev/null"), "certificate");
    assert_says(refused(&required.replace("127.0.0.1", "localhost"), &certificate), "not valid for name");
}

#[tokio::test]
async fn the_state_moves_to_postgres_and_is_backed_up_from_there() {
    let mut project = Project::shop(NO_WAIT);
    let (hub, agent) = project.start().await;
    let (id, url) = (agent.held("shop__order", "{}").await, SHARED.new_url());
    assert_says(failure(project.as_admin(&["state", "move", &url])), "kanmon stop");
    drop(hub);
    assert_says(project.run(&["state", "move", &url]), "Copied");
    assert_says(failure(project.as_admin(&["state", "move", &url])), "already holds");

    project.env.push(("KANMON_DATABASE_URL".to_owned(), url));
    let hub = project.serve().await;
    project.run(&["approve", &id]);
    let backup = project.outside("backup").display().to_string();
    project.run(&["state", "backup", &backup]);
    assert_says(failure(project.as_admin(&["state", "backup", &backup])), "not empty");
    drop(hub);

    project.env = vec![("KANMON_HOME".to_owned(), backup)];
    let verdict = project.run(&["audit", "verify"]);
    assert!(verdict.starts_with("ok") && !verdict.contains("no checkpoint"), "{verdict}");
    let hub = project.serve().await;
    assert_eq!(hub.agent(&agent.token).text("shop__order", "{}").await, "call 1");
}
