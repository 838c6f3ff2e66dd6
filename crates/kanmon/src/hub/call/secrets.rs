//! Keeps the configured secrets, and those of the instance that a call goes to, out of that call.
//!
//! In a server's words the configured ones go first. A user could otherwise choose a secret that
//! overlaps one of them, and be shown the rest of it.

use std::sync::Arc;

use kanmon_scan::{Redactor, neutralise_json};
use kanmon_wire::{Json, Object};

use super::{Route, Stop, filter::replace};
use crate::upstream::Secrets;

pub(super) type NoticeFilter = Arc<dyn Fn(Object) -> Object + Send + Sync>;

fn redact(value: Json, configured: &Redactor, own: &Secrets) -> Json {
    replace(replace(value, |text| configured.redact_json(text)), |text| own.redact_json(text))
}

/// Also takes out the characters that only serve to hide text.
fn clean(value: Json, configured: &Redactor, own: &Secrets) -> Json {
    replace(redact(value, configured, own), neutralise_json)
}

impl Route {
    pub(super) fn redact(&self, value: Json) -> Json {
        redact(value, &self.snapshot.redactor, &self.instance.secrets)
    }

    pub(super) fn clean(&self, value: Json) -> Json {
        clean(value, &self.snapshot.redactor, &self.instance.secrets)
    }

    pub fn clean_text(&self, text: &str) -> String {
        self.clean(text.into()).read().unwrap_or_default()
    }

    /// Redacts plain text without keeping the instance running.
    pub fn text_redactor(&self) -> impl Fn(&str) -> String + use<> {
        let (configured, own) = (self.snapshot.redactor.clone(), self.instance.secrets.clone());
        move |text| own.redact_text(&configured.redact_text(text)).into_owned()
    }

    pub(super) fn is_secret(&self, text: &str) -> bool {
        self.snapshot.redactor.contains(text) || self.instance.secrets.are_in(text)
    }

    /// Cleans progress and log messages.
    pub(super) fn notice_filter(&self) -> NoticeFilter {
        // A grant without a login may bring its first token in the middle of a call.
        let has_auth = self.server.source.upstream.as_ref().is_ok_and(|server| server.spec().auth.is_some());
        if self.instance.secrets.is_empty() && !has_auth {
            return self.snapshot.notice_filter.clone();
        }
        let (configured, own) = (self.snapshot.redactor.clone(), self.instance.secrets.clone());
        Arc::new(move |params| clean(params.into(), &configured, &own).members().unwrap_or_default())
    }

    /// The call's arguments for the audit, which takes out the configured secrets itself.
    pub(super) fn arguments_on_record(&self) -> Json {
        replace(self.arguments(), |text| self.instance.secrets.redact_json(text))
    }

    /// The instance's own secrets are refused too: the audit would hide them, and a held call would
    /// store them.
    pub(super) fn refuse_secrets(&self) -> Result<(), Stop> {
        for (_, value) in self.params.iter() {
            let whose = if self.snapshot.leaks_to(&self.server, value.text()) {
                "that belongs to another server"
            } else if self.instance.secrets.are_in(value.text()) {
                "of the user's account, which the server has already"
            } else {
                continue;
            };
            let target = &self.item.target;
            let text =
                format!("kanmon refused this call of {target}: it holds a secret {whose}. Nothing ran.");
            return Err(Stop::failed("denied", text));
        }
        Ok(())
    }
}
