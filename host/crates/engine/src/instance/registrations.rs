//! Registrations that have been checked whole, in the form that calls need.

use std::{
    any::Any,
    collections::{BTreeMap, HashMap},
    sync::{Arc, OnceLock},
};

use modhost_common::{
    config::Limits,
    json::{Fields, Refusal, Schema},
    release::Release,
};
use modhost_protocol::{
    listeners::Hooks,
    manifest::Policy,
    points::check_extensions,
    registrations::{Allowance, Registrations, Route, Tool},
    routes::{Match, Miss, RouteTable},
    services::wire::{EVENTS, HOOKS},
    sockets::Socket,
    text::excerpt,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Instance, InstanceSpec, fit::misfits};

#[derive(Default)]
pub struct CheckedRegistrations {
    pub registrations: Registrations,
    pub routes: RouteTable,
    /// Set for BURROW's mods, because BURROW matches routes that way.
    pub ignores_trailing_slash: bool,
    /// What an adapter keeps of an instance that speaks another protocol.
    detail: Option<Box<dyn AdapterDetail>>,
    /// Each tool's position, and its input schema, which is compiled on first use.
    tools: HashMap<String, (usize, OnceLock<Schema>)>,
    /// Of each tool's definition, in the tools' order.
    digests: OnceLock<Vec<String>>,
    derived: OnceLock<Arc<dyn Any + Send + Sync>>,
}

/// Where a mod's registrations come from: a live instance, or the store.
#[derive(Clone)]
pub enum RegistrationSource {
    /// A live instance, which may replace its registrations at any time.
    Of(Arc<Instance>),
    Recalled(Arc<CheckedRegistrations>),
}

/// The registrations of an adapted instance, in its own protocol.
pub trait AdapterDetail: Any + Send + Sync {
    /// What the adapter reads again after a restart of the host.
    fn to_stored(&self) -> Fields;

    /// The tool at this position, as the instance has described it.
    fn definition(&self, position: usize) -> Value;
}

/// The stored form of registrations, with the epoch of the instance that sent them.
#[derive(Serialize)]
struct WithEpoch<T> {
    #[serde(flatten)]
    registered: T,
    epoch: i64,
}

impl RegistrationSource {
    pub fn get(&self) -> Arc<CheckedRegistrations> {
        match self {
            Self::Of(instance) => instance.registered.load_full(),
            Self::Recalled(registered) => Arc::clone(registered),
        }
    }
}

