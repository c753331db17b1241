//! A server's lists: read whole when it starts, and again when it says that one has changed.

use std::{collections::HashSet, time::Duration};

use modhost_common::{
    config::{Limits, LiveConfig},
    json::Fields,
};
use modhost_engine::instance::{AdapterDetail, CheckedRegistrations, Instance};
use modhost_protocol::{contract::code, peer::CallError, registrations::Tool};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::{ACKNOWLEDGEMENT_TIMEOUT, Server, mend, opening::McpRevision};
use crate::wire::List;

/// Cap on a server's prompts, resources or templates. A longer list is truncated.
const MAX_ITEMS: usize = 10_000;
/// A pause between readings, so that a server that constantly announces changes does not cause a busy loop.
const BETWEEN_READINGS: Duration = Duration::from_millis(50);
/// For one instance, so that a list full of faults does not fill the log.
const MAX_REPORTS: usize = 50;
const READING_TIMEOUT: Duration = Duration::from_secs(120);

/// What a server says of itself, with each item as it wrote it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Inventory {
    pub(crate) revision: McpRevision,
    pub capabilities: Value,
    pub instructions: Option<String>,
    pub tools: Vec<Fields>,
    pub prompts: Vec<Fields>,
    pub resources: Vec<Fields>,
    pub templates: Vec<Fields>,
}

impl Inventory {
    pub fn has(&self, capability: &str) -> bool {
        !self.capabilities[capability].is_null()
    }

    pub(crate) fn into_registrations(self) -> CheckedRegistrations {
        CheckedRegistrations::adapted(self.registered_tools(), self)
    }

    /// `None` unless the JSON is what [`AdapterDetail::to_stored`] wrote.
    pub(crate) fn from_stored(json: &str) -> Option<Self> {
        Fields::parse(json)?.get("mcp")
    }

    /// Its tools as a mod would register them. A field of the wrong type counts as absent.
    pub(crate) fn registered_tools(&self) -> Vec<Tool> {
        let tool = |tool: &Fields| Tool {
            name: tool.text("name").unwrap_or_default(),
            description: tool.text("description").unwrap_or_default(),
            input_schema: tool.get::<Map<_, _>>("inputSchema").map_or(json!({"type": "object"}), Into::into),
            output_schema: tool.get("outputSchema"),
            annotations: tool.get("annotations").unwrap_or_default(),
            ..Tool::default()
        };
        self.tools.iter().map(tool).collect()
    }
}

impl AdapterDetail for Inventory {
    fn to_stored(&self) -> Fields {
        Fields::default().with("mcp", self)
    }

    fn definition(&self, position: usize) -> Value {
        let text = self.tools[position].to_bytes();
        // A change to a definition that is too deep to parse must still change its digest.
        serde_json::from_slice(&text).unwrap_or_else(|_| String::from_utf8_lossy(&text).into())
    }
}

impl Server {
    /// Reads all the lists, and registers them. This is the last step of an activation.
    pub(crate) async fn take_inventory(
        &self,
        introduction: &Fields,
        instance: &Instance,
        limits: &Limits,
    ) -> Result<(), CallError> {
        let mut inventory = Inventory {
            revision: self.revision().unwrap_or(McpRevision::Session),
            capabilities: introduction.get::<Map<_, _>>("capabilities").unwrap_or_default().into(),
            instructions: introduction.text("instructions"),
            tools: Vec::new(),
            prompts: Vec::new(),
            resources: Vec::new(),
            templates: Vec::new(),
        };
        let announced =
            List::ALL.into_iter().filter(|list| inventory.capabilities[list.name()]["listChanged"] == true);
        let filter: Map<_, _> = announced.map(|list| (list.filter(), true.into())).collect();
        if self.is_stateless() && !filter.is_empty() {
            self.listen("", filter.into()).await;
        }
        let _lock = self.reading.lock().await;
        for list in List::ALL {
            match self.read(list, &mut inventory, limits).await {
                // The server's tools are still usable if another list cannot be read.
                Err(error @ CallError::Remote(_)) if list != List::Tools || !inventory.has("tools") => {
                    report(instance, list, &error)
                }
                other => other?,
            }
        }
        self.mend(&mut inventory, instance);
        instance.set_registrations(inventory.into_registrations());
        for uri in self.subscriptions.subscribed(&self.source) {
            _ = timeout(ACKNOWLEDGEMENT_TIMEOUT, self.subscribe(&uri)).await;
        }
        Ok(())
    }

    /// Rereads the lists that change, and ends subscriptions that have no subscriber left. It never resolves.
    pub(crate) async fn follow_changes(&self, instance: &Instance, config: &LiveConfig) {
        let mut ended = self.subscriptions.ended_subscriptions();
        loop {
            tokio::select! {
                () = self.has_stale.notified() => {}
                Ok(resource) = ended.recv() => {
                    if self.source.serves(&resource) && !self.subscriptions.subscribed(&self.source).contains(&resource.uri) {
                        self.unsubscribe(&resource.uri).await;
                    }
                    continue;
                }
            }
            let stale = std::mem::take(&mut *self.stale.lock());
            for list in List::ALL.into_iter().filter(|list| stale[*list as usize]) {
                _ = timeout(READING_TIMEOUT, self.read_again(list, instance, &config.limits())).await;
            }
            sleep(BETWEEN_READINGS).await;
        }
    }

    /// Has the list read in the background, and its changes announced.
    pub fn read_later(&self, list: List) {
        self.stale.lock()[list as usize] = true;
        self.has_stale.notify_one();
    }

