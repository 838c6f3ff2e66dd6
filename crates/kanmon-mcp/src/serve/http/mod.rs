//! Streamable HTTP for every revision, and the HTTP+SSE transport of 2024-11-05.

mod answer;
mod body;
mod guard;
mod listener;
mod replay;
mod sessions;
mod two_way;

use std::sync::Arc;

pub use body::{Body, error_response, event_stream, json_response, read_body};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
pub use guard::OriginGuard;
use http::{HeaderMap, Method, Request, Response, StatusCode, header};
use kanmon_wire::{Frame, Json, Revision, RpcError, Strictness};
pub use listener::{accept, serve_connection};
use tokio::sync::mpsc;

use self::sessions::{Entry, Sessions};
use super::{
    Incoming, current,
    older::{self, Peer},
};
use crate::{Identity, Sealer, Service, headers, notifier::OUTLET_CAPACITY, sse};

/// The MCP endpoint of a service. Whoever mounts it checks the origin and the caller first.
pub struct Endpoint<S: Service> {
    service: Arc<S>,
    sessions: Sessions,
    two_way: two_way::Connections<S>,
}

/// A status and the JSON-RPC error that explains it.
type Refusal = (StatusCode, Frame);

fn refusal(status: StatusCode, id: Json, message: &str) -> Refusal {
    (status, Frame::error(id, RpcError::invalid_request(message)))
}

impl<S: Service> Endpoint<S> {
    /// Session ids are sealed with `sealer`: with a lasting key they survive a restart and work
    /// on every replica.
    pub fn new(service: Arc<S>, sealer: Sealer) -> Self {
        super::keep_freed_buffers();
        Self { service, sessions: Sessions::new(sealer), two_way: two_way::Connections::default() }
    }

    /// Answers one Streamable HTTP request from `caller`.
    pub async fn handle<B>(&self, request: Request<B>, caller: S::Caller) -> Response<Body>
    where
        B: http_body::Body<Data = Bytes>,
    {
        let (head, body) = request.into_parts();
        let answered = match head.method {
            Method::POST => match read_body(&head.headers, body).await {
                Ok(message) => self.post(head.headers, message, caller).await,
                Err(response) => return response,
            },
            Method::GET | Method::DELETE if head.headers.contains_key(&headers::SESSION) => {
                Box::pin(self.get_or_delete(&head.method, &head.headers, caller)).await
            }
            _ => {
                let mut response =
                    error_response(StatusCode::METHOD_NOT_ALLOWED, "Send MCP requests by POST");
                response.headers_mut().insert(header::ALLOW, header::HeaderValue::from_static("POST"));
                return response;
            }
        };
        answered.unwrap_or_else(|(status, frame)| json_response(status, frame.encode()))
    }

    async fn post(
        &self,
        headers: HeaderMap,
        message: Bytes,
        caller: S::Caller,
    ) -> Result<Response<Body>, Refusal> {
        if message.trim_ascii_start().starts_with(b"[") {
            return Box::pin(self.post_batch(&headers, &message, caller)).await;
        }
        let incoming = match Frame::parse(message, Strictness::Strict) {
            Ok(Frame::Request { id, method, params }) => Incoming::new(id, method, params),
            Ok(other) => {
                self.sessions.find(&headers, caller.key(), &Json::NULL)?.session.receive(other);
                return Ok(body::empty(StatusCode::ACCEPTED));
            }
            Err(malformed) => return Err((StatusCode::BAD_REQUEST, malformed.into())),
        };
        let is_current =
            headers.get(&headers::REVISION).is_some_and(|date| date == Revision::CURRENT.as_str());
        if incoming.names_its_revision() || (is_current && incoming.method != "initialize") {
            if self.service.newest_revision().has_sessions() {
                return Err(refusal(StatusCode::BAD_REQUEST, incoming.id, "Send initialize first"));
            }
            return self.post_current(headers, incoming, caller).await;
        }
        if incoming.method == "initialize" {
            let (terms, result) = older::negotiate(&*self.service, &caller, &incoming.params);
            let answer = Frame::Response { id: incoming.id, outcome: Ok(result) };
            let mut response = json_response(StatusCode::OK, answer.encode());
            response.headers_mut().insert(&headers::SESSION, self.sessions.begin(caller.key(), terms));
            return Ok(response);
        }
        let entry = self.sessions.find(&headers, caller.key(), &incoming.id)?;
        drop(headers);
        let (peer, messages) = self.peer(caller, &entry);
        let work = peer.respond(entry.terms(), incoming).boxed();
        Ok(answer::older(entry, work, messages).await)
    }

