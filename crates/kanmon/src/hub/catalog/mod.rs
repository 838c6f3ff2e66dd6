//! What the hub serves at one moment. A snapshot never changes; a new one replaces it whole.

mod offer;
mod resources;
mod view;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, OnceLock},
    time::Duration,
};

use kanmon_config::Problem;
use kanmon_gate::{Class, Rule, Target, public_names};
use kanmon_mcp::serve::http::OriginGuard;
use kanmon_scan::Redactor;
use kanmon_wire::{Json, Object};
pub use offer::{Offer, Shape};
pub use resources::plain_uri;
pub use view::{Exposed, View, ViewName};

use super::Caller;
use crate::{consent::Proposal, credentials::Token, oauth, settings::Settings, upstream::Upstream};

pub struct Snapshot {
    /// As they have consent, which may be less than `kanmon.toml` says.
    pub settings: Settings,
    pub servers: BTreeMap<String, Arc<Server>>,
    /// Every configured secret.
    pub redactor: Arc<Redactor>,
    /// By the digest of the secret, each with the agent that it stands for.
    pub tokens: HashMap<blake3::Hash, (Token, Caller)>,
    /// What is wrong in the project's files.
    pub problems: Vec<Problem>,
    /// What waits for a person.
    pub proposals: Vec<Proposal>,
    pub proposal_identities: Vec<String>,
    /// Whether [`troubles`](Self::troubles) had any when this was built.
    pub has_troubles: bool,
    /// Cleans progress and log messages as results are cleaned.
    pub notice_filter: Arc<dyn Fn(Object) -> Object + Send + Sync>,
    pub origin_guard: OriginGuard,
    /// Checks access tokens, if there is `[auth]`.
    pub guard: Option<Arc<oauth::Guard>>,
    pub subjects: oauth::Subjects,
    views: HashMap<ViewName, OnceLock<Arc<View>>>,
}

/// A server as the catalog is told of it.
pub struct Source {
    pub name: String,
    /// Or why it is not started.
    pub upstream: Result<Arc<Upstream>, String>,
    pub offer: Arc<Offer>,
    pub timeout: Duration,
    pub is_shared: bool,
    /// It is `kanmon analyst`.
    pub is_builtin: bool,
    /// Of where it points: its command, arguments and variables, or its URL and headers.
    pub fingerprint: String,
}

pub struct Server {
    pub source: Source,
    /// By their own names.
    pub tools: BTreeMap<String, Arc<Item>>,
    /// The secrets that it has no business seeing.
    foreign_secrets: OnceLock<Redactor>,
}

/// Something that can be called, with all that the gate needs of it at hand.
pub struct Item {
    pub target: Target,
    /// Tools alone have one.
    pub shape: Option<Arc<Shape>>,
    /// The indexes of the rules that select it.
    rules: Vec<usize>,
    /// Whether some rule's `after` waits for it.
    pub is_awaited: bool,
}

impl Default for Snapshot {
    fn default() -> Self {
        Self::new(Settings::default(), Vec::new(), Vec::new(), Vec::new(), Vec::new())
    }
}

impl Snapshot {
    pub fn new(
        settings: Settings,
        sources: Vec<Source>,
        tokens: Vec<Token>,
        problems: Vec<Problem>,
        proposals: Vec<Proposal>,
    ) -> Self {
        let pairs: Vec<(&str, &str)> = sources
            .iter()
            .flat_map(|source| source.offer.tools.keys().map(|tool| (&*source.name, &**tool)))
            .collect();
        let mut names = public_names(&pairs).into_iter();
        let redactor =
            Arc::new(Redactor::new(sources.iter().flat_map(Source::secrets).chain(&settings.secrets())));
        let server = |source: Source| {
            let item = |((name, (class, shape)), public_name): ((&String, &(Class, Arc<Shape>)), String)| {
                let target =
                    Target { server: source.name.clone(), name: name.clone(), public_name, class: *class };
                (name.clone(), Arc::new(Item::new(target, Some(shape.clone()), &settings)))
            };
            let tools = source.offer.tools.iter().zip(&mut names).map(item).collect();
            (source.name.clone(), Arc::new(Server { source, tools, foreign_secrets: OnceLock::new() }))
        };
        let servers: BTreeMap<String, Arc<Server>> = sources.into_iter().map(server).collect();
        let views = (servers.keys().cloned().map(ViewName::Server))
            .chain(settings.profiles.keys().cloned().map(ViewName::Profile))
            .chain([ViewName::All]);
        let views = views.map(|name| (name, OnceLock::new())).collect();
        let agent = |token: Token| {
            let who = super::Who {
                name: token.name.clone(),
                user: token.user.clone(),
                profile: token.profile.clone(),
                ..Default::default()
            };
            Some((blake3::Hash::from_hex(&token.digest).ok()?, (token, Caller::at_root(who))))
        };
        let secrets = redactor.clone();
        let public = super::public_url(&settings);
        let (http, public) = (&settings.http, public.as_ref());
        let origin_guard = OriginGuard {
            hosts: http
                .hosts
                .iter()
                .cloned()
                .chain(public.and_then(|url| Some(url.host_str()?.to_owned())))
                .collect(),
            origins: http
                .origins
                .iter()
                .cloned()
                .chain(public.map(|url| url.origin().ascii_serialization()))
                .collect(),
        };
        let mut snapshot = Self {
            origin_guard,
            guard: None,
            subjects: oauth::Subjects::default(),
            settings,
            servers,
            redactor,
            tokens: tokens.into_iter().filter_map(agent).collect(),
            problems,
            proposal_identities: proposals.iter().map(Proposal::identity).collect(),
            proposals,
            has_troubles: false,
            notice_filter: Arc::new(move |params| {
                super::call::clean(params.into(), &secrets).members().unwrap_or_default()
            }),
            views,
        };
        snapshot.has_troubles = !snapshot.troubles().is_empty();
        snapshot
    }

