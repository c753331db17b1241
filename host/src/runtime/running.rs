//! The life of one process tree, from its spawn to the proof that it is gone.

use std::{
    future::pending,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use modhost_protocol::{
    PROTOCOL_VERSION,
    contract::{LifecycleClient, code, method},
    manifest::McpServer,
    messages::{Activate, Welcome},
    peer::CallError,
};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};

use super::{
    Blueprint, Instance, Runtime, Services,
    connection::{Connection, Greeting, Handshake},
    environment, health,
    link::Link,
    mcp::{Era, Remote},
    mcp_start::Channel,
    registrar::Registrar,
    tree::Tree,
};
use crate::{
    process::{
        Ended, Exit,
        logs::{InstanceLog, ModLog},
        program,
    },
    random,
};

/// A process that exits closes its socket a little before its status is known.
const EXIT_AFTER_HANGUP: Duration = Duration::from_millis(250);
/// Many MCP servers do not exit when their input closes, and the protocol has them sent `SIGTERM` then.
const SERVER_EXIT: Duration = Duration::from_millis(500);
const MIB: u64 = 1024 * 1024;

pub struct Running {
    pub instance: Arc<Instance>,
    pub(super) runtime: Arc<Runtime>,
    pub(super) blueprint: Arc<Blueprint>,
    pub(super) tree: Tree,
    token: String,
    pub(super) activation_deadline: Instant,
    pub(super) link: Link,
    /// Of an MCP server, until it is activated.
    channel: Option<Channel>,
    /// The revision that an MCP server is believed to speak, and the one to try if it does not.
    pub(super) era: Option<Era>,
    pub(super) next_era: Option<Era>,
    is_second_try: bool,
}

/// Why an instance can serve no longer.
#[derive(Debug)]
pub enum Cause {
    /// It ended, or closed its socket, by itself.
    Left,
    /// It still answers, so its calls may finish.
    Outgrew(String),
    Misregistered(Vec<String>),
    Broke(String),
}

/// An instance that ended without being asked to.
#[derive(Debug, Default)]
pub struct Crash {
    pub reason: String,
    pub exit: Option<Exit>,
    /// It exited with status 0 of its own accord.
    pub is_success: bool,
    pub last_lines: Vec<String>,
}

/// An instance that was asked to end.
pub struct Stop {
    pub exit: Exit,
    pub problems: Vec<String>,
}

impl Runtime {
    pub async fn spawn(
        self: &Arc<Self>,
        blueprint: Arc<Blueprint>,
        log: Arc<ModLog>,
    ) -> Result<Running, Crash> {
        let log = InstanceLog::new(log);
        let (tree, token, channel) = match self.attachment.clone().filter(|_| blueprint.is_attached) {
            Some(attachment) => (Tree::Attached(Arc::clone(&attachment)), attachment.token.clone(), None),
            None => {
                let launched = self.launch(&blueprint, &log).await;
                launched.map_err(|reason| Crash { reason: log.of_mod.clean(reason), ..Crash::default() })?
            }
        };
        let release = &blueprint.release;
        let worked = self
            .eras
            .lock()
            .get(release.id())
            .filter(|(digest, _)| *digest == release.digest)
            .map(|(_, era)| *era);
        Ok(Running {
            instance: Instance::new(log, channel.as_ref().map(|_| release.id()), self),
            runtime: Arc::clone(self),
            activation_deadline: Instant::now() + blueprint.policy.timeouts.activate,
            era: worked.or(blueprint.era),
            next_era: None,
            is_second_try: false,
            blueprint,
            tree,
            token,
            channel,
            link: Link::default(),
        })
    }

    /// Returns the tree, its token, and for an MCP server the way to it.
    async fn launch(
        &self,
        blueprint: &Arc<Blueprint>,
        log: &Arc<InstanceLog>,
    ) -> Result<(Tree, String, Option<Channel>), String> {
        if let Some(McpServer::Remote { url, headers }) = &blueprint.server {
            let (id, network) = (blueprint.release.id(), &blueprint.policy.permissions.network);
            let remote = Remote::new(id, (url, headers), network, &self.store, &log.of_mod).await?;
            return Ok((Tree::Remote, String::new(), Some(Channel::Remote(Box::new(remote)))));
        }
        let token = random::hex::<24>();
        let prepare = {
            let (blueprint, root, token) = (Arc::clone(blueprint), self.root.clone(), token.clone());
            tokio::task::spawn_blocking(move || environment::prepare(&blueprint, &root, &token))
        };
        let (launch, mut scratch) = prepare.await.map_err(|error| error.to_string())??;
        let spawned = match blueprint.server {
            Some(_) => {
                scratch.stop_listening();
                self.spawner
                    .spawn_piped(&launch, log)
                    .await
                    .map(|(child, pipes)| (child, Some(Channel::Pipes(pipes))))
            }
            None => self.spawner.spawn(&launch, log).await.map(|child| (child, None)),
        };
        let (child, channel) = spawned.map_err(|error| program::explain(&launch.program, &error))?;
        _ = log.pid.set(child.pid);
        Ok((Tree::Owned(Box::new(child), scratch), token, channel))
    }
}

