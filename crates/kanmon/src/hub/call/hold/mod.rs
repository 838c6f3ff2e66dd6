//! The approval contract: a call waits for a person, and its repeats find their way to its result.

mod asking;
mod filing;
pub(super) mod keep_alive;

use std::{sync::Arc, time::Duration};

use kanmon_gate::{
    Facts, Ruling, Verdict,
    approval::{Approval, Kind, Status},
};
use kanmon_store::Tx;
use kanmon_wire::{Ability, Object, RpcError};
use tokio::time::Instant;

use self::{
    asking::{ask_caller, has_declined_link, still_pending},
    filing::{file, fingerprint, petition},
    keep_alive::KeepAlive,
};
use super::{
    Call, Manner, Stop, Trail, filter, notices,
    run::{self, Stored},
};
use crate::{decide, hub::tasks};

/// `verdict` asks, or allows a call whose result is to be remembered.
pub(super) async fn hold(
    call: &Call<'_>,
    ruling: &Ruling<'_>,
    verdict: Verdict,
    facts: &Facts,
    trail: &mut Trail,
) -> Result<Object, Stop> {
    let (params, cause, permit) = match verdict {
        Verdict::Ask(params, cause) => (params.to_json(), cause, None),
        Verdict::Allow(permit, cause) => (permit.params().to_json(), cause, Some(permit)),
        Verdict::Deny(cause) => return Err(notices::refused(&cause, &call.route.item.target)),
    };
    let mut changes = call.hub.state.store.revisions();
    let is_gated = permit.is_none();
    let mut resumes = call.round.approval().map(|&(_, round)| round);
    let known = match call.manner {
        Manner::Task { approval: Some(id), .. } => Some(id),
        _ => call.round.approval().map(|(id, _)| id),
    };
    let mut approval = match known {
        Some(id) => load(call, id).await?,
        None => {
            file(
                call,
                ruling,
                petition(call, ruling, &params, cause, permit.is_some(), facts, trail)?,
                params.clone(),
                permit,
                trail,
            )
            .await?
        }
    };
    trail.set_approval(&approval.id);
    // A task finds its request by id, so the tool or the rule may have changed since it was made.
    let is_outdated = approval.petition.fingerprint != fingerprint(call)
        || (is_gated
            && (approval.petition.kind != Kind::Call || approval.petition.quorum != ruling.quorum()));

    let deadline = Instant::now()
        + match call.manner {
            Manner::Direct => call.route.snapshot.settings.approval.wait.0,
            Manner::Task { .. } => tasks::LIFETIME.0,
            Manner::Server => call.route.server.source.timeout,
        };
    let (mut has_waited, mut keep_alive) = (false, KeepAlive::new(call));
    loop {
        let mut until = Instant::now() + Duration::from_secs(5);
        match approval.status() {
            Status::Pending | Status::Approved if is_outdated => {
                match decide::withdraw(&call.hub.state, &approval.id, &call.request.caller.name).await {
                    Err(decide::Undecided::Store(error)) => return Err(error.into()),
                    _ => until = Instant::now(),
                }
            }
            // Another hub takes the task over, and has the time to finish it.
            Status::Approved
                if call.hub.load.is_draining()
                    && matches!(call.manner, Manner::Task { approval: Some(_), .. }) =>
            {
                return Err(notices::unanswered(call.hub, &approval));
            }
            Status::Pending if ruling.asks_the_caller() && call.request.capabilities.has(Ability::Form) => {
                if let Some(question) = ask_caller(call, &approval, &params).await? {
                    trail.set_status("pending");
                    return Ok(question);
                }
                until = Instant::now();
            }
            Status::Pending
                if Instant::now() >= deadline || has_declined_link(call) || call.hub.load.is_draining() =>
            {
                return still_pending(call, &approval, trail).await;
            }
            Status::Pending => {
                if let (Manner::Task { id, approval: None, .. }, false) = (call.manner, has_waited) {
                    tasks::note_approval(call.hub, id, &approval).await?;
                }
                until = until.min(deadline);
            }
            Status::Approved if has_waited && !Arc::ptr_eq(&call.hub.snapshot(), &call.route.snapshot) => {
                return Err(Stop::Outdated);
            }
            status
                if status == Status::Approved || (status == Status::InputRequired && resumes.is_some()) =>
            {
                if let Some((approval, stored)) = run::run(call, &approval, resumes.take(), trail).await? {
                    return deliver(call, &approval, stored, false, trail).await;
                }
                until = Instant::now();
            }
            Status::Approved | Status::Running => {}
            Status::Done | Status::InputRequired => {
                let id = approval.id.clone();
                // From here on, no failure may say that nothing ran.
                trail.is_sent = true;
                let stored = look_up(call, move |tx| tx.result(&id)).await?;
                let stored = stored
                    .and_then(|stored| stored.read().ok())
                    .ok_or_else(|| RpcError::internal("The stored result is damaged"))?;
                return deliver(call, &approval, stored, true, trail).await;
            }
            Status::Denied | Status::Withdrawn | Status::Expired | Status::Unknown => {
                note_delivery(call, &approval).await;
                return Err(notices::unanswered(call.hub, &approval));
            }
        }
        has_waited = true;
        let until = keep_alive.tend(call, &approval, trail, until);
        let _time_to_look_anyway = tokio::time::timeout_at(until, changes.changed()).await;
        approval = load(call, &approval.id).await?;
    }
}

