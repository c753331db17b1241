//! Every test here runs on SQLite and on PostgreSQL.

use std::{fs, sync::Arc};

use modhost_common::{config::Config, error::Result, root::Root, util::random};
use modhost_protocol::{ModId, messages::ValueKind};
use parking_lot::Mutex;
use sqlx::{AnyConnection, AssertSqlSafe, Connection};

use super::*;
use crate::{
    mods::{Generation, ModRecord, ReleaseRecord, Replacement, Source},
    records::{AuditFilter, AuditRecord},
    values::{Effect, ValueWrite, Written},
};

macro_rules! on_both {
    ($($name:ident),* $(,)?) => {
        mod on_sqlite {
            $(#[tokio::test]
            async fn $name() {
                super::$name(super::Fixture::new(None).await).await;
            })*
        }
        #[cfg(feature = "postgres")]
        mod on_postgres {
            $(#[tokio::test]
            #[ignore = "needs PostgreSQL, which tests/run starts"]
            async fn $name() {
                super::$name(super::Fixture::new(Some(super::new_database().await)).await).await;
            })*
        }
    };
}

on_both![
    a_release_on_trial_becomes_current_only_by_activating,
    the_last_three_releases_are_kept,
    a_generation_never_repeats_and_each_is_announced,
    values_keep_their_text,
    one_of_several_conditional_writes_wins,
    a_migration_is_undone_with_its_count_of_keys,
    a_secret_that_is_moved_does_not_open,
    a_rotation_cut_short_at_any_step_loses_nothing,
    the_newest_crashes_are_kept,
    audit_entries_that_share_rows_are_paged_and_trimmed_in_order,
    a_store_from_a_newer_version_is_refused,
];

struct Fixture {
    store: Store,
    id: ModId,
    root: Root,
    config: Config,
    _folder: tempfile::TempDir,
}

#[cfg(feature = "postgres")]
async fn new_database() -> String {
    sqlx::any::install_default_drivers();
    let folder = std::env::var("TEST_POSTGRES_SOCKET_FOLDER").expect("run this through tests/run");
    let (name, url) = (format!("store_{}", random::hex::<8>()), |name: &str| {
        format!("postgres://postgres@localhost/{name}?host={folder}")
    });
    let mut server = AnyConnection::connect(&url("postgres")).await.expect("the server runs");
    sqlx::query(AssertSqlSafe(format!("CREATE DATABASE {name}")))
        .execute(&mut server)
        .await
        .expect("a new database");
    url(&name)
}

impl Fixture {
    /// With the mod `m` installed at release `1`.
    async fn new(database_url: Option<String>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = Root::open(folder.path()).unwrap();
        let mut config = Config::new(root.path());
        config.database_url = database_url;
        let store = Store::open(&root, &config).await.unwrap();
        let fixture = Self { store, id: "m".parse().unwrap(), root, config, _folder: folder };
        fixture.add("1", Replacement::AtOnce).await;
        fixture
    }

    async fn reopen(&mut self) -> Result<()> {
        self.store.close().await;
        self.store = Store::open(&self.root, &self.config).await?;
        Ok(())
    }

    async fn add(&self, digest: &str, replacement: Replacement) -> Generation {
        let digest = digest.into();
        let manifest = "{} // \0".into();
        let release = ReleaseRecord {
            fallback: None,
            overrides: Default::default(),
            digest,
            manifest,
            source: Source::Folder,
            provenance: Default::default(),
            activated: false,
            registrations: None,
        };
        self.store.introduce(&self.id).await.unwrap();
        self.store.add_release(&self.id, &release, replacement).await.unwrap()
    }

    async fn record(&self) -> ModRecord {
        self.store.installed(&self.id).await.unwrap().unwrap()
    }

    fn write<'a>(&'a self, kind: ValueKind, key: &'a str, value: Option<&'a str>) -> ValueWrite<'a> {
        ValueWrite {
            id: &self.id,
            kind,
            key,
            value,
            expect: None,
            effect: Effect::None,
            agent: None,
            is_operators: false,
            max_keys: 3,
        }
    }

    async fn set(&self, kind: ValueKind, key: &str, value: &str) -> Result<Written> {
        self.store.write_value(self.write(kind, key, Some(value))).await
    }

    async fn get(&self, kind: ValueKind, key: &str) -> Option<String> {
        self.store.value(&self.id, kind, key).await.unwrap().as_deref().cloned()
    }

    async fn sql(&self, statement: &'static str) {
        sqlx::query(statement).execute(&self.store.0.writers).await.unwrap();
    }
}

async fn a_release_on_trial_becomes_current_only_by_activating(f: Fixture) {
    f.add("2", Replacement::OnTrial).await;
    assert_eq!((f.record().await.current.digest, f.record().await.candidate), ("1".into(), Some("2".into())));
    f.store.disable(&f.id).await.unwrap();
    assert!(!f.store.record_activation(&f.id, "2", 7).await.unwrap());
    f.add("2", Replacement::OnTrial).await;
    f.store.record_registrations(&f.id, "2", "{}").await.unwrap();
    assert!(f.store.record_activation(&f.id, "2", 7).await.unwrap());
    let ModRecord { current, candidate, data_version, .. } = f.store.all_installed().await.unwrap().remove(0);
    assert_eq!(
        (&*current.digest, current.activated, current.registrations, candidate),
        ("2", true, Some("{}".into()), None)
    );
    assert_eq!(data_version, Some(7));
}

