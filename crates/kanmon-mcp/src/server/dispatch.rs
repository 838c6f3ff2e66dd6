//! Routes each request to its handler.

use std::{borrow::Cow, sync::Arc};

use futures_util::FutureExt;
use kanmon_wire::{Ability, Json, Object, Revision, RpcError, meta};
use serde_json::json;

use super::{
    Context, Preview, Resource, Result, Server, TaskSupport, Tool,
    context::{Caller, Running},
    handler::{Handler, to_rpc_error},
    rounds::{Journal, Subject, contained},
    tool,
};
use crate::{
    Description, Messages, Outcome, Request, Service, Topic, Watch, client::List, headers::HeaderParam,
};

const MAX_COMPLETIONS: usize = 100;

impl Service for Server {
    type Caller = Caller;

    fn describe(&self, _caller: &Caller) -> Description {
        let catalog = self.0.catalog.read();
        Description {
            info: catalog.info.to_json(),
            // Any of them can be added while a client is connected.
            capabilities: Description::all_capabilities(),
            instructions: catalog.instructions.clone(),
            any_tool_runs_as_task: false,
        }
    }

    async fn call(&self, request: Request<Caller>) -> Outcome {
        match &*request.method {
            "tools/call" => self.call_tool(request).await,
            _ => Box::pin(self.answer(request)).await,
        }
    }

    async fn watch(&self, _caller: &Caller, topic: Topic) -> Result<Watch, RpcError> {
        if let Topic::Resource(uri) = &topic {
            self.find_resource(uri)?;
        }
        Ok(self.0.changes.watch(topic))
    }

    fn header_params(&self, _caller: &Caller, tool: &str) -> Option<Arc<[HeaderParam]>> {
        self.0.catalog.read().tools.get(tool)?.header_params.clone()
    }

    fn newest_revision(&self) -> Revision {
        self.0.catalog.read().newest
    }
}

fn string<'a>(params: &'a Object, key: &str) -> Result<Cow<'a, str>, RpcError> {
    params.str(key).ok_or_else(|| RpcError::invalid_params(format!("{key} must be a string")))
}

fn arguments(params: &Object) -> Result<Json, RpcError> {
    match params.get("arguments").filter(|arguments| !arguments.is_null()) {
        Some(arguments) if arguments.is_object() => Ok(arguments.clone()),
        Some(_) => Err(RpcError::invalid_params("arguments must be an object")),
        None => Ok(Json::EMPTY_OBJECT),
    }
}

fn unknown(kind: &str, name: &str) -> RpcError {
    RpcError::invalid_params(format!("Unknown {kind}: {name:.200}"))
}

impl Server {
    async fn answer(&self, request: Request<Caller>) -> Outcome {
        if let Some(list) = List::ALL.into_iter().find(|list| request.method == list.method()) {
            return self.list(list, &request.params);
        }
        match &*request.method {
            "resources/read" => self.read_resource(request).await,
            "prompts/get" => self.get_prompt(request).await,
            "completion/complete" => self.complete(request).await,
            "tasks/get" | "tasks/update" | "tasks/cancel" => self.0.tasks.answer(&request),
            meta::PREVIEW => {
                let (tool, arguments) = (self.find_tool(&request)?, arguments(&request.params)?);
                self.preview(&tool, request, arguments)
                    .await
                    .map_or_else(tool::failure, |preview| Ok(Object::of(&preview)))
            }
            method => {
                let handler = self.0.catalog.read().methods.get(method).cloned();
                let (handler, params) =
                    (handler.ok_or_else(|| RpcError::method_not_found(method))?, request.params.to_json());
                self.run_without_questions(&handler, request, params).await.map_err(to_rpc_error)
            }
        }
    }

