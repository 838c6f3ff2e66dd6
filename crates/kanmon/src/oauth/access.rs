//! With whose credentials an instance of a server runs.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, header};
use kanmon_config::{Endpoint, Remote};
use kanmon_mcp::client;
use kanmon_oauth::{
    Authorizer, Challenge, Claims, Client, CredentialStore, Credentials, Grant, Interaction, Lock,
    MemoryStore, Secret,
};
use parking_lot::Mutex;

use super::{Account, GrantKind, Keeper, Link, UpstreamSettings};
use crate::upstream::{Secrets, Spec};

const MAX_SUBJECTS: usize = 10_000;

/// Each user's longest-lasting access token, for token exchange. They are never stored.
#[derive(Clone, Default)]
pub struct Subjects(Arc<Mutex<HashMap<String, (Secret, u64)>>>);

impl Subjects {
    pub(super) fn offer(&self, user: &str, headers: &HeaderMap, claims: &Claims) {
        let value = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let Some((_, token)) = value.and_then(|value| value.split_once(' ')) else { return };
        let expires = claims.get("exp").and_then(|time| time.as_f64()).unwrap_or_default() as u64;
        let mut all = self.0.lock();
        if all.len() >= MAX_SUBJECTS {
            all.retain(|_, (_, expires)| *expires > kanmon_store::now() as u64 / 1000);
        }
        if all.get(user).map_or(all.len() < MAX_SUBJECTS, |(_, known)| *known <= expires) {
            all.insert(user.to_owned(), (token.trim().into(), expires));
        }
    }

    fn get(&self, user: &str) -> Option<Secret> {
        self.0.lock().get(user).map(|(token, _)| token.clone())
    }
}

/// What servers need of the hub to get credentials.
#[derive(Clone)]
pub struct Provider {
    pub keeper: Keeper,
    pub subjects: Subjects,
    pub hub_url: String,
}

/// A server's spec for one user, with that user's credentials.
pub struct Equipped {
    pub spec: Spec,
    pub access: Option<Arc<Access>>,
    pub secrets: Arc<Secrets>,
}

fn is_authorization(name: &str) -> bool {
    name.eq_ignore_ascii_case("authorization")
}

/// The OAuth client for a remote server, or why OAuth is not used with it.
pub fn client_for(remote: &Remote, settings: Option<&UpstreamSettings>) -> Result<Client, String> {
    if settings.is_none() && remote.headers.keys().any(|name| is_authorization(name)) {
        return Err("its entry has an Authorization header of its own".to_owned());
    }
    let settings = settings.cloned().unwrap_or_default();
    if settings.user_secret.is_some() {
        return Err("`user_secret` is for local servers; take it out".to_owned());
    }
    if settings.grant != GrantKind::Login && (settings.issuer.is_none() || settings.client.is_none()) {
        return Err("its `grant` needs `issuer` and `client`".to_owned());
    }
    Client::new(&remote.url, settings.client()?).map_err(|error| error.to_string())
}

impl Provider {
    /// How the server runs for `user`. The entry's own secrets are the owner's, and reach no other
    /// user's instance.
    pub fn equip(&self, spec: &Spec, user: &str, link: Option<&Link>) -> Result<Equipped, String> {
        let (mut own, settings) = (spec.clone(), spec.auth.as_ref());
        let account = Account { user: user.to_owned(), server: spec.resolved.name.clone() };
        let (mut access, secrets) = (None, Arc::<Secrets>::default());
        let (texts, has_header): (Vec<&str>, bool) = match &mut own.resolved.endpoint {
            Endpoint::Remote(remote) => {
                if settings.is_some() && !user.is_empty() {
                    remote.headers.retain(|name, _| !is_authorization(name));
                }
                let has_header = remote.headers.keys().any(|name| is_authorization(name));
                access = match client_for(remote, settings) {
                    Ok(client) if !has_header => {
                        Some(Arc::new(Access::new(self, client, spec, account, &secrets)))
                    }
                    Err(why) if settings.is_some() => return Err(why),
                    _ => None,
                };
                (
                    remote.headers.values().map(String::as_str).chain([remote.url.as_str()]).collect(),
                    has_header,
                )
            }
            Endpoint::Stdio(launch) => {
                let variable = settings.and_then(|settings| settings.user_secret.as_ref());
                if let Some(variable) = variable {
                    match link.and_then(|link| self.keeper.secret(link)) {
                        Some(secret) => {
                            secrets.learn(&[&secret]);
                            launch.env.insert(variable.clone(), secret);
                        }
                        None if user.is_empty() => {}
                        None => return Err(login_advice(&account, &self.hub_url)),
                    }
                }
                let others = launch.env.iter().filter(|(name, _)| Some(*name) != variable);
                (others.map(|(_, value)| value).chain(&launch.args).map(String::as_str).collect(), false)
            }
        };
        let is_lent = |secret: &String| texts.iter().any(|text| text.contains(secret));
        // The analyst's connections are set up for the hub, and it keeps its callers apart itself.
        let lends = spec.analyst.is_none() && (has_header || spec.resolved.secrets.iter().any(is_lent));
        if lends && !user.is_empty() {
            return Err(format!(
                "its entry holds credentials of the hub's owner, which are lent to no other user. In kanmon.toml, \
                 the owner can set `shared = true` under [servers.{0}], or give each user their own under [servers.{0}.auth]",
                spec.resolved.name
            ));
        }
        Ok(Equipped { spec: own, access, secrets })
    }
}

