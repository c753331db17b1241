//! `new`, `check`, `pack` and `schema`.

use std::path::{Path, PathBuf};

use modhost_protocol::manifest::Manifest;
use serde_json::json;

use super::{
    Outcome,
    args::{Authoring, Global},
    dev, inspect, output,
    serve::Signals,
};
use crate::{
    author::{check, scaffold, values::Given},
    config::Limits,
    error::{Code, IoContext},
    operator::Verdict,
    package::build::{self, Profile},
    shell::quote,
};

pub async fn run(global: &Global, verb: Authoring) -> Outcome {
    match verb {
        Authoring::New { name } => new(&name, global.json),
        Authoring::Dev { dir, listen, attach, values } => {
            dev::run(global, &dir, listen, attach, &values.into()).await
        }
        Authoring::Check { path, values } => {
            until_interrupted(check(&path, &values.into(), global.json)).await
        }
        Authoring::Pack { dir, output } => until_interrupted(pack(&dir, output, global.json)).await,
        Authoring::Schema => {
            output::print(format_args!("{:#}", Manifest::json_schema()));
            Ok(())
        }
    }
}

/// Dropping the work ends its build and removes its temporary folders, which dying of the signal would not.
pub async fn until_interrupted(work: impl Future<Output = Outcome>) -> Outcome {
    let mut signals = Signals::with_hangup()?;
    tokio::select! {
        outcome = work => outcome,
        () = signals.next() => Err(Code::Internal.because("interrupted").into()),
    }
}

fn new(folder: &Path, as_json: bool) -> Outcome {
    let id = scaffold::create(folder)?;
    let shown = folder.to_string_lossy();
    if as_json {
        output::json(&json!({"id": id, "path": shown}).to_string());
    }
    output::note(&format!(
        "Made the mod `{id}`. Run it, and edit src/main.rs while it runs:\n\n  cd {}\n  modhost dev .",
        quote(&shown)
    ));
    Ok(())
}

async fn check(path: &Path, given: &Given, as_json: bool) -> Outcome {
    let checks = check::check(path, given).await?;
    if as_json {
        output::json(
            &json!({"ok": checks.iter().all(|check| check.verdict != Verdict::Problem), "checks": checks})
                .to_string(),
        );
    } else {
        inspect::print_checks(&checks);
    }
    inspect::conclude(&checks)
}

async fn pack(source: &Path, output: Option<PathBuf>, as_json: bool) -> Outcome {
    let limits = Limits::default();
    let inspected = build::read_manifest(source, &limits)?;
    inspected.warnings.iter().for_each(|warning| output::warn(warning));
    let Manifest { id, version, .. } = inspected.manifest;
    let name = version.as_ref().map_or_else(|| format!("{id}.zip"), |version| format!("{id}-{version}.zip"));
    let shown =
        output.map_or(PathBuf::from(&name), |path| if path.is_dir() { path.join(&name) } else { path });
    let file = std::path::absolute(&shown).cannot("resolve", &shown)?;
    let sha256 = build::build(source, Profile::Release, Some(&file), &limits).await?.pack(&file, &limits)?;
    let (bytes, shown) = (file.metadata().cannot("read", &file)?.len(), shown.to_string_lossy());
    output::note(&format!(
        "Packed {id}: {bytes} bytes, SHA-256 {sha256}. Install it with `modhost install {}`.",
        quote(&shown)
    ));
    if as_json {
        output::json(
            &json!({"id": id, "version": version, "path": shown, "bytes": bytes, "sha256": sha256})
                .to_string(),
        );
    } else {
        output::print(output::one_line(&shown));
    }
    Ok(())
}
