//! What can be typed.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

use super::project::Scope;

/// A debugging memory for coding agents. One text of a command may be `-`, for standard input.
#[derive(Parser)]
#[command(name = "memory", bin_name = "modhost exec memory", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Print the answer as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Request(Box<Request>),
    /// Take in Burr's playbooks and signals
    Import {
        /// [default: ~/.burr/memory]
        #[arg(value_name = "DIR")]
        folder: Option<PathBuf>,
    },
    /// Add the skill, the hooks and a config to a project
    Init {
        /// [default: the top of the git project, or else the working folder]
        #[arg(value_name = "DIR")]
        folder: Option<PathBuf>,
        #[command(flatten)]
        options: Setup,
    },
    /// Add the skill and the hooks for all your projects
    Global {
        #[command(flatten)]
        options: Setup,
    },
    /// Answer a coding agent's hook, read from standard input
    Hook {
        agent: Agent,
        /// Names the installation, so that a call which several of them see counts once
        #[arg(long, value_name = "NAME")]
        via: Option<String>,
    },
}

/// The commands that are one request to the mod.
#[derive(Subcommand)]
pub enum Request {
    /// Find what is known about an error
    Search {
        #[arg(required = true)]
        query: Vec<String>,
        /// The most results to show
        #[arg(long)]
        limit: Option<u32>,
        /// Count the search in the hit rate, and what it finds as being in use
        #[arg(long)]
        as_agent: bool,
        #[command(flatten)]
        scope: Scope,
    },
    /// Keep a failure that has no fix yet
    Capture {
        error: String,
        /// The command that failed
        #[arg(long)]
        command: Option<String>,
        /// What was being done
        #[arg(long, allow_hyphen_values = true)]
        context: Option<String>,
        #[command(flatten)]
        scope: Scope,
    },
    /// Keep a fix, with the evidence that it worked
    Resolve {
        error: String,
        /// Why it failed
        #[arg(long, allow_hyphen_values = true)]
        cause: String,
        /// What mended it
        #[arg(long, allow_hyphen_values = true)]
        fix: String,
        #[command(flatten)]
        evidence: Evidence,
        #[command(flatten)]
        scope: Scope,
    },
    /// Lift a project's playbook to all projects
    Promote { id: String },
    /// Say whether a memory helped
    Feedback { id: String, verdict: Verdict },
    /// Begin a run, and show the memories that bear on it
    Start {
        task: Option<String>,
        /// The run's name
        #[arg(long)]
        run: Option<String>,
        #[command(flatten)]
        scope: Scope,
    },
    /// Ask the loop guard before a tool call; exits with 1 if it blocks
    Check {
        #[command(flatten)]
        call: Call,
    },
    /// Tell the loop guard how a tool call ended
    Record {
        outcome: Outcome,
        /// What the call printed
        #[arg(long, allow_hyphen_values = true)]
        output: Option<String>,
        #[command(flatten)]
        call: Call,
    },
    /// End a run, and learn from it if it is verified
    Finish {
        /// The run's name
        #[arg(long)]
        run: Option<String>,
        /// Why the run's failure happened
        #[arg(long, allow_hyphen_values = true)]
        cause: Option<String>,
        /// What mended it
        #[arg(long, allow_hyphen_values = true)]
        fix: Option<String>,
        #[command(flatten)]
        evidence: Evidence,
        /// A rule of this repository; may be repeated
        #[arg(long)]
        rule: Vec<String>,
        /// A way of using a tool that worked; may be repeated
        #[arg(long)]
        strategy: Vec<String>,
        /// Something not to try again; may be repeated
        #[arg(long)]
        avoid: Vec<String>,
    },
    /// Mark unused memories as stale, archive old ones, and drop old ledgers
    Prune {
        /// Only say what would change
        #[arg(long)]
        dry_run: bool,
    },
    /// Read the Markdown files again, and rebuild the search index
    Reindex,
    /// Show usage, the hit rate and invalid records
    Audit {
        /// How far to look back
        #[arg(long, default_value_t = 30)]
        days: u32,
    },
}

#[derive(Args)]
pub struct Call {
    /// The tool's name
    #[arg(value_name = "TOOL")]
    pub name: String,
    /// Its arguments as JSON; other text is taken as a shell command
    #[arg(default_value = "{}")]
    pub arguments: String,
    /// The run's name
    #[arg(long)]
    pub run: Option<String>,
    #[command(flatten)]
    pub scope: Scope,
}

#[derive(Args)]
pub struct Evidence {
    /// What shows that it works now, such as a test's output
    #[arg(long, allow_hyphen_values = true)]
    pub verification: Option<String>,
    /// The command that showed it
    #[arg(long, value_name = "COMMAND")]
    pub verified_by: Option<String>,
    /// That command's exit code
    #[arg(long, allow_negative_numbers = true)]
    pub exit_code: Option<i32>,
}

#[derive(Args)]
pub struct Setup {
    /// Only these agents [default: all]
    #[arg(long = "agent", value_name = "AGENT", value_delimiter = ',')]
    pub agents: Vec<Agent>,
    /// Take out what was added
    #[arg(long)]
    pub undo: bool,
    /// Only say what would change
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Agent {
    Claude,
    Codex,
    Opencode,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Verdict {
    Helped,
    Unhelpful,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Outcome {
    Ok,
    Failed,
}

impl Agent {
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Opencode => "opencode",
        }
    }
}
