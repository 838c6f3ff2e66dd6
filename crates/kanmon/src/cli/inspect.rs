//! `search`, `scan` and `lint`: looking at tool definitions, of the project or of a file.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, anyhow, bail};
use kanmon_context::{Index, Provider};
use kanmon_scan::{Definition, Severity};
use serde_json::{Value, json};

use super::{
    hub_client::{HubClient, Identity, warn_of},
    terminal::{self, say},
};
use crate::{consent::Inspector, hub::report::Offered, project::Project};

fn read_file(path: &Path) -> Result<Vec<Definition>> {
    let text = std::fs::read_to_string(path)
        .with_context(|| format!("cannot read {} as UTF-8 text", path.display()))?;
    let server = path.file_stem().unwrap_or_default().to_string_lossy();
    kanmon_scan::parse_definitions(&text, &server)
        .map_err(|error| anyhow!("{}:{}: {}", path.display(), error.line, error.problem))
}

/// The tools of `file`, or else those that the hub serves, under their own names.
async fn tools(file: Option<&Path>, project: &Project, identity: &Identity) -> Result<Vec<Definition>> {
    if let Some(file) = file {
        return read_file(file);
    }
    let (hub, report) = HubClient::open(project, identity).await?;
    warn_of(&report.troubles);
    let own = |tool: crate::hub::report::ToolReport| {
        let definition = tool.definition.members().unwrap_or_default().with("name", tool.tool.as_str());
        Ok(Definition { server: tool.server, value: definition.to_json().read()?, line: 1 })
    };
    hub.tools().await?.into_iter().map(own).collect()
}

fn pairs(definitions: &[Definition]) -> impl Iterator<Item = (&str, &Value)> {
    definitions.iter().map(|definition| (definition.server.as_str(), &definition.value))
}

fn name_of(definition: &Value) -> &str {
    definition["name"].as_str().unwrap_or_default()
}

/// Find the tools that fit a task, as a model does in search mode
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kanmon search 'open a pull request' --limit 3")]
pub struct Search {
    #[arg(required = true)]
    query: Vec<String>,
    /// Search the definitions in this file: a tools/list result, or JSON Lines
    #[arg(long, value_name = "FILE")]
    catalog: Option<PathBuf>,
    #[arg(long, default_value_t = 5, value_name = "N")]
    limit: usize,
    #[command(flatten)]
    identity: Identity,
    /// One JSON object a line, best first
    #[arg(long)]
    json: bool,
}

impl Search {
    pub async fn run(self, project: &Project) -> Result<()> {
        let tools = tools(self.catalog.as_deref(), project, &self.identity).await?;
        let found = Index::new(pairs(&tools))
            .search(&self.query.join(" "), self.limit)
            .into_iter()
            .map(|place| &tools[place]);
        let description =
            |tool: &Definition| tool.value["description"].as_str().unwrap_or_default().to_owned();
        if self.json {
            found.for_each(|tool| terminal::json_line(&json!({ "server": tool.server, "tool": name_of(&tool.value), "description": description(tool) })));
        } else {
            let row = |tool: &Definition| {
                [
                    tool.server.clone(),
                    name_of(&tool.value).to_owned(),
                    terminal::brief(&description(tool), 70),
                ]
            };
            terminal::table(["SERVER", "TOOL", "DESCRIPTION"], found.map(row));
        }
        Ok(())
    }
}

/// Look for hidden orders and other poison in tool definitions
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  kanmon scan tools.json --sarif > scan.sarif\n\nThe exit status is 1 if there is a high finding, and 2 if the scan could not be made."
)]
pub struct Scan {
    /// A tools/list result, or JSON Lines [default: the configured servers]
    file: Option<PathBuf>,
    /// One JSON object a line
    #[arg(long)]
    json: bool,
    /// A SARIF 2.1.0 log
    #[arg(long, conflicts_with = "json")]
    sarif: bool,
}

