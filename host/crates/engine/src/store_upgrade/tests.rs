use std::{fs, fs::File};

use futures_util::TryStreamExt;
use modhost_store::coordination::HostRegistration;
use sqlx::{AnyConnection, Connection, Executor};

use super::*;
use crate::backup::read;

/// That of 0.1.0.
const EARLIER_LEVEL: usize = 6;

/// A store of 0.1.0's that knows the mod `m`.
struct Earlier {
    root: Root,
    config: Config,
    _folder: tempfile::TempDir,
}

impl Earlier {
    async fn new(database_url: Option<String>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut config = Config::new(folder.path());
        config.database_url = database_url;
        let earlier = Self { root: Root::open(folder.path()).unwrap(), config, _folder: folder };
        earlier.open_as_earlier_version().await.unwrap().introduce(&"m".parse().unwrap()).await.unwrap();
        earlier
    }

    async fn open_as_earlier_version(&self) -> Result<Store> {
        Store::open_at(EARLIER_LEVEL, &self.root, &self.config).await
    }

    async fn open(&self, on_outdated: OnOutdatedStore) -> Result<Store> {
        let store = Store::open(&self.root, &self.config).await?;
        make_current(store, &self.root, &self.config, on_outdated).await
    }

    async fn execute(&self, sql: &'static str) {
        let url =
            self.config.database_url.clone().unwrap_or(format!("sqlite:{}", self.root.database().display()));
        AnyConnection::connect(&url).await.unwrap().execute(sql).await.unwrap();
    }

    fn copies(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.root.store_copies()).into_iter().flatten();
        entries.map(|entry| entry.unwrap().path()).collect()
    }

    async fn assert_a_preview_notices_only_changes(&self) {
        let preview = self.open(OnOutdatedStore::Preview).await.unwrap();
        let frozen = preview.freeze().await.unwrap().unwrap();
        preview.introduce(&"m".parse().unwrap()).await.unwrap();
        assert!(!frozen.has_refused_a_change().await.unwrap());
        assert!(preview.introduce(&"other".parse().unwrap()).await.is_err());
        assert!(frozen.has_refused_a_change().await.unwrap());
        assert_eq!(preview.begin_read().await.unwrap().level, EARLIER_LEVEL);
        self.open_as_earlier_version().await.unwrap();
    }

    async fn assert_a_failed_migration_leaves_nothing(&self) {
        // The next migration adds this column after another.
        self.execute("ALTER TABLE mods ADD COLUMN has_unbound_secrets BIGINT").await;
        let error = self.open(OnOutdatedStore::Migrate).await.map(drop).unwrap_err();
        assert!(error.message.contains("is left as it is"), "{error}");
        assert_eq!(self.copies(), [] as [PathBuf; 0]);
        self.open_as_earlier_version().await.unwrap();
        self.execute("ALTER TABLE mods DROP COLUMN has_unbound_secrets").await;
        self.open(OnOutdatedStore::Migrate).await.unwrap();
        assert!(self.open_as_earlier_version().await.is_err());
    }
}

#[tokio::test]
async fn an_earlier_sqlite_store_is_previewed_and_then_migrated_whole_or_not_at_all() {
    let earlier = Earlier::new(None).await;
    earlier.assert_a_preview_notices_only_changes().await;
    earlier.assert_a_failed_migration_leaves_nothing().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
async fn an_earlier_postgres_store_is_previewed_and_then_migrated_whole_or_not_at_all() {
    let earlier = Earlier::new(Some(new_database().await)).await;
    earlier.assert_a_preview_notices_only_changes().await;
    earlier.assert_a_failed_migration_leaves_nothing().await;
    let copy = &earlier.copies()[0];
    assert_eq!(read::check(File::open(copy).unwrap(), copy).unwrap().header.migrations, EARLIER_LEVEL);
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
async fn the_connection_that_copied_a_store_reads_its_new_columns() {
    let earlier = Earlier::new(Some(new_database().await)).await;
    let store = earlier.open(OnOutdatedStore::Migrate).await.unwrap();
    // The pool's connections take turns, and it has fewer than this.
    for _ in 0..10 {
        let mut moment = store.begin_read().await.unwrap();
        assert!(moment.rows("mods").try_next().await.unwrap().unwrap().contains_key("folder_mark"));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
async fn a_store_is_not_migrated_under_an_earlier_host() {
    let earlier = Earlier::new(Some(new_database().await)).await;
    let running = earlier.open_as_earlier_version().await.unwrap();
    let host = HostRegistration {
        id: running.coordination().host_id().unwrap().into(),
        name: "web-1".into(),
        address: "{}".into(),
    };
    running.coordination().join(&running, &host).await.unwrap();
    // As if it were frozen.
    earlier.execute("UPDATE hosts SET seen_at = seen_at - INTERVAL '1 minute'").await;

    let error = earlier.open(OnOutdatedStore::MigrateIfKeyFits).await.map(drop).unwrap_err();
    assert!(error.message.contains("still serves it on web-1"), "{error}");
    assert_eq!(earlier.copies(), [] as [PathBuf; 0]);

    earlier.execute("DELETE FROM hosts").await;
    earlier.open(OnOutdatedStore::MigrateIfKeyFits).await.unwrap();
    assert_eq!(earlier.copies().len(), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
async fn hosts_that_start_together_migrate_once() {
    let earlier = Earlier::new(Some(new_database().await)).await;
    let (first, second) =
        tokio::join!(earlier.open(OnOutdatedStore::Migrate), earlier.open(OnOutdatedStore::Migrate));
    assert!(!first.unwrap().is_outdated().await.unwrap() && second.is_ok());
    assert_eq!(earlier.copies().len(), 1);
}

async fn new_database() -> String {
    sqlx::any::install_default_drivers();
    let folder = std::env::var("TEST_POSTGRES_SOCKET_FOLDER").expect("run this through tests/run");
    let url = |name: &str| format!("postgres://postgres@localhost/{name}?host={folder}");
    let name = format!("upgrade_{}", modhost_common::util::random::hex::<8>());
    let mut server = AnyConnection::connect(&url("postgres")).await.expect("the server runs");
    server.execute(sqlx::AssertSqlSafe(format!("CREATE DATABASE {name}"))).await.expect("a new database");
    url(&name)
}
