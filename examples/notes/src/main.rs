//! Notes: routes, a tool, a setting, a secret, transactions, a data migration, and three pages.

mod migration;

use std::time::UNIX_EPOCH;

use mod_sdk::{
    Access, Call, Error, Host, Mod, Path, Query, Response, Result, Route, Secret, Tool, Tx,
    storage::{Collection, Listing},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Anyone may try a share key, so a short one could be guessed.
const MIN_KEY_LENGTH: usize = 12;
const NOTES: Collection<u64, Note> = Collection::new("notes");

#[derive(Serialize, Deserialize)]
struct Note {
    id: u64,
    text: String,
    /// Seconds since 1970.
    written: u64,
}

fn main() {
    Mod::with_state(migration::take_over_folder)
        .get("/notes", list)
        .post("/notes", add)
        .get("/notes/{id}", read)
        .delete("/notes/{id}", remove)
        .get("/sharing", sharing)
        .put("/sharing", share)
        .delete("/sharing", stop_sharing)
        .register(Route::get("/shared", shared).access(Access::Public))
        .register(Tool::new("find", find).read_only())
        .run()
}

async fn newest_first(host: &Host, Page { limit, before }: Page) -> Result<Vec<Note>> {
    let (mut notes, mut cursor, limit) = (Vec::new(), None, limit.unwrap_or(usize::MAX));
    loop {
        let page = host.storage().collection(NOTES).list(Listing::default().reverse().after(cursor)).await?;
        let older = page
            .items
            .into_iter()
            .map(|entry| entry.value)
            .filter(|note| note.id < before.unwrap_or(u64::MAX));
        notes.extend(older.take(limit - notes.len()));
        cursor = page.next_cursor;
        if cursor.is_none() || notes.len() == limit {
            return Ok(notes);
        }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
struct Page {
    limit: Option<usize>,
    /// The id of the last note of the page before.
    before: Option<u64>,
}

async fn list(host: Host, Query(page): Query<Page>) -> Result<Vec<Note>> {
    newest_first(&host, Page { limit: page.limit.or(Some(100)), ..page }).await
}

#[derive(Deserialize, JsonSchema)]
struct NewNote {
    text: String,
}

/// It takes a `Tx`, so a note that is in flight at a crash is added once all the same.
async fn add(host: Host, tx: Tx, new: NewNote) -> Result<Response> {
    let max_length: usize = host.settings().get("maxLength").await?;
    if new.text.chars().count() > max_length {
        return Err(Error::status(422, format!("a note has at most {max_length} characters")));
    }
    let note =
        Note { id: tx.next_id(NOTES).await?, text: new.text, written: UNIX_EPOCH.elapsed()?.as_secs() };
    tx.collection(NOTES).put(note.id, &note).await?;
    Ok(Response::json(&note)?.status(201))
}

async fn read(host: Host, Path(id): Path<u64>) -> Result<Note> {
    host.storage()
        .collection(NOTES)
        .get(id)
        .await?
        .ok_or_else(|| Error::not_found(format!("there is no note {id}")))
}

async fn remove(tx: Tx, Path(id): Path<u64>) -> Result<Response> {
    tx.collection(NOTES).delete(id).await?;
    Ok(Response::empty())
}

async fn shared(host: Host, call: Call) -> Result<Vec<Note>> {
    match (host.secrets().get("shareKey").await?, call.header("x-share-key")) {
        (Some(key), Some(shown)) if key.matches(shown) => newest_first(&host, Page::default()).await,
        _ => Err(Error::forbidden("send the share key as X-Share-Key")),
    }
}

#[derive(Serialize)]
struct Sharing {
    shared: bool,
}

async fn sharing(host: Host) -> Result<Sharing> {
    Ok(Sharing { shared: host.secrets().has("shareKey").await? })
}

#[derive(Deserialize, JsonSchema)]
struct Share {
    key: String,
}

async fn share(host: Host, Share { key }: Share) -> Result<Sharing> {
    if key.chars().count() < MIN_KEY_LENGTH {
        return Err(Error::status(422, format!("a share key has at least {MIN_KEY_LENGTH} characters")));
    }
    host.secrets().set("shareKey", &Secret::new(key)).await?;
    sharing(host).await
}

async fn stop_sharing(host: Host) -> Result<Sharing> {
    host.secrets().clear("shareKey").await?;
    sharing(host).await
}

/// Finds the notes that contain a text, newest first.
#[derive(Deserialize, JsonSchema)]
struct Find {
    /// The text to look for, in any letter case.
    text: String,
}

async fn find(host: Host, wanted: Find) -> Result<Vec<Note>> {
    let wanted = wanted.text.to_lowercase();
    let mut notes = newest_first(&host, Page::default()).await?;
    notes.retain(|note| note.text.to_lowercase().contains(&wanted));
    Ok(notes)
}
