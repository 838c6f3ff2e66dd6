//! Progress for a call that waits long, since many clients restart their time-out on it.

use std::{sync::Arc, time::Duration};

use kanmon_gate::approval::{Approval, Status};
use kanmon_mcp::Notifier;
use kanmon_store::now;
use kanmon_wire::{Json, Object};
use tokio::time::Instant;

use crate::hub::call::{Call, Manner, Trail};

/// Longer than the default wait, which needs none.
const EVERY: Duration = Duration::from_secs(4);

/// Progress must only ever rise, and the server's own follows. So the wait counts for next to nothing.
fn progress(trail: &Trail) -> f64 {
    (now() - trail.arrived) as f64 / 1e12
}

fn is_wanted(call: &Call) -> bool {
    matches!(call.manner, Manner::Direct) && call.request.notifier.wants_progress()
}

/// When the next one is due; `None` if the caller gave no progress token.
pub(super) struct KeepAlive(Option<Instant>);

impl KeepAlive {
    pub(super) fn new(call: &Call) -> Self {
        Self(is_wanted(call).then(|| Instant::now() + EVERY))
    }

    /// Sends one if it is due, and returns `until` or the earlier time of the next.
    pub(super) fn tend(
        &mut self,
        call: &Call,
        approval: &Approval,
        trail: &Trail,
        until: Instant,
    ) -> Instant {
        let Some(due) = &mut self.0 else { return until };
        if *due <= Instant::now() {
            *due = Instant::now() + EVERY;
            let message = match approval.status() {
                Status::Pending => format!("Waiting for approval at {}", call.hub.review_url(&approval.id)),
                _ => "Waiting for the result of the same call".to_owned(),
            };
            let params = Object::new().with("progress", Json::of(&progress(trail)));
            call.request.notifier.progress(params.with("message", message.as_str()));
        }
        until.min(*due)
    }
}

/// Lifts a server's progress of zero above the keep-alives that may have gone before it.
pub(in crate::hub::call) fn follow(call: &Call, trail: &Trail, notifier: Notifier) -> Notifier {
    if !is_wanted(call) || now() - trail.arrived < EVERY.as_millis() as i64 {
        return notifier;
    }
    let (floor, clean) = (progress(trail), call.route.notice_filter());
    notifier.filtered(Arc::new(move |params: Object| {
        let given = params.get("progress").and_then(|progress| progress.read::<f64>().ok());
        clean(if given.is_some_and(|given| given < floor) {
            params.with("progress", Json::of(&floor))
        } else {
            params
        })
    }))
}
