//! What an embedding application implements to add a provider, and what it is handed.

use std::{fmt, pin::Pin};

use modhost_protocol::services::{Delta, Generation, ModelError, ModelRequest, Usage};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{
    Connection, failure,
    mask::{Feed, Mask},
};

/// One way of speaking to model providers.
///
/// An adapter only translates. The host applies the deadline, drops the future when the caller cancels, masks
/// the connection's key in all that comes back, and turns a panic into an error.
///
/// ```
/// use modhost::model::{Generation, ModelAdapter, ModelExchange, ModelFuture};
///
/// struct Parrot;
///
/// impl ModelAdapter for Parrot {
///     fn generate<'a>(&'a self, exchange: &'a ModelExchange) -> ModelFuture<'a> {
///         Box::pin(async move {
///             let heard = exchange.request().messages.last().map_or("", |message| &message.text);
///             for word in heard.split_inclusive(' ') {
///                 exchange.send_text(word).await?;
///             }
///             Ok(Generation::of_text(heard))
///         })
///     }
/// }
/// ```
pub trait ModelAdapter: Send + Sync + 'static {
    /// Asks the model, and returns its whole answer, the pieces already sent included.
    ///
    /// The host fills in the connection and the model, and estimates the usage if that is left at zero. After
    /// an error it keeps the pieces that were sent. If there were none, and the error has the code
    /// `rate_limited` or the status 503 or 529, it may call again.
    fn generate<'a>(&'a self, exchange: &'a ModelExchange) -> ModelFuture<'a>;

    /// The URL for a connection that names none.
    fn default_url(&self) -> Option<String> {
        None
    }

    /// What [`generate`](Self::generate) would send, for a mod to inspect. By default, the request as it is.
    fn body(&self, exchange: &ModelExchange) -> Result<Value, ModelError> {
        Ok(json!(exchange.request()))
    }
}

/// What [`ModelAdapter::generate`] returns: `Box::pin(async move { … })`.
pub type ModelFuture<'a> = Pin<Box<dyn Future<Output = Result<Generation, ModelError>> + Send + 'a>>;

/// One request to a provider, and the way back for the pieces of its answer.
pub struct ModelExchange {
    connection: Connection,
    request: ModelRequest,
    max_bytes: usize,
    deltas: Option<mpsc::Sender<Delta>>,
    progress: Mutex<Progress>,
}

/// What is left of an answer once the adapter's future has been dropped.
#[derive(Default)]
pub(super) struct Progress {
    pub text: Feed,
    pub thoughts: Feed,
    /// The provider took the request, so it probably charges for it.
    pub is_accepted: bool,
    /// The provider's count so far.
    pub usage: Usage,
}

impl ModelExchange {
    /// What to ask. A message has `native` only if this adapter gave it, though a mod may have altered it.
    pub fn request(&self) -> &ModelRequest {
        &self.request
    }

    /// The model to ask.
    pub fn model(&self) -> &str {
        self.request.model.as_deref().unwrap_or_default()
    }

    /// The connection's base URL.
    pub fn url(&self) -> &str {
        &self.connection.url
    }

    /// The connection's key.
    pub fn key(&self) -> Option<&str> {
        self.connection.key.as_deref().map(|key| key.trim()).filter(|key| !key.is_empty())
    }

    /// The most bytes to read from the provider. A larger answer fails with `too_large`.
    pub fn max_bytes(&self) -> usize {
        self.max_bytes
    }

    /// Whether the caller watches the answer being written. What an adapter does not send, it gets at the end.
    pub fn is_streaming(&self) -> bool {
        self.deltas.is_some()
    }

    /// Passes on a piece of the answer, waiting while the caller is behind. Fails once the answer is too large.
    pub async fn send(&self, mut delta: Delta) -> Result<(), ModelError> {
        {
            let mut progress = self.progress();
            progress.is_accepted |= delta != Delta::default();
            let size =
                progress.text.len() + progress.thoughts.len() + delta.text.len() + delta.thoughts.len();
            if size > self.max_bytes {
                return Err(failure::too_large(self.max_bytes));
            }
            delta.text = progress.text.push(&delta.text, self.mask());
            delta.thoughts = progress.thoughts.push(&delta.thoughts, self.mask());
        }
        self.deliver(delta).await;
        Ok(())
    }

    /// [Sends](Self::send) a piece that is only text.
    pub async fn send_text(&self, text: &str) -> Result<(), ModelError> {
        let mut delta = Delta::default();
        delta.text = text.into();
        self.send(delta).await
    }

    pub(super) fn new(
        connection: &Connection,
        request: &ModelRequest,
        max_bytes: usize,
        deltas: Option<mpsc::Sender<Delta>>,
    ) -> Self {
        let mut request = request.clone();
        for message in &mut request.messages {
            let own = message.native.take().filter(|native| native["adapter"] == connection.adapter);
            message.native = own.and_then(|mut native| native.get_mut("turn").map(Value::take));
        }
        Self { connection: connection.clone(), request, max_bytes, deltas, progress: Mutex::default() }
    }

    /// Marks a native turn as this adapter's, so that [`new`](Self::new) hands it to no other.
    pub(super) fn label(&self, turn: Value) -> Value {
        json!({"adapter": self.connection.adapter, "turn": turn})
    }

    pub(super) fn mask(&self) -> Mask<'_> {
        Mask(self.key())
    }

    pub(super) fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock()
    }

    /// `delta` is already masked.
    pub(super) async fn deliver(&self, delta: Delta) {
        if let Some(deltas) = self.deltas.as_ref().filter(|_| delta != Delta::default()) {
            // A caller that has stopped watching may still want the result.
            let _ = deltas.send(delta).await;
        }
    }
}

impl fmt::Debug for ModelExchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelExchange")
            .field("connection", &self.connection)
            .field("model", &self.model())
            .finish_non_exhaustive()
    }
}
