//! Starting a mod under the test host.

use std::{
    env, fmt, fs,
    path::PathBuf,
    sync::{Arc, LazyLock},
    thread,
};

use modhost_protocol::{
    Feature, PROTOCOL_VERSION, RawJson,
    contract::method,
    manifest::{FILE_NAMES, Manifest, Trusting},
    messages::{Activate, ValueKind, Welcome},
    peer::{Limits, Peer},
    points::check_extensions,
    registrations::{Allowance, Registrations},
    services::wire::BUILT_IN,
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::DuplexStream;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Link, TestHost,
    services::{Services, stub},
    storage::RowKey,
    values::Memory,
};
use crate::{
    Caller, Mod, Result, Timestamp, logging, server,
    services::{Generation, ServiceError},
};

/// A real host's defaults.
const MESSAGE_BYTES: usize = 32 * 1024 * 1024;
const MAX_REGISTRATIONS: usize = 1000;

/// What a [`TestHost`] holds before its mod starts. [`TestHost::builder`] makes one.
#[derive(Default)]
#[must_use]
pub struct TestHostBuilder {
    values: Vec<(ValueKind, String, Result<RawJson, modhost_protocol::JsonError>)>,
    files: Vec<(PathBuf, Vec<u8>)>,
    previous_data_version: Option<u32>,
    stored: Vec<(RowKey, Result<RawJson, modhost_protocol::JsonError>)>,
    services: Services,
}

impl TestHostBuilder {
    /// Gives a setting a value.
    pub fn setting(mut self, key: &str, value: impl Serialize) -> Self {
        self.values.push((ValueKind::Setting, key.into(), RawJson::from_value(&value)));
        self
    }

    /// Gives a secret a value.
    pub fn secret(mut self, key: &str, value: &str) -> Self {
        self.values.push((ValueKind::Secret, key.into(), RawJson::from_value(value)));
        self
    }

    /// Puts a file in the mod's data folder.
    pub fn file(mut self, path: impl Into<PathBuf>, contents: impl Into<Vec<u8>>) -> Self {
        self.files.push((path.into(), contents.into()));
        self
    }

    /// Makes the start a migration from this `dataVersion`.
    pub fn previous_data_version(self, version: u32) -> Self {
        Self { previous_data_version: Some(version), ..self }
    }

    /// Adds an agent.
    pub fn agent(mut self, id: &str) -> Self {
        self.services.agents.insert(id.into());
        self
    }

    /// Names the operator and their time zone, in place of `Operator` and `UTC`.
    pub fn operator(mut self, name: &str, timezone: &str) -> Self {
        self.services.operator = Some((name.into(), timezone.into()));
        self
    }

    /// Appends a message to a conversation, and adds that and its agent if they are new.
    pub fn message(mut self, agent: &str, session: &str, role: &str, content: &str, time: Timestamp) -> Self {
        self.services.conversations.append(agent, session, role, content, time);
        self.agent(agent)
    }

    /// Offers a model. With none, there is one: `test`, of the connection `test`.
    pub fn model(mut self, connection: &str, model: &str) -> Self {
        self.services.models.offered.push((connection.into(), model.into()));
        self
    }

    /// Queues an answer of text. Each request to any model takes the next one, and fails if none is left.
    pub fn model_says(self, text: &str) -> Self {
        self.model_answers(Ok(Generation::of_text(text)))
    }

    /// Queues any answer, or a refusal of the host's.
    pub fn model_answers(mut self, answer: Result<Generation, ServiceError>) -> Self {
        self.services.models.answers.push_back(answer);
        self
    }

    /// Gives a key of the mod's storage a value.
    pub fn stored(mut self, key: &str, value: impl Serialize) -> Self {
        self.stored.push(((None, key.into()), RawJson::from_value(&value)));
        self
    }

    /// The same, among a user's keys.
    pub fn stored_for(mut self, user: &str, key: &str, value: impl Serialize) -> Self {
        self.stored.push(((Some(user.into()), key.into()), RawJson::from_value(&value)));
        self
    }

    /// Supplies a method of one of the embedding application's services.
    pub fn service<I: DeserializeOwned, O: Serialize>(
        self,
        name: &str,
        verb: &str,
        mut serve: impl FnMut(I) -> Result<O, ServiceError> + Send + Sync + 'static,
    ) -> Self {
        self.service_with_caller(name, verb, move |_, input| serve(input))
    }

    /// The same, for a method that depends on whom the mod acts for.
    pub fn service_with_caller<I: DeserializeOwned, O: Serialize>(
        mut self,
        name: &str,
        verb: &str,
        serve: impl FnMut(&Caller, I) -> Result<O, ServiceError> + Send + Sync + 'static,
    ) -> Self {
        self.services.own.insert((name.into(), verb.into()), stub(serve));
        self
    }

    /// Supplies a tool of another mod, which counts as read-only.
    pub fn tool_of<I: DeserializeOwned, O: Serialize>(
        mut self,
        id: &str,
        tool: &str,
        serve: impl FnMut(&Caller, I) -> Result<O, ServiceError> + Send + Sync + 'static,
    ) -> Self {
        self.services.tools.insert((id.into(), tool.into()), stub(serve));
        self
    }

