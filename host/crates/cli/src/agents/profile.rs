//! `modhost profile`.

use std::{env, fs, io, io::Read, path::Path, process::Command};

use modhost_agents::catalog::{profile::document_name, verbs as agent_verbs, verbs::Profile};
use modhost_common::error::{Code, IoContext};

use crate::{
    Outcome,
    args::ProfileVerb,
    client::{Call, Client, MARKDOWN},
    terminal::{
        output,
        output::{DIM, paint},
    },
};

pub async fn run(client: &Client<'_>, verb: ProfileVerb) -> Outcome {
    match verb {
        ProfileVerb::Show { agent, document } => {
            let only = document.as_deref().map(document_name).transpose()?;
            client
                .show(Call::to(agent_verbs::PROFILE, [&agent]), |profile| print(profile, only))
                .await
                .map(drop)
        }
        ProfileVerb::Set { at, file } => {
            let mut markdown = Vec::new();
            match file.filter(|file| file != Path::new("-")) {
                Some(file) => markdown = fs::read(&file).cannot("read", &file)?,
                None => {
                    _ = io::stdin().read_to_end(&mut markdown).cannot("read", "standard input".as_ref())?
                }
            }
            if markdown.trim_ascii().is_empty() {
                return Err(Code::InvalidArguments
                    .because("the document is empty")
                    .fix("`modhost profile clear` deletes one")
                    .into());
            }
            store(client, &at.agent, &at.document, markdown).await
        }
        ProfileVerb::Clear(at) => store(client, &at.agent, &at.document, Vec::new()).await,
        ProfileVerb::Edit(at) => edit(client, &at.agent, document_name(&at.document)?).await,
    }
}

async fn edit(client: &Client<'_>, agent: &str, name: &str) -> Outcome {
    // A client of its own, so that the root is not held while the editor is open.
    let reader = Client::new(client.global);
    let profile = reader.ask_quietly(Call::to(agent_verbs::PROFILE, [agent])).await;
    reader.close().await;
    let before = profile?
        .documents
        .into_iter()
        .find(|document| document.name == name)
        .map(|document| document.markdown)
        .unwrap_or_default();
    let mut draft = tempfile::Builder::new()
        .prefix(&format!("{name}-"))
        .suffix(".md")
        .tempfile()
        .cannot("make a file in", &env::temp_dir())?
        .into_temp_path();
    fs::write(&draft, &before).cannot("write", &draft)?;
    let editor = ["VISUAL", "EDITOR"]
        .iter()
        .find_map(|name| env::var(name).ok().filter(|editor| !editor.is_empty()))
        .unwrap_or("vi".into());
    // As with git, the variable may hold arguments, so a shell runs it.
    let status = Command::new("sh")
        .args(["-c", &format!("{editor} \"$1\""), "sh"])
        .arg(&draft)
        .status()
        .cannot("run", editor.as_ref())?;
    let after = fs::read(&draft).cannot("read", &draft)?;
    if after == before.as_bytes() && status.success() {
        output::note("Nothing was changed.");
        return Ok(());
    }
    let stored = if status.success() {
        store(client, agent, name, after.clone()).await
    } else {
        Err(Code::Conflict
            .because(format!("the editor `{editor}` failed ({status})"))
            .fix("name another in EDITOR")
            .into())
    };
    if stored.is_err() && after != before.as_bytes() {
        draft.disable_cleanup(true);
        output::note(&format!("Your text is kept in {}.", draft.display()));
    }
    stored
}

async fn store(client: &Client<'_>, agent: &str, document: &str, markdown: Vec<u8>) -> Outcome {
    let name = document_name(document)?;
    let profile: Profile = client
        .ask(Call::to(agent_verbs::SET_PROFILE_DOCUMENT, [agent, name]).body(MARKDOWN, markdown))
        .await?;
    let done =
        if profile.documents.iter().any(|document| document.name == name) { "Wrote" } else { "Deleted" };
    output::note(&format!("{done} {name} of {agent}. It takes effect when the agent next connects."));
    Ok(())
}

fn print(Profile { documents }: &Profile, only: Option<&str>) {
    let shown: Vec<_> =
        documents.iter().filter(|document| only.is_none_or(|name| document.name == name)).collect();
    if shown.is_empty() {
        output::note("There is no such document yet. Write one with `modhost profile edit AGENT RULES`.");
    }
    for document in shown {
        if only.is_none() {
            output::print(paint(DIM, format_args!("<!-- {} -->", document.name)));
        }
        output::print(output::plain(document.markdown.trim_end()));
    }
}
