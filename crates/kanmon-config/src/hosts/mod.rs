//! Points an editor or agent at the hub, and finds the entries that still go round it.

mod edit;
mod install;
mod survey;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde_json::{Value, json};

pub use install::{Installed, backups};
pub use survey::{Bypass, Stray, bypasses, strays};

use crate::servers::PROJECT_FILE;
use crate::text::fold;
use crate::{ServerEntry, read_servers, visible};

const HUB_NAME: &str = "kanmon";
const APP_SETTINGS: &str = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    ClaudeCode,
    ClaudeDesktop,
    Cursor,
    VsCode,
    Codex,
    Gemini,
    Windsurf,
    Zed,
    LangGraph,
}

impl Host {
    pub const ALL: [Self; 9] = [
        Self::ClaudeCode,
        Self::ClaudeDesktop,
        Self::Cursor,
        Self::VsCode,
        Self::Codex,
        Self::Gemini,
        Self::Windsurf,
        Self::Zed,
        Self::LangGraph,
    ];

    /// The name on the command line, which is also the host's principal.
    pub fn name(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude-code",
            Self::ClaudeDesktop => "claude-desktop",
            Self::Cursor => "cursor",
            Self::VsCode => "vscode",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::Windsurf => "windsurf",
            Self::Zed => "zed",
            Self::LangGraph => "langgraph",
        }
    }

    /// The file that gets the hub's entry: the project's own where the host has one.
    pub fn file(self, project: &Path, home: &Path) -> Option<PathBuf> {
        self.project_file().map(|file| project.join(file)).or_else(|| self.user_file(home))
    }

    fn project_file(self) -> Option<&'static str> {
        match self {
            Self::ClaudeCode => Some(PROJECT_FILE),
            Self::Cursor => Some(".cursor/mcp.json"),
            Self::VsCode => Some(".vscode/mcp.json"),
            Self::Codex => Some(".codex/config.toml"),
            Self::Gemini => Some(".gemini/settings.json"),
            Self::Zed => Some(".zed/settings.json"),
            Self::ClaudeDesktop | Self::Windsurf | Self::LangGraph => None,
        }
    }

    fn user_file(self, home: &Path) -> Option<PathBuf> {
        Some(match self {
            Self::ClaudeCode => home.join(".claude.json"),
            Self::ClaudeDesktop => home.join(APP_SETTINGS).join("Claude/claude_desktop_config.json"),
            Self::VsCode => home.join(APP_SETTINGS).join("Code/User/mcp.json"),
            Self::Windsurf => home.join(".codeium/windsurf/mcp_config.json"),
            Self::Zed => home.join(".config/zed/settings.json"),
            Self::Cursor | Self::Codex | Self::Gemini | Self::LangGraph => home.join(self.project_file()?),
        })
    }

    fn root_key(self) -> &'static str {
        match self {
            Self::VsCode => "servers",
            Self::Codex => "mcp_servers",
            Self::Zed => "context_servers",
            _ => "mcpServers",
        }
    }
}

/// The folders of a project in which hosts keep their settings, like `.vscode`.
pub fn project_folders() -> impl Iterator<Item = &'static str> {
    Host::ALL.into_iter().filter_map(|host| Some(host.project_file()?.split_once('/')?.0))
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Host {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|host| fold(host.name()) == fold(name)).ok_or_else(|| {
            format!("unknown host `{}`: use one of {}", visible(name), Self::ALL.map(Self::name).join(", "))
        })
    }
}

/// A host and the hub that it should use. All paths are absolute.
#[derive(Clone, Copy, Debug)]
pub struct Connection<'a> {
    pub host: Host,
    /// The kanmon program.
    pub kanmon: &'a Path,
    /// The server list that the hub reads now. It need not exist.
    pub config: &'a Path,
    pub home: &'a Path,
}

impl Connection<'_> {
    /// The text to paste into the host's file, or for LangGraph into a program.
    pub fn snippet(&self) -> String {
        let entries = read_servers(self.config).entries;
        let entry = self.hub_entry(self.config, &entries, &[]);
        match self.host {
            Host::Codex => edit::toml_snippet(self.host.root_key(), HUB_NAME, &entry),
            Host::LangGraph => format!(
                "import os\n\nfrom langchain_mcp_adapters.client import MultiServerMCPClient\n\n\
                 client = MultiServerMCPClient({{\n    \"{HUB_NAME}\": {{\n        \"transport\": \"stdio\",\n        \
                 \"command\": {},\n        \"args\": {},\n        \"env\": dict(os.environ),\n    }}\n}})\n",
                entry["command"], entry["args"]
            ),
            host => format!("{:#}\n", json!({ host.root_key(): { HUB_NAME: entry } })),
        }
    }

    /// Codex and Gemini CLI withhold variables from a server unless its entry names them, and only
    /// VS Code can prompt for its `inputs`, so the hub's entry passes on what its servers need.
    fn hub_entry(&self, config: &Path, behind: &[ServerEntry], inputs: &[String]) -> Value {
        let mut entry = json!({
            "command": self.kanmon.to_string_lossy(),
            "args": ["stdio", "--config", config.to_string_lossy(), "--as", self.host.name()],
        });
        let mut passed = BTreeMap::new();
        for server in behind {
            match self.host {
                Host::Codex | Host::Gemini => {
                    passed.extend(
                        server.variables().into_iter().map(|name| (name.clone(), format!("${{{name}}}"))),
                    );
                }
                _ => server.for_each_reference(|reference| {
                    if reference.kind == Some("input") && inputs.iter().any(|id| id == reference.name) {
                        passed
                            .extend(reference.variable().zip(Some(format!("${{input:{}}}", reference.name))));
                    }
                }),
            }
        }
        if matches!(self.host, Host::ClaudeCode | Host::VsCode) {
            entry["type"] = "stdio".into();
        }
        match self.host {
            _ if passed.is_empty() => {}
            Host::Codex => entry["env_vars"] = passed.into_keys().collect(),
            _ => entry["env"] = json!(passed),
        }
        entry
    }
}
