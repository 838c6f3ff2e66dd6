//! Everything that decides how a server is launched. A server whose spec changes is replaced.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use http::{HeaderName, HeaderValue};
use kanmon_config::{Endpoint, Resolved, Transport};
use kanmon_mcp::client;
use kanmon_packages::Pin;
use kanmon_sandbox::{HostGrant, Limits, Policy};

use super::{
    env_files,
    off_limits::{OffLimits, is_worth_granting},
    packages::{self, Unready},
};
use crate::{
    consent::{Consent, Grants, Launch, Wanted},
    oauth::UpstreamSettings,
    project::{Project, file_name},
    settings::{ServerSettings, Settings},
};

const START_TIMEOUT: Duration = Duration::from_secs(60);
const MEMORY_MB: u32 = 8192;

#[derive(Clone, PartialEq)]
pub struct Spec {
    pub project: Project,
    pub resolved: Resolved,
    /// Without the network, which can change while it runs, and the env files, which are looked for
    /// at each start. `None` if it is not confined.
    pub policy: Option<Policy>,
    pub package: Option<Pin>,
    pub start_timeout: Duration,
    /// Set if it is `kanmon analyst`.
    pub analyst: Option<kanmon_analyst::Settings>,
    pub auth: Option<UpstreamSettings>,
}

fn private_home(project: &Project, server: &str, user: &str) -> PathBuf {
    let name = if user.is_empty() { file_name(server) } else { file_name(&format!("{server}/{user}")) };
    project.state.join("homes").join(name)
}

/// What a server's entry suggests that it needs, and what a person should know about that.
pub fn propose_grants(wanted: &Wanted, project: &Project) -> (Grants, Vec<String>) {
    let resolved = match &wanted.resolved {
        Ok(_) if wanted.is_analyst() => {
            return (
                Grants::default(),
                vec![
                    "It may also use the files, databases and hosts named under [analyst] in kanmon.toml."
                        .to_owned(),
                ],
            );
        }
        Ok(resolved) if matches!(resolved.endpoint, Endpoint::Stdio(_)) => resolved,
        Ok(_) => return Default::default(),
        Err(problem) => {
            return (Grants::default(), vec![format!("It cannot start as things are: {}", problem.message)]);
        }
    };
    let proposed =
        kanmon_packages::propose(resolved, &project.root, &private_home(project, &resolved.name, ""));
    let notes = proposed.notes.into_iter().map(|note| note.text).collect();
    let (read, write) = (proposed.read.into_iter().collect(), proposed.write.into_iter().collect());
    (Grants { read, write, network: proposed.network.into_iter().collect(), env: proposed.env }, notes)
}

impl Spec {
    /// The spec of a server that has consent, and the hosts that it may reach.
    pub fn new(
        project: &Project,
        off_limits: &OffLimits,
        consent: &Consent,
        wanted: &Wanted,
        launch: &Launch,
        port: Option<u16>,
    ) -> Result<(Self, Vec<HostGrant>), String> {
        let mut resolved =
            wanted.resolved.clone().map_err(|problem| format!("{}; {}", problem.message, problem.hint))?;
        if let Endpoint::Remote(remote) = &resolved.endpoint
            && is_this_hub(&remote.url, &consent.settings, port)
        {
            return Err("its URL is this hub's own, so it is skipped; take the entry out".to_owned());
        }
        let ServerSettings { sandbox, auth, .. } = consent.settings.server(&resolved.name);
        let mut grants = launch.grants.as_ref().map(|grants| grants.with(&sandbox, project));
        let analyst = wanted.is_analyst().then(|| consent.settings.analyst.clone());
        if let Some(settings) = &analyst {
            super::analyst::equip(settings, project, &mut resolved, grants.as_mut())
                .map_err(|error| format!("{error:#}"))?;
        }
        if let (Endpoint::Stdio(launch), Some(grants)) = (&mut resolved.endpoint, &grants) {
            launch.env.extend(grants.env.clone());
        }
        let network = grants.as_ref().map(|grants| grants.network.clone()).unwrap_or_default();
        let confine = |grants: Grants| Policy {
            protect: off_limits.protected(&resolved.name, &grants.write),
            hide: off_limits.hidden(&grants),
            read: grants.read,
            write: grants.write,
            refuse_ports: port.into_iter().collect(),
            limits: Limits {
                memory: Some(u64::from(sandbox.memory_mb.unwrap_or(MEMORY_MB)) << 20),
                processes: Some(4096),
                file_size: Some(64 << 30),
            },
            ..Policy::default()
        };
        let spec = Self {
            project: project.clone(),
            policy: grants.map(confine),
            package: packages::read_pin(
                consent.lock.servers.get(&resolved.name).and_then(|pins| pins.package.as_ref()),
            ),
            start_timeout: wanted.entry.start_timeout.unwrap_or(START_TIMEOUT),
            resolved,
            analyst,
            auth,
        };
        Ok((spec, network))
    }

