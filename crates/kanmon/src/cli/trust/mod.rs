//! `trust` and `update`: the review.

mod prompt;
mod trial;

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Result, bail};
use futures_util::future::join_all;
use kanmon_config::visible;
use kanmon_gate::lock::Pins;
use kanmon_packages::Package;
use kanmon_sandbox::HostGrant;

use super::{
    authority, hub_client, serve,
    terminal::{self, Style, say},
};
use crate::{
    consent::{Change, Consent, Files, Inspector, Proposal, Wanted, unpinned},
    decide::Approver,
    front::local,
    project::{Project, State, replace_file},
    upstream::{Listing, OffLimits, Spec, packages},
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
        let trusted: Vec<String> = if self.locked {
            review.launched().into_iter().map(|wanted| wanted.entry.name).collect()
        } else {
            review.packages().await?;
            let listings = review.start_servers().await?;
            review.tools(&listings).await?;
            listings.into_keys().collect()
        };
        review.reclass().await?;
        review.finish(&trusted)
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
                Ok(pin) => {
                    _ = self.put(Proposal::for_package(name, &pin, &self.known(name), Vec::new())).await?
                }
                Err(error) => self.left_out.push(format!("{name}: {error}")),
            }
        }
        Ok(())
    }

    /// Hears what each server that has consent offers. One that fails is started again if the person
    /// grants it a host that it was refused.
    async fn start_servers(&mut self) -> Result<BTreeMap<String, Arc<Listing>>> {
        let is_package = |wanted: &Wanted| {
            wanted.resolved.as_ref().is_ok_and(|resolved| matches!(Package::of(resolved), Ok(Some(_))))
        };
        let mut untried = self.launched();
        untried.retain(|wanted| !is_package(wanted) || self.known(&wanted.entry.name).package.is_some());
        let off_limits = OffLimits::find(&self.state.project, &self.files);
        let (mut listings, mut offered) = (BTreeMap::new(), Vec::new());
        while !untried.is_empty() {
            terminal::styled(Style::Dim, "\nStarting the servers to see their tools…");
            let trials =
                untried.iter().map(|wanted| trial::run(self.state, &off_limits, &self.consent, wanted));
            let trials = join_all(trials).await;
            for (wanted, trial) in std::mem::take(&mut untried).into_iter().zip(trials) {
                let (name, mut has_more) = (wanted.entry.name.clone(), false);
                for host in trial.blocked {
                    let offer = (name.clone(), host.clone());
                    if !offered.contains(&offer) {
                        offered.push(offer);
                        has_more |= self.offer_host(&name, host).await?;
                    }
                }
                match trial.listing {
                    Ok(listing) => drop(listings.insert(name, listing)),
                    Err(_) if has_more => untried.push(wanted),
                    Err(why) => {
                        self.left_out.push(format!("{name}: {why}. `kanmon logs {name}` may say more"))
                    }
                }
            }
        }
        Ok(listings)
    }

    /// Returns whether it is granted. The server chose the host, so `--yes` never grants it.
    async fn offer_host(&mut self, server: &str, host: HostGrant) -> Result<bool> {
        if self.options.yes {
            self.left_out.push(format!(
                "{server}: its connection to {host} was blocked. To allow it, run `kanmon trust` without --yes, \
                 or add \"{host}\" to `network` under [servers.{server}.sandbox] in kanmon.toml"
            ));
            return Ok(false);
        }
        let warnings = vec!["It tried to connect there as it started, and was blocked.".to_owned()];
        self.put(Proposal { warnings, ..Proposal::for_connection(server, host) }).await
    }

    async fn tools(&mut self, listings: &BTreeMap<String, Arc<Listing>>) -> Result<()> {
        let names = listings.iter().flat_map(|(server, listing)| {
            listing.tools.keys().map(move |tool| (server.as_str(), tool.as_str()))
        });
        let inspector = Inspector::new(self.consent.settings.scan.enabled, names);
        for (name, listing) in listings {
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
                .for_each(|pattern| _ = prompt::set_class(server, pins, pattern, |class| class.read = read));
        }
    }

    /// Shows a proposal, and applies it if the person agrees. Returns whether they did.
    async fn put(&mut self, mut proposal: Proposal) -> Result<bool> {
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
        let is_accepted = prompt::decide(&heading, &mut proposal, &known, self.options.yes).await?;
        if !is_accepted {
            self.left_out.push(format!(
                "{heading}: {}",
                if self.options.yes { "--yes never accepts what is flagged" } else { "not accepted" }
            ));
            return Ok(false);
        }
        proposal.warnings.clear();
        let (project, by) = (self.state.project.clone(), self.approver.name.clone());
        self.state.store.write(move |tx| proposal.apply(tx, &project, &by, None)).await?;
        // Only the lock: the rest must stay as it was when it was shown.
        self.files.reread_lock(&self.state.project);
        self.consent = Consent::follow(self.state, &self.files).await?;
        Ok(true)
    }

    fn finish(self, trusted: &[String]) -> Result<()> {
        let path = self.state.project.lock_file();
        if !path.exists() {
            replace_file(&path, &self.consent.lock.to_text(), 0o644)?;
        }
        let tools: usize = trusted.iter().map(|server| self.known(server).tools.len()).sum();
        say!(
            "\n{} server(s) and {tools} tool(s) are trusted. kanmon.lock has their definitions; commit it.",
            trusted.len()
        );
        for left_out in &self.left_out {
            terminal::styled(Style::Yellow, &format!("Left out: {}", visible(left_out)));
        }
        Ok(())
    }
}
