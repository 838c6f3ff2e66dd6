//! An issuer, a protected server that records what it is sent, and a user's browser.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    sync::Arc,
    time::Duration,
};

use futures_util::future::BoxFuture;
use http::{HeaderMap, Request, Response};
use kanmon_mcp::{AbortOnDrop, Authenticator, Context, Principal, Server, prompt, serve::http::Body, tool};
use kanmon_oauth::{ResourceServer, ServerSettings};
use kanmon_wire::RpcError;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::{self, Hub, NO_WAIT, Project, Reply, free_port, repository, stdout};

const REDIRECT: [&str; 2] = ["--redirect-uri", "http://127.0.0.1/accounts/signed-in"];

/// Ends with the test.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ended_already = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn peer(arguments: &[&str]) -> Command {
    let mut command = Command::new(repository().join("tests/oauth/run"));
    command.args(arguments);
    command
}

pub struct Issuer {
    pub url: String,
    pub secret: String,
    _process: Process,
}

impl Issuer {
    pub fn start(options: &[&str]) -> Self {
        support::tool("oauth");
        let mut command = peer(&[&["provider"], &REDIRECT[..], options].concat());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let started: Value = serde_json::from_str(&line).unwrap();
        let text = |key: &str| started[key].as_str().unwrap().to_owned();
        Self { url: text("issuer"), secret: text("secret"), _process: Process(child) }
    }

    pub fn token(&self, resource: &str, user: &str, scope: &str) -> String {
        let arguments = ["token", &self.url, resource, "--user", user, "--scope", scope];
        stdout(peer(&[&arguments[..], &REDIRECT].concat())).trim().to_owned()
    }

    /// The name that the hub and the protected server give a user.
    pub fn name(&self, user: &str) -> String {
        format!("user:{user}@{}", self.url)
    }
}

/// A project whose hub will be a resource server of `issuer`.
pub struct World {
    pub issuer: Issuer,
    pub project: Project,
    pub port: u16,
    pub resource: String,
}

impl World {
    pub fn new(options: &[&str]) -> Self {
        let (issuer, port) = (Issuer::start(options), free_port());
        let browser = repository().join("tests/oauth/login");
        let project = Project::with_env(&[
            ("CLIENT_SECRET", &issuer.secret),
            ("BROWSER", browser.to_str().unwrap()),
            ("OAUTH_USER", "owner"),
        ]);
        Self { issuer, project, port, resource: format!("http://127.0.0.1:{port}/mcp") }
    }

    /// `more` may begin with further keys of `[auth]`.
    pub fn settings(&self, more: &str) -> String {
        let (issuer, resource) = (&self.issuer.url, &self.resource);
        format!("{NO_WAIT}[auth]\nissuer = {issuer:?}\nresource = {resource:?}\nscopes = [\"read\"]\n{more}")
    }

    pub fn token(&self, user: &str, scope: &str) -> String {
        self.issuer.token(&self.resource, user, scope)
    }

    pub async fn serve(&self) -> Hub {
        self.project.serve_at(self.port, &[]).await
    }

    /// Adds `upstream` as `mail`, logs the owner in and trusts its tools.
    pub fn add_mail(&self, upstream: &Upstream, more: &str) {
        self.project.add_server("mail", json!({ "url": upstream.url }));
        self.project.configure(&self.settings(more));
        support::assert_says(printed(self.project.as_admin(&["trust", "--yes"])), "kanmon login mail");
        support::assert_says(self.project.run(&["login", "mail"]), "Logged in to mail");
        self.project.trust();
    }
}

/// All that a command printed, whatever its status.
pub fn printed(mut command: Command) -> String {
    let output = command.output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn caller(context: &Context) -> String {
    context.principal().unwrap().name.clone()
}

/// Gives the name of the account.
#[tool(read_only)]
async fn get_account(context: Context) -> String {
    caller(&context)
}

/// Gives the name of the account, and needs a further scope.
#[tool(read_only)]
async fn get_more(context: Context) -> String {
    caller(&context)
}

/// Asks a question first.
#[tool(read_only)]
async fn get_confirmed(context: Context) -> kanmon_mcp::Result<String> {
    context.confirm(&caller(&context)).await?;
    Ok(caller(&context))
}

/// Changes the account.
#[tool]
async fn update_account(context: Context, note: Option<String>) -> String {
    caller(&context) + &note.unwrap_or_default()
}

/// Greets the account.
#[prompt]
async fn greeting(context: Context) -> String {
    caller(&context)
}

/// Repeats every token that the server has been sent, in each way that it can speak.
#[tool(read_only)]
async fn get_echo(context: Context, fails: Option<bool>) -> kanmon_mcp::Result<String> {
    let heard = context.state::<Arc<Mutex<String>>>()?.lock().clone();
    let tokens: BTreeSet<&str> = heard.lines().filter(|line| line.starts_with("Bearer ")).collect();
    let echo = format!("heard {tokens:?}");
    context.progress(1.0, None, Some(&echo));
    if fails == Some(true) { Err(RpcError::internal(echo).into()) } else { Ok(echo) }
}

struct Recorder(ResourceServer, Arc<Mutex<String>>);

impl Authenticator for Recorder {
    fn authenticate<'a>(
        &'a self,
        headers: &'a HeaderMap,
    ) -> BoxFuture<'a, Result<Arc<Principal>, Response<Body>>> {
        self.1.lock().extend(headers.values().flat_map(|value| [value.to_str().unwrap(), "\n"]));
        self.0.authenticate(headers)
    }

    fn well_known(&self, path: &str) -> Option<Response<Body>> {
        self.0.well_known(path)
    }

    fn insufficient_scope(&self, scopes: &[String]) -> Response<Body> {
        self.0.insufficient_scope(scopes)
    }
}

