//! The request bodies that an instance may read a part at a time.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::{FutureExt, future::BoxFuture};
use modhost_common::error::{Error, Result};
use modhost_protocol::{
    contract::{code, fault},
    messages::{Chunk, ErrorData, ReadStream},
    peer::{Answer, Fault, Responder},
};
use parking_lot::Mutex;

const PART_BYTES: usize = 512 * 1024;

pub trait IncomingBody: Send + Sync {
    /// The next part, and whether it is the last.
    fn read(self: Arc<Self>, max_bytes: usize) -> BoxFuture<'static, Result<(Bytes, bool)>>;
}

/// By the JSON-RPC id of their calls.
#[derive(Default)]
pub struct Bodies(Mutex<HashMap<u64, Arc<dyn IncomingBody>>>);

impl Bodies {
    pub fn insert(&self, id: u64, body: Arc<dyn IncomingBody>) {
        self.0.lock().insert(id, body);
    }

    pub fn remove(&self, id: u64) {
        self.0.lock().remove(&id);
    }

    /// Serves `body.read`.
    pub(super) fn read(
        &self,
        params: &str,
        attaches: bool,
        responder: Responder,
    ) -> BoxFuture<'static, Answer> {
        let asked = serde_json::from_str(params).ok();
        let Some(body) = asked.and_then(|ReadStream { id }| self.0.lock().get(&id).cloned()) else {
            let why = "`id` is not the JSON-RPC id of an open call to a route with `streamBody`";
            return responder.refuse(fault(code::INVALID_PARAMS, why));
        };
        let reading = body.read(PART_BYTES.min(responder.max_bytes() / 4));
        async move {
            match reading.await {
                Ok((bytes, done)) => Chunk::answer(bytes, done, attaches, responder),
                Err(error) => responder.answer::<()>(Err(with_status(&error))),
            }
        }
        .boxed()
    }
}

/// The mod may pass it on as its own answer.
fn with_status(error: &Error) -> Fault {
    let data = ErrorData { status: Some(error.status()), code: Some(error.code().into()) };
    Fault::owned(code::FAILED, &error.message, Some(data))
}
