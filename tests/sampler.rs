//! A mod that uses every part of the SDK, so that the tests meet the SDK as a host does.

use std::{fs, sync::Arc};

use mod_sdk::{
    Body, Call, Error, Event, Host, Mod, Path, Progress, Query, Response, Result, Route, Secret, Slot, State,
    Tool, Ui, Value, Watch, json,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracing::{Instrument, field::Empty};

struct Shared {
    greeting: Watch<String>,
}

fn main() {
    Mod::with_state(async |host: Host| Ok(Shared { greeting: host.settings().watch("greeting") }))
        .get("/users/{user}/posts/{post}", post)
        .post("/people", async |person: Person| Ok(person))
        .put("/bytes", reverse)
        .get("/greeting", async |shared: State<Shared>| shared.greeting.get().await)
        .post("/count", async |host: Host| {
            host.settings().update("count", |n: Option<u32>| Some(n.unwrap_or(0) + 1)).await
        })
        .get("/secret", secret)
        .get("/about", about)
        .get("/panic", async || -> Result<()> { panic!("a bug in one handler") })
        .get("/missing-file", async || Ok(fs::read_to_string("no-such-file")?))
        .get("/teapot", async || -> Result<()> { Err(Error::status(418, "short and stout")) })
        .register(Route::get("/patient", patient).timeout(std::time::Duration::from_millis(100)))
        .get("/download/{mib}", download)
        .get("/ticks", ticks)
        .get("/torn", torn)
        .register(
            Route::post("/tree", async |tree: Tree| Ok(tree)).summary("Returns a tree").returns::<Tree>(),
        )
        .register(Tool::new("greet", greet).read_only().returns::<Person>())
        .register(Ui::new(Slot::Control, "panel.js").title("Sampler"))
        .task(follow_greeting)
        .on_deactivate(async |host: Host| Ok(fs::write(host.data_dir().join("cleaned"), "")?))
        .run()
}

/// Greets a person.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Person {
    /// What they are called.
    name: String,
    age: Option<u8>,
}

#[derive(Deserialize, JsonSchema)]
struct Page {
    limit: Option<u32>,
}

async fn post(Path((user, post)): Path<(String, u32)>, Query(page): Query<Page>) -> Result<Value> {
    Ok(json!([user, post, page.limit]))
}

async fn reverse(body: Body) -> Result<Response> {
    let reversed: Vec<_> = body.bytes().await?.iter().rev().copied().collect();
    Ok(Response::bytes("application/x-reversed", reversed).status(201).header("x-made-by", "sampler"))
}

async fn secret(host: Host, call: Call) -> Result<Value> {
    let span = tracing::info_span!("read the key", tries = 1, exposed = Empty, outgoing = Empty);
    let key: Secret = host.secrets().require("key").instrument(span.clone()).await?;
    span.record("exposed", key.expose()).record("outgoing", span.in_scope(|| call.traceparent()));
    tracing::info!(exposed = key.expose(), "read the key");
    Ok(json!({"debug": format!("{key:?}"), "length": key.expose().len()}))
}

async fn about(host: Host, call: Call) -> Result<Value> {
    Ok(
        json!({"id": host.id(), "version": host.version(), "dataDir": host.data_dir(), "baseUrl": host.base_url(),
              "operator": call.caller().is_operator(), "trace": call.header("X-Trace"), "requestId": call.request_id()}),
    )
}

async fn patient(host: Host, call: Call) -> Result<()> {
    call.cancelled().await;
    Ok(fs::write(host.data_dir().join("cancelled"), "")?)
}

async fn greet(call: Call, person: Person) -> Result<Person> {
    call.progress(Progress::new(1.0).of(1.0));
    Ok(Person { name: format!("Hello, {}", person.name), ..person })
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Tree {
    children: Vec<Tree>,
}

/// Each MiB is filled with its number. The file `sent` counts them.
async fn download(host: Host, Path(mib): Path<usize>) -> Result<Response> {
    let response = Response::stream("application/octet-stream", async move |body| {
        for n in 0..mib {
            body.send(vec![n as u8; 1 << 20]).await?;
            fs::write(host.data_dir().join("sent"), vec![0; n + 1])?;
        }
        Ok(())
    });
    Ok(response.header("content-length", (mib << 20).to_string()))
}

async fn ticks(host: Host, call: Call) -> Result<Response> {
    Ok(Response::events(async move |events| {
        let left = call.cancelled();
        events.send(Event::json(&std::process::id())?.name("pid")).await?;
        left.await;
        let refused = events.send(Event::text("too late")).await.is_err();
        tracing::info!(refused, "the client has left");
        Ok(fs::write(host.data_dir().join("left"), "")?)
    }))
}

async fn torn() -> Result<Response> {
    Ok(Response::stream("text/plain", async |body| {
        body.send("the first part").await?;
        Err("the disk went away".into())
    }))
}

async fn follow_greeting(host: Host, shared: State<Shared>) -> Result<()> {
    struct OnEnd(Arc<std::path::Path>);

    impl Drop for OnEnd {
        fn drop(&mut self) {
            _ = fs::write(self.0.join("task-ended"), "");
        }
    }

    let (_on_end, mut greeting) = (OnEnd(host.data_dir().into()), shared.greeting.clone());
    loop {
        let now = greeting.changed().await?;
        tracing::warn!("the greeting is now {now}");
    }
}
