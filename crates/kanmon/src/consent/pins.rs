//! Compares what a server offers with what was reviewed.

use std::{cell::OnceCell, fmt::Write};

use kanmon_gate::{
    Class,
    lock::{Lock, Pins, ToolPin, is_unchanged},
};
use kanmon_scan::{Finding, Scanner, Severity, ToolNames};
use kanmon_wire::Json;
use serde_json::Value;

use super::{Change, Proposal, proposal::diff};
use crate::upstream::{Listing, packages};

/// What `listing` offers beyond `pins`, with a class proposed for each tool.
pub fn unpinned(server: &str, listing: &Listing, pins: &Pins) -> Pins {
    let is_new = |pinned: Option<&Json>, live| pinned.is_none_or(|pinned| !is_unchanged(pinned, live));
    let propose = |(name, definition): (&String, &Json)| {
        let proposed = kanmon_scan::propose(server, &definition.read().unwrap_or_default());
        let class = Class {
            read: proposed.read,
            untrusted: proposed.untrusted,
            private: proposed.private,
            outbound: proposed.outbound,
        };
        // A server cannot talk its way into a looser class than a person gave it.
        let class = pins.tools.get(name).map_or(class, |pin| pin.class.strictest(class));
        (name.clone(), ToolPin { class, definition: definition.clone() })
    };
    let tools = listing
        .tools
        .iter()
        .filter(|(name, live)| is_new(pins.tools.get(*name).map(|pin| &pin.definition), live));
    let prompts = listing.prompts.iter().filter(|(name, live)| is_new(pins.prompts.get(*name), live));
    Pins {
        package: None,
        instructions: listing.instructions.clone().filter(|live| pins.instructions.as_ref() != Some(live)),
        tools: tools.map(propose).collect(),
        prompts: prompts.map(|(name, live)| (name.clone(), live.clone())).collect(),
    }
}

/// Scans definitions. The rules are compiled only if there is something to scan.
pub struct Inspector {
    scanner: Option<OnceCell<Scanner>>,
    names: ToolNames,
}

/// Definitions that wait for a person.
#[derive(Default)]
pub struct Reviewed {
    /// All in which the scan found nothing grave.
    pub clean: Pins,
    /// Each of the others by itself, so that none is accepted in a batch.
    pub flagged: Vec<Pins>,
    pub findings: Vec<Finding>,
}

impl Inspector {
    /// `names` are the `(server, tool)` pairs of every server.
    pub fn new<'a>(is_enabled: bool, names: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        Self { scanner: is_enabled.then(OnceCell::new), names: names.collect() }
    }

    pub fn of_lock(is_enabled: bool, lock: Option<&Lock>) -> Self {
        let servers = lock.into_iter().flat_map(|lock| &lock.servers);
        Self::new(
            is_enabled,
            servers.flat_map(|(server, pins)| {
                pins.tools.keys().map(move |tool| (server.as_str(), tool.as_str()))
            }),
        )
    }

    pub fn scan(&self, server: &str, definition: &Value) -> Vec<Finding> {
        let scan = |scanner: &OnceCell<Scanner>| {
            scanner.get_or_init(Scanner::new).scan(server, definition, &self.names)
        };
        self.scanner.as_ref().map(scan).unwrap_or_default()
    }

    pub fn review(&self, server: &str, pins: Pins) -> Reviewed {
        let mut reviewed = Reviewed::default();
        reviewed.clean.package = pins.package;
        let mut sort = |definition: Value, add: &dyn Fn(&mut Pins)| {
            let findings = self.scan(server, &definition);
            if findings.iter().any(|finding| finding.severity == Severity::High) {
                add(reviewed.flagged.push_mut(Pins::default()));
            } else {
                add(&mut reviewed.clean);
            }
            reviewed.findings.extend(findings);
        };
        if let Some(text) = &pins.instructions {
            sort(text.as_str().into(), &|pins| pins.instructions = Some(text.clone()));
        }
        for (name, pin) in &pins.tools {
            sort(pin.definition.read().unwrap_or_default(), &|pins| {
                drop(pins.tools.insert(name.clone(), pin.clone()))
            });
        }
        for (name, prompt) in &pins.prompts {
            sort(prompt.read().unwrap_or_default(), &|pins| {
                drop(pins.prompts.insert(name.clone(), prompt.clone()))
            });
        }
        reviewed
    }
}

