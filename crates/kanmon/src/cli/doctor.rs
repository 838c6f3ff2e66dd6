//! `doctor`: what is wrong, and how to mend it.

use std::{collections::HashMap, process::ExitCode};

use anyhow::Result;
use kanmon_config::{Target as Transport, effective_config, hosts, visible};
use kanmon_gate::{Class, Selector, Target, Validator, approval::Status};
use serde_json::Value;

use super::{
    hub_client::{HubClient, Identity},
    terminal::{self, Style},
};
use crate::{
    consent::{Consent, Files},
    hub::report::ToolReport,
    project::{Project, State, user_home},
    settings::Settings,
    upstream::{OffLimits, Spec, packages},
};

/// Check the project, and say what is wrong and how to mend it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kanmon doctor\n\nThe exit status is 1 if there is a problem.")]
pub struct Doctor {
    /// One JSON object a line
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    Warning,
    Problem,
}

pub struct Findings {
    json: bool,
    has_problem: bool,
}

impl Findings {
    pub fn add(&mut self, level: Level, message: impl AsRef<str>) {
        self.has_problem |= level == Level::Problem;
        let (style, label) = match level {
            _ if self.json => {
                return terminal::json_line(
                    &serde_json::json!({ "level": level, "message": message.as_ref() }),
                );
            }
            Level::Ok => (Style::Green, "ok"),
            Level::Warning => (Style::Yellow, "warning"),
            Level::Problem => (Style::Red, "problem"),
        };
        terminal::styled(style, &format!("{label:<8} {}", message.as_ref().replace('\n', "\n         ")));
    }
}

impl Doctor {
    pub async fn run(self, project: Project) -> Result<ExitCode> {
        project.require_servers_file()?;
        let (state, mut findings) = (project.open().await?, Findings { json: self.json, has_problem: false });
        let files = Files::read(&state);
        let consent = Consent::follow(&state, &files).await?;
        let place = if state.store.database().is_shared() {
            "PostgreSQL".to_owned()
        } else {
            state.project.state.display().to_string()
        };
        findings.add(
            Level::Ok,
            format!(
                "the servers are those of {}, and the state is in {place}",
                state.project.servers_file().display()
            ),
        );
        for problem in files.problems.iter().filter(|problem| !problem.is_error()) {
            findings.add(Level::Warning, problem.render(false).trim_start_matches("warning: "));
        }
        if !consent.lock.servers.is_empty() && !state.project.lock_file().exists() {
            findings.add(
                Level::Warning,
                "kanmon.lock is missing; restore it from version control, or run `kanmon trust`",
            );
        }
        check_sandbox(&state, &files, &consent, &mut findings).await;
        let tools = check_servers(&state, &files, &consent, &mut findings).await?;
        if let Some(settings) = files.settings.as_ref().filter(|_| !tools.is_empty()) {
            check_settings(settings, &files, &tools, &mut findings);
        }
        check_context(&state, &tools, &mut findings).await?;
        check_packages(&consent, &mut findings).await;
        super::login::check(&consent.settings, &mut findings).await;
        check_hosts(&state.project, &mut findings)?;
        let unknown = state.store.read(|tx| tx.count_approvals(&[Status::Unknown])).await?;
        if unknown > 0 {
            findings.add(
                Level::Warning,
                format!(
                    "{unknown} approved call(s) may or may not have taken effect; see `kanmon approvals`"
                ),
            );
        }
        Ok(super::status(!findings.has_problem))
    }
}

fn check_hosts(project: &Project, findings: &mut Findings) -> Result<()> {
    let home = user_home()?;
    for bypass in hosts::bypasses(&project.root, &home) {
        let cure = if bypass.movable {
            format!("`kanmon connect {} --write` moves it", bypass.host)
        } else {
            "move it to this project's list".to_owned()
        };
        let place = format!("{}:{}", bypass.file.display(), bypass.line);
        findings.add(
            Level::Warning,
            format!(
                "{} would reach {} without the gate ({place}); {cure}",
                bypass.host,
                visible(&bypass.server)
            ),
        );
    }
    for hosts::Stray { host, file, line, config, mendable } in hosts::strays(&project.root, &home) {
        let whose = if effective_config(&config).exists() {
            "which is another project"
        } else {
            "which does not exist"
        };
        let first = if mendable { "" } else { "take that entry out, and " };
        let (config, file) = (config.display(), file.display());
        let message = format!(
            "{host} launches kanmon for {config}, {whose} ({file}:{line}); to use this project, {first}run `kanmon connect {host} --write`"
        );
        findings.add(Level::Warning, visible(&message));
    }
    Ok(())
}

async fn check_sandbox(state: &State, files: &Files, consent: &Consent, findings: &mut Findings) {
    if !files.wanted().iter().any(|wanted| matches!(wanted.entry.target, Transport::Stdio { .. })) {
        return;
    }
    let mode = match kanmon_sandbox::support().await {
        Ok(mode) => mode,
        Err(error) => {
            return findings.add(Level::Problem, format!("servers cannot be confined here: {error}"));
        }
    };
    findings.add(Level::Ok, format!("servers can be confined ({mode})"));
    let off_limits = OffLimits::find(&state.project, files);
    for (wanted, launch) in files.wanted().iter().filter_map(|wanted| Some((wanted, consent.launch(wanted)?)))
    {
        let Ok((spec, _)) = Spec::new(&state.project, &off_limits, consent, wanted, launch, None) else {
            continue;
        };
        spec.gaps(mode)
            .iter()
            .for_each(|gap| findings.add(Level::Warning, visible(&format!("{}: {gap}", wanted.entry.name))));
    }
}

