//! `trust` and `update`: the review.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use futures_util::future::join_all;
use kanmon_config::visible;
use kanmon_gate::{Class, Selector, Target, Validator, lock::Pins};
use kanmon_packages::Package;
use tokio::sync::mpsc;

use super::{
    authority, hub_client, serve,
    terminal::{self, Style, say},
};
use crate::{
    consent::{Change, Consent, Files, Inspector, Proposal, Wanted, unpinned},
    decide::Approver,
    front::local,
    project::{Project, State, replace_file},
    upstream::{Listing, OffLimits, Spec, Upstream, packages},
};

/// Review what is new or changed: each launch command, then each tool and its class
#[derive(Default, clap::Args)]
#[command(
    after_help = "Examples:\n  kanmon trust\n  kanmon trust --read 'github/search_*' --read 'github/get_*'"
)]
pub struct Trust {
    /// Accept all without asking, for CI. What is flagged is never accepted this way
    #[arg(long, short)]
    yes: bool,
    /// Run this server with all your privileges, as a `docker run` entry needs
    #[arg(long, value_name = "SERVER")]
    unconfined: Vec<String>,
    /// Confine this server again
    #[arg(long, value_name = "SERVER")]
    confined: Vec<String>,
    /// Class these tools as reads, which are allowed unless a rule says otherwise
    #[arg(long, value_name = "TOOL")]
    read: Vec<String>,
    /// Class these tools as writes, which ask unless a rule says otherwise
    #[arg(long, value_name = "TOOL")]
    write: Vec<String>,
    /// Start no server: accept the launch commands, and the tools as kanmon.lock has them
    #[arg(long)]
    locked: bool,
    /// Servers whose packages are looked up afresh.
    #[arg(skip)]
    update: Option<Vec<String>>,
}

/// Look for newer versions of npx and uvx packages, and review what would change
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kanmon update playwright")]
pub struct Update {
    /// [default: all]
    servers: Vec<String>,
    /// Accept all without asking, for CI. What is flagged is never accepted this way
    #[arg(long, short)]
    yes: bool,
}

impl Update {
    pub async fn run(self, project: Project) -> Result<()> {
        Trust { yes: self.yes, update: Some(self.servers), ..Trust::default() }.run(project).await
    }
}

impl Trust {
    pub async fn run(self, project: Project) -> Result<()> {
        project.require_servers_file()?;
        let state = project.open().await?;
        let approver = authority::approver(&state).await?;
        if !self.yes && !terminal::is_interactive() {
            bail!(
                "the review asks questions, so it needs an interactive terminal; in CI, --yes accepts all that is not flagged"
            );
        }
        self.review(&state, &approver).await?;
        // An idle hub would go on with the variables of whoever started it.
        if serve::stop(&state.project, local::Stop::IfUnused).await.is_err() {
            hub_client::refresh(&state.project).await;
        }
        say!(
            "Next: `kanmon connect HOST --write` for an editor, or `kanmon serve` for agents that use a URL."
        );
        Ok(())
    }

    pub async fn review(&self, state: &State, approver: &Approver) -> Result<()> {
        let files = Files::read(state);
        terminal::problems(&files.problems);
        if files.is_broken(&state.project) {
            bail!("mend the above, and run this again");
        }
        let mut named = self.unconfined.iter().chain(&self.confined).chain(self.update.iter().flatten());
        if let Some(name) =
            named.find(|name| !files.wanted().iter().any(|wanted| wanted.entry.name == **name))
        {
            bail!("{} has no server {name}", state.project.servers_file().display());
        }
        let consent = Consent::follow(state, &files).await?;
        let mut review = Review { options: self, state, approver, files, consent, left_out: Vec::new() };
        review.settings_and_launches().await?;
        review.lock().await?;
        if !self.locked {
            review.packages().await?;
            review.tools().await?;
        }
        review.reclass().await?;
        review.finish()
    }
}

