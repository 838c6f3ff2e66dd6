//! What the audit will say of one call.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicI64, Ordering},
    },
    time::Instant,
};

use kanmon_gate::{
    Millis,
    flow::{Mark, MarkKind},
};
use kanmon_mcp::Request;
use kanmon_store::{Record, now};
use kanmon_wire::{Json, Object};

use super::{Manner, Route, Stop};
use crate::hub::{Caller, Hub, catalog::Snapshot, load::Busy};

const MAX_DETAIL_BYTES: usize = 500;
const MAX_NAME_BYTES: usize = 1024;

/// A trail that is dropped unrecorded records that its call was cancelled.
pub struct Trail {
    hub: Arc<Hub>,
    snapshot: Arc<Snapshot>,
    /// `None` once it has been recorded, or handed to the task that runs the call.
    record: Option<Record>,
    arguments: Json,
    marks: Vec<Mark>,
    /// When the call first reached the hub.
    pub arrived: Millis,
    started: Instant,
    /// Whether a server may have acted on the call.
    pub is_sent: bool,
    pub span: Option<Box<crate::telemetry::Span>>,
    _busy: Option<Busy>,
}

/// Random at first, so that processes do not meet, and below 2^53, so that any JSON reader keeps it.
fn next_call_id() -> i64 {
    static NEXT: LazyLock<AtomicI64> =
        LazyLock::new(|| AtomicI64::new((getrandom::u64().unwrap_or(now() as u64) >> 12) as i64));
    NEXT.fetch_add(1, Ordering::Relaxed)
}

fn cut(text: &str, bytes: usize) -> String {
    text[..text.floor_char_boundary(bytes)].to_owned()
}

impl Trail {
    pub fn begin(hub: &Arc<Hub>, request: &Request<Caller>, manner: &Manner) -> Result<Self, Stop> {
        let (snapshot, caller) = (hub.snapshot(), &request.caller);
        let is_direct = matches!(manner, Manner::Direct);
        if let Some(why) =
            is_direct.then(|| hub.load.refusal(&caller.name, &snapshot.settings.limits)).flatten()
        {
            return Err(Stop::failed(
                "unavailable",
                format!("kanmon refused this call: {why}. Nothing ran; try again in a second."),
            ));
        }
        let name = request.params.str("name").or_else(|| request.params.str("uri")).unwrap_or_default();
        let record = Record {
            call: next_call_id(),
            event: "call".into(),
            principal: caller.name.clone(),
            tool: cut(&name, 8 * MAX_NAME_BYTES),
            ..Record::default()
        };
        Ok(Self {
            hub: hub.clone(),
            span: hub.telemetry.begin(&snapshot, request),
            snapshot,
            record: Some(record),
            arguments: request.params.get("arguments").cloned().unwrap_or(Json::EMPTY_OBJECT),
            marks: Vec::new(),
            arrived: if let Manner::Task { created, .. } = manner { *created } else { now() },
            started: Instant::now(),
            is_sent: false,
            _busy: is_direct.then(|| hub.load.enter(caller.owner())),
        })
    }

    fn edit(&mut self, edit: impl FnOnce(&mut Record)) {
        if let Some(record) = &mut self.record {
            edit(record);
        }
    }

    pub fn name(&mut self, server: &str, tool: &str) {
        self.edit(|record| {
            server.clone_into(&mut record.server);
            tool.clone_into(&mut record.tool);
        });
    }

    pub fn aim(&mut self, route: &Route) {
        self.name(&route.item.target.server, &route.instance.secrets.redact_text(&route.item.target.name));
        self.arguments = route.arguments_on_record();
        if !Arc::ptr_eq(&self.snapshot, &route.snapshot) {
            self.snapshot = route.snapshot.clone();
        }
    }

    pub fn id(&self) -> i64 {
        self.record.as_ref().map_or(0, |record| record.call)
    }

    /// Makes this a further round of an earlier call.
    pub fn continue_call(&mut self, id: i64) {
        self.edit(|record| record.call = id);
    }

    pub fn set_approval(&mut self, id: &str) {
        self.edit(|record| record.approval = Some(id.to_owned()));
    }

    /// Says more of a call that succeeds.
    pub fn set_status(&mut self, status: &'static str) {
        self.edit(|record| record.status = status.into());
    }

    pub fn set_detail(&mut self, detail: String) {
        self.edit(|record| record.detail = Some(detail));
    }

