//! Makes a request of a call, or finds the request that it repeats.

use kanmon_gate::{
    Cause, Facts, Permit, Ruling,
    approval::{Approval, Kind, Petition, Preview, Step, call_digest},
    digest,
    flow::MarkKind,
};
use kanmon_mcp::client;
use kanmon_store::{Held, Hold, Tx};
use kanmon_wire::Json;

use crate::hub::call::{Call, IDEMPOTENCY_KEY, Stop, Trail, dispatch, notices};

const EXCERPT_BYTES: usize = 1000;
const MAX_PREVIEW_BYTES: usize = 64 << 10;

pub(super) fn fingerprint(call: &Call) -> String {
    digest(&[
        call.route.item.definition().canonical().text(),
        &call.route.server.source.fingerprint,
        &call.request.method,
    ])
}

pub(super) fn petition(
    call: &Call,
    ruling: &Ruling,
    params: &Json,
    cause: Cause,
    is_allowed: bool,
    facts: &Facts,
    trail: &Trail,
) -> Result<Petition, Stop> {
    let (caller, target) = (&call.request.caller, &call.route.item.target);
    let (fingerprint, call_digest) = (fingerprint(call), call_digest(&target.server, &target.name, params));
    let key = call.request.meta.get(IDEMPOTENCY_KEY).filter(|key| !key.is_null());
    let is_recent = |at| facts.now - at <= call.route.snapshot.settings.flow.window.millis();
    let suspicious =
        facts.marks.iter().filter(|mark| mark.kind == MarkKind::Suspicious && is_recent(mark.at));
    Ok(Petition {
        kind: if is_allowed { Kind::Remembered } else { Kind::Call },
        identity: match key {
            Some(key) => digest(&["key", &caller.name, key.canonical().text()]),
            None => digest(&["call", &caller.name, &fingerprint, &call_digest]),
        },
        digest: call_digest,
        fingerprint,
        is_keyed: key.is_some(),
        principal: caller.name.clone(),
        user: caller.user.clone(),
        server: target.server.clone(),
        tool: target.name.clone(),
        excerpt: trail.excerpt(EXCERPT_BYTES),
        cause: Some(cause),
        quorum: ruling.quorum(),
        lifetime: call.route.snapshot.settings.approval.expire,
        preview: None,
        warnings: suspicious
            .take(5)
            .map(|mark| format!("A result of {} was suspicious: {}", mark.target, mark.note))
            .collect(),
        trace: trail.span.as_ref().map(|span| span.traceparent()),
    })
}

/// Finds the request that the call repeats, or makes one.
pub(super) async fn file(
    call: &Call<'_>,
    ruling: &Ruling<'_>,
    petition: Petition,
    params: Json,
    permit: Option<Permit>,
    trail: &Trail,
) -> Result<Approval, Stop> {
    let (store, target) = (&call.hub.state.store, &call.route.item.target);
    let mut hold = Hold {
        petition,
        params,
        arrived: trail.arrived,
        replay: ruling.replay(),
        rates: ruling.rates(),
        permit,
    };
    // A preview shows the arguments to the server, which a feared leak must not do unasked.
    let fears_leak = matches!(hold.petition.cause, Some(Cause::Flow { .. } | Cause::Credential { .. }))
        && !call.route.server.source.is_builtin;
    if hold.permit.is_none()
        && !fears_leak
        && call.route.item.shape.as_ref().is_some_and(|shape| shape.has_preview)
    {
        let step;
        (step, hold) = store.read(move |tx| Ok((tx.find_repeat(&hold)?.1, hold))).await?;
        if step == Step::Ask {
            hold.petition.preview = Some(preview(call, &hold.params).await?);
        }
    }
    let is_gated = hold.permit.is_none();
    let file = move |tx: &mut Tx| tx.hold(hold);
    match if is_gated { store.write(file).await? } else { store.write_lightly(file).await? } {
        Held::Request(approval) => Ok(*approval),
        Held::OverRate(rate, wait) => Err(notices::over_rate(target, rate, wait)),
        Held::KeyReused => Err(Stop::failed(
            "invalid",
            format!(
                "This {IDEMPOTENCY_KEY} belongs to another call. Nothing ran; use a new key for each call."
            ),
        )),
        Held::TooMany => Err(Stop::failed(
            "limited",
            "kanmon refused this call: too many of this agent's requests are open. Nothing ran.".to_owned(),
        )),
    }
}

/// Asks the server what the call would do. One that cannot succeed is refused before anyone is asked.
async fn preview(call: &Call<'_>, params: &Json) -> Result<Preview, Stop> {
    let target = &call.route.item.target;
    let ask = client::Call {
        method: "kanmon/preview".into(),
        params: params.members().unwrap_or_default(),
        ..call.outgoing().call
    };
    let refuse = |why: &str| {
        Stop::failed(
            "invalid",
            format!(
                "{target} cannot succeed, so nobody was asked and nothing ran: {}",
                call.route.clean_text(why)
            ),
        )
    };
    let answer = dispatch::send(&call.route, ask).await.map_err(|error| refuse(&error.to_string()))?;
    let answer = call.route.clean(answer.into()).members().unwrap_or_default();
    match (answer.str("text"), answer.str("digest")) {
        (Some(text), Some(digest)) if !answer.flag("isError") && digest.len() <= 256 => {
            let (shown, rest) = text.split_at(text.floor_char_boundary(MAX_PREVIEW_BYTES));
            let more = if rest.is_empty() {
                String::new()
            } else {
                format!("\n[{} more bytes are not shown]", rest.len())
            };
            Ok(Preview { text: format!("{shown}{more}"), digest: digest.into_owned() })
        }
        _ => Err(refuse(dispatch::first_text(&answer).as_deref().unwrap_or("its preview failed"))),
    }
}
