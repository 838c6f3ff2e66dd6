//! JSON-RPC messages.

use bytes::Bytes;

use crate::{
    Json, JsonError, Object, RpcError, Strictness, Text,
    json::scan_on_one_line,
    scanner::{Scanned, Scanner},
    strings::write_string,
};

/// One JSON-RPC message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    /// A message that expects a response.
    Request {
        /// A string or a number, exactly as it was sent.
        id: Json,
        /// What is asked.
        method: Text,
        /// Empty if there were none.
        params: Object,
    },
    /// A message that expects no response.
    Notification {
        /// What is told.
        method: Text,
        /// Empty if there were none.
        params: Object,
    },
    /// The answer to a request.
    Response {
        /// The request's id; `null` if that could not be read.
        id: Json,
        /// The result or the error.
        outcome: Result<Object, RpcError>,
    },
}

/// A message that was refused, with its id if that could be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{error}")]
pub struct Malformed {
    /// `null` if unknown.
    pub id: Json,
    /// What to answer.
    pub error: RpcError,
}

#[derive(Default)]
struct Envelope {
    is_version_2: bool,
    id: Option<Json>,
    method: Option<Json>,
    params: Option<Object>,
    params_are_no_object: bool,
    result: Option<Object>,
    error: Option<Json>,
}

impl Frame {
    /// Reads one message in a single pass.
    pub fn parse(bytes: Bytes, strictness: Strictness) -> Result<Self, Malformed> {
        let mut envelope = Envelope::default();
        let scanned = scan_on_one_line(bytes, strictness, |text, scanner| envelope.scan(text, scanner));
        let frame = match scanned {
            Ok(()) => envelope.take_frame().map_err(RpcError::invalid_request),
            Err(error @ (JsonError::Encoding | JsonError::Syntax { .. })) => {
                Err(RpcError::new(RpcError::PARSE, format!("Parse error: {error}")))
            }
            Err(error) => Err(RpcError::invalid_request(format!("Invalid request: {error}"))),
        };
        frame.map_err(|error| Malformed { id: envelope.id.filter(is_id).unwrap_or(Json::NULL), error })
    }

    /// A notification.
    pub fn notification(method: &'static str, params: Object) -> Self {
        Self::Notification { method: Text::from_static(method), params }
    }

    /// The notification that cancels our request `id`.
    pub fn cancellation(id: u64) -> Self {
        Self::notification("notifications/cancelled", Object::new().with("requestId", id))
    }

    /// An error response.
    pub fn error(id: Json, error: RpcError) -> Self {
        Self::Response { id, outcome: Err(error) }
    }

    /// The message on one line, without a line break.
    pub fn encode(&self) -> Bytes {
        let error;
        let (id, method, key, body) = match self {
            Self::Request { id, method, params } => (Some(id), Some(method), r#","params":"#, params),
            Self::Notification { method, params } => (None, Some(method), r#","params":"#, params),
            Self::Response { id, outcome: Ok(result) } => (Some(id), None, r#","result":"#, result),
            Self::Response { id, outcome: Err(failure) } => {
                error = Object::of(failure);
                (Some(id).filter(|id| !id.is_null()), None, r#","error":"#, &error)
            }
        };
        let mut out = String::with_capacity(body.text_len() + 128);
        out.push_str(r#"{"jsonrpc":"2.0""#);
        if let Some(id) = id {
            out.push_str(r#","id":"#);
            out.push_str(id.text());
        }
        if let Some(method) = method {
            out.push_str(r#","method":"#);
            write_string(&mut out, method);
        }
        out.push_str(key);
        body.write(&mut out);
        out.push('}');
        out.into()
    }
}

impl From<Malformed> for Frame {
    fn from(malformed: Malformed) -> Self {
        Self::error(malformed.id, malformed.error)
    }
}

fn is_id(id: &Json) -> bool {
    id.text().starts_with(|first: char| first == '"' || first == '-' || first.is_ascii_digit())
}

impl Envelope {
    fn scan(&mut self, text: &Text, scanner: &mut Scanner) -> Scanned<()> {
        // Other JSON is an invalid request, not a parse error.
        if scanner.peek() != Some(b'{') {
            return scanner.value().map(drop);
        }
        scanner.members(|scanner, key| {
            let is_object = scanner.peek() == Some(b'{');
            let raw = |scanner: &mut Scanner| scanner.value().map(|value| Some(Json(text.slice_ref(value))));
            match &**key {
                "jsonrpc" => self.is_version_2 = scanner.value()? == r#""2.0""#,
                "id" => self.id = raw(scanner)?,
                "method" => self.method = raw(scanner)?,
                "params" if is_object => self.params = Some(Object::scan(text, scanner)?),
                "params" => self.params_are_no_object = scanner.value()? != "null",
                "result" if is_object => self.result = Some(Object::scan(text, scanner)?),
                "error" if is_object => self.error = raw(scanner)?,
                _ => drop(scanner.value()?),
            }
            Ok(())
        })
    }

    /// Leaves the id in place on failure.
    fn take_frame(&mut self) -> Result<Frame, &'static str> {
        if !self.is_version_2 {
            return Err(r#"A message needs "jsonrpc": "2.0""#);
        }
        let Some(method) = &self.method else {
            let outcome = match (self.result.take(), &self.error) {
                (Some(result), None) => Ok(result),
                (None, Some(error)) => Err(error.read().map_err(|_| "An error needs a whole-number code")?),
                _ => return Err("A message needs a method, or else one result object or one error object"),
            };
            return Ok(Frame::Response { id: self.id.take().unwrap_or(Json::NULL), outcome });
        };
        let method = method.to_text().ok_or("The method must be a string")?;
        if self.params_are_no_object {
            return Err("The params must be an object");
        }
        let params = self.params.take().unwrap_or_default();
        match self.id.take() {
            None => Ok(Frame::Notification { method, params }),
            Some(id) if is_id(&id) => Ok(Frame::Request { id, method, params }),
            Some(_) => Err("The id must be a string or a number"),
        }
    }
}
