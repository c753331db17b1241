use mod_sdk::{Host, Mod, Query, Result, Tool, Tx, storage::Collection};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const VISITS: Collection<String, u64> = Collection::new("visits");

fn main() {
    app().run()
}

fn app() -> Mod {
    Mod::new().get("/hello", hello).post("/visits", visit).register(Tool::new("greet", greet).read_only())
}

/// Greets someone.
#[derive(Deserialize, JsonSchema)]
struct Person {
    /// Who is greeted. Without it, the world is.
    name: Option<String>,
}

#[derive(Serialize)]
struct Greeting {
    message: String,
}

async fn hello(host: Host, Query(person): Query<Person>) -> Result<Greeting> {
    greet(host, person).await
}

async fn greet(host: Host, person: Person) -> Result<Greeting> {
    let greeting: String = host.settings().get("greeting").await?;
    let name = person.name.as_deref().unwrap_or("world");
    tracing::info!(name, "greeted");
    Ok(Greeting { message: format!("{greeting}, {name}!") })
}

/// A handler that takes a `Tx` is one transaction. It may run again after a crash, and counts once all the same.
async fn visit(tx: Tx, person: Person) -> Result<u64> {
    let (visits, name) = (tx.collection(VISITS), person.name.unwrap_or("world".into()));
    let count = visits.get(name.clone()).await?.unwrap_or(0) + 1;
    visits.put(name, &count).await?;
    Ok(count)
}

#[cfg(test)]
mod tests {
    use mod_sdk::{Value, json, testing::TestHost};

    use super::*;

    #[tokio::test]
    async fn the_route_greets_by_name() -> Result<()> {
        let host = TestHost::start(app()).await?;
        let reply: Value = host.get("/hello?name=Ada").await?.json()?;
        assert_eq!(reply, json!({"message": "Hello, Ada!"}));
        Ok(())
    }

    #[tokio::test]
    async fn a_visit_counts_once_through_a_crash() -> Result<()> {
        let host = TestHost::start(app()).await?;
        host.post("/visits", json!({"name": "Ada"})).crash_before_commit().await?;
        let count: u64 = host.post("/visits", json!({"name": "Ada"})).await?.json()?;
        assert_eq!(count, 2);
        Ok(())
    }

    #[tokio::test]
    async fn the_tool_follows_the_setting() -> Result<()> {
        let host = TestHost::builder().setting("greeting", "Howdy").start(app()).await?;
        let reply: Value = host.tool("greet", json!({})).await?.json()?;
        assert_eq!(reply, json!({"message": "Howdy, world!"}));
        Ok(())
    }
}