impl CheckedRegistrations {
    /// Takes what an instance sent, or says all that is wrong with it. It blocks.
    pub fn check(
        json: &[u8],
        spec: &InstanceSpec,
        limits: &Limits,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Self, Vec<String>> {
        let InstanceSpec { release, policy, .. } = spec;
        if json.len() > limits.registration_bytes {
            let limit = limits.registration_bytes;
            return Err(vec![format!(
                "they are longer than {limit} bytes (limits.registration_bytes); register less"
            )]);
        }
        let mut registrations = parse(json).map_err(|why| vec![why])?;
        if spec.is_attached {
            registrations.routes.iter_mut().for_each(|route| route.timeout_ms = None);
            registrations.sockets.iter_mut().for_each(|socket| socket.timeout_ms = None);
            registrations.tools.iter_mut().for_each(|tool| tool.timeout_ms = None);
            registrations
                .jobs
                .iter_mut()
                .chain(&mut registrations.events)
                .for_each(|each| each.timeout_ms = None);
        }
        let mut problems = Vec::new();
        let routes = registrations.check(&allowance(policy, limits)).map_err(|found| problems = found);
        let registered = Self::of_release(release, registrations, routes.unwrap_or_default());
        for (index, tool) in registered.registrations.tools.iter().enumerate().take(limits.tools) {
            // What is compiled here is not kept, since most tools are never called.
            let fault_of = |schema| Schema::verify_unless_known(schema, is_wanted).err();
            let (input, output) =
                (fault_of(&tool.input_schema), tool.output_schema.as_ref().and_then(fault_of));
            for (field, why) in [("inputSchema", input), ("outputSchema", output)] {
                let Some(why) = why else { continue };
                problems.push(format!("tools[{index}] ({}): `{field}`: {why}", excerpt(&tool.name)));
                // A thousand more like it would each take their whole budget.
                if matches!(why, Refusal::OverBudget(_) | Refusal::NotChecked(_)) {
                    return Err(problems);
                }
            }
        }
        if let Some(handled) = &registered.registrations.points {
            problems.extend(check_extensions(handled, &release.manifest.policy.extends));
            let declared =
                handled.iter().filter_map(|extension| Some((extension, spec.points.get(&extension.name)?)));
            problems.extend(
                declared
                    .take(spec.points.len())
                    .flat_map(|(extension, declared)| misfits(extension, declared)),
            );
        }
        for (index, ui) in registered.registrations.ui.iter().enumerate() {
            if let Some(why) = ui.entry.parse().ok().and_then(|path| release.check_file(&path).err()) {
                problems.push(format!(
                    "ui[{index}].entry: `{}` {why}; add it, or correct the path",
                    excerpt(&ui.entry)
                ));
            }
        }
        if problems.is_empty() { Ok(registered) } else { Err(problems) }
    }

    /// Takes what was checked and stored earlier, unless the policy no longer allows it.
    pub fn recall(json: &str, spec: &InstanceSpec, limits: &Limits) -> Option<Self> {
        if let Some(adapter) = &spec.adapter {
            return adapter.recall(json);
        }
        let registrations = parse(json.as_bytes()).ok()?;
        let routes = registrations.check(&allowance(&spec.policy, limits)).ok()?;
        Some(Self::of_release(&spec.release, registrations, routes))
    }

    /// Stored registrations to show, whether or not the policy would still let them serve.
    pub fn parse_stored(json: &str) -> Option<Self> {
        Some(Self::new(parse(json.as_bytes()).ok()?, RouteTable::default()))
    }

    /// The epoch that was given to [`CheckedRegistrations::to_json`]. Version 0.1.0 stored none.
    pub fn stored_epoch(json: &str) -> Option<i64> {
        #[derive(Deserialize)]
        struct Epoch {
            epoch: i64,
        }

        serde_json::from_str(json).ok().map(|Epoch { epoch }| epoch)
    }

    /// Only the hooks and subscriptions of stored registrations, and only those that are permitted.
    pub fn recall_listeners(json: &str, permitted: &[String]) -> Option<Self> {
        let Registrations { events, hooks, .. } = parse(json.as_bytes()).ok()?;
        let has = |service| permitted.iter().any(|name| name == service);
        let events = if has(EVENTS) { events } else { Vec::new() };
        let hooks = if has(HOOKS) { hooks } else { Hooks::default() };
        Some(Self::new(Registrations { events, hooks, ..Registrations::default() }, RouteTable::default()))
    }

    /// The names and schemas of an adapted instance follow no rule of ours, so they are not checked.
    pub fn adapted(tools: Vec<Tool>, detail: impl AdapterDetail) -> Self {
        let registrations = Registrations { tools, ..Registrations::default() };
        Self { detail: Some(Box::new(detail)), ..Self::new(registrations, RouteTable::default()) }
    }

    pub fn is_adapted(&self) -> bool {
        self.detail.is_some()
    }

    pub fn detail<T: AdapterDetail>(&self) -> Option<&T> {
        (self.detail.as_deref()? as &dyn Any).downcast_ref()
    }

    /// The stored form, which [`CheckedRegistrations::recall`] reads.
    pub fn to_json(&self, epoch: i64) -> serde_json::Result<String> {
        match &self.detail {
            Some(detail) => serde_json::to_string(&detail.to_stored().with("epoch", &epoch)),
            None => serde_json::to_string(&WithEpoch { registered: &self.registrations, epoch }),
        }
    }

    /// Caches one value that a caller computes from these registrations, for as long as they live.
    pub fn derived<T: Any + Send + Sync>(&self, derive: impl Fn(&Self) -> T) -> Arc<T> {
        let kept = Arc::clone(self.derived.get_or_init(|| Arc::new(derive(self))));
        kept.downcast().unwrap_or_else(|_| Arc::new(derive(self)))
    }

    pub fn route(&self, method: &str, path: &str) -> Result<(&Route, Match), Miss> {
        let trimmed = path.strip_suffix('/').filter(|rest| self.ignores_trailing_slash && !rest.is_empty());
        let found = self.routes.find(method, trimmed.unwrap_or(path))?;
        Ok((&self.registrations.routes[found.index], found))
    }

    /// The socket at a path, and the path's parameters.
    pub fn socket(&self, path: &str) -> Result<(&Socket, BTreeMap<String, String>), Miss> {
        let Match { index, params } = self.routes.find_socket(path)?;
        Ok((&self.registrations.sockets[index], params))
    }

    pub fn tool(&self, name: &str) -> Option<(&Tool, &Schema)> {
        let (index, schema) = self.tools.get(name)?;
        let tool = &self.registrations.tools[*index];
        Some((tool, schema.get_or_init(|| Schema::new(&tool.input_schema))))
    }

    /// All that an agent is told of a tool, with its keys in order.
    pub fn definition_of(&self, name: &str) -> Option<Value> {
        let (position, _) = self.tools.get(name)?;
        let Tool { description, input_schema, output_schema, annotations, .. } =
            &self.registrations.tools[*position];
        let mut definition = match &self.detail {
            Some(detail) => detail.definition(*position),
            None => json!({"name": name, "description": description, "inputSchema": input_schema,
                           "outputSchema": output_schema, "annotations": annotations}),
        };
        definition.sort_all_objects();
        Some(definition)
    }

    /// Set-up files hold these digests, so the way in which one is made must never change.
    pub fn digest_of(&self, name: &str) -> Option<&str> {
        let digest = |tool: &Tool| {
            hex::encode(Sha256::digest(self.definition_of(&tool.name).unwrap_or_default().to_string()))
        };
        let digests = self.digests.get_or_init(|| self.registrations.tools.iter().map(digest).collect());
        Some(&digests[self.tools.get(name)?.0])
    }

    pub fn has_read_only_tool(&self, name: &str) -> bool {
        self.tools.get(name).is_some_and(|(index, _)| self.registrations.tools[*index].is_read_only())
    }

    /// Live and stored registrations both come through here, so that an idle mod matches paths as a running one does.
    fn of_release(release: &Release, registrations: Registrations, routes: RouteTable) -> Self {
        let ignores_trailing_slash =
            release.manifest.program.as_ref().is_some_and(|program| program.is_burrow());
        Self { ignores_trailing_slash, ..Self::new(registrations, routes) }
    }

    fn new(registrations: Registrations, routes: RouteTable) -> Self {
        let tools = registrations.tools.iter().enumerate();
        let tools = tools.map(|(index, tool)| (tool.name.clone(), (index, OnceLock::new()))).collect();
        Self {
            registrations,
            routes,
            ignores_trailing_slash: false,
            tools,
            detail: None,
            digests: OnceLock::new(),
            derived: OnceLock::new(),
        }
    }
}

/// A mod with nothing to register may answer `null`.
fn parse(json: &[u8]) -> Result<Registrations, String> {
    let json = modhost_protocol::RawJson::from_slice(json).map_err(|why| why.to_string())?;
    if json.as_str().starts_with('[') {
        return Err("they are a list, and must be an object with `routes`, `tools` and `ui`".into());
    }
    Ok(json.parse::<Option<Registrations>>()?.unwrap_or_default())
}

fn allowance<'a>(policy: &'a Policy, limits: &Limits) -> Allowance<'a> {
    Allowance {
        max_routes: limits.routes,
        max_tools: limits.tools,
        public_routes: policy.permissions.public_routes,
        services: &policy.permissions.services,
    }
}
