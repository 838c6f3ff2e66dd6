//! Keeps one instance of a server running, and its lists current.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream::select_all};
use kanmon_config::Endpoint;
use kanmon_mcp::{
    Topic,
    client::{Connection, Error, Options, Remote},
};
use kanmon_sandbox::{Child, Hooks};
use kanmon_wire::{Ability, Revision};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot, watch},
    time::{sleep, timeout},
};

use super::{Event, Health, Listing, Shared, packages::Unready};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A remote server costs nothing to try again.
const LONGEST_REMOTE_PAUSE: Duration = Duration::from_secs(5);
/// A login replaces the instance, so there is no hurry to try again without one.
const LOGIN_PAUSE: Duration = Duration::from_secs(120);
/// How long a remote server may stay silent before it is taken for an older one.
const PROBE_PATIENCE: Duration = Duration::from_secs(20);
/// A server that has run for this long starts its back-off afresh.
const STABLE: Duration = Duration::from_secs(10);
/// Not every server announces its changes.
const RELIST_EVERY: Duration = Duration::from_secs(60);

pub(super) struct Supervisor {
    pub(super) shared: Arc<Shared>,
    pub(super) user: String,
    pub(super) health: watch::Sender<Health>,
    pub(super) doubt: Arc<Notify>,
}

/// With an authorizer the library waits for its probe without end, since a person may be logging
/// in. Ours never waits for one.
async fn reach(remote: Remote, options: Options) -> Result<Connection, Error> {
    match timeout(PROBE_PATIENCE, Connection::to_url(remote.clone(), options.clone())).await {
        Ok(outcome) => outcome,
        Err(_) => Connection::to_url(remote, Options { newest: Revision::V2025_11_25, ..options }).await,
    }
}

impl Supervisor {
    pub(super) async fn run(self) {
        let is_remote = matches!(self.shared.spec.resolved.endpoint, Endpoint::Remote(_));
        let mut pause = FIRST_PAUSE;
        loop {
            let started = Instant::now();
            self.shared.access.iter().for_each(|access| access.forget_refusal());
            let (why, had_been_up) = self.serve().await;
            let needs_login = self.shared.access.as_ref().is_some_and(|access| access.needs_login());
            let why = self.shared.log.redact(&why);
            self.shared.log.write(&format!("[kanmon] stopped: {why}"));
            if had_been_up && started.elapsed() > STABLE {
                pause = FIRST_PAUSE;
            }
            if !matches!(&*self.health.borrow(), Health::Down(earlier) if *earlier == why) {
                tracing::warn!(
                    "{} is down: {}",
                    kanmon_config::visible(&self.shared.spec.resolved.name),
                    kanmon_config::visible(&why)
                );
            }
            // Calls wait out a quick restart, and are told of anything longer.
            let is_quick = had_been_up && pause <= Duration::from_secs(1) && !needs_login;
            self.health.send_replace(if is_quick { Health::Starting } else { Health::Down(why) });
            self.report().await;
            sleep(if needs_login { LOGIN_PAUSE } else { pause }).await;
            pause = (pause * 2).min(if is_remote { LONGEST_REMOTE_PAUSE } else { LONGEST_PAUSE });
            self.shared.seen.lock().restarts += u32::from(self.user.is_empty());
        }
    }

    /// Waits until the hub has taken in what changed.
    async fn report(&self) {
        let (taken_in, done) = oneshot::channel();
        if self.user.is_empty() && self.shared.events.send(Event::Changed(taken_in)).await.is_ok() {
            let _dropped_when_done = done.await;
        }
    }

    /// Runs the server once, and returns why it stopped and whether it had been up.
    async fn serve(&self) -> (String, bool) {
        let child = Mutex::new(None);
        let outcome = match self.connect(&child).await {
            Ok(connection) => self.follow(connection, &child).await,
            Err(why) => why,
        };
        // At once, so that no call is given the dead connection while the cause is looked into.
        let had_been_up = matches!(*self.health.borrow(), Health::Up(_));
        if had_been_up {
            self.health.send_replace(Health::Starting);
        }
        let Some(mut child) = child.into_inner() else { return (outcome, had_been_up) };
        let why = match timeout(Duration::from_millis(200), child.wait()).await {
            Ok(Ok(status)) => {
                // Lets the last of its stderr arrive.
                sleep(Duration::from_millis(20)).await;
                format!("it ended with {status}{}", self.shared.log.last_words())
            }
            _ => outcome,
        };
        (why, had_been_up)
    }

