//! `modhost export` and `modhost apply`. The file, its secrets and its sources are read here, where the operator is.

mod faults;
mod fetch;
mod read;
mod report;
mod secrets;
mod values;
mod write;

use std::{
    env, fs,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use clap::{Args, Subcommand};
use modhost_common::{
    config::Config,
    error::{Code, Error, IoContext, Result},
    root,
    root::CONFIG_FILE,
    util::files,
};
use modhost_set_up::{Applied, ApplyRequest, Exported, verbs as set_up_verbs};
use serde_json::json;

use self::{faults::Faults, read::SetUpFile};
use crate::{
    Outcome,
    args::{Global, examples},
    client::{Call, Client, JSON},
    mods::install,
    terminal::{output, signals::until_interrupted},
};

/// The version of the file's format.
const VERSION: i64 = 1;
/// The first and the last line of an export. A file that has only the first was cut short.
const FIRST_LINE: &str = "# Written by `modhost export`. `modhost apply FILE` makes a host match it.";
const LAST_LINE: &str = "# End of the export.";
const MAX_BYTES: u64 = 64 << 20;

#[derive(Subcommand)]
pub enum SetUpVerb {
    /// Print the mods, settings, policies, agents and grants as one TOML file, with no secret in it
    #[command(after_help = examples(&["modhost export > set-up.toml"]))]
    Export,
    /// Make the host match a set-up file
    #[command(after_help = examples(&[
        "modhost apply set-up.toml --dry-run",
        "SECRET_NOTES_TOKEN=… modhost apply set-up.toml --prune",
        "modhost export | modhost --host https://mods.example.com apply -",
    ]))]
    Apply(ApplyArgs),
}

#[derive(Args)]
pub struct ApplyArgs {
    /// The file; `-` reads standard input
    pub file: PathBuf,
    /// Show the plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Remove the mods, values, policies, agents and grants that the file does not name; a mod's data stays
    #[arg(long)]
    pub prune: bool,
    /// First build the folders that have a `build` or are Cargo packages
    #[arg(long)]
    pub build: bool,
    /// Accept upgrades, and pruned policies, that let a mod do more
    #[arg(long)]
    pub allow_new_permissions: bool,
}

pub async fn run(client: &Client<'_>, verb: SetUpVerb) -> Outcome {
    match verb {
        SetUpVerb::Export => {
            let show = |Exported { set_up, warnings }: &Exported| {
                warnings.iter().for_each(|warning| output::warn(warning));
                // TOML's strings take JSON's escapes.
                output::json(&write::toml(set_up));
            };
            client.show(Call::to(set_up_verbs::EXPORT, []), show).await.map(drop)
        }
        SetUpVerb::Apply(arguments) => until_interrupted(apply_file(client, &arguments)).await,
    }
}

async fn apply_file(client: &Client<'_>, arguments: &ApplyArgs) -> Outcome {
    let (file, faults) = load(&arguments.file, arguments.prune)?;
    let Global { host, json, .. } = client.global;
    if !arguments.dry_run || host.is_some() {
        return apply(client, arguments, file, faults).await;
    }
    let root = client.global.root()?;
    if root::is_used(&root) || Config::load(&root)?.database_url.is_some() {
        return apply(client, arguments, file, faults).await;
    }
    // A dry run does not even make a store and keys.
    let scratch =
        tempfile::TempDir::with_prefix("modhost-plan-").cannot("make a folder in", &env::temp_dir())?;
    let config = root.join(CONFIG_FILE);
    files::unless_missing(fs::copy(&config, scratch.path().join(CONFIG_FILE))).cannot("copy", &config)?;
    let global = Global {
        root: Some(scratch.path().into()),
        host: None,
        json: *json,
        assemble: client.global.assemble,
    };
    let client = Client::new(&global);
    let outcome = apply(&client, arguments, file, faults).await;
    client.close().await;
    outcome
}

