//! Calls that are suspended until a stateless client comes back with the answer to a question.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use modhost_common::error::Result;
use modhost_engine::{
    dispatch::Charge,
    instance::{ClientChannel, ClientMessage},
};
use modhost_protocol::peer::Fault;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

pub(super) const PARKED_PREFIX: &str = "modhost:";

/// Calls that wait for their client's answer, by the `requestState` that it was given.
#[derive(Default)]
pub(super) struct Parked(pub Arc<Mutex<HashMap<String, Waiting>>>);

pub(super) struct Waiting {
    pub ongoing: Ongoing,
    pub question: Value,
    pub answer: oneshot::Sender<Result<Value, Fault>>,
}

/// A running call. Dropping it cancels the call.
pub(super) struct Ongoing {
    pub call: BoxFuture<'static, Result<Bytes>>,
    pub has_task: bool,
    pub client_messages: mpsc::Receiver<Box<(ClientMessage, Charge)>>,
    pub client_channel: Arc<ClientChannel>,
}

impl Ongoing {
    /// Call it before waiting for the client, so that one which stops reading does not hold up an instance.
    pub fn in_own_task(self) -> Self {
        if self.has_task {
            return self;
        }
        let task = AbortOnDropHandle::new(tokio::spawn(self.call));
        Self { call: Box::pin(async { task.await? }), has_task: true, ..self }
    }
}