impl Crash {
    /// The reason, and the mod's last words.
    pub fn account(&self) -> String {
        match self.last_lines.as_slice() {
            [] => self.reason.clone(),
            lines => format!("{}\nits last output:\n  {}", self.reason, lines.join("\n  ")),
        }
    }
}

impl Running {
    pub fn pid(&self) -> Option<u32> {
        Some(self.tree.child()?.pid)
    }

    pub fn warden(&self) -> Option<u32> {
        Some(self.tree.child()?.warden)
    }

    pub async fn activate(
        &mut self,
        services: Arc<dyn Services>,
        previous_data_version: Option<u32>,
    ) -> Result<(), Cause> {
        match self.instance.server.clone().zip(self.channel.take()) {
            Some((server, channel)) => self.activate_server(server, channel).await?,
            None => self.activate_mod(services, previous_data_version).await?,
        }
        self.instance.is_active.store(true, Relaxed);
        Ok(())
    }

    /// Whether an MCP server that has failed to activate may yet do so in another revision.
    pub fn has_second_try(&self) -> bool {
        self.next_era.is_some() && !self.is_second_try
    }

    /// Ends this process, and spawns another for that revision.
    pub async fn try_again(self) -> Result<Self, Crash> {
        let (runtime, blueprint, era) =
            (Arc::clone(&self.runtime), Arc::clone(&self.blueprint), self.next_era);
        let log = Arc::clone(&self.instance.log.of_mod);
        self.finish().await;
        Ok(Self { era, is_second_try: true, ..runtime.spawn(blueprint, log).await? })
    }

    /// Takes the connection and its `hello`, then sends `activate`.
    async fn activate_mod(
        &mut self,
        services: Arc<dyn Services>,
        previous_data_version: Option<u32>,
    ) -> Result<(), Cause> {
        let (deadline, limit) =
            (self.activation_deadline, self.blueprint.policy.timeouts.activate.as_millis());
        let late =
            |step: &str| Cause::Broke(format!("it did not {step} within {limit} ms (timeouts.activateMs)"));
        let (registrar, activation) = Registrar::new(&self.instance, &self.blueprint, &self.runtime);
        let (connection, greeted) = self.connection(Arc::clone(&registrar), services);
        let stream = timeout_at(deadline, self.tree.accept())
            .await
            .map_err(|_| late("connect to MOD_SOCKET and say `hello`"))?
            .ok_or(Cause::Left)?
            .map_err(|error| Cause::Broke(format!("its connection could not be accepted: {error}")))?;
        let peer = self.instance.peer.clone();
        self.link = Link::spawn(async move { Ok(peer.run(&stream, &stream, &connection).await) });
        let peer = &self.instance.peer;
        let steps = async {
            match timeout_at(deadline, greeted).await.map_err(|_| late("say `hello`"))? {
                Ok(verdict) => _ = self.instance.features.set(verdict.map_err(Cause::Broke)?),
                // The connection has ended, and tells why.
                Err(_) => pending().await,
            }
            let answer = timeout_at(
                deadline,
                peer.call(method::ACTIVATE, &Activate { previous_data_version }, Some(activation)),
            )
            .await;
            match answer.map_err(|_| late("answer `activate`"))? {
                Ok(registrations) => {
                    registrar.activate(registrations.into()).await.map_err(Cause::Misregistered)
                }
                Err(CallError::NotSent | CallError::Unread | CallError::Lost) => pending().await,
                Err(error) => Err(Cause::Broke(format!("its activation failed: {error}"))),
            }
        };
        tokio::select! {
            biased;
            outcome = steps => outcome,
            cause = self.link.closed(&self.instance.log.of_mod) => Err(cause),
            () = self.tree.ended() => Err(Cause::Left),
        }
    }

    /// Resolves when the instance can serve no longer. Safe to cancel.
    pub async fn failure(&mut self) -> Cause {
        let policy = &self.blueprint.policy;
        let (ping, limit_mb, warden) = (policy.timeouts.ping, policy.memory_mb, self.warden());
        tokio::select! {
            biased;
            cause = self.link.closed(&self.instance.log.of_mod) => cause,
            () = self.tree.ended() => Cause::Left,
            () = health::silence(&self.instance, ping) => {
                Cause::Broke(format!("it was silent for {} ms after a ping (timeouts.pingMs)", ping.as_millis()))
            }
            bytes = self.runtime.memory.excess(warden.zip(limit_mb.map(|mb| mb * MIB))) => Cause::Outgrew(format!(
                "it used {} MiB of memory, past its limit of {} (memoryMb)",
                bytes.div_ceil(MIB),
                limit_mb.unwrap_or_default(),
            )),
        }
    }

