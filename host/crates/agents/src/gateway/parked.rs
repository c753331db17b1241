//! Calls that are suspended until a stateless client comes back with the answer to a question.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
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
    pub call: AbortOnDropHandle<Result<Bytes>>,
    pub client_messages: mpsc::Receiver<(ClientMessage, Charge)>,
    pub client_channel: Arc<ClientChannel>,
}
