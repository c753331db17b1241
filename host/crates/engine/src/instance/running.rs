//! A spawned instance: activating it, watching it for failure, and ending its process tree.

use std::{
    future::pending,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use modhost_common::net::SiteUrl;
use modhost_common::release::Sandbox;
use modhost_protocol::{
    PROTOCOL_VERSION, RawJson,
    contract::{code, method},
    messages::{Activate, NoParams, Welcome},
    peer::{CallError, split_socket},
};
use modhost_sandbox::{
    denial::Denial,
    process::{Ended, Exit, Pipes},
};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};

use super::{
    Instance, InstanceSpec, Runtime,
    adapter::{Protocol, Session},
    connection::{Connection, Greeting, Handshake, Services},
    data_folder,
    dependencies::Dependencies,
    health,
    link::Link,
    outcome::{Cause, Crash, Stop},
    registrar::Registrar,
    spans::Spans,
    tree::Tree,
};

/// A process that exits closes its socket a little before its status is known.
const EXIT_AFTER_HANGUP: Duration = Duration::from_millis(250);
/// Many MCP servers do not exit when their input closes, and the protocol has them sent `SIGTERM` then.
const SERVER_EXIT: Duration = Duration::from_millis(500);
const SIGKILL: i32 = 9;

pub struct Running {
    pub instance: Arc<Instance>,
    pub(super) runtime: Arc<Runtime>,
    pub(super) spec: Arc<InstanceSpec>,
    pub(super) tree: Tree,
    pub(super) token: String,
    pub(super) activation_deadline: Instant,
    pub(super) link: Link,
    /// The standard input and output of a local MCP server. Activation takes them.
    pub(super) pipes: Option<Pipes>,
    pub(super) dependencies: Option<Dependencies>,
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
        let excess = self.tree.excess(&self.runtime.watch);
        let activation = async {
            match &self.instance.protocol {
                Protocol::Adapted(session) => self.activate_server(Arc::clone(session)).await,
                Protocol::Native => self.activate_mod(services, previous_data_version).await,
            }
        };
        tokio::select! {
            biased;
            outcome = activation => outcome?,
            cause = excess => return Err(cause),
        }
        if let Some(untested) = self.dependencies.as_ref().filter(|dependencies| !dependencies.has_started)
            && let Err(error) = self.runtime.pin_dependencies(untested).await
        {
            self.instance.log.of_mod.note("warn", &error.to_string(), None);
        }
        self.instance.is_active.store(true, Relaxed);
        Ok(())
    }

    async fn activate_server(&mut self, session: Arc<dyn Session>) -> Result<(), Cause> {
        self.link = Link::spawn(Arc::clone(&session).run(Arc::clone(&self.instance), self.pipes.take()));
        tokio::select! {
            biased;
            outcome = session.activate(&self.instance, self.activation_deadline) => outcome,
            cause = self.link.closed(&self.instance.log.of_mod) => Err(cause),
            () = self.tree.ended() => Err(Cause::Exited),
        }
    }

    /// Takes the connection and its `hello`, then sends `activate`.
    async fn activate_mod(
        &mut self,
        services: Arc<dyn Services>,
        previous_data_version: Option<u32>,
    ) -> Result<(), Cause> {
        let deadline = self.activation_deadline;
        let limit = self.spec.policy.timeouts.activate.as_millis();
        let late =
            |step: &str| Cause::Failed(format!("it did not {step} within {limit} ms (timeouts.activateMs)"));
        let (registrar, activation) = Registrar::new(&self.instance, &self.spec, &self.runtime);
        let (connection, greeted) = self.connection(Arc::clone(&registrar), services);
        let (reader, writer) = timeout_at(deadline, self.tree.accept())
            .await
            .map_err(|_| late("connect to MOD_SOCKET and say `hello`"))?
            .ok_or(Cause::Exited)?
            .and_then(|stream| split_socket(stream.into_std()?.into()))
            .map_err(|error| Cause::Failed(format!("its connection could not be accepted: {error}")))?;
        let peer = self.instance.peer.clone();
        self.link = Link::spawn(async move { Ok(peer.run(reader, writer, &connection).await) });
        let peer = &self.instance.peer;
        let steps = async {
            match timeout_at(deadline, greeted).await.map_err(|_| late("say `hello`"))? {
                Ok(verdict) => self.instance.agree_on(verdict.map_err(Cause::Failed)?),
                // The connection has ended. The `link.closed` branch below reports why.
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
                Err(error) => Err(Cause::Failed(format!("its activation failed: {error}"))),
            }
        };
        tokio::select! {
            biased;
            outcome = steps => outcome,
            cause = self.link.closed(&self.instance.log.of_mod) => Err(cause),
            () = self.tree.ended() => Err(Cause::Exited),
        }
    }

    /// Resolves when the instance can serve no longer. Safe to cancel.
    pub async fn failure(&mut self) -> Cause {
        let ping = self.spec.policy.timeouts.ping;
        let excess = self.tree.excess(&self.runtime.watch);
        tokio::select! {
            biased;
            cause = self.link.closed(&self.instance.log.of_mod) => cause,
            () = self.tree.ended() => Cause::Exited,
            () = health::silence(&self.instance, ping) => {
                Cause::Failed(format!("it was silent for {} ms after a ping (timeouts.pingMs)", ping.as_millis()))
            }
            cause = excess => cause,
        }
    }

    /// Ends the tree of an instance that has failed.
    pub async fn kill(mut self, cause: Cause) -> Crash {
        let exited = matches!(cause, Cause::Exited) && self.tree.ends_within(EXIT_AFTER_HANGUP).await;
        let log = Arc::clone(&self.instance.log);
        let was_active = !self.instance.is_activating();
        let tried = self
            .dependencies
            .as_ref()
            .filter(|tried| !tried.has_started && !was_active)
            .and_then(|tried| tried.as_of);
        let denials = self
            .tree
            .child()
            .map(|child| child.denials().clone())
            .filter(|_| self.spec.sandbox != Sandbox::Off);
        let is_remote = matches!(self.tree, Tree::Remote);
        let root = self.runtime.root.clone();
        let (Ended { exit, .. }, tree) = self.end_tree().await;
        if was_active {
            // Callers wait for the next instance, which need not wait for this.
            tokio::spawn(tree.cleaned_up());
        } else {
            tree.cleaned_up().await;
        }
        if let Some(denials) = denials {
            // No permission opens the root, so there is nothing to suggest for a path in it.
            let is_outside =
                |denial: &Denial| denial.path().is_some_and(|path| !path.starts_with(root.path()));
            let named = log.last_lines().into_iter().filter_map(|line| Denial::in_output(&line));
            named.filter(is_outside).for_each(|denial| denials.record(denial));
        }
        let may_be_from_outside =
            is_remote || (matches!(cause, Cause::Exited) && exited && exit.signal == Some(SIGKILL));
        let mut reason = match cause {
            Cause::Exited if exited && was_active => format!("it {exit}"),
            Cause::Exited if exited => format!("it {exit} before it had activated"),
            Cause::Exited => "it closed its socket".into(),
            Cause::Misregistered(problems) => {
                log.of_mod.clean(format!("its registrations are invalid:\n  {}", problems.join("\n  ")))
            }
            Cause::OverMemory(reason) | Cause::Failed(reason) => log.of_mod.clean(reason),
        };
        reason.extend(tried.map(|date| format!(", on today's dependencies and on those of {date}")));
        // A mod that cannot start is often one that was refused something.
        reason.extend(log.denials().iter().filter(|_| !was_active).map(|denial| format!("\n{denial}")));
        let is_success = exited && was_active && exit.code == Some(0);
        Crash {
            reason,
            exit: Some(exit),
            is_success,
            last_lines: log.last_lines(),
            may_be_from_outside,
            ..Crash::default()
        }
    }

    /// `deactivate`, then `SIGTERM`, then `SIGKILL`, all within `stopMs`.
    pub async fn stop(mut self) -> Stop {
        let limit = self.spec.policy.timeouts.stop;
        let mut term_at = Instant::now() + limit * 3 / 4;
        let kill_at = Instant::now() + limit;
        self.tree.expect_exit().await;
        let is_server = matches!(self.instance.protocol, Protocol::Adapted(_));
        let mut problems = Vec::new();
        if is_server {
            term_at = term_at.min(Instant::now() + SERVER_EXIT);
            self.link = Link::default();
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
        let exits = self.tree.ends_within(self.spec.policy.timeouts.stop).await;
        exits.then_some(self.finish().await.leftovers)
    }

    /// Ends an instance that is no longer wanted before it has activated.
    pub async fn abandon(mut self) {
        self.tree.terminate().await;
        self.tree.ends_within(self.spec.policy.timeouts.stop).await;
        self.finish().await;
    }

    async fn deactivate(&mut self, deadline: Instant) -> Result<(), String> {
        let answer = self.instance.peer.ask::<RawJson>(method::DEACTIVATE, &NoParams {});
        let outcome = match timeout_at(deadline, answer).await {
            Ok(Ok(_)) => Ok(()),
            // A mod that does not implement `deactivate` has nothing to clean up.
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

    pub(super) async fn finish(self) -> Ended {
        let (ended, tree) = self.end_tree().await;
        tree.cleaned_up().await;
        ended
    }

    async fn end_tree(mut self) -> (Ended, Tree) {
        let is_remote = matches!(self.tree, Tree::Remote);
        let ended = self.tree.finish().await;
        if !is_remote {
            self.link.read_to_end().await;
        }
        if let Protocol::Adapted(session) = &self.instance.protocol {
            session.end();
        }
        (ended, self.tree)
    }

    fn connection(
        &mut self,
        registrar: Arc<Registrar>,
        services: Arc<dyn Services>,
    ) -> (Connection, oneshot::Receiver<Greeting>) {
        let runtime = &self.runtime;
        let manifest = &self.spec.release.manifest;
        let public_routes_url =
            runtime.public_routes_url.as_ref().filter(|_| self.spec.policy.permissions.public_routes);
        let welcome = Welcome {
            protocol: PROTOCOL_VERSION,
            id: manifest.id.to_string(),
            version: manifest.version.clone(),
            data_dir: data_folder::of_instance(&runtime.root, &self.spec)
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
            base_url: format!(
                "{}/api/mods/{}",
                public_routes_url.unwrap_or(&runtime.public_url),
                manifest.id
            ),
            site_url: SiteUrl::of(
                runtime.config.get().serving.site_url.as_ref(),
                &runtime.public_url,
                manifest.id.as_str(),
            )
            .filter(|_| self.spec.policy.permissions.site),
            features: Vec::new(),
            max_message_bytes: Some(runtime.config.limits().message_bytes),
        };
        let (outcome, greeted) = oneshot::channel();
        let handshake =
            Handshake::Awaited { token: std::mem::take(&mut self.token), welcome, outcome }.into();
        let id = manifest.id.clone();
        let log = Arc::clone(&self.instance.log.of_mod);
        let spans = runtime.tracer.clone().map(|tracer| Spans { tracer, id, log });
        (Connection { registrar, services, handshake, spans }, greeted)
    }
}
