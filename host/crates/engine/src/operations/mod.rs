//! What an operator can do to mods. Each folder has its logic and its verbs.
//!
//! An operation changes the store and, with a host running, waits until the change has taken effect.

pub mod audit;
pub mod backups;
pub mod folders;
pub mod install;
pub mod lifecycle;
pub mod points;
pub mod policy;
pub mod releases;
pub mod reload;
pub mod status;
pub mod storage;
pub mod tokens;
pub mod tools;
pub mod users;
pub mod values;
pub mod watch;

use crate::engine::verb::Verbs;

pub(crate) fn verbs() -> Verbs {
    Verbs::new()
        .and(audit::verbs::verbs())
        .and(backups::verbs::verbs())
        .and(folders::verbs::verbs())
        .and(install::verbs::verbs())
        .and(lifecycle::verbs::verbs())
        .and(reload::verbs::verbs())
        .and(points::verbs::verbs())
        .and(policy::verbs::verbs())
        .and(status::verbs::verbs())
        .and(storage::verbs::verbs())
        .and(tokens::verbs::verbs())
        .and(tools::verbs::verbs())
        .and(users::verbs::verbs())
        .and(values::verbs::verbs())
        .and(watch::verbs::verbs())
}
