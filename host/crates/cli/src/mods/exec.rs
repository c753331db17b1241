//! `modhost exec`: replaces this process with a mod's command line, which runs with the user's own rights.

use std::{env, ffi::OsString, os::unix::process::CommandExt, path::Path, process::Command};

use modhost_common::error::{Code, IoContext};
use modhost_engine::operations::status::{CommandLine, verbs as status_verbs};
use modhost_sandbox::program;

use crate::{
    Outcome,
    client::{Call, Client},
    usage_error,
};

/// Returns only if it fails.
pub async fn run(client: Client<'_>, words: Vec<OsString>) -> Outcome {
    let prepared = prepare(&client, words).await;
    // Release the root's lock, which the program may need.
    client.close().await;
    let mut command = prepared?;
    let error = command.exec();
    Err(Code::StartFailed.because(program::explain(Path::new(command.get_program()), &error)).into())
}

async fn prepare(client: &Client<'_>, words: Vec<OsString>) -> Outcome<Command> {
    if client.global.host.is_some() {
        usage_error("exec runs a file of the mod's, so it needs the root and not --host");
    }
    let mut words = words.into_iter();
    let id = words.next().unwrap_or_default().to_string_lossy().into_owned();
    let CommandLine { words: own, folder, programs } =
        client.ask_quietly(Call::to(status_verbs::COMMAND_LINE, [&id])).await?;
    let folder = Path::new(&folder);
    let mut search_path = programs.map(|first| OsString::from(first + ":")).unwrap_or_default();
    search_path.push(program::search_path());
    let (name, first_arguments) =
        own.split_first().ok_or_else(|| Code::InvalidPackage.because("its `cli` is empty"))?;
    let found = program::find(name, folder, &search_path).map_err(|why| Code::StartFailed.because(why))?;

    let mut command = Command::new(found);
    let root = client.global.root()?;
    command
        .args(first_arguments)
        .args(words)
        .env("PATH", search_path)
        .env("MOD_ID", &id)
        .env("MOD_DIR", folder);
    command.env("MODHOST_ROOT", std::path::absolute(&root).cannot("resolve", &root)?);
    command.env("MODHOST_BIN", env::current_exe().cannot("find", Path::new("modhost"))?);
    for name in ["MOD_URL", "MOD_BEARER", modhost_protocol::SOCKET_VARIABLE] {
        command.env_remove(name);
    }
    if let Some((url, token)) = client.host_address().await? {
        command.env("MOD_URL", format!("{url}/api/mods/{id}")).env("MOD_BEARER", token);
    }
    Ok(command)
}
