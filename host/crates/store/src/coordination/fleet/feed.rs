//! Announces other hosts' changes to this host's listeners, and keeps the mirror up to date.
//!
//! A notification only names what to read again, and a periodic poll reads everything. So a missed notification only
//! causes a delay.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::atomic::Ordering::SeqCst,
    time::Duration,
};

use modhost_common::error::Result;
use modhost_protocol::{
    ModId,
    messages::{ConfigChanged, ValueKind},
};
use parking_lot::Mutex;
use sqlx::{
    Row,
    postgres::{PgListener, PgPoolOptions, PgRow},
};
use tokio::{
    sync::Notify,
    time::{MissedTickBehavior, interval, sleep},
};

use super::{CONNECT_TIMEOUT, Fleet};
use crate::{
    Change, Store,
    coordination::broadcasts,
    database::columns::count,
    outage::{Mirror, MirroredValue},
};

const POLL: Duration = Duration::from_secs(2);
/// How much is read beyond the mirror's free space, since a new value frees the space of the one that it replaces.
const REPLACED_BYTES: usize = 1024 * 1024;
const RECONNECT: Duration = Duration::from_millis(250);

/// What notifications have reported as changed.
#[derive(Default)]
struct Hints {
    mods: Mutex<HashSet<String>>,
    any: Notify,
}

/// The counters of a mod's row, which show whether the mirror is behind.
struct ModCounters {
    id: String,
    edition: i64,
    revision: i64,
    key_count: i64,
}

struct ValueRow {
    kind: ValueKind,
    name: String,
    revision: i64,
    /// `None` if the value is too large for the mirror.
    text: Option<String>,
}

