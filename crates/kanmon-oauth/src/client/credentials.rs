//! Tokens, with all that is needed to renew them in another process.

use http::HeaderValue;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Discovery, Registration, registration::Kind};
use crate::{Error, Secret, error::printable, now};

const RENEW_EARLY_SECONDS: u64 = 60;

/// Access to one server from one issuer. It holds secrets: encrypt it before it is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Credentials {
    pub(crate) discovery: Discovery,
    pub(super) registration: Registration,
    /// `None` once the grant has ended. The rest still serves the next login.
    pub(super) tokens: Option<Tokens>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Tokens {
    access: Secret,
    pub refresh: Option<Secret>,
    renew_at: Option<u64>,
    expires_at: Option<u64>,
}

#[derive(Deserialize)]
pub(super) struct TokenResponse {
    access_token: Secret,
    token_type: Option<String>,
    /// A number, which some servers put in quotes.
    #[serde(default)]
    expires_in: Value,
    refresh_token: Option<Secret>,
}

impl TryFrom<TokenResponse> for Tokens {
    type Error = Error;

    fn try_from(response: TokenResponse) -> Result<Self, Error> {
        if let Some(kind) = response.token_type.filter(|kind| !kind.eq_ignore_ascii_case("bearer")) {
            return Err(Error::Invalid(format!(
                "the issuer gave a {} token, not a bearer token",
                printable(&kind)
            )));
        }
        let access = response.access_token;
        if access.expose().is_empty() || !access.expose().bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::Invalid("the issuer gave a token that does not fit in a header".to_owned()));
        }
        let seconds = response.expires_in.as_f64().or_else(|| response.expires_in.as_str()?.parse().ok());
        let lifetime = seconds.map(|seconds| seconds as u64).filter(|&seconds| seconds > 0);
        let after = |seconds| now().saturating_add(seconds);
        Ok(Self {
            access,
            refresh: response.refresh_token.filter(|token| !token.expose().is_empty()),
            renew_at: lifetime.map(|seconds| after(seconds - RENEW_EARLY_SECONDS.min(seconds / 4))),
            expires_at: lifetime.map(after),
        })
    }
}

impl Credentials {
    /// The authorization server that they come from.
    pub fn issuer(&self) -> &str {
        self.discovery.issuer()
    }

    /// The scopes that were asked for.
    pub fn scopes(&self) -> &[String] {
        self.discovery.scopes()
    }

    /// The client that they were issued to.
    pub fn registration(&self) -> &Registration {
        &self.registration
    }

    /// The `Authorization` header, unless the access token has expired.
    pub fn header(&self) -> Option<HeaderValue> {
        let tokens =
            self.tokens.as_ref().filter(|tokens| tokens.expires_at.is_none_or(|time| time > now()))?;
        let mut header = HeaderValue::try_from(format!("Bearer {}", tokens.access.expose())).ok()?;
        header.set_sensitive(true);
        Some(header)
    }

    /// The access and refresh tokens, and the secret of a dynamically registered client.
    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        let registered = match &self.registration.kind {
            Kind::Dynamic { identity, .. } => identity.secret.as_ref(),
            Kind::Configured { .. } | Kind::Document(_) => None,
        };
        let tokens = self.tokens.iter().flat_map(|tokens| [Some(&tokens.access), tokens.refresh.as_ref()]);
        tokens.chain([registered]).flatten()
    }

    /// Whether there is a refresh token.
    pub fn can_refresh(&self) -> bool {
        self.tokens.as_ref().is_some_and(|tokens| tokens.refresh.is_some())
    }

    /// When to renew them, shortly before they expire, in seconds since 1970.
    pub fn renew_at(&self) -> Option<u64> {
        self.tokens.as_ref()?.renew_at
    }

    pub(crate) fn has_tokens_of(&self, other: &Self) -> bool {
        self.tokens == other.tokens
    }

    /// Whether they are for the issuer and resource that the server names now.
    pub(crate) fn match_up(&self, discovery: &Discovery) -> bool {
        self.issuer() == discovery.issuer() && self.discovery.resource == discovery.resource
    }

    /// What is left if `error`, from a refresh, means that only a new login helps.
    pub(crate) fn ended_by(&self, error: &Error) -> Option<Self> {
        let Error::Refused { code, .. } = error else { return None };
        let rest = Self { tokens: None, ..self.clone() };
        match (code.as_str(), &rest.registration.kind) {
            ("invalid_client", Kind::Dynamic { .. }) => Some(rest.without_dynamic_client()),
            // The second is GitHub's name for the first.
            ("invalid_grant" | "bad_refresh_token", _) => Some(rest),
            _ => None,
        }
    }

    pub(crate) fn without_dynamic_client(mut self) -> Self {
        if let Kind::Dynamic { expires_at, .. } = &mut self.registration.kind {
            *expires_at = Some(0);
        }
        self
    }
}
