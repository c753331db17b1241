//! The service `models`: the operator's connections to model providers, and mods' requests to them.

mod adapters;
mod connections;
mod generations;
pub mod queries;
mod submissions;
pub mod verbs;

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use modhost_common::{config::LiveConfig, error::Result};
use modhost_engine::{
    context::{Background, HostContext},
    engine::{Engine, HostService, MethodCall, Reply, reply, verb::Verbs},
};
use modhost_protocol::{
    ModId,
    services::{
        Generation, wire,
        wire::{ById, Generate, StreamedDelta},
    },
};
use modhost_store::Store;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use self::generations::Quota;
pub use self::{
    adapters::{Adapters, ModelAdapter, ModelExchange, ModelFuture},
    connections::ConnectionChange,
};

const DELTAS_QUEUED: usize = 64;

pub struct Models {
    store: Store,
    config: LiveConfig,
    background: Background,
    adapters: Adapters,
    quotas: Mutex<HashMap<ModId, Arc<Quota>>>,
}

impl Models {
    pub fn new(context: &HostContext) -> Self {
        Self::with_adapters(context, Vec::new())
    }

    /// An application's own adapters replace the built-in ones of the same name.
    pub fn with_adapters(context: &HostContext, own: Vec<(String, Arc<dyn ModelAdapter>)>) -> Self {
        Self {
            store: context.store.clone(),
            config: context.config.clone(),
            background: context.background.clone(),
            adapters: Adapters::new(own),
            quotas: Mutex::default(),
        }
    }

    /// Every piece of a streamed answer has been sent by the time that it returns.
    async fn generate_for(&self, call: &MethodCall) -> Result<Generation> {
        let MethodCall { context, cancelled, .. } = call;
        let asked: Generate = call.parse()?;
        let stream = asked.stream;
        let (deltas, mut pieces) = mpsc::channel(DELTAS_QUEUED);
        let generating =
            self.generate(&context.mod_id, asked.into_request(), stream.map(|_| deltas), cancelled.clone());
        let forwarding = async {
            while let Some((delta, stream)) = pieces.recv().await.zip(stream) {
                context.instance.peer.notify_waiting(wire::DELTA, &StreamedDelta { stream, delta }).await;
            }
        };
        tokio::join!(
            self.background.tasks.track_future(generating),
            cancelled.run_until_cancelled(forwarding)
        )
        .0
    }
}

#[async_trait]
impl HostService for Models {
    fn name(&self) -> Option<&str> {
        Some(modhost_protocol::services::wire::MODELS)
    }

    async fn call(self: Arc<Self>, call: MethodCall) -> Reply {
        let owner = &call.context.mod_id;
        match call.method.as_str() {
            wire::LIST_MODELS => reply(self.models(&call.parse()?).await?),
            wire::GENERATE => reply(self.generate_for(&call).await?),
            wire::INSPECT => reply(self.inspect(owner, call.parse::<Generate>()?.into_request()).await?),
            wire::SUBMIT => reply(self.submit(owner, call.parse()?).await?),
            wire::READ_SUBMITTED => reply(self.submission(owner, &call.parse::<ById>()?.id).await?),
            _ => call.no_such_method(),
        }
    }

    fn is_slow(&self, method: &str) -> bool {
        method == wire::GENERATE
    }

    fn verbs(&self) -> Verbs {
        verbs::verbs()
    }

    async fn prepare(&self, _: &Engine) -> Result<()> {
        if self.store.is_fleet() { Ok(()) } else { queries::release_claims(&self.store).await }
    }

    /// Stops what the mod has submitted.
    fn mod_disabled(&self, id: &ModId) {
        if let Some(quota) = self.quotas.lock().remove(id) {
            quota.stopped.cancel();
        }
    }
}
