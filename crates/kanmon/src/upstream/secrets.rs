//! The secrets that one instance of a server holds: its user's own, or its OAuth tokens.
//!
//! A user or an issuer chooses them, so they count for this instance alone. Hub-wide, any user could
//! hide or block a text for all the others.

use std::{
    borrow::Cow,
    sync::{Arc, OnceLock},
};

use kanmon_scan::Redactor;
use parking_lot::RwLock;

/// A replaced token may be valid for a while, so those of the last few renewals are kept too.
const MAX_KEPT: usize = 12;

/// Empty for most instances, which then pay for no lock.
#[derive(Default)]
pub struct Secrets(OnceLock<RwLock<Kept>>);

#[derive(Default)]
struct Kept {
    /// The newest first.
    values: Vec<String>,
    redactor: Arc<Redactor>,
}

impl Secrets {
    /// Adds the secrets that are in use now, before any of them reaches the server.
    pub fn learn(&self, current: &[&str]) {
        if current.is_empty() {
            return;
        }
        let mut kept = self.0.get_or_init(RwLock::default).write();
        if current.iter().all(|secret| kept.values.iter().any(|known| known == secret)) {
            return;
        }
        let earlier = kept.values.iter().map(String::as_str).filter(|known| !current.contains(known));
        let values: Vec<String> =
            current.iter().copied().chain(earlier).take(MAX_KEPT).map(str::to_owned).collect();
        *kept = Kept { redactor: Arc::new(Redactor::new(&values)), values };
    }

    pub fn is_empty(&self) -> bool {
        self.0.get().is_none()
    }

    fn redactor(&self) -> Option<Arc<Redactor>> {
        Some(self.0.get()?.read().redactor.clone())
    }

    pub fn are_in(&self, text: &str) -> bool {
        self.redactor().is_some_and(|redactor| redactor.contains(text))
    }

    pub fn redact_text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.redactor().map_or(Cow::Borrowed(text), |redactor| redactor.redact_text(text))
    }

    pub fn redact_json<'a>(&self, json: &'a str) -> Cow<'a, str> {
        self.redactor().map_or(Cow::Borrowed(json), |redactor| redactor.redact_json(json))
    }
}
