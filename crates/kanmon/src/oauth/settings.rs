//! `[auth]` and `[servers.NAME.auth]`. They mirror the library's settings, except that they name
//! secrets by variable.
//!
//! They do not embed those with `flatten`, under which an error in `kanmon.toml` loses its line and
//! its hint. The conversions name every field, so a new one in the library fails to compile here.

use std::collections::BTreeMap;

use kanmon_oauth::{
    ClientIdentity, ClientSettings, ResourceParameter, Secret, ServerSettings, SignInSettings,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::{project::variable, settings::Settings};

/// Makes the hub accept the access tokens of one authorization server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuthSettings {
    /// The authorization server, exactly as its tokens name it.
    pub issuer: String,
    /// The URL of the hub's `/mcp` as agents know it, and the audience to expect.
    pub resource: String,
    /// Another audience to expect, for an issuer without RFC 8707.
    pub audience: Option<String>,
    /// Where the signing keys are, if the issuer's metadata does not say.
    pub jwks_url: Option<String>,
    /// The client as which the hub asks the issuer about opaque tokens.
    pub introspection: Option<Identity>,
    /// The client through which users sign in at `/accounts`.
    pub sign_in: Option<Identity>,
    /// What an agent is told to ask for at first. Keep it to reading.
    #[serde(default)]
    pub scopes: Vec<String>,
    /// What clients must put before a scope's name, though tokens leave it out.
    pub scope_prefix: Option<String>,
    /// The narrower scopes that each broader one includes.
    #[serde(default)]
    pub implies: BTreeMap<String, Vec<String>>,
    /// The claim that identifies a user: `sub` by default.
    pub user_claim: Option<String>,
    /// How often the keys are fetched again: 300 by default.
    pub recheck_seconds: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UpstreamSettings {
    pub grant: GrantKind,
    /// For a local server: the variable in which each user's instance gets that user's own secret.
    pub user_secret: Option<String>,
    /// The only authorization server to use.
    pub issuer: Option<String>,
    /// A client that is registered there.
    pub client: Option<Identity>,
    /// Where the hub's client metadata document is hosted.
    pub metadata_url: Option<String>,
    /// The name that the issuer's consent page shows.
    pub name: Option<String>,
    /// Scopes to ask for, in place of all that the server lists.
    pub scopes: Vec<String>,
    /// `false` sends no `resource` parameter, and a text is sent in place of the advertised one.
    #[schemars(with = "Option<serde_json::Value>")]
    pub resource: Option<ResourceParameter>,
    /// For an `issuer` that has PKCE S256 but does not say so.
    pub assume_pkce: bool,
    /// `false` leaves out the `prompt=consent` that goes with `offline_access`.
    pub prompt_consent: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GrantKind {
    /// Each user logs in to an account of their own.
    #[default]
    Login,
    /// The hub calls as `client`, for every user.
    ClientCredentials,
    /// The hub trades each caller's token for one that is meant for the server.
    TokenExchange,
}

/// A client that an authorization server knows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Identity {
    pub id: String,
    pub secret: Option<Reference>,
    /// Where the secret goes, if the issuer's metadata is wrong about that.
    pub secret_in_body: Option<bool>,
    /// A PKCS #8 PEM key, for `private_key_jwt`.
    pub private_key: Option<Reference>,
    pub key_id: Option<String>,
    pub assertion_audience: Option<String>,
}

/// `${VARIABLE}`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Reference(String);

impl TryFrom<String> for Reference {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let name = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).unwrap_or_default();
        match !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_') {
            true => Ok(Self(text)),
            false => Err("kanmon.toml is stored and shown, so name the secret as \"${VARIABLE}\""),
        }
    }
}

impl Reference {
    fn value(&self) -> Result<Secret, String> {
        let name = self.0.trim_matches(['$', '{', '}']);
        variable(name).map(Secret::from).ok_or_else(|| format!("the variable {name} is not set"))
    }
}

impl Identity {
    fn resolve(&self) -> Result<ClientIdentity, String> {
        Ok(ClientIdentity {
            id: self.id.clone(),
            secret: self.secret.as_ref().map(Reference::value).transpose()?,
            secret_in_body: self.secret_in_body,
            private_key: self.private_key.as_ref().map(Reference::value).transpose()?,
            key_id: self.key_id.clone(),
            assertion_audience: self.assertion_audience.clone(),
        })
    }
}

impl AuthSettings {
    pub fn server(&self) -> Result<ServerSettings, String> {
        let defaults = ServerSettings::new(&self.issuer, &self.resource);
        Ok(ServerSettings {
            issuer: defaults.issuer,
            resource: defaults.resource,
            audience: self.audience.clone(),
            jwks_url: self.jwks_url.clone(),
            introspection: self.introspection.as_ref().map(Identity::resolve).transpose()?,
            scopes: self.scopes.clone(),
            scope_prefix: self.scope_prefix.clone(),
            implies: self.implies.clone(),
            user_claim: self.user_claim.clone().unwrap_or(defaults.user_claim),
            recheck_seconds: self.recheck_seconds.unwrap_or(defaults.recheck_seconds),
        })
    }

    pub(super) fn sign_in(&self, redirect_uri: String) -> Result<Option<SignInSettings>, String> {
        let Some(client) = &self.sign_in else { return Ok(None) };
        let ServerSettings { issuer, user_claim, .. } = self.server()?;
        Ok(Some(SignInSettings {
            issuer,
            client: client.resolve()?,
            redirect_uri,
            scopes: Vec::new(),
            user_claim,
        }))
    }

    /// Where the hub is, going by `resource`.
    pub fn hub_url(&self) -> Option<Url> {
        let resource = self.resource.trim_end_matches('/');
        Url::parse(resource.strip_suffix("/mcp").unwrap_or(resource)).ok().filter(Url::has_host)
    }
}

impl UpstreamSettings {
    pub(super) fn client(&self) -> Result<ClientSettings, String> {
        let defaults = ClientSettings::default();
        Ok(ClientSettings {
            name: self.name.clone().unwrap_or(defaults.name),
            issuer: self.issuer.clone(),
            client: self.client.as_ref().map(Identity::resolve).transpose()?,
            metadata_url: self.metadata_url.clone(),
            scopes: self.scopes.clone(),
            resource: self.resource.clone().unwrap_or(defaults.resource),
            assume_pkce: self.assume_pkce,
            prompt_consent: self.prompt_consent.unwrap_or(defaults.prompt_consent),
        })
    }
}

/// The values that must be kept out of results, logs and records.
pub fn secrets(settings: &Settings) -> Vec<String> {
    let own = settings.auth.iter().flat_map(|auth| [&auth.introspection, &auth.sign_in]);
    let upstream = settings.servers.values().flat_map(|server| &server.auth).map(|auth| &auth.client);
    let references = own.chain(upstream).flatten().flat_map(|client| [&client.secret, &client.private_key]);
    references.flatten().flat_map(Reference::value).map(|secret| secret.expose().to_owned()).collect()
}