async fn load(call: &Call<'_>, id: &str) -> Result<Approval, Stop> {
    let id = id.to_owned();
    let approval = look_up(call, move |tx| tx.approval(&id)).await?;
    Ok(approval.ok_or_else(|| RpcError::invalid_params("The request for this call has ended"))?)
}

/// A task waits for the store to come back, since no client is there to repeat its call.
async fn look_up<T: Send + 'static>(
    call: &Call<'_>,
    read: impl FnOnce(&mut Tx) -> kanmon_store::Result<T> + Clone + Send + 'static,
) -> Result<T, Stop> {
    loop {
        match call.hub.state.store.read(read.clone()).await {
            Ok(found) => return Ok(found),
            Err(kanmon_store::Error::Unavailable(_)) if matches!(call.manner, Manner::Task { .. }) => {
                tokio::time::sleep(run::RETRY_EVERY).await;
            }
            Err(error) => {
                let text = format!(
                    "kanmon cannot tell how this call's request stands, because {error}. Repeating the call is safe: it runs at most once."
                );
                return Err(Stop::failed("unavailable", text));
            }
        }
    }
}

/// Gives the caller a stored answer. `is_replay` unless this very call made it run.
async fn deliver(
    call: &Call<'_>,
    approval: &Approval,
    stored: Stored,
    is_replay: bool,
    trail: &mut Trail,
) -> Result<Object, Stop> {
    note_delivery(call, approval).await;
    filter::mark_read(&call.route, trail);
    let mut result = stored.into_answer()?;
    if is_replay && approval.status() == Status::Done {
        trail.set_status("replayed");
        notices::mark_replay(&mut result, approval);
    }
    if approval.petition.kind == Kind::Call {
        result.set_meta("kanmon/approval", notices::about(call.hub, approval));
    }
    Ok(result)
}

/// From here on, an identical call is a new request. If this fails, repeats only share for longer.
async fn note_delivery(call: &Call<'_>, approval: &Approval) {
    if approval.delivered.is_none()
        && matches!(approval.status(), Status::Done | Status::Denied)
        && call.request.notifier.is_heard()
    {
        let (id, status) = (approval.id.clone(), approval.status());
        let note = move |tx: &mut Tx| {
            let now = tx.now;
            tx.update(&id, "", |approval| {
                approval.delivered = approval.delivered.or((approval.status() == status).then_some(now))
            })
        };
        let _shared_for_longer = call.hub.state.store.write_lightly(note).await;
    }
}
