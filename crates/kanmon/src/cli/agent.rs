//! `call` and `explain`: the gate as an agent meets it.

use std::{io::IsTerminal, process::ExitCode};

use anyhow::{Context, Result, bail};
use kanmon_mcp::client;
use kanmon_wire::{Json, Object, Strictness};

use super::{
    hub_client::{HubClient, Identity, warn_of},
    terminal::{self, say},
};
use crate::{hub::report::Explanation, project::Project};

/// The exit status of a call that waits for approval.
const PENDING: u8 = 3;

#[derive(clap::Args)]
struct Invocation {
    /// SERVER__TOOL, SERVER/TOOL, or TOOL if only one server has it
    tool: String,
    /// The arguments, or - to read them from standard input
    #[arg(default_value = "{}", value_name = "JSON")]
    arguments: String,
    #[command(flatten)]
    identity: Identity,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Invocation {
    async fn prepare(&self, project: &Project) -> Result<(HubClient, Object)> {
        let text = if self.arguments == "-" {
            std::io::read_to_string(std::io::stdin())?
        } else {
            self.arguments.clone()
        };
        let arguments = Json::parse(text.trim_start_matches('\u{feff}').to_owned(), Strictness::Strict);
        let arguments = arguments.context(
            r#"the arguments must be one JSON object, quoted for the shell like '{"path": "a.txt"}'"#,
        )?;
        let (hub, report) = HubClient::open(project, &self.identity).await?;
        let tools = hub.tools().await?;
        let is_meant = |tool: &&crate::hub::report::ToolReport| {
            tool.tool == self.tool || format!("{}/{}", tool.server, tool.tool) == self.tool
        };
        let meant: Vec<&str> = tools.iter().filter(is_meant).map(|tool| tool.name.as_str()).collect();
        let is_listed = tools.iter().any(|tool| tool.name == self.tool);
        // Any trouble may be why a tool is missing. Otherwise only the files bear on the call.
        warn_of(if is_listed || !meant.is_empty() { &report.unapplied } else { &report.troubles });
        let name = match meant[..] {
            _ if is_listed => self.tool.clone(),
            [only] => only.to_owned(),
            [] => self.tool.replacen('/', "__", 1),
            _ => bail!("several servers have {}; name one of {}", self.tool, meant.join(", ")),
        };
        Ok((hub, Object::new().with("name", name.as_str()).with("arguments", arguments)))
    }
}

/// Call a tool through the gate
#[derive(clap::Args)]
#[command(after_help = r#"Example:
  kanmon call files/read_text_file '{"path": "README.md"}'

The exit status is 0 for a result, 1 for an error or a denial, and 3 if the call waits for approval."#)]
pub struct Call {
    #[command(flatten)]
    invocation: Invocation,
    /// Wait for the decision if the call needs approval
    #[arg(long)]
    wait: bool,
    /// Calls with one key are one call, and run once
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
}

impl Call {
    pub async fn run(self, project: &Project) -> Result<ExitCode> {
        let (hub, params) = self.invocation.prepare(project).await?;
        let mut call = client::Call::new("tools/call", params);
        self.idempotency_key.iter().for_each(|key| call.meta.set("kanmon/idempotencyKey", key.as_str()));
        let mut has_said_so = false;
        loop {
            let mut result = hub.send(call.clone()).await?;
            let approval = result.object("_meta").object("kanmon/approval");
            let is_pending = approval.str("status").is_some_and(|status| status == "pending");
            if !is_pending || !self.wait {
                result.remove("resultType");
                if self.invocation.json {
                    terminal::json_line(&result.to_json())
                } else {
                    print_result(&result)
                }
                return Ok(if is_pending { PENDING.into() } else { super::status(!result.flag("isError")) });
            }
            if !std::mem::replace(&mut has_said_so, true) {
                terminal::complain("waiting for approval", &approval.str("url").unwrap_or_default());
            }
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        }
    }
}

pub fn print_result(result: &Object) {
    let blocks = result.get("content").and_then(Json::elements).unwrap_or_default();
    for block in blocks.iter().map(|block| block.members().unwrap_or_default()) {
        match (block.str("text"), block.get("data")) {
            (Some(text), _) if !std::io::stdout().is_terminal() => {
                terminal::raw(&format!("{}\n", text.strip_suffix('\n').unwrap_or(&text)))
            }
            (Some(text), _) => say!("{}", text.trim_end().replace("\r\n", "\n").replace('\t', "    ")),
            (_, Some(data)) => say!(
                "[{}, about {} bytes; --json has it]",
                block.str("mimeType").unwrap_or_default(),
                data.text().len() * 3 / 4
            ),
            _ => say!("{}", block.to_json().pretty()),
        }
    }
    if let Some(structured) = result.get("structuredContent").filter(|_| blocks.is_empty()) {
        say!("{}", structured.pretty());
    }
}

/// Show what the gate would do with a call, and which rule decides
#[derive(clap::Args)]
#[command(after_help = r#"Example:
  kanmon explain analyst/write_to_db '{"table": "scratch"}' --as claude-code"#)]
pub struct Explain {
    #[command(flatten)]
    invocation: Invocation,
}

impl Explain {
    pub async fn run(self, project: &Project) -> Result<()> {
        let (hub, params) = self.invocation.prepare(project).await?;
        let explanation: Explanation = hub.ask("kanmon/explain", params).await?;
        if self.invocation.json {
            terminal::json_line(&explanation);
            return Ok(());
        }
        let Explanation { server, tool, class, action, why, .. } = &explanation;
        say!("{}", kanmon_config::visible(&format!("{action}: {why}")));
        say!("{}", kanmon_config::visible(&format!("tool: {server}/{tool} ({class})")));
        if let Some(rule) = &explanation.rule_text {
            say!("\n[[rule]]\n{}", rule.trim_end());
        }
        if let Some(invalid) = explanation.invalid.as_ref().filter(|_| self.invocation.arguments != "{}") {
            say!("\nThese arguments would be refused before any rule is asked:\n{}", invalid.trim_end());
        }
        Ok(())
    }
}