impl Reviewed {
    /// `known` is what has been accepted of the server so far.
    pub fn proposals(&self, server: &str, known: &Pins) -> Vec<Proposal> {
        let batches = self.flagged.iter().map(|pins| (pins, true)).chain([(&self.clean, false)]);
        let propose = |(pins, is_flagged): (&Pins, bool)| {
            let concerns = |finding: &&Finding| match finding.tool.as_str() {
                "" => pins.instructions.is_some(),
                name => pins.tools.contains_key(name) || pins.prompts.contains_key(name),
            };
            let warn = |finding: &Finding| {
                let name = if finding.tool.is_empty() { "the instructions" } else { &finding.tool };
                format!(
                    "{}, in {name}: {}: {}",
                    finding.severity.as_str(),
                    finding.kind.summary(),
                    finding.evidence
                )
            };
            let warnings = self
                .findings
                .iter()
                .filter(|finding| finding.severity > Severity::Low)
                .filter(concerns)
                .map(warn)
                .collect();
            Proposal { warnings, ..Proposal::for_pins(server, pins.clone(), known, is_flagged) }
        };
        batches.filter(|(pins, _)| **pins != Pins::default()).map(propose).collect()
    }
}

impl Proposal {
    pub fn for_pins(server: &str, pins: Pins, known: &Pins, is_flagged: bool) -> Self {
        let (title, diff) = (title(&pins, is_flagged), describe(&pins, known));
        Self {
            server: server.to_owned(),
            title,
            diff,
            warnings: Vec::new(),
            is_flagged,
            change: Change::Pins(pins),
        }
    }
}

fn title(pins: &Pins, is_flagged: bool) -> String {
    let count = |number: usize, what: &str| {
        (number > 0).then(|| format!("{number} {what}{}", if number == 1 { "" } else { "s" }))
    };
    let parts = [
        pins.package.as_ref().map(|_| "its package".to_owned()),
        match pins.tools.keys().next() {
            Some(name) if is_flagged && pins.tools.len() == 1 => Some(format!("the tool {name:.100}")),
            _ => count(pins.tools.len(), "tool"),
        },
        count(pins.prompts.len(), "prompt"),
        pins.instructions.as_ref().map(|_| "its instructions".to_owned()),
    ];
    format!(
        "accept {}{}",
        parts.into_iter().flatten().collect::<Vec<_>>().join(", "),
        if is_flagged { ", FLAGGED by the scan" } else { "" }
    )
}

/// New definitions in full, and changed ones as a diff.
fn describe(pins: &Pins, known: &Pins) -> String {
    let mut text = String::new();
    let mut section = |heading: String, old: Option<String>, new: String| {
        let state = if old.is_some() { "changed" } else { "new" };
        let _writes_to_a_string =
            write!(text, "@@ {state} {heading}\n{}", diff(&old.unwrap_or_default(), &new));
    };
    if let Some(package) = &pins.package {
        let show = |package: &Value| packages::describe(package, known.package.is_some());
        section("package".to_owned(), known.package.as_ref().map(show), show(package));
    }
    if let Some(instructions) = &pins.instructions {
        section("instructions".to_owned(), known.instructions.clone(), instructions.clone());
    }
    for (name, pin) in &pins.tools {
        let show = |pin: &ToolPin| format!("class: {}\n{}", pin.class, pin.definition.pretty());
        section(format!("tool {name:?}"), known.tools.get(name).map(show), show(pin));
    }
    for (name, prompt) in &pins.prompts {
        section(format!("prompt {name:?}"), known.prompts.get(name).map(Json::pretty), prompt.pretty());
    }
    text
}
