//! Compares what a mod's instances offer with what has been accepted, and records the difference.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Weak},
    time::Duration,
};

use jiff::Timestamp;
use modhost_common::error::Result;
use modhost_engine::{
    audit::{About, OK},
    engine::Engine,
    instance::CheckedRegistrations,
    webhook,
};
use modhost_protocol::{ModId, text::excerpt};
use serde_json::{json, value::to_raw_value};

use super::{Definition, Definitions, Pins, is_pinned, queries};
use crate::catalog::Catalog;

/// A server may change its tools many times a second.
const BETWEEN_REVIEWS: Duration = Duration::from_millis(250);
const AFTER_FAILURE: Duration = Duration::from_secs(5);
/// With this many mods to review, as when a host starts, all pins are read in one query.
const MANY: usize = 8;

/// Weak, so that registrations which have been replaced are freed while their review waits.
type Offered = Vec<Weak<CheckedRegistrations>>;
type Reviewed = HashMap<ModId, Offered>;

impl Catalog {
    /// Reviews each mod whose registrations change, until the host shuts down.
    pub(in crate::catalog) async fn follow_definitions(self: Arc<Self>, engine: Engine) {
        let (Ok(dispatcher), Ok(change_bus)) = (engine.dispatcher(), engine.change_bus()) else { return };
        let all = || dispatcher.mod_dispatchers().into_iter().map(|mod_dispatcher| mod_dispatcher.id.clone());
        let mut statuses = change_bus.statuses();
        let mut reviewed = Reviewed::new();
        let mut due = BTreeSet::from_iter(all());
        loop {
            due = self.review_each(&engine, due, &mut reviewed).await;
            let next = async {
                tokio::time::sleep(if due.is_empty() { BETWEEN_REVIEWS } else { AFTER_FAILURE }).await;
                while due.is_empty() || !statuses.is_empty() {
                    match statuses.recv().await {
                        Ok(id) => _ = due.insert(id),
                        // Some ids were dropped.
                        Err(_) => {
                            statuses = statuses.resubscribe();
                            return due.extend(all());
                        }
                    }
                }
            };
            if engine.closing().run_until_cancelled(next).await.is_none() {
                return;
            }
        }
    }

    /// Skips the mods whose registrations have been reviewed. Returns those whose review failed.
    async fn review_each(
        &self,
        engine: &Engine,
        ids: BTreeSet<ModId>,
        reviewed: &mut Reviewed,
    ) -> BTreeSet<ModId> {
        let unreviewed = ids.into_iter().filter_map(|id| {
            let offered = offered_by(engine, &id);
            let before = reviewed.get(&id).map_or(&[][..], Vec::as_slice);
            let is_known = |now| before.iter().any(|known| known.ptr_eq(now));
            (!offered.iter().all(is_known)).then_some((id, offered))
        });
        let unreviewed = Vec::from_iter(unreviewed);
        let mut pins = HashMap::new();
        if unreviewed.len() >= MANY {
            pins =
                self.store.unless_outage(queries::pins_of_unchanged(&self.store)).await.unwrap_or_default();
        }
        let mut failed = BTreeSet::new();
        for (id, offered) in unreviewed {
            tokio::task::coop::consume_budget().await;
            let is_unchanged = pins.remove(&id).is_some_and(|pins| self.offers_only(&id, &offered, pins));
            if is_unchanged || self.store.unless_outage(self.review(engine, &id)).await.is_ok() {
                reviewed.insert(id, offered);
            } else {
                failed.insert(id);
            }
        }
        failed
    }

    /// Whether a review would find nothing to accept or to record.
    fn offers_only(&self, id: &ModId, offered: &Offered, pins: Option<Pins>) -> bool {
        let offered = Vec::from_iter(offered.iter().filter_map(Weak::upgrade));
        let needs_no_pins =
            || !self.is_pinned_by_any(id) && offered.iter().all(|registered| !registered.is_adapted());
        let Some(pins) = pins.or_else(|| needs_no_pins().then(Pins::new)) else { return false };
        offered.iter().all(|registered| unaccepted(registered, &pins).is_empty())
    }

    pub(super) async fn review(&self, engine: &Engine, id: &ModId) -> Result<()> {
        self.compare(engine, id, self.is_pinned_by_any(id)).await
    }

    pub(super) async fn review_as_pinned(&self, engine: &Engine, id: &ModId) -> Result<()> {
        self.compare(engine, id, true).await
    }

