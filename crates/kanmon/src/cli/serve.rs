//! `serve`, `stop` and `open`.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};

use super::{
    authority,
    hub_client::{HubClient, Identity},
    terminal::{self, say},
    trust,
};
use crate::{
    consent::{Consent, Files},
    console,
    credentials::Role,
    front::{
        self, Access,
        local::{self, Greeting, Local},
    },
    hub::Hub,
    project::{Project, State, variable},
};

const DEFAULT_PORT: u16 = 8750;

/// Run the hub
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kanmon serve --listen 127.0.0.1:9000")]
pub struct Serve {
    /// [default: 127.0.0.1:8750, or 0.0.0.0:$PORT if that is set]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<SocketAddr>,
    /// Let any program on this machine call tools without a token. Deciding still needs one
    #[arg(long)]
    no_auth: bool,
    /// Started by another command: take a free port, and exit when long idle
    #[arg(long, hide = true)]
    on_demand: bool,
}

pub fn address(text: &str) -> Result<SocketAddr, String> {
    let port_alone =
        text.trim_start_matches(':').parse().map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port))).ok();
    let named = || text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6);
    port_alone.or_else(named).ok_or_else(|| "write it like 127.0.0.1:8750".to_owned())
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

/// Cloud Run and Heroku can be told by their variables.
fn refuse_ephemeral_disk() -> Result<()> {
    if variable("K_SERVICE").or_else(|| variable("DYNO")).is_none() {
        return Ok(());
    }
    if variable("KANMON_DATABASE_URL").is_none() {
        bail!(
            "this platform's disk is lost at each restart, and the approvals and the audit with it; set KANMON_DATABASE_URL to a PostgreSQL database"
        );
    }
    if variable("KANMON_SECRET_KEY").is_none() {
        bail!(
            "this platform's disk is lost at each restart, and the state's key with it; set KANMON_SECRET_KEY, which `openssl rand -hex 32` makes"
        );
    }
    Ok(())
}

impl Serve {
    pub async fn run(self, project: Project) -> Result<()> {
        if self.on_demand {
            // So that it outlives the host that started it, and that host's Ctrl-C.
            let _already_detached = rustix::process::setsid();
        } else {
            project.require_servers_file()?;
        }
        refuse_ephemeral_disk()?;
        let open_files = getrlimit(Resource::Nofile);
        let wanted = open_files.maximum.unwrap_or(u64::MAX).min(if cfg!(target_os = "macos") {
            10_240
        } else {
            65_536
        });
        let _the_old_limit_stays = setrlimit(
            Resource::Nofile,
            rustix::process::Rlimit { current: open_files.current.max(Some(wanted)), ..open_files },
        );

        let state = project.open().await?;
        let access = if self.no_auth { Access::Open } else { Access::Authenticated };
        let approver = if self.on_demand { None } else { self.check_before_start(&state, access).await? };
        let local = Local::claim(&state.project, self.on_demand).await?;
        match (&local, self.on_demand) {
            (None, true) => return Ok(()),
            (None, false) if !state.store.database().is_shared() => {
                bail!("a hub of this project runs already; `kanmon stop` ends it")
            }
            _ => {}
        }
        let listener = self.bind(&state.project)?;
        let (hub, _chores) = Hub::start(state, listener.local_addr()?).await?;
        let _banner = kanmon_mcp::AbortOnDrop::spawn(announce(hub.clone(), access, approver));
        front::serve(hub, listener, local, access).await
    }

