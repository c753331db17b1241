//! `new`, `check`, `pack` and `schema`.

use std::{
    env, fs, io,
    io::IsTerminal,
    path::{Path, PathBuf},
};

use minisign::SecretKey;
use modhost_common::{
    config::Limits,
    error::{Code, IoContext},
};
use modhost_engine::operations::watch::Verdict;
use modhost_package::{build, build::Profile, source::signature};
use modhost_protocol::{manifest::Manifest, shell::operand};
use serde_json::json;

use super::{check, dev, scaffold, scaffold::Language, signing, values::Given};
use crate::{
    Outcome,
    args::{Authoring, Global},
    mods::inspect,
    signals::until_interrupted,
    terminal::output,
};

pub async fn run(global: &Global, verb: Authoring) -> Outcome {
    match verb {
        Authoring::New { name, lang } => new(&name, lang, global.json),
        Authoring::Dev { dir, listen, attach, values } => {
            dev::run(global, &dir, listen, attach, &values.into()).await
        }
        Authoring::Check { path, values } => until_interrupted(check(global, &path, &values.into())).await,
        Authoring::Pack { dir, output, sign } => {
            let key = sign.map(read_key).transpose()?;
            until_interrupted(pack(&dir, output, key, global.json)).await
        }
        Authoring::Schema => {
            output::print(format_args!("{:#}", Manifest::json_schema()));
            Ok(())
        }
    }
}

fn new(folder: &Path, language: Language, as_json: bool) -> Outcome {
    let id = scaffold::create(folder, language)?;
    let shown = folder.to_string_lossy();
    if as_json {
        output::json(&json!({"id": id, "path": shown}).to_string());
    }
    output::note(&format!("Made the mod `{id}`. Run it, and edit {} while it runs:", language.main_file()));
    output::eprint(format_args!("\n  cd {}\n  modhost dev .", operand(&shown)));
    Ok(())
}

async fn check(global: &Global, path: &Path, given: &Given) -> Outcome {
    let checks = check::check(path, given, global.assemble).await?;
    if global.json {
        output::json(
            &json!({"ok": checks.iter().all(|check| check.verdict != Verdict::Problem), "checks": checks})
                .to_string(),
        );
    } else {
        inspect::print_checks(&checks);
    }
    inspect::conclude(&checks)
}

fn read_key(file: Option<PathBuf>) -> Outcome<SecretKey> {
    let file = file.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".minisign/minisign.key"));
    let password = || {
        if io::stdin().is_terminal() {
            rpassword::prompt_password("The key's password: ")
        } else {
            io::stdin().lines().next().unwrap_or(Ok(String::new()))
        }
    };
    Ok(signing::read_key(&file, || password().cannot("read the password of", &file))?)
}

async fn pack(source: &Path, output: Option<PathBuf>, key: Option<SecretKey>, as_json: bool) -> Outcome {
    let limits = Limits::default();
    let inspected = build::read_manifest(source, &limits)?;
    inspected.warnings.iter().for_each(|warning| output::warn(warning));
    if !inspected.check_errors.is_empty() {
        return Err(Code::InvalidPackage
            .because(format!("the manifest is incomplete\n{}", inspected.check_errors.join("\n")))
            .into());
    }
    let Manifest { id, version, .. } = inspected.manifest;
    let extension = inspected.format.extension();
    // In a package of another format, the version may be any text.
    let suffix = version.iter().map(|version| {
        format!("-{}", version.replace(|c: char| !c.is_ascii_alphanumeric() && !".+-".contains(c), "-"))
    });
    let name = format!("{id}{}.{extension}", suffix.collect::<String>());
    let shown =
        output.map_or(PathBuf::from(&name), |path| if path.is_dir() { path.join(&name) } else { path });
    let file = std::path::absolute(&shown).cannot("resolve", &shown)?;
    let sha256 = build::build(source, Profile::Release, Some(&file), &limits).await?.pack(&file, &limits)?;
    let public_key = key.map(|key| signing::sign(&file, &key)).transpose()?;
    if public_key.is_none() && fs::remove_file(signature::path_beside(&file)).is_ok() {
        output::warn("the signature of the file that this one replaces was removed");
    }
    let bytes = file.metadata().cannot("read", &file)?.len();
    let shown = shown.to_string_lossy();
    output::note(&format!(
        "Packed {id}: {bytes} bytes, SHA-256 {sha256}. Install it with `modhost install {}`.",
        operand(&shown)
    ));
    if let Some(key) = &public_key {
        output::note(&format!(
            "Publish {shown}{} beside it. Operators add \"{key}\" to `trusted_keys`.",
            signature::EXTENSION
        ));
    }
    if as_json {
        output::json(
            &json!({"id": id, "publicKey": public_key, "version": version, "path": shown, "bytes": bytes, "sha256": sha256})
                .to_string(),
        );
    } else {
        output::print(output::one_line(&shown));
    }
    Ok(())
}
