//! The hub as a server of the library.

use std::sync::Arc;

use futures_util::StreamExt;
use kanmon_gate::{Action, Ruling};
use kanmon_mcp::{Description, Outcome, Request, Service, Topic, Watch, client::List, headers::HeaderParam};
use kanmon_wire::{Json, Object, RpcError};
use serde_json::json;

use super::{
    Caller, Hub, builtin,
    call::{self, Manner},
    catalog::{Snapshot, View},
    report, tasks,
};

pub struct Served(pub Arc<Hub>);

fn view<'a>(snapshot: &'a Snapshot, caller: &Caller) -> Result<&'a Arc<View>, RpcError> {
    snapshot
        .view(caller.view())
        .ok_or_else(|| RpcError::invalid_request(format!("This hub does not serve {}", caller.view())))
}

impl Served {
    async fn list(&self, list: List, request: &Request<Caller>) -> Outcome {
        if request.params.get("cursor").is_some_and(|cursor| !cursor.is_null() && cursor.text() != r#""""#) {
            return Err(RpcError::invalid_params("Unknown cursor: each list of this hub is one page"));
        }
        let snapshot = self.0.settled_snapshot().await;
        let mut items = view(&snapshot, &request.caller)?.list(list, &snapshot).clone();
        if list == List::Tools && request.caller.is_local && snapshot.has_troubles {
            items = Json::array(items.elements().iter().flatten().chain([&builtin::status_definition()]));
        }
        Ok(Object::new().with(list.key(), items))
    }

    async fn answer_other(&self, request: Request<Caller>) -> Outcome {
        if let Some(list) = List::ALL.into_iter().find(|list| request.method == list.method()) {
            return self.list(list, &request).await;
        }
        match &*request.method {
            "prompts/get" | "resources/read" | "completion/complete" => {
                call::call(&self.0, request, Manner::Direct).await
            }
            "tasks/get" | "tasks/update" | "tasks/cancel" => tasks::answer(&self.0, &request).await,
            method if method.starts_with("kanmon/") && request.caller.is_local => {
                report::answer(&self.0, request).await
            }
            other => Err(RpcError::method_not_found(other)),
        }
    }

    /// Hearing that a resource changed is allowed to whoever may read it without asking.
    async fn watch_resource(&self, caller: &Caller, uri: String) -> Result<Watch, RpcError> {
        let request =
            call::request(caller.clone(), "resources/read", Object::new().with("uri", uri.as_str()));
        let route = call::resolve(&self.0, &request).await.map_err(call::Stop::into_error)?;
        let args = json!({ "uri": route.params.get("uri") });
        let ruling =
            Ruling::new(route.snapshot.rules_for(&route.item), &route.item.target, caller.subject(), &args);
        if ruling.action != Action::Allow {
            return Err(RpcError::invalid_params(format!(
                "kanmon does not allow this subscription: {}",
                ruling.cause
            )));
        }
        let own = route.params.str("uri").unwrap_or_default().into_owned();
        let changes = route.connection.watch(Topic::Resource(own.clone())).await;
        let changes = changes.map_err(|error| {
            let why = route.clean_text(&error.to_string());
            RpcError::invalid_params(format!("{} cannot be subscribed to: {why}", route.server.source.name))
        })?;
        let prefix = uri[..uri.len() - own.len()].to_owned();
        let redact = route.text_redactor();
        let rename = move |change| match change {
            Topic::Resource(changed) => Topic::Resource(format!("{prefix}{}", redact(&changed))),
            other => other,
        };
        Ok(changes.map(rename).boxed())
    }
}

impl Service for Served {
    type Caller = Caller;

    fn describe(&self, caller: &Caller) -> Description {
        let snapshot = self.0.snapshot();
        let instructions = snapshot.view(caller.view()).and_then(|view| view.instructions());
        let instructions =
            instructions.and_then(|text| call::clean(text.as_str().into(), &snapshot.redactor).read().ok());
        let info = json!({ "name": "kanmon", "version": env!("CARGO_PKG_VERSION") }).into();
        Description {
            info,
            capabilities: Description::all_capabilities(),
            instructions,
            any_tool_runs_as_task: true,
        }
    }

    async fn call(&self, request: Request<Caller>) -> Outcome {
        if request.method != "tools/call" {
            Box::pin(self.answer_other(request)).await
        } else if builtin::is_concerned(&request) {
            Box::pin(builtin::call(&self.0, request)).await
        } else {
            call::call(&self.0, request, Manner::Direct).await
        }
    }

    async fn watch(&self, caller: &Caller, topic: Topic) -> Result<Watch, RpcError> {
        match topic {
            Topic::Resource(uri) => Box::pin(self.watch_resource(caller, uri)).await,
            list => Ok(self.0.changes.watch(list)),
        }
    }

    fn header_params(&self, caller: &Caller, tool: &str) -> Option<Arc<[HeaderParam]>> {
        self.0.snapshot().view(caller.view())?.tool(tool)?.item.shape.as_ref()?.headers.clone()
    }
}
