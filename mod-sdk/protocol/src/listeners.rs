//! The registrations that the host calls by itself: jobs' handlers, subscriptions to events, and hooks.

use std::{collections::HashSet, ops::Not};

use serde::{Deserialize, Serialize};

use crate::{
    registrations::{Registrations, bad_timeout, null_as_default},
    services::{
        check_name, how_to_permit,
        wire::{EVENTS, HOOKS, SCHEDULER},
    },
    text::excerpt,
};

pub const DEFAULT_HOOK_MS: u64 = 1000;
/// Every tool call of every agent waits for a hook, so its timeout is capped.
pub const MAX_HOOK_MS: u64 = 5000;
const MAX_LISTENERS: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listener {
    /// An event's name may end in `*`, which matches any suffix.
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "Not::not")]
    pub transactional: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hooks {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Hook>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Hook>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Hook {
    pub timeout_ms: u64,
    pub on_failure: OnFailure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnFailure {
    Pass,
    Block,
}

impl Default for Hook {
    fn default() -> Self {
        Self { timeout_ms: DEFAULT_HOOK_MS, on_failure: OnFailure::Pass }
    }
}

impl Hooks {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Registrations {
    pub fn job_handler(&self, name: &str) -> Option<&Listener> {
        self.jobs.iter().find(|handler| handler.name == name)
    }

    /// The first subscription that matches this event name.
    pub fn subscription(&self, event: &str) -> Option<&Listener> {
        let takes =
            |name: &str| name.strip_suffix('*').map_or(name == event, |start| event.starts_with(start));
        self.events.iter().find(|subscription| takes(&subscription.name))
    }

    /// The services that these registrations use.
    pub fn services(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let lists = [
            ("jobs", SCHEDULER, self.jobs.is_empty()),
            ("events", EVENTS, self.events.is_empty()),
            ("hooks", HOOKS, self.hooks.is_empty()),
        ];
        lists.into_iter().filter(|(.., is_empty)| !is_empty).map(|(field, service, _)| (field, service))
    }

    pub(crate) fn check_listeners(&self, permitted: &[String], problems: &mut Vec<String>) {
        for (field, service) in
            self.services().filter(|(_, service)| !permitted.iter().any(|name| name == service))
        {
            problems
                .push(format!("{field}: they need the permission `{service}`; {}", how_to_permit(service)));
        }
        for (field, listeners) in [("jobs", &self.jobs), ("events", &self.events)] {
            if listeners.len() > MAX_LISTENERS {
                problems
                    .push(format!("{field}: {} are more than the limit of {MAX_LISTENERS}", listeners.len()));
                continue;
            }
            let mut names = HashSet::new();
            for (index, Listener { name, timeout_ms, .. }) in listeners.iter().enumerate() {
                let spelled = name
                    .strip_suffix('*')
                    .filter(|_| field == "events")
                    .map_or(name.clone(), |start| format!("{start}x"));
                let repeated = (!names.insert(name)).then(|| "another has this name; keep one".into());
                let found =
                    [check_name(&spelled).err().map(String::from), repeated, bad_timeout(*timeout_ms)];
                problems.extend(
                    found
                        .into_iter()
                        .flatten()
                        .map(|why| format!("{field}[{index}] ({}): {why}", excerpt(name))),
                );
            }
        }
        for (moment, hook) in [("before", self.hooks.before), ("after", self.hooks.after)] {
            if hook.is_some_and(|hook| !(1..=MAX_HOOK_MS).contains(&hook.timeout_ms)) {
                problems.push(format!("hooks.{moment}: `timeoutMs` must be from 1 to {MAX_HOOK_MS}"));
            }
        }
        if self.hooks.after.is_some_and(|hook| hook.on_failure == OnFailure::Block) {
            problems.push(
                "hooks.after: the call has been made by then, so it cannot be blocked; remove `onFailure`"
                    .into(),
            );
        }
    }
}
