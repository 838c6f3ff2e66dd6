//! What can go wrong, by who can mend it.

use crate::Challenge;

pub(crate) const LOGIN_NEEDED: &str = "login needed";

/// Why a step failed. No message holds a token or a secret.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// A setting is wrong or missing.
    #[error("{0}")]
    Settings(String),
    /// A server gave no usable answer. Trying again later may help.
    #[error("{0}")]
    Unavailable(String),
    /// A document, URL, callback or token failed a check.
    #[error("{0}")]
    Invalid(String),
    /// The authorization server said no.
    #[error("the authorization server refused with {code}: {description}")]
    Refused {
        /// The OAuth error code, such as `invalid_grant`.
        code: String,
        /// Its explanation.
        description: String,
    },
    /// A person must log in, and grant the scopes of this challenge.
    #[error("{LOGIN_NEEDED} {0}")]
    LoginNeeded(Challenge),
    /// The credential store failed.
    #[error("the credential store failed: {0}")]
    Store(String),
}

impl Error {
    /// Whether a refresh was refused in a way that a new grant may mend. Issuers differ in the code.
    pub(crate) fn calls_for_new_grant(&self) -> bool {
        matches!(self, Self::Refused { code, .. } if code != "invalid_client")
    }

    /// Some issuers quote the secret that they refuse. Only its start is looked for, since the
    /// description may have been cut short.
    pub(crate) fn without(mut self, secret: &str) -> Self {
        if let Self::Refused { description, .. } = &mut self
            && let Some(at) = description.find(&secret[..secret.floor_char_boundary(12)])
            && !secret.is_empty()
        {
            description.replace_range(at.., "[REDACTED]");
        }
        self
    }

    pub(crate) fn refused(code: &str, description: Option<&str>) -> Self {
        Self::Refused {
            code: printable(code),
            description: printable(description.unwrap_or("no reason given")),
        }
    }
}

/// Another party's text, made fit for a header, a log or a terminal.
pub(crate) fn printable(text: &str) -> String {
    let replace = |character| match character {
        '"' => '\'',
        '\\' => '/',
        ' '..='~' => character,
        _ => '?',
    };
    text.chars().take(400).map(replace).collect()
}
