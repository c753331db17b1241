//! The store's part of a backup: its tables, and the releases that they name.

use std::path::Path;

use futures_util::StreamExt;
use modhost_common::{
    config::{Config, MasterKeySource},
    error::Result,
    root::Root,
};
use modhost_protocol::ModId;
use modhost_store::{Store, coordination::PackageCopy, schema::ReadTransaction};
use tokio::runtime::Handle;

use super::{tree::Owner, write::Writer};
use crate::data::release_files;

/// Where the master key comes from, as a backup's header names it.
pub fn key_source(config: &Config) -> &'static str {
    match (&config.master_key, config.master_key_source) {
        (Some(_), _) => "variable",
        (None, MasterKeySource::Keyring) => "keyring",
        (None, _) => "file",
    }
}

/// Writes every table of the store. It blocks.
pub fn write_tables(writer: &mut Writer, transaction: &mut ReadTransaction) -> Result<()> {
    let runtime = Handle::current();
    for table in runtime.block_on(transaction.tables())? {
        let mut rows = transaction.rows(table);
        writer.table(table, std::iter::from_fn(|| runtime.block_on(rows.next())))?;
    }
    Ok(())
}

/// Returns the mods that the releases belong to. It blocks.
pub fn write_releases(
    writer: &mut Writer,
    store: &Store,
    root: &Root,
    releases: &[(ModId, String)],
) -> Result<Vec<String>> {
    let mut mods = Vec::<String>::new();
    writer.bare_folder("releases".as_ref())?;
    for (id, digest) in releases {
        let folder = Path::new("releases").join(id.as_str());
        if mods.last().is_none_or(|last| last != id.as_str()) {
            writer.bare_folder(&folder)?;
            mods.push(id.to_string());
        }
        Handle::current().block_on(fetch_if_stored(store, root, id, digest))?;
        if !writer.tree(root.path(), &folder.join(digest), Owner::Host, &[])? {
            writer.warn(format!(
                "{}/{digest} is missing; to run that release, install it again",
                folder.display()
            ));
        }
    }
    Ok(mods)
}

async fn fetch_if_stored(store: &Store, root: &Root, id: &ModId, digest: &str) -> Result<()> {
    match store.coordination().package_copy(id, digest).await? {
        PackageCopy::Stored => release_files::fetch(store, root, id, digest).await,
        PackageCopy::Missing | PackageCopy::NotNeeded => Ok(()),
    }
}
