//! The tables: the migrations that make them, which of them a backup holds, and what an uninstall deletes from them.
//!
//! Every build has every table, whatever its Cargo features. So a root loses nothing in a build that lacks a feature.

mod migrate;
mod preview;
mod tables;

pub use self::{
    migrate::{FIRST_RELEASED_LEVEL, level, migrate_to},
    preview::{Frozen, Preview},
    tables::{DataState, ReadTransaction, Row, Scratch},
};

/// Released migrations never change: their checksums are in users' stores.
pub const MIGRATIONS: &[(&str, &str)] = &[
    ("initial", include_str!("migrations/0001_initial.sql")),
    ("agents", include_str!("migrations/0002_agents.sql")),
    ("provenance", include_str!("migrations/0003_provenance.sql")),
    ("console", include_str!("migrations/0004_console.sql")),
    ("services", include_str!("migrations/0005_services.sql")),
    ("fleet", include_str!("migrations/0006_fleet.sql")),
    ("policy", include_str!("migrations/0007_policy.sql")),
    ("probation", include_str!("migrations/0008_probation.sql")),
    ("storage", include_str!("migrations/0009_storage.sql")),
    ("folders", include_str!("migrations/0010_folders.sql")),
    ("application", include_str!("migrations/0011_application.sql")),
    ("people", include_str!("migrations/0012_people.sql")),
    ("audit", include_str!("migrations/0013_audit.sql")),
];

/// Further SQL that the migration of that name runs on PostgreSQL.
pub const ON_POSTGRES: [(&str, &str); 5] = [
    ("fleet", include_str!("migrations/0006_fleet.postgres.sql")),
    ("storage", include_str!("migrations/0009_storage.postgres.sql")),
    ("folders", include_str!("migrations/0010_folders.postgres.sql")),
    ("application", include_str!("migrations/0011_application.postgres.sql")),
    ("people", include_str!("migrations/0012_people.postgres.sql")),
];

/// How many migrations this version has.
pub const LEVEL: usize = MIGRATIONS.len();

/// What a backup holds. A test fails for a table that is neither here nor known to be transient.
pub const TABLES: &[&str] = &[
    "meta",
    "mods",
    "releases",
    "release_history",
    "mod_values",
    "storage",
    "storage_heads",
    "crashes",
    "drop_in_problems",
    "agents",
    "grants",
    "profile_documents",
    "skills",
    "skill_assignments",
    "skill_labels",
    "audit",
    "jobs",
    "job_runs",
    "events",
    "deliveries",
    "conversations",
    "messages",
    "model_connections",
    "model_budgets",
    "model_usage",
    "submissions",
    "paused_hooks",
    "declarations",
    "erased_users",
    "rate_limits",
    "operator_tokens",
    "accepted_tools",
    "changed_tools",
];

/// The statements of an uninstall. Each takes the mod's id.
pub const ON_UNINSTALL: &[&str] = &[
    "INSERT INTO meta (name, value) SELECT 'provenance of ' || id, provenance \
             FROM mods JOIN releases ON mod_id = id AND digest = current_release WHERE id = $1 \
             ON CONFLICT (name) DO UPDATE SET value = excluded.value",
    "DELETE FROM deliveries WHERE mod_id = $1",
    "DELETE FROM paused_hooks WHERE mod_id = $1",
    "DELETE FROM job_runs WHERE mod_id = $1 AND is_open = 1",
    "UPDATE mods SET enabled = 0, last_registrations = NULL, current_release = NULL, candidate_release = NULL, drop_in_release = NULL, \
             probation_failure = NULL \
             WHERE id = $1",
    "DELETE FROM releases WHERE mod_id = $1",
    "DELETE FROM drop_in_problems WHERE folder = $1",
    "DELETE FROM grants WHERE mod_id = $1",
    "DELETE FROM rate_limits WHERE mod_id = $1",
    "DELETE FROM accepted_tools WHERE mod_id = $1",
    "DELETE FROM changed_tools WHERE mod_id = $1",
];

/// The statements that follow when an uninstall also purges the mod's values and data.
pub const ON_PURGE: &[&str] = &[
    "DELETE FROM meta WHERE name = 'provenance of ' || $1",
    "DELETE FROM jobs WHERE mod_id = $1",
    "DELETE FROM job_runs WHERE mod_id = $1",
    "DELETE FROM submissions WHERE mod_id = $1",
    "DELETE FROM model_budgets WHERE mod_id = $1",
    "DELETE FROM model_usage WHERE mod_id = $1",
    "DELETE FROM release_history WHERE mod_id = $1",
    "DELETE FROM mod_values WHERE mod_id = $1",
    "DELETE FROM storage_heads WHERE mod_id = $1",
    "DELETE FROM storage WHERE mod_id = $1",
    "DELETE FROM crashes WHERE mod_id = $1",
    "UPDATE mods SET data_version = NULL, restore_pending = 0, key_count = 0, policy = '{}', \
             folder_mark = NULL, folder_host = NULL, has_split_folders = 0, \
             revision = revision + 1, purges = purges + 1 WHERE id = $1",
];