    async fn connect(&self, child: &Mutex<Option<Child>>) -> Result<Connection, String> {
        let (shared, spec) = (self.shared.clone(), &self.shared.spec);
        let options = Options {
            capabilities: Ability::ALL.into_iter().collect(),
            on_noise: Arc::new(move |line| shared.log.write(line)),
            ..Options::default()
        };
        let connected = match &spec.resolved.endpoint {
            Endpoint::Remote(remote) => {
                let authorizer = self.shared.access.clone().map(|access| access as _);
                timeout(spec.start_timeout, reach(Remote { authorizer, ..spec.remote(remote)? }, options))
                    .await
            }
            Endpoint::Stdio(launch) => {
                let (launch, policy) = match spec.prepare(launch, &self.user).await {
                    Ok(prepared) => prepared,
                    Err(Unready::Failed(why)) => return Err(why),
                    Err(Unready::Unpinned(pin)) => {
                        self.shared.seen.lock().unpinned_package = Some(*pin);
                        self.health.send_replace(Health::Down(
                            "its package has not been accepted; run `kanmon trust`".to_owned(),
                        ));
                        self.report().await;
                        // Accepting it replaces this whole server.
                        return std::future::pending().await;
                    }
                };
                timeout(
                    spec.start_timeout,
                    Connection::to_streams(|| self.spawn(&launch, policy.clone(), child), options),
                )
                .await
            }
        };
        let late = |_| {
            format!(
                "it did not answer within {} s of its start{}",
                spec.start_timeout.as_secs(),
                self.shared.log.last_words()
            )
        };
        connected.map_err(late)?.map_err(|error| error.to_string())
    }

    async fn spawn(
        &self,
        launch: &kanmon_sandbox::Launch,
        mut policy: Option<kanmon_sandbox::Policy>,
        slot: &Mutex<Option<Child>>,
    ) -> std::io::Result<(tokio::process::ChildStdout, tokio::process::ChildStdin)> {
        let shared = self.shared.clone();
        let on_blocked = move |mut blocked: kanmon_sandbox::Blocked| {
            // A name can carry a secret, and a request for it would store that.
            let host = shared.log.redact(&blocked.host);
            if host != blocked.host {
                (blocked.host, blocked.grant) = (host, None);
            }
            shared.log.write(&format!(
                "[kanmon] blocked a connection to {}:{}: {}",
                blocked.host, blocked.port, blocked.why
            ));
            let _it_will_try_again =
                shared.events.try_send(Event::Blocked(shared.spec.resolved.name.clone(), blocked));
        };
        policy.iter_mut().for_each(|policy| policy.network = self.shared.network.borrow().clone());
        let hooks =
            Hooks { on_blocked: Some(Arc::new(on_blocked)), output_by_socket: true, ..Hooks::default() };
        let mut child =
            kanmon_sandbox::spawn(launch, policy.as_ref(), hooks).await.map_err(std::io::Error::other)?;
        let (Some(stdout), Some(stdin), Some(stderr)) =
            (child.stdout.take(), child.stdin.take(), child.stderr.take())
        else {
            return Err(std::io::Error::other("its standard streams are not piped"));
        };
        self.shared.log.forget_last_words();
        let shared = self.shared.clone();
        tokio::spawn(async move { shared.log.copy(stderr).await });
        *slot.lock() = Some(child);
        Ok((stdout, stdin))
    }

    /// Serves until the connection fails.
    async fn follow(&self, connection: Connection, child: &Mutex<Option<Child>>) -> String {
        let network = child.lock().as_ref().map(Child::network);
        let mut grants = self.shared.network.subscribe();
        grants.mark_changed();
        let keep_grants = async {
            while let (Ok(()), Some(network)) = (grants.changed().await, &network) {
                network.set(grants.borrow_and_update().clone());
            }
            std::future::pending().await
        };
        tokio::select! {
            why = connection.ended() => why,
            why = self.keep_lists(&connection) => why,
            never = keep_grants => never,
        }
    }

    async fn keep_lists(&self, connection: &Connection) -> String {
        let mut watches = Vec::new();
        for topic in Topic::LISTS {
            watches.extend(connection.watch(topic).await);
        }
        let mut changes = select_all(watches).ready_chunks(256);
        let mut is_routine = false;
        loop {
            let spec = &self.shared.spec;
            match timeout(spec.start_timeout, Listing::fetch(connection, &self.shared.log)).await {
                Ok(Ok(listing)) if self.user.is_empty() => {
                    let is_news = self.shared.seen.lock().listing.as_deref() != Some(&listing);
                    if is_news {
                        self.shared.seen.lock().listing = Some(Arc::new(listing));
                        self.report().await;
                    }
                }
                Ok(Ok(_)) => {}
                Ok(Err(error)) => return format!("it cannot list its tools: {error}"),
                // A server that does one thing at a time may be in the middle of a long call.
                Err(_) if is_routine => {}
                Err(_) => {
                    return format!("it did not list its tools within {} s", spec.start_timeout.as_secs());
                }
            }
            if !matches!(*self.health.borrow(), Health::Up(_)) {
                self.health.send_replace(Health::Up(connection.clone()));
                self.report().await;
            }
            is_routine = true;
            tokio::select! {
                // A server that announces changes without end is listed at a bearable rate.
                _ = async { (sleep(Duration::from_millis(20)).await, changes.next().await) } => {}
                () = self.doubt.notified() => {}
                () = sleep(RELIST_EVERY) => {}
            }
        }
    }
}
