use std::{fs, os::unix::fs::PermissionsExt, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::join_all};
use http::{HeaderMap, Request, StatusCode, header};
use kanmon_mcp::{
    Sealer,
    client::{Authorizer as _, Challenge as Refusal},
    web,
};
use kanmon_oauth::{Authorizer, Browser, CredentialStore, FileStore, Grant, Interaction, MemoryStore};
use serde_json::{Value, json};
use url::Url;

use crate::{
    assert_fails,
    mock::{field, reply},
    steps::{Upstream, log_in},
};

fn refusal(status: StatusCode, token: &str) -> Refusal {
    Refusal { status, headers: HeaderMap::new(), refused: Some(format!("Bearer {token}").parse().unwrap()) }
}

/// An upstream, and a store that holds a login with the token `access-1`.
async fn logged_in(tokens: Value) -> (Upstream, Arc<MemoryStore>) {
    let (upstream, store) = (Upstream::start(json!({})).await, Arc::new(MemoryStore::default()));
    upstream.issue(tokens);
    store.save("key", Some(&log_in(&upstream.client(json!({}))).await.unwrap())).await.unwrap();
    upstream.issue(json!({ "access_token": "access-2", "refresh_token": "refresh-2" }));
    (upstream, store)
}

fn unattended(upstream: &Upstream, store: Arc<dyn CredentialStore>) -> Authorizer {
    Authorizer::new(upstream.client(json!({})), Grant::User(Interaction::Never), store, "key")
}

#[tokio::test]
async fn replicas_that_are_all_refused_refresh_once() {
    let ((upstream, memory), folder) = (logged_in(json!({})).await, tempfile::tempdir().unwrap());
    let files = FileStore::new(folder.path(), Sealer::random());
    files.save("key", memory.load("key").await.unwrap().as_ref()).await.unwrap();
    for store in [memory as Arc<dyn CredentialStore>, Arc::new(files)] {
        let before = upstream.issuer.seen("/token").len();
        join_all((0..8).map(async |_| {
            let replica = unattended(&upstream, store.clone());
            replica.answer(refusal(StatusCode::UNAUTHORIZED, "access-1")).await.unwrap();
            assert_eq!(replica.authorization().await.unwrap().unwrap(), "Bearer access-2");
        }))
        .await;
        assert_eq!(upstream.issuer.seen("/token").len(), before + 1);
    }
}

#[tokio::test]
async fn a_refresh_is_stored_although_its_caller_left() {
    let (upstream, store) = logged_in(json!({ "expires_in": 1 })).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(unattended(&upstream, store.clone()).authorization().now_or_never().is_none());
    tokio::task::yield_now().await;
    let _after_the_refresh = store.lock("key").await.unwrap();
    assert_eq!(store.load("key").await.unwrap().unwrap().header().unwrap(), "Bearer access-2");
}

#[tokio::test]
async fn an_outage_keeps_the_refresh_token_and_an_ended_grant_calls_for_a_login() {
    let (upstream, store) = logged_in(json!({})).await;
    for (status, code, why, survives) in [
        (503, "invalid_grant", "HTTP 503", true),
        (400, "some_other_code", "login needed", true),
        (400, "invalid_grant", "login needed", false),
    ] {
        upstream.issuer.route("/token", move |_| reply(status, &json!({ "error": code })));
        let authorizer = unattended(&upstream, store.clone());
        assert_fails(authorizer.answer(refusal(StatusCode::UNAUTHORIZED, "access-1")).await, why);
        assert_eq!(store.load("key").await.unwrap().unwrap().can_refresh(), survives);
    }
}

#[tokio::test]
async fn refusals_that_no_new_token_mends_do_not_loop() {
    let (upstream, store) = logged_in(json!({})).await;
    let authorizer = unattended(&upstream, store);
    assert_fails(authorizer.answer(refusal(StatusCode::FORBIDDEN, "access-1")).await, "HTTP 403");
    authorizer.answer(refusal(StatusCode::UNAUTHORIZED, "access-1")).await.unwrap();
    assert_fails(authorizer.answer(refusal(StatusCode::UNAUTHORIZED, "access-2")).await, "login needed");
    assert_eq!(upstream.issuer.seen("/token").len(), 2);
}

