//! Runs a mod in a test, under an in-memory host that speaks the real protocol.
//!
//! ```
//! use mod_sdk::{CallerKind, Host, Mod, Path, Result, testing::TestHost};
//!
//! async fn greet(host: Host, Path(name): Path<String>) -> Result<String> {
//!     let greeting: String = host.settings().get("greeting").await?;
//!     tracing::info!("greeted {name}");
//!     Ok(format!("{greeting}, {name}"))
//! }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
//! let app = Mod::new().get("/greet/{name}", greet);
//! let host = TestHost::builder().setting("greeting", "Hello").start(app).await?;
//!
//! assert_eq!(host.get("/greet/Ada").await?.json::<String>()?, "Hello, Ada");
//! assert_eq!(host.get("/greet/Ada").caller(CallerKind::Anonymous).await?.status(), 401);
//! assert_eq!(host.logs()[0].message, "greeted Ada");
//! host.deactivate().await
//! # }
//! ```
//!
//! The mod runs on a thread of its own, as it would in its process. If the package under test has a `mod.json`, its
//! id, its settings' defaults and its permissions apply.
//!
//! Unlike a real host, this one confines nothing, sets no `env` variables, enforces no deadline, treats every agent
//! as granted, and leaves JSON Schemas to the handlers' own types. It has no clock: a job runs when the test says, and
//! its cron pattern and time zone are not read. Its storage has no quota, and it ignores `Idempotency-Key`.
//! `modhost check` runs a mod under a real one.

mod builder;
mod listeners;
mod reply;
mod request;
mod services;
mod sockets;
mod storage;
mod values;

use std::{
    fmt,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

pub use builder::TestHostBuilder;
use modhost_protocol::{
    RawJson,
    contract::method,
    messages::{ConfigChanged, NoParams, ValueKind},
    peer::Peer,
    points::{Kind, Point},
    registrations::Registrations,
    routes::RouteTable,
};
pub use reply::{OpenReply, Reply};
pub use request::{PendingCall, TestCall};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};
pub use sockets::{Connecting, TestSocket};
use tokio_util::task::AbortOnDropHandle;

use self::{request::Target, values::Memory};
use crate::{CallerKind, Mod, Result, services::ModelRequest};

const LOG_TIMEOUT: Duration = Duration::from_secs(30);

/// A mod that has been activated, and its host. Dropping it ends the mod without deactivating it, as a crash would.
pub struct TestHost {
    link: Arc<Link>,
    memory: Memory,
    _connection: AbortOnDropHandle<()>,
    data: tempfile::TempDir,
}

/// The part of a test host that its calls share.
struct Link {
    peer: Peer,
    registrations: Registrations,
    routes: RouteTable,
    memory: Memory,
}

/// One `tracing` event of the mod's.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LogLine {
    /// Such as `info`.
    pub level: String,
    /// The event's text.
    pub message: String,
    /// Its other fields.
    pub fields: Map<String, Value>,
}

macro_rules! calls_with_json {
    ($($name:ident $method:literal)*) => {$(
        #[doc = concat!("A `", $method, "` request with a JSON body.")]
        pub fn $name(&self, path: &str, body: impl Serialize) -> TestCall {
            self.request($method, path).json(&body)
        }
    )*};
}

