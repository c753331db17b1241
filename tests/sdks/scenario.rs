//! The mod that `black_box/sdks.rs` tries, on the Rust SDK. Each other SDK has the same mod in a folder beside this.

use std::{fs::File, process};

use axum::{
    Extension, Json, Router,
    body::Body,
    extract::Path as AxumPath,
    http::{HeaderMap, HeaderValue, header},
    middleware,
    response::AppendHeaders,
    routing::{get, post},
};
use mod_sdk::{
    Access, Call, Caller, Chain, Client, Error, Host, Message, Mod, Multipart, Nest, Path, Query, RawJson,
    Response, Result, Route, Socket, Timestamp, Tx, Upload, Value, json,
    services::Job,
    storage::{Collection, Listing},
};
use schemars::JsonSchema;
use serde::Deserialize;

const ORDERS: Collection<u64, String> = Collection::new("orders");
const TITLE: Chain<String> = Chain::new("title");

#[derive(Deserialize, JsonSchema)]
struct Options {
    limit: Option<u32>,
    deny: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
struct Terms {
    a: i64,
    b: i64,
}

#[derive(Deserialize, JsonSchema)]
struct Order {
    /// What the handler does after its writes.
    fate: String,
}

fn main() {
    let live = Socket::new("/live/{room}", answer).on_open(join).on_close(leave);
    Mod::new()
        .get("/items/{id}", item)
        .post("/echo", async |body: RawJson| Ok(body))
        .get("/teapot", async || Err::<(), _>(Error::status(418, "short and stout")))
        .get("/broken", async || Err::<(), _>("a private detail".into()))
        .get("/bytes", async || {
            Ok(Response::bytes("image/png", Vec::from_iter(0..=255)).status(201).header("x-own", "é"))
        })
        .tool("add", async |Terms { a, b }: Terms| Ok(json!({"sum": a + b})))
        .get("/values", values)
        .put("/greeting", async |host: Host, greeting: String| {
            host.settings().set("greeting", &greeting).await
        })
        .put("/kv/{key}", async |host: Host, Path(key): Path<String>, value: Value| {
            host.storage().put(&key, &value).await
        })
        .get("/kv/{key}", async |host: Host, Path(key): Path<String>| host.storage().get::<Value>(&key).await)
        .get("/kv", keys)
        .register(Route::post("/visits", visit).access(Access::User))
        .post("/orders", place)
        .get("/orders", async |host: Host| host.storage().collection(ORDERS).all().await)
        .job("ship", async |tx: Tx, id: u64| tx.collection(ORDERS).put(id, &"shipped".into()).await)
        .on_event("order.paid", async |host: Host, payload: Value| host.storage().put("paid", &payload).await)
        .extend(TITLE, tidy)
        .register(live.access(Access::User).idempotent(true))
        .get("/events/{room}", async |Path(room): Path<String>| Ok(Response::topics([room])))
        .register(Route::put("/upload", measure).max_body_bytes(1 << 30))
        .register(Route::put("/small", measure).max_body_bytes(100_000))
        .register(Nest::new("/app", app()).access(Access::User).max_body_bytes(1 << 30))
        // The rest is for the tests of the host, and only this SDK has it.
        .socket(
            "/once",
            async |message: Message| if message.text()? == "crash" { process::exit(3) } else { Ok(message) },
        )
        .register(Route::post("/form", form).max_body_bytes(1 << 30))
        .register(Route::put("/file", save).max_body_bytes(1 << 30).idempotent(true))
        .get("/file", async |call: Call, host: Host| {
            Response::file(&call, host.data_dir().join("file.txt")).await
        })
        .run()
}

async fn item(call: Call, Path(id): Path<u64>, Query(options): Query<Options>) -> Result<Value> {
    Ok(json!({"id": id, "limit": options.limit, "caller": call.caller().kind, "own": call.header("x-own")}))
}

async fn values(host: Host) -> Result<Value> {
    let greeting: String = host.settings().get("greeting").await?;
    let key = host.secrets().get("key").await?;
    Ok(json!({"greeting": greeting, "keyLength": key.map(|key| key.expose().len())}))
}

async fn keys(host: Host) -> Result<Vec<String>> {
    let page = host.storage().list::<Value>(Listing::prefix("k").reverse().limit(2)).await?;
    Ok(page.items.into_iter().map(|item| item.key).collect())
}

async fn visit(tx: Tx) -> Result<u64> {
    let visits = tx.for_user().get("visits").await?.unwrap_or(0) + 1;
    tx.for_user().put("visits", &visits).await.map(|()| visits)
}

async fn place(tx: Tx, host: Host, Order { fate }: Order) -> Result<u64> {
    let id = tx.next_id(ORDERS).await?;
    tx.collection(ORDERS).put(id, &"placed".into()).await?;
    tx.schedule(Job::once(format!("ship-{id}"), Timestamp::now()).calls("ship", json!(id))).await?;
    host.sockets().publish("orders", format!("{id} {fate}")).await?;
    match fate.as_str() {
        "crash" if File::create_new(host.data_dir().join("crashed")).is_ok() => process::exit(3),
        "refuse" => Err(Error::bad_request("no")),
        _ => Ok(id),
    }
}

async fn tidy(title: String) -> Result<Option<String>> {
    match title.trim() {
        "bad" => Err(Error::reject("not that title")),
        trimmed => Ok((trimmed != title).then(|| trimmed.into())),
    }
}

async fn join(client: Client, Path(room): Path<String>, Query(options): Query<Options>) -> Result<()> {
    if options.deny == Some(true) {
        return Err(Error::forbidden("not this room"));
    }
    client.subscribe([room]);
    client.set_state(&0)
}

async fn answer(
    host: Host,
    call: Call,
    client: Client,
    Path(room): Path<String>,
    message: Message,
) -> Result<Message> {
    let count = client.state::<u32>()? + 1;
    client.set_state(&count)?;
    let Message::Text(text) = &message else {
        return Ok(Vec::from_iter(message.bytes().iter().rev().copied()).into());
    };
    match text.split_once(' ').unwrap_or((text, "")) {
        ("say", words) => host.sockets().publish(&room, words).await?,
        ("tell", id) => host.sockets().send(id, "psst").await?,
        ("join", topic) => client.subscribe([topic]),
        ("bye", _) => host.sockets().close(client.id(), 4001, "as asked").await?,
        ("id", _) => return Ok(client.id().into()),
        ("who", _) => return Ok(call.caller().id.clone().unwrap_or_default().into()),
        ("refuse", _) => return Err(Error::bad_request("not that")),
        ("fail", _) => return Err("a private detail".into()),
        _ => {}
    }
    Ok(format!("{count} {text}").into())
}

async fn leave(host: Host, client: Client) -> Result<()> {
    host.storage().put("closed", &json!([client.close_code(), client.state::<u32>()?])).await
}

async fn measure(mut upload: Upload) -> Result<Value> {
    let (mut length, mut last) = (0, None);
    while let Some(part) = upload.next_part().await? {
        (length, last) = (length + part.len(), part.last().copied());
    }
    Ok(json!({"length": length, "last": last}))
}

fn app() -> Router {
    let hello = async |AxumPath(name): AxumPath<String>, Extension(caller): Extension<Caller>| {
        Json(json!({"name": name, "user": caller.user()}))
    };
    let cookies = async |headers: HeaderMap| {
        let set = AppendHeaders([
            (header::SET_COOKIE, "a=1"),
            (header::SET_COOKIE, "b=2; Domain=localhost; HttpOnly"),
        ]);
        (set, headers.get(header::COOKIE).map(|cookie| cookie.as_bytes().to_vec()).unwrap_or_default())
    };
    let mark = async |mut response: axum::response::Response| {
        response.headers_mut().insert("x-layer", HeaderValue::from_static("seen"));
        response
    };
    Router::new()
        .route("/", get(async || "the root"))
        .route("/hello/{name}", get(hello))
        .route("/cookies", get(cookies))
        .route("/echo", post(async |body: Body| body))
        .layer(middleware::map_response(mark))
}

async fn form(host: Host, mut form: Multipart) -> Result<Vec<Value>> {
    let mut fields = Vec::new();
    while let Some(field) = form.next_field().await? {
        match (field.name(), field.file_name().map(String::from)) {
            ("skipped", _) => {}
            (_, Some(name)) => {
                fields.push(json!([name, field.save(host.data_dir().join("file.txt")).await?]))
            }
            (_, None) => fields.push(field.text().await?.into()),
        }
    }
    Ok(fields)
}

async fn save(host: Host, upload: Upload) -> Result<u64> {
    upload.save(host.data_dir().join("file.txt")).await
}
