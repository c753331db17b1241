//! The messages that wait for one client, and why its connection ends.

use std::{collections::VecDeque, pin::pin, sync::Arc};

use bytes::Bytes;
use modhost_protocol::sockets::{MAX_REASON_BYTES, Message};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::dispatch::Charge;

/// A client that is further behind is closed. All that one transaction can publish at its commit fits.
const MAX_BACKLOG_BYTES: usize = 16 << 20;
/// What keeping one message takes, beside its bytes.
const OVERHEAD_BYTES: usize = 192;
const KEPT_CAPACITY: usize = 8;

/// The WebSocket close codes that the host uses.
pub mod close_code {
    pub const GOING_AWAY: u16 = 1001;
    pub const PROTOCOL_ERROR: u16 = 1002;
    /// The client's close frame had no code. It is never sent.
    pub const NONE: u16 = 1005;
    /// The connection broke. It is never sent.
    pub const LOST: u16 = 1006;
    pub const NOT_UTF8: u16 = 1007;
    pub const REFUSED: u16 = 1008;
    pub const TOO_LARGE: u16 = 1009;
    pub const FAILED: u16 = 1011;
    pub const RESTARTING: u16 = 1012;
    pub const TRY_AGAIN: u16 = 1013;
}

pub struct Queue {
    /// It is an event stream's, and not a WebSocket's.
    pub(super) takes_events: bool,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Arc<Waiting>>,
    /// The message that is being written, which stays charged meanwhile.
    writing: Option<Arc<Waiting>>,
    backlog: usize,
    ending: Option<Ending>,
}

#[derive(Clone)]
pub struct Outgoing {
    pub bytes: Bytes,
    pub is_text: bool,
}

pub(super) struct Waiting {
    pub outgoing: Outgoing,
    pub _charge: Charge,
}

#[derive(Clone, Debug)]
pub struct Ending {
    pub code: u16,
    pub reason: Arc<str>,
}

impl Queue {
    pub(super) fn new(takes_events: bool) -> Self {
        Self { takes_events, state: Mutex::default(), changed: Notify::new() }
    }

    /// The next message, or `None` once the connection is to end and all before that are taken.
    pub async fn next(&self) -> Option<Outgoing> {
        self.until(|state| {
            let written = std::mem::replace(&mut state.writing, state.waiting.pop_front());
            state.backlog -= written.map_or(0, |written| written.outgoing.weight());
            if state.waiting.is_empty() {
                state.waiting.shrink_to(KEPT_CAPACITY);
            }
            let next = state.writing.as_ref().map(|next| next.outgoing.clone());
            (next.is_some() || state.ending.is_some()).then_some(next)
        })
        .await
    }

    /// The first reason is the one that holds.
    pub fn end(&self, ending: Ending) {
        self.state.lock().ending.get_or_insert(ending);
        self.changed.notify_waiters();
    }

    pub fn ending(&self) -> Option<Ending> {
        self.state.lock().ending.clone()
    }

    pub async fn ended(&self) -> Ending {
        self.until(|state| state.ending.clone()).await
    }

    pub fn has_more(&self) -> bool {
        !self.state.lock().waiting.is_empty()
    }

    pub(super) fn backlog(&self) -> usize {
        self.state.lock().backlog
    }

    pub(super) fn offer(&self, waiting: &Arc<Waiting>) {
        let mut state = self.state.lock();
        if state.ending.is_some() {
            return;
        }
        if state.backlog + waiting.outgoing.weight() > MAX_BACKLOG_BYTES {
            drop(state);
            return self.end_as_too_slow();
        }
        state.backlog += waiting.outgoing.weight();
        state.waiting.push_back(Arc::clone(waiting));
        drop(state);
        self.changed.notify_waiters();
    }

    /// Drops what waits. The client must learn that, so this replaces any earlier reason.
    pub(super) fn end_as_too_slow(&self) {
        let ending = Ending::new(close_code::TRY_AGAIN, "this client is too far behind");
        *self.state.lock() = State { ending: Some(ending), ..State::default() };
        self.changed.notify_waiters();
    }

    async fn until<T>(&self, mut find: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = pin!(self.changed.notified());
            if let Some(found) = find(&mut self.state.lock()) {
                return found;
            }
            changed.await;
        }
    }
}

impl Outgoing {
    /// As one server-sent event.
    pub(super) fn as_event(&self) -> Self {
        let text = String::from_utf8_lossy(&self.bytes);
        let lines = text.split("\r\n").flat_map(|lines| lines.split(['\r', '\n']));
        Message::Text(lines.flat_map(|line| ["data: ", line, "\n"]).chain(["\n"]).collect()).into()
    }

    pub(super) fn weight(&self) -> usize {
        self.bytes.len() + OVERHEAD_BYTES
    }
}

impl From<Message> for Outgoing {
    fn from(message: Message) -> Self {
        match message {
            Message::Text(text) => Self { bytes: text.into(), is_text: true },
            Message::Binary(bytes) => Self { bytes, is_text: false },
        }
    }
}

impl Ending {
    pub fn new(code: u16, reason: &str) -> Self {
        Self { code, reason: reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_can_forge_a_field_or_an_event() {
        let event = Outgoing::from(Message::Text("a\r\nid: 1\r\revent: b".into())).as_event();
        assert_eq!(event.bytes, "data: a\ndata: id: 1\ndata: \ndata: event: b\n\n");
    }
}