    fn address(&self) -> Result<SocketAddr> {
        let from_platform = || {
            variable("PORT")
                .map(|port| port.parse().map(|port| SocketAddr::from((Ipv4Addr::UNSPECIFIED, port))))
        };
        let address =
            self.listen.map(Ok).or_else(from_platform).transpose().context("PORT must be a port number")?;
        Ok(address.unwrap_or((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into()))
    }

    /// Returns whoever started the hub, if that is someone who may decide.
    async fn check_before_start(
        &self,
        state: &State,
        access: Access,
    ) -> Result<Option<crate::decide::Approver>> {
        let files = Files::read(state);
        terminal::problems(&files.problems);
        if files.is_broken(&state.project) {
            bail!("mend the above, and start again");
        }
        let is_present = terminal::is_interactive() || variable("KANMON_TOKEN").is_some();
        let approver = if is_present { authority::approver(state).await.ok() } else { None };
        if let Some(approver) = approver.as_ref().filter(|_| terminal::is_interactive()) {
            trust::review_if_new(state, approver).await?;
        }
        front::check_exposure(
            self.address()?,
            access,
            &Consent::follow(state, &Files::read(state)).await?.settings,
        )?;
        Ok(approver)
    }

    /// On demand it tries the port that it had last time, so that review links go on working.
    fn bind(&self, project: &Project) -> Result<TcpListener> {
        if !self.on_demand {
            let address = self.address()?;
            return listen(address).with_context(|| {
                format!("cannot listen on {address}; choose another address with --listen")
            });
        }
        let note = project.state.join("port");
        let last = fs::read_to_string(&note).ok().and_then(|port| port.parse().ok()).unwrap_or(0);
        let listener = listen((Ipv4Addr::LOCALHOST, last).into())
            .or_else(|_| listen((Ipv4Addr::LOCALHOST, 0).into()))?;
        fs::write(note, listener.local_addr()?.port().to_string())?;
        Ok(listener)
    }
}

async fn announce(hub: std::sync::Arc<Hub>, access: Access, approver: Option<crate::decide::Approver>) {
    tracing::info!("Serving MCP at {}/mcp", hub.url());
    if access == Access::Authenticated
        && !hub.snapshot().tokens.values().any(|(token, _)| token.role == Role::Agent)
    {
        tracing::info!(
            "Agents need a token to use it: `kanmon token create NAME`. Hosts that launch `kanmon stdio` need none"
        );
    }
    match approver {
        Some(approver) => match console::sign_in_path(&hub.state, &approver).await {
            // Not in the log, which others may read.
            Ok(path) => say!("Console (this link signs you in, once): {}{path}", hub.url()),
            Err(error) => tracing::warn!("No sign-in link: {error}"),
        },
        None => tracing::info!("`kanmon open` signs you in to the console"),
    }
    hub.snapshot().settled().await;
    let report = hub.report();
    for server in report.servers.iter().filter(|server| server.state == "up") {
        let confinement = if server.sandbox.is_some() {
            ", confined"
        } else if server.is_local {
            ", NOT confined"
        } else {
            ""
        };
        tracing::info!(
            "{} is up: {} tool(s){confinement}",
            kanmon_config::visible(&server.name),
            server.tools
        );
    }
    report.troubles.iter().for_each(|trouble| tracing::warn!("{}", kanmon_config::visible(trouble)));
}

/// End this project's hub, once its calls in progress have ended
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kanmon stop")]
pub struct Stop;

impl Stop {
    pub async fn run(self, project: &Project) -> Result<()> {
        say!(
            "{}",
            if stop(project, local::Stop::Always).await? {
                "The hub has stopped."
            } else {
                "No hub of this project runs."
            }
        );
        Ok(())
    }
}

/// Returns whether there was a hub.
pub async fn stop(project: &Project, when: local::Stop) -> Result<bool> {
    if local::connect(project, &Greeting::Stop(when))?.is_none() {
        return Ok(false);
    }
    let lock = fs::File::open(project.state.join("hub.lock"))?;
    for _ in 0..3000 {
        if lock.try_lock().is_ok() {
            break;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(true)
}

/// Open the console in a browser, signed in
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kanmon open --print")]
pub struct Open {
    /// Only print the link, which works once
    #[arg(long)]
    print: bool,
}

impl Open {
    pub async fn run(self, project: Project) -> Result<()> {
        let state = project.open().await?;
        let approver = authority::approver(&state).await?;
        let (_client, report) = HubClient::open(&state.project, &Identity::default()).await?;
        let link = format!("{}{}", report.url, console::sign_in_path(&state, &approver).await?);
        say!("{link}");
        if !self.print
            && let Err(error) = kanmon_oauth::open_browser(&link.parse()?)
        {
            terminal::complain("note", &format!("open the link yourself: {error}"));
        }
        Ok(())
    }
}
