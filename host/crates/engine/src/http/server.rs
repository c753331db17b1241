//! Accepts connections, ends those whose clients are too slow, and drains the rest at shutdown.
//!
//! Each listener has one task, which alone holds the list of its connections.

use std::{
    collections::HashMap,
    io,
    net::{IpAddr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::Router;
use modhost_common::net::tls::Identity;
use modhost_sandbox::process;
use tokio::{
    net::{TcpListener, TcpStream},
    task,
    task::{AbortHandle, JoinError, JoinSet},
    time::{Instant, MissedTickBehavior, interval, sleep, sleep_until},
};
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use super::{
    App, HttpApp, client,
    connection::ListenerContext,
    pace::{Pace, Phase},
    public::Public,
};

/// The idle timeout, as a multiple of `limits.client_ms`. A proxy should be the one to close an idle connection, and
/// most do within 90 s.
const IDLE_FACTOR: u32 = 4;
const LONGEST_SWEEP: Duration = Duration::from_secs(1);
/// Takes the place of `limits.client_ms` while a listener has no room, so that silent connections make way.
const WHEN_FULL: Duration = Duration::from_millis(500);
const DRAINING_SWEEP: Duration = Duration::from_millis(5);
/// At shutdown, a connection that was used this lately may have its next request on the way.
const DRAINING_IDLE: Duration = Duration::from_millis(200);
const DRAINING_HEAD: Duration = Duration::from_secs(2);
/// Once the mods have stopped, a connection gets this long to write what it has.
const LAST_ANSWERS: Duration = Duration::from_secs(2);
const AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(50);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    /// All that the host serves.
    Main,
    /// Mods' public routes alone.
    Public,
}

pub struct Server {
    app: App,
    router: Router,
    public: Arc<Public>,
    connections: Arc<AtomicUsize>,
    stop: CancellationToken,
    closing: CancellationToken,
    /// The listeners that may still have a request to answer.
    answering: TaskTracker,
    listeners: TaskTracker,
}

struct Connections {
    context: Arc<ListenerContext>,
    tasks: JoinSet<()>,
    open: HashMap<task::Id, Open>,
    /// How many of them were sockets that the host holds, at the last sweep.
    held: usize,
    by_client: HashMap<IpAddr, usize>,
    on_all_listeners: Arc<AtomicUsize>,
    /// How many this process may have open.
    descriptors: usize,
}

struct Open {
    task: AbortHandle,
    pace: Arc<Pace>,
    seen: Phase,
    since: Instant,
    /// At shutdown, when it last had a reason to stay open.
    wanted_at: Instant,
    /// On the public listener, the client whose connection limit it counts against.
    client: Option<IpAddr>,
}

impl Server {
    /// `router` must include the app's own routes, and may add others.
    pub fn new(HttpApp(app): HttpApp, router: Router) -> Self {
        Self {
            app,
            router,
            public: Arc::default(),
            connections: Arc::default(),
            stop: CancellationToken::new(),
            closing: CancellationToken::new(),
            answering: TaskTracker::new(),
            listeners: TaskTracker::new(),
        }
    }

    pub fn listen(&self, listener: TcpListener, audience: Audience, tls: Option<Arc<Identity>>) {
        let public = (audience == Audience::Public).then(|| Arc::clone(&self.public));
        let app = App::clone(&self.app);
        let router = self.router.clone();
        let context = Arc::new(ListenerContext { app, router, public, tls, is_draining: false.into() });
        let mut connections = Connections {
            context,
            tasks: JoinSet::new(),
            open: HashMap::new(),
            held: 0,
            by_client: HashMap::new(),
            on_all_listeners: Arc::clone(&self.connections),
            descriptors: process::descriptor_limit(),
        };
        let (stop, closing) = (self.stop.clone(), self.closing.clone());
        let answering = self.answering.token();
        self.listeners.spawn(async move {
            stop.run_until_cancelled(connections.accept_from(listener)).await;
            connections.drain(answering, closing).await;
        });
    }

    /// Stops accepting at once. It resolves when every request that was accepted has the head of its answer.
    pub fn stop_accepting(&self) -> impl Future<Output = ()> {
        self.stop.cancel();
        self.answering.close();
        self.listeners.close();
        self.answering.wait()
    }

    /// Closes each connection once it has nothing left to write, and resolves when the last has closed.
    pub async fn close(&self) {
        self.closing.cancel();
        self.listeners.wait().await;
    }
}

impl Connections {
    async fn accept_from(&mut self, listener: TcpListener) {
        let mut next_sweep = Instant::now();
        let mut warned_at = None::<Instant>;
        loop {
            let has_room = self.has_room();
            tokio::select! {
                accepted = listener.accept(), if has_room => match accepted {
                    Ok((stream, peer)) => self.admit(stream, peer),
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    // For example, the host is out of descriptors. The connection stays queued, so retrying at once
                    // would spin.
                    Err(error) => {
                        if warned_at.is_none_or(|last| last.elapsed() > BETWEEN_WARNINGS) {
                            tracing::warn!("connections wait, because none can be accepted: {error}");
                            warned_at = Some(Instant::now());
                        }
                        sleep(AFTER_FAILED_ACCEPT).await;
                        while let Some(ended) = self.tasks.try_join_next_with_id() {
                            self.forget(ended);
                        }
                    }
                },
                Some(ended) = self.tasks.join_next_with_id() => self.forget(ended),
                () = sleep_until(next_sweep), if !self.open.is_empty() || !has_room => {
                    let limits = self.context.app.engine.limits();
                    let patience = limits.client_time_limit().min(if has_room { Duration::MAX } else { WHEN_FULL });
                    self.sweep(patience, patience * IDLE_FACTOR);
                    next_sweep = Instant::now() + (patience / 4).clamp(DRAINING_SWEEP, LONGEST_SWEEP);
                }
            }
        }
    }

    /// Connections leave a quarter of the file descriptors to the mods, and public ones another to the main listener.
    fn has_room(&self) -> bool {
        let quarter = self.descriptors / 4;
        let own_share = if self.context.public.is_some() { 2 * quarter } else { 3 * quarter };
        self.open.len()
            < own_share.min(self.context.app.engine.limits().connections.saturating_add(self.held))
            && self.on_all_listeners.load(Relaxed) < 3 * quarter
    }

    async fn drain(mut self, answering: TaskTrackerToken, closing: CancellationToken) {
        self.context.is_draining.store(true, Relaxed);
        self.end_finished(false);
        let mut answering = Some(answering);
        let mut sweeps = interval(DRAINING_SWEEP);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while !self.open.is_empty() {
            tokio::select! {
                Some(ended) = self.tasks.join_next_with_id() => self.forget(ended),
                _ = sweeps.tick() => {
                    self.sweep(DRAINING_HEAD, DRAINING_IDLE);
                    self.end_finished(closing.is_cancelled());
                    let is_answered = |open: &Open| open.seen == Phase::Streaming;
                    answering.take_if(|_| self.open.values().all(is_answered));
                }
            }
        }
    }

    fn end_finished(&mut self, is_closing: bool) {
        let now = Instant::now();
        for open in self.open.values_mut() {
            if !is_closing || open.pace.is_blocked() {
                open.wanted_at = now;
            } else if now - open.wanted_at >= LAST_ANSWERS {
                open.task.abort();
            }
        }
    }

    fn admit(&mut self, stream: TcpStream, peer: SocketAddr) {
        let peer = peer.ip().to_canonical();
        let client =
            self.context.public.as_ref().and_then(|_| client::at(&self.context.app.engine.config(), peer));
        if let Some(client) = client {
            let count = self.by_client.entry(client).or_default();
            if *count >= self.context.app.engine.limits().public_connections {
                return;
            }
            *count += 1;
        }
        let pace = Arc::<Pace>::default();
        let seen = pace.phase();
        let since = Instant::now();
        let task = self.tasks.spawn(Arc::clone(&self.context).serve(stream, peer, Arc::clone(&pace)));
        self.on_all_listeners.fetch_add(1, Relaxed);
        self.open.insert(task.id(), Open { task, pace, seen, since, wanted_at: since, client });
    }

    fn forget(&mut self, ended: Result<(task::Id, ()), JoinError>) {
        let id = ended.map_or_else(|error| error.id(), |(id, ())| id);
        self.on_all_listeners.fetch_sub(1, Relaxed);
        if let Some(client) = self.open.remove(&id).and_then(|open| open.client)
            && let Some(count) = self.by_client.remove(&client).filter(|count| *count > 1)
        {
            self.by_client.insert(client, count - 1);
        }
    }

    /// Ends each connection that has been found waiting for its client, in one phase, for too long.
    fn sweep(&mut self, for_head: Duration, when_idle: Duration) {
        let now = Instant::now();
        self.held = self.open.values().filter(|open| open.pace.is_held()).count();
        for open in self.open.values_mut() {
            let phase = open.pace.phase();
            if phase != open.seen {
                open.seen = phase;
                open.since = now;
            }
            let limit = match phase {
                Phase::Head { .. } => for_head,
                Phase::Idle { .. } => when_idle,
                Phase::Answering | Phase::Streaming => continue,
            };
            if now - open.since >= limit {
                open.task.abort();
            }
        }
    }
}
