//! What a server implements, on raw messages.

use std::sync::Arc;

use kanmon_wire::{Capabilities, Json, Object, Revision, RpcError, Text, meta};
use serde_json::json;

use crate::{Notifier, Topic, Watch, headers::HeaderParam};

/// The result of a request, or its error. A result without `resultType` is complete.
pub type Outcome = Result<Object, RpcError>;

/// Whoever sends requests.
pub trait Identity: Clone + Send + Sync + 'static {
    /// Tells callers apart: a session is open only to the caller who began it.
    fn key(&self) -> &str;
}

/// For servers that do not tell callers apart.
impl Identity for () {
    fn key(&self) -> &str {
        ""
    }
}

/// What a server says of itself.
#[derive(Clone, Debug)]
pub struct Description {
    /// Its name and version.
    pub info: Json,
    /// Its capabilities, in the form of 2026-07-28.
    pub capabilities: Object,
    /// Guidance for the model.
    pub instructions: Option<String>,
    /// Whether any tool runs as a task on request, whatever its definition says.
    pub any_tool_runs_as_task: bool,
}

impl Description {
    /// The capabilities of a server that offers everything, and announces every change.
    pub fn all_capabilities() -> Object {
        Object::of(&json!({
            "tools": { "listChanged": true },
            "prompts": { "listChanged": true },
            "resources": { "listChanged": true, "subscribe": true },
            "completions": {},
            "logging": {},
            "extensions": { meta::TASKS: {} },
        }))
    }
}

/// A request in the form of 2026-07-28, whichever revision the client speaks.
#[derive(Clone)]
pub struct Request<Caller> {
    /// Who sent it.
    pub caller: Caller,
    /// What is asked.
    pub method: Text,
    /// The params, without `_meta`.
    pub params: Object,
    /// `_meta`, without the keys that have a field here.
    pub meta: Object,
    /// What the client can do for this request.
    pub capabilities: Capabilities,
    /// The client's own account of its name and version.
    pub client: Option<Json>,
    /// What the client speaks. Older clients wait on the line while they are asked for input.
    pub revision: Revision,
    /// The client asked for a task, and can read no other result.
    pub needs_task: bool,
    /// The way back for progress and log messages.
    pub notifier: Notifier,
}

/// An MCP server on raw messages, as a proxy needs it.
///
/// It answers in the form of 2026-07-28, `input_required` and tasks included. The handshake,
/// sessions and all else of older revisions stay in [`serve`](crate::serve).
pub trait Service: Send + Sync + 'static {
    /// Whoever sends requests.
    type Caller: Identity;

    /// The answer to `server/discover` and `initialize`.
    fn describe(&self, caller: &Self::Caller) -> Description;

    /// Answers one request. A cancelled request's future is dropped.
    fn call(&self, request: Request<Self::Caller>) -> impl Future<Output = Outcome> + Send;

    /// Subscribes `caller` to a topic that the capabilities offer.
    fn watch(
        &self,
        caller: &Self::Caller,
        topic: Topic,
    ) -> impl Future<Output = Result<Watch, RpcError>> + Send;

    /// The arguments of `tool` that an HTTP client must repeat in headers.
    fn header_params(&self, _caller: &Self::Caller, _tool: &str) -> Option<Arc<[HeaderParam]>> {
        None
    }

    /// With an older revision, the service is served as if nothing newer existed.
    fn newest_revision(&self) -> Revision {
        Revision::CURRENT
    }
}
