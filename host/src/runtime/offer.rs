//! Registrations that have been checked whole, in the form that calls need.

use std::{collections::HashMap, sync::OnceLock};

use modhost_protocol::{
    manifest::Policy,
    registrations::{Allowance, Registrations, Tool},
    routes::RouteTable,
    text::excerpt,
};

use super::Blueprint;
use crate::{config::Limits, schema::Schema};

/// The optional parts of the protocol that this host has.
pub const FEATURES: [&str; 1] = [modhost_protocol::STREAMS];

#[derive(Default)]
pub struct Offer {
    pub registrations: Registrations,
    pub routes: RouteTable,
    /// Each tool's position, and its input schema.
    tools: HashMap<String, (usize, OnceLock<Result<Schema, String>>)>,
}

impl Offer {
    /// Takes what an instance sent, or says all that is wrong with it. It blocks.
    pub fn check(json: &[u8], blueprint: &Blueprint, limits: &Limits) -> Result<Self, Vec<String>> {
        let Blueprint { release, policy, .. } = blueprint;
        let mut registrations = parse(json).map_err(|why| vec![why])?;
        if blueprint.is_attached {
            registrations.routes.iter_mut().for_each(|route| route.timeout_ms = None);
            registrations.tools.iter_mut().for_each(|tool| tool.timeout_ms = None);
        }
        let mut problems = Vec::new();
        let routes = registrations.check(&allowance(policy, limits)).map_err(|found| problems = found);
        let offer = Self::new(registrations, routes.unwrap_or_default());
        for (index, tool) in offer.registrations.tools.iter().enumerate().take(limits.tools) {
            let input = offer.tool(&tool.name).and_then(|(_, schema)| schema.err().map(String::from));
            let output = tool.output_schema.as_ref().and_then(|schema| Schema::compile(schema).err());
            for (field, why) in [("inputSchema", input), ("outputSchema", output)] {
                problems.extend(
                    why.map(|why| format!("tools[{index}] ({}): `{field}`: {why}", excerpt(&tool.name))),
                );
            }
        }
        for (index, ui) in offer.registrations.ui.iter().enumerate() {
            if let Some(why) = ui.entry.parse().ok().and_then(|path| release.check_file(&path).err()) {
                problems.push(format!(
                    "ui[{index}].entry: `{}` {why}; add it, or correct the path",
                    excerpt(&ui.entry)
                ));
            }
        }
        if problems.is_empty() { Ok(offer) } else { Err(problems) }
    }

    /// Takes what was checked and stored earlier, unless the policy no longer allows it. Schemas compile on first use.
    pub fn recall(json: &str, policy: &Policy, limits: &Limits) -> Option<Self> {
        let registrations = parse(json.as_bytes()).ok()?;
        let routes = registrations.check(&allowance(policy, limits)).ok()?;
        Some(Self::new(registrations, routes))
    }

    pub fn tool(&self, name: &str) -> Option<(&Tool, Result<&Schema, &str>)> {
        let (index, schema) = self.tools.get(name)?;
        let tool = &self.registrations.tools[*index];
        Some((
            tool,
            schema.get_or_init(|| Schema::compile(&tool.input_schema)).as_ref().map_err(String::as_str),
        ))
    }

    fn new(registrations: Registrations, routes: RouteTable) -> Self {
        let tools = registrations.tools.iter().enumerate();
        let tools = tools.map(|(index, tool)| (tool.name.clone(), (index, OnceLock::new()))).collect();
        Self { registrations, routes, tools }
    }
}

/// A mod with nothing to offer may answer `null`.
fn parse(json: &[u8]) -> Result<Registrations, String> {
    let json = modhost_protocol::RawJson::from_slice(json).map_err(|why| why.to_string())?;
    if json.as_str().starts_with('[') {
        return Err("they are a list, and must be an object with `routes`, `tools` and `ui`".into());
    }
    Ok(json.parse::<Option<Registrations>>()?.unwrap_or_default())
}

fn allowance(policy: &Policy, limits: &Limits) -> Allowance<'static> {
    Allowance {
        max_routes: limits.routes,
        max_tools: limits.tools,
        public_routes: policy.permissions.public_routes,
        ungranted_tools: policy.permissions.ungranted_tools,
        features: &FEATURES,
    }
}