/// Returns the tools that are served.
async fn check_servers(
    state: &State,
    files: &Files,
    consent: &Consent,
    findings: &mut Findings,
) -> Result<Vec<ToolReport>> {
    // A hub would fill an empty state with requests, and CI needs it empty.
    if consent.launches.is_empty() {
        files
            .problems
            .iter()
            .filter(|problem| problem.is_error())
            .for_each(|problem| findings.add(Level::Problem, problem.render(false)));
        for wanted in files.wanted() {
            let why = wanted
                .resolved
                .as_ref()
                .err()
                .map(|problem| format!("{}; {}", problem.message, problem.hint));
            findings.add(
                Level::Problem,
                visible(&format!(
                    "{}: {}",
                    wanted.entry.name,
                    why.as_deref().unwrap_or("it has not been trusted yet; run `kanmon trust`")
                )),
            );
        }
        return Ok(Vec::new());
    }
    let (hub, report) = HubClient::open(&state.project, &Identity::default()).await?;
    for server in report.servers.iter().filter(|server| server.state == "up") {
        let (name, revision) = (visible(&server.name), server.revision.as_deref().unwrap_or_default());
        findings.add(Level::Ok, format!("{name} is up: {} tool(s), MCP {revision}", server.tools));
        if server.is_local && server.sandbox.is_none() {
            findings.add(
                Level::Warning,
                format!("{name} runs with all your privileges; `kanmon trust --confined {name}` confines it"),
            );
        }
    }
    report.troubles.iter().for_each(|trouble| findings.add(Level::Problem, visible(trouble)));
    let tools = hub.tools().await?;
    for tool in &tools {
        if let Some(fault) =
            tool.definition.get("inputSchema").and_then(|schema| Validator::new(&schema.read().ok()?).err())
        {
            findings.add(
                Level::Warning,
                visible(&format!(
                    "{} cannot be called until its server mends its input schema: {fault}",
                    tool.name
                )),
            );
        }
    }
    Ok(tools)
}

/// A misspelt name is a rule that protects nothing.
fn check_settings(settings: &Settings, files: &Files, tools: &[ToolReport], findings: &mut Findings) {
    let target = |tool: &ToolReport| Target {
        server: tool.server.clone(),
        name: tool.tool.clone(),
        public_name: tool.name.clone(),
        class: Class::UNKNOWN,
    };
    let targets: Vec<Target> = tools.iter().map(target).collect();
    let mut check = |place: String, selector: &Selector| {
        let is_about_tools =
            !["prompt:", "resource:", "sampling"].iter().any(|other| selector.0.contains(other));
        if is_about_tools && !targets.iter().any(|target| selector.matches(target)) {
            findings.add(
                Level::Warning,
                format!("{place} names {:?}, which matches no tool; `kanmon tools` lists them", selector.0),
            );
        }
    };
    for (index, rule) in settings.rules.iter().enumerate() {
        rule.tools
            .iter()
            .chain(&rule.after)
            .for_each(|selector| check(format!("rule {}", index + 1), selector));
    }
    for (name, profile) in &settings.profiles {
        profile
            .tools
            .iter()
            .chain(&profile.pinned)
            .chain(profile.tool.keys())
            .for_each(|selector| check(format!("the profile {name}"), selector));
    }
    for name in settings
        .servers
        .keys()
        .filter(|name| !files.wanted().iter().any(|wanted| wanted.entry.name == **name))
    {
        findings.add(
            Level::Warning,
            visible(&format!("kanmon.toml has [servers.{name}], and there is no such server")),
        );
    }
}

async fn check_context(state: &State, tools: &[ToolReport], findings: &mut Findings) -> Result<()> {
    let tokens: usize = tools.iter().map(|tool| tool.tokens).sum();
    if tokens <= kanmon_context::CROWDED_TOKENS {
        return Ok(());
    }
    let uses: HashMap<_, _> = state.store.scan(|tx| tx.uses()).await?.into_iter().collect();
    let own = |tool: &ToolReport| {
        tool.definition
            .members()
            .unwrap_or_default()
            .with("name", tool.tool.as_str())
            .to_json()
            .read()
            .unwrap_or_default()
    };
    let definitions: Vec<Value> = tools.iter().map(own).collect();
    let calls = |tool: &ToolReport| uses.get(&(tool.server.clone(), tool.tool.clone())).copied().unwrap_or(0);
    let profile = kanmon_context::propose_profile(
        "lean",
        tools
            .iter()
            .zip(&definitions)
            .map(|(tool, definition)| (tool.server.as_str(), definition, calls(tool))),
    );
    let limit = kanmon_context::CROWDED_TOKENS;
    findings.add(Level::Warning, format!("the tools cost about {tokens} tokens a turn, and answers get worse past {limit}. Give agents a profile:\n{}", profile.trim_end()));
    Ok(())
}

async fn check_packages(consent: &Consent, findings: &mut Findings) {
    let pins: Vec<_> = consent
        .lock
        .servers
        .iter()
        .filter_map(|(name, pins)| Some((name, packages::read_pin(pins.package.as_ref())?)))
        .collect();
    let reports = futures_util::future::join_all(pins.iter().map(|(_, pin)| packages::advisories(pin))).await;
    for ((name, pin), report) in pins.iter().zip(reports) {
        let level = if report.findings.iter().any(kanmon_packages::osv::Finding::is_malicious) {
            Level::Problem
        } else {
            Level::Warning
        };
        let sentences = packages::describe_advisories(&report);
        sentences.iter().for_each(|sentence| findings.add(level, visible(&format!("{name}: {sentence}"))));
        if sentences.is_empty() {
            findings.add(
                Level::Ok,
                visible(&format!("{name}: no advisory for {} {} or its dependencies", pin.name, pin.version)),
            );
        }
    }
}
