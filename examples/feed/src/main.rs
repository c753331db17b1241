//! A live feed of server-sent events. Its listeners are in memory, so its manifest says `exclusive`: a second
//! instance would have listeners of its own.

use mod_sdk::{Event, Mod, Response, Result, Route, State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast::{Sender, error::RecvError};

/// How far a slow listener may fall behind before it misses messages. It never slows the others.
const BACKLOG: usize = 256;

type Feed = Sender<Message>;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Message {
    text: String,
}

#[derive(Serialize, JsonSchema)]
struct Posted {
    listeners: usize,
}

fn main() {
    app().run()
}

fn app() -> Mod<Feed> {
    Mod::with_state(async |_| Ok(Feed::new(BACKLOG)))
        .register(Route::get("/messages", listen).summary("Streams messages as they are posted"))
        .register(Route::post("/messages", post).summary("Posts a message").returns::<Posted>())
}

async fn post(feed: State<Feed>, message: Message) -> Result<Posted> {
    Ok(Posted { listeners: feed.send(message).unwrap_or(0) })
}

async fn listen(feed: State<Feed>) -> Result<Response> {
    // Before the answer, so that a client which has the headers misses nothing.
    let mut messages = feed.subscribe();
    // When the client leaves, this is dropped, and its subscription with it.
    Ok(Response::events(async move |events| {
        loop {
            match messages.recv().await {
                Ok(message) => events.send(Event::json(&message)?).await?,
                Err(RecvError::Lagged(count)) => events.send(Event::json(&count)?.name("missed")).await?,
                Err(RecvError::Closed) => return Ok(()),
            }
        }
    }))
}

#[cfg(test)]
mod tests {
    use mod_sdk::{Value, json, testing::TestHost};

    use super::*;

    #[tokio::test]
    async fn a_listener_gets_what_is_posted_until_it_leaves() -> Result<()> {
        let host = TestHost::start(app()).await?;
        let post = async || host.post("/messages", json!({"text": "hi"})).await?.json::<Value>();
        let mut listener = host.get("/messages").open().await?;
        assert_eq!(post().await?, json!({"listeners": 1}));
        assert_eq!(listener.next_event().await?, Some(Event::text(r#"{"text":"hi"}"#)));

        drop(listener);
        assert_eq!(post().await?, json!({"listeners": 0}));
        Ok(())
    }
}