    pub fn serves(&self, name: &ViewName) -> bool {
        *name == ViewName::All || self.views.contains_key(name)
    }

    /// What an endpoint serves, if there is such an endpoint.
    pub fn view(&self, name: &ViewName) -> Option<&Arc<View>> {
        Some(self.views.get(name)?.get_or_init(|| Arc::new(View::new(self, name))))
    }

    /// The rules that select `item`, with their numbers.
    pub fn rules_for<'a>(&'a self, item: &'a Item) -> impl Iterator<Item = (usize, &'a Rule)> {
        item.rules.iter().map(|&index| (index + 1, &self.settings.rules[index]))
    }

    /// Whether `text` holds a secret that was configured for another server than `server`.
    pub fn leaks_to(&self, server: &Server, text: &str) -> bool {
        let foreign = || {
            let all = self.servers.values().flat_map(|other| other.source.secrets());
            Redactor::new(
                all.chain(&self.settings.secrets())
                    .filter(|secret| !server.source.secrets().contains(secret)),
            )
        };
        self.redactor.contains(text) && server.foreign_secrets.get_or_init(foreign).contains(text)
    }

    /// Waits until no server is on its first start.
    pub async fn settled(self: Arc<Self>) {
        for upstream in self.servers.values().filter_map(|server| server.source.upstream.as_ref().ok()) {
            let _up_or_down = upstream.main().settled().await;
        }
    }
}

impl Source {
    fn secrets(&self) -> &[String] {
        self.upstream.as_ref().map_or(&[], |upstream| &upstream.spec().resolved.secrets)
    }
}

impl Server {
    /// A prompt, a resource or a sampling request: a read that returns what the server's tools do.
    pub fn read_item(&self, name: String, settings: &Settings) -> Item {
        let classes = || self.tools.values().map(|tool| tool.target.class);
        let (is_resource, is_sampling) = (name.starts_with("resource:"), name == "sampling");
        // The agent chooses a resource's URI, and a server that takes web addresses may fetch it.
        let outbound =
            ["resource:http:", "resource:https:"].iter().any(|start| name.to_lowercase().starts_with(start));
        let untrusted = outbound || classes().any(|class| class.untrusted);
        // Resources of unknown origin count as private.
        let private = classes().any(|class| class.private) || (is_resource && !untrusted);
        let class = Class {
            read: true,
            untrusted: untrusted && !is_sampling,
            private: private && !is_sampling,
            outbound,
        };
        Item::new(
            Target { server: self.source.name.clone(), name, public_name: String::new(), class },
            None,
            settings,
        )
    }
}

impl Item {
    fn new(target: Target, shape: Option<Arc<Shape>>, settings: &Settings) -> Self {
        let rules = settings
            .rules
            .iter()
            .enumerate()
            .filter(|(_, rule)| rule.selects(&target))
            .map(|(index, _)| index)
            .collect();
        let is_awaited =
            settings.rules.iter().filter_map(|rule| rule.after.as_ref()).any(|after| after.matches(&target));
        Self { target, shape, rules, is_awaited }
    }

    pub fn definition(&self) -> &Json {
        static NONE: Json = Json::NULL;
        self.shape.as_ref().map_or(&NONE, |shape| &shape.definition)
    }
}
