//! `modhost backup` and `modhost restore`.

use std::{
    fs::File,
    io,
    io::{Read, Write},
    path::{Path, PathBuf},
};

use axum::body::BodyDataStream;
use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use modhost_common::{
    config::Config,
    error::{Code, Error, IoContext, Result},
    root,
    util::files,
};
use modhost_engine::{
    backup::{Summary, read},
    operations::backups::{Restored, restore, verbs as backup_verbs},
};
use serde_json::{Value, json};
use tempfile::TempPath;
use tokio::{
    runtime::Handle,
    signal::unix::{SignalKind, signal},
};

use crate::{
    Outcome,
    args::Global,
    client::{Call, Client},
    log_to_stderr,
    terminal::output,
    usage_error,
};

/// The name of each file that the host keeps in a root begins with one of these.
const OWN_FILES: [&str; 6] =
    ["modhost.db", "modhost.toml", "master.key", "operator.token", "host.json", "host.lock"];
const OWN_FOLDERS: [&str; 9] =
    ["mods", "releases", "envs", "snapshots", "workspace", "logs", "run", "staging", root::STORE_COPIES];

/// Reads the host's answer, and writes what it has read to a file.
struct Download {
    body: BodyDataStream,
    unread: Bytes,
    file: File,
    bytes: u64,
    write_error: Option<io::Error>,
}

pub async fn backup(client: &Client<'_>, file: &Path) -> Outcome {
    let target = resolve(file)?;
    if client.global.host.is_none() {
        check_root(&client.global.root()?, &target)?;
    }
    let (sink, draft) = open(&target)?;
    let mut terminated = signal(SignalKind::terminate()).cannot("watch for signals to", file)?;
    let download = async {
        let body = client.download(Call::to(backup_verbs::BACKUP, [])).await?.into_data_stream();
        let download = Download { body, unread: Bytes::new(), file: sink, bytes: 0, write_error: None };
        let name = target.clone();
        Outcome::Ok(tokio::task::spawn_blocking(move || download.run(&name)).await.map_err(Error::from)??)
    };
    // Returning an error drops the draft, which deletes it.
    let interrupted = || Code::Cancelled.because("the backup was interrupted, and no file is written");
    let (summary, bytes) = tokio::select! {
        downloaded = download => downloaded?,
        _ = tokio::signal::ctrl_c() => return Err(interrupted().into()),
        _ = terminated.recv() => return Err(interrupted().into()),
    };
    if let Some(draft) = draft {
        let place = || {
            File::open(&draft)?.sync_all()?;
            draft.persist(&target)?;
            files::sync_parent(&target)
        };
        place().cannot("write", &target)?;
    }
    let key = match summary.header.master_key_source.as_str() {
        "variable" => "MODHOST_MASTER_KEY",
        "keyring" => "the keyring's entry for modhost",
        _ => "master.key",
    };
    summary.end.warnings.iter().for_each(|warning| output::warn(warning));
    let size = indicatif::HumanBytes(bytes);
    output::note(&format!("Backed up {} to {} ({size}).", mods(&summary), file.display()));
    output::note(&format!(
        "The master key is not in the backup. Keep a copy of {key} somewhere else: the secrets need it."
    ));
    if client.global.json {
        print_json(
            &summary,
            json!({"file": target.to_string_lossy(), "bytes": bytes, "includesMasterKey": false}),
        );
    }
    Ok(())
}

pub async fn restore(global: &Global, file: PathBuf) -> Outcome {
    if global.host.is_some() {
        usage_error("--host names a running host, and a restore needs a root on which none runs");
    }
    log_to_stderr(tracing::Level::WARN);
    let root = global.root()?;
    let restoring = tokio::task::spawn_blocking(move || restore::restore(&file, &root));
    let Restored { mut backup, key_advice, warnings } = restoring.await.map_err(Error::from)??;
    let earlier = backup.end.warnings.iter().map(|warning| format!("when the backup was made: {warning}"));
    backup.end.warnings = earlier.chain(warnings).chain(key_advice.clone()).collect();
    let made = output::when(backup.header.created_at);
    output::note(&format!("Restored {} from the backup of {made}.", mods(&backup)));
    backup.end.warnings.iter().for_each(|warning| output::warn(warning));
    if global.json {
        print_json(&backup, json!({"needsMasterKey": key_advice.is_some()}));
    }
    Ok(())
}

