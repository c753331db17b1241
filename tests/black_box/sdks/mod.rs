//! One suite of scenarios for every SDK, so that they cannot drift. Each SDK's side is in `tests/sdks/`.

use std::io::Read;

use tokio_tungstenite::tungstenite::{
    Message,
    protocol::{CloseFrame, frame::coding::CloseCode},
};

use crate::harness::*;

macro_rules! scenarios {
    ($package:expr $(, #[$needs:meta])?) => {
        scenarios!($package $(, #[$needs])?; routes_and_tools values_and_storage transactions_jobs_and_events points sockets
            sockets_outlast_the_mod uploads a_framework);
    };
    ($package:expr $(, #[$needs:meta])?;) => {};
    ($package:expr $(, #[$needs:meta])?; $scenario:ident $($rest:ident)*) => {
        #[test]
        $(#[$needs])?
        fn $scenario() {
            super::$scenario(&super::running($package));
        }

        scenarios!($package $(, #[$needs])?; $($rest)*);
    };
}

mod javascript;
mod python;

mod rust {
    scenarios!(super::Package::of("scenario"));
}

/// The manifest's fields that every SDK's mod has.
pub fn scenario(package: Package) -> Package {
    package
        .per_host()
        .with("exclusive", false)
        .with("restart", tireless())
        .with("extends", json!({"title": {}}))
        .with("settings", json!({"greeting": {"type": "string", "default": "Hello"}}))
        .with("secrets", json!({"key": {}}))
        .with("permissions", json!({"services": ["events", "scheduler"], "site": true}))
}

fn running(package: Package) -> Host {
    Host::running(scenario(package))
}

fn put(host: &Api, path: &str, value: &Value) -> Reply {
    host.send(
        "PUT",
        &format!("/api/mods/m/{path}"),
        &[("content-type", "application/json")],
        value.to_string().as_bytes(),
    )
}

fn as_user(host: &Api, id: &str, method: &str, path: &str) -> Reply {
    host.anonymously(
        method,
        &format!("/api/mods/m/{path}"),
        &[("authorization", &format!("Bearer {}", host.user_token(id)))],
    )
}

fn routes_and_tools(host: &Host) {
    let item = host.send("GET", "/api/mods/m/items/7?limit=3", &[("x-own", "kept")], b"").json();
    assert_eq!(item, json!({"id": 7, "limit": 3, "caller": "operator", "own": "kept"}));
    host.get("m/items/seven").assert_error(400, "mod_refused");
    as_user(host, "u1", "GET", "items/7").assert_error(403, "forbidden");
    let value = json!({"text": "é \u{2028}\n😀", "list": [1, 2.5, null], "long": "x".repeat(100_000)});
    assert!(host.post("m/echo", value.clone()).json() == value);
    assert_has(&host.get("m/teapot").assert_error(418, "mod_refused"), &["short and stout"]);
    assert!(!host.get("m/broken").assert_error(500, "mod_error").contains("private"));
    host.until_logged("m", "a private detail");
    let bytes = host.get("m/bytes");
    assert_eq!((bytes.status, bytes.header("content-type")), (201, Some("image/png")));
    assert_eq!((bytes.headers["x-own"].as_bytes(), &bytes.body), ("é".as_bytes(), &Vec::from_iter(0..=255)));

    assert_eq!(
        host.v1("POST", "mods/m/tools/add", json!({"a": 1, "b": 2})).json()["json"],
        json!({"sum": 3})
    );
    host.v1("POST", "mods/m/tools/add", json!({"a": "one", "b": 2})).assert_error(400, "invalid_arguments");
    host.v1("POST", "mods/m/tools/add", json!({"a": 1})).assert_error(400, "invalid_arguments");
}

fn values_and_storage(host: &Host) {
    assert_eq!(host.get("m/values").json(), json!({"greeting": "Hello", "keyLength": null}));
    host.set_secret("m", "key", "hunter2hunter2");
    assert!(put(host, "greeting", &json!("Moin")).status < 300);
    assert_eq!(host.get("m/values").json(), json!({"greeting": "Moin", "keyLength": 14}));

    for key in ["k1", "k3", "k2", "other"] {
        assert!(put(host, &format!("kv/{key}"), &json!({"is": key})).status < 300);
    }
    assert_eq!(
        [host.get("m/kv/k1").json(), host.get("m/kv/none").json()],
        [json!({"is": "k1"}), Value::Null]
    );
    assert_eq!(host.get("m/kv").json(), json!(["k3", "k2"]));
    assert_eq!(["u1", "u1", "u2"].map(|user| as_user(host, user, "POST", "visits").json()), [1, 2, 1]);
}

fn transactions_jobs_and_events(host: &Host) {
    let mut published = host.open("m/events/orders");
    assert_eq!(published.headers()["content-type"], "text/event-stream");
    let place = |fate: &str| host.post("m/orders", json!({"fate": fate}));
    assert_eq!(place("crash").json(), 1);
    place("refuse").assert_error(400, "mod_refused");
    assert_eq!(place("two\nlines").json(), 2);
    assert_eq!([(); 2].map(|()| next_event(published.body_mut())), ["1 crash", "2 two\nlines"]);
    until("both are shipped", || host.get("m/orders").json() == json!(["shipped", "shipped"]));

    host.cli(&["emit", "order.paid", r#"{"id": 2}"#]);
    until("the event is handled", || host.get("m/kv/paid").json() == json!({"id": 2}));
}

fn points(host: &Host) {
    host.v1("PUT", "points/title", json!({"mode": "chain", "inputSchema": {"type": "string"}})).json();
    let run = |title| host.v1("POST", "points/title/run", json!({"input": title}));
    assert_eq!([run(" Tea ").json(), run("Tea").json()], [(); 2].map(|()| json!({"output": "Tea"})));
    assert_has(&run("bad").assert_error(422, "rejected"), &["not that title"]);
}

fn sockets(host: &Host) {
    let refusal =
        host.try_socket("/api/mods/m/live/a?deny=true", &[("authorization", &host.bearer())]).err().unwrap();
    assert_eq!(refusal.status, 403);
    let [mut first, mut second, mut apart] =
        ["a", "a", "b"].map(|room| host.socket(&format!("m/live/{room}")));
    assert_eq!([first.ask("é"), first.ask("x"), second.ask("y")], ["1 é", "2 x", "1 y"]);
    first.send(vec![1, 2, 255]);
    assert_eq!(first.next(), Message::binary(vec![255, 2, 1]));
    assert_eq!([first.ask("say hi"), first.text(), second.text()], ["hi", "4 say hi", "hi"]);
    let id = apart.ask("id");
    second.ask(&format!("tell {id}"));
    assert_eq!([apart.text(), apart.ask("join a")], ["psst", "2 join a"]);
    first.send("say again");
    assert_eq!(apart.text(), "again");

    apart.wire.close(Some(CloseFrame { code: CloseCode::from(4321), reason: "".into() })).unwrap();
    assert_eq!(apart.closed().0, 4321);
    until("the mod is told", || host.get("m/kv/closed").json() == json!([4321, 2]));
    let user = format!("Bearer {}", host.user_token("u1"));
    for (text, code, reason) in
        [("bye", 4001, "as asked"), ("refuse", 4400, "not that"), ("fail", 1011, "mod_error")]
    {
        let mut socket = host.try_socket("/api/mods/m/live/c", &[("authorization", &user)]).ok().unwrap();
        assert_eq!(socket.ask("who"), "u1");
        socket.send(text);
        assert_eq!(socket.closed(), (code, reason.into()));
    }
}

fn sockets_outlast_the_mod(host: &Host) {
    let (mut socket, mut events) = (host.socket("m/live/a"), host.open("m/events/a"));
    assert_eq!(socket.ask("a"), "1 a");
    host.kill_mod("m");
    assert_eq!(socket.ask("b"), "2 b");
    host.cli(&["restart", "m"]);
    assert_eq!([socket.ask("say c"), socket.text(), next_event(events.body_mut())], ["c", "3 say c", "c"]);
}

fn uploads(host: &Host) {
    let mut upload = host.begin_sending("PUT", "m/upload", None, "");
    (0..40).for_each(|_| upload.part(&vec![0xFF; 1 << 20]));
    upload.part(b"end");
    upload.part(b"");
    let (status, answer) = upload.answer();
    assert_eq!(
        (status, answer.parse::<Value>().unwrap()),
        (200, json!({"length": (40 << 20) + 3, "last": b'd'}))
    );
    let small =
        |body: &[u8]| host.send("PUT", "/api/mods/m/small", &[("content-type", "application/json")], body);
    assert_eq!(
        [small(b"").json(), small(b"{").json()],
        [json!({"length": 0, "last": null}), json!({"length": 1, "last": b'{'})]
    );

    let mut large = host.begin_sending("PUT", "m/small", None, "");
    large.part(&[0; 100_001]);
    let (status, refusal) = large.answer();
    assert!(status == 413 && refusal.contains("maxBodyBytes"), "{refusal}");
}

fn a_framework(host: &Host) {
    let hello = as_user(host, "u1", "GET", "app/hello/a%20b");
    assert_eq!((hello.json(), hello.header("x-layer")), (json!({"name": "a b", "user": "u1"}), Some("seen")));
    assert_eq!([host.get("m/app").text(), host.get("m/app/").text()], ["the root"; 2]);
    let missing = host.get("m/app/nothing");
    assert_eq!((missing.status, missing.header("x-layer")), (404, Some("seen")));
    let on_site = host.send("GET", "/app/cookies", &[("host", "m.localhost"), ("cookie", "c=3")], b"");
    assert_eq!((on_site.text(), on_site.headers.get_all("set-cookie").iter().count()), ("c=3".into(), 2));

    // The answer to one part comes before the next is sent, so neither body is held whole.
    let mut echo = host.begin_sending("POST", "m/app/echo", None, "");
    for part in ["the first part", "the second part"] {
        echo.part(part.as_bytes());
        echo.until_it_gets(part);
    }
    echo.part(b"");
    let mut rest = String::new();
    echo.stream.read_to_string(&mut rest).unwrap();
    assert!(rest.ends_with("0\r\n\r\n"), "{rest:?}");
}
