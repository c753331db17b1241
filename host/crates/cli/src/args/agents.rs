//! The commands for agents, MCP servers and skills.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use jiff::Timestamp;
use modhost_common::net::web::is_loopback;
use modhost_protocol::manifest::NetworkRule;
use reqwest::Url;

use super::{ForAgent, examples, parse_pair, parse_since};

#[derive(Subcommand)]
pub enum ForAgents {
    /// Add agents, and manage their tokens
    #[command(subcommand)]
    Agents(AgentVerb),
    /// Let an agent use a mod, or some of its tools
    #[command(after_help = examples(&["modhost grant claude github", "modhost grant claude files write_file --ask", "modhost grant group:engineers tracker --pinned"]))]
    Grant {
        #[command(flatten)]
        grant: GrantArgs,
        #[command(flatten)]
        terms: Terms,
    },
    /// Take a mod, or some of its tools, from an agent at once
    #[command(after_help = examples(&["modhost revoke claude github", "modhost revoke claude files write_file"]))]
    Revoke(GrantArgs),
    /// List, allow and deny the calls that wait for a person
    #[command(subcommand)]
    Approvals(crate::agents::approvals::ApprovalVerb),
    /// Speak MCP on standard input and output, as the agent whose token is in MODHOST_TOKEN
    #[command(after_help = examples(&["claude mcp add modhost --env MODHOST_TOKEN=$token -- modhost mcp"]))]
    Mcp {
        /// Offer three tools that find and call all the others
        #[arg(long)]
        menu: bool,
        /// Offer one mod, under its own names
        #[arg(long = "mod", value_name = "ID", conflicts_with = "menu")]
        only: Option<String>,
    },
    /// Install an MCP server as a mod, from its command or its URL
    #[command(after_help = examples(&[
        "modhost connect time --enable -- uvx mcp-server-time",
        "modhost connect files --write ~/notes -- npx -y @modelcontextprotocol/server-filesystem ~/notes",
        "modhost connect tracker https://example.com/mcp && modhost login tracker",
    ]))]
    Connect(ConnectArgs),
    /// Install the MCP servers that Claude Desktop, Claude Code or one of its plugins, Codex, Cursor or VS Code lists in a file
    #[command(after_help = examples(&["modhost import ~/.claude.json --dry-run", "modhost import .vscode/mcp.json --grant claude"]))]
    Import(ImportArgs),
    /// Sign in to a remote MCP server with OAuth
    #[command(after_help = examples(&["modhost login tracker", "modhost login tracker --agent claude", "modhost login tracker --client-id abc --port 8976"]))]
    Login(LoginArgs),
    /// List, store, assign and label skills
    #[command(subcommand)]
    Skills(SkillVerb),
    /// Edit the Markdown that an agent gets as its instructions
    #[command(subcommand)]
    Profile(ProfileVerb),
    /// Show who changed what and who called which tool, oldest first
    #[command(after_help = examples(&["modhost audit --agent claude --since 1h", "modhost audit --failed --json"]))]
    Audit(AuditArgs),
}

#[derive(Subcommand)]
pub enum AgentVerb {
    /// Add an agent with no grants, and print the entry for its client
    #[command(after_help = examples(&["modhost agents add claude"]))]
    Add {
        /// Lowercase letters, digits, `-` and `_`
        name: String,
    },
    /// List the agents and their grants
    #[command(after_help = examples(&["modhost agents list"]))]
    List,
    /// Remove an agent, with its grants and its profile
    #[command(after_help = examples(&["modhost agents remove claude"]))]
    Remove {
        /// The agent's name
        name: String,
    },
    /// Limit the calls that an agent makes in a minute
    #[command(after_help = examples(&["modhost agents limit claude 120", "modhost agents limit group:interns 10 --mod github", "modhost agents limit claude none"]))]
    Limit {
        /// The agent's name, or `group:NAME` for each of a group's members
        name: String,
        /// Calls a minute, or `none`
        #[arg(value_parser = parse_calls)]
        calls: CallsPerMinute,
        /// Count only its calls to this mod
        #[arg(long = "mod", value_name = "ID")]
        mod_id: Option<String>,
    },
    /// Give an agent a new token, and end the old one
    #[command(after_help = examples(&["modhost agents rotate claude"]))]
    Rotate {
        /// The agent's name
        name: String,
    },
}

