//! Sends a permitted call to its server, once.

use std::time::Duration;

use kanmon_gate::Permit;
use kanmon_mcp::client::{self, Connection, Error};
use kanmon_wire::{Json, Object, RpcError, Text};

use super::{Call, Manner, Route, Stop, Trail, filter, rounds::Position};

/// All that goes to the server beside the permitted params.
pub(super) struct Outgoing<'a> {
    pub(super) route: &'a Route,
    pub(super) call: client::Call,
    /// Where an earlier round left off.
    pub(super) position: Option<Position>,
    pub(super) responses: Option<Json>,
    /// Whether a task of the server's is handed to the caller, in place of being waited for.
    pub(super) detaches: bool,
}

pub(super) enum Reply {
    Complete(Object),
    Error(RpcError),
    /// An `input_required` result, without the server's state.
    Input(Object, Position),
    /// The server has made a task of the call.
    Task(Position),
}

impl Call<'_> {
    pub(super) fn outgoing(&self) -> Outgoing<'_> {
        let request = self.request;
        let mut meta = request.meta.clone();
        meta.retain(|key, _| !key.starts_with("kanmon/") || key == super::IDEMPOTENCY_KEY);
        if self.route.server.source.is_builtin {
            meta.set(kanmon_analyst::PRINCIPAL_KEY, request.caller.name.as_str());
        }
        let mut notifier = request.notifier.clone();
        if notifier.wants_progress() || notifier.log_level().is_some() {
            notifier = notifier.filtered(self.route.notice_filter());
        }
        let (method, capabilities) = (request.method.clone(), request.capabilities.clone());
        Outgoing {
            route: &self.route,
            call: client::Call {
                method,
                params: Object::new(),
                meta,
                capabilities,
                notifier,
                owner: request.caller.owner(),
            },
            position: self.round.position(),
            responses: self.round.responses.clone(),
            detaches: matches!(self.manner, Manner::Direct),
        }
    }
}

/// A call that may have run is never sent again: its failure has the status `unknown`.
pub(super) async fn dispatch(
    outgoing: Outgoing<'_>,
    permit: Permit,
    trail: &mut Trail,
) -> Result<Reply, Stop> {
    let Outgoing { route, mut call, position, responses, detaches } = outgoing;
    // The client does the sampling; what passed the gate is only the server's leave to ask for it.
    if call.method == "sampling/createMessage" {
        return Ok(Reply::Complete(Object::new()));
    }
    // Now, since its progress and its logs reach the agent even if no result does.
    filter::mark_read(route, trail);
    trail.span.iter_mut().for_each(|span| span.dispatching(&mut call.meta));
    let was_sent = std::mem::replace(&mut trail.is_sent, true) || position.is_some();
    let reply = match position {
        Some(Position::Task(id)) => Box::pin(follow_task(route, call, id, responses)).await,
        position => {
            let for_task = (!detaches).then(|| call.clone());
            call.params = permit.into_params();
            responses.into_iter().for_each(|responses| call.params.set("inputResponses", responses));
            if let Some(Position::Round(Some(state))) = position {
                call.params.set("requestState", state);
            }
            match (send(route, call).await.map(classify), for_task) {
                (Ok(Reply::Task(Position::Task(id))), Some(call)) => {
                    Box::pin(follow_task(route, call, id, None)).await
                }
                (reply, _) => reply,
            }
        }
    };
    let reply = reply.and_then(|reply| match reply {
        // The server itself cannot tell whether what it did has taken effect.
        Reply::Complete(result)
            if result.flag("isError")
                && result
                    .object("_meta")
                    .str("kanmon/outcome")
                    .is_some_and(|outcome| outcome == "unknown") =>
        {
            Err(Error::Lost(first_text(&result).unwrap_or_default()))
        }
        reply => Ok(reply),
    });
    reply.or_else(|error| {
        let (target, why) = (&route.item.target, route.clean_text(&error.to_string()));
        match error {
            Error::Rpc(error) => Ok(Reply::Error(error)),
            error if error.may_have_run() || was_sent => {
                let advice = if target.class.read {
                    "It is safe to try again"
                } else {
                    "The call may have taken effect, so check before you repeat it"
                };
                Err(Stop::failed(
                    "unknown",
                    format!(
                        "The server {} gave no answer to {}: {why}. {advice}.",
                        target.server, target.name
                    ),
                ))
            }
            _ => {
                trail.is_sent = false;
                route.instance.doubt();
                Err(Stop::failed(
                    "unavailable",
                    format!("The server {} is not available: {why}. Nothing ran.", target.server),
                ))
            }
        }
    })
}