    fn list(&self, list: List, params: &Object) -> Outcome {
        if params.str("cursor").is_some_and(|cursor| !cursor.is_empty()) {
            return Err(RpcError::invalid_params("Unknown cursor: this list has one page"));
        }
        let catalog = self.0.catalog.read();
        let definitions: Vec<Json> = match list {
            List::Tools => catalog.tools.values().map(|tool| tool.definition.to_json()).collect(),
            List::Prompts => catalog.prompts.values().map(|prompt| prompt.definition.to_json()).collect(),
            List::Resources | List::Templates => (catalog.resources.values())
                .filter(|resource| resource.template.is_some() == (list == List::Templates))
                .map(|resource| resource.definition.to_json())
                .collect(),
        };
        Ok(Object::new()
            .with(list.key(), Json::array(&definitions))
            .with("ttlMs", super::millis(catalog.list_lifetime)))
    }

    fn find_tool(&self, request: &Request<Caller>) -> Result<Arc<Tool>, RpcError> {
        let name = string(&request.params, "name")?;
        let tool = self.0.catalog.read().tools.get(&*name).cloned().ok_or_else(|| unknown("tool", &name))?;
        if !tool.admits(request.caller.as_deref()) {
            return Err(RpcError::invalid_request(format!(
                "{name} needs the scopes: {}",
                tool.scopes.join(" ")
            )));
        }
        Ok(tool)
    }

    async fn call_tool(&self, request: Request<Caller>) -> Outcome {
        let (tool, arguments) = (self.find_tool(&request)?, arguments(&request.params)?);
        let may_detach = may_run_as_task(&tool, &request)?;
        let starts_as_task = may_detach && (request.needs_task || tool.task != TaskSupport::OnDetach);
        let approval =
            request.meta.get(meta::PREVIEW_DIGEST).map(|digest| Box::new((digest.clone(), request.clone())));
        let subject = Subject { method: "tools/call", name: tool.name(), arguments: &arguments };
        let running = self.resume(request, &subject)?;
        // Once the call has had effects of its own, its preview differs for good reason.
        if let Some(approval) = approval.filter(|_| running.0.run().journal.effects.is_empty())
            && let Err(error) = Box::pin(self.check_preview(&tool, *approval, arguments.clone())).await
        {
            let refusal = tool::failure(error);
            return if starts_as_task {
                self.0.tasks.start(running, std::future::ready(refusal))
            } else {
                refusal
            };
        }
        let work = contained((tool.handler)(running.0.clone(), arguments.clone()))
            .map(|result| result.map_or_else(tool::failure, |result| Ok(result.0)));
        if starts_as_task {
            return self.0.tasks.start(running, work);
        }
        self.drive(running, &subject, work, may_detach).await
    }

    async fn preview(&self, tool: &Tool, request: Request<Caller>, arguments: Json) -> Result<Preview> {
        let missing = || RpcError::invalid_params(format!("{} has no preview", tool.name()));
        self.run_without_questions(tool.preview.as_ref().ok_or_else(missing)?, request, arguments).await
    }

    async fn check_preview(
        &self,
        tool: &Tool,
        approval: (Json, Request<Caller>),
        arguments: Json,
    ) -> Result<()> {
        let (digest, request) = approval;
        let Preview { text, digest: current } = self.preview(tool, request, arguments).await?;
        if digest.as_str().is_some_and(|approved| approved == current) {
            return Ok(());
        }
        Err(format!(
            "Nothing was done, because the effect has changed since its preview. It would now be:\n{text}"
        )
        .into())
    }

    /// Only tools, prompts and resources may ask for input.
    async fn run_without_questions<T>(
        &self,
        handler: &Handler<T>,
        request: Request<Caller>,
        input: Json,
    ) -> Result<T> {
        let request = Request { capabilities: Default::default(), ..request };
        let running = Running(Context::new(self.clone(), request, Journal::default()));
        contained(handler(running.0.clone(), input)).await
    }

