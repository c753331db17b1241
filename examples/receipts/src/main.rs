//! Receipts, a mod for the shop in `examples/embed`: it hears of each order, looks it up, and shows each customer
//! their own.

use std::collections::BTreeMap;

use mod_sdk::{Access, Call, Error, Host, Mod, Result, Route};
use serde::Deserialize;

/// By order.
type Receipts = BTreeMap<String, String>;

fn main() {
    Mod::new()
        .on_event("order.placed", write_receipt)
        .register(Route::get("/mine", mine).access(Access::User))
        .run()
}

#[derive(Deserialize)]
struct Order {
    customer: String,
    item: String,
}

/// An event may come twice, so a receipt is kept under its order's id.
async fn write_receipt(host: Host, id: String) -> Result<()> {
    let Order { customer, item } = host.service("shop").call("order", &id).await?;
    let mut receipts = receipts_of(&host, &customer).await?;
    receipts.insert(id, format!("One {item}. Thank you!"));
    host.settings().set(&customer, &receipts).await
}

async fn mine(host: Host, call: Call) -> Result<Vec<String>> {
    let customer =
        call.caller().id.as_deref().ok_or_else(|| Error::bad_request("only a customer has receipts"))?;
    Ok(receipts_of(&host, customer).await?.into_values().collect())
}

async fn receipts_of(host: &Host, customer: &str) -> Result<Receipts> {
    Ok(host.settings().get::<Option<Receipts>>(customer).await?.unwrap_or_default())
}