impl Scan {
    pub async fn run(self, project: Project) -> Result<ExitCode> {
        let definitions = match self.definitions(&project).await {
            Ok(definitions) => definitions,
            Err(error) => {
                terminal::complain("error", &format!("{error:#}"));
                return Ok(2.into());
            }
        };
        let inspector = Inspector::new(
            true,
            pairs(&definitions).map(|(server, definition)| (server, name_of(definition))),
        );
        let scan = |definition: &Definition| {
            inspector
                .scan(&definition.server, &definition.value)
                .into_iter()
                .zip(std::iter::repeat(definition.line))
        };
        let findings: Vec<_> = definitions.iter().flat_map(scan).collect();
        let high = findings.iter().filter(|(finding, _)| finding.severity == Severity::High).count();
        if self.sarif {
            let file = self.file.unwrap_or_else(|| {
                project.servers_file().strip_prefix(&project.root).map(Path::to_owned).unwrap_or_default()
            });
            terminal::json_line(&kanmon_scan::sarif(
                &file.to_string_lossy(),
                findings.iter().map(|(finding, line)| (finding, *line)),
            ));
        } else if self.json {
            findings.iter().for_each(|(finding, _)| terminal::json_line(finding));
        } else {
            for (finding, _) in &findings {
                let name = kanmon_config::visible(&format!("{}/{}", finding.server, finding.tool));
                say!(
                    "{}: {name}: {}\n    {}",
                    finding.severity.as_str(),
                    finding.kind.summary(),
                    finding.evidence
                );
            }
            say!("{} definitions scanned: {} finding(s), {high} high.", definitions.len(), findings.len());
        }
        Ok(super::status(high == 0))
    }

    /// All that the servers offer, withheld or not. Of one that may not start, what the lock has.
    async fn definitions(&self, project: &Project) -> Result<Vec<Definition>> {
        if let Some(file) = &self.file {
            return read_file(file);
        }
        let (hub, report) = HubClient::open(project, &Identity::default()).await?;
        let offered: Offered = hub.ask("kanmon/definitions", kanmon_wire::Object::new()).await?;
        let mut definitions = offered.definitions;
        let lock = crate::consent::read_lock(project)
            .map_err(|problem| anyhow!(problem.message))?
            .unwrap_or_default();
        for server in report.servers.iter().filter(|server| server.revision.is_none()) {
            let Some(pins) = lock.servers.get(&server.name) else {
                bail!(
                    "{} cannot be scanned: {}",
                    server.name,
                    server.why.as_deref().unwrap_or("it has not started")
                );
            };
            let pinned =
                pins.tools.values().map(|pin| pin.definition.clone()).chain(pins.prompts.values().cloned());
            definitions.extend(
                pinned
                    .chain(pins.instructions.as_deref().map(Into::into))
                    .map(|definition| (server.name.clone(), definition)),
            );
        }
        definitions
            .into_iter()
            .map(|(server, definition)| Ok(Definition { server, value: definition.read()?, line: 1 }))
            .collect()
    }
}

/// Find descriptions, names and schemas that would mislead a model or that its API rejects
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  kanmon lint --provider gemini\n\nThe exit status is 1 if there is an error."
)]
pub struct Lint {
    /// A tools/list result, or JSON Lines [default: the configured servers]
    file: Option<PathBuf>,
    /// Also check against this API: openai, openai-responses, anthropic or gemini
    #[arg(long)]
    provider: Vec<Provider>,
    #[command(flatten)]
    identity: Identity,
    /// One JSON object a line
    #[arg(long)]
    json: bool,
}

impl Lint {
    pub async fn run(self, project: &Project) -> Result<ExitCode> {
        let tools = tools(self.file.as_deref(), project, &self.identity).await?;
        let findings = kanmon_context::lint(pairs(&tools), &self.provider);
        let is_error =
            |finding: &kanmon_context::Finding| finding.severity == kanmon_context::Severity::Error;
        for finding in &findings {
            if self.json {
                terminal::json_line(finding);
            } else {
                let line = format!("{}/{}: {}", finding.server, finding.tool, finding.message);
                say!(
                    "{}: {}\n    {}",
                    if is_error(finding) { "error" } else { "warning" },
                    kanmon_config::visible(&line),
                    finding.hint
                );
            }
        }
        if !self.json {
            say!("{} tools checked: {} finding(s).", tools.len(), findings.len());
        }
        Ok(super::status(!findings.iter().any(is_error)))
    }
}
