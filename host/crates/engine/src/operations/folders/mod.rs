//! Moves a mod and its data folder from one host of a fleet to another.

pub(super) mod for_backup;
pub(crate) mod here;
mod hosts;
pub(super) mod split;
pub mod verbs;

use std::io::Read;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use modhost_common::{
    error::{Code, Error, Result},
    release::Release,
};
use modhost_protocol::{ModId, manifest::DataFolder};
use modhost_store::mods::FolderHome;
use serde::{Deserialize, Serialize};
use tokio_util::io::{StreamReader, SyncIoBridge};
use utoipa::ToSchema;

use self::hosts::FleetHost;
use super::{status, status::Status};
use crate::{data::claim, engine::Engine, request::body::Unread};

/// The bytes of a backup.
pub(crate) type Parts = BoxStream<'static, Result<Bytes>>;

/// What a mod's folder is to hold on its next host.
enum Contents {
    Current,
    AsIs,
    Backup(Parts),
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Moved {
    pub status: Status,
    pub warnings: Vec<String>,
}

async fn move_to(engine: &Engine, name: &str, host_name: &str, contents: Contents) -> Result<Moved> {
    let _lock = engine.lock(name).await?;
    let (record, release) = engine.current(name).await?;
    let id = &record.id;
    let hosts = FleetHost::all(engine).await?;
    let target = hosts
        .iter()
        .rfind(|host| host.name == host_name)
        .ok_or_else(|| unknown(engine, host_name, &hosts))?;
    let policy = engine.config().policy_for(&release);
    let is_kept = keeps_folder(engine, &release);
    if !is_kept && (!policy.singleton || !matches!(contents, Contents::Current)) {
        let error = Code::Conflict.because(format!("`{id}` keeps no data folder, so there is none to move"));
        return Err(if policy.singleton { error } else { error.fix("it runs on every host") });
    }
    let home = if is_kept { record.folder } else { FolderHome::Unwritten };
    let source = FleetHost::running(&hosts, id, &home).await;
    if let Some(host) = home.host().filter(|_| source.is_none()) {
        FleetHost::check_gone(engine, host).await?;
    }
    let warnings = match (contents, source, &home) {
        (Contents::Current, _, FolderHome::Split) => split::choose(engine, &hosts, id, target).await?,
        (Contents::Current, Some(source), _) if source.id == target.id => Vec::new(),
        (Contents::Current, Some(source), _) => source.hand_over(id, target, is_kept).await?,
        (Contents::Current, None, FolderHome::Pinned { host, .. }) => {
            return Err(Error { code: Code::Conflict, ..claim::away(id, host) });
        }
        (Contents::Current, None, _) => {
            let error = Code::Conflict.because(format!("`{id}` is not running, and has no data to move"));
            return Err(error.fix(format!("see `modhost show {id}`")));
        }
        (_, Some(source), FolderHome::Pinned { .. }) if record.enabled => {
            let error =
                Code::Conflict.because(format!("the host {} is up, and has the data of `{id}`", source.name));
            let along = format!("run `modhost move {id} {host_name}`, which takes the data along");
            return Err(error.fix(format!("{along}; to use other data, run `modhost disable {id}` first")));
        }
        (Contents::AsIs, ..) => target.receive(id, &home, None).await?,
        (Contents::Backup(parts), ..) => target.receive(id, &home, Some(parts)).await?,
    };
    engine.settle(id, engine.store().touch(id).await?).await?;
    Ok(Moved { status: status::of(engine, name).await?, warnings })
}

fn unknown(engine: &Engine, name: &str, hosts: &[FleetHost]) -> Error {
    if !engine.store().is_fleet() {
        return Code::Conflict
            .because("this host is not in a fleet")
            .fix("to move to another machine, use `modhost backup` and `modhost restore`");
    }
    let names = Vec::from_iter(hosts.iter().map(|host| host.name.as_str()));
    let error = Code::InvalidArguments
        .because(format!("no host that is up is named `{}`", modhost_protocol::text::excerpt(name)));
    error.fix(if names.is_empty() { "start it".into() } else { format!("name one of {}", names.join(", ")) })
}

fn keeps_folder(engine: &Engine, release: &Release) -> bool {
    engine.config().policy_for(release).data_folder == DataFolder::Kept && release.has_process()
}

/// False for a mod that no longer keeps its folder. One that is uninstalled may need it again.
async fn is_needed(engine: &Engine, id: &ModId) -> Result<bool> {
    let release = engine.store().installed(id).await?.and_then(|record| engine.current_release(&record).ok());
    Ok(release.is_none_or(|release| keeps_folder(engine, &release)))
}

pub(crate) fn parts_of(body: Unread) -> Parts {
    stream::try_unfold(body, async |mut body| Ok(body.next_part().await?.map(|part| (part, body)))).boxed()
}

/// For a thread that may block.
fn reader(parts: Parts) -> impl Read {
    SyncIoBridge::new(StreamReader::new(parts.map_err(|error| std::io::Error::other(error.message))))
}
