//! The hub's account of itself, for the commands and the console.

use std::{path::PathBuf, sync::Arc};

use kanmon_gate::{Action, Ruling, Verdict};
use kanmon_mcp::{Outcome, Request};
use kanmon_wire::{Json, Object, RpcError};
use serde::{Deserialize, Serialize};

use super::{
    Caller, Hub,
    call::{self, Stop},
    catalog::{Exposed, Server, Snapshot, View},
};
use crate::upstream::Health;

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub url: String,
    pub servers: Vec<ServerReport>,
    /// What is withheld, down or waiting for a person, a sentence each.
    pub troubles: Vec<String>,
    /// Those of them that say why a file of the project is not in force as it stands.
    #[serde(default)]
    pub unapplied: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ServerReport {
    pub name: String,
    /// `up`, `starting`, `down`, or `stopped` if the hub does not try to start it.
    pub state: String,
    pub why: Option<String>,
    pub revision: Option<String>,
    pub restarts: u32,
    pub tools: usize,
    pub withheld: Vec<(String, String)>,
    pub is_local: bool,
    /// `None` if it is not confined.
    pub sandbox: Option<SandboxReport>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SandboxReport {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub network: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ToolReport {
    /// As it is listed.
    pub name: String,
    pub server: String,
    pub tool: String,
    pub class: String,
    pub labels: Vec<String>,
    /// What happens to a call that meets no rule's condition.
    pub action: Action,
    /// The number of the rule that says so.
    pub rule: Option<usize>,
    /// The rules before it whose conditions can decide otherwise.
    pub conditional_rules: Vec<usize>,
    pub tokens: usize,
    /// As the model sees it.
    pub definition: Json,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Explanation {
    pub server: String,
    pub tool: String,
    pub class: String,
    pub action: Action,
    pub why: String,
    pub rule: Option<usize>,
    /// That rule, as TOML.
    pub rule_text: Option<String>,
    /// What is wrong with the arguments, for which a call would be refused first.
    pub invalid: Option<String>,
}

/// Every tool, prompt and text of instructions that the servers give now, withheld or not.
#[derive(Serialize, Deserialize)]
pub struct Offered {
    pub definitions: Vec<(String, Json)>,
}

impl Server {
    pub fn report(&self) -> ServerReport {
        let (source, upstream) = (&self.source, self.source.upstream.as_ref().ok());
        let (state, why) = match source.upstream.as_ref().map(|upstream| upstream.main().health()) {
            Ok(Health::Up(_)) => ("up", None),
            Ok(Health::Starting) => ("starting", None),
            Ok(Health::Down(why)) => ("down", Some(why)),
            Err(why) => ("stopped", Some(why.clone())),
        };
        let sandbox = upstream.and_then(|upstream| {
            let (policy, network) = (
                upstream.spec().policy.as_ref()?,
                upstream.network().iter().map(ToString::to_string).collect(),
            );
            Some(SandboxReport { read: policy.read.clone(), write: policy.write.clone(), network })
        });
        ServerReport {
            name: source.name.clone(),
            state: state.to_owned(),
            why,
            revision: source.offer.listing.as_ref().map(|listing| listing.revision.to_string()),
            restarts: upstream.map_or(0, |upstream| upstream.seen().restarts),
            tools: self.tools.len(),
            withheld: source
                .offer
                .withheld
                .iter()
                .map(|(tool, why)| (tool.clone(), (*why).to_owned()))
                .collect(),
            is_local: upstream.is_some_and(|upstream| {
                matches!(upstream.spec().resolved.endpoint, kanmon_config::Endpoint::Stdio(_))
            }),
            sandbox,
        }
    }
}

impl Snapshot {
    fn file_errors(&self) -> Vec<String> {
        let in_file = |problem: &kanmon_config::Problem| {
            let line = problem.line.map(|line| format!(":{line}")).unwrap_or_default();
            format!("{}{line}: {}; {}", problem.file.display(), problem.message, problem.hint)
        };
        self.problems.iter().filter(|problem| problem.is_error()).map(in_file).collect()
    }

    /// Names no withheld tool: an agent may read this, and a name can carry orders too.
    pub fn troubles(&self) -> Vec<String> {
        let mut troubles = self.file_errors();
        for server in self.servers.values().map(|server| server.report()) {
            troubles.extend(server.why.map(|why| format!("{} is {}: {why}", server.name, server.state)));
            if !server.withheld.is_empty() {
                let count = server.withheld.len();
                troubles.push(format!(
                    "{} has {count} new or changed tool(s), withheld until `kanmon trust` accepts them",
                    server.name
                ));
            }
        }
        troubles
    }

    pub fn tool_report(&self, view: &View, tool: &Exposed) -> ToolReport {
        let (target, definition) = (&tool.item.target, view.definition(tool));
        let deciding =
            self.rules_for(&tool.item).find(|(_, rule)| rule.when.is_none() && rule.action.is_some());
        let is_earlier = |number| deciding.is_none_or(|(deciding, _)| number < deciding);
        let conditional =
            self.rules_for(&tool.item).filter(|(number, rule)| rule.when.is_some() && is_earlier(*number));
        ToolReport {
            name: tool.name.clone(),
            server: target.server.clone(),
            tool: target.name.clone(),
            class: target.class.name().to_owned(),
            labels: target.class.labels().into_iter().map(str::to_owned).collect(),
            action: deciding.and_then(|(_, rule)| rule.action).unwrap_or(if target.class.read {
                Action::Allow
            } else {
                Action::Ask
            }),
            rule: deciding.map(|(number, _)| number),
            conditional_rules: conditional.map(|(number, _)| number).collect(),
            tokens: kanmon_context::tool_tokens(&tool.name, &definition.read().unwrap_or_default()),
            definition,
        }
    }
}

impl Hub {
    pub fn report(&self) -> Report {
        let snapshot = self.snapshot();
        let (mut troubles, mut unapplied) = (snapshot.troubles(), snapshot.file_errors());
        if snapshot.proposals.iter().any(|proposal| proposal.server.is_empty()) {
            let waiting = "kanmon.toml has edits that could let more through; they apply once `kanmon trust` accepts them";
            troubles.push(waiting.to_owned());
            unapplied.push(waiting.to_owned());
        }
        Report {
            url: self.url(),
            servers: snapshot.servers.values().map(|server| server.report()).collect(),
            troubles,
            unapplied,
        }
    }

    /// What the gate would do with a `tools/call`, which is not made.
    pub async fn explain(&self, request: &Request<Caller>) -> Result<Explanation, Stop> {
        let route = call::resolve(self, request).await?;
        let (target, args) = (&route.item.target, route.arguments().to_value().unwrap_or_default());
        let ruling =
            Ruling::new(route.snapshot.rules_for(&route.item), target, request.caller.subject(), &args);
        let (action, cause) = match ruling.verdict(
            target,
            Object::new(),
            &args,
            &call::facts(self, &request.caller, &route).await?,
        ) {
            Verdict::Allow(_, cause) => (Action::Allow, cause),
            Verdict::Ask(_, cause) => (Action::Ask, cause),
            Verdict::Deny(cause) => (Action::Deny, cause),
        };
        let rule: Option<usize> = Json::of(&cause).get("number").and_then(|number| number.read().ok());
        Ok(Explanation {
            server: target.server.clone(),
            tool: target.name.clone(),
            class: target.class.to_string(),
            action,
            rule,
            rule_text: rule
                .and_then(|number| toml::to_string(&route.snapshot.settings.rules[number - 1]).ok()),
            why: cause.to_string(),
            invalid: call::validate(&route).err().map(|stop| stop.into_error().message),
        })
    }
}

/// The methods through which commands ask the hub. Only local callers reach them.
pub(super) async fn answer(hub: &Arc<Hub>, mut request: Request<Caller>) -> Outcome {
    let method = std::mem::replace(&mut request.method, "tools/call".into());
    match &*method {
        "kanmon/refresh" => {
            hub.refresh().await.map_err(|error| RpcError::internal(error.to_string()))?;
            Ok(Object::of(&hub.report()))
        }
        "kanmon/report" => {
            hub.snapshot().settled().await;
            Ok(Object::of(&hub.report()))
        }
        "kanmon/tools" => {
            let snapshot = hub.snapshot();
            let view = snapshot
                .view(request.caller.view())
                .ok_or_else(|| RpcError::invalid_params("There is no such profile"))?;
            let tools: Vec<ToolReport> =
                view.tools.iter().map(|tool| snapshot.tool_report(view, tool)).collect();
            Ok(Object::new().with("tools", Json::of(&tools)))
        }
        "kanmon/definitions" => {
            let mut definitions = Vec::new();
            for (name, listing) in hub
                .snapshot()
                .servers
                .iter()
                .filter_map(|(name, server)| Some((name, server.source.offer.listing.as_ref()?)))
            {
                let all = listing
                    .tools
                    .values()
                    .chain(listing.prompts.values())
                    .cloned()
                    .chain(listing.instructions.as_deref().map(Json::from));
                definitions.extend(all.map(|definition| (name.clone(), definition)));
            }
            Ok(Object::of(&Offered { definitions }))
        }
        "kanmon/explain" => Ok(Object::of(&hub.explain(&request).await.map_err(Stop::into_error)?)),
        other => Err(RpcError::method_not_found(other)),
    }
}
