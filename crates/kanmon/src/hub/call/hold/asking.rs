//! What a client is asked or told while its request is undecided, and what it answers.

use kanmon_gate::{approval::Approval, glob_matches};
use kanmon_wire::{Ability, Json, Object, Revision};

use crate::{
    decide::{self, Approver, Decision},
    hub::{
        call::{Call, Manner, Stop, Trail, filter, notices, rounds::Position},
        tasks,
    },
};

fn answer_to_us(call: &Call) -> Option<Object> {
    call.round.responses.as_ref().filter(|_| call.round.is_first())?.get(notices::INPUT_KEY)?.members()
}

/// "Accept" only means "look again". Anything else means that the link is of no use to this user.
pub(super) fn has_declined_link(call: &Call) -> bool {
    answer_to_us(call).is_some_and(|answer| answer.str("action").is_none_or(|action| action != "accept"))
}

/// Takes the answer of the person at the host, or returns the question for them.
pub(super) async fn ask_caller(
    call: &Call<'_>,
    approval: &Approval,
    params: &Json,
) -> Result<Option<Object>, Stop> {
    let Some(answer) = answer_to_us(call).filter(|_| call.round.asked_caller() == Some(&approval.id)) else {
        let arguments = filter::clean(
            params.get("arguments").unwrap_or_else(|| params.clone()),
            &call.route.snapshot.redactor,
        );
        let state = call.seal(Position::AskedCaller(approval.id.clone()), None)?;
        return Ok(Some(notices::form(call.hub, approval, &arguments).with("requestState", state)));
    };
    let action = answer.str("action").unwrap_or_default();
    if action == "cancel" {
        return Err(notices::unanswered(call.hub, approval));
    }
    let approves = action == "accept" && answer.object("content").flag("approve");
    let person =
        Approver { name: format!("the person at {}", call.request.caller.name), user: String::new() };
    let decision = Decision {
        approves,
        reason: (!approves).then(|| "declined at the host".to_owned()),
        ..Decision::default()
    };
    match decide::decide(&call.hub.state, &approval.id, &person, decision).await {
        Err(decide::Undecided::Store(error)) => Err(error.into()),
        Err(decide::Undecided::Refused(kanmon_gate::approval::Refusal::Settled(_))) | Ok(_) => Ok(None),
        Err(_) => Err(notices::unanswered(call.hub, approval)),
    }
}

/// Tells the client in the best form that it has declared.
pub(super) async fn still_pending(
    call: &Call<'_>,
    approval: &Approval,
    trail: &mut Trail,
) -> Result<Object, Stop> {
    let request = call.request;
    // An older client would wait on the line, which is what the contract avoids.
    if request.revision == Revision::CURRENT
        && matches!(call.manner, Manner::Direct)
        && request.method != "completion/complete"
    {
        let client = request
            .client
            .as_ref()
            .and_then(|client| client.get("name")?.read::<String>().ok())
            .unwrap_or_default();
        let is_named =
            |pattern: &String| glob_matches(pattern, &request.caller.name) || glob_matches(pattern, &client);
        let wants_no_link = call.route.snapshot.settings.approval.no_url_elicitation.iter().any(is_named)
            || has_declined_link(call);
        if request.method == "tools/call" && request.capabilities.has(Ability::Tasks) {
            trail.set_status("pending");
            let mut task = tasks::begin(call.hub, request, None, Some(approval)).await?;
            task.set_meta("kanmon/approval", notices::about(call.hub, approval));
            return Ok(task);
        }
        if request.capabilities.has(Ability::Url) && !wants_no_link {
            trail.set_status("pending");
            return Ok(notices::link(call.hub, approval));
        }
    }
    Err(notices::unanswered(call.hub, approval))
}
