//! The commands for the services that mods use.

use clap::{Args, Subcommand};
use jiff::Timestamp;

use super::{OneMod, examples, parse_since};

#[derive(Subcommand)]
pub enum ForServices {
    /// List the services, and the mods that may use each
    #[command(after_help = examples(&["modhost services"]))]
    Services,
    /// See, run and pause mods' scheduled jobs
    #[command(subcommand)]
    Jobs(JobVerb),
    /// Connect models for mods to use, and see what they spend
    #[command(subcommand)]
    Models(ModelVerb),
    /// See and pause the hooks that mods have around agents' tool calls
    #[command(subcommand)]
    Hooks(HookVerb),
    /// Emit an event to the mods that subscribe to it
    #[command(after_help = examples(&[r#"modhost emit order.paid '{"order": 7}' --id order-7-paid"#]))]
    Emit {
        /// The event's name
        name: String,
        /// Its payload; `-` reads it from standard input
        #[arg(value_name = "JSON", default_value = "null", allow_negative_numbers = true)]
        payload: String,
        /// With an id, emitting it again does nothing
        #[arg(long)]
        id: Option<String>,
    },
    /// See, retry and discard the events that mods have yet to take
    #[command(subcommand)]
    Deliveries(DeliveryVerb),
    /// See and delete the conversations that mods can read
    #[command(subcommand)]
    Conversations(ConversationVerb),
    /// Show or set the name and time zone that mods are told are yours
    #[command(after_help = examples(&["modhost operator --name 'Night shift' --timezone Europe/Lisbon"]))]
    Operator {
        /// What mods call you; empty for the default
        #[arg(long)]
        name: Option<String>,
        /// An IANA name, which cron jobs and daily budgets follow; empty for this machine's
        #[arg(long, value_name = "ZONE")]
        timezone: Option<String>,
    },
}

#[derive(Args)]
pub struct OneJob {
    /// The mod's id
    pub id: String,
    /// The job's id
    pub job: String,
}

#[derive(Subcommand)]
pub enum JobVerb {
    /// List the jobs, with their next and last runs
    #[command(after_help = examples(&["modhost jobs list", "modhost jobs list digest"]))]
    List {
        /// The mod's id [default: all]
        id: Option<String>,
    },
    /// Show a job's runs, newest first
    #[command(after_help = examples(&["modhost jobs runs digest digest"]))]
    Runs(OneJob),
    /// Queue a run now, even of a paused job
    #[command(after_help = examples(&["modhost jobs run digest digest"]))]
    Run(OneJob),
    /// Keep a job from beginning new runs, whatever its mod does
    #[command(after_help = examples(&["modhost jobs pause digest digest"]))]
    Pause(OneJob),
    /// End a job's pause
    #[command(after_help = examples(&["modhost jobs resume digest digest"]))]
    Resume(OneJob),
    /// Delete a job with its runs; its mod may set it again
    #[command(after_help = examples(&["modhost jobs remove digest digest"]))]
    Remove(OneJob),
    /// List the prompts that wait for the embedding application
    #[command(after_help = examples(&["modhost jobs prompts"]))]
    Prompts,
    /// End a prompt's wait, as the application would
    #[command(after_help = examples(&["modhost jobs acknowledge 5f0c… --error 'no agent runs here'"]))]
    Acknowledge {
        /// The prompt's id
        prompt: String,
        /// Fail it, for this reason
        #[arg(long, value_name = "REASON")]
        error: Option<String>,
    },
}

