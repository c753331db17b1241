//! The command line's grammar and its help.

mod agents;
pub mod completions;

use std::{ffi::OsString, net::SocketAddr, path::PathBuf, sync::Arc};

use clap::{Args, Parser, Subcommand};
use jiff::{Span, Timestamp, ZonedDateTime, civil::DateTime, tz::TimeZone};
use modhost_common::config::Config;
use modhost_engine::{
    context::HostContext,
    engine::{Assemble, HostService},
};

pub use self::agents::{
    AgentVerb, AuditArgs, ConnectArgs, ForAgents, GrantArgs, ImportArgs, LoginArgs, ProfileVerb, SkillVerb,
};
use crate::author::{scaffold::Language, values::Given};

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

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The host's folder [default: MODHOST_ROOT, else ~/.local/share/modhost]
    #[arg(long, global = true, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// Operate the host at this URL, with the token in MODHOST_TOKEN
    #[arg(long, global = true, value_name = "URL")]
    pub host: Option<String>,
    /// Print JSON, as the operator API returns it
    #[arg(long, global = true)]
    pub json: bool,
    /// Builds the services of this build. `main` sets it.
    #[arg(skip = no_services as Assemble)]
    pub assemble: Assemble,
}

fn no_services(_: &HostContext) -> Vec<Arc<dyn HostService>> {
    Vec::new()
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
    /// List the tools of the enabled mods
    #[command(after_help = examples(&["modhost tools --json   # with their schemas"]))]
    Tools,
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
    },
    /// Run a mod's command line, unconfined and with your own rights, as any program that you start
    #[command(after_help = examples(&["modhost exec memory search 'cannot find module'", "modhost exec memory --help"]))]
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

#[derive(Subcommand)]
pub enum Authoring {
    /// Write a new mod, with a route, a tool, a setting, a panel and tests
    #[command(after_help = examples(&["modhost new weather", "modhost new weather --lang node"]))]
    New {
        /// Its folder, whose name becomes its id
        name: PathBuf,
        /// Its language
        #[arg(long, value_enum, default_value_t = Language::Rust)]
        lang: Language,
    },
    /// Run a mod in a scratch host, and swap in a new build on every save
    #[command(after_help = examples(&["modhost dev .", "modhost dev . --attach", "modhost dev . --root /tmp/kept   # keeps its data and values"]))]
    Dev {
        /// The folder that holds mod.json
        #[arg(default_value = ".")]
        dir: PathBuf,
        /// Address and port
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = Config::parse_listen)]
        listen: SocketAddr,
        /// Wait for you to start the mod, such as under a debugger, with no deadlines
        #[arg(long)]
        attach: bool,
        #[command(flatten)]
        values: GivenValues,
    },
    /// Hold a mod in any language to the protocol
    #[command(after_help = examples(&["modhost check .", "modhost check weather-1.0.0.zip --json --secret apiKey=WEATHER_KEY"]))]
    Check {
        /// Its folder, or its archive
        #[arg(default_value = ".")]
        path: PathBuf,
        #[command(flatten)]
        values: GivenValues,
    },
    /// Build a mod for release, and make a ZIP file of it
    #[command(after_help = examples(&["modhost pack .", "modhost pack . --output dist/weather.zip --sign"]))]
    Pack {
        /// The folder that holds mod.json
        #[arg(default_value = ".")]
        dir: PathBuf,
        /// The file to write [default: ID-VERSION.zip, .brxt or .mcpb]
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Sign it with this minisign key [default: ~/.minisign/minisign.key]; a password is asked for or piped in
        #[arg(long, value_name = "KEY")]
        sign: Option<Option<PathBuf>>,
    },
    /// Print the JSON Schema of mod.json, for editors
    #[command(after_help = examples(&["modhost schema > mod.schema.json"]))]
    Schema,
}

#[derive(Args)]
pub struct GivenValues {
    /// Give the mod a setting
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
    setting: Vec<(String, String)>,
    /// Give the mod a secret, from the variable with this name
    #[arg(long, value_name = "KEY=VARIABLE", value_parser = parse_pair)]
    secret: Vec<(String, String)>,
}

