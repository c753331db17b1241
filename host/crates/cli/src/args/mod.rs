//! The arguments that several modules share, with their help.

mod agents;
mod user;

use std::{path::PathBuf, sync::Arc};

use clap::{Args, Subcommand};
use jiff::{Span, Timestamp, ZonedDateTime, civil::DateTime, tz::TimeZone};
use modhost_engine::{
    context::HostContext,
    engine::{Assemble, HostService},
    operations::values::verbs::Whose,
};

pub use self::agents::{
    AgentVerb, AuditArgs, ConnectArgs, ForAgents, GrantArgs, ImportArgs, LoginArgs, ProfileVerb, SkillVerb,
    Terms,
};
pub use self::user::{AsUser, claim_value};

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
    /// Stay until an upgrade has passed its probation, and exit with 1 if it fails
    #[arg(long)]
    pub wait: bool,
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
    /// Run a mod on another host of the fleet, and take its data folder along
    #[command(after_help = examples(&["modhost move notes web-2", "modhost move notes web-2 --from today.tar.gz   # its host is lost"]))]
    Move {
        /// The mod's id
        id: String,
        /// The host's name, as `modhost list` shows it
        #[arg(value_name = "HOST")]
        to: String,
        /// Its own host is lost: take its data folder from this backup
        #[arg(long, value_name = "BACKUP")]
        from: Option<PathBuf>,
        /// Its own host is lost: run it on what HOST has in its data folder, which may be nothing
        #[arg(long, conflicts_with = "from")]
        as_is: bool,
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
    /// Take up a changed modhost.toml, and new, changed and removed folders in the root's mods/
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
    #[command(flatten)]
    pub owner: ForAgent,
}

#[derive(Args)]
pub struct ForAgent {
    /// This agent's own, which its instance of the mod gets in place of the mod's
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
}

impl ForAgent {
    pub fn query(&self) -> Whose {
        Whose { agent: self.agent.clone() }
    }

    /// To follow the name of a value in a sentence.
    pub fn suffix(&self) -> String {
        self.agent.as_ref().map(|agent| format!(" for {agent}")).unwrap_or_default()
    }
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
    List {
        /// The mod's id
        id: String,
        #[command(flatten)]
        owner: ForAgent,
    },
}

#[derive(Subcommand)]
pub enum Secrets {
    /// Set a secret, from standard input or a prompt
    #[command(after_help = examples(&["modhost secrets set notes shareKey", "modhost secrets set github GITHUB_TOKEN --agent claude < token.txt"]))]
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

pub fn parse_pair(text: &str) -> Result<(String, String), String> {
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
    use super::*;

    #[test]
    fn since_is_a_while_or_a_time() {
        assert_eq!(parse_since("2026-01-31T09:00:00Z").unwrap().as_second(), 1_769_850_000);
        assert!(parse_since("2026-01-31").unwrap() < parse_since("2026-01-31 09:00").unwrap());
        assert!(parse_since("1d").unwrap() < parse_since("10m").unwrap());
        assert!(parse_since("soon").is_err());
    }
}
