//! The SQL of each mod's usage of models, and of its budget.

use std::collections::BTreeMap;

use modhost_common::error::Result;
use modhost_protocol::{ModId, services::Usage};
use modhost_store::{Store, database::columns::count};
use serde::{Deserialize, Serialize};
use sqlx::{Any, AnyConnection, Executor, Row, any::AnyRow};
use utoipa::ToSchema;

/// Whose spending on what.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Account {
    #[serde(rename = "mod")]
    pub mod_id: String,
    /// In the operator's time zone.
    pub day: String,
    pub connection: String,
    pub model: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Spending {
    #[serde(flatten)]
    pub account: Account,
    pub requests: i64,
    pub input_tokens: i64,
    pub output_tokens: i64,
}

pub struct Budget {
    pub left: u64,
    /// The tokens reserved for requests in flight. They are not part of `left`.
    pub set_aside: u64,
}

/// Reserves as many tokens as `decide` returns for the mod's remaining budget. A mod's reservations run one at a time.
pub async fn reserve_tokens(
    store: &Store,
    account: &Account,
    decide: impl FnOnce(Option<Budget>) -> Result<u64>,
) -> Result<u64> {
    let mut transaction = store.writers()?.begin().await?;
    let lock = sqlx::query("UPDATE model_budgets SET daily_tokens = daily_tokens WHERE mod_id = $1");
    lock.bind(&account.mod_id).execute(&mut *transaction).await?;
    let reserved = decide(read_budget(&mut *transaction, account).await?)?;
    add(&mut transaction, account, [1, 0, 0, count(reserved)]).await?;
    transaction.commit().await?;
    Ok(reserved)
}

/// Replaces a request's reservation with the tokens that it used.
pub async fn settle_tokens(store: &Store, account: &Account, reserved: u64, usage: Usage) -> Result<()> {
    // The provider's counts are capped, so that they cannot overflow a column.
    let [input, output] =
        [usage.input_tokens, usage.output_tokens].map(|tokens| count(tokens.min(u32::MAX.into())));
    add(&mut *store.writers()?.acquire().await?, account, [0, input, output, -count(reserved)]).await
}

pub async fn budget_left(store: &Store, account: &Account) -> Result<Option<u64>> {
    Ok(read_budget(store.readers()?, account).await?.map(|budget| budget.left))
}

pub async fn budgets(store: &Store) -> Result<BTreeMap<String, i64>> {
    let select = sqlx::query_as("SELECT mod_id, daily_tokens FROM model_budgets");
    Ok(select.fetch_all(store.readers()?).await?.into_iter().collect())
}

pub async fn set_budget(store: &Store, id: &ModId, daily_tokens: Option<u64>) -> Result<()> {
    let statement = match daily_tokens {
        None => sqlx::query("DELETE FROM model_budgets WHERE mod_id = $1").bind(id.as_str()),
        Some(tokens) => sqlx::query(
            "INSERT INTO model_budgets (mod_id, daily_tokens) VALUES ($1, $2) ON CONFLICT (mod_id) DO UPDATE SET daily_tokens = $2",
        )
        .bind(id.as_str())
        .bind(count(tokens)),
    };
    statement.execute(store.writers()?).await?;
    Ok(())
}

/// The usage from `first_day` on, newest first.
pub async fn spending(store: &Store, first_day: &str, most: usize) -> Result<Vec<Spending>> {
    let select = sqlx::query(
        "SELECT mod_id, day, connection_id, model, requests, input_tokens, output_tokens FROM model_usage \
         WHERE day >= $1 ORDER BY day DESC, mod_id, connection_id, model LIMIT $2",
    );
    let rows = select.bind(first_day).bind(count(most)).fetch_all(store.readers()?).await?;
    Ok(rows.iter().map(spending_from_row).collect::<sqlx::Result<_>>()?)
}

fn spending_from_row(row: &AnyRow) -> sqlx::Result<Spending> {
    Ok(Spending {
        account: Account {
            mod_id: row.try_get("mod_id")?,
            day: row.try_get("day")?,
            connection: row.try_get("connection_id")?,
            model: row.try_get("model")?,
        },
        requests: row.try_get("requests")?,
        input_tokens: row.try_get("input_tokens")?,
        output_tokens: row.try_get("output_tokens")?,
    })
}

async fn read_budget(
    executor: impl Executor<'_, Database = Any>,
    account: &Account,
) -> Result<Option<Budget>> {
    let select = sqlx::query(
        "SELECT daily_tokens, used, set_aside FROM model_budgets, ( \
             SELECT CAST(COALESCE(SUM(input_tokens + output_tokens), 0) AS BIGINT) AS used, \
                 CAST(COALESCE(SUM(reserved_tokens), 0) AS BIGINT) AS set_aside \
             FROM model_usage WHERE mod_id = $1 AND day = $2) AS today WHERE mod_id = $1",
    );
    let row = select.bind(&account.mod_id).bind(&account.day).fetch_optional(executor).await?;
    Ok(row.as_ref().map(budget_from_row).transpose()?)
}

fn budget_from_row(row: &AnyRow) -> sqlx::Result<Budget> {
    let daily_tokens: i64 = row.try_get("daily_tokens")?;
    let used: i64 = row.try_get("used")?;
    let set_aside: i64 = row.try_get("set_aside")?;
    let tokens = |count: i64| count.max(0).unsigned_abs();
    Ok(Budget { left: tokens(daily_tokens - used - set_aside), set_aside: tokens(set_aside) })
}

/// Adds `amounts` to the account's requests, input tokens, output tokens and reserved tokens, in that order.
async fn add(connection: &mut AnyConnection, account: &Account, amounts: [i64; 4]) -> Result<()> {
    let upsert = sqlx::query(
        "INSERT INTO model_usage (mod_id, day, connection_id, model, requests, input_tokens, output_tokens, reserved_tokens) \
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (mod_id, day, connection_id, model) DO UPDATE SET \
             requests = model_usage.requests + $5, input_tokens = model_usage.input_tokens + $6, \
             output_tokens = model_usage.output_tokens + $7, reserved_tokens = model_usage.reserved_tokens + $8",
    );
    let upsert =
        upsert.bind(&account.mod_id).bind(&account.day).bind(&account.connection).bind(&account.model);
    amounts.into_iter().fold(upsert, |upsert, amount| upsert.bind(amount)).execute(connection).await?;
    Ok(())
}