async fn the_last_three_releases_are_kept(f: Fixture) {
    let kept = async || {
        f.store.prune_releases(&f.id).await.unwrap();
        let releases = f.store.releases(&f.id).await.unwrap();
        releases
            .iter()
            .map(|r| format!("{}{}", r.digest, if r.activated { "+" } else { "" }))
            .collect::<Vec<_>>()
            .join(" ")
    };
    for digest in ["2", "3", "4"] {
        f.add(digest, Replacement::OnTrial).await;
        f.store.record_activation(&f.id, digest, 1).await.unwrap();
    }
    f.add("failed", Replacement::OnTrial).await;
    f.store.drop_all_candidates().await.unwrap();
    assert_eq!(f.store.release_counts().await.unwrap()["m"], 4);
    assert_eq!(kept().await, "4+ 3+ 2+");
    f.store.roll_back(&f.id, "3", Replacement::AtOnce).await.unwrap();
    assert_eq!(kept().await, "3+ 4 2+");
    f.add("5", Replacement::AtOnce).await;
    assert_eq!(kept().await, "5 3+ 2+");
}

async fn a_generation_never_repeats_and_each_is_announced(f: Fixture) {
    let heard = Arc::new(Mutex::new(0));
    let listener = Arc::clone(&heard);
    f.store.on_change(move |change| *listener.lock() += usize::from(matches!(change, Change::Mod(_))));
    let restart = || {
        f.store.write_value(ValueWrite {
            effect: Effect::Restart,
            ..f.write(ValueKind::Setting, "k", Some("1"))
        })
    };
    let generations = [
        f.store.enable(&f.id).await.unwrap(),
        f.store.restart(&f.id).await.unwrap(),
        restart().await.unwrap().generation.unwrap(),
        f.store.uninstall(&f.id, false).await.unwrap(),
        f.add("1", Replacement::AtOnce).await,
    ];
    assert_eq!(restart().await.unwrap(), Written { existed: true, generation: None });
    assert!(!f.record().await.enabled);
    assert_eq!((generations, *heard.lock()), ([2, 3, 4, 5, 6], 5));
    f.store.uninstall(&f.id, true).await.unwrap();
    assert!(
        f.store.installed_ids().await.unwrap().is_empty() && f.get(ValueKind::Setting, "k").await.is_none()
    );
}

async fn values_keep_their_text(mut f: Fixture) {
    let key = "'; DROP TABLE mods; -- $1 漢";
    let setting = r#"[1.10, "\u0000"]"#;
    let secret = "a\0b\n";
    f.set(ValueKind::Setting, key, setting).await.unwrap();
    f.set(ValueKind::Secret, key, secret).await.unwrap();
    f.store.replace_drop_in_problems(&[(key.into(), secret.into())].into()).await.unwrap();
    f.reopen().await.unwrap();
    assert_eq!(f.store.settings(&f.id, 100).await.unwrap(), [(key.into(), setting.into())].into());
    assert_eq!(f.store.settings(&f.id, 10).await.unwrap_err().code(), "too_large");
    assert_eq!(f.get(ValueKind::Secret, key).await.as_deref(), Some(secret));
    assert_eq!(f.store.keys(&f.id, ValueKind::Secret).await.unwrap(), [key]);
    // A fleet stores none, since the folders are one host's.
    let stored = (!f.store.is_fleet()).then_some((key.into(), "a b\n".into()));
    assert_eq!(f.store.drop_in_problems().await.unwrap(), stored.into_iter().collect());
}

async fn one_of_several_conditional_writes_wins(f: Fixture) {
    let write = |value| ValueWrite {
        expect: Some(&|old| old.is_none()),
        ..f.write(ValueKind::Setting, "k", Some(value))
    };
    let outcomes =
        futures_util::future::join_all(["1", "2", "3", "4"].map(|value| f.store.write_value(write(value))))
            .await;
    let refused: Vec<_> =
        outcomes.iter().filter_map(|outcome| Some(outcome.as_ref().err()?.code())).collect();
    assert_eq!(refused, ["conflict"; 3]);
}

async fn a_migration_is_undone_with_its_count_of_keys(f: Fixture) {
    f.store.record_activation(&f.id, "1", 1).await.unwrap();
    f.set(ValueKind::Secret, "a", "before").await.unwrap();
    f.store.begin_migration(&f.id, 1, None).await.unwrap();
    for (key, value) in [("a", "during"), ("b", "during"), ("c", "during")] {
        f.set(ValueKind::Secret, key, value).await.unwrap();
    }
    assert_eq!(f.set(ValueKind::Secret, "d", "").await.unwrap_err().code(), "too_large");
    assert!(f.record().await.restore_pending);
    f.store.undo_migration(&f.id, 1).await.unwrap();
    assert_eq!(
        (f.get(ValueKind::Secret, "a").await, f.get(ValueKind::Secret, "b").await),
        (Some("before".into()), None)
    );
    f.set(ValueKind::Secret, "d", "after").await.unwrap();
    assert_eq!(f.store.secrets(&f.id).await.unwrap().len(), 2);
    f.store.delete_snapshot(&f.id, 1).await.unwrap();
    f.store.write_value(f.write(ValueKind::Secret, "a", None)).await.unwrap();
    assert!(!f.store.erase_secret(&f.id, "a").await.unwrap());
}

