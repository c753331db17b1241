use std::{
    collections::HashMap,
    fmt,
    pin::Pin,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, MaybeDone, maybe_done},
};
use modhost_protocol::services::wire::{self, ById, Generate, StreamedDelta};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{
    Delta, Generation, Inspection, ModelInfo, ModelRequest, Page, Paging, ServiceError, Submission, ask,
};
use crate::{Host, Result};

/// The language models that the operator offers. Their keys stay with the host. It needs the permission `models`.
///
/// A request is a [`ModelRequest`], or just a prompt. The host may refuse it, as with `model_not_found` or
/// `budget_exceeded`.
///
/// ```
/// # use mod_sdk::{testing::TestHost, *};
/// use mod_sdk::services::ModelRequest;
///
/// async fn title(host: Host, text: String) -> Result<String> {
///     host.models().generate_text(ModelRequest::new(text).system("Give this text a title.")).await
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let host = TestHost::builder().model_says("Tea").start(Mod::new().post("/title", title)).await?;
/// assert_eq!(host.post("/title", "Steep for three minutes.").await?.json::<String>()?, "Tea");
/// assert_eq!(host.model_requests()[0].messages[1].text, "Steep for three minutes.");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Models(pub(crate) Host);

impl Models {
    /// A page of them.
    pub async fn list(&self, paging: Paging) -> Result<Page<ModelInfo>> {
        ask(&self.0, wire::LIST_MODELS, paging).await
    }

    /// The answer, as far as it got. A provider's failure is not an `Err`: it is in [`Generation::error`].
    pub async fn generate(&self, request: impl Into<ModelRequest>) -> Result<Generation> {
        ask(&self.0, wire::GENERATE, params(request)).await
    }

    /// The text of a whole answer. It fails with the provider's [code](crate::Error::code), or with `incomplete` if
    /// the model refused or was cut off.
    pub async fn generate_text(&self, request: impl Into<ModelRequest>) -> Result<String> {
        let Generation { text, incomplete, error, .. } = self.generate(request).await?;
        match (error, incomplete) {
            (Some(error), _) => Err(error.into()),
            (None, Some(why)) => {
                Err(ServiceError::new("incomplete", format!("the model's answer is not whole ({why:?})"))
                    .into())
            }
            (None, None) => Ok(text),
        }
    }

    /// [`generate`](Self::generate), in pieces as they are written.
    pub fn stream(&self, request: impl Into<ModelRequest>) -> Generating {
        let (number, pieces) = self.0.0.deltas.open();
        let host = self.0.clone();
        let generate = Generate { stream: Some(number), ..params(request) };
        let answer = maybe_done(async move { ask(&host, wire::GENERATE, generate).await }.boxed());
        Generating { host: self.0.clone(), number, pieces, answer }
    }

    /// What the request would send and cost, without sending it.
    pub async fn inspect(&self, request: impl Into<ModelRequest>) -> Result<Inspection> {
        ask(&self.0, wire::INSPECT, params(request)).await
    }

    /// Begins a generation that outlives this call. A key that was submitted before begins nothing new.
    pub async fn submit(
        &self,
        idempotency_key: &str,
        request: impl Into<ModelRequest>,
    ) -> Result<Submission> {
        let submit = Generate { idempotency_key: Some(idempotency_key.into()), ..params(request) };
        ask(&self.0, wire::SUBMIT, submit).await
    }

    /// How a submitted generation stands; or `generation_not_found`.
    pub async fn read(&self, id: &str) -> Result<Submission> {
        ask(&self.0, wire::READ_SUBMITTED, ById { id: id.into(), paging: Paging::default() }).await
    }
}

/// An answer that is being written. Dropping it stops the model.
///
/// ```
/// # use mod_sdk::{testing::TestHost, *};
/// async fn story(host: Host) -> Result<Response> {
///     Ok(Response::events(async move |events| {
///         let mut story = host.models().stream("Tell a story.");
///         while let Some(delta) = story.next().await {
///             events.send(Event::json(&delta.text)?).await?;
///         }
///         story.finish().await?.error.map_or(Ok(()), |error| Err(error.into()))
///     }))
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let host = TestHost::builder().model_says("Once upon").start(Mod::new().get("/story", story)).await?;
/// assert!(host.get("/story").await?.text().contains(r#""upon""#));
/// # Ok(()) }
/// ```
#[must_use = "nothing is asked until `next` or `finish` is awaited"]
pub struct Generating {
    host: Host,
    number: u64,
    pieces: mpsc::UnboundedReceiver<Delta>,
    answer: MaybeDone<BoxFuture<'static, Result<Generation>>>,
}

impl Generating {
    /// The next piece, or `None` once the answer has ended, well or not. Safe to use in `select!`.
    pub async fn next(&mut self) -> Option<Delta> {
        tokio::select! {
            biased;
            piece = self.pieces.recv() => piece,
            // Every piece comes before the answer, but one may have come since the look above.
            () = &mut self.answer => self.pieces.try_recv().ok(),
        }
    }

    /// All of the answer, as [`Models::generate`] gives it.
    pub async fn finish(mut self) -> Result<Generation> {
        self.pieces.close();
        (&mut self.answer).await;
        Pin::new(&mut self.answer).take_output().ok_or("the answer was already taken")?
    }
}

impl Drop for Generating {
    fn drop(&mut self) {
        self.host.0.deltas.readers.lock().remove(&self.number);
    }
}

impl fmt::Debug for Generating {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Generating").finish_non_exhaustive()
    }
}

/// Passes the host's pieces to their readers. The host bounds an answer, and so each queue.
#[derive(Default)]
pub(crate) struct Deltas {
    next_number: AtomicU64,
    readers: Mutex<HashMap<u64, mpsc::UnboundedSender<Delta>>>,
}

impl Deltas {
    pub fn pass_on(&self, StreamedDelta { stream, delta }: StreamedDelta) {
        if let Some(reader) = self.readers.lock().get(&stream) {
            _ = reader.send(delta);
        }
    }

    fn open(&self) -> (u64, mpsc::UnboundedReceiver<Delta>) {
        let number = self.next_number.fetch_add(1, Relaxed);
        let (reader, pieces) = mpsc::unbounded_channel();
        self.readers.lock().insert(number, reader);
        (number, pieces)
    }
}

fn params(request: impl Into<ModelRequest>) -> Generate {
    Generate { request: request.into(), ..Generate::default() }
}
