//! A request's body that is read as it is asked for, so that nobody holds it whole.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::BoxStream};
use modhost_common::error::{Code, Error, Result};
use tokio::{sync::Mutex, time::Instant};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    account::Charge,
    gate::InstanceGate,
    permit::CallPermit,
    stream::{LONGEST_DRAIN, after_retirement},
};
use crate::instance::IncomingBody;

pub struct Upload {
    /// As announced.
    pub(super) length: Option<u64>,
    payer: Charge,
    rest: Mutex<Rest>,
    /// Once it is, no other instance can be given the call.
    is_begun: AtomicBool,
    failure: OnceLock<Error>,
}

struct Rest {
    parts: BoxStream<'static, Result<Bytes>>,
    unread: Bytes,
    received: u64,
    has_ended: bool,
}

/// The most that a route takes.
#[derive(Clone, Copy)]
pub struct BodyLimit {
    pub bytes: u64,
    /// What sets it.
    pub name: &'static str,
}

/// Lets an instance read an upload, until this is dropped.
pub(super) struct Offered {
    reading: Arc<Reading>,
    _keeps_instance: TaskTrackerToken,
}

struct Reading {
    upload: Arc<Upload>,
    limit: BodyLimit,
    gate: Arc<InstanceGate>,
    id: u64,
    time_limit: Duration,
    turn: Mutex<()>,
}

impl CallPermit {
    /// Its parts are charged to this call's caller.
    pub fn upload(&self, parts: BoxStream<'static, Result<Bytes>>, length: Option<u64>) -> Arc<Upload> {
        Upload::new(parts, length, self.charge.another())
    }
}

impl Upload {
    pub(super) fn new(
        parts: BoxStream<'static, Result<Bytes>>,
        length: Option<u64>,
        payer: Charge,
    ) -> Arc<Self> {
        let rest = Rest { parts, unread: Bytes::new(), received: 0, has_ended: length == Some(0) };
        Arc::new(Self { length, payer, rest: rest.into(), is_begun: false.into(), failure: OnceLock::new() })
    }

    /// The next part, and whether it is the last. After one failure, every read fails.
    pub(super) async fn next(&self, limit: BodyLimit, max_bytes: usize) -> Result<(Bytes, bool)> {
        self.is_begun.store(true, SeqCst);
        let mut rest = self.rest.lock().await;
        self.check()?;
        self.take(&mut rest, limit, max_bytes).await.map_err(|error| self.fail(error))
    }

    /// Fails if the body has broken off, or was refused.
    pub(super) fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Fails if a part of it has gone to an instance or a host that did not answer.
    pub(super) fn check_unread(&self) -> Result<()> {
        self.check()?;
        if !self.is_begun.load(SeqCst) {
            return Ok(());
        }
        Err(Code::OutcomeUnknown
            .because("the mod ended during this upload, so it may have taken only a part of it")
            .fix("send it again"))
    }

    fn fail(&self, error: Error) -> Error {
        self.failure.get_or_init(|| error).clone()
    }

    async fn take(&self, rest: &mut Rest, limit: BodyLimit, max_bytes: usize) -> Result<(Bytes, bool)> {
        while rest.unread.is_empty() && !rest.has_ended {
            let part = rest.parts.next().await.transpose()?;
            rest.received += part.as_ref().map_or(0, |part| part.len() as u64);
            limit.check(rest.received)?;
            if part.is_none() && self.length.is_some_and(|length| rest.received < length) {
                return Err(Code::InvalidArguments.because("the body was cut short").fix("send it again"));
            }
            rest.has_ended = part.is_none() || self.length == Some(rest.received);
            rest.unread = self.payer.for_answer(part.unwrap_or_default())?;
        }
        let part = rest.unread.split_to(rest.unread.len().min(max_bytes));
        Ok((part, rest.has_ended && rest.unread.is_empty()))
    }
}

