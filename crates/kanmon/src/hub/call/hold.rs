//! The approval contract: a call waits for a person, and its repeats find their way to its result.

use std::{sync::Arc, time::Duration};

use kanmon_gate::{
    Cause, Facts, Permit, Ruling, Verdict,
    approval::{Approval, Kind, Petition, Preview, Status, Step, call_digest},
    digest,
    flow::MarkKind,
    glob_matches,
};
use kanmon_mcp::client;
use kanmon_store::{Held, Hold, Tx};
use kanmon_wire::{Ability, Json, Object, Revision, RpcError};
use tokio::time::Instant;

use super::{
    Call, IDEMPOTENCY_KEY, Manner, Stop, Trail, dispatch, filter, notices,
    rounds::Position,
    run::{self, Stored},
};
use crate::{
    decide::{self, Approver, Decision},
    hub::tasks,
};

const EXCERPT_BYTES: usize = 1000;
const MAX_PREVIEW_BYTES: usize = 64 << 10;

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
    let mut has_waited = false;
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

fn fingerprint(call: &Call) -> String {
    digest(&[
        call.route.item.definition().canonical().text(),
        &call.route.server.source.fingerprint,
        &call.request.method,
    ])
}

fn petition(
    call: &Call,
    ruling: &Ruling,
    params: &Json,
    cause: Cause,
    is_allowed: bool,
    facts: &Facts,
    trail: &Trail,
) -> Result<Petition, Stop> {
    let (caller, target) = (&call.request.caller, &call.route.item.target);
    let (fingerprint, call_digest) = (fingerprint(call), call_digest(&target.server, &target.name, params));
    let key = call.request.meta.get(IDEMPOTENCY_KEY).filter(|key| !key.is_null());
    let is_recent = |at| facts.now - at <= call.route.snapshot.settings.flow.window.millis();
    let suspicious =
        facts.marks.iter().filter(|mark| mark.kind == MarkKind::Suspicious && is_recent(mark.at));
    Ok(Petition {
        kind: if is_allowed { Kind::Remembered } else { Kind::Call },
        identity: match key {
            Some(key) => digest(&["key", &caller.name, key.canonical().text()]),
            None => digest(&["call", &caller.name, &fingerprint, &call_digest]),
        },
        digest: call_digest,
        fingerprint,
        is_keyed: key.is_some(),
        principal: caller.name.clone(),
        user: caller.user.clone(),
        server: target.server.clone(),
        tool: target.name.clone(),
        excerpt: trail.excerpt(EXCERPT_BYTES),
        cause: Some(cause),
        quorum: ruling.quorum(),
        lifetime: call.route.snapshot.settings.approval.expire,
        preview: None,
        warnings: suspicious
            .take(5)
            .map(|mark| format!("A result of {} was suspicious: {}", mark.target, mark.note))
            .collect(),
        trace: trail.span.as_ref().map(|span| span.traceparent()),
    })
}

/// Finds the request that the call repeats, or makes one.
async fn file(
    call: &Call<'_>,
    ruling: &Ruling<'_>,
    petition: Petition,
    params: Json,
    permit: Option<Permit>,
    trail: &Trail,
) -> Result<Approval, Stop> {
    let (store, target) = (&call.hub.state.store, &call.route.item.target);
    let mut hold = Hold {
        petition,
        params,
        arrived: trail.arrived,
        replay: ruling.replay(),
        rates: ruling.rates(),
        permit,
    };
    // A preview shows the arguments to the server, which a feared leak must not do unasked.
    let fears_leak = matches!(hold.petition.cause, Some(Cause::Flow { .. } | Cause::Credential { .. }))
        && !call.route.server.source.is_builtin;
    if hold.permit.is_none()
        && !fears_leak
        && call.route.item.shape.as_ref().is_some_and(|shape| shape.has_preview)
    {
        let step;
        (step, hold) = store.read(move |tx| Ok((tx.find_repeat(&hold)?.1, hold))).await?;
        if step == Step::Ask {
            hold.petition.preview = Some(preview(call, &hold.params).await?);
        }
    }
    let is_gated = hold.permit.is_none();
    let file = move |tx: &mut Tx| tx.hold(hold);
    match if is_gated { store.write(file).await? } else { store.write_lightly(file).await? } {
        Held::Request(approval) => Ok(*approval),
        Held::OverRate(rate, wait) => Err(notices::over_rate(target, rate, wait)),
        Held::KeyReused => Err(Stop::failed(
            "invalid",
            format!(
                "This {IDEMPOTENCY_KEY} belongs to another call. Nothing ran; use a new key for each call."
            ),
        )),
        Held::TooMany => Err(Stop::failed(
            "limited",
            "kanmon refused this call: too many of this agent's requests are open. Nothing ran.".to_owned(),
        )),
    }
}