/// Runs the review if the files ask for anything that has no consent.
pub async fn review_if_new(state: &State, approver: &Approver) -> Result<()> {
    let files = Files::read(state);
    let consent = Consent::follow(state, &files).await?;
    let is_unreviewed =
        |wanted: &Wanted| wanted.resolved.is_ok() && !consent.lock.servers.contains_key(&wanted.entry.name);
    if files.wanted().iter().any(is_unreviewed)
        || !Proposal::for_files(&consent, &files, &state.project).is_empty()
    {
        Trust::default().review(state, approver).await?;
    }
    Ok(())
}

struct Review<'a> {
    options: &'a Trust,
    state: &'a State,
    approver: &'a Approver,
    files: Files,
    consent: Consent,
    left_out: Vec<String>,
}

impl Review<'_> {
    fn launched(&self) -> Vec<Wanted> {
        self.files.wanted().iter().filter(|wanted| self.consent.launch(wanted).is_some()).cloned().collect()
    }

    fn known(&self, server: &str) -> Pins {
        self.consent.lock.servers.get(server).cloned().unwrap_or_default()
    }

    async fn settings_and_launches(&mut self) -> Result<()> {
        if let Some(proposal) = Proposal::for_settings(&self.consent, &self.files) {
            self.put(proposal).await?;
        }
        let off_limits = OffLimits::find(&self.state.project, &self.files);
        for wanted in self.files.wanted().to_vec() {
            let name = &wanted.entry.name;
            let confine = [(&self.options.unconfined, false), (&self.options.confined, true)]
                .into_iter()
                .find(|(names, _)| names.contains(name));
            let Some(mut proposal) = Proposal::for_launch(
                &self.consent,
                &wanted,
                &self.state.project,
                confine.map(|(_, confine)| confine),
            ) else {
                continue;
            };
            // What it needs cannot be told yet, and consent to nothing would leave it unable to work.
            if let Err(problem) = &wanted.resolved {
                self.left_out.push(format!("{name}: {}; {}", problem.message, problem.hint));
                continue;
            }
            if wanted.entry.masked() != wanted.entry {
                proposal.warnings.insert(
                    0,
                    format!("In full, with the values that are not stored: {}", wanted.entry.display()),
                );
            }
            if let (Change::Launch(launch), true) =
                (&proposal.change, matches!(wanted.entry.target, kanmon_config::Target::Stdio { .. }))
            {
                let spec = Spec::new(&self.state.project, &off_limits, &self.consent, &wanted, launch, None);
                if let (Ok((spec, _)), Ok(mode)) = (spec, kanmon_sandbox::support().await) {
                    proposal.warnings.extend(spec.gaps(mode));
                }
            }
            self.put(proposal).await?;
        }
        Ok(())
    }

    async fn lock(&mut self) -> Result<()> {
        let Some(lock) = self.files.lock.clone() else { return Ok(()) };
        let inspector = Inspector::of_lock(self.consent.settings.scan.enabled, Some(&lock));
        for wanted in self.launched() {
            for mut proposal in Proposal::for_lock(&self.consent, &lock, &wanted.entry.name, &inspector) {
                proposal.title += ", as kanmon.lock has them";
                self.put(proposal).await?;
            }
        }
        Ok(())
    }

    async fn packages(&mut self) -> Result<()> {
        let (installer, mut wanting) = (packages::installer(&self.state.project), Vec::new());
        for wanted in self.launched() {
            let (name, Ok(resolved)) = (wanted.entry.name, wanted.resolved) else { continue };
            let Ok(Some(package)) = Package::of(&resolved) else { continue };
            let pinned =
                packages::read_pin(self.known(&name).package.as_ref()).filter(|pin| pin.fits(&package));
            if pinned.is_none()
                || self.options.update.as_ref().is_some_and(|names| names.is_empty() || names.contains(&name))
            {
                terminal::styled(Style::Dim, &format!("Looking up {}…", visible(&package.name)));
                wanting.push((name, package, pinned));
            }
        }
        let resolved = join_all(wanting.iter().map(|(_, package, _)| installer.resolve(package))).await;
        for ((name, _, pinned), resolved) in wanting.iter().zip(resolved) {
            match resolved {
                Ok(pin) if pinned.as_ref().is_some_and(|pinned| pinned.digest() == pin.digest()) => {
                    say!("{} is up to date, at {}.", visible(name), pin.version)
                }
                Ok(pin) => self.put(Proposal::for_package(name, &pin, &self.known(name), Vec::new())).await?,
                Err(error) => self.left_out.push(format!("{name}: {error}")),
            }
        }
        Ok(())
    }

    async fn tools(&mut self) -> Result<()> {
        let listings = self.start_servers().await;
        let names = listings.iter().flat_map(|(server, listing)| {
            listing.tools.keys().map(move |tool| (server.as_str(), tool.as_str()))
        });
        let inspector = Inspector::new(self.consent.settings.scan.enabled, names);
        for (name, listing) in &listings {
            let known = self.known(name);
            let mut news = unpinned(name, listing, &known);
            news.tools.retain(|tool, _| {
                self.consent.launches.get(name).is_some_and(|launch| launch.tools.allows(tool))
            });
            for proposal in inspector.review(name, news).proposals(name, &known) {
                self.put(proposal).await?;
            }
        }
        Ok(())
    }

    /// Starts every server that has consent, just long enough to hear what it offers.
    async fn start_servers(&mut self) -> BTreeMap<String, std::sync::Arc<Listing>> {
        let (mut launched, events) = (self.launched(), mpsc::channel(1).0);
        let is_package = |wanted: &Wanted| {
            wanted.resolved.as_ref().is_ok_and(|resolved| matches!(Package::of(resolved), Ok(Some(_))))
        };
        launched.retain(|wanted| !is_package(wanted) || self.known(&wanted.entry.name).package.is_some());
        if !launched.is_empty() {
            terminal::styled(Style::Dim, "\nStarting the servers to see their tools…");
        }
        let off_limits = OffLimits::find(&self.state.project, &self.files);
        let hear = async |wanted: &Wanted| {
            let launch = self.consent.launch(wanted).ok_or("it has no consent")?;
            let (spec, network) =
                Spec::new(&self.state.project, &off_limits, &self.consent, wanted, launch, None)?;
            let stored = self.state.store.read(|tx| Ok((tx.list(Some(""))?, tx.list(Some(""))?))).await;
            let (granted, links) = stored.map_err(|error| error.to_string())?;
            let keeper = crate::oauth::Keeper(self.state.clone());
            let upstream = Upstream::start(
                spec,
                [network, crate::decide::Grant::hosts(&granted, &wanted.entry.name)].concat(),
                events.clone(),
                crate::oauth::Provider { keeper, subjects: Default::default(), hub_url: String::new() },
                &links,
            )?;
            upstream.main().settled().await?;
            upstream.seen().listing.ok_or_else(|| "it listed nothing".to_owned())
        };
        let mut listings = BTreeMap::new();
        for (wanted, heard) in launched.iter().zip(join_all(launched.iter().map(hear)).await) {
            let name = wanted.entry.name.clone();
            match heard {
                Ok(listing) => drop(listings.insert(name, listing)),
                Err(why) => self.left_out.push(format!("{name}: {why}. `kanmon logs {name}` may say more")),
            }
        }
        listings
    }

    /// Applies `--read` and `--write` to tools that were accepted before.
    async fn reclass(&mut self) -> Result<()> {
        for (server, known) in self.consent.lock.servers.clone() {
            let mut pins = Pins { tools: known.tools.clone(), ..Pins::default() };
            self.apply_class_options(&server, &mut pins);
            pins.tools.retain(|name, pin| known.tools[name] != *pin);
            if !pins.tools.is_empty() {
                self.put(Proposal::for_pins(&server, pins, &known, false)).await?;
            }
        }
        Ok(())
    }

    fn apply_class_options(&self, server: &str, pins: &mut Pins) {
        for (patterns, read) in [(&self.options.read, true), (&self.options.write, false)] {
            patterns
                .iter()
                .for_each(|pattern| _ = set_class(server, pins, pattern, |class| class.read = read));
        }
    }

    /// Shows a proposal, and applies it if the person agrees.
    async fn put(&mut self, mut proposal: Proposal) -> Result<()> {
        let (server, known) = (proposal.server.clone(), self.known(&proposal.server));
        if let Change::Pins(pins) = &mut proposal.change {
            self.apply_class_options(&server, pins);
            if let Some(pin) = packages::read_pin(pins.package.as_ref()) {
                let report = packages::advisories(&pin).await;
                proposal.is_flagged |=
                    report.findings.iter().any(kanmon_packages::osv::Finding::is_malicious);
                proposal.warnings.extend(packages::describe_advisories(&report));
            }
        }
        let heading = visible(&if server.is_empty() {
            proposal.title.clone()
        } else {
            format!("{server}: {}", proposal.title)
        });
        let (is_about_tools, mut is_whole) =
            (matches!(&proposal.change, Change::Pins(pins) if !pins.tools.is_empty()), proposal.is_flagged);
        let is_accepted = loop {
            terminal::styled(Style::Bold, &format!("\n{heading}"));
            if let Change::Pins(pins) = &proposal.change {
                proposal.diff = Proposal::for_pins(&server, pins.clone(), &known, false).diff;
            }
            match &proposal.change {
                Change::Pins(pins) if is_about_tools && !is_whole => summarise(&server, pins, &known),
                _ => terminal::diff(&proposal.diff),
            }
            proposal
                .warnings
                .iter()
                .for_each(|warning| terminal::styled(Style::Yellow, &format!("  ! {}", visible(warning))));
            if self.options.yes {
                break !proposal.is_flagged;
            }
            if is_about_tools {
                terminal::styled(
                    Style::Dim,
                    "  `s` shows all that the model sees. `read get_*`, `write TOOL` or `-private TOOL` changes classes.",
                );
            }
            let answer = terminal::ask("Accept? [y/N]").await?;
            match (answer.split_once(' '), &mut proposal.change) {
                (Some((verb, pattern)), Change::Pins(pins)) => amend(&server, pins, verb, pattern.trim()),
                _ if is_about_tools && answer == "s" => is_whole = true,
                _ => break terminal::is_yes(&answer),
            }
        };
        if !is_accepted {
            self.left_out.push(format!(
                "{heading}: {}",
                if self.options.yes { "--yes never accepts what is flagged" } else { "not accepted" }
            ));
            return Ok(());
        }
        proposal.warnings.clear();
        let (project, by) = (self.state.project.clone(), self.approver.name.clone());
        self.state.store.write(move |tx| proposal.apply(tx, &project, &by, None)).await?;
        // Only the lock: the rest must stay as it was when it was shown.
        self.files.reread_lock(&self.state.project);
        self.consent = Consent::follow(self.state, &self.files).await?;
        Ok(())
    }

    fn finish(self) -> Result<()> {
        let path = self.state.project.lock_file();
        if !path.exists() {
            replace_file(&path, &self.consent.lock.to_text(), 0o644)?;
        }
        let launched = self.launched();
        let tools: usize = launched.iter().map(|wanted| self.known(&wanted.entry.name).tools.len()).sum();
        say!(
            "\n{} server(s) and {tools} tool(s) are trusted. kanmon.lock has their definitions; commit it.",
            launched.len()
        );
        for left_out in &self.left_out {
            terminal::styled(Style::Yellow, &format!("Left out: {}", visible(left_out)));
        }
        Ok(())
    }
}

/// Returns whether `pattern` selects any tool.
fn set_class(server: &str, pins: &mut Pins, pattern: &str, set: impl Fn(&mut Class)) -> bool {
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
