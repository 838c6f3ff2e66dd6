//! The running hub. `call/mod.rs` is the life of a call.

mod builtin;
pub mod call;
mod caller;
pub mod catalog;
mod chores;
mod load;
mod reload;
pub mod report;
mod rest;
mod service;
mod tasks;

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
pub use builtin::STATUS_TOOL;
pub use caller::{Caller, Who};
use kanmon_mcp::{AbortOnDrop, Changes};
use parking_lot::RwLock;
pub use service::Served;
use tokio::sync::{Mutex, mpsc};

use self::{catalog::Snapshot, load::Load, reload::Loader};
use crate::{project::State, settings::Settings};

/// How long after the start a list waits for servers that are starting. Some clients give up at 5 s.
const START_PATIENCE: Duration = Duration::from_secs(3);

pub struct Hub {
    pub state: State,
    pub address: SocketAddr,
    pub load: Load,
    pub telemetry: crate::telemetry::Telemetry,
    /// Tells this process from other replicas, and from its own earlier lives.
    id: String,
    started: Instant,
    snapshot: RwLock<Arc<Snapshot>>,
    loader: Mutex<Loader>,
    changes: Changes,
}

/// The address that the settings give the hub, if they give one.
pub fn public_url(settings: &Settings) -> Option<url::Url> {
    settings.http.public_url.clone().or_else(|| settings.auth.as_ref()?.hub_url())
}

fn url_of(settings: &Settings, address: SocketAddr) -> String {
    if let Some(url) = public_url(settings) {
        return url.as_str().trim_end_matches('/').to_owned();
    }
    let scheme = if settings.http.tls.is_some() { "https" } else { "http" };
    match address.ip().is_unspecified() {
        true => format!("{scheme}://localhost:{}", address.port()),
        false => format!("{scheme}://{address}"),
    }
}

impl Hub {
    /// Starts the servers that have consent. The hub looks after itself while the task lives.
    pub async fn start(state: State, address: SocketAddr) -> Result<(Arc<Self>, AbortOnDrop)> {
        let (events, upstream_events) = mpsc::channel(1024);
        let hub = Arc::new(Self {
            state,
            address,
            load: Load::default(),
            telemetry: Default::default(),
            id: kanmon_mcp::random_id(),
            started: Instant::now(),
            snapshot: RwLock::default(),
            loader: Mutex::new(Loader::new(events)),
            changes: Changes::default(),
        });
        chores::recover(&hub).await?;
        hub.refresh().await?;
        Ok((hub.clone(), AbortOnDrop::spawn(chores::run(hub, upstream_events))))
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.read().clone()
    }

    /// Takes in what has changed in the files and the state, without waiting for the next look.
    pub async fn refresh(&self) -> kanmon_store::Result<()> {
        self.loader.lock().await.reload(self, reload::Urgency::Now).await
    }

    /// The snapshot, once the servers have started or have had fair time to.
    pub async fn settled_snapshot(&self) -> Arc<Snapshot> {
        if let Some(patience) = START_PATIENCE.checked_sub(self.started.elapsed()) {
            let _the_rest_are_listed_as_pinned =
                tokio::time::timeout(patience, self.snapshot().settled()).await;
        }
        self.snapshot()
    }

    /// Whether servers may still be on their first start.
    pub fn is_young(&self) -> bool {
        self.started.elapsed() < Duration::from_secs(30)
    }

    /// Where people reach the hub, without a final slash.
    pub fn url(&self) -> String {
        url_of(&self.snapshot().settings, self.address)
    }

    pub fn review_url(&self, approval: &str) -> String {
        format!("{}/approvals/{approval}", self.url())
    }

    /// Ends every server.
    pub fn stop_servers(&self) {
        *self.snapshot.write() = Arc::default();
    }
}