pub(super) async fn send(route: &Route, call: client::Call) -> Result<Object, Error> {
    let limit = route.server.source.timeout;
    let late = |_| Err(Error::Lost(format!("it timed out after {}", kanmon_gate::Span(limit))));
    tokio::time::timeout(limit, route.connection.round(call)).await.unwrap_or_else(late)
}

pub(super) fn first_text(result: &Object) -> Option<String> {
    result.get("content")?.elements()?.first()?.get("text")?.read().ok()
}

fn classify(mut result: Object) -> Reply {
    match result.str("resultType").as_deref() {
        Some("input_required") => {
            let state = result.remove("requestState");
            Reply::Input(result, Position::Round(state))
        }
        Some("task") => Reply::Task(Position::Task(result.remove("taskId").unwrap_or(Json::NULL))),
        _ => Reply::Complete(result),
    }
}

/// Cancels a server's task unless it is disarmed.
struct CancelOnDrop(Option<(Connection, client::Call)>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if let (Some((connection, cancel)), Ok(runtime)) =
            (self.0.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(tokio::time::timeout(Duration::from_secs(10), async move {
                connection.round(cancel).await
            }));
        }
    }
}

/// Polls a server's task until it ends or needs input. The time-out applies to each poll.
async fn follow_task(
    route: &Route,
    call: client::Call,
    id: Json,
    responses: Option<Json>,
) -> Result<Reply, Error> {
    let about = |method| client::Call {
        method: Text::from_static(method),
        params: Object::new().with("taskId", id.clone()),
        ..call.clone()
    };
    let lost =
        |error: Error| if matches!(error, Error::Rpc(_)) { error } else { Error::Lost(error.to_string()) };
    let mut guard = CancelOnDrop(Some((route.connection.clone(), about("tasks/cancel"))));
    let answered = responses.as_ref().and_then(Json::members).unwrap_or_default();
    if let Some(responses) = responses {
        let mut update = about("tasks/update");
        update.params.set("inputResponses", responses);
        send(route, update).await.map_err(lost)?;
    }
    let mut pause = Duration::from_millis(10);
    loop {
        let task = send(route, about("tasks/get")).await.map_err(lost)?;
        let mut wanted = task.object("inputRequests");
        wanted.retain(|key, _| answered.get(key).is_none());
        let reply = match task.str("status").as_deref() {
            Some("completed") => Reply::Complete(task.object("result")),
            Some("input_required") if !wanted.is_empty() => Reply::Input(
                Object::new().with("resultType", "input_required").with("inputRequests", wanted),
                Position::Task(id.clone()),
            ),
            Some("working" | "input_required") => {
                tokio::time::sleep(pause).await;
                let suggested =
                    task.get("pollIntervalMs").and_then(Json::as_u64).unwrap_or(1000).clamp(50, 30_000);
                pause = (pause * 3 / 2).min(Duration::from_millis(suggested));
                continue;
            }
            _ => Reply::Error(
                task.get("error")
                    .and_then(|error| error.read().ok())
                    .unwrap_or_else(|| RpcError::internal("The server cancelled its task")),
            ),
        };
        guard.0 = None;
        return Ok(reply);
    }
}
