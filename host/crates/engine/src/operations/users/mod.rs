//! What an application can do for its users.

pub mod verbs;

use modhost_common::error::Result;
use modhost_protocol::{Caller, User};

use crate::engine::Engine;

pub fn caller_of(user: &User) -> Result<std::sync::Arc<Caller>> {
    User::check_id(user.id())?;
    Ok(user.caller())
}

/// Returns the mods that had anything of the user's. It can be repeated.
pub async fn erase(engine: &Engine, id: &str) -> Result<Vec<String>> {
    User::check_id(id)?;
    // Two erasures at once would lock the mods' commits in different orders.
    let _lock = engine.lock("@users").await?;
    let mods = engine.context().users.erase(id).await?;
    for service in engine.services().iter() {
        service.user_erased(engine, id).await?;
    }
    Ok(mods)
}