fn mods(summary: &Summary) -> String {
    let count = summary.end.mods.len();
    format!("{count} mod{}", if count == 1 { "" } else { "s" })
}

fn print_json(Summary { header, end }: &Summary, mut fields: Value) {
    fields["createdAt"] = json!(header.created_at);
    fields["mods"] = json!(end.mods);
    fields["warnings"] = json!(end.warnings);
    output::json(&fields.to_string());
}

/// Follows symbolic links, so that the backup replaces the file that a link points to and not the link.
fn resolve(file: &Path) -> Result<PathBuf> {
    if file == Path::new("-") {
        let error = Code::InvalidArguments.because("`-` is not taken for standard output");
        return Err(error.fix("name a file, such as modhost-backup.tar.gz"));
    }
    let whole = std::path::absolute(file).cannot("resolve", file)?;
    let is_folder = whole.is_dir() || file.as_os_str().as_encoded_bytes().ends_with(b"/");
    let Some((folder, name)) = whole.parent().zip(whole.file_name()).filter(|_| !is_folder) else {
        return Err(Code::InvalidArguments
            .because(format!("{} is a folder", file.display()))
            .fix(format!("name a file, such as {}", file.join("modhost-backup.tar.gz").display())));
    };
    let real = whole.canonicalize().or_else(|_| folder.canonicalize().map(|folder| folder.join(name)));
    real.cannot("write in", folder).map_err(|error| error.fix("make that folder first"))
}

fn check_root(root: &Path, target: &Path) -> Result<()> {
    // A typo in the root's name must not replace a good backup with an empty one.
    let is_used = root::is_used(root);
    if Config::load(root).is_ok_and(|config| config.database_url.is_some()) {
        if !is_used {
            output::warn(&format!("no host has used {}, so the backup has no mod's data", root.display()));
        }
    } else if !is_used {
        let error = Code::InvalidConfig.because(format!("there is no root at {}", root.display()));
        return Err(error.fix("name it with --root"));
    }
    let Ok(root) = root.canonicalize() else { return Ok(()) };
    let first = target.strip_prefix(&root).ok().and_then(|inner| inner.iter().next()?.to_str());
    if first
        .is_some_and(|name| OWN_FOLDERS.contains(&name) || OWN_FILES.iter().any(|own| name.starts_with(own)))
    {
        return Err(Code::InvalidArguments
            .because(format!("{} is among the host's own files", target.display()))
            .fix("write the backup outside the root, and best on another disk"));
    }
    Ok(())
}

/// Opens a draft beside the target, with mode 0600. A pipe or a device cannot be replaced, so it is opened itself.
fn open(target: &Path) -> Result<(File, Option<TempPath>)> {
    if target.metadata().is_ok_and(|found| !found.is_file()) {
        return Ok((File::options().write(true).open(target).cannot("write", target)?, None));
    }
    let folder = target.parent().unwrap_or(target);
    let draft =
        tempfile::NamedTempFile::with_prefix_in(".modhost-backup-", folder).cannot("write in", folder)?;
    let (file, path) = draft.into_parts();
    Ok((file, Some(path)))
}

impl Download {
    /// Checks the backup as a restore would, so that success means that it can be read. It blocks.
    fn run(mut self, target: &Path) -> Result<(Summary, u64)> {
        let checked = read::check(&mut self, "the host's answer".as_ref());
        // The host ends its answer once the backup is in the audit trail.
        let checked = checked.inspect(|_| _ = io::copy(&mut self, &mut io::sink()));
        self.write_error.map_or(Ok(()), Err).cannot("write", target)?;
        let checked = checked.map_err(|error| match error.code {
            Code::InvalidArguments => error.fix("see whether the host runs and what it logs, and try again"),
            _ => error,
        });
        Ok((checked?, self.bytes))
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            let Some(part) = Handle::current().block_on(self.body.next()) else { return Ok(0) };
            let part = part.map_err(io::Error::other)?;
            if let Err(fault) = self.file.write_all(&part) {
                return Err(self.write_error.insert(fault).kind().into());
            }
            self.bytes += part.len() as u64;
            self.unread = part;
        }
        let count = buffer.len().min(self.unread.len());
        self.unread.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}
