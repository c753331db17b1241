//! The `modhost` command line. Except for `serve` and the commands for mod authors, each command is a client of the
//! operator API.

mod agents;
mod args;
mod author;
mod client;
mod commands;
mod host;
mod mods;
mod serve;
mod services;
mod set_up;
mod terminal;

use std::{env, fmt, io::IsTerminal, path::PathBuf, process::ExitCode};

use clap::{CommandFactory, Parser, error::ErrorKind};
use modhost_agents::catalog::verbs as agent_verbs;
use modhost_common::error::{Code, ErrorBody, Result};
use modhost_engine::engine::Assemble;
use tracing::{Level, field::Field};
use tracing_subscriber::{
    field::MakeExt,
    fmt::format::{Writer, debug_fn},
    layer::SubscriberExt,
};

use self::{
    agents::{approvals, bridge, login, profile, servers, skills},
    args::{ForAgents, Global, Terms},
    client::Client,
    commands::completions,
    host::{audit, backup, console, service, tokens},
    mods::{exec, inspect, lifecycle, policy, tools, values},
    serve::Inheritance,
    terminal::{json_log, output},
};
use crate::commands::{Cli, Command};

/// An error from this process or from the API.
type Outcome<T = ()> = Result<T, ErrorBody>;

/// Runs the command in this process's arguments.
pub fn main(assemble: Assemble) -> ExitCode {
    let Cli { global, command } = Cli::parse();
    let global = Global { assemble, ..global };
    let inheritance = if matches!(command, Command::Serve { .. }) {
        // SAFETY: this is the start of `main`, before the runtime has made its threads and descriptors.
        unsafe { Inheritance::take() }
    } else {
        Inheritance::none()
    };
    let mut runtime = match command {
        Command::Serve { .. } | Command::Service(_) | Command::Authoring(_) if global.host.is_some() => {
            usage_error("--host names a running host, and this command uses none")
        }
        Command::Serve { .. } | Command::Authoring(_) => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let outcome = match runtime.enable_all().build() {
        Ok(runtime) => {
            let outcome = runtime.block_on(run(&global, command, inheritance));
            // Do not wait for the remaining tasks: none matters, and a read of standard input may never end.
            runtime.shutdown_background();
            outcome
        }
        Err(error) => Err(Code::Internal.because(format!("cannot start: {error}")).into()),
    };
    if json_log::is_installed() {
        json_log::finish(outcome.as_ref().err());
        return outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    outcome.map_or_else(|error| output::report(&error, global.json), |()| ExitCode::SUCCESS)
}

async fn run(global: &Global, command: Command, inheritance: Inheritance) -> Outcome {
    let client = Client::new(global);
    let outcome = match command {
        Command::Serve { listen } => serve::run(global, listen, inheritance).await,
        Command::Console { sign_out } => console::run(&client, sign_out).await,
        Command::Service(verb) => service::run(global, verb),
        Command::Tokens(verb) => tokens::run(&client, verb).await,
        Command::Authoring(verb) => author::commands::run(global, verb).await,
        Command::Lifecycle(verb) => lifecycle::run(&client, verb).await,
        Command::Inspect(verb) => inspect::run(&client, verb).await,
        Command::Settings(verb) => values::settings(&client, verb).await,
        Command::Secrets(verb) => values::secrets(&client, verb).await,
        Command::Policy(verb) => policy::run(&client, verb).await,
        Command::Exec { words } => exec::run(global, words).await,
        Command::SetUp(verb) => set_up::run(&client, verb).await,
        Command::Completions { shell } => completions::print(shell),
        Command::Backup { file } => backup::backup(&client, &file).await,
        Command::Restore { file } => backup::restore(global, file).await,
        Command::Tools { verb } => tools::run(&client, verb).await,
        Command::Call { id, tool, arguments, caller } => {
            tools::call(&client, &id, &tool, arguments, caller.user()).await
        }
        Command::ForServices(verb) => services::run(&client, verb).await,
        Command::ForAgents(verb) => match verb {
            ForAgents::Agents(verb) => agents::run(&client, verb).await,
            ForAgents::Grant { grant, terms } => {
                agents::regrant(&client, agent_verbs::GRANT, grant, terms).await
            }
            ForAgents::Revoke(grant) => {
                agents::regrant(&client, agent_verbs::REVOKE, grant, Terms::default()).await
            }
            ForAgents::Approvals(verb) => approvals::run(&client, verb).await,
            ForAgents::Mcp { menu, only } => bridge::run(global, menu, only).await,
            ForAgents::Connect(server) => servers::connect(&client, server).await,
            ForAgents::Import(file) => servers::import(&client, file).await,
            ForAgents::Login(server) => login::run(&client, server).await,
            ForAgents::Skills(verb) => skills::run(&client, verb).await,
            ForAgents::Profile(verb) => profile::run(&client, verb).await,
            ForAgents::Audit(filter) => audit::run(&client, filter).await,
        },
    };
    client.close().await;
    outcome
}

impl Global {
    fn root(&self) -> Result<PathBuf> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let data = || {
            variable("XDG_DATA_HOME")
                .filter(|path| path.is_absolute())
                .or(Some(env::home_dir()?.join(".local/share")))
        };
        let root =
            self.root.clone().or_else(|| variable("MODHOST_ROOT")).or_else(|| Some(data()?.join("modhost")));
        root.ok_or_else(|| {
            Code::InvalidConfig
                .because("there is no home folder to keep the root in")
                .fix("name one with --root")
        })
    }
}

fn usage_error(message: &str) -> ! {
    Cli::command().error(ErrorKind::ArgumentConflict, message).exit()
}

/// Logs only the host's own events, because a dependency's debug lines may hold secrets.
fn log_to_stderr(level: Level) {
    let has_colour = std::io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none();
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .fmt_fields(debug_fn(write_field).delimited(" "))
        .with_ansi(has_colour);
    let filter = terminal::log_level::filter(level);
    _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(filter).with(lines.log_internal_errors(false)),
    );
}

/// Keeps an event on one line, whatever a mod has put into its text.
fn write_field(writer: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    let text = output::one_line(&format!("{value:?}"));
    match field.name() {
        "message" => writer.write_str(&text),
        name => write!(writer, "{name}={text}"),
    }
}
