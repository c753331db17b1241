//! Settings and secrets. Secrets enter and leave this module as plain text, and are stored sealed.
//!
//! A key here is a stored name. The name of an MCP server's secret also holds its
//! [destination](modhost_common::release::destination).

mod destinations;
mod snapshots;

use std::collections::{BTreeMap, BTreeSet};

use futures_util::TryStreamExt;
use modhost_common::error::{Code, Result};
use modhost_protocol::{
    ModId,
    messages::{ConfigChanged, ValueKind},
};
use sqlx::{Any, AnyConnection, Executor, Row, any::AnyRow};
use zeroize::Zeroizing;

pub use self::destinations::Transfer;
use crate::{
    Change, Store,
    database::columns::flag,
    mods::{Generation, agent_epochs_in, raise_generation},
};

/// The `snapshot` of the values that are in use.
pub(crate) const LIVE: i64 = -1;

pub struct ValueWrite<'a> {
    pub id: &'a ModId,
    pub kind: ValueKind,
    pub key: &'a str,
    /// `None` deletes.
    pub value: Option<&'a str>,
    /// The write fails with a conflict unless this accepts what is stored.
    pub expect: Option<&'a Expectation<'a>>,
    pub effect: Effect,
    /// The agent whose own value it is. Only that agent's instance is restarted.
    pub agent: Option<&'a str>,
    /// The operator's write stands even if a migration that is under way is undone.
    pub is_operators: bool,
    pub max_keys: usize,
}

pub type Expectation<'a> = dyn Fn(Option<&str>) -> bool + Sync + 'a;

/// What a changed value means for the mod's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    None,
    /// The value decides whether, or with what, the next process starts.
    NextStart,
    Restart,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Written {
    pub existed: bool,
    /// Set when the supervisor has something to do.
    pub generation: Option<Generation>,
}

/// What a write needs from the row in `mods` that it has locked.
struct LockedMod {
    key_count: i64,
    restore_pending: bool,
    data_version: Option<i64>,
    revision: i64,
    agent_epochs: BTreeMap<String, i64>,
}

impl LockedMod {
    fn from_row(row: &AnyRow) -> sqlx::Result<Self> {
        Ok(Self {
            key_count: row.try_get("key_count")?,
            restore_pending: flag(row, "restore_pending")?,
            data_version: row.try_get("data_version")?,
            revision: row.try_get("revision")?,
            agent_epochs: agent_epochs_in(row)?,
        })
    }
}

impl Store {
    pub async fn value(&self, id: &ModId, kind: ValueKind, key: &str) -> Result<Option<Zeroizing<String>>> {
        if kind == ValueKind::Setting {
            return Ok(self.as_stored(id, kind, key).await?.map(Into::into));
        }
        let master_key = self.master_key().await?;
        self.as_stored(id, kind, key)
            .await?
            .map(|sealed| master_key.open(id.as_str(), key, &sealed))
            .transpose()
    }

    pub async fn has_value(&self, id: &ModId, kind: ValueKind, key: &str) -> Result<bool> {
        Ok(self.as_stored(id, kind, key).await?.is_some())
    }

    async fn as_stored(&self, id: &ModId, kind: ValueKind, key: &str) -> Result<Option<String>> {
        let read = async { stored(self.readers()?, id, kind, key).await };
        self.read_or_mirrored(read, |mirror| mirror.value(id, kind, key)).await
    }

    pub async fn keys(&self, id: &ModId, kind: ValueKind) -> Result<Vec<String>> {
        let select = sqlx::query_scalar(
            "SELECT name FROM mod_values WHERE mod_id = $1 AND snapshot = -1 AND kind = $2",
        );
        let read =
            async { Ok(select.bind(id.as_str()).bind(kind.as_str()).fetch_all(self.readers()?).await?) };
        self.read_or_mirrored(read, |mirror| mirror.keys(id, kind)).await
    }

    /// The keys that were last written by the mod itself.
    pub async fn own_keys(&self, id: &ModId, kind: ValueKind) -> Result<BTreeSet<String>> {
        let select = sqlx::query_scalar(
            "SELECT name FROM mod_values WHERE mod_id = $1 AND snapshot = -1 AND kind = $2 AND is_own = 1",
        );
        Ok(select
            .bind(id.as_str())
            .bind(kind.as_str())
            .fetch_all(self.readers()?)
            .await?
            .into_iter()
            .collect())
    }

    /// All settings as JSON text, unless they come to more than `max_bytes`.
    pub async fn settings(&self, id: &ModId, max_bytes: usize) -> Result<BTreeMap<String, String>> {
        self.read_or_mirrored(self.read_settings(id, max_bytes), |mirror| mirror.settings(id)).await
    }

    async fn read_settings(&self, id: &ModId, max_bytes: usize) -> Result<BTreeMap<String, String>> {
        let select = sqlx::query_as::<_, (String, String)>(
            "SELECT name, value FROM mod_values WHERE mod_id = $1 AND snapshot = -1 AND kind = 'setting'",
        );
        let mut rows = select.bind(id.as_str()).fetch(self.readers()?);
        let mut settings = BTreeMap::new();
        let mut bytes = 0;
        while let Some((key, value)) = rows.try_next().await? {
            bytes += key.len() + value.len();
            if bytes > max_bytes {
                return Err(Code::TooLarge
                    .because(format!(
                        "the settings come to more than {max_bytes} bytes (limits.message_bytes)"
                    ))
                    .fix("get them one at a time"));
            }
            settings.insert(key, value);
        }
        Ok(settings)
    }