impl TestHost {
    /// Activates a mod. It fails as a real start would: for its own error, or for a mistake in its registrations.
    pub async fn start<S: Send + Sync + 'static>(definition: Mod<S>) -> Result<Self> {
        Self::builder().start(definition).await
    }

    /// For a mod that needs settings, secrets, files or services before it starts.
    pub fn builder() -> TestHostBuilder {
        TestHostBuilder::default()
    }

    /// A request to a route, by the operator. The path is below the mod's prefix, and may have a query.
    pub fn request(&self, method: &str, path: &str) -> TestCall {
        TestCall::new(&self.link, Target::Route { method: method.to_ascii_uppercase(), path: path.into() })
    }

    /// A `GET` request.
    pub fn get(&self, path: &str) -> TestCall {
        self.request("GET", path)
    }

    /// A `DELETE` request.
    pub fn delete(&self, path: &str) -> TestCall {
        self.request("DELETE", path)
    }

    calls_with_json!(post "POST" put "PUT" patch "PATCH");

    /// Opens a WebSocket, as the operator unless [`Connecting::caller`] says otherwise. The path may have a query.
    pub fn socket(&self, path: &str) -> Connecting {
        Connecting::new(&self.link, path)
    }

    /// A call to a tool, by the operator. The reply's body is the tool's value.
    pub fn tool(&self, name: &str, arguments: impl Serialize) -> TestCall {
        TestCall::new(&self.link, Target::Tool(name.into())).json(&arguments)
    }

    /// A run of a point, by the application. The reply's body is the mod's output. If the mod passes, it is the input
    /// for a chain, and `null` otherwise. A rejection has the status 422.
    pub fn run<K: Kind, I: Serialize, O>(&self, point: &Point<K, I, O>, input: I) -> TestCall {
        TestCall::new(&self.link, Target::Point(point.name(), K::MODE))
            .json(&input)
            .caller(CallerKind::Application)
    }

    /// Changes a setting, and tells the mod before its next call.
    pub fn set_setting(&self, key: &str, value: impl Serialize) -> Result<()> {
        self.memory.write(ValueKind::Setting, key, Some(RawJson::from_value(&value)?));
        Ok(())
    }

    /// A setting as the mod would get it: its value, else its default, else `null`.
    pub fn setting<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        Ok(self.memory.read(ValueKind::Setting, key).parse()?)
    }

    /// Changes a secret, and tells the mod before its next call.
    pub fn set_secret(&self, key: &str, value: &str) {
        self.memory.write(ValueKind::Secret, key, RawJson::from_value(value).ok());
    }

    /// A secret, such as one that the mod has stored.
    pub fn secret(&self, key: &str) -> Option<String> {
        self.memory.read(ValueKind::Secret, key).parse().ok()
    }

    /// What the mod has committed to its storage under this key.
    pub fn stored<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        Ok(self.memory.storage.lock().get(None, key).map(|stored| stored.value.parse()).transpose()?)
    }

    /// The same, among a user's keys.
    pub fn stored_for<T: DeserializeOwned>(&self, user: &str, key: &str) -> Result<Option<T>> {
        Ok(self.memory.storage.lock().get(Some(user), key).map(|stored| stored.value.parse()).transpose()?)
    }

    /// One of a user's secrets.
    pub fn secret_for(&self, user: &str, key: &str) -> Option<String> {
        self.secret(&values::name_of(Some(user), key))
    }

    /// What the mod has asked of models so far, oldest first.
    pub fn model_requests(&self) -> Vec<ModelRequest> {
        self.memory.services.lock().models.requests.clone()
    }

    /// What the mod has logged so far. All that a handler logs is here once its call has returned.
    pub fn logs(&self) -> Vec<LogLine> {
        self.memory.logs.borrow().clone()
    }

    /// Waits for a line that holds this text, such as one from a background task. It fails after half a minute.
    pub async fn logged(&self, text: &str) -> Result<LogLine> {
        let mut logs = self.memory.logs.subscribe();
        let deadline = Instant::now() + LOG_TIMEOUT;
        loop {
            if let Some(line) = logs.borrow_and_update().iter().find(|line| line.message.contains(text)) {
                return Ok(line.clone());
            }
            // By the real clock, which a test that pauses Tokio's does not move.
            if Instant::now() > deadline {
                let seen: Vec<_> = self.logs().into_iter().map(|line| line.message).collect();
                return Err(format!("the mod has not logged {text:?}, only {seen:?}").into());
            }
            _ = tokio::time::timeout(Duration::from_secs(1), logs.changed()).await;
        }
    }

    /// The mod's data folder, which is removed when this is dropped.
    pub fn data_dir(&self) -> &Path {
        self.data.path()
    }

    /// Stops the mod in order, and fails if its cleanup does. Its settings, logs and data can still be read.
    pub async fn deactivate(&self) -> Result<()> {
        self.link.peer.ask::<RawJson>(method::DEACTIVATE, &NoParams {}).await?;
        Ok(())
    }
}

impl fmt::Debug for TestHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestHost").field("data_dir", &self.data_dir()).finish_non_exhaustive()
    }
}

fn announce(peer: &Peer, kind: ValueKind, key: &str) {
    peer.notify(method::CONFIG_CHANGED, &ConfigChanged { kind, key: key.into() });
}