    async fn compare(&self, engine: &Engine, id: &ModId, is_pinned_by_any: bool) -> Result<()> {
        let _one_at_a_time = self.reviewing.lock().await;
        let Some(record) = self.store.installed(id).await? else { return Ok(()) };
        // Calls reach a new instance before the mod's status shows it.
        let own = own_registrations(engine, id).or_else(|| engine.known_registrations(&record));
        let own = own.map(|registered| (String::new(), registered));
        let of_agents = engine
            .agents_registrations(id)
            .into_iter()
            .map(|(agent, registered)| (agent.to_string(), registered));
        let sources: Vec<_> = own.into_iter().chain(of_agents).collect();
        let Some((_, first)) = sources.first() else { return Ok(()) };
        // The operator has installed a package's tools. A server's can change with nobody's knowledge.
        let must_announce = is_pinned_by_any || first.is_adapted();
        let pins = match queries::pins(&self.store, id).await? {
            Some(pins) => pins,
            None if must_announce || !first.registrations.tools.is_empty() => {
                self.accept_first(id, first).await?
            }
            None => return Ok(()),
        };
        let mut recorded = queries::changed(&self.store, id).await?;
        let told: BTreeSet<_> =
            recorded.values().flat_map(Definitions::values).map(|told| told.digest.clone()).collect();
        let mut untold = BTreeSet::new();
        for (agent, registered) in &sources {
            let changed = unaccepted(registered, &pins);
            if recorded.remove(agent).unwrap_or_default() != changed {
                queries::set_changed(&self.store, id, agent, &changed).await?;
                untold.extend(
                    changed.into_iter().filter(|(_, now)| !told.contains(&now.digest)).map(|(name, _)| name),
                );
            }
        }
        if must_announce && !untold.is_empty() {
            self.announce(engine, id, &Vec::from_iter(untold));
        }
        Ok(())
    }

    async fn accept_first(&self, id: &ModId, registered: &CheckedRegistrations) -> Result<Pins> {
        let accept = async {
            // Another host, or a set-up, may have been first.
            if let Some(pins) = queries::pins(&self.store, id).await? {
                return Ok(pins);
            }
            let definitions = definitions_in(registered, |_, _| true);
            let pins =
                definitions.iter().map(|(name, first)| (name.clone(), vec![first.digest.clone()])).collect();
            queries::set_accepted(&self.store, id, &pins, &definitions).await.map(|()| pins)
        };
        self.edit(accept).await
    }

    fn announce(&self, engine: &Engine, id: &ModId, tools: &[String]) {
        let names = excerpt(&tools.join(", "));
        let message =
            format!("these tools are new or have changed: {names}; see `modhost tools changes {id}`");
        engine.logs().of(id).note("warn", &message, None);
        let about = About { mod_id: Some(id.to_string()), subject: Some(names), ..About::default() };
        self.audit.record_own("tools.changed", about, OK);
        let news = json!({"type": "tools-changed", "time": Timestamp::now(), "id": id, "tools": tools});
        webhook::tell(&engine.context().config, id.as_str(), &news);
    }
}

/// What the mod's instances on this host have registered.
fn offered_by(engine: &Engine, id: &ModId) -> Offered {
    let of_agents = engine.agents_registrations(id).into_iter().map(|(_, registered)| registered);
    own_registrations(engine, id)
        .into_iter()
        .chain(of_agents)
        .map(|registered| Arc::downgrade(&registered))
        .collect()
}

fn own_registrations(engine: &Engine, id: &ModId) -> Option<Arc<CheckedRegistrations>> {
    engine.dispatcher().ok()?.for_mod(id.as_str()).ok()?.registered()
}

fn unaccepted(registered: &CheckedRegistrations, pins: &Pins) -> Definitions {
    definitions_in(registered, |name, digest| !is_pinned(pins, name, digest))
}

/// `is_wanted` is given each tool's name and digest.
fn definitions_in(registered: &CheckedRegistrations, is_wanted: impl Fn(&str, &str) -> bool) -> Definitions {
    let definition = |name: &String| {
        let digest = registered.digest_of(name).filter(|digest| is_wanted(name, digest))?;
        let tool = to_raw_value(&registered.definition_of(name)?).ok()?;
        Some((name.clone(), Definition { digest: digest.into(), tool }))
    };
    registered.registrations.tools.iter().filter_map(|tool| definition(&tool.name)).collect()
}
