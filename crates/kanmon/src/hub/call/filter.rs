//! What is done to a server's words before an agent gets them.

use std::borrow::Cow;

use kanmon_gate::flow::MarkKind;
use kanmon_scan::{Redactor, neutralise_json, scan_result_json};
use kanmon_wire::{Json, Object, RpcError, Strictness};

use super::{Route, Trail, dispatch::Reply};

pub(super) fn replace(value: Json, filter: impl FnOnce(&str) -> Cow<str>) -> Json {
    match filter(value.text()) {
        Cow::Borrowed(_) => value,
        // Nothing unfiltered leaves, whatever goes wrong.
        Cow::Owned(text) => Json::parse(text, Strictness::Lenient).unwrap_or(Json::NULL),
    }
}

/// Takes out configured secrets, and the characters that only serve to hide text.
pub fn clean(value: Json, redactor: &Redactor) -> Json {
    replace(replace(value, |text| redactor.redact_json(text)), neutralise_json)
}

pub(super) fn filter(reply: Reply, route: &Route, trail: &mut Trail) -> Reply {
    match reply {
        Reply::Complete(result) => {
            if route.item.is_awaited && !result.flag("isError") {
                trail.mark(MarkKind::Ran, &route.item.target.public_name);
            }
            Reply::Complete(filter_object(result, route, trail))
        }
        Reply::Input(result, position) => Reply::Input(filter_object(result, route, trail), position),
        Reply::Error(error) => {
            let filtered = filter_object(Object::of(&error), route, trail).to_json().read();
            Reply::Error(filtered.unwrap_or_else(|_| RpcError::new(error.code, "The server failed")))
        }
        Reply::Task(position) => Reply::Task(position),
    }
}

/// Tells the flow rule what kind of content the principal is given.
pub(super) fn mark_read(route: &Route, trail: &mut Trail) {
    let class = route.item.target.class;
    for (kind, applies) in [(MarkKind::Untrusted, class.untrusted), (MarkKind::Private, class.private)] {
        if applies {
            trail.mark(kind, "");
        }
    }
}

fn filter_object(mut result: Object, route: &Route, trail: &mut Trail) -> Object {
    let scans = route.item.target.class.untrusted && route.snapshot.settings.scan.enabled;
    result.retain(|key, _| !route.is_secret(key));
    let mut finding = None;
    for value in result.values_mut() {
        // The scan quotes what it finds, so it comes after redaction; and it reads hidden text.
        let redacted = route.redact(std::mem::replace(value, Json::NULL));
        if scans && finding.is_none() {
            finding = scan_result_json(redacted.text());
        }
        *value = replace(redacted, neutralise_json);
    }
    if let Some(finding) = finding {
        let note = format!("{}: {}", finding.kind.summary(), finding.evidence);
        trail.mark(MarkKind::Suspicious, &note);
        trail.set_detail(format!("suspicious result: {note}"));
    }
    // Only the hub speaks for the hub, and what it serves differs from caller to caller.
    if let Some(mut meta) = result.get("_meta").and_then(Json::members) {
        meta.retain(|key, _| !key.starts_with("kanmon/") && key != kanmon_wire::meta::SERVER_INFO);
        if meta.is_empty() { drop(result.remove("_meta")) } else { result.set("_meta", meta) }
    }
    if result.get("cacheScope").is_some() {
        result.set("cacheScope", "private");
    }
    result
}
