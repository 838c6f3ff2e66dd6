//! What the hub does without being asked.

use std::{sync::Arc, time::Duration};

use kanmon_gate::approval::{Report, Status};
use kanmon_sandbox::Blocked;
use kanmon_store::{Record, Tx, now};
use tokio::{sync::mpsc, time::sleep};

use super::{Hub, reload::Urgency, rest, tasks};
use crate::{consent::Proposal, upstream::Event};

/// How soon an edit, or a decision taken by another process, is noticed.
const LOOK_EVERY: Duration = Duration::from_millis(100);
const SWEEP_EVERY: Duration = Duration::from_secs(3);
const TIDY_EVERY: Duration = Duration::from_secs(600);
/// Ended requests answer their idempotency keys for this long.
const KEEP_REQUESTS_MILLIS: i64 = 7 * 24 * 3600 * 1000;
/// For one server, so that none can bury the queue.
const MAX_CONNECTION_REQUESTS: usize = 20;

/// Alone on its database, the hub knows at once that what was running has no one running it.
pub(super) async fn recover(hub: &Hub) -> kanmon_store::Result<()> {
    let running = |tx: &mut Tx| tx.approvals(&[Status::Running], None, usize::MAX);
    if hub.state.store.database().is_shared() {
        return Ok(());
    }
    let recover = move |tx: &mut Tx| {
        for approval in running(tx)? {
            let (lost, now) = (Report::Lost("the hub stopped while it ran"), tx.now);
            tx.update(&approval.id, "kanmon", |approval| approval.report(approval.round, lost, now))?;
        }
        tasks::forget_hubs(tx)
    };
    hub.state.store.write_lightly(recover).await
}

pub(super) async fn run(hub: Arc<Hub>, events: mpsc::Receiver<Event>) {
    let sweep = async {
        // After an outage of the store every lease has run out, and living hubs need time to renew theirs.
        let mut sweeps_since_failure = u32::MAX;
        loop {
            let swept = sweep(&hub, sweeps_since_failure >= 2).await;
            sweeps_since_failure = swept.map_or(0, |()| sweeps_since_failure.saturating_add(1));
            sleep(SWEEP_EVERY).await;
        }
    };
    let tidy = async {
        loop {
            sleep(Duration::from_secs(5)).await;
            let _shown_by_the_watch = tidy(&hub).await;
            sleep(TIDY_EVERY).await;
        }
    };
    tokio::join!(watch(&hub, events), sweep, tidy, rest::run(&hub));
}

async fn watch(hub: &Hub, mut events: mpsc::Receiver<Event>) {
    let (mut arrived, mut was_failing) = (Vec::new(), false);
    loop {
        let _nothing_happened = tokio::time::timeout(LOOK_EVERY, events.recv_many(&mut arrived, 256)).await;
        let has_changed = arrived.iter().any(|event| matches!(event, Event::Changed(_)));
        let urgency = if has_changed { Urgency::ServerChanged } else { Urgency::Routine };
        let mut outcome = hub.loader.lock().await.reload(hub, urgency).await;
        for event in arrived.drain(..) {
            match event {
                Event::Changed(taken_in) => drop(taken_in),
                Event::Blocked(server, blocked) => {
                    outcome = outcome.and(note_blocked(hub, server, blocked).await)
                }
            }
        }
        match (&outcome, was_failing) {
            (Err(error), false) => tracing::error!("Calls are refused while {error}"),
            (Ok(()), true) => tracing::info!("The state can be used again"),
            _ => {}
        }
        was_failing = outcome.is_err();
    }
}

async fn note_blocked(hub: &Hub, server: String, blocked: Blocked) -> kanmon_store::Result<()> {
    let snapshot = hub.snapshot();
    let note = move |tx: &mut Tx| {
        let principal = format!("kanmon:server:{server}");
        let detail = format!("{}:{}: {}", blocked.host, blocked.port, blocked.why);
        let redacted = snapshot.redactor.redact_text(&detail);
        tx.record(Record {
            server: server.clone(),
            ..Record::act("connection", "blocked", &principal, redacted.to_string())
        });
        if let Some(host) = blocked.grant.filter(|_| redacted == detail)
            && tx.open_requests(&principal)?.iter().filter(|request| request.needs_a_person()).count()
                < MAX_CONNECTION_REQUESTS
        {
            tx.hold(
                Proposal::for_connection(&server, host)
                    .request(&principal, snapshot.settings.approval.expire),
            )?;
        }
        Ok(())
    };
    hub.state.store.write_lightly(note).await
}

async fn sweep(hub: &Arc<Hub>, adopts: bool) -> kanmon_store::Result<()> {
    hub.snapshot()
        .servers
        .values()
        .filter_map(|server| server.source.upstream.as_ref().ok())
        .for_each(|upstream| upstream.stop_idle_instances());
    if hub.state.store.read(|tx| tx.has_lapsed()).await? {
        hub.state.store.write_lightly(|tx| tx.lapse()).await?;
    }
    tasks::keep_duties(hub, adopts).await
}

async fn tidy(hub: &Hub) -> kanmon_store::Result<()> {
    let settings = hub.snapshot().settings.clone();
    let windows = settings.rules.iter().map(|rule| rule.after_window()).chain([settings.flow.window]);
    let marks_before = now() - windows.max().unwrap_or_default().millis();
    let replays = settings.rules.iter().filter_map(|rule| rule.replay).max().unwrap_or_default();
    hub.state
        .store
        .write_lightly(move |tx| tx.tidy(marks_before, now() - KEEP_REQUESTS_MILLIS.max(replays.millis())))
        .await?;
    if let Some(retention) = settings.audit.retention {
        hub.state.store.prune_audit(now() - retention.millis()).await?;
    }
    Ok(())
}
