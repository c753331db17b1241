//! Brings the changes that other hosts make to this one's listeners, and keeps the mirror.
//!
//! A notification only says where to look, and a poll looks everywhere. So one that is missed costs time, and no more.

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
use sqlx::postgres::{PgListener, PgPoolOptions};
use tokio::{
    sync::Notify,
    time::{MissedTickBehavior, interval, sleep},
};

use super::{CONNECT_TIMEOUT, Fleet};
use crate::{
    Change, Store,
    database::columns::count,
    outage::{Kept, Mirror},
};

const POLL: Duration = Duration::from_secs(2);
/// Read beyond the mirror's room, since a value frees that of the one that it replaces.
const REPLACED_BYTES: usize = 1024 * 1024;
const RECONNECT: Duration = Duration::from_millis(250);

/// Where there is something new.
#[derive(Default)]
struct Hints {
    mods: Mutex<HashSet<String>>,
    any: Notify,
}

impl Store {
    /// Runs until it is dropped.
    pub async fn follow(&self, fleet: &Fleet) {
        let hints = Hints::default();
        let listen = async {
            loop {
                self.back().await;
                _ = fleet.unless_outage(self.listen(fleet, &hints)).await;
                // The pulse is the one to find out whether the database has gone.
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
                    self.back().await;
                    polls.reset_immediately();
                }
            }
        };
        tokio::join!(listen, look);
    }

    /// Fills the mirror. What changes from here on is announced by [`Store::follow`].
    pub async fn take_snapshot(&self, fleet: &Fleet) -> Result<()> {
        *fleet.outage.mirror.lock() = Some(Mirror::default());
        self.catch_up(fleet, None).await
    }

    async fn listen(&self, fleet: &Fleet, hints: &Hints) -> Result<()> {
        let pool = PgPoolOptions::new().max_connections(1).acquire_timeout(CONNECT_TIMEOUT);
        let mut listener = PgListener::connect_with(&pool.connect_lazy_with(fleet.options.clone())).await?;
        listener.eager_reconnect(false);
        listener.listen("modhost").await?;
        // This may be a replica that lagged, whose editions have counted other changes.
        fleet.with_mirror(|mirror| mirror.catalog = None);
        self.announce(&Change::Cached);
        while let Some(notification) = listener.try_recv().await? {
            match notification.payload().split_once(' ').unwrap_or((notification.payload(), "")) {
                ("mod", id) => {
                    hints.mods.lock().insert(id.into());
                    hints.any.notify_one();
                }
                ("catalog", _) => hints.any.notify_one(),
                ("report", id) => id.parse().into_iter().for_each(|id| self.announce(&Change::Report(id))),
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
                sqlx::query_as("SELECT id, edition, revision, key_count FROM mods WHERE id = ANY($1)")
                    .bind(ids)
            }
            None => sqlx::query_as("SELECT id, edition, revision, key_count FROM mods"),
        };
        let rows: Vec<(String, i64, i64, i64)> = select.fetch_all(fleet.pool()?).await?;
        if is_whole {
            self.forget_other_mods(fleet, rows.iter().map(|(id, ..)| id.as_str()).collect());
        }
        for (id, edition, revision, key_count) in rows {
            let Ok(id) = id.parse::<ModId>() else { continue };
            let known = fleet.with_mirror(|mirror| {
                mirror.mods.get(&id).map(|known| (known.edition, known.revision, known.record.is_some()))
            });
            // The values first, so that an instance that the change starts can read them in an outage.
            if known.is_none_or(|(_, known, _)| known != revision) {
                self.catch_up_on_values(fleet, &id, revision, key_count).await?;
            }
            if known
                .is_none_or(|(known, _, is_installed)| known != edition || (edition == 0 && !is_installed))
            {
                let record = self.installed(&id).await?;
                let is_news = record.is_some() || edition > 0;
                fleet.with_mirror(|mirror| {
                    let mirrored = mirror.mods.entry(id.clone()).or_default();
                    (mirrored.edition, mirrored.record) = (edition, record);
                });
                is_news.then(|| self.announce(&Change::Mod(id)));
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
        gone.into_iter().for_each(|id| self.announce(&Change::Mod(id)));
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
        let skills = sqlx::query_as("SELECT id, markdown FROM skills").fetch_all(fleet.pool()?).await?;
        let documents = sqlx::query_as("SELECT agent_id, name, markdown FROM profile_documents");
        let mut profiles = HashMap::<String, BTreeMap<_, _>>::new();
        for (agent, name, markdown) in documents.fetch_all(fleet.pool()?).await? {
            profiles.entry(agent).or_default().insert(name, markdown);
        }
        fleet.with_mirror(|mirror| {
            (mirror.catalog, mirror.skills, mirror.profiles) =
                (Some(edition), skills.into_iter().collect(), profiles);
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
        let (since, room) = fleet.with_mirror(|mirror| match mirror.mods.get(id) {
            // A restored store may hold values of any revision up to its own.
            Some(known) if known.revision > 0 && known.revision <= revision => (known.revision, known.room()),
            _ => (-1, mirror.mods.entry(id.clone()).or_default().room()),
        });
        let select = sqlx::query_as(
            "SELECT kind, name, revision, CASE WHEN SUM(octet_length(value)) OVER ( \
                 ORDER BY octet_length(value), kind, name) <= $3 THEN value END \
             FROM mod_values WHERE mod_id = $1 AND snapshot = -1 AND revision > $2 ORDER BY octet_length(value)",
        );
        let select = select.bind(id.as_str()).bind(since).bind(count(room + REPLACED_BYTES));
        let rows: Vec<(String, String, i64, Option<String>)> =
            if key_count > 0 { select.fetch_all(fleet.pool()?).await? } else { Vec::new() };
        let (mut changed, has_too_many) = fleet.with_mirror(|mirror| {
            let known = mirror.mods.entry(id.clone()).or_default();
            if known.revision > revision {
                known.outdate_values();
            }
            let news = rows.into_iter().filter_map(|(kind, name, revision, text)| {
                let key = (kind_named(&kind), name);
                known.keep(key.clone(), Kept { revision, text }).then_some(key)
            });
            (Vec::from_iter(news), count(known.values.len()) > key_count)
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

fn kind_named(name: &str) -> ValueKind {
    if name == ValueKind::Secret.as_str() { ValueKind::Secret } else { ValueKind::Setting }
}
