//! Shows one proposal, and takes the person's answer and their changes to its classes.

use std::collections::BTreeMap;

use anyhow::Result;
use kanmon_config::visible;
use kanmon_gate::{Class, Selector, Target, Validator, lock::Pins};

use crate::{
    cli::terminal::{self, Style, say},
    consent::{Change, Proposal},
};

/// Returns whether it is accepted. `is_automatic` asks nobody, and accepts all that is not flagged.
pub(super) async fn decide(
    heading: &str,
    proposal: &mut Proposal,
    known: &Pins,
    is_automatic: bool,
) -> Result<bool> {
    let server = &proposal.server.clone();
    let (is_about_tools, mut is_whole) =
        (matches!(&proposal.change, Change::Pins(pins) if !pins.tools.is_empty()), proposal.is_flagged);
    loop {
        terminal::styled(Style::Bold, &format!("\n{heading}"));
        if let Change::Pins(pins) = &proposal.change {
            proposal.diff = Proposal::for_pins(server, pins.clone(), known, false).diff;
        }
        match &proposal.change {
            Change::Pins(pins) if is_about_tools && !is_whole => summarise(server, pins, known),
            _ => terminal::diff(&proposal.diff),
        }
        proposal
            .warnings
            .iter()
            .for_each(|warning| terminal::styled(Style::Yellow, &format!("  ! {}", visible(warning))));
        if is_automatic {
            return Ok(!proposal.is_flagged);
        }
        if is_about_tools {
            terminal::styled(
                Style::Dim,
                "  `s` shows all that the model sees. `read get_*`, `write TOOL` or `-private TOOL` changes classes.",
            );
        }
        let answer = terminal::ask("Accept? [y/N]").await?;
        match (answer.split_once(' '), &mut proposal.change) {
            (Some((verb, pattern)), Change::Pins(pins)) => amend(server, pins, verb, pattern.trim()),
            _ if is_about_tools && answer == "s" => is_whole = true,
            _ => return Ok(terminal::is_yes(&answer)),
        }
    }
}

/// Returns whether `pattern` selects any tool.
pub(super) fn set_class(server: &str, pins: &mut Pins, pattern: &str, set: impl Fn(&mut Class)) -> bool {
    let is_selected = |name: &String| {
        let target = Target {
            server: server.to_owned(),
            name: name.clone(),
            public_name: format!("{server}__{name}"),
            class: Class::UNKNOWN,
        };
        Selector(pattern.to_owned()).matches(&target)
    };
    pins.tools.iter_mut().filter(|(name, _)| is_selected(name)).map(|(_, pin)| set(&mut pin.class)).count()
        > 0
}

fn amend(server: &str, pins: &mut Pins, verb: &str, pattern: &str) {
    let is_set = !verb.starts_with('-');
    let is_understood = match verb.trim_start_matches(['+', '-']) {
        "read" => set_class(server, pins, pattern, |class| class.read = is_set),
        "write" => set_class(server, pins, pattern, |class| class.read = !is_set),
        "untrusted" => set_class(server, pins, pattern, |class| class.untrusted = is_set),
        "private" => set_class(server, pins, pattern, |class| class.private = is_set),
        "outbound" => set_class(server, pins, pattern, |class| class.outbound = is_set),
        _ => false,
    };
    if !is_understood {
        say!(
            "That changes no tool. Write it like `read search_*` or `-private echo`; the labels are untrusted, private and outbound."
        );
    }
}

/// New tools as a table, and all else as a diff.
fn summarise(server: &str, pins: &Pins, known: &Pins) {
    let (changed, new): (BTreeMap<_, _>, BTreeMap<_, _>) =
        pins.tools.clone().into_iter().partition(|(name, _)| known.tools.contains_key(name));
    let row = |(name, pin): (&String, &kanmon_gate::lock::ToolPin)| {
        let definition: serde_json::Value = pin.definition.read().unwrap_or_default();
        let fault = definition
            .get("inputSchema")
            .and_then(|schema| Validator::new(schema).err())
            .map(|fault| format!("BROKEN SCHEMA: {fault}"));
        let previews = if definition["_meta"]["kanmon/preview"] == true { ", previews" } else { "" };
        let about = fault
            .unwrap_or_else(|| terminal::brief(definition["description"].as_str().unwrap_or_default(), 38));
        [format!("  {name}"), format!("{}{previews}", pin.class), about]
    };
    if !new.is_empty() {
        terminal::table(["  TOOL", "CLASS (reads pass, writes ask)", "DESCRIPTION"], new.iter().map(row));
    }
    let (changed_prompts, new_prompts): (BTreeMap<_, _>, BTreeMap<_, _>) =
        pins.prompts.clone().into_iter().partition(|(name, _)| known.prompts.contains_key(name));
    if !new_prompts.is_empty() {
        say!("  Prompts: {}", visible(&new_prompts.into_keys().collect::<Vec<_>>().join(", ")));
    }
    terminal::diff(
        &Proposal::for_pins(
            server,
            Pins { tools: changed, prompts: changed_prompts, ..pins.clone() },
            known,
            false,
        )
        .diff,
    );
}