fn login_advice(account: &Account, hub_url: &str) -> String {
    match account.user.is_empty() {
        true => format!("it needs a login; the user should run `kanmon login {}`", account.server),
        false => format!("it needs a login; the user should link their account at {hub_url}/accounts"),
    }
}

/// Every token passes its store before it is used, so this is where an instance learns what to redact.
struct Watched<S>(S, Arc<Secrets>);

impl<S> Watched<S> {
    fn learn(&self, credentials: Option<&Credentials>) {
        let secrets = credentials.into_iter().flat_map(Credentials::secrets);
        self.1.learn(&secrets.map(Secret::expose).collect::<Vec<_>>());
    }
}

impl<S: CredentialStore> CredentialStore for Watched<S> {
    fn load<'a>(&'a self, key: &'a str) -> BoxFuture<'a, Result<Option<Credentials>, String>> {
        Box::pin(async { self.0.load(key).await.inspect(|loaded| self.learn(loaded.as_ref())) })
    }

    fn save<'a>(
        &'a self,
        key: &'a str,
        credentials: Option<&'a Credentials>,
    ) -> BoxFuture<'a, Result<(), String>> {
        self.learn(credentials);
        self.0.save(key, credentials)
    }

    fn lock<'a>(&'a self, key: &'a str) -> BoxFuture<'a, Result<Lock, String>> {
        self.0.lock(key)
    }
}

/// Supplies one instance of a remote server with tokens.
pub struct Access {
    authorizer: Authorizer,
    provider: Provider,
    account: Account,
    /// For token exchange: the user's token when this began.
    subject: Option<Option<Secret>>,
    needs_login: AtomicBool,
}

impl Access {
    fn new(
        provider: &Provider,
        client: Client,
        spec: &Spec,
        account: Account,
        secrets: &Arc<Secrets>,
    ) -> Self {
        let (key, subjects, user) = (account.key(), provider.subjects.clone(), account.user.clone());
        let unstored = |client, grant| {
            Authorizer::new(client, grant, Arc::new(Watched(MemoryStore::default(), secrets.clone())), "")
        };
        let mut subject = None;
        let authorizer = match spec.auth.as_ref().map(|auth| auth.grant).unwrap_or_default() {
            GrantKind::Login => Authorizer::new(
                client,
                Grant::User(Interaction::Never),
                Arc::new(Watched(provider.keeper.clone(), secrets.clone())),
                key,
            ),
            GrantKind::TokenExchange if !user.is_empty() => {
                subject = Some(subjects.get(&user));
                let latest = move || subjects.get(&user).unwrap_or("".into());
                unstored(client, Grant::Exchange(Arc::new(latest)))
            }
            // The owner has no token to exchange, and their instance must list the tools.
            _ => unstored(client, Grant::ClientCredentials),
        };
        Self { authorizer, provider: provider.clone(), account, subject, needs_login: AtomicBool::new(false) }
    }

    /// Whether the last refusal was one that only a login mends.
    pub fn needs_login(&self) -> bool {
        self.needs_login.load(Ordering::Relaxed)
    }

    pub fn forget_refusal(&self) {
        self.needs_login.store(false, Ordering::Relaxed);
    }

    /// Whether the user has brought another token to exchange.
    pub fn has_new_subject(&self) -> bool {
        self.subject.as_ref().is_some_and(|first| *first != self.provider.subjects.get(&self.account.user))
    }

    async fn remedy(&self, refusal: client::Challenge) -> Result<(), String> {
        if self.subject.is_some() && self.provider.subjects.get(&self.account.user).is_none() {
            return Err("it takes only callers who come with an OAuth access token".to_owned());
        }
        let Err(why) = client::Authorizer::answer(&self.authorizer, refusal).await else { return Ok(()) };
        let needed = Challenge::from_login_needed(&client::Error::Unauthorized(why.clone())).ok_or(why)?;
        self.needs_login.store(true, Ordering::Relaxed);
        if needed.error.as_deref() == Some("insufficient_scope") {
            self.provider
                .keeper
                .want(&self.account, needed.scopes)
                .await
                .map_err(|error| error.to_string())?;
        }
        Err(login_advice(&self.account, &self.provider.hub_url))
    }
}

impl client::Authorizer for Access {
    fn authorization(&self) -> BoxFuture<'_, Result<Option<HeaderValue>, String>> {
        self.authorizer.authorization()
    }

    fn answer(&self, refusal: client::Challenge) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(self.remedy(refusal))
    }
}
