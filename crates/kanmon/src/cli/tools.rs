//! `tools`: what agents see, and what it costs them.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use kanmon_context::Provider;
use kanmon_mcp::client::List;
use kanmon_wire::Json;

use super::{
    hub_client::{HubClient, Identity, warn_of},
    terminal::{self, say},
};
use crate::{consent::Consent, front, hub::report::ToolReport, project::Project};

/// List the tools, each with its class and what the gate does with it
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  kanmon tools --cost\n  kanmon tools --format anthropic --profile research"
)]
pub struct Tools {
    #[command(flatten)]
    identity: Identity,
    /// One JSON object a line
    #[arg(long)]
    json: bool,
    /// Show the estimated tokens of each tool, server and profile, and how often each tool was used
    #[arg(long)]
    cost: bool,
    /// Print definitions for a model API: openai, openai-responses, anthropic or gemini
    #[arg(long, value_name = "PROVIDER", conflicts_with = "cost")]
    format: Option<Provider>,
}

pub fn tokens_of(definitions: &[Json]) -> usize {
    let cost = |definition: serde_json::Value| {
        kanmon_context::tool_tokens(definition["name"].as_str().unwrap_or_default(), &definition)
    };
    definitions.iter().filter_map(|definition| definition.read().ok()).map(cost).sum()
}

/// What an agent is given, without the tool that only tells of troubles.
async fn listed(hub: &HubClient) -> Result<Vec<Json>> {
    let mut definitions = hub.0.list(List::Tools).await?;
    definitions.retain(|definition| definition.get("name") != Some(crate::hub::STATUS_TOOL.into()));
    Ok(definitions)
}

impl Tools {
    pub async fn run(self, project: Project) -> Result<()> {
        let (hub, report) = HubClient::open(&project, &self.identity).await?;
        warn_of(&report.troubles);
        if let Some(provider) = self.format {
            terminal::json_line(&front::export(provider, &listed(&hub).await?));
            return Ok(());
        }
        let tools = hub.tools().await?;
        match (self.cost, self.json) {
            (true, _) => return self.costs(project, &hub, &tools).await,
            (_, true) => tools.iter().for_each(terminal::json_line),
            _ => terminal::table(["TOOL", "CLASS", "GATE", "DESCRIPTION"], tools.iter().map(row)),
        }
        Ok(())
    }

    async fn costs(&self, project: Project, hub: &HubClient, tools: &[ToolReport]) -> Result<()> {
        let state = project.open().await?;
        let (uses, consent) = state.store.scan(|tx| Ok((tx.uses()?, Consent::load(tx)?))).await?;
        let uses: HashMap<_, _> = uses.into_iter().collect();
        let calls =
            |tool: &ToolReport| uses.get(&(tool.server.clone(), tool.tool.clone())).copied().unwrap_or(0);
        if self.json {
            let line = |tool: &ToolReport| serde_json::json!({ "name": tool.name, "server": tool.server, "tool": tool.tool, "tokens": tool.tokens, "calls": calls(tool) });
            tools.iter().for_each(|tool| terminal::json_line(&line(tool)));
            return Ok(());
        }
        let used = |tool| if calls(tool) == 0 { "never used".to_owned() } else { calls(tool).to_string() };
        terminal::table(
            ["TOOL", "TOKENS", "CALLS"],
            tools.iter().map(|tool| [tool.name.clone(), tool.tokens.to_string(), used(tool)]),
        );
        let mut totals = BTreeMap::<String, usize>::new();
        tools
            .iter()
            .for_each(|tool| *totals.entry(format!("server {}", tool.server)).or_default() += tool.tokens);
        for name in consent.settings.profiles.keys().filter(|_| self.identity.profile.is_none()) {
            let (through, _) = HubClient::open(
                &state.project,
                &Identity { profile: Some(name.clone()), ..self.identity.clone() },
            )
            .await?;
            totals.insert(format!("profile {name}"), tokens_of(&listed(&through).await?));
        }
        say!("");
        let all = ("all that is listed".to_owned(), tokens_of(&listed(hub).await?));
        terminal::table(
            ["SENT WITH EVERY TURN", "TOKENS"],
            totals.into_iter().chain([all]).map(|(name, tokens)| [name, tokens.to_string()]),
        );
        Ok(())
    }
}

fn row(tool: &ToolReport) -> [String; 4] {
    let rule = tool.rule.map(|number| format!(" (rule {number})")).unwrap_or_default();
    let conditional = if tool.conditional_rules.is_empty() { "" } else { ", or by its arguments" };
    let description =
        tool.definition.get("description").and_then(|text| text.read::<String>().ok()).unwrap_or_default();
    [
        tool.name.clone(),
        tool.class.clone(),
        format!("{}{rule}{conditional}", tool.action),
        terminal::brief(&description, 60),
    ]
}
