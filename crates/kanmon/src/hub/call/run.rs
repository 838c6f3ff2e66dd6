//! Runs an approved call once, to its end, whatever becomes of its caller.

use std::{sync::Arc, time::Duration};

use kanmon_gate::{
    Millis,
    approval::{Approval, Kind, LEASE, Report, Status},
};
use kanmon_store::{Document, Error, Tx};
use kanmon_wire::{Json, Object, RpcError};
use serde::{Deserialize, Serialize};

use super::{
    Call, Manner, Stop, Trail, dispatch, filter, hold::keep_alive, notices, rounds, trail::unrecorded,
};
use crate::hub::Hub;

/// How long the hub goes on trying to store a result while the store is down.
const STORE_PATIENCE: Duration = Duration::from_secs(60);
pub(super) const RETRY_EVERY: Duration = Duration::from_millis(250);

/// An answer as it is kept for repeats.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stored {
    Result(Json),
    Error(RpcError),
}

impl Stored {
    pub fn new(outcome: kanmon_mcp::Outcome) -> Self {
        outcome.map_or_else(Self::Error, |result| Self::Result(result.into()))
    }

    pub(super) fn into_answer(self) -> Result<Object, Stop> {
        match self {
            Self::Result(result) => Ok(result.members().unwrap_or_default()),
            Self::Error(error) => Err(error.into()),
        }
    }
}

/// Shows that a round's end was stored, to a hub that never heard the answer to its commit. Storing it
/// again would double its record, and could free an approval that another caller has taken since.
#[derive(Serialize, Deserialize)]
struct Receipt {
    id: String,
    until: Millis,
}

impl Document for Receipt {
    const KIND: &'static str = "receipt";

    fn id(&self) -> &str {
        &self.id
    }

    fn expires(&self) -> Option<Millis> {
        Some(self.until)
    }
}

type Ran = Result<Option<(Approval, Stored)>, Stop>;

/// `None` if another caller took the approval first.
pub(super) async fn run(
    call: &Call<'_>,
    approval: &Approval,
    resumes: Option<u32>,
    trail: &mut Trail,
) -> Ran {
    let (hub, request, manner) = (call.hub.clone(), call.request.clone(), call.manner.clone());
    let (route, round, approval) = (call.route.clone(), call.round.clone(), approval.clone());
    let mut own_trail = trail.hand_over();
    let running = tokio::spawn(async move {
        let call = Call { hub: &hub, request: &request, manner: &manner, route, round };
        (start_and_finish(&call, approval, resumes, &mut own_trail).await, own_trail)
    });
    let (ran, returned) =
        running.await.map_err(|_| RpcError::internal("The hub failed while it ran the call"))?;
    *trail = returned;
    ran
}

async fn start_and_finish(
    call: &Call<'_>,
    approval: Approval,
    resumes: Option<u32>,
    trail: &mut Trail,
) -> Ran {
    let (store, id, intent) = (&call.hub.state.store, approval.id.clone(), trail.intent());
    let is_read = call.route.item.target.class.read && approval.petition.kind == Kind::Remembered;
    let start = move |tx: &mut Tx| {
        let (params, now) = (tx.params(&id)?, tx.now);
        let started = tx.update(&id, "", |approval| approval.start(&params, resumes, now))?;
        if matches!(&started, Some((approval, None)) if approval.status() == Status::Approved && resumes.is_none())
        {
            return Err(Error::Damaged(format!(
                "the arguments of request {id} are not those that were approved"
            )));
        }
        let started = started.and_then(|(approval, permit)| Some((approval, permit?)));
        if started.is_some() && !is_read {
            tx.record(intent);
        }
        Ok(started)
    };
    let started = loop {
        let start = start.clone();
        match if is_read { store.write_lightly(start).await } else { store.write(start).await } {
            // No client is there to repeat a task's call.
            Err(Error::Unavailable(_)) if matches!(call.manner, Manner::Task { .. }) => {
                tokio::time::sleep(RETRY_EVERY).await;
            }
            started => break started,
        }
    };
    let Some((approval, permit)) = started? else { return Ok(None) };

    // What the approver did not see does not go along: input that no round of this call asked for.
    let mut outgoing = call.outgoing();
    outgoing.detaches = false;
    outgoing.call.notifier = keep_alive::follow(call, trail, outgoing.call.notifier);
    if resumes.is_none() && approval.petition.kind == Kind::Call {
        (outgoing.position, outgoing.responses) = (None, None);
    }
    approval
        .petition
        .preview
        .iter()
        .for_each(|preview| outgoing.call.meta.set("kanmon/previewDigest", preview.digest.as_str()));
    let work = async {
        let reply = dispatch::dispatch(outgoing, permit, trail).await?;
        let reply = filter::filter(reply, &call.route, trail);
        rounds::conclude(call, reply, Some((approval.id.clone(), approval.round))).await
    };
    let answer = tokio::select! {
        answer = work => answer,
        never = keep_lease(call.hub, &approval) => never,
    };
    finish(call, approval, answer, trail).await
}

