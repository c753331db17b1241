//! The verbs for connections, usage and budgets.

use std::collections::BTreeMap;

use jiff::Span;
use modhost_common::error::{Code, Result};
use modhost_engine::engine::{
    Engine,
    verb::{AnyObject, Input, NoBody, Verb, Verbs},
};
use modhost_protocol::services::Generation;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use super::{
    Models,
    connections::ConnectionChange,
    queries,
    queries::{ConnectionRecord, Spending},
};

const MAX_DAYS: u32 = 366;
const MAX_SPENDING_ROWS: usize = 5000;

pub const LIST_CONNECTIONS: Verb<0, Connections> = Verb::get("list_connections", "models/connections")
    .for_viewers()
    .summary("List the connections, without their keys.")
    .answers("The connections");

pub const SET_CONNECTION: Verb<1, ConnectionRecord, ConnectionChange> =
    Verb::put("set_connection", "models/connections/{connection}")
        .summary("Add a connection, or change one.")
        .answers("The connection as it now is")
        .audit("models.set");

pub const REMOVE_CONNECTION: Verb<1, Value> =
    Verb::delete("remove_connection", "models/connections/{connection}")
        .summary("Remove a connection with its key.")
        .answers_as::<AnyObject>("`{id}`")
        .audit("models.remove");

pub const TEST_CONNECTION: Verb<1, Generation, Trial> =
    Verb::post("test_connection", "models/connections/{connection}/test")
        .summary("Ask a connection's model for one word.")
        .answers_as::<AnyObject>("The generation, with any failure in its `error`");

pub const MODEL_USAGE: Verb<0, ModelUsage, NoBody, Days> = Verb::get("model_usage", "models/usage")
    .for_viewers()
    .summary("Show what each mod has used, and may use.")
    .answers("The usage by day, mod and model, and the budgets");

pub const SET_BUDGET: Verb<1, Budget, Budget> = Verb::put("set_budget", "mods/{id}/budget")
    .summary("Give a mod a daily budget.")
    .answers("The budget, which is now in force")
    .audit("models.budget");

pub const REMOVE_BUDGET: Verb<1, Budget> = Verb::delete("remove_budget", "mods/{id}/budget")
    .summary("Remove a mod's budget.")
    .answers("The mod no longer has a budget")
    .audit("models.budget");

pub(crate) fn verbs() -> Verbs {
    Verbs::new()
        .add(LIST_CONNECTIONS, async |engine, _| {
            let adapters = engine.service::<Models>()?.adapters.names();
            Ok(Connections { connections: queries::connections(engine.store()).await?, adapters })
        })
        .add(SET_CONNECTION, async |engine, Input { path: [connection], body, .. }| {
            engine.service::<Models>()?.set_connection(&connection, body).await
        })
        .add(REMOVE_CONNECTION, async |engine, Input { path: [connection], .. }| {
            engine.service::<Models>()?.remove_connection(&connection).await?;
            Ok(json!({"id": connection}))
        })
        .add(TEST_CONNECTION, async |engine, Input { path: [connection], body, .. }| {
            engine.service::<Models>()?.try_connection(&connection, body.model).await
        })
        .add(MODEL_USAGE, async |engine, Input { query, .. }| usage(&engine, query.days.unwrap_or(7)).await)
        .add(SET_BUDGET, async |engine, Input { path: [id], body, .. }| {
            let id = engine.installed_id(&id).await?;
            if body.daily_tokens.is_none() {
                return Err(Code::InvalidArguments
                    .because("the body has no `dailyTokens`")
                    .fix("DELETE removes a budget"));
            }
            queries::set_budget(engine.store(), &id, body.daily_tokens).await.map(|()| body)
        })
        .add(REMOVE_BUDGET, async |engine, Input { path: [id], .. }| {
            let id = engine.installed_id(&id).await?;
            queries::set_budget(engine.store(), &id, None).await.map(|()| Budget { daily_tokens: None })
        })
}

async fn usage(engine: &Engine, days: u32) -> Result<ModelUsage> {
    let store = engine.store();
    let today = engine.service::<Models>()?.today().await?;
    let first = today.saturating_sub(Span::new().days(i64::from(days.clamp(1, MAX_DAYS) - 1)));
    let usage = queries::spending(store, &first.to_string(), MAX_SPENDING_ROWS).await?;
    Ok(ModelUsage { today: today.to_string(), usage, budgets: queries::budgets(store).await? })
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Connections {
    /// The default one first.
    pub connections: Vec<ConnectionRecord>,
    /// Those that this host has.
    pub adapters: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Trial {
    /// Without it, the connection's first.
    pub model: Option<String>,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Days {
    /// Today and the days before it: 7 without it, and 366 at most.
    pub days: Option<u32>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Budget {
    /// Input and output together. A request must have it. In an answer, null means that there is no budget.
    pub daily_tokens: Option<u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ModelUsage {
    /// In the operator's time zone.
    pub today: String,
    /// Newest first.
    pub usage: Vec<Spending>,
    /// Tokens a day, by mod.
    pub budgets: BTreeMap<String, i64>,
}