async fn apply(client: &Client<'_>, arguments: &ApplyArgs, file: SetUpFile, mut faults: Faults) -> Outcome {
    let SetUpFile { mut set_up, references } = file;
    let unresolved = secrets::resolve(&references, &mut set_up);
    let installed = client.ask_quietly(Call::to(set_up_verbs::EXPORT, [])).await?.set_up;
    let mut fetched =
        fetch::sources(client.global, &mut set_up, &installed, arguments.build, &mut faults).await?;
    let request = ApplyRequest {
        set_up,
        archives: std::mem::take(&mut fetched.archives),
        // The host is still asked, so that its faults are reported with these.
        dry_run: arguments.dry_run || !faults.is_empty(),
        prune: arguments.prune,
        allow_new_permissions: arguments.allow_new_permissions,
    };
    let mut head = serde_json::to_vec(&request).map_err(|why| Error::invalid_json("the set-up", &why))?;
    let call = match fetched.contents.take() {
        None => Call::to(set_up_verbs::APPLY, []).body(JSON, head),
        Some(contents) => {
            head.push(0);
            let is_remote = client.global.host.is_some();
            let progress =
                if is_remote { install::progress_bar("Uploading") } else { indicatif::ProgressBar::hidden() };
            Call::to(set_up_verbs::APPLY, []).body(JSON, head).upload(contents, progress)
        }
    };
    let mut applied: Applied = client.ask_quietly(call).await?;
    for fault in applied.faults.drain(..) {
        let field: Vec<_> = fault.field.iter().map(String::as_str).collect();
        match (field.as_slice(), unresolved.iter().find(|secret| secret.at.field() == *field)) {
            (["mods", id] | ["mods", id, "digest"], _) if fetched.failed.contains(*id) => {}
            (_, Some(secret)) => {
                faults.add(&field, format!("{}, and {}", secret.why, fault.message), &secret.fix)
            }
            (["mods", id, "source"], _) => {
                faults.add(&field, fault.message, &fetched.fix_for(id, fault.hint.as_deref()));
            }
            _ => faults.add(&field, fault.message, fault.hint.as_deref().unwrap_or("correct it")),
        }
    }
    faults.conclude()?;
    applied.warnings.extend(fetched.warnings);
    applied.warnings.extend(unresolved.iter().map(|secret| {
        format!(
            "{}, so the secret `{}` of `{}` stays as it is stored",
            secret.why, secret.at.key, secret.at.id
        )
    }));
    if client.global.json {
        output::json(&json!(applied).to_string());
    }
    report::print(&applied, client.global.json)
}

/// Reads the file. The error lists every fault that can be found without asking the host.
fn load(path: &Path, prunes: bool) -> Result<(SetUpFile, Faults)> {
    let mut bytes = Vec::new();
    let is_piped = path == Path::new("-");
    let read = if is_piped {
        std::io::stdin().take(MAX_BYTES + 1).read_to_end(&mut bytes)
    } else {
        File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
    };
    let name = if is_piped { "standard input".into() } else { path.display().to_string() };
    let refuse = |why: String, fix: &str| Code::InvalidArguments.because(why).fix(fix);
    let name_one = "name a set-up file, such as `modhost export` writes";
    if read.map_err(|why| refuse(format!("cannot read {name}: {why}"), name_one))? as u64 > MAX_BYTES {
        return Err(refuse(format!("{name} is larger than {MAX_BYTES} bytes"), name_one));
    }
    let text = modhost_protocol::text::decode(&bytes)
        .map_err(|why| refuse(format!("{name}: {why}"), "save it as UTF-8"))?;
    let has_line = |wanted| text.lines().any(|line| line.trim() == wanted);
    if has_line(FIRST_LINE) && !has_line(LAST_LINE) {
        let why =
            format!("{name} may be cut short: it begins as an export, and lacks the line `{LAST_LINE}`");
        if prunes {
            return Err(refuse(why, "if it is whole, add that line, or remove the first"));
        }
        output::warn(&why);
    }
    // A pipe has no folder of its own.
    let beside = path.parent().filter(|folder| path.is_file() && !is_piped && !folder.as_os_str().is_empty());
    let folder = beside.unwrap_or(Path::new("."));
    read::set_up(&name, &text, &folder.canonicalize().cannot("resolve", folder)?, prunes)
}
