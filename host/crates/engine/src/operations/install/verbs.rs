//! The verbs that install packages, and look for newer ones.

use modhost_common::error::{IoContext, Result};
use modhost_package::source;
use serde::Serialize;
use tokio::io::AsyncWriteExt;
use utoipa::ToSchema;

use super::{
    Installed, cancellation,
    sources::{InstallRequest, Latest, Upload, from_source, from_upload, latest},
};
use crate::engine::{
    Engine,
    verb::{Archive, Input, Verb, Verbs},
};

pub const INSTALL: Verb<0, Installed, InstallRequest> = Verb::post("install", "mods")
    .summary("Install a mod, or upgrade the one with the same id.")
    .answers("The release is current")
    .audit("install");

pub const UPLOAD: Verb<0, Installed, Archive, Upload> = Verb::post("upload", "packages")
    .summary("Install the archive in the body.")
    .answers("The release is current")
    .audit("install");

pub const CANCEL: Verb<1, Cancelling> = Verb::post("cancel_install", "installs/{request}/cancel")
    .summary("Cancel the install that was sent to this host with that `X-Request-Id`.")
    .description("The install then fails with `cancelled`, unless its release had already become current.")
    .answers("Whether it is under way");

pub const LATEST: Verb<1, Latest> = Verb::get("latest", "mods/{id}/latest")
    .summary("Find the highest tag of a mod that came from git.")
    .answers("The highest tag. To update the mod, install `source`");

pub(crate) fn verbs() -> Verbs {
    Verbs::new()
        .add(INSTALL, async |engine, Input { body, audit, headers, .. }| {
            audit.set_subject(body.location());
            let installed = engine.installs().run(&headers, from_source(&engine, body)).await;
            installed.inspect(|installed| audit.set_mod(&installed.status.id))
        })
        .add(UPLOAD, async |engine, input| {
            engine.installs().run(&input.headers.clone(), upload(&engine, input)).await
        })
        .add(CANCEL, async |engine, Input { path: [request], .. }| {
            Ok(Cancelling { found: engine.installs().cancel(&request) })
        })
        .add(LATEST, async |engine, Input { path: [id], .. }| latest(&engine, &id).await)
}

#[derive(Serialize, ToSchema)]
pub struct Cancelling {
    pub found: bool,
}

async fn upload(engine: &Engine, input: Input<0, Archive, Upload>) -> Result<Installed> {
    let Input { body: Archive(mut body), query: upload, audit, .. } = input;
    audit.set_subject(upload.location());
    let folder = engine.root().staging();
    let name = upload.location().unwrap_or("the upload".into());
    let mut archive = tokio::fs::File::from(source::spool_in(&folder)?);
    let mut length = 0;
    while let Some(part) = cancellation::interrupting(body.next_part()).await? {
        length += part.len() as u64;
        source::check_length(&name, length, &engine.limits())?;
        archive.write_all(&part).await.cannot("write in", &folder)?;
    }
    archive.flush().await.cannot("write in", &folder)?;
    let installed = from_upload(engine, archive.into_std().await, upload).await?;
    audit.set_mod(&installed.status.id);
    Ok(installed)
}
