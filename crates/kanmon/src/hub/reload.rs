//! Builds the next snapshot when the files, the consent or a server's lists have changed.

use std::{collections::HashMap, net::SocketAddr, sync::Arc, time::Duration};

use kanmon_gate::{approval::Status, lock::Pins};
use kanmon_mcp::{Topic, client::List};
use kanmon_store::Tx;
use tokio::sync::mpsc;

use super::{
    Hub,
    catalog::{Offer, Snapshot, Source, ViewName},
};
use crate::{
    consent::{Consent, Files, Inspector, Proposal, Stamp, Wanted},
    credentials::Token,
    decide::Grant,
    oauth::{Guard, Keeper, Link, Provider},
    project::State,
    upstream::{Event, OffLimits, Spec, Upstream},
};

/// The principal of the requests that the project's files and the servers' lists give rise to.
const PROPOSER: &str = "kanmon:config";
const CALL_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Urgency {
    /// A file counts as edited once it has stopped changing, since editors save in several steps.
    Routine,
    Now,
    /// A server has changed, so there is a new snapshot whatever else has.
    ServerChanged,
}

pub(super) struct Loader {
    events: mpsc::Sender<Event>,
    read_at: Option<Stamp>,
    last_seen: Option<Stamp>,
    revision: Option<i64>,
    inputs: Arc<Inputs>,
    /// The identities of the proposals that were last put in the queue.
    queued: Option<(Vec<String>, Vec<String>)>,
}

#[derive(Clone, Default)]
struct Inputs {
    files: Files,
    consent: Consent,
    tokens: Vec<Token>,
    connections: Vec<Grant>,
    links: Vec<Link>,
    /// The proposals that follow from the files alone.
    proposals: Vec<Proposal>,
}

impl Loader {
    pub(super) fn new(events: mpsc::Sender<Event>) -> Self {
        Self { events, read_at: None, last_seen: None, revision: None, inputs: Arc::default(), queued: None }
    }

