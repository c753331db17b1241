//! The command line, run as `modhost exec memory …`: a client of the mod's routes, with the user's own rights.

mod args;
mod client;
mod hook;
mod import;
mod project;
mod remote;
mod report;
mod requests;
mod setup;
mod terminal;
mod text;

use std::{
    env,
    fmt::Display,
    io::{self, IsTerminal},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, Result, anyhow};
use args::{Arguments, Command};
use clap::Parser;
use sha2::{Digest, Sha256};

pub fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        // An agent reads exit code 2 from a hook as a block.
        Err(why) if why.use_stderr() && is_called_by_an_agent() => return ExitCode::SUCCESS,
        Err(why) => why.exit(),
    };
    run(arguments).unwrap_or_else(|why| {
        terminal::note(&format!("error: {why:#}"));
        ExitCode::FAILURE
    })
}

fn run(Arguments { command, json }: Arguments) -> Result<ExitCode> {
    match command {
        Command::Request(request) => return requests::run(request, json),
        Command::Import { folder } => import::run(folder, json)?,
        Command::Init { folder, options } => setup::init(folder, &options, json)?,
        Command::Global { options } => setup::global(&options, json)?,
        Command::Hook { agent, via } => hook::run(agent, via),
    }
    Ok(ExitCode::SUCCESS)
}

fn is_called_by_an_agent() -> bool {
    env::args_os().nth(1).is_some_and(|word| word == "hook") && !io::stdin().is_terminal()
}

fn fault(cause: impl Display, fix: impl Display) -> anyhow::Error {
    anyhow!("{cause}\n  fix: {fix}")
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn mod_id() -> String {
    variable("MOD_ID").unwrap_or_else(|| "memory".into())
}

fn home() -> Result<PathBuf> {
    env::home_dir().context("there is no home folder: set HOME")
}

/// The XDG specification has a relative path ignored.
fn xdg_folder(name: &str, default: &str) -> Result<PathBuf> {
    let named = variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
    named.map_or_else(|| Ok(home()?.join(default)), Ok)
}

/// Not the mod's data folder: what is kept here is written back into the user's own settings.
fn state_folder() -> Result<PathBuf> {
    Ok(xdg_folder("XDG_STATE_HOME", ".local/state")?.join("modhost-memory"))
}

fn digest(bytes: impl AsRef<[u8]>) -> String {
    Sha256::digest(bytes).iter().take(8).map(|byte| format!("{byte:02x}")).collect()
}
