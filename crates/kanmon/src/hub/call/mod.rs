//! The life of a call. Every route to a server leads through [`call`].

mod dispatch;
mod filter;
mod hold;
mod notices;
mod resolve;
mod rounds;
mod run;
mod secrets;
mod stop;
mod trail;

use std::sync::Arc;

pub use filter::clean;
use kanmon_gate::{Cause, Facts, Millis, Ruling, Verdict};
use kanmon_mcp::{Notifier, Outcome, Request};
use kanmon_store::Tx;
use kanmon_wire::{Capabilities, Json, Object, Revision, Text};
pub use resolve::{Route, resolve};
pub use run::Stored;
use serde_json::Value;
pub use stop::Stop;
pub use trail::Trail;

use self::rounds::Round;
use super::{Caller, Hub, tasks};
use crate::decide::Grant;

/// Makes a call one with all others that have the same key.
const IDEMPOTENCY_KEY: &str = "kanmon/idempotencyKey";

/// Who waits for the answer.
#[derive(Clone, Debug)]
pub enum Manner {
    /// A client, which must hear something soon.
    Direct,
    /// One of the hub's tasks, which waits as long as it takes.
    Task { id: String, created: Millis, approval: Option<String> },
    /// A server in the middle of a call, which waits as long as that call may take.
    Server,
}

/// A call that has been resolved and validated.
struct Call<'a> {
    hub: &'a Arc<Hub>,
    request: &'a Request<Caller>,
    manner: &'a Manner,
    route: Route,
    round: Round,
}

/// A request that the hub makes of itself on behalf of `caller`.
pub fn request(caller: Caller, method: &'static str, params: Object) -> Request<Caller> {
    Request {
        caller,
        method: Text::from_static(method),
        params,
        meta: Object::new(),
        capabilities: Capabilities::default(),
        client: None,
        revision: Revision::CURRENT,
        needs_task: false,
        notifier: Notifier::default(),
    }
}

/// Takes the request of an authenticated caller from end to end. Whatever comes of it, no answer
/// leaves before its record is committed.
pub async fn call(hub: &Arc<Hub>, request: Request<Caller>, manner: Manner) -> Outcome {
    let mut trail = match Trail::begin(hub, &request, &manner) {
        Ok(trail) => trail,
        Err(stop) => return stop.into_outcome(&request.method),
    };
    let answer = loop {
        match pass(hub, &request, &manner, &mut trail).await {
            Err(Stop::Outdated) => {}
            answer => break answer,
        }
    };
    trail.record(answer).await.or_else(|stop| stop.into_outcome(&request.method))
}

async fn pass(
    hub: &Arc<Hub>,
    request: &Request<Caller>,
    manner: &Manner,
    trail: &mut Trail,
) -> Result<Object, Stop> {
    // Resolve: which tool of which server, and is it as it was reviewed?
    let mut route = resolve(hub, request).await?;
    trail.aim(&route);
    let round = Round::open(hub, request, &route, trail)?;

    // Validate: nobody is asked about a call that cannot succeed.
    let args = validate(&route)?;

    // Decide.
    let (snapshot, item) = (route.snapshot.clone(), route.item.clone());
    let ruling = Ruling::new(snapshot.rules_for(&item), &item.target, request.caller.subject(), &args);
    let facts = match ruling.needs_facts(&item.target) {
        true => Box::pin(facts(hub, &request.caller, &route)).await?,
        false => Facts::default(),
    };
    let verdict = ruling.verdict(&item.target, std::mem::take(&mut route.params), &args, &facts);
    let call = Call { hub, request, manner, route, round };
    let is_remembered = request.meta.get(IDEMPOTENCY_KEY).is_some()
        || ruling.replay().is_some()
        || call.round.approval().is_some();
    let permit = match verdict {
        Verdict::Deny(cause) => return Err(notices::refused(&cause, &item.target)),
        _ if request.needs_task => return Box::pin(tasks::begin(hub, request, None, None)).await,
        // A call that a grant allows may be the repeat of one that was held, and must use that up.
        Verdict::Allow(permit, cause) if !is_remembered && !matches!(cause, Cause::Grant { .. }) => permit,
        // Hold: wait for a person, or for the earlier call that this one repeats. An approved call
        // is then dispatched and filtered by the same steps as below, in `run`.
        verdict => return Box::pin(hold::hold(&call, &ruling, verdict, &facts, trail)).await,
    };
    if call.round.is_first() {
        spend_rates(&call, &ruling).await?;
    }

    // Dispatch.
    if !item.target.class.read {
        trail.record_intent().await?;
    }
    let reply = dispatch::dispatch(call.outgoing(), permit, trail).await?;

    // Filter. The record follows in `call`.
    let reply = filter::filter(reply, &call.route, trail);
    rounds::conclude(&call, reply, None).await
}

/// Returns the arguments as the rules see them.
pub fn validate(route: &Route) -> Result<Value, Stop> {
    let (target, text) = (&route.item.target, route.arguments());
    let invalid = |problems: &str| {
        Stop::failed("invalid", format!("Invalid arguments for {target}; nothing ran.\n{problems}"))
    };
    let args = text.to_value().map_err(|error| invalid(&error.to_string()))?;
    if !args.is_object() {
        return Err(invalid("The arguments must be a JSON object."));
    }
    route.refuse_secrets()?;
    if let Some(shape) = &route.item.shape {
        let broken = |fault| {
            Stop::failed(
                "invalid",
                format!("{target} cannot be called, because its server gives a broken input schema: {fault}"),
            )
        };
        shape.validator().map_err(broken)?.check(&args).map_err(|problems| invalid(&problems))?;
    }
    Ok(args)
}

pub async fn facts(hub: &Hub, caller: &Caller, route: &Route) -> Result<Facts, Stop> {
    let (principal, item) = (caller.name.clone(), route.item.clone());
    let credential = item
        .target
        .class
        .outbound
        .then(|| kanmon_scan::credential_in_json(route.arguments().text()))
        .flatten();
    let flow_window = route.snapshot.settings.flow_window();
    let read = move |tx: &mut Tx| {
        let grant = tx.list::<Grant>(Some(&principal))?.into_iter().find(|grant| grant.covers(&item.target));
        Ok(Facts {
            now: tx.now,
            marks: tx.marks(&principal)?,
            grant: grant.map(|grant| grant.id),
            credential,
            flow_window,
        })
    };
    Ok(hub.state.store.read(read).await?)
}

async fn spend_rates(call: &Call<'_>, ruling: &Ruling<'_>) -> Result<(), Stop> {
    let rates = ruling.rates();
    if rates.is_empty() {
        return Ok(());
    }
    let principal = call.request.caller.name.clone();
    let spent = Box::pin(call.hub.state.store.write_lightly(move |tx| tx.spend(&principal, &rates))).await?;
    spent.map_or(Ok(()), |(rate, wait)| Err(notices::over_rate(&call.route.item.target, rate, wait)))
}

impl Route {
    /// What the rules and the audit see as the call's arguments.
    pub fn arguments(&self) -> Json {
        match self.params.get("arguments") {
            Some(arguments) if !arguments.is_null() => arguments.clone(),
            _ if self.params.get("name").is_some() => Json::EMPTY_OBJECT,
            _ => self.params.to_json(),
        }
    }
}