#[tokio::test]
async fn a_token_goes_only_to_the_server_that_it_is_for_and_ends_at_logout() {
    let (upstream, store) = logged_in(json!({})).await;
    let moved = unattended(&Upstream::start(json!({})).await, store.clone());
    assert_eq!(moved.authorization().await.unwrap(), None);
    let authorizer = unattended(&upstream, store.clone());
    assert_eq!(authorizer.authorization().await.unwrap().unwrap(), "Bearer access-1");
    authorizer.logout().await.unwrap();
    assert_eq!(authorizer.authorization().await.unwrap(), None);
    assert!(store.load("key").await.unwrap().is_none());
}

#[tokio::test]
async fn an_exchange_answers_a_refusal_with_the_issuers_token() {
    let upstream = Upstream::start(json!({})).await;
    let client = upstream.client(json!({ "issuer": upstream.issuer.url, "client": { "id": "hub" } }));
    let grant = Grant::Exchange(Arc::new(|| "callers-token".into()));
    let authorizer = Authorizer::new(client, grant, Arc::new(MemoryStore::default()), "key");
    assert_eq!(authorizer.authorization().await.unwrap(), None);
    authorizer.answer(Refusal { refused: None, ..refusal(StatusCode::UNAUTHORIZED, "") }).await.unwrap();
    assert_eq!(authorizer.authorization().await.unwrap().unwrap(), "Bearer access-1");
}

#[tokio::test]
async fn an_error_does_not_repeat_the_token_that_the_issuer_quotes() {
    let upstream = Upstream::start(json!({})).await;
    upstream.issuer.route("/token", |seen| {
        let quoted = format!("Bad token: {}", seen.field("subject_token").unwrap());
        reply(400, &json!({ "error": "invalid_grant", "error_description": quoted }))
    });
    let client = upstream.client(json!({ "issuer": upstream.issuer.url, "client": { "id": "hub" } }));
    let grant = Grant::Exchange(Arc::new(|| "callers-long-token.".repeat(50).into()));
    let authorizer = Authorizer::new(client, grant, Arc::new(MemoryStore::default()), "key");
    let why = authorizer.answer(refusal(StatusCode::UNAUTHORIZED, "")).await.unwrap_err();
    assert!(why.ends_with("Bad token: [REDACTED]"), "{why}");
}

#[tokio::test]
async fn a_stray_request_does_not_end_a_browser_login() {
    let upstream = Upstream::start(json!({})).await;
    let (opened, mut urls) = tokio::sync::mpsc::channel(1);
    let open = Arc::new(move |url: &Url| opened.try_send(url.clone()).map_err(std::io::Error::other));
    let grant = Grant::User(Interaction::Browser(Browser { open, redirect_uri: None }));
    let authorizer =
        Authorizer::new(upstream.client(json!({})), grant, Arc::new(MemoryStore::default()), "key");
    let user = async {
        let url = urls.recv().await.unwrap();
        let [callback, state] =
            ["redirect_uri", "state"].map(|name| field(url.query().unwrap(), name).unwrap());
        for (state, status) in [("guessed", 400), (&state, 200)] {
            let request =
                Request::get(format!("{callback}?code=c&state={state}")).body(Default::default()).unwrap();
            let page = web::fetch(request, None, 4096, Duration::from_secs(30)).await.unwrap();
            assert_eq!(page.status(), status);
            assert_eq!(page.headers()[header::CONTENT_TYPE], "text/plain; charset=utf-8");
        }
    };
    let (credentials, ()) = tokio::join!(authorizer.login(&[]), user);
    assert_eq!(credentials.unwrap().header().unwrap(), "Bearer access-1");
}

#[tokio::test]
async fn stored_files_are_private_encrypted_and_bound_to_their_key() {
    let ((_upstream, memory), parent) = (logged_in(json!({})).await, tempfile::tempdir().unwrap());
    let (folder, credentials) = (parent.path().join("logins"), memory.load("key").await.unwrap());
    let store = FileStore::new(&folder, Sealer::random());
    let files = || fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    store.save("../one", credentials.as_ref()).await.unwrap();
    let first = files().next().unwrap();
    assert!(!fs::read_to_string(&first).unwrap().contains("refresh-1"));
    assert_eq!(
        [&folder, &first].map(|path| path.metadata().unwrap().permissions().mode() & 0o777),
        [0o700, 0o600]
    );
    assert_eq!(json!(store.load("../one").await.unwrap()), json!(credentials));
    assert_fails(FileStore::new(&folder, Sealer::random()).load("../one").await, "restore the key");

    store.save("two", credentials.as_ref()).await.unwrap();
    fs::copy(&first, files().find(|file| *file != first).unwrap()).unwrap();
    assert_fails(store.load("two").await, "was changed");
}
