//! The library, in this process.

use modhost::{
    Config, Service, ServiceError, User,
    model::{Generation, ModelAdapter, ModelExchange, ModelFuture},
};
use tokio::runtime::Runtime;

use crate::harness::*;

pub fn config(place: &Host) -> Config {
    let mut config = Config::new(&place.root);
    config.keeper = Some(binary("modhost"));
    config
}

#[test]
fn an_application_installs_calls_and_shuts_down() {
    let place = Host::new();
    Runtime::new().unwrap().block_on(async {
        let host = modhost::Host::builder(config(&place)).start().await.unwrap();
        let id = host.install(place.write(Package::unruly())).await.unwrap();
        assert_eq!(host.call_tool(&id, "add", json!({})).await.unwrap_err().code(), "mod_not_found");
        host.enable(&id).await.unwrap();
        let sum = host.call_tool(&id, "add", json!({"a": 2, "b": 3})).await.unwrap();
        assert_eq!((sum.parse::<Value>().unwrap(), sum.is_error()), (json!({"sum": 5}), false));
        let error = host.call_tool(&id, "add", json!({"a": 2})).await.unwrap_err();
        assert_eq!((error.code(), error.status()), ("invalid_arguments", 400));
        assert_eq!(modhost::Host::builder(config(&place)).start().await.unwrap_err().code(), "conflict");

        host.shutdown().await;
        assert_eq!(place.journaled("m", "deactivate"), 1);
        assert_eq!(host.call_tool(&id, "add", json!({})).await.unwrap_err().code(), "mod_unavailable");
        let next = modhost::Host::builder(config(&place)).start().await.unwrap();
        next.disable(&id).await.unwrap();
        next.shutdown().await;
    });
}

#[test]
fn a_program_that_cannot_start_mods_is_told_how_to() {
    let place = Host::new();
    for keeper in [None, Some("/bin/true".into())] {
        let mut config = Config::new(&place.root);
        config.keeper = keeper;
        let error = Runtime::new().unwrap().block_on(modhost::Host::builder(config).start()).unwrap_err();
        assert_has(&error.to_string(), &["modhost::init()", "Config::keeper"]);
    }
}

/// The parent-death signal follows the thread that forked, not its process.
#[test]
fn a_mod_outlives_the_thread_that_started_it() {
    let (place, runtime) = (Host::new(), Runtime::new().unwrap());
    let start = async {
        let host = modhost::Host::builder(config(&place)).start().await.unwrap();
        host.enable(&host.install(place.write(Package::unruly())).await.unwrap()).await.map(|()| host)
    };
    let host = std::thread::scope(|scope| scope.spawn(|| runtime.block_on(start)).join().unwrap().unwrap());
    runtime.block_on(host.call_tool("m", "add", json!({"a": 1, "b": 1}))).unwrap();
    assert_eq!(place.journaled("m", "activate"), 1);
    runtime.block_on(async { drop(host) });
    place.until_journaled("m", "deactivate");
}

