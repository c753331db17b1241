//! Carries a release's files between a root and a fleet's database.

use modhost_common::{
    error::{Code, IoContext, Result},
    root::Root,
};
use modhost_package::{
    source::spool_in,
    transfer::{pack_release, unpack_release},
};
use modhost_protocol::ModId;
use modhost_store::{Store, coordination::PackageCopy};
use tokio::{io::AsyncWriteExt, task::spawn_blocking};

/// Stores a release that the root has, if other hosts need it. The caller must hold the mod's lock.
pub async fn publish(store: &Store, root: &Root, id: &ModId, digest: &str) -> Result<()> {
    if store.coordination().package_copy(id, digest).await? != PackageCopy::Missing {
        return Ok(());
    }
    let folder = root.releases(id).join(digest);
    let root = root.clone();
    let archive = spawn_blocking(move || pack_release(&root, &folder)).await??;
    store.coordination().add_package(id, digest, archive.into()).await
}

/// Brings a stored release into the root, unless it is there.
pub async fn fetch(store: &Store, root: &Root, id: &ModId, digest: &str) -> Result<()> {
    let target = root.releases(id).join(digest);
    if target.exists() {
        return Ok(());
    }
    let damaged = |why: &str| {
        Code::Internal.because(format!("the database's copy of `{id}` {why}")).fix("install the mod again")
    };
    match store.unless_outage(store.coordination().package_copy(id, digest)).await? {
        PackageCopy::NotNeeded => return Ok(()),
        PackageCopy::Missing => return Err(damaged("is missing")),
        PackageCopy::Stored => {}
    }
    let staging = root.staging();
    let mut archive = tokio::fs::File::from(spool_in(&staging)?);
    let mut part = 0;
    while let Some(bytes) = store.coordination().package_part(id, digest, part).await? {
        archive.write_all(&bytes).await.cannot("write in", &staging)?;
        part += 1;
    }
    archive.flush().await.cannot("write in", &staging)?;
    let archive = archive.into_std().await;
    let root = root.clone();
    let digest = digest.to_owned();
    let matches = spawn_blocking(move || unpack_release(&root, archive, &digest, &target)).await??;
    if matches { Ok(()) } else { Err(damaged("does not match its digest")) }
}
