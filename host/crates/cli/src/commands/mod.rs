//! The list of commands. Each one's own arguments are beside its code, or in `args` if several modules share them.

pub mod completions;

use std::{ffi::OsString, net::SocketAddr, path::PathBuf};

use clap::{Parser, Subcommand};
use modhost_common::config::Config;

use crate::{
    args::{ForAgents, Global, Inspect, Lifecycle, Secrets, Settings, examples},
    author::commands::Authoring,
};

/// Runs mods as supervised processes that serve HTTP routes, agent tools and UI.
///
/// With a host running on the root, a command returns when its change has taken effect. With none, it edits the
/// root for the next start.
#[derive(Parser)]
#[command(name = "modhost", version, max_term_width = 110, after_help = examples(&[
    "modhost new weather && modhost dev weather",
    "modhost install ./notes --build --enable",
    "modhost serve",
]))]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the host until SIGTERM or Ctrl-C
    #[command(after_help = examples(&["modhost serve --listen 127.0.0.1:8080"]))]
    Serve {
        /// Address and port; port 0 picks one [default: 127.0.0.1:7420]
        #[arg(long, value_name = "ADDR", value_parser = Config::parse_listen)]
        listen: Option<SocketAddr>,
    },
    /// Print a one-time link that signs a browser in to the console
    #[command(after_help = examples(&["modhost console", r#"xdg-open "$(modhost console)""#]))]
    Console {
        /// Sign every browser out instead
        #[arg(long)]
        sign_out: bool,
    },
    /// Run the host as a service of your own account
    #[command(subcommand)]
    Service(crate::host::service::ServiceVerb),
    /// Give operators tokens of their own, each with a role
    #[command(subcommand)]
    Tokens(crate::host::tokens::TokenVerb),
    #[command(flatten)]
    Authoring(Authoring),
    #[command(flatten)]
    Lifecycle(Lifecycle),
    #[command(flatten)]
    Inspect(Inspect),
    /// Read and change a mod's settings
    #[command(subcommand)]
    Settings(Settings),
    /// Give a mod secrets, and rotate the key that encrypts them
    #[command(subcommand)]
    Secrets(Secrets),
    /// Override a mod's permissions, limits and timeouts
    #[command(subcommand)]
    Policy(crate::mods::policy::PolicyVerb),
    /// Write the store, configuration, skills, releases and mods' data to one file, without the master key
    #[command(after_help = examples(&["modhost backup /mnt/backups/modhost.tar.gz", "modhost backup --host https://mods.example.com today.tar.gz"]))]
    Backup {
        /// The file to write; one that is there is replaced once the new one is whole
        file: PathBuf,
    },
    /// Put a backup into an empty root, or into the empty PostgreSQL database that the root names
    #[command(after_help = examples(&["modhost restore --root /srv/modhost today.tar.gz", "MODHOST_DATABASE_URL=postgres://modhost@db/modhost modhost restore today.tar.gz"]))]
    Restore {
        /// A file that `modhost backup` wrote
        file: PathBuf,
    },
    /// List the tools of the enabled mods, or review those that have changed
    #[command(after_help = examples(&["modhost tools --json   # with their schemas"]))]
    Tools {
        #[command(subcommand)]
        verb: Option<crate::mods::tools::ToolVerb>,
    },
    /// Call a tool
    #[command(after_help = examples(&[r#"modhost call notes find '{"text": "milk"}'"#, "modhost call notes find - < arguments.json"]))]
    Call {
        /// The mod's id
        id: String,
        /// The tool's name
        tool: String,
        /// Its arguments, as a JSON object; `-` reads them from standard input
        #[arg(value_name = "JSON", default_value = "{}")]
        arguments: String,
        #[command(flatten)]
        caller: crate::args::AsUser,
    },
    /// Run a mod's command line, unconfined and with your own rights, as any program that you start
    #[command(after_help = examples(&["modhost exec memory search 'cannot find module'", "modhost --host https://mods.example.com exec memory init"]))]
    Exec {
        /// The mod's id, and then its own arguments
        #[arg(value_name = "ID", required = true, trailing_var_arg = true)]
        words: Vec<OsString>,
    },
    #[command(flatten)]
    ForAgents(ForAgents),
    #[command(flatten)]
    ForServices(crate::services::ForServices),
    #[command(flatten)]
    SetUp(crate::set_up::SetUpVerb),
    /// Print the script with which a shell completes commands and flags
    #[command(after_help = examples(&[
        "modhost completions bash > ~/.local/share/bash-completion/completions/modhost",
        "modhost completions zsh > ~/.zfunc/_modhost   # a folder in fpath",
        "modhost completions fish > ~/.config/fish/completions/modhost.fish",
    ]))]
    Completions { shell: clap_complete::Shell },
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_command_has_an_example() {
        fn check(command: &clap::Command) {
            assert!(
                command.has_subcommands() || command.get_after_help().is_some(),
                "{}",
                command.get_name()
            );
            command.get_subcommands().for_each(check);
        }
        Cli::command().debug_assert();
        check(&Cli::command());
    }
}
