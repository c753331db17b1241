//! Chat rooms, with a page on the mod's own origin and their history in storage.
//!
//! The mod keeps nothing in memory. The host holds the sockets, and each message is one transaction.

use mod_sdk::{
    Access, Client, Error, Host, Mod, Path, Query, Response, Result, Route, Socket, Tx,
    storage::{Listing, Records, Storage},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const HISTORY: u32 = 100;
const MAX_NAME_CHARS: usize = 40;
const MAX_TEXT_CHARS: usize = 2000;

#[derive(Deserialize, JsonSchema)]
struct Joining {
    name: String,
}

#[derive(Deserialize, JsonSchema)]
struct Said {
    text: String,
}

#[derive(Serialize, Deserialize)]
struct Line {
    id: u64,
    name: String,
    text: String,
}

fn main() {
    app().run()
}

fn app() -> Mod {
    Mod::new()
        .register(Route::get("/", page).access(Access::Public))
        .register(Route::get("/page.js", script).access(Access::Public))
        .register(Route::get("/rooms/{room}/history", history).access(Access::Public))
        .register(Socket::new("/rooms/{room}", say).on_open(join).access(Access::Public))
}

async fn page() -> Result<Response> {
    Ok(Response::html(include_str!("../ui/page.html"))
        .header("content-security-policy", "default-src 'self'"))
}

async fn script() -> Result<Response> {
    Ok(Response::bytes("text/javascript", include_str!("../ui/page.js")))
}

async fn history(host: Host, Path(room): Path<String>) -> Result<Vec<Line>> {
    let newest = lines(&host.storage(), &room).list(Listing::default().reverse().limit(HISTORY)).await?;
    Ok(newest.items.into_iter().rev().map(|entry| entry.value).collect())
}

async fn join(
    client: Client,
    Path(room): Path<String>,
    Query(Joining { name }): Query<Joining>,
) -> Result<()> {
    check_length("a room", &room, MAX_NAME_CHARS)?;
    check_length("a name", &name, MAX_NAME_CHARS)?;
    client.subscribe([room]);
    client.set_state(&name)
}

/// The line is stored and published together, or not at all.
async fn say(
    tx: Tx,
    host: Host,
    client: Client,
    Path(room): Path<String>,
    Said { text }: Said,
) -> Result<()> {
    check_length("a message", &text, MAX_TEXT_CHARS)?;
    let line = Line { id: tx.next_id(&room).await?, name: client.state()?, text };
    lines(&tx, &room).put(line.id, &line).await?;
    host.sockets().publish(&room, serde_json::to_string(&line)?).await
}

fn lines(storage: &Storage, room: &str) -> Records<u64, Line> {
    storage.collection(room)
}

fn check_length(what: &str, text: &str, most: usize) -> Result<()> {
    if (1..=most).contains(&text.chars().count()) {
        return Ok(());
    }
    Err(Error::bad_request(format!("{what} has 1 to {most} characters")))
}

#[cfg(test)]
mod tests {
    use mod_sdk::{Value, json, testing::TestHost};

    use super::*;

    #[tokio::test]
    async fn a_line_reaches_its_room_and_its_history() -> Result<()> {
        let host = TestHost::start(app()).await?;
        let (mut speaker, mut listener) =
            (host.socket("/rooms/tea?name=a").await?, host.socket("/rooms/tea?name=b").await?);
        speaker.send(r#"{"text": "hello"}"#).await?;
        let line = json!({"id": 1, "name": "a", "text": "hello"});
        assert_eq!(listener.receive().await?.json::<Value>()?, line);
        assert_eq!(host.get("/rooms/tea/history").await?.json::<Value>()?, json!([line]));

        assert!(listener.send(r#"{"text": ""}"#).await.is_err() && listener.receive().await.is_err());
        assert_eq!(listener.close_code(), Some(4400));
        assert_eq!(host.socket("/rooms/tea").await.unwrap_err().status_code(), Some(400));
        Ok(())
    }
}