#[test]
fn an_application_has_users_and_services_and_mounts_the_two_routers_apart() {
    let (place, runtime) = (Host::new(), Runtime::new().unwrap());
    let order = async |_, id: String| Err::<(), _>(ServiceError::new("order_not_found", id));
    let builder = modhost::Host::builder(config(&place))
        .service(Service::new("shop").method("order", order))
        .authenticator(async |request| {
            let user = User::new("u1").claim("language", "en").pass_header("X-Currency");
            request.headers.get("x-session").map(|_| user)
        });
    let host = runtime.block_on(builder.start()).unwrap();
    let [site, operator] = [host.mods_router(), host.operator_router()].map(|router| {
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let api = Api::new(&format!("http://{}", listener.local_addr().unwrap()), host.operator_token());
        runtime.spawn(axum::serve(listener, router).into_future());
        api
    });
    let routes =
        json!([{"method": "GET", "path": "/", "access": "user"}, {"method": "POST", "path": "/host"}]);
    let open = Package::unruly().services(&["shop"]).option("registrations", json!({"routes": routes}));
    for package in [open, Package::unruly().id("closed")] {
        operator.v1("POST", "mods", json!({"source": place.write(package), "enable": true})).json();
    }

    let headers = [("x-session", "secret-1"), ("x-currency", "EUR"), ("accept-language", "de")];
    let call = site.anonymously("GET", "/api/mods/m", &headers).json();
    assert_eq!(call["caller"], json!({"kind": "user", "id": "u1", "claims": {"language": "en"}}));
    assert_eq!([&call["headers"]["x-currency"], &call["headers"]["accept-language"]], ["EUR", "de"]);
    assert!(!call.to_string().contains("secret-1"));
    site.anonymously("POST", "/api/mods/m/host", &headers).assert_error(403, "forbidden");
    site.anonymously("GET", "/api/mods/closed/whoami", &headers).assert_error(403, "forbidden");
    operator.anonymously("GET", "/api/v1/mods", &headers).assert_error(401, "unauthenticated");
    // Another site's form can send a cookie, and no header of its own.
    site.anonymously("GET", "/slots/routes/m/", &headers).assert_error(403, "forbidden");
    let from_slot = site.anonymously("GET", "/slots/routes/m/", &[headers[0], ("modhost-slot", "1")]);
    assert_eq!((from_slot.status, from_slot.header("access-control-allow-origin")), (200, None));
    site.send("GET", "/slots/routes/m/", &[("modhost-slot", "1")], b"").assert_error(401, "unauthenticated");
    for path in ["/api/v1/mods", "/console", "/metrics", "/slots/assets/main.js"] {
        assert_eq!(site.send("GET", path, &[], b"").status, 404, "{path}");
    }
    assert_eq!(operator.get("m/").status, 404);

    site.denied("m", "shop.order", json!({"input": "none"}), "order_not_found");
    site.denied("m", "shop.order", json!({"input": 7}), "invalid_arguments");
    assert_eq!(site.ask("m", "shop.refund", json!({}))["error"]["code"], -32601);
    assert_has(
        &site.denied("closed", "shop.order", json!({}), "permission_denied"),
        &["the permission `shop`"],
    );
    runtime.block_on(host.shutdown());
}

struct Parrot;

impl ModelAdapter for Parrot {
    fn generate<'a>(&'a self, exchange: &'a ModelExchange) -> ModelFuture<'a> {
        Box::pin(async { Ok(Generation::of_text(&exchange.request().messages[0].text)) })
    }
}

#[test]
fn an_application_adds_a_model_adapter_and_takes_up_prompts() {
    let (place, runtime) = (Host::new(), Runtime::new().unwrap());
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let panics = Service::new("app")
        .method("panic", async |_, (): ()| -> Result<(), ServiceError> { panic!("on purpose") });
    let builder = modhost::Host::builder(config(&place))
        .served_at(&url)
        .model_adapter("parrot", Parrot)
        .service(panics);
    let host = runtime.block_on(builder.start()).unwrap();
    runtime.spawn(axum::serve(listener, host.router()).into_future());
    let api = Api::new(&url, host.operator_token());
    place.run(Package::unruly().services(&["models", "scheduler", "app"]));

    place.cli(&["models", "set", "own", "--adapter", "parrot", "--model", "any"]);
    assert_eq!(api.served("m", "models.generate", json!({"prompt": "Polly"}))["text"], "Polly");
    assert_eq!(api.ask("m", "app.panic", json!({}))["error"]["message"], "the handler panicked");

    place.cli(&["agents", "add", "a"]);
    let mut prompts = host.prompts();
    let taken = ["one", "two"].map(|id| {
        api.served(
            "m",
            "scheduler.set",
            json!({"id": id, "at": "2020-01-01T00:00:00Z", "agentId": "a", "prompt": id}),
        );
        runtime.block_on(prompts.next()).unwrap().unwrap()
    });
    assert_eq!(taken.each_ref().map(|each| each.prompt.as_str()), ["one", "two"]);
    runtime.block_on(host.acknowledge(&taken[0], Ok(json!("done")))).unwrap();
    assert_eq!(api.served("m", "scheduler.get", json!({"id": "one"}))["lastRun"]["result"], "done");
    runtime.block_on(host.shutdown());
    assert!(runtime.block_on(prompts.next()).unwrap().is_none());

    let taken = modhost::Host::builder(config(&place)).service(Service::new("models"));
    assert_has(&runtime.block_on(taken.start()).unwrap_err().to_string(), &["`models` cannot be added"]);
}
