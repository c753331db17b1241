//! `modhost connect` and `modhost import`.

use std::path::{Path, PathBuf};

use modhost_agents::{
    catalog::{GrantRequest, verbs as agent_verbs},
    servers::{ConnectRequest, Connected, verbs as server_verbs},
};
use modhost_common::error::{Code, IoContext};
use modhost_engine::operations::{
    install::InstallOutcome,
    lifecycle::verbs as lifecycle_verbs,
    status::{Status, verbs as status_verbs},
};
use modhost_package::servers::{ServerSpec, anchored, client_config};
use modhost_protocol::{shell::operand, text::one_line};
use serde::Serialize;
use serde_json::json;

use crate::{
    Outcome,
    args::{ConnectArgs, ImportArgs},
    client::{Call, Client},
    mods::show,
    terminal::{
        output,
        output::{BOLD, CAUTION, paint},
    },
};

/// What became of one entry.
#[derive(Serialize)]
struct Imported {
    name: String,
    #[serde(flatten)]
    connected: Option<Connected>,
    /// Why it was left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    skipped: Option<String>,
    granted: Vec<String>,
}

pub async fn connect(client: &Client<'_>, arguments: ConnectArgs) -> Outcome {
    let ConnectArgs {
        id,
        url,
        read,
        write,
        network,
        env,
        cwd,
        header,
        plain,
        secret,
        shared,
        enable,
        command,
    } = arguments;
    let absolute = |path: PathBuf| std::path::absolute(&path).cannot("resolve", &path);
    let cwd = cwd.map(absolute).transpose()?;
    let here = std::env::current_dir().ok().filter(|_| client.global.host.is_none());
    let server = ServerSpec {
        command: command
            .iter()
            .map(|word| anchored(word, here.as_deref().filter(|_| cwd.is_none())))
            .collect(),
        env: env.into_iter().collect(),
        read: read.into_iter().map(absolute).collect::<Result<_, _>>()?,
        write: write.into_iter().map(absolute).collect::<Result<_, _>>()?,
        headers: header.into_iter().collect(),
        plain: plain.into_iter().collect(),
        secret: secret
            .into_iter()
            .map(|mark| anchored(&mark, here.as_deref().filter(|_| cwd.is_none())))
            .collect(),
        network,
        cwd,
        url,
        ..ServerSpec::default()
    };
    let connected =
        send(client, ConnectRequest { id, server, replace: true, dry_run: false, shared }).await?;
    let id = &connected.id;
    findings(&connected, false).iter().for_each(|line| output::note(line));
    let mut status: Status = client.ask_quietly(Call::to(status_verbs::SHOW, [id])).await?;
    let done = match connected.outcome {
        InstallOutcome::Installed => "Connected",
        InstallOutcome::Upgraded => "Replaced",
        InstallOutcome::Unchanged => "Already connected:",
    };
    show::tell(done, &status);
    show::tell_permissions(&status);
    output::note(if status.per_agent {
        "Each agent gets an instance of its own. With --shared, all would use one."
    } else {
        "All agents share one instance of it, and see what the others have left there."
    });
    if enable {
        status = client.ask_quietly(Call::to(lifecycle_verbs::ENABLE, [id])).await?;
        show::tell("Enabled", &status);
    }
    output::note(&if status.enabled {
        format!("An agent gets it with `modhost grant AGENT {id}`.")
    } else {
        format!("Start it with `modhost enable {id}`.")
    });
    if client.global.json {
        let mut whole = json!(status);
        json!(connected)
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(field, value)| whole[field] = value.clone());
        output::json(&whole.to_string());
    }
    Ok(())
}

