//! The SDK's services, jobs, events and hooks, against its test host.

mod listeners;
mod models;
mod reading;
mod scheduler;

use mod_sdk::{
    Host, Mod, Result,
    testing::{TestHost, TestHostBuilder},
};

/// The test host, and the mod's line to it, so that a test can ask as a handler would.
async fn connect(builder: TestHostBuilder, app: impl FnOnce(Mod) -> Mod) -> Result<(TestHost, Host)> {
    let (give, given) = tokio::sync::oneshot::channel();
    let giving = Mod::with_state(async move |host| Ok(give.send(host).map_err(|_| "nobody waits")?));
    Ok((builder.start(app(giving)).await?, given.await?))
}

fn code<T>(outcome: Result<T>) -> String {
    outcome.err().and_then(|error| error.code().map(String::from)).unwrap_or_default()
}
