//! Servers at a URL: Streamable HTTP, and HTTP+SSE.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri, header};
use kanmon_wire::{Frame, MAX_MESSAGE_BYTES, RpcError, Strictness};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use url::Url;

use super::{
    Error, Options,
    events::Events,
    link::{Carrier, Link},
};
use crate::{
    AbortOnDrop, headers,
    notifier::OUTLET_CAPACITY,
    sse,
    web::{self, Origin, ResponseBody},
};

const MAX_ATTEMPTS: usize = 4;
const EVENT_STREAM: &str = "text/event-stream";

/// Where a server is, and how to be let in.
#[derive(Clone)]
pub struct Remote {
    /// Its endpoint.
    pub url: Url,
    /// Sent with every request.
    pub headers: HeaderMap,
    /// Which transport it speaks; found out if `None`.
    pub transport: Option<Transport>,
    /// Supplies credentials that change.
    pub authorizer: Option<Arc<dyn Authorizer>>,
}

impl From<Url> for Remote {
    fn from(url: Url) -> Self {
        Self { url, headers: HeaderMap::new(), transport: None, authorizer: None }
    }
}

/// The two transports over HTTP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// Streamable HTTP.
    Streamable,
    /// The HTTP+SSE transport of 2024-11-05.
    Sse,
}

/// A 401 or 403 response.
#[derive(Clone, Debug)]
pub struct Challenge {
    /// Which of the two.
    pub status: StatusCode,
    /// Its headers, `WWW-Authenticate` among them.
    pub headers: HeaderMap,
    /// The `Authorization` header that was refused.
    pub refused: Option<HeaderValue>,
}

/// Supplies the `Authorization` header. Errors are shown to the user.
pub trait Authorizer: Send + Sync + 'static {
    /// The header for the next request, if there is one yet.
    fn authorization(&self) -> BoxFuture<'_, Result<Option<HeaderValue>, String>>;

    /// Gets better credentials; the request is then sent again, three times at most.
    fn answer(&self, challenge: Challenge) -> BoxFuture<'_, Result<(), String>>;
}

pub(super) struct Http {
    remote: Remote,
    origin: Origin,
    target: Mutex<Target>,
}

struct Target {
    path: Uri,
    /// The headers of every request, with those of an older server's session once it has begun.
    headers: HeaderMap,
}

impl Http {
    pub(super) fn new(mut remote: Remote) -> Result<Box<Self>, Error> {
        let headers = &mut remote.headers;
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.entry(header::USER_AGENT).or_insert(web::USER_AGENT);
        let target = Mutex::new(Target { path: web::path_of(&remote.url)?, headers: headers.clone() });
        Ok(Box::new(Self { origin: Origin::new(&remote.url, None)?, remote, target }))
    }