    /// Ends the tree of an instance that has failed.
    pub async fn kill(mut self, cause: Cause) -> Crash {
        let exited = matches!(cause, Cause::Left) && self.tree.ends_within(EXIT_AFTER_HANGUP).await;
        let (log, was_active) = (Arc::clone(&self.instance.log), !self.instance.is_activating());
        let Ended { exit, .. } = self.finish().await;
        let reason = match cause {
            Cause::Left if exited && was_active => format!("it {exit}"),
            Cause::Left if exited => format!("it {exit} before it had activated"),
            Cause::Left => "it closed its socket".into(),
            Cause::Misregistered(problems) => {
                log.of_mod.clean(format!("its registrations are invalid:\n  {}", problems.join("\n  ")))
            }
            Cause::Outgrew(reason) | Cause::Broke(reason) => log.of_mod.clean(reason),
        };
        let is_success = exited && was_active && exit.code == Some(0);
        Crash { reason, exit: Some(exit), is_success, last_lines: log.last_lines() }
    }

    /// `deactivate`, then `SIGTERM`, then `SIGKILL`, all within `stopMs`.
    pub async fn stop(mut self) -> Stop {
        let limit = self.blueprint.policy.timeouts.stop;
        let (mut term_at, kill_at) = (Instant::now() + limit * 3 / 4, Instant::now() + limit);
        self.tree.expect_exit().await;
        let (is_server, mut problems) = (self.instance.server.is_some(), Vec::new());
        if is_server {
            (self.link, term_at) = (Link::default(), term_at.min(Instant::now() + SERVER_EXIT));
        } else {
            problems.extend(self.deactivate(term_at).await.err());
        }
        let exits = self.tree.ends_within(term_at - Instant::now()).await;
        if !exits {
            self.tree.terminate().await;
            let obeys = self.tree.ends_within(kill_at - Instant::now()).await;
            let signal = if obeys { "SIGTERM" } else { "SIGKILL" };
            let problem = format!("it did not exit by itself, and was ended with {signal} (timeouts.stopMs)");
            problems.extend((!obeys || !is_server).then_some(problem));
        }
        let Ended { exit, leftovers } = self.finish().await;
        if problems.is_empty() && exits && exit.code != Some(0) && exit != Exit::default() {
            problems.push(format!("it {exit}"));
        }
        problems.extend(
            leftovers.iter().map(|process| format!("it left a process running, which was killed: {process}")),
        );
        Stop { exit, problems }
    }

    /// Closes the socket, as a host that dies does. If the mod then exits within `stopMs`, returns what it left running.
    pub async fn hang_up(mut self) -> Option<Vec<String>> {
        self.tree.expect_exit().await;
        self.link = Link::default();
        let exits = self.tree.ends_within(self.blueprint.policy.timeouts.stop).await;
        exits.then_some(self.finish().await.leftovers)
    }

    /// Ends an instance that is no longer wanted before it has activated.
    pub async fn abandon(mut self) {
        self.tree.terminate().await;
        self.tree.ends_within(self.blueprint.policy.timeouts.stop).await;
        self.finish().await;
    }

    async fn deactivate(&mut self, deadline: Instant) -> Result<(), String> {
        let outcome = match timeout_at(deadline, self.instance.peer.deactivate())
            .await
            .map(|r| r.map_err(CallError::from))
        {
            Ok(Ok(_)) => Ok(()),
            // With no cleanup of its own, it has left nothing undone.
            Ok(Err(CallError::Remote(fault))) if fault.code() == code::METHOD_NOT_FOUND => Ok(()),
            Ok(Err(CallError::NotSent | CallError::Unread | CallError::Lost)) => {
                Err("it ended without answering `deactivate`".into())
            }
            Ok(Err(error)) => {
                Err(self.instance.log.of_mod.clean(format!("its `deactivate` failed: {error}")))
            }
            Err(_) => return Err("it did not answer `deactivate` in time (timeouts.stopMs)".into()),
        };
        // A mod exits when its socket closes, so this ends one that does not exit after answering.
        self.link = Link::default();
        outcome
    }

    async fn finish(self) -> Ended {
        let is_remote = matches!(self.tree, Tree::Remote);
        let ended = self.tree.finish().await;
        if !is_remote {
            self.link.read_to_end().await;
        }
        self.instance.server.iter().for_each(|server| server.note_disconnection());
        ended
    }

    fn connection(
        &mut self,
        registrar: Arc<Registrar>,
        services: Arc<dyn Services>,
    ) -> (Connection, oneshot::Receiver<Greeting>) {
        let (runtime, manifest) = (&self.runtime, &self.blueprint.release.manifest);
        let welcome = Welcome {
            protocol: PROTOCOL_VERSION,
            id: manifest.id.to_string(),
            version: manifest.version.clone(),
            data_dir: runtime.root.data(&manifest.id).to_string_lossy().into(),
            base_url: format!("{}/api/mods/{}", runtime.public_url, manifest.id),
            features: Vec::new(),
            max_message_bytes: Some(runtime.limits.message_bytes),
        };
        let (outcome, greeted) = oneshot::channel();
        let handshake =
            Handshake::Awaited { token: std::mem::take(&mut self.token), welcome, outcome }.into();
        (Connection { registrar, services, handshake }, greeted)
    }
}