    pub(super) async fn reload(&mut self, hub: &Hub, urgency: Urgency) -> kanmon_store::Result<()> {
        let before = self.inputs.clone();
        // Pins must hold even while the store is down.
        let read = self.read_inputs(&hub.state, urgency).await;
        let is_same = Arc::ptr_eq(&before, &self.inputs);
        if !is_same || urgency == Urgency::ServerChanged {
            let (state, inputs, events, address, old) =
                (hub.state.clone(), self.inputs.clone(), self.events.clone(), hub.address, hub.snapshot());
            let is_consent_same = is_same || (before.consent == inputs.consent);
            let built = tokio::task::spawn_blocking(move || {
                build(&state, &inputs, &old, is_consent_same, address, &events)
            })
            .await;
            publish(
                hub,
                Arc::new(built.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()))),
            );
        }
        read?;
        self.queue_proposals(hub).await
    }

    async fn read_inputs(&mut self, state: &State, urgency: Urgency) -> kanmon_store::Result<()> {
        let stamp = Some(Files::stamp(&state.project));
        let is_steady = std::mem::replace(&mut self.last_seen, stamp) == stamp || urgency == Urgency::Now;
        let mut files = None;
        if is_steady && self.read_at != stamp {
            let mut read = Files::read(state);
            read.problems
                .iter()
                .filter(|problem| problem.is_error())
                .for_each(|problem| tracing::warn!("{problem}"));
            Consent::follow(state, &read).await?;
            read.servers = read.servers.or_else(|| self.inputs.files.servers.clone());
            files = Some(read);
        }
        let revision = Some(state.store.poll().await?.config);
        let has_lapsed = self
            .inputs
            .connections
            .iter()
            .any(|grant| grant.expires.is_some_and(|expires| expires <= kanmon_store::now()));
        if files.is_none() && revision == self.revision && !has_lapsed {
            return Ok(());
        }
        let load = |tx: &mut Tx| Ok((Consent::load(tx)?, tx.list(None)?, tx.list(Some(""))?, tx.list(None)?));
        let (consent, tokens, connections, links) = state.store.read(load).await?;
        if files.is_some() {
            self.read_at = stamp;
        }
        let (files, project) = (files.unwrap_or_else(|| self.inputs.files.clone()), state.project.clone());
        let propose = move || {
            let proposals = Proposal::for_files(&consent, &files, &project);
            Inputs { files, consent, tokens, connections, links, proposals }
        };
        self.inputs = Arc::new(
            tokio::task::spawn_blocking(propose)
                .await
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic())),
        );
        self.revision = revision;
        Ok(())
    }

    /// Puts what waits for a person in the approval queue, and withdraws what no longer does.
    async fn queue_proposals(&mut self, hub: &Hub) -> kanmon_store::Result<()> {
        let snapshot = hub.snapshot();

        // What a server that is still starting has proposed before may well stand.
        let is_unheard = |server: &&Arc<super::catalog::Server>| {
            server.source.upstream.is_ok() && server.source.offer.listing.is_none()
        };
        let unheard: Vec<String> =
            snapshot.servers.values().filter(is_unheard).map(|server| server.source.name.clone()).collect();
        let wanted = (snapshot.proposal_identities.clone(), unheard.clone());
        if self.queued.as_ref() == Some(&wanted) {
            return Ok(());
        }
        let is_final = unheard.is_empty();
        let sync = move |tx: &mut Tx| {
            let now = tx.now;
            for request in tx.open_requests(PROPOSER)? {
                let petition = &request.petition;
                let is_stale = !snapshot.proposal_identities.contains(&petition.identity)
                    && !unheard.contains(&petition.server);
                if is_stale && request.status() == Status::Pending {
                    tx.update(&request.id, "kanmon, as it no longer applies", |request| {
                        drop(request.withdraw(now))
                    })?;
                }
            }
            let lifetime = snapshot.settings.approval.expire;
            snapshot
                .proposals
                .iter()
                .try_for_each(|proposal| tx.hold(proposal.request(PROPOSER, lifetime)).map(drop))
        };
        if is_final || self.queued.is_some() || !wanted.0.is_empty() {
            hub.state.store.write_lightly(sync).await?;
            self.queued = Some(wanted);
        }
        Ok(())
    }
}