impl BodyLimit {
    pub const NONE: Self = Self { bytes: u64::MAX, name: "none" };

    pub fn of_host(bytes: usize) -> Self {
        Self { bytes: bytes as u64, name: "limits.body_bytes" }
    }

    pub fn check(self, length: u64) -> Result<()> {
        if length <= self.bytes {
            return Ok(());
        }
        let why = format!("the body is larger than the limit of {} bytes ({})", self.bytes, self.name);
        Err(Code::TooLarge.because(why).fix("send less"))
    }
}

impl Offered {
    /// The caller must hold its pass of the gate, so that a drain cannot miss the upload.
    pub fn new(
        upload: Arc<Upload>,
        limit: BodyLimit,
        gate: &Arc<InstanceGate>,
        time_limit: Duration,
    ) -> Self {
        let id = gate.instance.peer.reserve_id();
        let reading = Arc::new(Reading {
            upload,
            limit,
            gate: Arc::clone(gate),
            id,
            time_limit,
            turn: Mutex::default(),
        });
        gate.instance.bodies.insert(id, reading.clone());
        Self { reading, _keeps_instance: gate.streams.token() }
    }

    /// The JSON-RPC id that the call must have.
    pub fn id(&self) -> u64 {
        self.reading.id
    }

    pub fn check(&self) -> Result<()> {
        self.reading.upload.check()
    }
}

impl Drop for Offered {
    fn drop(&mut self) {
        self.reading.gate.instance.bodies.remove(self.reading.id);
    }
}

impl IncomingBody for Reading {
    /// The call's time starts again with each part, and stands still while the mod waits for the client.
    fn read(self: Arc<Self>, max_bytes: usize) -> BoxFuture<'static, Result<(Bytes, bool)>> {
        async move {
            let _turn = self.turn.lock().await;
            let peer = &self.gate.instance.peer;
            peer.move_deadline(self.id, None);
            let part = tokio::select! {
                biased;
                part = self.upload.next(self.limit, max_bytes) => part,
                () = after_retirement(&self.gate, LONGEST_DRAIN) => {
                    let error = Code::ModUnavailable.because("the mod was replaced during this upload");
                    Err(self.upload.fail(error.fix("send it again")))
                }
            };
            let now = Instant::now();
            peer.move_deadline(self.id, now.checked_add(self.time_limit));
            self.gate.stall.answered(now);
            part
        }
        .boxed()
    }
}

#[cfg(test)]
mod tests {
    use modhost_common::config::{Config, LiveConfig};

    use super::*;
    use crate::dispatch::{Account, CallerKey};

    /// The lengths of the parts that are read, and the status that reading ends with.
    async fn read(parts: &[usize], length: Option<u64>, limit: usize) -> (Vec<usize>, u16) {
        let payer = Account::new(String::new(), LiveConfig::new(Config::new(""))).charge(CallerKey::Operator);
        let parts = Vec::from_iter(parts.iter().map(|length| Ok(vec![0; *length].into())));
        let upload = Upload::new(futures_util::stream::iter(parts).boxed(), length, payer);
        let mut lengths = Vec::new();
        loop {
            match upload.next(BodyLimit::of_host(limit), 4).await {
                Ok((part, is_last)) => {
                    lengths.push(part.len());
                    if is_last {
                        return (lengths, 200);
                    }
                }
                Err(_) => return (lengths, upload.next(BodyLimit::NONE, 4).await.unwrap_err().status()),
            }
        }
    }

    #[tokio::test]
    async fn only_a_whole_body_within_its_limit_has_a_last_part() {
        assert_eq!(read(&[6, 0, 1], Some(7), 7).await, (vec![4, 2, 1], 200));
        assert_eq!(read(&[3], None, 7).await, (vec![3, 0], 200));
        assert_eq!(read(&[3], Some(4), 7).await, (vec![3], 400));
        assert_eq!(read(&[4, 4], None, 7).await, (vec![4], 413));
    }
}
