//! Writing the values that come with a release, and putting the old ones back if it does not start.

use std::sync::Arc;

use modhost_common::{error::Result, release::Release};
use modhost_protocol::{RawJson, messages::ValueKind};

use crate::{
    engine::Engine,
    values::{Author, Values},
};

/// `None` stands for no value.
pub type StoredValue = (ValueKind, String, Option<RawJson>);

/// Writes or deletes each value, and adds what was stored before to `earlier`.
pub async fn swap_values(
    engine: &Engine,
    release: &Arc<Release>,
    mut new: Vec<StoredValue>,
    earlier: &mut Vec<StoredValue>,
) -> Result<()> {
    let values = engine.context().values(release);
    // Write the values that make up the address first, because the other secrets are bound to that origin.
    let address = values.address_keys();
    new.sort_by_key(|(kind, key, _)| !address.contains(&(*kind, key.clone())));
    for (kind, key, value) in new {
        let stored = values.stored(kind, &key).await?.and_then(|text| match kind {
            ValueKind::Secret => RawJson::from_value(text.as_str()).ok(),
            ValueKind::Setting => RawJson::from_slice(text.as_bytes()).ok(),
        });
        put(&values, kind, &key, value).await?;
        earlier.push((kind, key, stored));
    }
    Ok(())
}

/// Undoes [`swap_values`].
pub async fn restore_values(
    engine: &Engine,
    release: &Arc<Release>,
    earlier: Vec<StoredValue>,
) -> Result<()> {
    let values = engine.context().values(release);
    for (kind, key, value) in earlier.into_iter().rev() {
        put(&values, kind, &key, value).await?;
    }
    Ok(())
}

async fn put(values: &Values, kind: ValueKind, key: &str, value: Option<RawJson>) -> Result<()> {
    match value {
        Some(value) => values.set(kind, key, &value, None, Author::Operator).await.map(drop),
        None => values.delete(kind, key, Author::Operator).await.map(drop),
    }
}
