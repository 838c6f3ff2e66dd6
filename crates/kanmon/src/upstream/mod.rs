//! The servers behind the hub: how each is started, confined and kept running.

pub mod analyst;
mod env_files;
mod listing;
mod log;
mod off_limits;
pub mod packages;
mod secrets;
mod spec;
mod supervise;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use kanmon_mcp::{AbortOnDrop, client::Connection};
use kanmon_packages::Pin;
use kanmon_sandbox::{Blocked, HostGrant};
pub use listing::Listing;
pub use log::Log;
pub use off_limits::OffLimits;
use parking_lot::Mutex;
pub use secrets::Secrets;
pub use spec::{Spec, propose_grants};
use tokio::sync::{Notify, mpsc, oneshot, watch};

use crate::oauth::{Access, Equipped, Link, Provider};

/// A user's own instance stops after this long without a call.
const IDLE: Duration = Duration::from_secs(30 * 60);
const MAX_INSTANCES: usize = 256;

/// What the hub needs to hear of.
pub enum Event {
    /// A server's state or lists changed. It takes no calls until the sender is dropped, so that
    /// none slips past the pins.
    Changed(oneshot::Sender<()>),
    Blocked(String, Blocked),
}

#[derive(Clone)]
pub enum Health {
    Starting,
    Up(Connection),
    Down(String),
}

/// What has been learned of a server since it was configured.
#[derive(Clone, Default)]
pub struct Seen {
    pub listing: Option<Arc<Listing>>,
    /// What its package resolves to, while no accepted pin fits the entry.
    pub unpinned_package: Option<Pin>,
    pub restarts: u32,
}

/// One configured server. Dropping it ends all its processes.
pub struct Upstream {
    /// As it is configured. Each instance has a copy with its own user's credentials.
    spec: Spec,
    provider: Provider,
    /// The accounts that are linked to it, by user.
    links: Mutex<HashMap<String, Link>>,
    shared: Arc<Shared>,
    main: Arc<Instance>,
    /// By user, so that cookies and memory never cross.
    personal: Mutex<HashMap<String, (Arc<Instance>, Instant)>>,
}

/// Between one instance and its supervisor.
struct Shared {
    spec: Spec,
    access: Option<Arc<Access>>,
    secrets: Arc<Secrets>,
    log: Log,
    seen: Mutex<Seen>,
    network: watch::Sender<Vec<HostGrant>>,
    events: mpsc::Sender<Event>,
}

/// One process or remote session.
pub struct Instance {
    health: watch::Receiver<Health>,
    access: Option<Arc<Access>>,
    pub secrets: Arc<Secrets>,
    doubt: Arc<Notify>,
    _supervisor: AbortOnDrop,
}

impl Upstream {
    pub fn start(
        spec: Spec,
        network: Vec<HostGrant>,
        events: mpsc::Sender<Event>,
        provider: Provider,
        links: &[Link],
    ) -> Result<Self, String> {
        let links = links_to(&spec, links);
        let shared =
            Shared::new(provider.equip(&spec, "", links.get(""))?, watch::Sender::new(network), events);
        let (main, links) = (Instance::start(&shared, ""), Mutex::new(links));
        Ok(Self { spec, provider, links, main, shared, personal: Mutex::default() })
    }

    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// Ends the instances of users whose accounts have changed. False if the owner's has, which
    /// calls for a new `Upstream`.
    pub fn follow_links(&self, links: &[Link]) -> bool {
        let (new, mut personal) = (links_to(&self.spec, links), self.personal.lock());
        let mut old = self.links.lock();
        personal.retain(|user, _| old.get(user) == new.get(user));
        let is_owners_same = old.get("") == new.get("");
        *old = new;
        is_owners_same
    }

    /// Whether `user`, who is not the owner, must link an account before it can serve them.
    pub fn needs_account(&self, user: &str) -> bool {
        match self.personal.lock().get(user) {
            Some((instance, _)) => instance.access.as_ref().is_some_and(|access| access.needs_login()),
            None => {
                !user.is_empty()
                    && self.spec.auth.as_ref().is_some_and(|auth| auth.user_secret.is_some())
                    && !self.links.lock().contains_key(user)
            }
        }
    }