#[derive(Subcommand)]
pub enum ModelVerb {
    /// List the connections
    #[command(after_help = examples(&["modhost models list"]))]
    List,
    /// Add a connection, or change what you name of one
    #[command(after_help = examples(&[
        "modhost models set local --adapter openai-chat --url http://127.0.0.1:11434/v1 --model qwen3",
        "modhost models set claude --adapter anthropic --model claude-sonnet-4-5 --key < key.txt",
    ]))]
    Set(ConnectionArgs),
    /// Ask a connection's model for one word
    #[command(after_help = examples(&["modhost models test local"]))]
    Test {
        /// The connection's name
        name: String,
        /// One of its models [default: the first]
        model: Option<String>,
    },
    /// Remove a connection with its key
    #[command(after_help = examples(&["modhost models remove local"]))]
    Remove {
        /// The connection's name
        name: String,
    },
    /// Show the tokens that each mod has used, and its budget
    #[command(after_help = examples(&["modhost models usage --days 30"]))]
    Usage {
        /// Today and the days before it
        #[arg(long, default_value_t = 7)]
        days: u32,
    },
    /// Limit the tokens that a mod may use in a day
    #[command(after_help = examples(&["modhost models budget digest 200000", "modhost models budget digest --none"]))]
    Budget {
        /// The mod's id
        id: String,
        /// Input and output together
        #[arg(required_unless_present = "none")]
        tokens: Option<u64>,
        /// Remove its budget
        #[arg(long, conflicts_with = "tokens")]
        none: bool,
    },
}

#[derive(Args)]
pub struct ConnectionArgs {
    /// The connection's name
    pub name: String,
    /// openai-chat (also for Ollama, vLLM and llama.cpp), openai-responses or anthropic
    #[arg(long)]
    pub adapter: Option<String>,
    /// The API's base [default: the provider's own]
    #[arg(long)]
    pub url: Option<String>,
    /// A model that mods may use; the first is the default
    #[arg(long)]
    pub model: Vec<String>,
    /// Take its key from standard input, or ask for it
    #[arg(long)]
    pub key: bool,
    /// Remove its key
    #[arg(long, conflicts_with = "key")]
    pub no_key: bool,
    /// The size of its models' context; 0 removes it
    #[arg(long, value_name = "TOKENS")]
    pub context: Option<u64>,
    /// Give it the requests that name no connection
    #[arg(long)]
    pub default: bool,
}

#[derive(Subcommand)]
pub enum HookVerb {
    /// List the hooks, with what they have answered since the host started
    #[command(after_help = examples(&["modhost hooks list"]))]
    List,
    /// Let agents' calls go by a mod's hooks
    #[command(after_help = examples(&["modhost hooks pause guard"]))]
    Pause(OneMod),
    /// Put a mod's hooks back in force
    #[command(after_help = examples(&["modhost hooks resume guard"]))]
    Resume(OneMod),
}

#[derive(Args)]
pub struct SomeEvents {
    /// The mod's id
    pub id: String,
    /// An event's id [default: all of the mod's]
    pub event: Option<String>,
}

#[derive(Subcommand)]
pub enum DeliveryVerb {
    /// List the events that wait or have failed, oldest first
    #[command(after_help = examples(&["modhost deliveries list --failed"]))]
    List {
        /// The mod's id [default: all]
        id: Option<String>,
        /// Only those that have used up their attempts
        #[arg(long)]
        failed: bool,
    },
    /// List the enabled mods' subscriptions
    #[command(after_help = examples(&["modhost deliveries subscribers"]))]
    Subscribers,
    /// Try events again now, from their first attempt
    #[command(after_help = examples(&["modhost deliveries retry receipts"]))]
    Retry(SomeEvents),
    /// Drop events, so that the mod never gets them
    #[command(after_help = examples(&["modhost deliveries discard receipts order-7-paid"]))]
    Discard(SomeEvents),
}

#[derive(Args)]
pub struct OneConversation {
    /// The agent's id
    pub agent: String,
    /// The session's id
    pub session: String,
}

#[derive(Subcommand)]
pub enum ConversationVerb {
    /// List the conversations, the latest to begin first
    #[command(after_help = examples(&["modhost conversations list --agent claude --since 24h"]))]
    List {
        /// Only this agent's
        #[arg(long)]
        agent: Option<String>,
        /// Only those with a message in this while, or from this time on
        #[arg(long, value_name = "WHEN", value_parser = parse_since)]
        since: Option<Timestamp>,
    },
    /// Print a conversation
    #[command(after_help = examples(&["modhost conversations show claude 2027-01-31"]))]
    Show(OneConversation),
    /// Delete a conversation
    #[command(after_help = examples(&["modhost conversations remove claude 2027-01-31"]))]
    Remove(OneConversation),
}