    async fn run_in_rounds<T: Send + 'static>(
        &self,
        request: Request<Caller>,
        subject: Subject<'_>,
        handler: &Handler<T>,
        finish: impl FnOnce(T) -> Object + Send + 'static,
    ) -> Outcome {
        let running = self.resume(request, &subject)?;
        let work = contained(handler(running.0.clone(), subject.arguments.clone()));
        self.drive(running, &subject, work.map(|result| result.map(finish).map_err(to_rpc_error)), false)
            .await
    }

    /// The resource that serves `uri`, and the values of its variables.
    fn find_resource(&self, uri: &str) -> Result<(Arc<Resource>, Object), RpcError> {
        let resources = &self.0.catalog.read().resources;
        if let Some(resource) = resources.get(uri).filter(|resource| resource.template.is_none()) {
            return Ok((resource.clone(), Object::new()));
        }
        let matches = resources.values().filter_map(|resource| {
            let template = resource.template.as_ref()?;
            Some((template.fixed_len(), resource, template.read(uri)?))
        });
        let (_, resource, values) =
            matches.max_by_key(|found| found.0).ok_or_else(|| RpcError::resource_not_found(uri))?;
        Ok((resource.clone(), values))
    }

    async fn read_resource(&self, request: Request<Caller>) -> Outcome {
        let uri = string(&request.params, "uri")?.into_owned();
        let (resource, values) = self.find_resource(&uri)?;
        let subject = Subject { method: "resources/read", name: &uri.clone(), arguments: &values.into() };
        let handler = resource.handler.clone();
        self.run_in_rounds(request, subject, &handler, move |contents| resource.result(&uri, contents)).await
    }

    async fn get_prompt(&self, request: Request<Caller>) -> Outcome {
        let name = string(&request.params, "name")?;
        let prompt =
            self.0.catalog.read().prompts.get(&*name).cloned().ok_or_else(|| unknown("prompt", &name))?;
        let subject =
            Subject { method: "prompts/get", name: &prompt.name, arguments: &arguments(&request.params)? };
        let finish = |messages: Messages| Object::new().with("messages", messages.one_block_each().to_wire());
        self.run_in_rounds(request, subject, &prompt.handler, finish).await
    }

    async fn complete(&self, request: Request<Caller>) -> Outcome {
        let (reference, argument) = (request.params.object("ref"), request.params.object("argument"));
        let name = string(&argument, "name")?;
        let completer = {
            let catalog = self.0.catalog.read();
            let completers = match reference.str("uri") {
                Some(uri) => {
                    &catalog.resources.get(&*uri).ok_or_else(|| unknown("template", &uri))?.completers
                }
                None => {
                    let prompt = string(&reference, "name")?;
                    &catalog.prompts.get(&*prompt).ok_or_else(|| unknown("prompt", &prompt))?.completers
                }
            };
            completers.get(&*name).cloned()
        };
        let filled = request.params.object("context").object("arguments");
        let input =
            Object::new().with("typed", &*string(&argument, "value")?).with("arguments", filled).into();
        let mut values = match completer {
            Some(completer) => {
                self.run_without_questions(&completer, request, input).await.map_err(to_rpc_error)?
            }
            None => Vec::new(),
        };
        let total = values.len();
        values.truncate(MAX_COMPLETIONS);
        Ok(Object::of(
            &json!({ "completion": { "values": values, "total": total, "hasMore": total > values.len() } }),
        ))
    }
}

fn may_run_as_task(tool: &Tool, request: &Request<Caller>) -> Result<bool, RpcError> {
    let refusal = |why| Err(RpcError::new(RpcError::METHOD_NOT_FOUND, format!("{} {why}", tool.name())));
    match (tool.task, request.revision) {
        (TaskSupport::Forbidden, _) if request.needs_task => refusal("does not run as a task"),
        (TaskSupport::Forbidden, _) => Ok(false),
        _ if request.capabilities.has(Ability::Tasks) => Ok(true),
        (TaskSupport::Required, Revision::V2026_07_28) => Err(Ability::Tasks.missing()),
        (TaskSupport::Required, Revision::V2025_11_25) => refusal("runs only as a task"),
        _ => Ok(false),
    }
}