    /// Leaves a mark on the principal, which is committed with the record.
    pub fn mark(&mut self, kind: MarkKind, note: &str) {
        let Some(record) = &self.record else { return };
        // One mark for all of a server's resources, or they would be without number.
        let name = if record.tool.starts_with("resource:") { "resources" } else { &record.tool };
        self.marks.push(Mark {
            kind,
            target: format!("{}/{name}", record.server),
            at: 0,
            call: record.call,
            note: note.to_owned(),
        });
    }

    /// Passes the duty to record to the returned trail.
    pub fn hand_over(&mut self) -> Self {
        Self {
            hub: self.hub.clone(),
            snapshot: self.snapshot.clone(),
            _busy: self._busy.take().or_else(|| {
                self.record.as_ref().map(|record| self.hub.load.enter(record.principal.as_str().into()))
            }),
            record: self.record.take(),
            span: self.span.take(),
            arguments: self.arguments.clone(),
            marks: std::mem::take(&mut self.marks),
            ..*self
        }
    }

    /// The start of the arguments, without secrets.
    pub fn excerpt(&self, bytes: usize) -> String {
        cut(&self.snapshot.redactor.redact_json(self.arguments.text()), bytes)
    }

    fn complete(&self, mut record: Record) -> Record {
        let redact = |text: &mut String, bytes| {
            if text.len() > bytes || self.snapshot.redactor.contains(text) {
                *text = cut(&self.snapshot.redactor.redact_text(text), bytes);
            }
        };
        redact(&mut record.tool, MAX_NAME_BYTES);
        record.detail.iter_mut().for_each(|detail| redact(detail, MAX_DETAIL_BYTES));
        Record {
            at: now(),
            micros: self.started.elapsed().as_micros() as i64,
            arguments: Some(self.excerpt(self.snapshot.settings.audit.argument_bytes)),
            digest: blake3::hash(self.arguments.text().as_bytes()).into(),
            ..record
        }
    }

    /// The record that the call is about to run.
    pub fn intent(&self) -> Record {
        self.complete(Record {
            event: "intent".into(),
            status: "running".into(),
            ..self.record.clone().unwrap_or_default()
        })
    }

    pub async fn record_intent(&self) -> Result<(), Stop> {
        Ok(self.hub.state.store.record(self.intent(), Vec::new()).await?)
    }

    /// The call's last record, and the marks that go with it; nothing if another has that duty.
    pub fn close(&mut self, answer: Result<&Object, &Stop>) -> Option<(Record, Vec<Mark>)> {
        let mut record = self.record.take()?;
        match answer {
            Ok(_) if !record.status.is_empty() => {}
            Ok(result) => {
                record.status = match result.get("resultType").map(Json::text) {
                    Some(r#""input_required""#) => "input_required",
                    Some(r#""task""#) => "task",
                    _ if result.flag("isError") => "error",
                    _ => "ok",
                }
                .into();
            }
            Err(Stop::Failed { status, text, approval }) => {
                // What was said about a request is in that request's own records.
                (record.status, record.detail) = ((*status).into(), approval.is_none().then(|| text.clone()));
            }
            Err(Stop::Protocol(error)) => {
                (record.status, record.detail) =
                    (if self.is_sent { "error" } else { "invalid" }.into(), Some(error.to_string()));
            }
            Err(Stop::Outdated) => record.status = "cancelled".into(),
        }
        let record = self.complete(record);
        self.marks.iter_mut().for_each(|mark| mark.at = record.at);
        self.hub.telemetry.end(&self.snapshot, &record, self.span.take());
        Some((record, std::mem::take(&mut self.marks)))
    }

    /// Commits the record. If that fails, the answer is withheld.
    pub async fn record(mut self, answer: Result<Object, Stop>) -> Result<Object, Stop> {
        let Some((record, marks)) = self.close(answer.as_ref()) else { return answer };
        match self.hub.state.store.record(record, marks).await {
            Ok(()) => answer,
            Err(error) if self.is_sent => Err(unrecorded(&error)),
            Err(error) => Err(error.into()),
        }
    }
}

pub(super) fn unrecorded(error: &kanmon_store::Error) -> Stop {
    let text = format!(
        "The call reached its server and may have taken effect, but kanmon withholds the result because {error}."
    );
    Stop::failed("unknown", text)
}

impl Drop for Trail {
    fn drop(&mut self) {
        let text = if self.is_sent {
            "the caller gave up after it was sent, so it may have taken effect"
        } else {
            "the caller gave up before it was sent"
        };
        if self.record.is_some()
            && let Some((record, marks)) = self.close(Err(&Stop::failed("cancelled", text.to_owned())))
        {
            drop(self.hub.state.store.record(record, marks));
        }
    }
}