    /// Reads a list again if its `ttlMs` has passed. Resources come and go, so they are also read if no change is announced.
    pub async fn read_if_stale(&self, list: List, instance: &Instance, limits: &Limits) {
        let is_silent =
            |own: &Inventory| own.has("resources") && own.capabilities["resources"]["listChanged"] != true;
        let fresh_until = self.fresh_until.lock()[list as usize];
        let is_stale = match fresh_until {
            Some(until) => until <= Instant::now(),
            None => list == List::Resources && instance.registered.load().detail().is_some_and(is_silent),
        };
        if is_stale {
            self.read_again(list, instance, limits).await;
        }
    }

    /// A list that cannot be read stays as it was.
    async fn read_again(&self, list: List, instance: &Instance, limits: &Limits) {
        let _lock = self.reading.lock().await;
        let Some(before) = instance.registered.load().detail::<Inventory>().cloned() else { return };
        let mut inventory = before.clone();
        match self.read(list, &mut inventory, limits).await.map(|()| self.mend(&mut inventory, instance)) {
            Ok(()) if serde_json::to_vec(&inventory).ok() == serde_json::to_vec(&before).ok() => {}
            Ok(()) => {
                instance.set_registrations(inventory.into_registrations());
                self.change_bus.notify_change(&self.id);
            }
            Err(error) => report(instance, list, &error),
        }
    }

    fn mend(&self, inventory: &mut Inventory, instance: &Instance) {
        let mut reported = self.reported.lock();
        for fault in mend::inventory(inventory) {
            if reported.len() < MAX_REPORTS && reported.insert(fault.clone()) {
                instance.log.of_mod.note("warn", &fault, None);
            }
        }
    }

    async fn read(&self, list: List, inventory: &mut Inventory, limits: &Limits) -> Result<(), CallError> {
        match list {
            // Tools are listed even if the server does not declare the capability, because some forget to.
            List::Tools => {
                inventory.tools = self
                    .pages(list, "tools/list", "tools", "name", limits.tools.saturating_add(1), limits)
                    .await?;
                if inventory.tools.len() > limits.tools {
                    return Err(CallError::Malformed(format!(
                        "it has more tools than the limit of {} (limits.tools)",
                        limits.tools
                    )));
                }
            }
            _ if !inventory.has(list.name()) => {}
            List::Prompts => {
                inventory.prompts =
                    self.pages(list, "prompts/list", "prompts", "name", MAX_ITEMS, limits).await?
            }
            List::Resources => {
                inventory.resources =
                    self.pages(list, "resources/list", "resources", "uri", MAX_ITEMS, limits).await?;
                inventory.templates = self
                    .pages(
                        list,
                        "resources/templates/list",
                        "resourceTemplates",
                        "uriTemplate",
                        MAX_ITEMS,
                        limits,
                    )
                    .await?;
            }
        }
        Ok(())
    }

    /// Reads all pages of a list, without duplicates by `key`. It stops at a repeated cursor, or after too many pages
    /// that add nothing.
    async fn pages(
        &self,
        list: List,
        method: &str,
        field: &str,
        key: &str,
        max_items: usize,
        limits: &Limits,
    ) -> Result<Vec<Fields>, CallError> {
        const MAX_EMPTY_PAGES: usize = 20;
        let mut items = Vec::new();
        let mut keys = HashSet::new();
        let mut cursors = HashSet::new();
        let mut params = Fields::default();
        let mut empty_pages = 0;
        let mut bytes = 0;
        while items.len() < max_items && empty_pages < MAX_EMPTY_PAGES {
            // An empty cursor is valid, but some servers mean the end by it, and refuse it.
            let may_be_end = params.get("cursor") == Some("");
            let page = match self.ask_as_host(method, params).await {
                Err(CallError::Remote(_)) if may_be_end => break,
                Err(error) if is_unknown_method(&error) => break,
                answer => answer?,
            };
            bytes += page.len();
            if bytes > limits.registration_bytes {
                let limit = limits.registration_bytes;
                return Err(CallError::Malformed(format!(
                    "the list is longer than {limit} bytes (limits.registration_bytes)"
                )));
            }
            let page = Fields::parse(page).unwrap_or_default();
            if let Some(until) =
                page.get("ttlMs").and_then(|ms| Instant::now().checked_add(Duration::from_millis(ms)))
            {
                self.fresh_until.lock()[list as usize] = Some(until);
            }
            let before = items.len();
            let listed = page.get::<Vec<&serde_json::value::RawValue>>(field).unwrap_or_default();
            let listed = listed.into_iter().filter_map(|item| Fields::parse(item.get()));
            items.extend(listed.filter(|item| item.text(key).is_some_and(|key| keys.insert(key))));
            empty_pages = if items.len() == before { empty_pages + 1 } else { 0 };
            match page.raw("nextCursor").filter(|cursor| cursors.insert(cursor.get().to_owned())) {
                Some(cursor) => params = Fields::default().with("cursor", cursor),
                None => break,
            }
        }
        items.truncate(max_items);
        Ok(items)
    }
}

fn report(instance: &Instance, list: List, error: &CallError) {
    instance.log.of_mod.note("warn", &format!("its {} could not be listed: {error}", list.name()), None);
}

fn is_unknown_method(error: &CallError) -> bool {
    matches!(error, CallError::Remote(fault) if fault.code() == code::METHOD_NOT_FOUND)
}