#[derive(Args)]
pub struct GrantArgs {
    /// The agent's name, or `group:NAME` for a group of the identity provider
    pub agent: String,
    /// The mod's id
    pub id: String,
    /// Its tools [default: the whole mod]
    #[arg(value_name = "TOOL")]
    pub tools: Vec<String>,
}

/// What a flag does not name stays as it is.
#[derive(Args, Default)]
pub struct Terms {
    /// Each call to these tools waits until a person allows it
    #[arg(long)]
    pub ask: bool,
    /// Calls to these tools no longer wait
    #[arg(long, conflicts_with = "ask")]
    pub no_ask: bool,
    /// Withhold the mod's new and changed tools until `modhost tools accept`
    #[arg(long)]
    pub pinned: bool,
    /// No longer withhold them
    #[arg(long, conflicts_with = "pinned")]
    pub no_pinned: bool,
}

/// `None` for no limit.
#[derive(Clone)]
pub struct CallsPerMinute(pub Option<u64>);

#[derive(Args)]
pub struct ConnectArgs {
    /// The id to give it
    pub id: String,
    /// Its Streamable HTTP endpoint
    #[arg(required_unless_present = "command", conflicts_with = "command")]
    pub url: Option<String>,
    /// Let it read a file or a folder
    #[arg(long, value_name = "PATH")]
    pub read: Vec<PathBuf>,
    /// Let it read and write a file or a folder
    #[arg(long, value_name = "PATH")]
    pub write: Vec<PathBuf>,
    /// Let it reach only these hosts; without this, it reaches any other machine
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    pub network: Vec<NetworkRule>,
    /// Give it a variable, which goes into the vault
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_pair)]
    pub env: Vec<(String, String)>,
    /// Run it in this folder, which it may then read
    #[arg(long, value_name = "DIR")]
    pub cwd: Option<PathBuf>,
    /// Send a header to its URL, which goes into the vault
    #[arg(long, value_name = "NAME: VALUE", value_parser = parse_header)]
    pub header: Vec<(String, String)>,
    /// Mark as no secret a variable, a header, `url`, an argument, or the value of this flag
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    pub plain: Vec<String>,
    /// Put into the vault `url`, an argument, or the value of this flag
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    pub secret: Vec<String>,
    /// Let all agents share one process, one data folder and one session
    #[arg(long)]
    pub shared: bool,
    /// Enable it too
    #[arg(long)]
    pub enable: bool,
    /// The command that runs it on standard input and output
    #[arg(last = true)]
    pub command: Vec<String>,
}

#[derive(Args)]
pub struct ImportArgs {
    /// A file with `mcpServers` or `servers`
    pub file: PathBuf,
    /// Only say what would be done
    #[arg(long)]
    pub dry_run: bool,
    /// Grant each server to this agent
    #[arg(long, value_name = "AGENT")]
    pub grant: Vec<String>,
    /// Let each server write the folders, and read the files, that its entry names
    #[arg(long)]
    pub allow_paths: bool,
    /// Let all agents share one process, one data folder and one session of each server
    #[arg(long)]
    pub shared: bool,
    /// Mark as no secret a variable, a header, `url`, an argument, or the value of this flag
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    pub plain: Vec<String>,
    /// Put into the vault `url`, an argument, or the value of this flag
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    pub secret: Vec<String>,
}

#[derive(Args)]
pub struct LoginArgs {
    /// The mod's id
    pub id: String,
    #[command(flatten)]
    pub owner: ForAgent,
    /// Of an application that you registered; its secret, if it has one, goes in MODHOST_CLIENT_SECRET
    #[arg(long, value_name = "ID")]
    pub client_id: Option<String>,
    /// Ask for this scope [default: those that the server names]
    #[arg(long)]
    pub scope: Vec<String>,
    /// The port in the redirect URL, http://127.0.0.1:PORT/callback [default: a free one]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    pub port: u16,
    /// The whole redirect URL that the application has, such as http://localhost:8976/oauth/callback
    #[arg(long, value_name = "URL", conflicts_with = "port", value_parser = parse_redirect)]
    pub redirect: Option<Url>,
}