impl Store {
    /// Runs until it is dropped.
    pub async fn follow(&self, fleet: &Fleet) {
        let hints = Hints::default();
        let listen = async {
            loop {
                self.wait_until_available().await;
                _ = fleet.unless_outage(self.listen(fleet, &hints)).await;
                // This wakes the heartbeat, which decides whether there is an outage.
                self.announce(&Change::Hosts);
                sleep(RECONNECT).await;
            }
        };
        let look = async {
            let mut polls = interval(POLL);
            polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                let only = tokio::select! {
                    biased;
                    _ = polls.tick() => None,
                    () = hints.any.notified() => Some(hints.mods.lock().drain().collect()),
                };
                if fleet.unless_outage(self.catch_up(fleet, only)).await.is_err() && self.is_outage() {
                    self.wait_until_available().await;
                    polls.reset_immediately();
                }
            }
        };
        tokio::join!(listen, look);
    }

    /// Fills the mirror. What changes from here on is announced by [`Store::follow`].
    pub async fn fill_mirror(&self, fleet: &Fleet) -> Result<()> {
        *fleet.outage.mirror.lock() = Some(Mirror::default());
        self.catch_up(fleet, None).await
    }

    async fn listen(&self, fleet: &Fleet, hints: &Hints) -> Result<()> {
        let pool = PgPoolOptions::new().max_connections(1).acquire_timeout(CONNECT_TIMEOUT);
        let mut listener = PgListener::connect_with(&pool.connect_lazy_with(fleet.options())).await?;
        listener.eager_reconnect(false);
        listener.listen_all(["modhost", broadcasts::CHANNEL]).await?;
        // This may be a replica that lagged, whose editions have counted other changes.
        fleet.with_mirror(|mirror| mirror.catalog = None);
        self.announce(&Change::Cached);
        self.announce(&Change::BroadcastsMissed);
        let mut joiner = broadcasts::Joiner::default();
        while let Some(notification) = listener.try_recv().await? {
            if notification.channel() == broadcasts::CHANNEL {
                if let Some((id, text)) = joiner.take(&fleet.id, notification.payload()) {
                    self.announce(&Change::Broadcast(id, text));
                }
                continue;
            }
            match notification.payload().split_once(' ').unwrap_or((notification.payload(), "")) {
                ("mod", id) => {
                    hints.mods.lock().insert(id.into());
                    hints.any.notify_one();
                }
                ("catalog", _) => hints.any.notify_one(),
                ("report", id) => {
                    if let Ok(id) = id.parse() {
                        self.announce(&Change::Report(id));
                    }
                }
                ("prompts", _) => self.announce(&Change::Prompts),
                _ => self.announce(&Change::Hosts),
            }
        }
        Ok(())
    }

    /// With no ids, it looks at every mod.
    async fn catch_up(&self, fleet: &Fleet, ids: Option<Vec<String>>) -> Result<()> {
        self.catch_up_on_catalog(fleet).await?;
        let is_whole = ids.is_none();
        let select = match ids {
            Some(ids) => {
                sqlx::query("SELECT id, edition, revision, key_count FROM mods WHERE id = ANY($1)").bind(ids)
            }
            None => sqlx::query("SELECT id, edition, revision, key_count FROM mods"),
        };
        let rows = select.fetch_all(fleet.pool()?).await?;
        let mods = rows.iter().map(mod_counters).collect::<sqlx::Result<Vec<_>>>()?;
        if is_whole {
            self.forget_other_mods(fleet, mods.iter().map(|counters| counters.id.as_str()).collect());
        }
        for ModCounters { id, edition, revision, key_count } in mods {
            let Ok(id) = id.parse::<ModId>() else { continue };
            let known = fleet.with_mirror(|mirror| {
                mirror.mods.get(&id).map(|known| (known.edition, known.revision, known.record.is_some()))
            });
            // The values are mirrored first, so that an instance that the change starts can read them in an outage.
            if known.is_none_or(|(_, known, _)| known != revision) {
                self.catch_up_on_values(fleet, &id, revision, key_count).await?;
            }
            if known
                .is_none_or(|(known, _, is_installed)| known != edition || (edition == 0 && !is_installed))
            {
                let record = self.installed(&id).await?;
                let has_changed = record.is_some() || edition > 0;
                fleet.with_mirror(|mirror| {
                    let mirrored = mirror.mods.entry(id.clone()).or_default();
                    mirrored.edition = edition;
                    mirrored.record = record;
                });
                if has_changed {
                    self.announce(&Change::Mod(id));
                }
            }
        }
        Ok(())
    }

    /// A row is never deleted, but a database that was put back to an earlier state may lack it.
    fn forget_other_mods(&self, fleet: &Fleet, present: HashSet<&str>) {
        let gone: Vec<_> = fleet.with_mirror(|mirror| {
            let gone =
                mirror.mods.extract_if(|id, known| known.record.is_some() && !present.contains(id.as_str()));
            gone.map(|(id, _)| id).collect()
        });
        for id in gone {
            self.announce(&Change::Mod(id));
        }
    }

    async fn catch_up_on_catalog(&self, fleet: &Fleet) -> Result<()> {
        let edition = fleet.catalog_edition().await?;
        if fleet.with_mirror(|mirror| mirror.catalog) != Some(edition) {
            self.mirror_catalog(fleet, edition).await?;
        }
        if edition != fleet.catalog.load(SeqCst) {
            self.announce(&Change::Cached);
        }
        Ok(())
    }

    async fn mirror_catalog(&self, fleet: &Fleet, edition: i64) -> Result<()> {
        let skills: Vec<(String, String)> =
            sqlx::query_as("SELECT id, markdown FROM skills").fetch_all(fleet.pool()?).await?;
        let documents = sqlx::query("SELECT agent_id, name, markdown FROM profile_documents");
        let mut profiles = HashMap::<String, BTreeMap<String, String>>::new();
        for row in documents.fetch_all(fleet.pool()?).await? {
            let profile = profiles.entry(row.try_get("agent_id")?).or_default();
            profile.insert(row.try_get("name")?, row.try_get("markdown")?);
        }
        fleet.with_mirror(|mirror| {
            mirror.catalog = Some(edition);
            mirror.skills = skills.into_iter().collect();
            mirror.profiles = profiles;
        });
        Ok(())
    }

    async fn catch_up_on_values(
        &self,
        fleet: &Fleet,
        id: &ModId,
        revision: i64,
        key_count: i64,
    ) -> Result<()> {
        let (since, free_bytes) = fleet.with_mirror(|mirror| match mirror.mods.get(id) {
            // A restored store may hold values of any revision up to its own.
            Some(known) if known.revision > 0 && known.revision <= revision => {
                (known.revision, known.free_bytes())
            }
            _ => (-1, mirror.mods.entry(id.clone()).or_default().free_bytes()),
        });
        let select = sqlx::query(
            "SELECT kind, name, revision, CASE WHEN SUM(octet_length(value)) OVER ( \
                 ORDER BY octet_length(value), kind, name) <= $3 THEN value END AS value_if_fits \
             FROM mod_values WHERE mod_id = $1 AND snapshot = -1 AND revision > $2 ORDER BY octet_length(value)",
        );
        let select = select.bind(id.as_str()).bind(since).bind(count(free_bytes + REPLACED_BYTES));
        let rows = if key_count > 0 { select.fetch_all(fleet.pool()?).await? } else { Vec::new() };
        let values = rows.into_iter().map(value_row).collect::<sqlx::Result<Vec<_>>>()?;
        let (mut changed, has_too_many) = fleet.with_mirror(|mirror| {
            let known = mirror.mods.entry(id.clone()).or_default();
            if known.revision > revision {
                known.outdate_values();
            }
            let updated = values.into_iter().filter_map(|ValueRow { kind, name, revision, text }| {
                let key = (kind, name);
                known.keep(key.clone(), MirroredValue { revision, text }).then_some(key)
            });
            (Vec::from_iter(updated), count(known.values.len()) > key_count)
        });
        // A deleted value leaves no row, so it shows only in the count.
        if has_too_many {
            let select =
                sqlx::query_as("SELECT kind, name FROM mod_values WHERE mod_id = $1 AND snapshot = -1");
            let rows: Vec<(String, String)> = select.bind(id.as_str()).fetch_all(fleet.pool()?).await?;
            let left: HashSet<_> = rows.into_iter().map(|(kind, name)| (kind_named(&kind), name)).collect();
            fleet.with_mirror(|mirror| {
                let known = mirror.mods.entry(id.clone()).or_default();
                let gone: Vec<_> = known.values.keys().filter(|key| !left.contains(key)).cloned().collect();
                changed.extend(gone.into_iter().filter(|key| known.forget(key, revision)));
            });
        }
        fleet.with_mirror(|mirror| mirror.mods.entry(id.clone()).or_default().revision = revision);
        for (kind, key) in changed {
            self.announce(&Change::Value(id.clone(), ConfigChanged { kind, key }));
        }
        Ok(())
    }
}

impl Fleet {
    fn with_mirror<T>(&self, work: impl FnOnce(&mut Mirror) -> T) -> T {
        work(self.outage.mirror.lock().get_or_insert_default())
    }
}

fn mod_counters(row: &PgRow) -> sqlx::Result<ModCounters> {
    Ok(ModCounters {
        id: row.try_get("id")?,
        edition: row.try_get("edition")?,
        revision: row.try_get("revision")?,
        key_count: row.try_get("key_count")?,
    })
}

fn value_row(row: PgRow) -> sqlx::Result<ValueRow> {
    Ok(ValueRow {
        kind: kind_named(&row.try_get::<String, _>("kind")?),
        name: row.try_get("name")?,
        revision: row.try_get("revision")?,
        text: row.try_get("value_if_fits")?,
    })
}

fn kind_named(name: &str) -> ValueKind {
    if name == ValueKind::Secret.as_str() { ValueKind::Secret } else { ValueKind::Setting }
}
