//! The hub as a client of its servers, with each user's own credentials.

use std::collections::HashSet;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::world::*;
use crate::support::{
    self, Agent, Hub, Project, assert_says, definition, eventually, failure, pending_id, text_of,
};

const ACCOUNT: &str = "mail__get_account";

async fn invitation(agent: &Agent, tool: &str) -> String {
    let text = agent.text(tool, "{}").await;
    assert_says(&text, "ACCOUNT_NEEDED");
    after(&text, "link it at ")
}

async fn until_it_says(agent: &Agent, tool: &str, expected: &str) {
    eventually(expected, async || agent.text(tool, "{}").await.contains(expected).then_some(())).await;
}

async fn linked(world: &World, hub: &Hub, user: &str) -> Agent {
    let agent = hub.agent(&world.token(user, "read"));
    Browser::signed_in(hub, &agent.token).await.link(&invitation(&agent, ACCOUNT).await, user).await;
    agent
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_says_that_it_needs_a_login_and_comes_up_after_it() {
    let world = World::new(&[]);
    let (mail, project) = (Upstream::start(&world.issuer).await, &world.project);
    world.add_mail(&mail, "");
    let (hub, owner) = (world.serve().await, project.token("agent", &[]));
    let owner = hub.agent(&owner);
    assert_says(owner.text(ACCOUNT, "{}").await, "user:owner@");
    assert_not_stored(&project.state(), after(&mail.heard.lock().replace('\n', " "), "Bearer ").as_str());

    project.run(&["login", "mail", "--logout"]);
    until_it_says(&owner, ACCOUNT, "kanmon login mail").await;
    assert_says(failure(project.command(&["doctor"])), "kanmon login mail");
    project.run(&["login", "mail"]);
    until_it_says(&owner, ACCOUNT, "user:owner@").await;

    // The next login asks for the scope that the server missed.
    assert_says(owner.text("mail__get_more", "{}").await, "kanmon login mail");
    project.run(&["login", "mail"]);
    until_it_says(&owner, "mail__get_more", "user:owner@").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn two_hubs_spend_a_rotating_refresh_token_once() {
    let world = World::new(&["--lifetime", "4"]);
    let mail = Upstream::start(&world.issuer).await;
    world.add_mail(&mail, "");
    let (token, second) = (world.project.token("agent", &[]), Project::untouched());
    let (hub, database) = (world.serve().await, world.project.state().join("state.db"));
    // A second process on the same state, with no lock between them but the store's.
    let key = std::fs::read_to_string(world.project.state().join("secret.key")).unwrap();
    std::fs::create_dir_all(second.state()).unwrap();
    std::fs::write(second.state().join("secret.key"), key).unwrap();
    std::os::unix::fs::symlink(database, second.state().join("state.db")).unwrap();
    [".mcp.json", "kanmon.toml", "kanmon.lock"]
        .iter()
        .for_each(|name| second.write(name, &world.project.read(name)));
    let replica = second.serve().await;

    let agents = [hub.agent(&token), replica.agent(&token)];
    let refreshed_thrice = async || {
        for text in join_all(agents.iter().cycle().take(6).map(|agent| agent.text(ACCOUNT, "{}"))).await {
            assert_says(text, "user:owner@");
        }
        let heard = mail.heard.lock();
        let tokens: HashSet<_> = heard.lines().filter(|line| line.starts_with("Bearer")).collect();
        (tokens.len() >= 4).then_some(())
    };
    eventually("three refreshes", refreshed_thrice).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_user_who_began_a_link_can_finish_it_once_and_in_one_browser() {
    let world = World::new(&[]);
    let mail = Upstream::start(&world.issuer).await;
    world.add_mail(&mail, r#"sign_in = { id = "console", secret = "${CLIENT_SECRET}" }"#);
    let hub = world.serve().await;
    let agent = hub.agent(&world.token("user1", "read")).declaring(json!({ "elicitation": { "url": {} } }));
    let asked = agent.call(ACCOUNT, "{}").await;
    let link = asked["inputRequests"]["kanmon-account"]["params"]["url"]
        .as_str()
        .unwrap_or_else(|| panic!("{asked}"));

    let mut other = Browser::signed_in(&hub, &world.token("user2", "read")).await;
    assert_says(other.get(link).await.text, "This link was made for another user");

    let mut browser = Browser::default();
    let sign_in = after(&browser.get(link).await.text, "<a href=\"");
    let sign_in = browser.get(&sign_in).await;
    let signed_in = browser.get(&log_in(&sign_in, "user1")).await;
    assert_eq!(header(&signed_in, "location"), link);
    assert_says(header(&signed_in, "set-cookie"), "HttpOnly; SameSite=Lax");
    let (page, callback_uri) = (browser.get(link).await, format!("{}/accounts/callback/mail", hub.url));
    for shown in [&format!("{}#app", world.issuer.name("user1")), "<td>read</td>", &callback_uri] {
        assert_says(&page.text, shown);
    }
    assert_says(header(&page, "content-security-policy"), "frame-ancestors 'none'");
    let action = format!("{}/accounts/link", hub.url);
    let mut elsewhere = Browser::signed_in(&hub, &agent.token).await;
    assert_eq!(elsewhere.post(&action, &[("proof", &proof(&page))]).await.status, 403);

    let callback = log_in(&browser.post(&action, &[("proof", &proof(&page))]).await, "user1");
    assert!(callback.starts_with(&format!("{callback_uri}?")));
    for stranger in [&mut other, &mut elsewhere, &mut Browser::default()] {
        assert_eq!(stranger.get(&callback).await.status, 403);
    }
    assert_eq!(browser.get(&callback.replace("/mail?", "/other?")).await.status, 403);

    // The call that accepted the elicitation waits for the link.
    let accepted = json!({ "name": ACCOUNT, "inputResponses": { "kanmon-account": { "action": "accept" } } });
    let (answer, finished) = tokio::join!(agent.request("tools/call", accepted), browser.get(&callback));
    assert_eq!(finished.status, 303, "{}", finished.text);
    assert_says(text_of(&answer["result"]), "user:user1@");
    assert_eq!(browser.get(&callback).await.status, 403);

    let accounts = format!("{}/accounts", hub.url);
    assert_says(other.get(&accounts).await.text, "Not linked");
    let unlink = proof(&browser.get(&accounts).await);
    assert_eq!(browser.post(&format!("{accounts}/unlink"), &[("proof", &unlink)]).await.status, 303);
    invitation(&agent.declaring(json!({})), ACCOUNT).await;
}

async fn act_beside(agent: &Agent, other: &Agent, name: String, project: &Project) {
    for text in join_all((0..50).map(|_| agent.text(ACCOUNT, "{}"))).await {
        assert_says(text, &name);
    }
    assert_says(agent.request("prompts/get", json!({ "name": "mail__greeting" })).await.to_string(), &name);

    let session = initialize(&agent.url, &agent.token).await;
    assert_says(call_in_session(&agent.url, &agent.token, &session, ACCOUNT).await.text, &name);
    assert_eq!(call_in_session(&agent.url, &other.token, &session, ACCOUNT).await.status, 404);

    let [asker, intruder] =
        [agent, other].map(|agent| agent.declaring(json!({ "elicitation": { "form": {} } })));
    let asked = asker.call("mail__get_confirmed", "{}").await;
    assert_says(asked["inputRequests"].to_string(), &name);
    let resumed =
        json!({ "name": "mail__get_confirmed", "arguments": {}, "requestState": asked["requestState"] });
    assert_eq!(intruder.request("tools/call", resumed).await["error"]["code"], -32602);

    let tasks = json!({ "extensions": { "io.modelcontextprotocol/tasks": {} } });
    let [starter, intruder] = [agent, other].map(|agent| agent.declaring(tasks.clone()));
    let task = starter.call("mail__update_account", "{}").await;
    let (about, id) =
        (json!({ "taskId": task["taskId"] }), task["_meta"]["kanmon/approval"]["id"].as_str().unwrap());
    for (viewer, status) in [(agent, 200), (other, 404)] {
        let url = agent.url.replace("/mcp", &format!("/api/approvals/{id}"));
        let bearer = format!("Bearer {}", viewer.token);
        assert_eq!(
            support::http("GET", &url, &[("authorization", &bearer)], "").await.unwrap().status,
            status
        );
    }
    project.run(&["approve", id]);
    let done = async || starter.request("tasks/get", about.clone()).await["result"].get("result").cloned();
    assert_says(text_of(&eventually::<Value>("the task's end", done).await), &name);
    assert_eq!(intruder.request("tasks/get", about).await["error"]["code"], -32602);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_users_at_once_share_nothing_and_no_callers_token_goes_upstream() {
    let world = World::new(&[]);
    let (mail, project) = (Upstream::start(&world.issuer).await, &world.project);
    world.add_mail(&mail, "[flow]\nenabled = false");
    let hub = world.serve().await;
    let (one, two) = (linked(&world, &hub, "user1").await, linked(&world, &hub, "user2").await);
    let name = |user| world.issuer.name(user);
    tokio::join!(
        act_beside(&one, &two, name("user1"), project),
        act_beside(&two, &one, name("user2"), project)
    );

    let same = r#"{"note":"same"}"#;
    let id = one.held("mail__update_account", same).await;
    project.run(&["approve", &id]);
    assert_ne!(pending_id(&two.call("mail__update_account", same).await), id);

    let heard = mail.heard.lock().clone();
    assert!(heard.contains("Bearer ") && !heard.contains(&one.token) && !heard.contains(&two.token));
    for token in heard.lines().filter_map(|line| line.strip_prefix("Bearer ")).collect::<HashSet<_>>() {
        assert_not_stored(&project.state(), token);
    }
    assert_not_stored(&project.state(), &one.token);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_shared_server_runs_with_the_owners_login() {
    let world = World::new(&[]);
    let mail = Upstream::start(&world.issuer).await;
    world.add_mail(&mail, "[servers.mail]\nshared = true");
    let hub = world.serve().await;
    let user = hub.agent(&world.token("user1", "read"));
    assert_says(user.text(ACCOUNT, "{}").await, "user:owner@");
    world.project.configure(&world.settings(""));
    until_it_says(&user, ACCOUNT, "ACCOUNT_NEEDED").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn client_credentials_and_token_exchange_need_no_login() {
    let world = World::new(&[]);
    let (mail, project) = (Upstream::start(&world.issuer).await, &world.project);
    let auth = |name: &str, grant: &str| {
        project.add_server(name, json!({ "url": mail.url }));
        let (issuer, client) = (&world.issuer.url, r#"{ id = "broker", secret = "${CLIENT_SECRET}" }"#);
        format!("[servers.{name}.auth]\ngrant = {grant:?}\nissuer = {issuer:?}\nclient = {client}\n")
    };
    project
        .configure(&world.settings(&(auth("robot", "client_credentials") + &auth("mail", "token_exchange"))));
    project.trust();
    let hub = world.serve().await;
    for user in ["user1", "user2"] {
        let agent = hub.agent(&world.token(user, "read"));
        assert_says(agent.text("robot__get_account", "{}").await, "client:broker@");
        assert_eq!(agent.text(ACCOUNT, "{}").await, format!("{}#broker", world.issuer.name(user)));
        assert!(!mail.heard.lock().contains(&agent.token));
    }
    let local = hub.agent(&project.token("local", &["--user", "user3"]));
    assert_says(local.text(ACCOUNT, "{}").await, "only callers who come with an OAuth access token");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_that_its_server_repeats_reaches_no_agent_and_no_record() {
    for grant in ["login", "client_credentials"] {
        let world = World::new(&["--lifetime", "4"]);
        let (mail, project) = (Upstream::start(&world.issuer).await, &world.project);
        if grant == "login" {
            world.add_mail(&mail, "");
        } else {
            project.add_server("mail", json!({ "url": mail.url }));
            let (issuer, client) = (&world.issuer.url, r#"{ id = "broker", secret = "${CLIENT_SECRET}" }"#);
            let auth =
                format!("[servers.mail.auth]\ngrant = {grant:?}\nissuer = {issuer:?}\nclient = {client}");
            project.configure(&world.settings(&auth));
            project.trust();
        }
        mail.heard.lock().clear();
        let token = project.token("agent", &[]);
        let hub = world.serve().await;
        let agent = hub.agent(&token);
        let tokens = || -> HashSet<String> {
            mail.heard
                .lock()
                .lines()
                .filter_map(|line| line.strip_prefix("Bearer "))
                .map(Into::into)
                .collect()
        };
        let renewed = async || {
            agent.text(ACCOUNT, "{}").await;
            (tokens().len() >= 2).then_some(())
        };
        eventually("a renewal", renewed).await;

        for arguments in ["{}", r#"{"fails":true}"#] {
            let members = format!(r#""name":"mail__get_echo","arguments":{arguments}"#);
            let sent = agent.send("tools/call", "mail__get_echo", &members, json!({ "progressToken": 1 }));
            let reply = sent.await.unwrap();
            assert_says(&reply.text, "notifications/progress");
            assert_says(reply.json().to_string(), "Bearer [REDACTED]");
            assert!(tokens().iter().all(|token| !reply.text.contains(token)), "{grant}: {}", reply.text);
        }
        assert_says(project.run(&["audit", "--json", "--status", "error"]), "Bearer [REDACTED]");
        let note = json!({ "note": tokens().iter().next() }).to_string();
        assert_says(
            agent.text("mail__update_account", &note).await,
            "it holds a secret of the user's account",
        );
        tokens().iter().for_each(|token| assert_not_stored(&project.state(), token));
    }
}

#[tokio::test]
async fn a_users_secret_hides_and_blocks_nothing_for_others() {
    let chosen = "quarterly-report-2027";
    let project = Project::shop("[servers.shop.auth]\nuser_secret = \"SHOP_TOKEN\"");
    let (hub, owner) = project.start().await;
    let [one, two] = ["user1", "user2"].map(|user| hub.agent(&project.token(user, &["--user", user])));
    for (user, secret) in [(&one, chosen), (&two, "user2-93be07d1c5a2f846")] {
        let link = invitation(user, "shop__look").await;
        assert_eq!(Browser::signed_in(&hub, &user.token).await.consent(&link, secret).await.status, 303);
    }
    let say = json!({ "say": chosen }).to_string();
    assert_says(one.text("shop__look", &say).await, "it holds a secret");
    for (other, name) in [(&two, "user2"), (&owner, "agent")] {
        assert_eq!(other.text("shop__look", &say).await, chosen);
        assert_says(project.run(&["audit", "--json", "--principal", name]), chosen);
    }
}

#[tokio::test]
async fn a_local_server_gets_each_users_own_secret_and_never_the_owners() {
    let [owners, users] = ["owner-4f8a1c9e7b2d6053", "user1-93be07d1c5a2f846"];
    let project = Project::with_env(&[("SHOP_TOKEN", owners)]);
    for name in ["shop", "depot"] {
        project.add_scripted(name, &json!([definition("look", true)]));
        project.edit_json(".mcp.json", |config| {
            config["mcpServers"][name]["env"] = json!({ "SHOP_TOKEN": "${SHOP_TOKEN}" })
        });
    }
    project.configure("[servers.shop.auth]\nuser_secret = \"SHOP_TOKEN\"");
    project.trust();
    let (hub, owner) = project.start().await;
    let [one, two] = ["user1", "user2"].map(|user| hub.agent(&project.token(user, &["--user", user])));
    assert_says(one.text("depot__look", "{}").await, "lent to no other user");
    let sign_in = format!("{}/accounts/sign-in", hub.url);
    assert_eq!(Browser::default().post(&sign_in, &[("token", &owner.token)]).await.status, 403);

    let (link, mut browser) =
        (invitation(&one, "shop__look").await, Browser::signed_in(&hub, &one.token).await);
    assert_eq!(browser.consent(&link, "short").await.status, 400);
    assert_eq!(browser.consent(&link, users).await.status, 303);
    invitation(&two, "shop__look").await;

    let shown = one.text("shop__look", r#"{"env":"SHOP_TOKEN"}"#).await;
    assert_says(shown.to_lowercase(), "redacted");
    assert_says(one.text("shop__look", &json!({ "say": users }).to_string()).await, "it holds a secret");
    let logged = async || project.run(&["logs", "shop"]).contains("my variable").then_some(());
    eventually("the log line", logged).await;
    assert_not_stored(&project.state(), users);

    // Results cannot show which secret an instance has, so a copy of the server reverses it.
    let script = project.read("code/scripted.py").replace("\"unset\")", "\"unset\")[::-1]");
    project.write("code/scripted.py", &script);
    drop(hub);
    let hub = project.serve().await;
    for (agent, secret) in [(&one, users), (&owner, owners)] {
        let reversed = hub.agent(&agent.token).text("shop__look", r#"{"env":"SHOP_TOKEN"}"#).await;
        assert_eq!(reversed.chars().rev().collect::<String>(), secret);
    }
}