async fn a_secret_that_is_moved_does_not_open(f: Fixture) {
    f.set(ValueKind::Secret, "a", "open sesame").await.unwrap();
    f.sql("UPDATE mod_values SET name = 'b'").await;
    assert!(
        f.store
            .value(&f.id, ValueKind::Secret, "b")
            .await
            .unwrap_err()
            .message()
            .contains("does not decrypt")
    );
    f.set(ValueKind::Secret, "b", "mended").await.unwrap();
    assert_eq!(f.get(ValueKind::Secret, "b").await.as_deref(), Some("mended"));
}

async fn a_rotation_cut_short_at_any_step_loses_nothing(mut f: Fixture) {
    f.set(ValueKind::Secret, "a", "open sesame").await.unwrap();
    for steps_done in 1..=3 {
        let home = f.store.0.key_home.clone();
        let new = MasterKey::generate();
        let old = home.read().await.unwrap().unwrap();
        home.next().unwrap().write(&new).await.unwrap();
        if steps_done >= 2 {
            f.store.reseal(&old, &new).await.unwrap();
        }
        if steps_done >= 3 {
            home.write(&new).await.unwrap();
        }
        f.reopen().await.unwrap();
        assert_eq!(
            f.get(ValueKind::Secret, "a").await.as_deref(),
            Some("open sesame"),
            "after step {steps_done}"
        );
        let kept = fs::read_to_string(f.root.master_key()).unwrap();
        assert_eq!(kept.trim(), *if steps_done == 1 { old } else { new }.to_base64());
        assert!(home.next().unwrap().read().await.unwrap().is_none());
    }
    assert_eq!(f.store.rotate_key(None).await.unwrap(), 1);
}

async fn the_newest_crashes_are_kept(f: Fixture) {
    for second in 0..105 {
        f.store
            .add_crash(&f.id, jiff::Timestamp::from_second(second).unwrap(), &second.to_string())
            .await
            .unwrap();
    }
    assert_eq!(
        f.store.crashes(&f.id).await.unwrap(),
        (5..105).rev().map(|n| n.to_string()).collect::<Vec<_>>()
    );
}

async fn audit_entries_that_share_rows_are_paged_and_trimmed_in_order(f: Fixture) {
    let rows: Vec<_> = (1..=123)
        .map(|at_micros| AuditRecord {
            is_call: at_micros % 50 != 0,
            at_micros,
            actor: "agent".into(),
            action: "call".into(),
            agent_id: "ada".into(),
            mod_id: "notes".into(),
            subject: ["find", "it's rare"][usize::from(at_micros % 4 == 0)].into(),
            outcome: "ok".into(),
            duration_micros: at_micros * 7,
            request_id: format!("r{at_micros}").into(),
        })
        .collect();
    for batch in rows.chunks(45) {
        f.store.add_audit_records(batch, 1000).await.unwrap();
    }
    let read = async |micros, limit| {
        let (agent_id, mod_id, action, subject, only_failures, only_changes) = Default::default();
        let filter =
            AuditFilter { agent_id, mod_id, subject, action, only_failures, only_changes, micros, limit };
        f.store.audit_records(&filter).await.unwrap()
    };
    assert!(read(0..999, 999).await.iter().eq(rows.iter().rev()));
    // Pages begin and end inside rows, and the rows of the two tools overlap in time.
    for (before, limit) in [(124, 1), (120, 7), (98, 30), (47, 3), (14, 20)] {
        let expected =
            rows.iter().rev().filter(|row| (9..before).contains(&row.at_micros)).take(limit as usize);
        assert!(read(9..before, limit).await.iter().eq(expected), "{limit} before {before}");
    }

    f.store.trim_audit(20).await.unwrap();
    let calls = Vec::from_iter(read(0..999, 999).await.into_iter().filter(|row| row.is_call));
    assert!(calls.iter().take(20).eq(rows.iter().rev().filter(|row| row.is_call).take(20)));
    assert!(calls.len() < 45, "{}", calls.len());
    f.store.trim_audit(0).await.unwrap();
    assert_eq!(read(0..999, 999).await, []);
}

async fn a_store_from_a_newer_version_is_refused(mut f: Fixture) {
    f.sql(
        "INSERT INTO modhost_migrations (version, description, success, checksum, execution_time) \
         SELECT 9999, description, success, checksum, 0 FROM modhost_migrations WHERE version = 1",
    )
    .await;
    assert!(f.reopen().await.unwrap_err().message().contains("newer modhost"));
}
