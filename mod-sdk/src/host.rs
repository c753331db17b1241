use std::{
    fmt,
    future::Future,
    path::Path,
    sync::{Arc, OnceLock},
};

use modhost_protocol::{messages::Welcome, peer::Peer};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{Result, Secrets, Settings, handler::without_panics, services::Deltas, values::Notices};

/// The mod's line to its host. It is cheap to clone; take it as a handler's parameter.
///
/// ```
/// # use mod_sdk::{testing::TestHost, *};
/// use mod_sdk::{Host, Result};
///
/// async fn greet(host: Host) -> Result<String> {
///     let greeting: String = host.settings().get("greeting").await?;
///     Ok(format!("{greeting} from {}", host.id()))
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let host = TestHost::builder().setting("greeting", "Hello").start(Mod::new().get("/", greet)).await?;
/// assert_eq!(host.get("/").await?.json::<String>()?, "Hello from test");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Host(pub(crate) Arc<Link>);

pub(crate) struct Link {
    pub peer: Peer,
    pub welcome: Welcome,
    pub notices: Notices,
    pub deltas: Deltas,
    pub previous_data_version: OnceLock<u32>,
    tasks: TaskTracker,
    ending: CancellationToken,
}

impl Host {
    pub(crate) fn new(peer: Peer, welcome: Welcome) -> Self {
        Self(Arc::new(Link {
            peer,
            welcome,
            notices: Notices::default(),
            deltas: Deltas::default(),
            previous_data_version: OnceLock::new(),
            tasks: TaskTracker::new(),
            ending: CancellationToken::new(),
        }))
    }

    /// The mod's id.
    pub fn id(&self) -> &str {
        &self.0.welcome.id
    }

    /// The `version` in the manifest.
    pub fn version(&self) -> Option<&str> {
        self.0.welcome.version.as_deref()
    }

    /// A folder of the mod's own, which outlives restarts and upgrades.
    ///
    /// Unless the manifest says `exclusive`, two instances may use it at once.
    pub fn data_dir(&self) -> &Path {
        Path::new(&self.0.welcome.data_dir)
    }

    /// Where callers reach the mod's routes, without a final slash.
    pub fn base_url(&self) -> &str {
        &self.0.welcome.base_url
    }

    /// The mod's own origin, without a final slash, if it has `permissions.site`.
    pub fn site_url(&self) -> Option<&str> {
        self.0.welcome.site_url.as_deref()
    }

    /// The `dataVersion` that wrote the data, when this start must migrate it.
    ///
    /// Migrate in the function given to [`Mod::with_state`](crate::Mod::with_state). No other instance runs
    /// meanwhile, and if that function fails, the data and values are put back.
    pub fn previous_data_version(&self) -> Option<u32> {
        self.0.previous_data_version.get().copied()
    }

    /// The mod's settings.
    pub fn settings(&self) -> Settings {
        Settings(self.clone())
    }

    /// The mod's secrets.
    pub fn secrets(&self) -> Secrets {
        Secrets(self.clone())
    }

    /// Runs `task` in the background until it ends or the mod deactivates. An error or a panic is logged.
    pub fn spawn(&self, task: impl Future<Output = Result<()>> + Send + 'static) {
        let ending = self.0.ending.clone();
        self.0.tasks.spawn(async move {
            if let Some(Err(error)) = ending.run_until_cancelled(without_panics(task)).await {
                tracing::error!("a background task failed: {error}");
            }
        });
    }

    /// Drops every background task, and returns once they are gone.
    pub(crate) async fn end_tasks(&self) {
        self.0.ending.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").field("id", &self.id()).finish_non_exhaustive()
    }
}