    /// What the system cannot carve out of the server's grants, a sentence for each grant.
    pub fn gaps(&self, mode: kanmon_sandbox::Mode) -> Vec<String> {
        let describe = |alike: &[kanmon_sandbox::Conflict]| {
            let gap = &alike[0];
            let others =
                alike[1..].iter().map(|other| format!(" The same goes for {}.", other.path.display()));
            let narrower: Vec<String> = (gap.narrower.iter().filter(|path| is_worth_granting(path)).take(8))
                .map(|path| path.display().to_string())
                .collect();
            let (path, grant) = (gap.path.display(), gap.grant.display());
            format!(
                "{path} is hidden from it, but lies inside its grant of {grant}, so {}.{} Narrower grants for kanmon.toml: {}",
                gap.effect,
                others.collect::<String>(),
                narrower.join(", ")
            )
        };
        let policy = self.policy.clone().map(|policy| env_files::hide(policy, &self.project.root));
        let mut gaps: Vec<_> =
            policy.iter().flat_map(|policy| kanmon_sandbox::conflicts(policy, mode)).collect();
        gaps.sort_by(|a, b| a.grant.cmp(&b.grant));
        gaps.chunk_by(|a, b| (&a.grant, &a.effect) == (&b.grant, &b.effect)).map(describe).collect()
    }

    /// Where the server points, secrets included.
    pub fn destination(&self) -> String {
        match &self.resolved.endpoint {
            Endpoint::Remote(remote) => format!("{:?}", (remote.url.as_str(), &remote.headers)),
            Endpoint::Stdio(launch) => {
                // Not the inherited variables, which differ from one shell to the next.
                let declared: Vec<_> = launch
                    .env
                    .iter()
                    .filter(|(name, value)| {
                        launch.declared.contains(*name)
                            || self.resolved.secrets.iter().any(|secret| value.contains(secret))
                    })
                    .collect();
                format!(
                    "{:?}",
                    (
                        launch.command.file_name(),
                        &launch.args,
                        declared,
                        self.package.as_ref().map(Pin::digest)
                    )
                )
            }
        }
    }

    /// Installs what a local server needs, and says how to run it for `user`.
    pub(super) async fn prepare(
        &self,
        launch: &kanmon_config::Launch,
        user: &str,
    ) -> Result<(kanmon_sandbox::Launch, Option<Policy>), Unready> {
        let launch = packages::launch(&self.project, &self.resolved, self.package.as_ref())
            .await?
            .unwrap_or_else(|| launch.clone());
        let mut launch = kanmon_sandbox::Launch {
            program: launch.command,
            args: launch.args,
            env: launch.env,
            cwd: Some(launch.cwd),
        };
        let [main_home, home] = ["", user].map(|user| private_home(&self.project, &self.resolved.name, user));
        for value in launch.env.values_mut() {
            if let Ok(inside) = Path::new(value).strip_prefix(&main_home) {
                *value = home.join(inside).to_string_lossy().into_owned();
            }
        }
        let mut policy = self.policy.clone().map(|policy| Policy { home: Some(home), ..policy });
        if let Some(settings) = &self.analyst {
            let prepared = kanmon_analyst::prepare(settings, &self.project.root).await?;
            launch.env.extend(prepared.env);
            if let Some(policy) = &mut policy {
                policy.read.extend(prepared.read);
                policy.write.extend(prepared.write);
            }
        }
        let root = self.project.root.clone();
        let search = move || policy.map(|policy| env_files::hide(policy, &root));
        Ok((launch, tokio::task::spawn_blocking(search).await?))
    }

    pub(super) fn remote(&self, remote: &kanmon_config::Remote) -> Result<client::Remote, String> {
        if remote.url.scheme() == "http" && !is_loopback(&remote.url) && !self.resolved.secrets.is_empty() {
            return Err(
                "its credentials would cross the network unencrypted; give it an https:// URL".to_owned()
            );
        }
        let header = |(name, value): (&String, &String)| {
            let parsed = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.trim()).ok());
            parsed.ok_or_else(|| format!("its header {name:?} has characters that HTTP does not allow"))
        };
        let transport = match remote.transport {
            Transport::Http => Some(client::Transport::Streamable),
            Transport::Sse => Some(client::Transport::Sse),
            Transport::Auto => None,
        };
        let headers = remote.headers.iter().map(header).collect::<Result<_, _>>()?;
        Ok(client::Remote { url: remote.url.clone(), headers, transport, authorizer: None })
    }
}

fn is_loopback(url: &url::Url) -> bool {
    match url.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        _ => url.host_str() == Some("localhost"),
    }
}

/// Other services may share the hub's public host, so there the path counts too.
fn is_this_hub(url: &url::Url, settings: &Settings, port: Option<u16>) -> bool {
    let is_public_endpoint = |hub: url::Url| {
        let rest = url.as_str().strip_prefix(hub.as_str().trim_end_matches('/')).unwrap_or_default();
        matches!(rest.trim_end_matches('/'), "/mcp" | "/sse")
            || rest.starts_with("/servers/")
            || rest.starts_with("/profiles/")
    };
    (is_loopback(url) && url.port_or_known_default() == port)
        || crate::hub::public_url(settings).is_some_and(is_public_endpoint)
}
