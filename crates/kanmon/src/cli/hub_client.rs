//! A command's connection to the project's hub.

use anyhow::{Result, anyhow};
use kanmon_mcp::client::{Call, Connection, Error, Options};
use kanmon_wire::Object;
use serde::de::DeserializeOwned;

use crate::{
    front::local::{self, Greeting},
    hub::report::{Report, ToolReport},
    project::{Project, variable},
};

/// Who a command is to the hub.
#[derive(Clone, clap::Args)]
pub struct Identity {
    /// The principal to act as. An agent's token in KANMON_TOKEN takes its place
    #[arg(long = "as", value_name = "NAME", default_value = "cli", value_parser = super::tokens::principal_name)]
    pub name: String,
    /// Use only this profile
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
}

impl Default for Identity {
    fn default() -> Self {
        Self { name: "cli".to_owned(), profile: None }
    }
}

impl Identity {
    pub fn greeting(&self) -> Greeting {
        Greeting::Agent {
            name: self.name.clone(),
            token: variable("KANMON_TOKEN"),
            profile: self.profile.clone(),
        }
    }
}

pub struct HubClient(pub Connection);

impl HubClient {
    /// Starts the hub if none runs, and waits for its servers.
    pub async fn open(project: &Project, identity: &Identity) -> Result<(Self, Report)> {
        project.require_servers_file()?;
        // An edit of a moment ago may have added the profile.
        refresh(project).await;
        let client = Self::over(local::connect_or_start(project, &identity.greeting())?).await?;
        let report = client.ask("kanmon/report", Object::new()).await?;
        Ok((client, report))
    }

    async fn over(stream: std::os::unix::net::UnixStream) -> Result<Self> {
        stream.set_nonblocking(true)?;
        let mut halves = Some(tokio::net::UnixStream::from_std(stream)?.into_split());
        let take =
            || std::future::ready(halves.take().ok_or_else(|| std::io::Error::other("the hub stopped")));
        Ok(Self(Connection::to_streams(take, Options::default()).await?))
    }

    pub async fn send(&self, call: Call) -> Result<Object> {
        self.0.round(call).await.map_err(|error| match error {
            Error::Rpc(error) => anyhow!(error.message),
            other => anyhow!("the hub gave no answer: {other}"),
        })
    }

    pub async fn ask<T: DeserializeOwned>(&self, method: &'static str, params: Object) -> Result<T> {
        Ok(self.send(Call::new(method, params)).await?.to_json().read()?)
    }

    pub async fn tools(&self) -> Result<Vec<ToolReport>> {
        #[derive(serde::Deserialize)]
        struct Listed {
            tools: Vec<ToolReport>,
        }
        Ok(self.ask::<Listed>("kanmon/tools", Object::new()).await?.tools)
    }
}

/// Makes a running hub take in a change before the command returns. Other replicas see it by themselves.
pub async fn refresh(project: &Project) -> Option<Report> {
    let greeting = Greeting::Agent { name: "cli".to_owned(), token: None, profile: None };
    HubClient::over(local::connect(project, &greeting).ok()??)
        .await
        .ok()?
        .ask("kanmon/refresh", Object::new())
        .await
        .ok()
}

pub fn warn_of(troubles: &[String]) {
    troubles
        .iter()
        .for_each(|trouble| super::terminal::complain("warning", &kanmon_config::visible(trouble)));
}
