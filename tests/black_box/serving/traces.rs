use std::{
    net::TcpListener,
    sync::{Arc, Mutex},
};

use axum::{Json, Router, http::HeaderMap, routing::post};

use super::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLER: &str = "00f067aa0ba902b7";

/// Keeps each span, with its resource's attributes and its own as fields.
struct Collector {
    spans: Arc<Mutex<Vec<Value>>>,
    _runtime: tokio::runtime::Runtime,
}

fn traced(mut host: Host) -> (Host, Collector) {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let spans = Arc::<Mutex<Vec<Value>>>::default();
    host.set_env("OTEL_EXPORTER_OTLP_ENDPOINT", &format!("http://{}", listener.local_addr().unwrap()));
    host.set_env("OTEL_EXPORTER_OTLP_HEADERS", "x-key=open%20sesame");
    host.set_env("OTEL_SERVICE_NAME", "shop");
    let kept = Arc::clone(&spans);
    let receive = async move |headers: HeaderMap, Json(request): Json<Value>| {
        assert_eq!(headers["x-key"], "open sesame");
        kept.lock().unwrap().extend(flattened(&request));
    };
    runtime.spawn(axum::serve(listener, Router::new().route("/v1/traces", post(receive))).into_future());
    host.start();
    (host, Collector { spans, _runtime: runtime })
}

fn flattened(request: &Value) -> Vec<Value> {
    let list = |value: &Value| value.as_array().unwrap().clone();
    let mut spans = Vec::new();
    for service in list(&request["resourceSpans"]) {
        for mut span in list(&service["scopeSpans"][0]["spans"]) {
            for pair in [list(&service["resource"]["attributes"]), list(&span["attributes"])].concat() {
                span[pair["key"].as_str().unwrap()] =
                    pair["value"].as_object().unwrap().values().next().unwrap().clone();
            }
            spans.push(span);
        }
    }
    spans
}

impl Collector {
    #[track_caller]
    fn find(&self, name: &str) -> Value {
        until_some(&format!("the span {name:?} has come"), || {
            self.spans.lock().unwrap().iter().find(|span| span["name"] == name).cloned()
        })
    }

    /// Each must be the child of the one before, and the first the caller's.
    #[track_caller]
    fn lineage<const N: usize>(&self, names: [&str; N]) -> [Value; N] {
        let mut parent = json!(CALLER);
        names.map(|name| {
            let span = self.find(name);
            assert_eq!((&span["traceId"], &span["parentSpanId"]), (&json!(TRACE), &parent), "{name}");
            parent = span["spanId"].clone();
            span
        })
    }
}

fn incoming() -> String {
    format!("00-{TRACE}-{CALLER}-01")
}

fn naming(span: &Value) -> String {
    format!("00-{TRACE}-{}-01", span["spanId"].as_str().unwrap())
}

