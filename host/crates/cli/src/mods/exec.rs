//! `modhost exec`: replaces this process with a mod's command line, which runs with the user's own rights.

use std::{env, ffi::OsString, os::unix::process::CommandExt, path::Path, process::Command};

use modhost_common::{
    error::{Code, IoContext},
    net::web,
};
use modhost_engine::operations::status::{CommandLine, verbs as status_verbs};
use modhost_sandbox::program;

use crate::{
    Outcome,
    args::Global,
    client::{Call, Client},
};

/// Returns only if it fails.
pub async fn run(global: &Global, words: Vec<OsString>) -> Outcome {
    // The program is always the one in this machine's root: a remote host has no say in what runs here.
    let local = Global { root: global.root.clone(), host: None, ..*global };
    let client = Client::new(&local);
    let prepared = prepare(&client, global.host.as_deref(), words).await;
    // Release the root's lock, which the program may need.
    client.close().await;
    let mut command = prepared?;
    let error = command.exec();
    Err(Code::StartFailed.because(program::explain(Path::new(command.get_program()), &error)).into())
}

async fn prepare(client: &Client<'_>, remote: Option<&str>, words: Vec<OsString>) -> Outcome<Command> {
    let mut words = words.into_iter();
    let id = words.next().unwrap_or_default().to_string_lossy().into_owned();
    let mut asked = client.ask_quietly(Call::to(status_verbs::COMMAND_LINE, [&id])).await;
    if let (Err(refusal), Some(_)) = (&mut asked, remote)
        && refusal.error.code == Code::ModNotFound.name_and_status().0
    {
        refusal.error.hint = Some(
            "its command line runs on this machine, so install it here too; it need not be enabled".into(),
        );
    }
    let CommandLine { words: own, folder, programs } = asked?;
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
    for name in ["MOD_URL", "MOD_BEARER", "MODHOST_HOST", modhost_protocol::SOCKET_VARIABLE] {
        command.env_remove(name);
    }
    if let Some(url) = remote.map(|url| url.trim_end_matches('/')) {
        web::for_url(url).map_err(|error| error.during("cannot reach the host"))?;
        command.env("MODHOST_HOST", url).env("MOD_URL", format!("{url}/api/mods/{id}"));
        command.envs(env::var("MODHOST_TOKEN").iter().map(|token| ("MOD_BEARER", token.trim())));
    } else if let Some((url, token)) = client.host_address().await? {
        command.env("MOD_URL", format!("{url}/api/mods/{id}")).env("MOD_BEARER", token);
    }
    Ok(command)
}