/// Asks the server what the call would do. One that cannot succeed is refused before anyone is asked.
async fn preview(call: &Call<'_>, params: &Json) -> Result<Preview, Stop> {
    let target = &call.route.item.target;
    let ask = client::Call {
        method: "kanmon/preview".into(),
        params: params.members().unwrap_or_default(),
        ..call.outgoing().call
    };
    let refuse = |why: &str| {
        Stop::failed(
            "invalid",
            format!(
                "{target} cannot succeed, so nobody was asked and nothing ran: {}",
                call.route.clean_text(why)
            ),
        )
    };
    let answer = dispatch::send(&call.route, ask).await.map_err(|error| refuse(&error.to_string()))?;
    let answer = call.route.clean(answer.into()).members().unwrap_or_default();
    match (answer.str("text"), answer.str("digest")) {
        (Some(text), Some(digest)) if !answer.flag("isError") && digest.len() <= 256 => {
            let (shown, rest) = text.split_at(text.floor_char_boundary(MAX_PREVIEW_BYTES));
            let more = if rest.is_empty() {
                String::new()
            } else {
                format!("\n[{} more bytes are not shown]", rest.len())
            };
            Ok(Preview { text: format!("{shown}{more}"), digest: digest.into_owned() })
        }
        _ => Err(refuse(dispatch::first_text(&answer).as_deref().unwrap_or("its preview failed"))),
    }
}

fn answer_to_us(call: &Call) -> Option<Object> {
    call.round.responses.as_ref().filter(|_| call.round.is_first())?.get(notices::INPUT_KEY)?.members()
}

/// "Accept" only means "look again". Anything else means that the link is of no use to this user.
fn has_declined_link(call: &Call) -> bool {
    answer_to_us(call).is_some_and(|answer| answer.str("action").is_none_or(|action| action != "accept"))
}

/// Takes the answer of the person at the host, or returns the question for them.
async fn ask_caller(call: &Call<'_>, approval: &Approval, params: &Json) -> Result<Option<Object>, Stop> {
    let Some(answer) = answer_to_us(call).filter(|_| call.round.asked_caller() == Some(&approval.id)) else {
        let arguments = filter::clean(
            params.get("arguments").unwrap_or_else(|| params.clone()),
            &call.route.snapshot.redactor,
        );
        let state = call.seal(Position::AskedCaller(approval.id.clone()), None)?;
        return Ok(Some(notices::form(call.hub, approval, &arguments).with("requestState", state)));
    };
    let action = answer.str("action").unwrap_or_default();
    if action == "cancel" {
        return Err(notices::unanswered(call.hub, approval));
    }
    let approves = action == "accept" && answer.object("content").flag("approve");
    let person =
        Approver { name: format!("the person at {}", call.request.caller.name), user: String::new() };
    let decision = Decision {
        approves,
        reason: (!approves).then(|| "declined at the host".to_owned()),
        ..Decision::default()
    };
    match decide::decide(&call.hub.state, &approval.id, &person, decision).await {
        Err(decide::Undecided::Store(error)) => Err(error.into()),
        Err(decide::Undecided::Refused(kanmon_gate::approval::Refusal::Settled(_))) | Ok(_) => Ok(None),
        Err(_) => Err(notices::unanswered(call.hub, approval)),
    }
}

/// Tells the client in the best form that it has declared.
async fn still_pending(call: &Call<'_>, approval: &Approval, trail: &mut Trail) -> Result<Object, Stop> {
    let request = call.request;
    // An older client would wait on the line, which is what the contract avoids.
    if request.revision == Revision::CURRENT
        && matches!(call.manner, Manner::Direct)
        && request.method != "completion/complete"
    {
        let client = request
            .client
            .as_ref()
            .and_then(|client| client.get("name")?.read::<String>().ok())
            .unwrap_or_default();
        let is_named =
            |pattern: &String| glob_matches(pattern, &request.caller.name) || glob_matches(pattern, &client);
        let wants_no_link = call.route.snapshot.settings.approval.no_url_elicitation.iter().any(is_named)
            || has_declined_link(call);
        if request.method == "tools/call" && request.capabilities.has(Ability::Tasks) {
            trail.set_status("pending");
            let mut task = tasks::begin(call.hub, request, None, Some(approval)).await?;
            task.set_meta("kanmon/approval", notices::about(call.hub, approval));
            return Ok(task);
        }
        if request.capabilities.has(Ability::Url) && !wants_no_link {
            trail.set_status("pending");
            return Ok(notices::link(call.hub, approval));
        }
    }
    Err(notices::unanswered(call.hub, approval))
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
