//! Model providers behind one interface, and the factory that chooses among them.
//!
//! An adapter only translates. Deadlines, cancellation, retries and the masking of the key are applied around
//! it, so an embedding application's own adapter gets them too.

mod adapter;
mod anthropic;
mod attempt;
mod chat;
mod check;
pub mod context;
mod estimate;
mod failure;
mod mask;
mod responses;
#[cfg(test)]
mod tests;
mod transport;
mod wire;

use std::{
    collections::BTreeMap,
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use modhost_protocol::services::{Delta, Generation, ModelError, ModelRequest};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use zeroize::Zeroizing;

use self::transport::OverHttp;
pub use self::{
    adapter::{ModelAdapter, ModelExchange, ModelFuture},
    check::check,
    estimate::estimate,
};

/// Every adapter, by name.
pub struct Adapters {
    by_name: BTreeMap<String, Arc<dyn ModelAdapter>>,
}

/// A provider's address, with the adapter and the key to use for it.
#[derive(Clone)]
pub struct Connection {
    /// The operator's name for it.
    pub id: String,
    /// One of [`Adapters::names`].
    pub adapter: String,
    /// The base, such as `https://api.openai.com/v1`.
    pub url: String,
    /// A local server may need none.
    pub key: Option<Zeroizing<String>>,
}

/// The bounds of one generation, its retries included.
pub struct Attempt {
    /// Cap on the reply as it is on the wire, where a stream takes up to 300 bytes for each token.
    pub max_bytes: usize,
    /// The time limit for the whole answer.
    pub timeout: Duration,
    /// With it, the provider is asked to stream. A slow receiver slows the reading; a closed one is ignored.
    pub deltas: Option<mpsc::Sender<Delta>>,
    /// Ends the generation at once.
    pub cancelled: CancellationToken,
}

impl Adapters {
    /// The built-in ones and `own`, which replace those of the same name.
    pub fn new(own: Vec<(String, Arc<dyn ModelAdapter>)>) -> Self {
        let built_in: [(&str, Arc<dyn ModelAdapter>); 3] = [
            ("anthropic", Arc::new(OverHttp::<anthropic::Messages>::default())),
            ("openai-chat", Arc::new(OverHttp::<chat::Chat>::default())),
            ("openai-responses", Arc::new(OverHttp::<responses::Responses>::default())),
        ];
        let mut by_name = BTreeMap::from(built_in.map(|(name, adapter)| (name.to_owned(), adapter)));
        by_name.extend(own);
        Self { by_name }
    }

    /// In alphabetical order.
    pub fn names(&self) -> Vec<String> {
        self.by_name.keys().cloned().collect()
    }

    /// The URL for a connection that names none.
    pub fn default_url(&self, adapter: &str) -> Option<String> {
        let adapter = self.by_name.get(adapter)?;
        catch_unwind(AssertUnwindSafe(|| adapter.default_url())).ok()?
    }

    /// What would be sent, if the answer were not streamed.
    pub fn body(&self, connection: &Connection, request: &ModelRequest) -> Result<Value, ModelError> {
        let adapter = self.named(&connection.adapter)?;
        let exchange = ModelExchange::new(connection, request, usize::MAX, None);
        let mut body = catch_unwind(AssertUnwindSafe(|| adapter.body(&exchange)))
            .unwrap_or_else(|_| Err(failure::panicked()))
            .map_err(|error| exchange.mask().error(error))?;
        exchange.mask().json(&mut body);
        Ok(body)
    }

    /// Asks the model. A failure is in [`Generation::error`], beside the text that came before it.
    pub async fn generate(
        &self,
        connection: &Connection,
        request: &ModelRequest,
        attempt: Attempt,
    ) -> Generation {
        let exchange = ModelExchange::new(connection, request, attempt.max_bytes, attempt.deltas);
        let mut generation = match self.named(&connection.adapter) {
            Ok(adapter) => attempt::run(adapter, &exchange, attempt.timeout, &attempt.cancelled).await,
            Err(error) => attempt::failed(&exchange, error),
        };
        generation.connection.clone_from(&connection.id);
        generation.model = exchange.model().into();
        generation.native = generation.native.take().map(|turn| exchange.label(turn));
        generation
    }

    fn named(&self, name: &str) -> Result<&dyn ModelAdapter, ModelError> {
        self.by_name.get(name).map(AsRef::as_ref).ok_or_else(|| {
            let names = self.names().join(", ");
            failure::invalid(format!(
                "this host has no adapter `{name}`; give the connection one of: {names}"
            ))
        })
    }
}

/// Leaves the URL out too, since its query may hold a key.
impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("id", &self.id)
            .field("adapter", &self.adapter)
            .finish_non_exhaustive()
    }
}
