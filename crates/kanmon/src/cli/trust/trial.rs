//! Starts a server just long enough to hear what it offers, and what it tries to reach.

use std::sync::Arc;

use kanmon_sandbox::HostGrant;
use tokio::sync::mpsc;

use crate::{
    consent::{Consent, Wanted},
    decide::Grant,
    oauth::{Keeper, Provider},
    project::State,
    upstream::{Event, Listing, OffLimits, Spec, Upstream},
};

/// Each is a question for a person, and a server can make up any number.
const MAX_HOSTS: usize = 8;

pub(super) struct Trial {
    /// Or why it did not start.
    pub listing: Result<Arc<Listing>, String>,
    /// The grants that would have allowed the connections that were blocked.
    pub blocked: Vec<HostGrant>,
}

pub(super) async fn run(state: &State, off_limits: &OffLimits, consent: &Consent, wanted: &Wanted) -> Trial {
    let (sender, mut events) = mpsc::channel(256);
    let hear = async {
        let launch = consent.launch(wanted).ok_or("it has no consent")?;
        let (spec, mut network) = Spec::new(&state.project, off_limits, consent, wanted, launch, None)?;
        let stored = state.store.read(|tx| Ok((tx.list(Some(""))?, tx.list(Some(""))?))).await;
        let (granted, links) = stored.map_err(|error| error.to_string())?;
        network.extend(Grant::hosts(&granted, &wanted.entry.name));
        let provider =
            Provider { keeper: Keeper(state.clone()), subjects: Default::default(), hub_url: String::new() };
        let upstream = Upstream::start(spec, network, sender, provider, &links)?;
        upstream.main().settled().await?;
        upstream.seen().listing.ok_or_else(|| "it listed nothing".to_owned())
    };
    let (mut hear, mut blocked) = (std::pin::pin!(hear), Vec::new());
    loop {
        tokio::select! {
            // A blocked connection comes before the failure that it causes.
            biased;
            Some(event) = events.recv() => {
                if let Event::Blocked(_, connection) = event {
                    let is_news = |host: &HostGrant| blocked.len() < MAX_HOSTS && !blocked.contains(host);
                    blocked.extend(connection.grant.filter(is_news));
                }
            }
            listing = &mut hear => return Trial { listing, blocked },
        }
    }
}