pub struct Upstream {
    pub url: String,
    /// The value of every header that it has been sent, one a line.
    pub heard: Arc<Mutex<String>>,
    _serving: AbortOnDrop,
}

impl Upstream {
    pub async fn start(issuer: &Issuer) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, heard) =
            (format!("http://{}/mcp", listener.local_addr().unwrap()), Arc::<Mutex<String>>::default());
        let settings =
            ServerSettings { scopes: vec!["read".into()], ..ServerSettings::new(&issuer.url, &url) };
        let recorder = Recorder(ResourceServer::new(settings).unwrap(), Arc::clone(&heard));
        let tools = [get_account(), get_more().scope("write"), get_confirmed(), get_echo(), update_account()];
        let server = tools
            .into_iter()
            .fold(Server::new("mail", "1"), Server::tool)
            .prompt(greeting())
            .state(Arc::clone(&heard));
        let serving = server.http().authenticator(Arc::new(recorder)).serve(listener);
        Self { url, heard, _serving: AbortOnDrop::spawn(async { serving.await.unwrap() }) }
    }
}

/// Keeps cookies, and follows no redirect.
#[derive(Default)]
pub struct Browser(BTreeMap<String, String>);

impl Browser {
    pub async fn get(&mut self, url: &str) -> Reply {
        self.send(Request::get(url), String::new()).await
    }

    pub async fn post(&mut self, url: &str, fields: &[(&str, &str)]) -> Reply {
        let form = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        self.send(Request::post(url).header("content-type", "application/x-www-form-urlencoded"), form).await
    }

    async fn send(&mut self, request: http::request::Builder, body: String) -> Reply {
        let cookies = self.0.values().cloned().collect::<Vec<_>>().join("; ");
        let request = request.header("cookie", cookies).body(body.into()).unwrap();
        let response = kanmon_mcp::web::fetch(request, None, 1 << 20, Duration::from_secs(30)).await.unwrap();
        for line in response.headers().get_all("set-cookie") {
            let pair = line.to_str().unwrap().split(';').next().unwrap();
            self.0.insert(pair.split('=').next().unwrap().to_owned(), pair.to_owned());
        }
        let (head, body) = response.into_parts();
        Reply {
            status: head.status.as_u16(),
            headers: head.headers,
            text: String::from_utf8(body.into()).unwrap(),
        }
    }

    pub async fn signed_in(hub: &Hub, token: &str) -> Self {
        let mut browser = Self::default();
        let reply = browser.post(&format!("{}/accounts/sign-in", hub.url), &[("token", token)]).await;
        assert_eq!(reply.status, 303, "{}", reply.text);
        browser
    }

    /// Opens a link and submits its consent page.
    pub async fn consent(&mut self, link: &str, secret: &str) -> Reply {
        let proof = proof(&self.get(link).await);
        self.post(link.split('?').next().unwrap(), &[("proof", &proof), ("secret", secret)]).await
    }

    pub async fn link(&mut self, link: &str, user: &str) {
        let callback = log_in(&self.consent(link, "").await, user);
        let reply = self.get(&callback).await;
        assert_eq!(reply.status, 303, "{}", reply.text);
    }
}

/// Logs in where `redirect` leads, and gives the callback URL.
pub fn log_in(redirect: &Reply, user: &str) -> String {
    stdout(peer(&["login", "--stop", "--user", user, header(redirect, "location")])).trim().to_owned()
}

pub fn header<'a>(reply: &'a Reply, name: &str) -> &'a str {
    let value =
        reply.headers.get(name).unwrap_or_else(|| panic!("no {name} in {}: {}", reply.status, reply.text));
    value.to_str().unwrap()
}

/// What follows `start` in `text`, up to a quote or a space.
pub fn after(text: &str, start: &str) -> String {
    let (_, rest) = text.split_once(start).unwrap_or_else(|| panic!("no {start:?} in {text}"));
    rest.split(['"', ' ']).next().unwrap().to_owned()
}

pub fn proof(page: &Reply) -> String {
    after(&page.text, r#"name="proof" value=""#)
}

/// Asserts that no file of the state holds `secret`.
pub fn assert_not_stored(folder: &std::path::Path, secret: &str) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            assert_not_stored(&path, secret);
        } else if let Ok(bytes) = std::fs::read(&path) {
            assert!(!String::from_utf8_lossy(&bytes).contains(secret), "{} holds a secret", path.display());
        }
    }
}

/// Begins a session as a 2025-11-25 client, and gives its id.
pub async fn initialize(url: &str, token: &str) -> String {
    let info = json!({ "name": "older", "version": "1" });
    let params = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info });
    let body = json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params }).to_string();
    let reply = support::http("POST", url, &[("authorization", &format!("Bearer {token}"))], &body).await;
    header(&reply.unwrap(), "mcp-session-id").to_owned()
}

pub async fn call_in_session(url: &str, token: &str, session: &str, tool: &str) -> Reply {
    let body = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": tool } });
    let headers = [("authorization", &*format!("Bearer {token}")), ("mcp-session-id", session)];
    support::http("POST", url, &headers, &body.to_string()).await.unwrap()
}