async fn keep_lease<T>(hub: &Hub, approval: &Approval) -> T {
    loop {
        tokio::time::sleep(LEASE.0 / 4).await;
        let (id, round) = (approval.id.clone(), approval.round);
        let renew = move |tx: &mut Tx| {
            let now = tx.now;
            tx.update(&id, "", |approval| approval.report(round, Report::StillRunning, now))
        };
        let _the_result_still_counts = hub.state.store.write_lightly(renew).await;
    }
}

/// Stores the answer, the request's new status and the call's record in one transaction.
async fn finish(call: &Call<'_>, approval: Approval, answer: Result<Object, Stop>, trail: &mut Trail) -> Ran {
    let (mut closed, is_sent) = (trail.close(answer.as_ref()), trail.is_sent);
    // In the order in which the audit's commits lock these rows, or two replicas could deadlock.
    closed.iter_mut().for_each(|(_, marks)| marks.sort_by_key(|mark| mark.kind));
    let is_remembered_read = call.route.item.target.class.read && approval.petition.kind == Kind::Remembered;
    let (report, kept) = match answer {
        // A read can simply be made again.
        Err(stop @ Stop::Failed { status, .. })
            if !is_sent || (status == "unknown" && is_remembered_read) =>
        {
            (Report::NotSent, Err(stop))
        }
        Err(Stop::Failed { status: "unknown", text, .. }) => {
            (Report::Lost("its server gave no answer"), Err(Stop::failed("unknown", text)))
        }
        Ok(result) if result.str("resultType").is_some_and(|kind| kind == "input_required") => {
            (Report::NeedsInput, Ok(Stored::new(Ok(result))))
        }
        answer => (
            Report::Answered,
            Ok(Stored::new(answer.or_else(|stop| stop.into_outcome(&call.request.method)))),
        ),
    };
    let receipt = Receipt {
        id: kanmon_store::short_id(),
        until: kanmon_store::now() + 10 * STORE_PATIENCE.as_millis() as Millis,
    };
    let shared = Arc::new((approval, kept.as_ref().ok().map(Json::of), closed, receipt));
    let give_up = tokio::time::Instant::now() + STORE_PATIENCE;
    let approval = loop {
        let shared = shared.clone();
        let save = move |tx: &mut Tx| {
            let ((approval, stored, closed, receipt), now) = (&*shared, tx.now);
            if tx.get::<Receipt>(&receipt.id)?.is_some() {
                return Ok(tx.approval(&approval.id)?.unwrap_or_else(|| approval.clone()));
            }
            tx.put(receipt)?;
            let updated =
                tx.update(&approval.id, "kanmon", |current| current.report(approval.round, report, now))?;
            if let (Some((_, true)), Some(stored)) = (&updated, stored) {
                tx.set_result(&approval.id, stored)?;
            }
            if let Some((record, marks)) = closed {
                tx.record(record.clone());
                marks.iter().try_for_each(|mark| tx.mark(&record.principal, mark))?;
            }
            Ok(updated.map_or_else(|| approval.clone(), |(updated, _)| updated))
        };
        let store = &call.hub.state.store;
        match if is_remembered_read { store.write_lightly(save).await } else { store.write(save).await } {
            Ok(approval) => break approval,
            Err(error) if tokio::time::Instant::now() > give_up => return Err(unrecorded(&error)),
            Err(_) => tokio::time::sleep(RETRY_EVERY).await,
        }
    };
    match (kept, report) {
        (Ok(stored), _) => Ok(Some((approval, stored))),
        (Err(Stop::Failed { text: why, .. }), Report::Lost(_)) => {
            Err(match notices::unanswered(call.hub, &approval) {
                Stop::Failed { status, text, approval } => {
                    Stop::Failed { status, text: format!("{text}\n{why}"), approval }
                }
                other => other,
            })
        }
        (Err(stop), _) => Err(stop),
    }
}