    /// The headers to which a 2026-07-28 request adds its own.
    pub(super) fn base_headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::with_capacity(self.remote.headers.len() + 5);
        for (name, value) in &self.remote.headers {
            headers.append(name, value.clone());
        }
        headers
    }

    pub(super) fn has_authorizer(&self) -> bool {
        self.remote.authorizer.is_some()
    }

    pub(super) fn forget_session(&self) {
        self.target.lock().headers = self.remote.headers.clone();
    }

    pub(super) fn set_revision(&self, date: &'static str) {
        self.target.lock().headers.insert(&headers::REVISION, HeaderValue::from_static(date));
    }

    pub(super) async fn end_session(&self) {
        if self.target.lock().headers.contains_key(&headers::SESSION) {
            let _server_left = self.send(Method::DELETE, None, Bytes::new()).await;
        }
    }

    pub(super) async fn notify(&self, message: Bytes) -> Result<(), Error> {
        let response = self.send(Method::POST, None, message).await?;
        if !response.status().is_success() {
            return Err(failure(response, false).await);
        }
        let _body_is_of_no_interest = response.into_body().bytes(4096).await;
        Ok(())
    }

    /// Sends with `headers`, or else with the session's. Deals with challenges, and with redirects
    /// that stay on the origin: credentials go nowhere else.
    async fn send(
        &self,
        method: Method,
        headers: Option<HeaderMap>,
        body: Bytes,
    ) -> Result<Response<ResponseBody>, Error> {
        for attempt in 1.. {
            let mut request = Request::new(body.clone());
            *request.method_mut() = method.clone();
            (*request.uri_mut(), *request.headers_mut()) = {
                let target = self.target.lock();
                (target.path.clone(), headers.as_ref().unwrap_or(&target.headers).clone())
            };
            let authorization = match &self.remote.authorizer {
                Some(authorizer) => authorizer.authorization().await.map_err(Error::Unauthorized)?,
                None => None,
            };
            if let Some(value) = &authorization {
                request.headers_mut().insert(header::AUTHORIZATION, value.clone());
            }
            let response = self.origin.send(request).await?;
            match (response.status(), &self.remote.authorizer) {
                (status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN), Some(authorizer))
                    if attempt < MAX_ATTEMPTS =>
                {
                    let challenge = Challenge {
                        status,
                        headers: response.into_parts().0.headers,
                        refused: authorization,
                    };
                    authorizer.answer(challenge).await.map_err(Error::Unauthorized)?;
                }
                (StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT, _)
                    if attempt < MAX_ATTEMPTS =>
                {
                    self.move_to(
                        response.headers().get(header::LOCATION).map_or(&[], HeaderValue::as_bytes),
                    )?;
                }
                _ => return Ok(response),
            }
        }
        unreachable!("the last attempt returns its response")
    }

    fn move_to(&self, location: &[u8]) -> Result<(), Error> {
        let url = str::from_utf8(location).ok().and_then(|location| self.remote.url.join(location).ok());
        let url = url.ok_or_else(|| Error::NotSent("it points to an address that is no URL".to_owned()))?;
        if url.origin() != self.remote.url.origin() {
            let origin = url.origin().ascii_serialization();
            return Err(Error::NotSent(format!(
                "it points to {origin}; configure that address if you trust it"
            )));
        }
        self.target.lock().path = web::path_of(&url)?;
        Ok(())
    }

    async fn open_stream(&self, parser: sse::Parser) -> Result<Events, Error> {
        let mut headers = self.target.lock().headers.clone();
        headers.remove(header::CONTENT_TYPE);
        headers.insert(header::ACCEPT, HeaderValue::from_static(EVENT_STREAM));
        let last = parser.last_id.clone().and_then(|id| HeaderValue::from_maybe_shared(id).ok());
        headers.extend(last.map(|id| (headers::LAST_EVENT_ID.clone(), id)));
        let response = self.send(Method::GET, Some(headers), Bytes::new()).await?;
        if !response.status().is_success() || !web::has_content_type(response.headers(), EVENT_STREAM) {
            return Err(failure(response, false).await);
        }
        Ok(Events { body: response.into_body(), parser })
    }
}