impl From<GivenValues> for Given {
    fn from(GivenValues { setting, secret }: GivenValues) -> Self {
        Self { settings: setting, secrets: secret }
    }
}

#[derive(Args)]
pub struct OneMod {
    /// The mod's id
    pub id: String,
}

#[derive(Args, Default)]
pub struct InstallArgs {
    /// A folder, an archive, its https:// URL, or `git+URL[#TAG]`
    pub source: String,
    /// Enable it too
    #[arg(long)]
    pub enable: bool,
    /// With no tag named, take the highest even if it is a pre-release
    #[arg(long)]
    pub pre: bool,
    /// First run the manifest's `build`, or Cargo
    #[arg(long)]
    pub build: bool,
    /// Refuse the archive unless it has this checksum
    #[arg(long, value_name = "HEX")]
    pub sha256: Option<String>,
    /// Take its unset values from the variables that it gets them in
    #[arg(long)]
    pub from_env: bool,
    /// Accept an upgrade that may do more than the installed release
    #[arg(long)]
    pub allow_new_permissions: bool,
}

#[derive(Subcommand)]
pub enum Lifecycle {
    /// Install a mod, an MCP bundle or a Biorouter extension, or upgrade the one with the same id
    #[command(after_help = examples(&[
        "modhost install ./notes --build --enable",
        "modhost install https://example.com/files.mcpb --sha256 9f86d0…",
        "modhost install git+https://example.com/notes.git#v1.2.0",
    ]))]
    Install(InstallArgs),
    /// List the mods whose git source has a higher release
    #[command(after_help = examples(&["modhost outdated"]))]
    Outdated {
        /// Count pre-releases too
        #[arg(long)]
        pre: bool,
    },
    /// Upgrade mods that came from git to their highest releases
    #[command(after_help = examples(&["modhost update", "modhost update notes"]))]
    Update {
        /// The mod's id [default: all that are outdated]
        id: Option<String>,
        /// Take pre-releases too
        #[arg(long)]
        pre: bool,
        /// Accept releases that may do more than the installed ones
        #[arg(long)]
        allow_new_permissions: bool,
    },
    /// Start a mod, now and whenever the host starts
    #[command(after_help = examples(&["modhost enable notes"]))]
    Enable(OneMod),
    /// Let a mod's calls finish, and stop it
    #[command(after_help = examples(&["modhost disable notes"]))]
    Disable(OneMod),
    /// Replace a mod's processes without failing a call
    #[command(after_help = examples(&["modhost restart notes"]))]
    Restart(OneMod),
    /// Return to the release that ran before
    #[command(after_help = examples(&["modhost rollback notes"]))]
    Rollback {
        /// The mod's id
        id: String,
        /// Across a dataVersion, put back its data, settings and secrets from before the upgrade
        #[arg(long)]
        restore_data: bool,
        /// Accept an earlier release that may do more than the installed one
        #[arg(long)]
        allow_new_permissions: bool,
    },
    /// Remove a mod, and keep its settings, secrets and data
    #[command(after_help = examples(&["modhost uninstall notes --purge"]))]
    Uninstall {
        /// The mod's id
        id: String,
        /// Delete its settings, secrets, data and logs too
        #[arg(long)]
        purge: bool,
    },
    /// Take up new, changed and removed folders in the root's mods/
    #[command(after_help = examples(&["cp -r notes ~/.local/share/modhost/mods/ && modhost reload"]))]
    Reload {
        /// Accept changed drop-ins that may do more than before
        #[arg(long)]
        allow_new_permissions: bool,
    },
}