    pub fn seen(&self) -> Seen {
        self.shared.seen.lock().clone()
    }

    /// The instance whose lists stand for the server's.
    pub fn main(&self) -> &Arc<Instance> {
        &self.main
    }

    /// The instance for `user`; the main one for the hub's owner.
    pub fn instance(&self, user: &str) -> Result<Arc<Instance>, String> {
        if user.is_empty() {
            return Ok(self.main.clone());
        }
        let mut personal = self.personal.lock();
        if personal.len() >= MAX_INSTANCES && !personal.contains_key(user) {
            return Err(format!("it already runs for {MAX_INSTANCES} users"));
        }
        if let Some((instance, used)) = personal.get_mut(user).filter(|(instance, _)| !instance.is_outdated())
        {
            *used = Instant::now();
            return Ok(instance.clone());
        }
        let equipped = self.provider.equip(&self.spec, user, self.links.lock().get(user))?;
        let shared = Shared::new(equipped, self.shared.network.clone(), self.shared.events.clone());
        let instance = Instance::start(&shared, user);
        personal.insert(user.to_owned(), (instance.clone(), Instant::now()));
        Ok(instance)
    }

    pub fn stop_idle_instances(&self) {
        self.personal
            .lock()
            .retain(|_, (instance, used)| used.elapsed() < IDLE || Arc::strong_count(instance) > 1);
    }

    /// Applies to the running processes at once.
    pub fn set_network(&self, grants: Vec<HostGrant>) {
        self.shared.network.send_if_modified(|current| std::mem::replace(current, grants.clone()) != grants);
    }

    pub fn network(&self) -> Vec<HostGrant> {
        self.shared.network.borrow().clone()
    }
}

fn links_to(spec: &Spec, links: &[Link]) -> HashMap<String, Link> {
    let own = links.iter().filter(|link| link.account.server == spec.resolved.name);
    own.map(|link| (link.account.user.clone(), link.clone())).collect()
}

impl Shared {
    fn new(
        Equipped { spec, access, secrets }: Equipped,
        network: watch::Sender<Vec<HostGrant>>,
        events: mpsc::Sender<Event>,
    ) -> Arc<Self> {
        let log =
            Log::new(spec.project.log_file(&spec.resolved.name), &spec.resolved.secrets, secrets.clone());
        Arc::new(Self { spec, access, secrets, log, seen: Mutex::default(), network, events })
    }
}

impl Instance {
    fn start(shared: &Arc<Shared>, user: &str) -> Arc<Self> {
        let (reporter, health) = watch::channel(Health::Starting);
        let doubt = Arc::new(Notify::new());
        let supervisor = supervise::Supervisor {
            shared: shared.clone(),
            user: user.to_owned(),
            health: reporter,
            doubt: doubt.clone(),
        };
        Arc::new(Self {
            health,
            access: shared.access.clone(),
            secrets: shared.secrets.clone(),
            doubt,
            _supervisor: AbortOnDrop::spawn(supervisor.run()),
        })
    }

    /// Whether it is down, and a new one would have a new token of its user's to exchange.
    fn is_outdated(&self) -> bool {
        matches!(*self.health.borrow(), Health::Down(_))
            && self.access.as_ref().is_some_and(|access| access.has_new_subject())
    }

    pub fn health(&self) -> Health {
        self.health.borrow().clone()
    }

    /// Waits out a start, and gives the connection or why there is none.
    pub async fn settled(&self) -> Result<Connection, String> {
        let mut health = self.health.clone();
        match health.wait_for(|health| !matches!(health, Health::Starting)).await.as_deref() {
            Ok(Health::Up(connection)) => Ok(connection.clone()),
            Ok(Health::Down(why)) => Err(why.clone()),
            _ => Err("it was stopped".to_owned()),
        }
    }

    /// Makes the supervisor look at the server now: a call could not reach it.
    pub fn doubt(&self) {
        self.doubt.notify_one();
    }
}
