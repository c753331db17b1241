//! `modhost serve`: a host on its listeners, until it is told to stop.

mod listeners;
mod systemd;

use std::{
    io::IsTerminal,
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::{Duration, Instant},
};

use modhost_common::{
    config::{Config, LogFormat},
    error::{Code, Error, Result},
};
use modhost_console::sessions::console_link;
use modhost_engine::{
    audit,
    audit::About,
    context::HostContext,
    engine::{Engine, HostService},
    host::{RunningHost, StartOptions, claim},
    http::Server,
    operations::reload,
    operators::Operator,
};
use modhost_sandbox::process;
use tokio::time::timeout;

use self::listeners::Listeners;
pub use self::systemd::Inheritance;
use crate::{
    Outcome,
    args::Global,
    log_to_stderr,
    terminal::{json_log, log_level, output, signals::Signals},
};

/// Before the mods are told to stop, requests that were accepted get this long to reach them.
const LAST_REQUESTS: Duration = Duration::from_secs(5);
/// Once the mods have stopped, answers get at least this long to reach slow clients.
const LAST_ANSWERS: Duration = Duration::from_secs(2);

pub async fn run(
    global: &Global,
    listen: Option<SocketAddr>,
    Inheritance { sockets, notifier }: Inheritance,
) -> Outcome {
    let mut config = configure_with_log(global)?;
    config.listen = listen.unwrap_or(config.listen);
    let mut signals = Signals::listen()?;
    let hangups = Signals::hangup()?;
    notifier.feed_watchdog();
    let served = tokio::select! {
        served = Served::start(config, sockets?, global.assemble) => served?,
        () = signals.next() => return Ok(()),
    };
    if global.json {
        output::json(&serde_json::json!({"url": served.url, "pid": std::process::id()}).to_string());
    }
    tracing::info!(
        "listening on {}, with the root {}",
        served.url,
        served.host.engine().root().path().display()
    );
    if let Some(url) = &served.public_url {
        tracing::info!("serving public routes on {url}");
    }
    log_level::follow(served.host.engine().context().config.clone());
    tokio::spawn(reload_at(hangups, served.host.engine().clone()));
    notifier.notify("READY=1");
    // The link signs a browser in, so it must not go to a file or a journal, where others could read it.
    if std::io::stderr().is_terminal() && !json_log::is_installed() {
        match console_link(served.host.engine(), Operator::ROOT).await {
            Ok(link) => output::note(&format!("The console, by a link that works once: {}", link.url)),
            Err(error) => tracing::warn!("there is no link to the console: {error}"),
        }
    }
    signals.next().await;
    notifier.notify("STOPPING=1");
    tracing::info!("shutting down");
    served.stop(&mut signals).await
}

async fn reload_at(mut hangups: Signals, engine: Engine) {
    while engine.closing().run_until_cancelled(hangups.next()).await.is_some() {
        let began = Instant::now();
        let outcome = reload::reload(&engine, false).await;
        let code = outcome.as_ref().map_or_else(Error::code, |_| audit::OK);
        engine.audit().record_change("reload", About::default(), code, began.elapsed()).await;
        match outcome {
            Ok(report) => crate::mods::reload::log(&report),
            Err(error) => tracing::error!("{error}"),
        }
    }
}

/// The log is set up even if the configuration is invalid, so that this is reported in the format asked for.
fn configure_with_log(global: &Global) -> Result<Config> {
    let root = global.root()?;
    let loaded = Config::load(&root);
    let (format, level) = match &loaded {
        Ok(config) => (config.serving.log_format, config.log_level),
        Err(_) => (LogFormat::load_alone(&root), tracing::Level::INFO),
    };
    match format {
        LogFormat::Text => log_to_stderr(level),
        LogFormat::Json => json_log::install(level),
    }
    loaded
}

pub struct Served {
    pub host: RunningHost,
    pub url: String,
    public_url: Option<String>,
    server: Server,
}

impl Served {
    pub async fn start(
        mut config: Config,
        inherited: Vec<(String, TcpListener)>,
        assemble: impl FnOnce(&HostContext) -> Vec<Arc<dyn HostService>>,
    ) -> Result<Self> {
        process::raise_descriptor_limit();
        // Lock the root before binding, so that a second host reports the first one and not a busy port.
        let claimed = claim(&config.root).await?;
        let listeners = Listeners::open(&config, inherited)?;
        config.listen = listeners.address();
        if config.database_url.is_some() && config.peer_url.is_none() && config.listen.ip().is_unspecified() {
            tracing::warn!("hosts on other machines cannot forward calls to this one; set `peer_url`");
        }
        let announcement = listeners.announcement();
        let url = announcement.url.clone();
        let public_url = announcement.public_listener_url.clone();
        let options = StartOptions { announcement: Some(announcement), authenticator: None };
        let host = RunningHost::start(claimed, config, options, assemble).await?;
        let server = Server::new(host.http_app(), host.http_app().router());
        listeners.hand_to(&server);
        Ok(Self { host, url, public_url, server })
    }

    /// Shuts down in order. A second signal stops the host at once, and kills the mods.
    pub async fn stop(self, signals: &mut Signals) -> Outcome {
        self.host.withdraw();
        let answered = self.server.stop_accepting();
        let orderly = async {
            let (began, limit) = (Instant::now(), self.host.engine().limits().shutdown_time_limit());
            _ = timeout(LAST_REQUESTS, answered).await;
            self.host.shut_down().await;
            _ = timeout(limit.saturating_sub(began.elapsed()).max(LAST_ANSWERS), self.server.close()).await;
        };
        tokio::select! {
            () = orderly => Ok(()),
            () = signals.next() => Err(Code::Internal.because("stopped at once by a second signal; the mods were killed").into()),
        }
    }
}