fn build(
    state: &State,
    inputs: &Inputs,
    old: &Snapshot,
    is_consent_same: bool,
    address: SocketAddr,
    events: &mpsc::Sender<Event>,
) -> Snapshot {
    let Inputs { files, consent, .. } = inputs;
    let provider = Provider {
        keeper: Keeper(state.clone()),
        subjects: old.subjects.clone(),
        hub_url: super::url_of(&consent.settings, address),
    };
    let off_limits = OffLimits::find(&state.project, files);
    let start = |wanted: &Wanted| {
        let name = &wanted.entry.name;
        wanted.resolved.as_ref().map_err(|problem| format!("{}; {}", problem.message, problem.hint))?;
        let launch = consent.launch(wanted).ok_or_else(|| match consent.launches.contains_key(name) {
            true => "its entry has changed since it was trusted; the user should run `kanmon trust`",
            false => "it has not been trusted yet; the user should run `kanmon trust`",
        })?;
        let (spec, mut network) =
            Spec::new(&state.project, &off_limits, consent, wanted, launch, Some(address.port()))?;
        network.extend(Grant::hosts(&inputs.connections, name));
        let running = old.servers.get(name).and_then(|server| server.source.upstream.clone().ok());
        let running = running
            .filter(|upstream| *upstream.spec() == spec && upstream.follow_links(&inputs.links))
            .inspect(|upstream| upstream.set_network(network.clone()));
        running.map_or_else(
            || Upstream::start(spec, network, events.clone(), provider.clone(), &inputs.links).map(Arc::new),
            Ok,
        )
    };
    let upstreams: Vec<Result<Arc<Upstream>, String>> = files.wanted().iter().map(start).collect();
    let seen: HashMap<&str, _> = (files.wanted().iter().zip(&upstreams))
        .filter_map(|(wanted, upstream)| Some((wanted.entry.name.as_str(), upstream.as_ref().ok()?.seen())))
        .collect();
    let live = seen.iter().flat_map(|(server, seen)| {
        seen.listing.iter().flat_map(|listing| listing.tools.keys()).map(|tool| (*server, tool.as_str()))
    });
    let inspector = Inspector::new(consent.settings.scan.enabled, live);

    let (mut proposals, no_pins) = (inputs.proposals.clone(), Pins::default());
    let mut source = |(wanted, upstream): (&Wanted, Result<Arc<Upstream>, String>)| {
        let name = wanted.entry.name.clone();
        let (settings, pins) =
            (consent.settings.server(&name), consent.lock.servers.get(&name).unwrap_or(&no_pins));
        let mut offer = Arc::default();
        if let (Some(seen), Some(launch)) = (seen.get(name.as_str()), consent.launch(wanted)) {
            let is_current = |source: &&Source| {
                is_consent_same
                    && source.upstream.is_ok()
                    && source.offer.listing.as_ref().map(Arc::as_ptr)
                        == seen.listing.as_ref().map(Arc::as_ptr)
            };
            let follows = settings.follow.unwrap_or(wanted.is_analyst());
            let fresh = || {
                Arc::new(Offer::new(&name, pins, seen.listing.clone(), &launch.tools, follows, &inspector))
            };
            offer = old
                .servers
                .get(&name)
                .map(|server| &server.source)
                .filter(is_current)
                .map_or_else(fresh, |source| source.offer.clone());
            // What the lock file proposes for a server comes first, and usually settles these.
            if !inputs.proposals.iter().any(|proposal| proposal.server == name) {
                proposals.extend(offer.proposals.iter().cloned());
                proposals.extend(
                    seen.unpinned_package
                        .iter()
                        .map(|pin| Proposal::for_package(&name, pin, pins, Vec::new())),
                );
            }
        }
        Source {
            fingerprint: state.private_digest(&[&upstream
                .as_ref()
                .map(|upstream| upstream.spec().destination())
                .unwrap_or_default()]),
            timeout: settings
                .timeout
                .map(|span| span.0)
                .or(wanted.entry.call_timeout)
                .unwrap_or(CALL_TIMEOUT),
            is_shared: settings.shared,
            is_builtin: wanted.is_analyst(),
            name,
            upstream,
            offer,
        }
    };
    let sources = files.wanted().iter().zip(upstreams.clone()).map(&mut source).collect();
    let mut snapshot = Snapshot::new(
        consent.settings.clone(),
        sources,
        inputs.tokens.clone(),
        files.problems.clone(),
        proposals,
    );
    snapshot.guard =
        Guard::follow(old.guard.as_ref(), &consent.settings, &provider.hub_url, &provider.subjects);
    snapshot.subjects = provider.subjects;
    snapshot
}

fn publish(hub: &Hub, new: Arc<Snapshot>) {
    let old = std::mem::replace(&mut *hub.snapshot.write(), new.clone());
    if !hub.changes.is_watched() {
        return;
    }
    let differs = |list| {
        let [was, is] =
            [&old, &new].map(|snapshot| snapshot.view(&ViewName::All).map(|view| view.list(list, snapshot)));
        was != is || old.settings.profiles != new.settings.profiles
    };
    // The status tool comes and goes with the hub's troubles.
    if differs(List::Tools) || old.has_troubles != new.has_troubles {
        hub.changes.announce(Topic::Tools);
    }
    if differs(List::Prompts) {
        hub.changes.announce(Topic::Prompts);
    }
    if differs(List::Resources) || differs(List::Templates) {
        hub.changes.announce(Topic::Resources);
    }
}