#[derive(Subcommand)]
pub enum Inspect {
    /// List the mods and their states
    #[command(after_help = examples(&["modhost list --json | jq -r '.mods[].id'"]))]
    List,
    /// Show a mod's state, permissions, routes and tools
    #[command(after_help = examples(&["modhost show notes"]))]
    Show(OneMod),
    /// Print the OpenAPI document of a mod's routes
    #[command(after_help = examples(&["modhost openapi notes > notes.json"]))]
    Openapi(OneMod),
    /// Print a mod's log
    #[command(after_help = examples(&["modhost logs notes --follow", "modhost logs notes --since 10m"]))]
    Logs {
        /// The mod's id
        id: String,
        /// Go on printing lines as they are written
        #[arg(long, short)]
        follow: bool,
        /// Only lines since a while ago (90s, 10m, 2h, 1d) or a time (2026-01-31T09:00)
        #[arg(long, value_name = "WHEN", value_parser = parse_since)]
        since: Option<Timestamp>,
        /// Only the last N lines [default: 200 on a terminal, else all]
        #[arg(long, short = 'n', value_name = "N")]
        lines: Option<usize>,
    },
    /// Show why a mod crashed, newest first
    #[command(after_help = examples(&["modhost crashes notes"]))]
    Crashes(OneMod),
    /// Print changes of state as they happen
    #[command(after_help = examples(&["modhost events --json"]))]
    Events,
    /// Check the root, the store, the master key, the sandbox and the mods
    #[command(after_help = examples(&["modhost doctor"]))]
    Doctor,
}

#[derive(Args)]
pub struct OneValue {
    /// The mod's id
    pub id: String,
    /// The value's key
    pub key: String,
}

#[derive(Subcommand)]
pub enum Settings {
    /// Print a setting, or its default
    #[command(after_help = examples(&["modhost settings get notes maxLength"]))]
    Get(OneValue),
    /// Change a setting
    #[command(after_help = examples(&["modhost settings set notes maxLength 280", r#"modhost settings set sync folders '["a", "b"]'"#]))]
    Set {
        #[command(flatten)]
        at: OneValue,
        /// Text for a key that is declared a string; else JSON, or else text
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
    /// Return a setting to its default
    #[command(after_help = examples(&["modhost settings unset notes maxLength"]))]
    Unset(OneValue),
    /// List a mod's settings
    #[command(after_help = examples(&["modhost settings list notes"]))]
    List(OneMod),
}

#[derive(Subcommand)]
pub enum Secrets {
    /// Set a secret, from standard input or a prompt
    #[command(after_help = examples(&["modhost secrets set notes shareKey", "modhost secrets set notes shareKey < key.txt"]))]
    Set {
        #[command(flatten)]
        at: OneValue,
        /// Taken only to be refused: the parser's own error would print the secret
        #[arg(hide = true)]
        mistaken: Vec<String>,
    },
    /// Delete a secret
    #[command(after_help = examples(&["modhost secrets clear notes shareKey"]))]
    Clear(OneValue),
    /// List a mod's secrets, without their values
    #[command(after_help = examples(&["modhost secrets list notes"]))]
    List(OneMod),
    /// Encrypt every secret under a new master key
    #[command(after_help = examples(&[
        "modhost secrets rotate-key",
        "MODHOST_NEW_MASTER_KEY=$new modhost secrets rotate-key   # when the key is in MODHOST_MASTER_KEY",
    ]))]
    RotateKey,
}

pub fn examples(lines: &[&str]) -> String {
    let heading = anstyle::Style::new().bold().underline();
    format!("{heading}Examples:{heading:#}\n  {}", lines.join("\n  "))
}

fn parse_pair(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .map(|(key, value)| (key.into(), value.into()))
        .ok_or_else(|| "there is no `=` in it".into())
}

pub fn parse_since(text: &str) -> Result<Timestamp, String> {
    let ago = || Some(ZonedDateTime::now().checked_sub(text.parse::<Span>().ok()?.abs()).ok()?.timestamp());
    let local =
        || Some(text.parse::<DateTime>().ok()?.to_zoned_datetime(TimeZone::system()).ok()?.timestamp());
    let since = text.parse().ok().or_else(ago).or_else(local);
    since.ok_or_else(|| "write a while, such as 10m, or a time, such as 2026-01-31T09:00".into())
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

    #[test]
    fn since_is_a_while_or_a_time() {
        assert_eq!(parse_since("2026-01-31T09:00:00Z").unwrap().as_second(), 1_769_850_000);
        assert!(parse_since("2026-01-31").unwrap() < parse_since("2026-01-31 09:00").unwrap());
        assert!(parse_since("1d").unwrap() < parse_since("10m").unwrap());
        assert!(parse_since("soon").is_err());
    }
}
