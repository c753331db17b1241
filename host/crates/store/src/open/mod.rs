//! Connecting to the store.

use std::sync::Arc;

use modhost_common::{config::Config, error::Result, root::Root, util::random};
use sqlx::AnyPool;

use crate::{
    Reads, Shared, Store,
    caches::Caches,
    coordination::{Connected, connect},
    keys::KeyHome,
    schema::{FIRST_RELEASED_LEVEL, LEVEL, level, migrate_to},
};

impl Store {
    /// A new store gets its tables. One that is [outdated](Store::is_outdated) is left as it is.
    pub async fn open(root: &Root, config: &Config) -> Result<Self> {
        Self::open_at(LEVEL, root, config).await
    }

    /// Opens the store as a version with only `own_level` migrations would.
    pub async fn open_at(own_level: usize, root: &Root, config: &Config) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let outage = Arc::default();
        let Connected { readers, writers, coordination } = connect(root, config, &outage).await?;
        let mut transaction = writers.begin().await?;
        // On a store that is not behind, migrating only checks that its history is this version's.
        if !(FIRST_RELEASED_LEVEL..own_level).contains(&level(&mut transaction).await?) {
            migrate_to(&mut transaction, own_level).await?;
        }
        transaction.commit().await?;
        // The id names this store's key in a keyring, even after the root is moved.
        let identity = get_or_insert_meta(&writers, "id", random::hex::<8>()).await?;
        let shared = Shared {
            writer_requests: Default::default(),
            key_home: KeyHome::new(root, config, &identity),
            url_salt: get_or_insert_meta(&writers, "url_salt", random::hex::<32>()).await?,
            readers,
            writers,
            coordination,
            outage,
            key: Default::default(),
            listeners: Default::default(),
            caches: Caches::default(),
            refused_drop_ins: Default::default(),
            preview: None,
        };
        Ok(Self(Arc::new(shared), Reads::Exact))
    }
}

/// Returns the value of this name in `meta`, after storing `first` if there is none.
async fn get_or_insert_meta(pool: &AnyPool, name: &str, first: String) -> Result<String> {
    let insert = sqlx::query("INSERT INTO meta (name, value) VALUES ($1, $2) ON CONFLICT (name) DO NOTHING");
    insert.bind(name).bind(first).execute(pool).await?;
    Ok(sqlx::query_scalar("SELECT value FROM meta WHERE name = $1").bind(name).fetch_one(pool).await?)
}
