//! The library, in this process and in `examples/embed`.

use modhost::Config;
use tokio::runtime::Runtime;

use crate::{examples::example, harness::*};

fn config(place: &Host) -> Config {
    let mut config = Config::new(&place.root);
    config.keeper = Some(binary("modhost"));
    config
}

#[test]
fn the_example_nests_the_router_calls_a_tool_and_is_operated_by_the_command() {
    let mut host = Host::new();
    host.adopt(Running::spawn(host.command("embed").arg(&host.root).arg("127.0.0.1:0")));
    let application = Api::new(host.url.strip_suffix("/plugins").unwrap(), "");
    application.anonymously("GET", "/search?text=milk", &[]).assert_error(404, "mod_not_found");
    host.run(example("notes"));
    host.post("notes/notes", json!({"text": "Buy milk"})).json();
    assert_eq!(application.anonymously("GET", "/search?text=milk", &[]).json(), json!(["Buy milk"]));
    let tree = processes::descendants(host.pid());
    host.stop();
    assert!(!tree.into_iter().any(processes::is_live));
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