    /// Activates the mod.
    pub async fn start<S: Send + Sync + 'static>(self, definition: Mod<S>) -> Result<TestHost> {
        let manifest = manifest()?;
        let data = tempfile::tempdir()?;
        for (path, contents) in self.files {
            let path = data.path().join(path);
            fs::create_dir_all(path.parent().unwrap_or(data.path()))?;
            fs::write(path, contents)?;
        }
        let peer = Peer::new(Limits { message_bytes: MESSAGE_BYTES, ..Limits::NONE });
        let memory = Memory::new(
            peer.clone(),
            welcome(manifest.as_ref(), data.path()),
            manifest.as_ref(),
            self.services,
        );
        for (kind, key, value) in self.values {
            memory.write(kind, &key, Some(value?));
        }
        for (key, value) in self.stored {
            memory.storage.lock().preload(key, value?);
        }
        if let Some(manifest) = &manifest {
            check_required(manifest, &memory)?;
        }

        let (ours, theirs) = tokio::io::duplex(64 * 1024);
        run_on_own_thread(definition, theirs)?;
        let connection = AbortOnDropHandle::new(tokio::spawn({
            let peer = peer.clone();
            let memory = memory.clone();
            let (reader, writer) = tokio::io::split(ours);
            async move { drop(peer.run(reader, writer, &memory).await) }
        }));
        let activate = Activate { previous_data_version: self.previous_data_version };
        let registrations: Registrations = peer.ask(method::ACTIVATE, &activate).await?;
        let permissions = manifest.as_ref().map(|manifest| &manifest.policy.permissions);
        let every_service = BUILT_IN.map(String::from);
        let allowance = Allowance {
            max_routes: MAX_REGISTRATIONS,
            max_tools: MAX_REGISTRATIONS,
            public_routes: permissions.is_none_or(|permissions| permissions.public_routes),
            services: permissions.map_or(&every_service, |permissions| &permissions.services),
        };
        let routes = registrations.check(&allowance).map_err(|problems| problems.join("\n"))?;
        let handled = registrations.points.as_deref().unwrap_or_default();
        let problems = manifest.map(|manifest| check_extensions(handled, &manifest.policy.extends));
        if let Some(problems) = problems.filter(|problems| !problems.is_empty()) {
            return Err(problems.join("\n").into());
        }
        Ok(TestHost {
            link: Arc::new(Link { peer, registrations, routes, memory: memory.clone() }),
            memory,
            _connection: connection,
            data,
        })
    }
}

impl fmt::Debug for TestHostBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestHostBuilder").finish_non_exhaustive()
    }
}

/// The manifest of the package whose tests Cargo is running.
fn manifest() -> Result<Option<Manifest>> {
    let folder = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default());
    let Some(name) = FILE_NAMES.into_iter().find(|name| folder.join(name).exists()) else { return Ok(None) };
    let reading = Manifest::read(name, &fs::read(folder.join(name))?, &Trusting);
    let faults = || reading.diagnostics.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n");
    Ok(Some(reading.manifest.clone().ok_or_else(faults)?))
}

fn check_required(manifest: &Manifest, memory: &Memory) -> Result<()> {
    let settings = manifest.settings.iter().map(|(key, setting)| (ValueKind::Setting, key, setting.required));
    let secrets = manifest.secrets.iter().map(|(key, secret)| (ValueKind::Secret, key, secret.required));
    match settings
        .chain(secrets)
        .find(|(kind, key, required)| *required && memory.read(*kind, key).as_str() == "null")
    {
        Some((kind, key, _)) => Err(format!(
            "the {0} `{key}` is required; give it with `TestHost::builder().{0}(…)`",
            kind.as_str()
        )
        .into()),
        None => Ok(()),
    }
}

fn welcome(manifest: Option<&Manifest>, data: &std::path::Path) -> Welcome {
    let id = manifest.map_or("test", |manifest| manifest.id.as_str());
    Welcome {
        protocol: PROTOCOL_VERSION,
        id: id.into(),
        version: manifest.and_then(|manifest| manifest.version.clone()),
        data_dir: data.to_string_lossy().into(),
        base_url: format!("http://host.test/api/mods/{id}"),
        site_url: manifest
            .is_none_or(|manifest| manifest.policy.permissions.site)
            .then(|| format!("http://{id}.localhost")),
        features: Feature::ALL
            .into_iter()
            .filter(|feature| ![Feature::Attachments, Feature::HeaderLines].contains(feature))
            .collect(),
        max_message_bytes: Some(MESSAGE_BYTES),
    }
}

/// Its own thread gives it its own `tracing` subscriber, so tests that run at once do not share logs.
fn run_on_own_thread<S: Send + Sync + 'static>(definition: Mod<S>, stream: DuplexStream) -> Result<()> {
    // While only one subscriber exists, `tracing` lets whichever thread first meets an event decide for all.
    static SECOND: LazyLock<tracing::Dispatch> =
        LazyLock::new(|| tracing::subscriber::NoSubscriber::new().into());

    LazyLock::force(&SECOND);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let run = move || {
        let peer = Peer::new(Limits::NONE);
        let (reader, writer) = tokio::io::split(stream);
        let _logs = tracing::subscriber::set_default(logging::subscriber(peer.clone()));
        _ = runtime.block_on(server::serve(definition, peer, String::new(), reader, writer));
    };
    thread::Builder::new().name("mod".into()).spawn(run)?;
    Ok(())
}
