//! Server-sent events.

use std::time::Duration;

use serde::Serialize;
use tokio::sync::Mutex;

use super::Writer;
use crate::Result;

/// Proxies close a connection that is silent for about a minute.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// One server-sent event, for [`Response::events`](crate::Response::events).
///
/// ```
/// use mod_sdk::Event;
///
/// let event = Event::text("two\nlines").name("note").id("7");
/// assert_eq!((event.data(), event.event_name(), event.event_id()), ("two\nlines", Some("note"), Some("7")));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Event {
    data: String,
    name: Option<String>,
    id: Option<String>,
}

/// Sends the events of a response that [`Response::events`](crate::Response::events) began.
#[derive(Clone, Debug)]
// A long event is several pieces, between which nothing else may come.
pub struct EventWriter(std::sync::Arc<Mutex<Writer>>);

impl Event {
    /// Any text. A line break in it cannot begin another event.
    pub fn text(text: impl Into<String>) -> Self {
        Self { data: text.into(), ..Self::default() }
    }

    /// A value as JSON.
    pub fn json<T: Serialize + ?Sized>(value: &T) -> Result<Self> {
        Ok(Self::text(serde_json::to_string(value)?))
    }

    /// Names the kind of event, for `addEventListener`.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// A browser that reconnects sends the last id that it saw, as the header `Last-Event-ID`.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// Its text.
    pub fn data(&self) -> &str {
        &self.data
    }

    /// What [`name`](Self::name) set.
    pub fn event_name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// What [`id`](Self::id) set.
    pub fn event_id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    pub(crate) fn encode(&self) -> String {
        let field = |name, value: &Option<String>| {
            Some(format!("{name}: {}\n", value.as_ref()?.replace(['\r', '\n', '\0'], " ")))
        };
        let data = self.data.replace("\r\n", "\n");
        let data = data.split(['\r', '\n']).map(|line| format!("data: {line}\n"));
        [field("event", &self.name), field("id", &self.id)]
            .into_iter()
            .flatten()
            .chain(data)
            .chain(["\n".into()])
            .collect()
    }

    /// Reads the lines of one event. `None` if they hold no data, as a comment does not.
    pub(crate) fn decode(block: &str) -> Option<Self> {
        let values = |name: &'static str| {
            let values = block.lines().filter_map(move |line| line.strip_prefix(name)?.strip_prefix(':'));
            values.map(|value| value.strip_prefix(' ').unwrap_or(value).to_owned())
        };
        let data = values("data").reduce(|so_far, line| so_far + "\n" + &line)?;
        Some(Self { data, name: values("event").next_back(), id: values("id").next_back() })
    }
}

impl EventWriter {
    /// Waits while the client is behind. It fails once the client has left.
    pub async fn send(&self, event: Event) -> Result<()> {
        self.0.lock().await.send(event.encode()).await
    }

    pub(crate) async fn run<F: Future<Output = Result<()>>>(
        body: Writer,
        write: impl FnOnce(Self) -> F,
    ) -> Result<()> {
        let events = Self(Mutex::new(body).into());
        let keep_alive = async {
            loop {
                tokio::time::sleep(KEEP_ALIVE).await;
                _ = events.0.lock().await.send(":\n\n").await;
            }
        };
        tokio::select! {
            outcome = write(events.clone()) => outcome,
            never = keep_alive => never,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_can_forge_a_field_or_an_event() {
        let event = Event::text(" a\r\n\rdata: b").name("x\n\nevent: y").id("1\r");
        assert_eq!(event.encode(), "event: x  event: y\nid: 1 \ndata:  a\ndata: \ndata: data: b\n\n");
        assert_eq!(Event::decode(&event.encode()).unwrap().data(), " a\n\ndata: b");
        assert_eq!(Event::decode(":\n"), None);
    }
}