#[test]
fn a_callers_trace_goes_through_the_host_into_a_mod_and_back() {
    let (mut host, collector) = traced(Host::new());
    host.run(Package::of("sampler").file("panel.js", "", 0o644));
    host.set_secret("m", "key", "hunter2-hunter2");
    let call = |path: &str, parent: &str| {
        host.send("GET", &format!("/api/mods/m/{path}"), &[("traceparent", parent)], b"")
    };
    call("secret", &incoming()).json();
    call("users/private-name/posts/1?limit=1", "not a traceparent").json();
    call("missing-file", &incoming());
    call("about", &incoming().replace("-01", "-00")).json();
    // The last batch has not gone out yet.
    host.stop();

    let [route, own, _] = collector.lineage(["m GET /secret", "read the key", "secrets.get"]);
    assert_eq!(
        json!([route["service.name"], route["http.response.status_code"], route["status"]]),
        json!(["shop", "200", {"code": 0}])
    );
    assert_eq!(
        json!([own["service.name"], own["tries"], own["exposed"], own["outgoing"]]),
        json!(["shop.m", "1", "[secret]", naming(&own)])
    );
    let [failed] = collector.lineage(["m GET /missing-file"]);
    assert_eq!(json!([failed["status"]["code"], failed["modhost.outcome"]]), json!([2, "mod_error"]));
    assert_eq!(collector.find("m GET /users/{user}/posts/{post}")["parentSpanId"], "");
    let all = json!(*collector.spans.lock().unwrap()).to_string();
    assert!(["hunter2", "private-name", "/about"].iter().all(|text| !all.contains(text)), "{all}");
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn an_agents_trace_reaches_hooks_mcp_servers_and_javascript_and_a_job_has_its_own() {
    let (host, collector) = traced(Host::new());
    let script = r#"export const activate = ({ tools, tracing, settings }) => tools.register({
        name: "t", description: "Traces.", inputSchema: { type: "object" },
        handler: () => tracing.span("look up", () => settings.get("k").then(tracing.traceparent), { n: 0.5 }) });"#;
    host.run(Package::bare().id("js").with("server", "server.mjs").file("server.mjs", script, 0o644));
    host.connect("py", json!({}), &[]);
    let agent = Mcp::in_session(&host, &host.agent("a", &["js", "py"]), "/mcp");
    let request = json!({"jsonrpc": "2.0", "id": 99, "method": "tools/call", "params": {"name": "js__t"}});
    let from_js = agent.send("POST", &request.to_string(), &[("traceparent", &incoming())]).answer();

    let listens = json!({"hooks": {"before": {"timeoutMs": 5000}}, "jobs": [{"name": "work"}]});
    host.run(Package::unruly().services(&["hooks", "scheduler"]).option("listens", listens));
    let call = json!({"name": "py__describe", "arguments": {}, "_meta": {"traceparent": incoming()}});
    let from_py = json_of(&agent.result("tools/call", call));
    host.served("m", "scheduler.set", json!({"id": "once", "at": "2020-01-01T00:00:00Z", "handler": "work"}));

    let [_, own, _] = collector.lineage(["js tool t", "look up", "settings.get"]);
    assert_has(text_of(&from_js["result"]), &[&naming(&own)]);
    assert_eq!(own["n"], 0.5);
    let [_, tool] = collector.lineage(["py tool describe with hooks", "py tool describe"]);
    assert_eq!(from_py["params"]["_meta"]["traceparent"], naming(&tool));
    collector.lineage(["py tool describe with hooks", "m hook.before"]);
    assert_eq!(collector.find("m job once")["modhost.caller"], "scheduler");
}

#[test]
fn a_collector_that_never_answers_holds_up_no_call_and_without_one_nothing_is_traced() {
    let mut host = Host::running(Package::unruly());
    let passed_on = |host: &Host| {
        host.send("GET", "/api/mods/m/", &[("traceparent", &incoming())], b"").json()["traceparent"].take()
    };
    assert_eq!(passed_on(&host), Value::Null);

    let deaf = TcpListener::bind("127.0.0.1:0").unwrap();
    deaf.set_nonblocking(true).unwrap();
    host.configure(format!("otlp_endpoint = \"http://{}/?key=hunter2\"", deaf.local_addr().unwrap()));
    host.restart();
    assert_has(passed_on(&host).as_str().unwrap(), &[TRACE]);
    let _unanswered = until_some("an export has begun", || deaf.accept().ok());
    assert_has(passed_on(&host).as_str().unwrap(), &[TRACE]);
    host.stop();
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn a_trace_follows_a_call_that_is_forwarded_to_another_host() {
    let mut first = Host::new();
    first.use_postgres();
    let (first, collector) = traced(first);
    first.run(Package::unruly().with("singleton", true));
    let mut second = first.another("second");
    second.start();
    second.until_state("m", "running");
    let call = second.send("GET", "/api/mods/m/", &[("traceparent", &incoming())], b"").json();
    let child_of = |parent: Value| {
        let find =
            || collector.spans.lock().unwrap().iter().find(|span| span["parentSpanId"] == parent).cloned();
        until_some("the span has come", find)
    };
    let spans = [child_of(CALLER.into()), child_of(child_of(CALLER.into())["spanId"].take())];
    assert_eq!(call["traceparent"], naming(&spans[1]));
    assert_eq!(spans.map(|span| span["name"].clone()), ["m GET /", "m GET /"]);
}
