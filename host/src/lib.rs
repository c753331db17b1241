//! A plugin host that runs each mod as a supervised child process. A mod can crash, hang or be upgraded, and its
//! callers do not notice.
//!
//! This is the library behind the `modhost` command, for applications that embed a host. To write a mod, see the
//! `modhost-sdk` crate.
//!
//! ```no_run
//! use modhost::{Config, Host};
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     modhost::init();
//!     let host = Host::builder(Config::load("plugins")?).served_at("http://127.0.0.1:3000/plugins").start().await?;
//!
//!     let found = host.call_tool("notes", "find", serde_json::json!({"text": "milk"})).await?;
//!     println!("{}", found.as_json());
//!
//!     let app = axum::Router::new().nest("/plugins", host.router());
//!     axum::serve(tokio::net::TcpListener::bind("127.0.0.1:3000").await?, app).await?;
//!     host.shutdown().await;
//!     Ok(())
//! }
//! ```
//!
//! # Cargo features
//!
//! All are on by default. With `default-features = false`, this is a whole plugin host on SQLite.
//!
//! | Feature | Adds |
//! |---|---|
//! | `cli` | The `modhost` command, with `console` and `set-up` |
//! | `console` | The web console |
//! | `keyring` | The master key in the desktop's Secret Service |
//! | `mcp` | Agents with their grants, skills and hooks, the `/mcp` endpoints, and MCP servers as mods |
//! | `models` | The `models` service |
//! | `postgres` | PostgreSQL as the store, and so fleets |
//! | `set-up` | Exporting and applying a whole set-up, with `mcp` and `models` |

#![warn(missing_docs)]

mod application;
mod assembly;

pub use modhost_common::{
    config::{Config, Limits, MasterKeySource},
    error::{Error, Rejection},
    release::overrides::Sandbox,
};
pub use modhost_engine::{
    operations::{
        status::{PolicySource, PolicyValue},
        values::SecretInfo,
    },
    supervisor::State,
};
pub use modhost_protocol::{
    Caller, CallerKind, User,
    points::{All, Chain, First, Point},
    services::ServiceError,
};
pub use modhost_sandbox::process::keeper::init;
pub use modhost_services::{
    application::{Service, ServiceCall},
    scheduler::{Prompt, Prompts},
};

pub use self::application::{
    AsUser, Change, Host, HostBuilder, ModStatus, Outcome, Package, Rollback, Setting, ToolResult,
};

/// The `modhost` binary's `main`. It is not part of the library's API.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub fn command_line_main() -> std::process::ExitCode {
    modhost_cli::main(assembly::services)
}

/// What an application needs to add a way to reach models, with [`HostBuilder::model_adapter`].
#[cfg(feature = "models")]
pub mod model {
    pub use modhost_protocol::services::{
        Artifact, Delta, Effort, Generation, Incomplete, ModelError, ModelMessage, ModelRequest, ModelTool,
        ModelToolCall, Role, Usage,
    };
    pub use modhost_services::models::{ModelAdapter, ModelExchange, ModelFuture};
}
