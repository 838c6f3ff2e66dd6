//! The edge for clients of 2026-07-28.

use futures_util::{
    Stream, StreamExt,
    stream::{self, SelectAll},
};
use kanmon_wire::{Capabilities, Frame, Json, Object, Revision, RpcError, meta};

use super::Incoming;
use crate::{Notifier, Outcome, Request, Service, Topic, notifier::Outlet};

pub(super) const LISTEN: &str = "subscriptions/listen";
pub(super) const MAX_SUBSCRIPTIONS: usize = 1000;

/// Whether anything may be sent before the answer.
pub(super) fn may_stream(incoming: &Incoming) -> bool {
    incoming.method == LISTEN
        || incoming.meta.get(meta::PROGRESS_TOKEN).is_some()
        || incoming.meta.get(meta::LOG_LEVEL).is_some()
}

/// Checks what every request must carry.
pub(super) fn admit<C>(
    caller: C,
    incoming: Incoming,
    outlet: Option<Outlet>,
) -> Result<Request<C>, RpcError> {
    let Incoming { method, params, meta: mut rest, .. } = incoming;
    let missing = |key| {
        RpcError::invalid_params(format!(
            "params._meta needs {key:?}; clients before 2026-07-28 send initialize first"
        ))
    };
    let revision =
        rest.remove(meta::REVISION).and_then(|date| date.to_text()).ok_or_else(|| missing(meta::REVISION))?;
    if revision != Revision::CURRENT.as_str() {
        return Err(RpcError::unsupported_revision(&revision));
    }
    let capabilities = rest.remove(meta::CLIENT_CAPABILITIES).filter(Json::is_object);
    let capabilities = Capabilities::new(capabilities.ok_or_else(|| missing(meta::CLIENT_CAPABILITIES))?);
    let log_level = rest.remove(meta::LOG_LEVEL).map(|level| level.read()).transpose();
    let log_level = log_level.map_err(|error| RpcError::invalid_params(format!("Bad log level: {error}")))?;
    Ok(Request {
        caller,
        method,
        params,
        capabilities,
        client: rest.remove(meta::CLIENT_INFO),
        revision: Revision::CURRENT,
        needs_task: false,
        notifier: Notifier::new(outlet, rest.remove(meta::PROGRESS_TOKEN), log_level),
        meta: rest,
    })
}

pub(super) async fn answer<S: Service>(service: &S, id: &Json, request: Request<S::Caller>) -> Outcome {
    let is_cacheable = matches!(
        &*request.method,
        "server/discover"
            | "tools/list"
            | "prompts/list"
            | "resources/list"
            | "resources/templates/list"
            | "resources/read"
    );
    let mut result = match &*request.method {
        "server/discover" => discover(service, &request.caller),
        LISTEN => Box::pin(listen(service, id, request)).await?,
        "initialize"
        | "ping"
        | "logging/setLevel"
        | "resources/subscribe"
        | "resources/unsubscribe"
        | "tasks/result"
        | "tasks/list" => return Err(RpcError::method_not_found(&request.method)),
        _ => super::call(service, request).await?,
    };
    result.set_default("resultType", Json::COMPLETE);
    if is_cacheable && result.get("resultType") == Some(&Json::COMPLETE) {
        result.set_default("ttlMs", 0);
        result.set_default("cacheScope", "private");
    }
    Ok(result)
}

fn discover<S: Service>(service: &S, caller: &S::Caller) -> Object {
    let description = service.describe(caller);
    let mut result = Object::new()
        .with("supportedVersions", Json::of(&Revision::ALL.map(Revision::as_str)))
        .with("capabilities", description.capabilities);
    if let Some(instructions) = &description.instructions {
        result.set("instructions", instructions.as_str());
    }
    result.set_meta(meta::SERVER_INFO, description.info);
    result
}

/// For a connection that has other messages to carry too.
async fn listen<S: Service>(service: &S, id: &Json, request: Request<S::Caller>) -> Outcome {
    let outlet = request.notifier.outlet.clone().expect("a listen request has a way back");
    let mut frames = subscribe(service, id, request).await?;
    loop {
        match frames.next().await.expect("the last frame is the response") {
            Frame::Response { outcome, .. } => return outcome,
            notification if outlet.send(notification.encode()).await.is_ok() => {}
            _ => return Err(RpcError::internal("The client left")),
        }
    }
}

/// The acknowledgement of a listen request, each change, and then the response. There may be many such
/// streams, and for long, so it keeps nothing of the request.
pub(super) async fn subscribe<S: Service>(
    service: &S,
    id: &Json,
    request: Request<S::Caller>,
) -> Result<impl Stream<Item = Frame> + Unpin + use<S>, RpcError> {
    let filter = request.params.object("notifications");
    let resource_key = Topic::Resource(String::new()).filter_key();
    let uris: Vec<String> = filter.get(resource_key).and_then(|uris| uris.read().ok()).unwrap_or_default();
    if uris.len() > MAX_SUBSCRIPTIONS {
        return Err(RpcError::invalid_params(format!(
            "Listen to at most {MAX_SUBSCRIPTIONS} resources at a time"
        )));
    }
    let offered = service.describe(&request.caller).capabilities;
    let lists = Topic::LISTS.into_iter().filter(|topic| filter.flag(topic.filter_key()));
    let (mut changes, mut granted, mut granted_uris) = (SelectAll::new(), Object::new(), Vec::new());
    for topic in lists.chain(uris.into_iter().map(Topic::Resource)).filter(|topic| topic.is_offered(&offered))
    {
        // What cannot be watched is left out of the acknowledgement.
        let Ok(watch) = service.watch(&request.caller, topic.clone()).await else { continue };
        changes.push(watch);
        match topic {
            Topic::Resource(uri) => granted_uris.push(uri),
            list => granted.set(list.filter_key(), Json::TRUE),
        }
    }
    if !granted_uris.is_empty() {
        granted.set(resource_key, Json::of(&granted_uris));
    }

    let id = id.detached();
    let acknowledgement =
        ("notifications/subscriptions/acknowledged", Object::new().with("notifications", granted));
    let news =
        stream::iter([acknowledgement]).chain(changes.map(|change| (change.method(), change.params())));
    Ok(news.map(Some).chain(stream::iter([None])).map(move |news| {
        let tagged =
            |params: Object| params.with("_meta", Object::new().with(meta::SUBSCRIPTION_ID, id.clone()));
        match news {
            Some((method, params)) => Frame::notification(method, tagged(params)),
            None => Frame::Response {
                id: id.clone(),
                outcome: Ok(tagged(Object::new().with("resultType", Json::COMPLETE))),
            },
        }
    }))
}
