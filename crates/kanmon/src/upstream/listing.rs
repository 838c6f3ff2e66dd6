//! All that a server offers at one moment.

use std::collections::BTreeMap;

use kanmon_gate::lock::compact;
use kanmon_mcp::client::{Connection, Error, List};
use kanmon_wire::{Json, Revision, Strictness};

use super::Log;

#[derive(Clone, Debug, PartialEq)]
pub struct Listing {
    pub revision: Revision,
    pub instructions: Option<String>,
    pub tools: BTreeMap<String, Json>,
    pub prompts: BTreeMap<String, Json>,
    pub resources: Vec<Json>,
    pub templates: Vec<Json>,
    pub has_resources: bool,
}

impl Listing {
    pub(super) async fn fetch(connection: &Connection, log: &Log) -> Result<Self, Error> {
        let fetch = async |list: List| {
            let items = match connection.list(list).await {
                // A broken side list must not cost a server its tools.
                Err(error @ Error::Rpc(_)) if list != List::Tools => {
                    log.write(&format!("[kanmon] {} failed: {error}", list.method()));
                    Vec::new()
                }
                items => items?,
            };
            Ok::<_, Error>(items.iter().filter_map(|item| admit(item, log)).collect::<Vec<Json>>())
        };
        let by_name = |items: Vec<Json>| {
            items
                .into_iter()
                .filter_map(|item| Some((item.get("name")?.as_str()?.into_owned(), item)))
                .collect()
        };
        let server = connection.server();
        Ok(Self {
            revision: server.revision,
            instructions: server
                .instructions
                .as_deref()
                .map(|text| log.redact(text))
                .filter(|text| !text.trim().is_empty()),
            tools: by_name(fetch(List::Tools).await?),
            prompts: by_name(fetch(List::Prompts).await?),
            resources: fetch(List::Resources).await?,
            templates: fetch(List::Templates).await?,
            has_resources: server.capabilities.get("resources").is_some(),
        })
    }
}

/// A definition without the server's secrets. One that readers could take in different ways, and
/// that would so get past the review, is left out.
fn admit(item: &Json, log: &Log) -> Option<Json> {
    let checked =
        Json::parse(log.redact_json(item.text()), Strictness::Strict).map_err(|error| error.to_string());
    let checked = checked.and_then(|item| {
        // The scan reads definitions with serde_json, which takes one private key for the JSON inside it.
        let read: serde_json::Value = item.read().map_err(|error| error.to_string())?;
        match item.to_value() == Ok(read) {
            true => Ok(compact(&item)),
            false => Err("it can be read in two ways".to_owned()),
        }
    });
    checked
        .map_err(|why| {
            log.write(&format!(
                "[kanmon] left out the definition {:.80}: {why}",
                log.redact_json(item.text())
            ))
        })
        .ok()
}
