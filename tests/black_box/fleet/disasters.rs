//! Hosts that die, and a database that goes away.

use std::{
    collections::HashSet,
    fs,
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use nix::sys::signal::Signal;

use super::{first_host, on_each, singletons::singleton};
use crate::{harness::*, sdk::sampler_package};

/// Clients behind a load balancer: each request goes to the next host, and a read that gets no answer to the one after.
#[derive(Default)]
struct Load {
    hosts: Vec<Api>,
    turn: AtomicUsize,
    /// The URL of the one host that may leave a request unanswered.
    doomed: OnceLock<String>,
    is_over: AtomicBool,
    reads: AtomicUsize,
    failed_reads: Mutex<Vec<String>>,
    acknowledged: Mutex<Vec<String>>,
    refused_writes: AtomicUsize,
}

impl Load {
    fn next_host(&self) -> &Api {
        &self.hosts[self.turn.fetch_add(1, SeqCst) % self.hosts.len()]
    }

    fn read(&self, method: &str, path: &str, body: &str, expected: &str) {
        while !self.is_over.load(SeqCst) {
            let host = self.next_host();
            let headers = [("authorization", &*host.bearer()), ("content-type", "application/json")];
            let failure = match host.try_send(method, path, &headers, body.as_bytes()) {
                Ok(reply) => (reply.status != 200 || !reply.text().contains(expected)).then(|| reply.text()),
                Err(_) if self.doomed.get() == Some(&host.url) => continue,
                Err(error) => Some(error.to_string()),
            };
            self.failed_reads.lock().unwrap().extend(failure.map(|why| format!("{path}: {why}")));
            self.reads.fetch_add(1, SeqCst);
        }
    }

    fn write(&self) {
        for key in (0..).map(|n| format!("k{n}")).take_while(|_| !self.is_over.load(SeqCst)) {
            let (host, set) =
                (self.next_host(), json!({"method": "settings.set", "params": {"key": key, "value": key}}));
            let headers = [("authorization", &*host.bearer()), ("content-type", "application/json")];
            match host.try_send("POST", "/api/mods/m/host", &headers, set.to_string().as_bytes()) {
                Ok(reply) if reply.json()["error"].is_null() => self.acknowledged.lock().unwrap().push(key),
                Ok(reply) => {
                    assert_eq!(reply.json()["error"]["data"]["code"], "store_unavailable");
                    self.refused_writes.fetch_add(1, SeqCst);
                }
                Err(error) => assert_eq!(self.doomed.get(), Some(&host.url), "{error}"),
            }
        }
    }

    fn until_it_flows(&self) {
        let counts = || (self.reads.load(SeqCst), self.acknowledged.lock().unwrap().len());
        let (reads, writes) = counts();
        until("reads and writes flow", || counts().0 > reads + 30 && counts().1 > writes + 10);
    }
}

struct EndOnDrop<'a>(&'a Load);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
    }
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn three_hosts_under_load_outlast_an_upgrade_a_dead_host_and_a_restart_of_the_database() {
    let (database, mut a) = (Cluster::started(), Host::new());
    a.set_env("MODHOST_DATABASE_URL", &database.url());
    a.set_env("MODHOST_HOST_NAME", "a");
    a.shorten_lease(5000);
    a.start();
    let worker = |n| {
        Package::unruly()
            .per_host()
            .release(n)
            .services(&["scheduler"])
            .option("listens", json!({"jobs": [{"name": "work"}]}))
    };
    a.run(worker(1));
    a.run(singleton().id("one").timeout("holdMs", 10_000));
    a.cli(&["settings", "set", "m", "motto", "steady"]);
    let [b, c] = ["b", "c"].map(|name| super::joined(&a, name));
    for n in 0..3 {
        a.served(
            "m",
            "scheduler.set",
            json!({"id": format!("j{n}"), "cron": "* * * * * *", "handler": "work"}),
        );
    }
    let fired = |hosts: &[&Host]| {
        hosts
            .iter()
            .flat_map(|host| host.journal("m"))
            .filter(|line| line.starts_with("done"))
            .collect::<Vec<_>>()
    };

    let load = Load { hosts: [&a, &b, &c].map(|host| Api::clone(host)).into(), ..Load::default() };
    thread::scope(|scope| {
        let _end = EndOnDrop(&load);
        let get = r#"{"method": "settings.get", "params": {"key": "motto"}}"#;
        scope.spawn(|| load.read("GET", "/api/mods/m/whoami", "", "label"));
        scope.spawn(|| load.read("GET", "/api/mods/one/whoami", "", "label"));
        scope.spawn(|| load.read("POST", "/api/mods/m/host", get, "steady"));
        scope.spawn(|| load.read("POST", "/api/v1/mods/m/tools/add", r#"{"a": 1, "b": 2}"#, r#""sum":3"#));
        scope.spawn(|| load.write());
        load.until_it_flows();

        b.install(worker(2));
        assert_eq!(on_each(&c, "m", "version"), json!(["2.0.0", "2.0.0", "2.0.0"]));
        load.until_it_flows();

        assert_eq!(on_each(&b, "one", "state"), json!(["running", "standby", "standby"]));
        load.doomed.set(a.url.clone()).unwrap();
        a.kill();
        let pid = b.get("one/whoami").json()["pid"].take();
        assert_eq!(json!([b.own_pids("one"), c.own_pids("one")].concat()), json!([pid]));
        load.until_it_flows();

        assert!(database.stop());
        let (reads, refused) = (load.reads.load(SeqCst), load.refused_writes.load(SeqCst));
        until("both go on", || {
            load.reads.load(SeqCst) > reads + 100 && load.refused_writes.load(SeqCst) > refused + 10
        });
        database.start();
        load.until_it_flows();
        let before = fired(&[&b, &c]).len();
        until("jobs fire again", || fired(&[&b, &c]).len() > before + 3);
    });

    assert_eq!(*load.failed_reads.lock().unwrap(), [""; 0]);
    a.start();
    let settings = a.served("m", "settings.list", json!({}));
    assert!(load.acknowledged.lock().unwrap().iter().all(|key| settings[key] == **key));
    (0..3).for_each(|n| _ = b.cli(&["jobs", "pause", "m", &format!("j{n}")]));
    let fired = fired(&[&a, &b, &c]);
    assert_eq!(fired.iter().collect::<HashSet<_>>().len(), fired.len(), "a run fired twice");
    let runs =
        |n| b.v1("GET", &format!("mods/m/jobs/j{n}/runs?limit=100"), Value::Null).json()["items"].take();
    for runs in (0..3).map(runs) {
        let times: HashSet<_> =
            runs.as_array().unwrap().iter().map(|run| run["scheduledAt"].to_string()).collect();
        assert_eq!(times.len(), runs.as_array().unwrap().len(), "two runs have one time");
    }
    for host in [&a, &b, &c] {
        assert_eq!(host.label("m"), "2");
        until("each knows of all", || on_each(host, "m", "version") == json!(["2.0.0", "2.0.0", "2.0.0"]));
        assert_eq!(host.get("one/whoami").json()["pid"], b.get("one/whoami").json()["pid"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn a_host_that_is_cut_off_serves_on_gives_up_its_singleton_and_catches_up_by_polling() {
    let mut b = first_host();
    b.stop();
    b.shorten_lease(4000);
    let mut a = b.another("cut-off");
    let line = Line::before(&mut a);
    a.start();
    let shared = a.outside("shared");
    fs::create_dir(&shared).unwrap();
    a.run(
        singleton()
            .id("one")
            .option("locks", shared.to_str())
            .with("permissions", json!({"write": [shared]})),
    );
    b.start();
    b.run(sampler_package().per_host());
    b.cli(&["settings", "set", "m", "greeting", "Moin"]);
    b.set_secret("m", "key", "hunter2hunter2");
    let token = b.agent("ada", &["one", "m"]);
    b.v1("PUT", "agents/ada/profile/RULES", json!({"markdown": "Be brief."})).json();
    let (secret, first_pid) = (a.get("m/secret").json(), a.pids("one")[0]);

    // It goes silent with the mod's row locked.
    line.fall_silent_at("INSERT INTO mod_values");
    a.post("m/count", Value::Null).assert_error(503, "store_unavailable");
    assert_eq!(a.get("m/secret").json(), secret);
    let refused = a.v1("PUT", "mods/m/settings/greeting", json!("Hi"));
    assert_has(&refused.assert_error(503, "store_unavailable"), &["database is away"]);
    assert!(refused.header("retry-after").is_some());
    assert_has(&a.cli(&["secrets", "list", "m"]).stdout, &["key"]);
    assert_has(&a.refused(&["agents", "add", "bob"]), &["database is away"]);
    assert!(a.signal(a.pids("m")[0], Signal::SIGKILL));
    assert_eq!(a.get("m/greeting").json(), "Moin");
    let ada = Mcp::in_session(&a, &token, "/mcp");
    assert_has(ada.about["instructions"].as_str().unwrap(), &["Be brief."]);
    let tool = ada.tools().into_iter().find(|name| name.starts_with("m__")).unwrap();
    ada.call(&tool, json!({}));
    assert_has(&a.cli(&["list"]).stdout, &["running"]);
    assert_eq!(a.anonymously("GET", "/readyz", &[]).status, 200);

    until("b has taken over", || !b.pids("one").is_empty() && b.status("one")["state"] == "running");
    assert!(!processes::is_live(first_pid) && !shared.join("overlap").exists());
    assert_eq!(b.cli_json(&["list"])["hosts"][1]["lost"], true);
    b.cli(&["settings", "set", "m", "greeting", "Servus"]);
    b.install(sampler_package().per_host().with("version", "2.0.0"));
    b.cli(&["agents", "remove", "ada"]);

    line.mend();
    until("a has caught up", || on_each(&b, "m", "version") == json!(["2.0.0", "2.0.0"]));
    assert_eq!(a.get("m/greeting").json(), "Servus");
    assert_eq!(a.get("one/whoami").json()["pid"], b.own_pids("one")[0]);
    until("ada is gone", || Api::new(&a.url, &token).get("m/greeting").status == 401);
    assert_eq!(
        a.cli_json(&["audit", "--agent", "ada", "--action", "call"])["entries"].as_array().unwrap().len(),
        1
    );
    assert!(line.notifications_dropped.load(SeqCst) > 0);
}
