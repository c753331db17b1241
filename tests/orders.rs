//! A mod on the SDK whose route and job are transactional.

use std::{fs::File, process};

use mod_sdk::{Error, Host, Mod, Result, Timestamp, Tx, json, services::Job, storage::Collection};
use schemars::JsonSchema;
use serde::Deserialize;

const ORDERS: Collection<u64, String> = Collection::new("orders");

#[derive(Deserialize, JsonSchema)]
struct Order {
    /// What the handler does after its writes.
    fate: String,
}

fn main() {
    Mod::new()
        .get("/orders", async |host: Host| host.storage().collection(ORDERS).all().await)
        .post("/orders", place)
        .job("ship", async |tx: Tx, id: u64| tx.collection("orders").put(id, &"shipped".to_owned()).await)
        .run()
}

async fn place(tx: Tx, host: Host, Order { fate }: Order) -> Result<u64> {
    let id = tx.next_id(ORDERS).await?;
    tx.collection(ORDERS).put(id, &"placed".into()).await?;
    tx.schedule(Job::once(format!("ship-{id}"), Timestamp::now()).calls("ship", json!(id))).await?;
    match fate.as_str() {
        "crash" if File::create_new(host.data_dir().join("crashed")).is_ok() => process::exit(3),
        "setting" => host.settings().set("last", &id).await?,
        "refuse" => return Err(Error::bad_request("no")),
        _ => {}
    }
    Ok(id)
}
