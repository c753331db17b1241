//! Stands in for the application, so that an author can work without it.

use std::{collections::BTreeMap, future::ready, sync::Arc};

use modhost_common::error::{Code, Error, Result};
use modhost_engine::{
    engine::{Engine, HostService},
    points::Point,
};
use modhost_protocol::{
    ModId, RawJson, User,
    points::{Declaration, Mode, OnFailure},
    registrations::MAX_MILLISECONDS,
};
use modhost_services::application::{ApplicationService, Service, ServiceCall, check_names};
use serde_json::{Value, json};

use crate::terminal::output;

#[derive(Clone, Default)]
pub struct StandIn {
    pub user: Option<User>,
    /// Each is `SERVICE.METHOD`, and the JSON that it answers with.
    pub stubs: Vec<(String, String)>,
}

impl StandIn {
    /// Each call to a stub is shown, with its caller.
    pub fn services(&self) -> Result<Vec<Arc<dyn HostService>>> {
        let mut by_name = BTreeMap::new();
        for (method, typed) in &self.stubs {
            let misnamed = || {
                Code::InvalidArguments
                    .because(format!("--service {method} names no method"))
                    .fix("write SERVICE.METHOD=JSON")
            };
            let (name, verb) = method.split_once('.').ok_or_else(misnamed)?;
            let answer = RawJson::from_slice(typed.as_bytes())
                .or_else(|why| {
                    if typed.starts_with(['{', '[', '"']) { Err(why) } else { RawJson::from_value(typed) }
                })
                .map_err(|why| Error::invalid_json(&format!("the answer of {method}"), &why))?;
            let method = method.clone();
            let serve = move |ServiceCall { caller, .. }, input: Value| {
                output::note(&format!("{method} was called with {input} by {}", json!(caller)));
                ready(Ok(answer.clone()))
            };
            let service = by_name.remove(name).unwrap_or_else(|| Service::new(name));
            by_name.insert(name, service.method(verb, serve));
        }
        let services: Vec<_> = by_name.into_values().collect();
        check_names(&services)?;
        Ok(services.into_iter().map(|service| Arc::new(ApplicationService(service)) as _).collect())
    }
}

/// Declares the running mod's points as it expects them, unless they are declared already. Returns their names.
pub async fn declare_points(engine: &Engine, id: &ModId) -> Result<Vec<String>> {
    let (points, mod_dispatcher) = (&engine.context().points, engine.dispatcher()?.for_mod(id.as_str())?);
    let Some(registered) = mod_dispatcher.registered() else { return Ok(Vec::new()) };
    let mut declared = Vec::new();
    for name in mod_dispatcher.view().extends.keys().filter(|name| points.get(name).is_err()) {
        let expected = registered.registrations.points.iter().flatten().find(|point| point.name == *name);
        let declaration = Declaration {
            mode: expected.and_then(|point| point.mode).unwrap_or(Mode::Chain),
            input_schema: expected.and_then(|point| point.input_schema.clone()),
            output_schema: expected.and_then(|point| point.output_schema.clone()),
            // It may be held at a breakpoint.
            timeout_ms: engine.config().attached.is_some().then_some(MAX_MILLISECONDS),
            on_failure: OnFailure::Reject,
        };
        points.declare(&Point::checked(name.clone(), declaration)?).await?;
        declared.push(name.clone());
    }
    Ok(declared)
}