/// The error that a response without a result stands for.
async fn failure(response: Response<ResponseBody>, has_session: bool) -> Error {
    let status = response.status();
    let bytes = response.into_body().bytes(1 << 20).await.unwrap_or_default();
    let body: String = String::from_utf8_lossy(&bytes).chars().take(300).collect();
    // Many servers answer an unknown session with 400, though the specification says 404.
    let blames_session = status == StatusCode::BAD_REQUEST && body.to_lowercase().contains("session");
    match (status, Frame::parse(bytes, Strictness::Lenient)) {
        (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => {
            Error::Unauthorized(format!("it refused the credentials with HTTP {status}: {body}"))
        }
        _ if has_session && (status == StatusCode::NOT_FOUND || blames_session) => Error::SessionEnded,
        (_, Ok(Frame::Response { outcome: Err(error), .. }))
            if status.is_client_error() || error.code != RpcError::INTERNAL =>
        {
            error.into()
        }
        _ => Error::Status { status, body },
    }
}

/// Posts request `id` and returns its response. What comes before that goes to the link.
pub(super) async fn request(
    link: Arc<Link>,
    id: u64,
    message: Bytes,
    headers: Option<HeaderMap>,
) -> Result<Frame, Error> {
    let http = link.http().expect("only an HTTP link posts requests");
    let is_older = headers.is_none();
    let has_session = is_older && http.target.lock().headers.contains_key(&headers::SESSION);
    let response = http.send(Method::POST, headers, message).await?;
    if !response.status().is_success() {
        return Err(Box::pin(failure(response, has_session)).await);
    }
    if let Some(session) = response.headers().get(&headers::SESSION).filter(|_| is_older && !has_session) {
        http.target.lock().headers.insert(&headers::SESSION, session.clone());
    }
    if web::has_content_type(response.headers(), EVENT_STREAM) {
        let events = Events { body: response.into_body(), parser: sse::Parser::default() };
        return Box::pin(read_stream(&link, http, id, events, is_older)).await;
    }
    let body = response
        .into_body()
        .bytes(MAX_MESSAGE_BYTES)
        .await
        .map_err(|error| Error::Lost(error.to_string()))?;
    link.parse(body)
        .filter(|frame| answers(frame, id))
        .ok_or_else(|| Error::Lost("its answer is no MCP response".to_owned()))
}

fn answers(frame: &Frame, request: u64) -> bool {
    matches!(frame, Frame::Response { id, .. } if id.as_u64() == Some(request) || id.is_null())
}

async fn read_stream(
    link: &Arc<Link>,
    http: &Http,
    id: u64,
    mut events: Events,
    resumes: bool,
) -> Result<Frame, Error> {
    loop {
        match events.next_frame(link).await? {
            Some(frame) if answers(&frame, id) => {
                // The connection can serve again only after the stream's end, which is about to come.
                tokio::spawn(tokio::time::timeout(Duration::from_secs(1), events.body.bytes(4096)));
                return Ok(frame);
            }
            Some(frame) => link.receive(frame, Some(id)),
            None if resumes && events.parser.last_id.is_some() => {
                events.pause().await;
                let resumed = http.open_stream(events.parser.resumed()).await;
                events = resumed
                    .map_err(|error| Error::Lost(format!("its stream broke and was not resumed: {error}")))?;
            }
            None => return Err(Error::Lost("its stream ended before the answer".to_owned())),
        }
    }
}

/// Reads an older server's stream of messages outside requests, for as long as it offers one.
pub(super) async fn follow_stream(link: Arc<Link>, is_open: oneshot::Sender<()>) {
    let Some(http) = link.http() else { return };
    let (mut parser, mut is_open) = (sse::Parser::default(), Some(is_open));
    loop {
        let opened = http.open_stream(parser.resumed()).await;
        is_open.take();
        match opened {
            Ok(mut events) => {
                while let Ok(Some(frame)) = events.next_frame(&link).await {
                    link.receive(frame, None);
                }
                events.pause().await;
                parser = events.parser;
            }
            Err(Error::NotSent(_) | Error::Lost(_)) => tokio::time::sleep(Duration::from_secs(5)).await,
            Err(_) if parser.last_id.take().is_some() => {}
            Err(_) => return,
        }
    }
}

/// Connects by HTTP+SSE. The connection lasts as long as the returned task.
pub(super) async fn connect_sse(remote: Remote, options: Options) -> Result<(Arc<Link>, AbortOnDrop), Error> {
    let http = Http::new(remote)?;
    let mut events = http.open_stream(sse::Parser::default()).await?;
    let endpoint = events.next().await?.filter(|event| event.name == "endpoint");
    http.move_to(
        &endpoint.ok_or_else(|| Error::NotSent("its event stream names no endpoint".to_owned()))?.data,
    )?;

    let (outlet, mut messages) = mpsc::channel(OUTLET_CAPACITY);
    let link = Link::new(Carrier::Duplex(outlet), options);
    let served = link.clone();
    let work = AbortOnDrop::spawn(async move {
        let read = async {
            while let Some(frame) = events.next_frame(&served).await? {
                served.receive(frame, None);
            }
            Ok::<_, Error>(())
        };
        let write = async {
            while let Some(message) = messages.recv().await {
                http.notify(message).await?;
            }
            Ok(())
        };
        let ended = tokio::select! { ended = read => ended, ended = write => ended };
        served
            .board
            .end(ended.err().map_or_else(|| "its event stream ended".to_owned(), |error| error.to_string()));
    });
    Ok((link, work))
}