#[derive(Subcommand)]
pub enum SkillVerb {
    /// List the skills, and which copy of each wins
    #[command(after_help = examples(&["modhost skills list --agent claude"]))]
    List {
        /// As this agent has them [default: the shared ones, and all in the database]
        #[arg(long, value_name = "NAME")]
        agent: Option<String>,
    },
    /// Print a skill's instructions
    #[command(after_help = examples(&["modhost skills show review --agent claude"]))]
    Show {
        /// The skill's id
        id: String,
        /// The copy that this agent gets
        #[arg(long, value_name = "NAME")]
        agent: Option<String>,
    },
    /// Store a skill's text in the database
    #[command(after_help = examples(&["modhost skills import ./review --assign claude"]))]
    Import {
        /// Its folder, or its SKILL.md
        path: PathBuf,
        /// Assign it to this agent
        #[arg(long, value_name = "AGENT")]
        assign: Vec<String>,
        /// Store it without the files beside it
        #[arg(long)]
        text_only: bool,
    },
    /// Remove a skill from the database
    #[command(after_help = examples(&["modhost skills remove review"]))]
    Remove {
        /// The skill's id
        id: String,
    },
    /// Give an agent a skill from the database
    #[command(after_help = examples(&["modhost skills assign claude review"]))]
    Assign(Assignment),
    /// Take a skill from the database away from an agent
    #[command(after_help = examples(&["modhost skills unassign claude review"]))]
    Unassign(Assignment),
    /// Label a skill; only `disabled` hides it
    #[command(after_help = examples(&["modhost skills label review deprecated"]))]
    Label {
        /// The skill's id
        id: String,
        /// Its label
        #[arg(value_parser = ["experimental", "deprecated", "disabled", "none"])]
        label: String,
    },
}

#[derive(Args)]
pub struct Assignment {
    /// The agent's name
    pub agent: String,
    /// The skill's id
    pub id: String,
}

#[derive(Subcommand)]
pub enum ProfileVerb {
    /// Print an agent's documents, or one of them
    #[command(after_help = examples(&["modhost profile show claude"]))]
    Show {
        /// The agent's name
        agent: String,
        /// SOUL, RULES, ORIENTATION, PREFERENCES or TOOLS
        document: Option<String>,
    },
    /// Write a document, from a file or standard input
    #[command(after_help = examples(&["modhost profile set claude RULES rules.md"]))]
    Set {
        #[command(flatten)]
        at: OneDocument,
        /// A Markdown file [default: standard input]
        file: Option<PathBuf>,
    },
    /// Open a document in VISUAL or EDITOR
    #[command(after_help = examples(&["modhost profile edit claude RULES"]))]
    Edit(OneDocument),
    /// Delete a document
    #[command(after_help = examples(&["modhost profile clear claude RULES"]))]
    Clear(OneDocument),
}

#[derive(Args)]
pub struct OneDocument {
    /// The agent's name
    pub agent: String,
    /// SOUL, RULES, ORIENTATION, PREFERENCES or TOOLS
    pub document: String,
}

#[derive(Args)]
pub struct AuditArgs {
    /// Only this agent's calls, and changes to it
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
    /// Only this mod
    #[arg(long = "mod", value_name = "ID")]
    pub mod_id: Option<String>,
    /// Only this action, such as `call` or `secrets.set`
    #[arg(long)]
    pub action: Option<String>,
    /// Only this tool, or this key, skill or document
    #[arg(long, visible_alias = "tool", value_name = "NAME")]
    pub subject: Option<String>,
    /// Only what did not succeed
    #[arg(long)]
    pub failed: bool,
    /// Only since a while ago (90s, 10m, 2h, 1d) or a time (2026-01-31T09:00)
    #[arg(long, value_name = "WHEN", value_parser = parse_since)]
    pub since: Option<Timestamp>,
    /// Only before a while ago, or a time
    #[arg(long, value_name = "WHEN", value_parser = parse_since)]
    pub before: Option<Timestamp>,
    /// Only the last N entries, 10,000 at most [default: 100]
    #[arg(long, short = 'n', value_name = "N")]
    pub limit: Option<u32>,
}

fn parse_redirect(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| url.scheme() == "http" && is_loopback(url));
    url.ok_or_else(|| "write an http:// URL on localhost or 127.0.0.1".into())
}

fn parse_calls(text: &str) -> Result<CallsPerMinute, String> {
    let calls = (text != "none").then(|| text.parse()).transpose();
    calls.map(CallsPerMinute).map_err(|_| "write a whole number, or `none`".into())
}

fn parse_header(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once([':', '=']).ok_or("there is no `:` in it")?;
    Ok((name.trim().into(), value.trim().into()))
}
