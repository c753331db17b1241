//! What the operator can do to a mod's storage.

pub mod verbs;

use std::sync::Arc;

use modhost_common::error::{Code, Result};
use modhost_protocol::ModId;
use modhost_protocol::storage::{Change, List, Write};
use modhost_store::storage::Space;

use self::verbs::Keys;
use crate::{engine::Engine, storage::ModStorage};

async fn storage_of(engine: &Engine, name: &str) -> Result<Arc<ModStorage>> {
    Ok(engine.context().storage.of(&owner(engine, name).await?))
}

fn space_of(user: Option<&str>) -> Space {
    user.map_or(Space::SHARED, Space::of_user)
}

/// An uninstall keeps the mod's storage.
async fn owner(engine: &Engine, name: &str) -> Result<ModId> {
    match name.parse() {
        Ok(id) if engine.store().storage_bytes(&id).await? > 0 => Ok(id),
        _ => engine.installed_id(name).await,
    }
}

/// A prefix is deleted a page at a time, so that the mod's own calls go on. Returns how many keys there were.
async fn delete(storage: &Arc<ModStorage>, keys: Keys) -> Result<usize> {
    let space = &space_of(keys.user.as_deref());
    let deletion = |key| Change { key, delete: Some(true), ..Change::default() };
    let mut list = match (keys.key, keys.prefix) {
        (None, prefix @ Some(_)) => List { prefix, limit: Some(u32::MAX), ..List::default() },
        (Some(key), None) if storage.reader().get(space, &key).await?.is_none() => return Ok(0),
        (Some(key), None) => {
            return storage.write(space, &Write { changes: vec![deletion(key)] }, None).await.map(|()| 1);
        }
        _ => {
            return Err(Code::InvalidArguments
                .because("it is not clear what to delete")
                .fix("give either `key` or `prefix`"));
        }
    };
    let mut count = 0;
    loop {
        let page = storage.reader().list(space, &list).await?;
        count += page.items.len();
        storage
            .write(
                space,
                &Write { changes: page.items.into_iter().map(|item| deletion(item.key)).collect() },
                None,
            )
            .await?;
        list.cursor = page.next_cursor;
        if list.cursor.is_none() {
            return Ok(count);
        }
    }
}