    /// Returns each secret with its key. A secret that cannot be decrypted is left out.
    pub async fn secrets(&self, id: &ModId) -> Result<Vec<(String, Zeroizing<String>)>> {
        let master_key = self.master_key().await?;
        let select = sqlx::query_as(
            "SELECT name, value FROM mod_values WHERE mod_id = $1 AND snapshot = -1 AND kind = 'secret'",
        );
        let rows: Vec<(String, String)> = select.bind(id.as_str()).fetch_all(self.readers()?).await?;
        Ok(rows
            .into_iter()
            .filter_map(|(key, sealed)| {
                master_key.open(id.as_str(), &key, &sealed).ok().map(|secret| (key, secret))
            })
            .collect())
    }

    pub async fn write_value(&self, write: ValueWrite<'_>) -> Result<Written> {
        self.unless_outage(self.write_value_now(write)).await
    }

    async fn write_value_now(&self, write: ValueWrite<'_>) -> Result<Written> {
        let ValueWrite { id, kind, key, value, .. } = write;
        // Clearing needs no key, so that an operator who has lost it can start again.
        let needs_key = kind == ValueKind::Secret && (value.is_some() || write.expect.is_some());
        let master_key = if needs_key { Some(self.master_key().await?) } else { None };
        let mut transaction = self.writers()?.begin().await?;
        // The update locks the row, so that a mod's writes run one at a time.
        let raise = sqlx::query(
            "UPDATE mods SET revision = revision + 1 WHERE id = $1 \
             RETURNING key_count, restore_pending, data_version, revision, agent_epochs",
        );
        let LockedMod { key_count, restore_pending, data_version, revision, mut agent_epochs } =
            LockedMod::from_row(&raise.bind(id.as_str()).fetch_one(&mut *transaction).await?)?;
        let old = stored(&mut *transaction, id, kind, key).await?;
        let existed = old.is_some();
        let old = old.map(|old| match &master_key {
            // A secret that no longer opens can still be replaced.
            Some(master_key) => master_key.open(id.as_str(), key, &old).unwrap_or(old.into()),
            None => old.into(),
        });
        let old = old.as_deref().map(String::as_str);
        if write.expect.is_some_and(|accepts| !accepts(old)) {
            return Err(Code::Conflict
                .because("the stored value is not the expected one")
                .fix("read it again"));
        }
        let added_keys = i64::from(value.is_some()) - i64::from(existed);
        if added_keys > 0 && usize::try_from(key_count).is_ok_and(|count| count >= write.max_keys) {
            return Err(Code::TooLarge
                .because(format!("a mod has at most {} settings and secrets (limits.keys)", write.max_keys))
                .fix("delete some, or keep bulk data in the mod's data folder"));
        }
        let is_change = old != value;
        let text = value.map(|value| {
            master_key.as_ref().map_or(value.into(), |sealer| sealer.seal(id.as_str(), key, value))
        });
        let fallback = data_version.filter(|_| restore_pending && write.is_operators);
        for snapshot in is_change.then_some(LIVE).into_iter().chain(fallback) {
            put(&mut transaction, &write, snapshot, text.as_deref().map(|text| (text, revision))).await?;
        }
        let restarts = is_change && write.effect == Effect::Restart;
        if let Some(agent) = write.agent.filter(|_| restarts) {
            *agent_epochs.entry(agent.into()).or_default() += 1;
        }
        sqlx::query(
            "UPDATE mods SET key_count = key_count + $2, epoch = epoch + $3, agent_epochs = $4 WHERE id = $1",
        )
        .bind(id.as_str())
        .bind(added_keys)
        .bind(i64::from(restarts && write.agent.is_none()))
        .bind(serde_json::json!(agent_epochs).to_string())
        .execute(&mut *transaction)
        .await?;
        let generation = match write.effect {
            Effect::NextStart | Effect::Restart if is_change => {
                Some(raise_generation(&mut transaction, id).await?)
            }
            _ => None,
        };
        transaction.commit().await?;
        if is_change {
            self.mirror_write(id, kind, key, text.as_deref(), revision);
            self.announce(&Change::Value(id.clone(), ConfigChanged { kind, key: key.into() }));
        }
        if generation.is_some() {
            self.announce(&Change::Mod(id.clone()));
        }
        Ok(Written { existed, generation })
    }
}

async fn stored(
    executor: impl Executor<'_, Database = Any>,
    id: &ModId,
    kind: ValueKind,
    key: &str,
) -> Result<Option<String>> {
    let select = sqlx::query_scalar(
        "SELECT value FROM mod_values WHERE mod_id = $1 AND snapshot = -1 AND kind = $2 AND name = $3",
    );
    Ok(select.bind(id.as_str()).bind(kind.as_str()).bind(key).fetch_optional(executor).await?)
}

async fn put(
    connection: &mut AnyConnection,
    write: &ValueWrite<'_>,
    snapshot: i64,
    text_and_revision: Option<(&str, i64)>,
) -> Result<()> {
    let statement = sqlx::query(match text_and_revision {
        Some(_) => {
            "INSERT INTO mod_values (mod_id, snapshot, kind, name, value, revision, is_own) \
             VALUES ($1, $2, $3, $4, $5, $6, $7) \
             ON CONFLICT (mod_id, snapshot, kind, name) \
             DO UPDATE SET value = excluded.value, revision = excluded.revision, is_own = excluded.is_own"
        }
        None => "DELETE FROM mod_values WHERE mod_id = $1 AND snapshot = $2 AND kind = $3 AND name = $4",
    });
    let statement =
        statement.bind(write.id.as_str()).bind(snapshot).bind(write.kind.as_str()).bind(write.key);
    let statement = match text_and_revision {
        Some((text, revision)) => statement.bind(text).bind(revision).bind(i64::from(!write.is_operators)),
        None => statement,
    };
    statement.execute(connection).await?;
    Ok(())
}
