//! The verbs with which the operator reads and deletes a mod's storage.

use modhost_common::error::Code;
use modhost_protocol::{
    services::Page,
    storage::{Item, List, Stored},
    text::excerpt,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use crate::engine::verb::{Input, NoBody, Paged, Verb, Verbs};

pub const LIST: Verb<1, Page<Item>, NoBody, Paged<Prefix>> = Verb::get("list_storage", "mods/{id}/storage")
    .summary("List what a mod has in its storage.")
    .answers_as::<StorageItems>("The items, in the order of their keys");

pub const GET: Verb<1, Stored, NoBody, Key> = Verb::get("get_stored", "mods/{id}/storage/item")
    .summary("Get one value of a mod's storage.")
    .answers_as::<StoredValue>("The value and its version");

pub const USERS: Verb<1, Page<String>, NoBody, Paged<NoFilter>> =
    Verb::get("list_storage_users", "mods/{id}/storage/users")
        .summary("List the users for whom a mod keeps keys or secrets.")
        .answers_as::<StorageUsers>("Their ids, in order");

pub const USAGE: Verb<1, StorageUsage> = Verb::get("storage_usage", "mods/{id}/storage/usage")
    .for_viewers()
    .summary("See how much of its storage a mod uses.")
    .answers("The bytes in use, and the limit");

pub const DELETE: Verb<1, DeletedKeys, Keys> = Verb::post("delete_stored", "mods/{id}/storage/delete")
    .summary("Delete a key of a mod's storage, or all keys with a prefix.")
    .answers("How many keys were deleted")
    .audit("storage.delete");

pub(crate) fn verbs() -> Verbs {
    Verbs::new()
        .add(LIST, async |engine, Input { path: [id], query: Paged { filter, paging }, .. }| {
            let limit = paging.size().try_into().ok();
            let list = List { prefix: filter.prefix, limit, cursor: paging.cursor, reverse: None };
            super::storage_of(&engine, &id)
                .await?
                .reader()
                .list(&super::space_of(filter.user.as_deref()), &list)
                .await
        })
        .add(GET, async |engine, Input { path: [id], query: Key { key, user }, .. }| {
            super::storage_of(&engine, &id)
                .await?
                .reader()
                .get(&super::space_of(user.as_deref()), &key)
                .await?
                .ok_or_else(|| {
                    Code::NotFound("key_not_found")
                        .because(format!("`{id}` has no key `{}`", excerpt(&key)))
                        .fix(format!("`modhost storage list {id}` shows its keys"))
                })
        })
        .add(USERS, async |engine, Input { path: [id], query: Paged { paging, .. }, .. }| {
            let id = super::owner(&engine, &id).await?;
            let users = engine.store().users_of(&id, paging.cursor.as_deref(), paging.size()).await?;
            Ok(Page::new(users.last().filter(|_| users.len() == paging.size()).cloned(), users))
        })
        .add(USAGE, async |engine, Input { path: [id], .. }| {
            let bytes = engine.store().storage_bytes(&super::owner(&engine, &id).await?).await?;
            Ok(StorageUsage { bytes, limit: engine.limits().storage_bytes })
        })
        .add(DELETE, async |engine, Input { path: [id], body, .. }| {
            Ok(DeletedKeys { count: super::delete(&super::storage_of(&engine, &id).await?, body).await? })
        })
}

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Prefix {
    /// Only the keys that start with this.
    pub prefix: Option<String>,
    /// The keys of this user, in place of the mod's own.
    pub user: Option<String>,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Key {
    /// It must be given. It is not in the path, since a key may hold any character.
    #[serde(default)]
    pub key: String,
    pub user: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = StorageKeys)]
pub struct Keys {
    pub key: Option<String>,
    /// In place of `key`. An empty one stands for all keys.
    pub prefix: Option<String>,
    pub user: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct DeletedKeys {
    pub count: usize,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct StorageUsage {
    pub bytes: u64,
    pub limit: u64,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct NoFilter {}

#[derive(ToSchema)]
#[schema(rename_all = "camelCase")]
#[expect(dead_code, reason = "it only describes the protocol's type")]
struct StorageUsers {
    items: Vec<String>,
    next_cursor: Option<String>,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes the protocol's type")]
struct StoredValue {
    value: Value,
    version: u64,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes the protocol's type")]
struct StorageItem {
    key: String,
    value: Value,
    version: u64,
}

#[derive(ToSchema)]
#[schema(rename_all = "camelCase")]
#[expect(dead_code, reason = "it only describes the protocol's type")]
struct StorageItems {
    items: Vec<StorageItem>,
    next_cursor: Option<String>,
}