pub async fn import(
    client: &Client<'_>,
    ImportArgs { file, dry_run, grant, allow_paths, shared, plain, secret }: ImportArgs,
) -> Outcome {
    let entries = client_config::read(&file)?;
    let specs = || entries.iter().filter_map(|entry| entry.spec.as_ref().ok());
    if !plain.iter().chain(&secret).all(|mark| specs().any(|spec| spec.has_place_for(mark))) {
        return Err(Code::InvalidArguments
            .because(format!("--plain or --secret names nothing that a server in {} has", file.display()))
            .fix("name a variable, a header, `url`, an argument, or the flag before an argument")
            .into());
    }
    for agent in &grant {
        client.ask_quietly(Call::to(agent_verbs::SHOW_AGENT, [agent])).await?;
    }
    let mut all = Vec::new();
    for entry in entries {
        let outcome = match entry.spec {
            Ok(spec) => {
                let own = |marks: &[String]| {
                    marks.iter().filter(|mark| spec.has_place_for(mark)).cloned().collect()
                };
                let plain = own(&plain);
                let secret = own(&secret);
                let server = ServerSpec { allow_named_paths: allow_paths, plain, secret, ..spec };
                send(client, ConnectRequest { id: entry.id, server, replace: false, dry_run, shared })
                    .await
                    .map_err(|refusal| {
                        [Some(refusal.error.message), refusal.error.hint]
                            .into_iter()
                            .flatten()
                            .collect::<Vec<_>>()
                            .join("; ")
                    })
            }
            Err(why) => Err(why),
        };
        let mut imported = Imported {
            name: entry.name,
            skipped: outcome.as_ref().err().cloned(),
            connected: outcome.ok(),
            granted: Vec::new(),
        };
        if let Some(connected) = &mut imported.connected {
            connected.warnings.extend(entry.notes);
            let restrictions = entry.restrictions.iter();
            connected
                .warnings
                .extend(restrictions.map(|why| format!("it is granted to no agent, since {why}")));
            let grant = if entry.restrictions.is_empty() { grant.as_slice() } else { &[] };
            for agent in grant.iter().filter(|_| !dry_run) {
                client
                    .ask_quietly(
                        Call::to(agent_verbs::GRANT, [agent])
                            .json(&GrantRequest { mod_id: connected.id.clone(), ..GrantRequest::default() }),
                    )
                    .await?;
            }
            imported.granted = grant.to_vec();
        }
        if !client.global.json {
            print(&imported, dry_run);
        }
        all.push(imported);
    }
    if client.global.json {
        output::json(&json!({"servers": all, "dryRun": dry_run}).to_string());
    }
    conclude(&all, &file, dry_run)
}

async fn send(client: &Client<'_>, request: ConnectRequest) -> Outcome<Connected> {
    client.ask_quietly(Call::to(server_verbs::CONNECT, []).json(&request)).await
}

fn print(Imported { name, connected, skipped, granted }: &Imported, dry_run: bool) {
    let Some(connected) = connected else {
        let why = output::plain(skipped.as_deref().unwrap_or_default()).replace('\n', "\n  ");
        return output::print(format_args!(
            "{}: {} {why}",
            paint(BOLD, one_line(name)),
            paint(CAUTION, "skipped:")
        ));
    };
    let done = match connected.outcome {
        InstallOutcome::Unchanged => "already there",
        _ if dry_run => "would be imported",
        _ => "imported",
    };
    let from = if *name == connected.id { String::new() } else { format!(" (from \"{}\")", one_line(name)) };
    let to =
        if granted.is_empty() { String::new() } else { format!(", and granted to {}", granted.join(", ")) };
    output::print(format_args!("{}{from}: {done}{to}", paint(BOLD, &connected.id)));
    findings(connected, dry_run)
        .iter()
        .for_each(|line| output::print(format_args!("  {}", output::plain(line))));
}

fn findings(connected: &Connected, dry_run: bool) -> Vec<String> {
    let Connected { id, secrets, needed_secrets, lacks, allowed_by, warnings, .. } = connected;
    let mut lines = Vec::new();
    lines.extend(
        (!secrets.is_empty())
            .then(|| format!("{} the vault: {}.", if dry_run { "For" } else { "In" }, secrets.join(", "))),
    );
    lines.extend(
        needed_secrets.iter().map(|key| {
            format!("It needs the secret {key}: run `modhost secrets set {id} {}`.", operand(key))
        }),
    );
    lines.extend(lacks.iter().map(|lack| format!("Confined, it lacks {}.", one_line(lack))));
    if let Some(commands) = allowed_by {
        lines.push("To allow that, run:".into());
        lines.extend(commands.lines().map(|line| format!("    {line}")));
    }
    lines.extend(warnings.iter().map(|warning| format!("Note: {}.", one_line(warning))));
    lines
}

/// Prints the summary. It fails only if no entry could be imported.
fn conclude(all: &[Imported], file: &Path, dry_run: bool) -> Outcome {
    let taken: Vec<_> = all.iter().filter_map(|imported| imported.connected.as_ref()).collect();
    if taken.is_empty() {
        return Err(Code::InvalidArguments
            .because(format!("no server in {} could be imported", file.display()))
            .fix("each one's reason is above")
            .into());
    }
    output::note(&if dry_run {
        "Nothing was changed.".into()
    } else {
        format!(
            "{} of {} servers are installed. A new one is disabled until `modhost enable ID`.",
            taken.len(),
            all.len()
        )
    });
    if dry_run && taken.iter().any(|connected| !connected.lacks.is_empty()) {
        output::note("With --allow-paths, each gets the folders and files that its entry names.");
    }
    Ok(())
}