    async fn post_batch(
        &self,
        headers: &HeaderMap,
        batch: &Bytes,
        caller: S::Caller,
    ) -> Result<Response<Body>, Refusal> {
        let entry = self.sessions.find(headers, caller.key(), &Json::NULL)?;
        let terms = entry.terms();
        let members = older::batch_members(batch, Some(&terms)).unwrap_or(Ok(Vec::new()));
        let members = members.map_err(|error| (StatusCode::BAD_REQUEST, Frame::error(Json::NULL, error)))?;
        let (peer, messages) = self.peer(caller, &entry);
        Ok(answer::older(entry, peer.respond_to_batch(terms, members).boxed(), messages).await)
    }

    fn peer(&self, caller: S::Caller, entry: &Entry) -> (Peer<S>, answer::Way) {
        let (outlet, messages) = mpsc::channel(OUTLET_CAPACITY);
        let (service, session, audience) = (self.service.clone(), entry.session.clone(), Arc::new(()));
        (
            Peer { service, caller, session, outlet, audience: Some(Arc::downgrade(&audience)) },
            (messages, audience),
        )
    }

    /// Dropping the response cancels the request, as this revision wants.
    async fn post_current(
        &self,
        headers: HeaderMap,
        incoming: Incoming,
        caller: S::Caller,
    ) -> Result<Response<Body>, Refusal> {
        let id = incoming.id.clone();
        // A subscription is a stream of its own, and needs no queue.
        let is_subscription = incoming.method == current::LISTEN;
        let needs_queue = !is_subscription && current::may_stream(&incoming);
        let (outlet, messages) = needs_queue.then(|| mpsc::channel(OUTLET_CAPACITY)).unzip();
        let request = self
            .check_headers(&headers, &incoming, &caller)
            .and_then(|()| current::admit(caller, incoming, outlet));
        let request = request.map_err(|error| (StatusCode::BAD_REQUEST, Frame::error(id.clone(), error)))?;
        drop(headers);
        if is_subscription {
            return Ok(match Box::pin(current::subscribe(&*self.service, &id, request)).await {
                Ok(frames) => event_stream(frames.map(|frame| sse::message(None, &frame.encode()))),
                Err(error) => json_response(StatusCode::OK, Frame::error(id, error).encode()),
            });
        }
        let service = self.service.clone();
        let work = async move {
            let outcome = current::answer(&*service, &id, request).await;
            Frame::Response { id, outcome }
        };
        Ok(answer::current(work.boxed(), messages).await)
    }

    fn check_headers(
        &self,
        headers: &HeaderMap,
        incoming: &Incoming,
        caller: &S::Caller,
    ) -> Result<(), RpcError> {
        let Some(revision) = incoming.meta.str(kanmon_wire::meta::REVISION) else { return Ok(()) };
        headers::check(headers, &headers::REVISION, &revision)?;
        if revision != Revision::CURRENT.as_str() {
            return Ok(());
        }
        headers::check(headers, &headers::METHOD, &incoming.method)?;
        let name = headers::named_param(&incoming.method).and_then(|key| incoming.params.str(key));
        let Some(name) = name else { return Ok(()) };
        headers::check(headers, &headers::NAME, &name)?;
        let marked =
            (incoming.method == "tools/call").then(|| self.service.header_params(caller, &name)).flatten();
        marked
            .iter()
            .flat_map(|marked| marked.iter())
            .try_for_each(|param| param.check(headers, &incoming.params))
    }

    async fn get_or_delete(
        &self,
        method: &Method,
        headers: &HeaderMap,
        caller: S::Caller,
    ) -> Result<Response<Body>, Refusal> {
        let entry = self.sessions.find(headers, caller.key(), &Json::NULL)?;
        if method == Method::DELETE {
            self.sessions.end(headers);
            return Ok(body::empty(StatusCode::OK));
        }
        if let Some(last) = headers.get(&headers::LAST_EVENT_ID) {
            let events = last.to_str().ok().and_then(|last| entry.streams.resume(last));
            let gone = || {
                refusal(StatusCode::BAD_REQUEST, Json::NULL, "That stream has ended and cannot be resumed")
            };
            return events.map(event_stream).ok_or_else(gone);
        }
        let (outlet, messages) = mpsc::channel(OUTLET_CAPACITY);
        entry.session.attach(outlet);
        older::watch_lists(&*self.service, &caller, &entry.session).await;
        let events = answer::received(messages).map(|message| sse::message(None, &message));
        Ok(event_stream(futures_util::stream::iter([sse::KEEP_ALIVE]).chain(events)))
    }
}
