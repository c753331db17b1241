//! Kills, freezes, deadlocks, fatal requests, good and bad upgrades, rollbacks and host restarts in a seeded order, under
//! reads, writes and transactions.
//!
//! `CHAOS_SEED`, `CHAOS_KILLS`, `CHAOS_UPGRADES` and `CHAOS_CONNECTIONS` make it another or a longer run.

use std::{
    collections::HashMap,
    env, iter,
    sync::{
        Mutex, RwLock,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    thread,
};

use nix::sys::signal::Signal;

use crate::harness::*;

const ACCOUNTS: u8 = 10;

#[derive(Clone, Copy, Debug)]
enum Blow {
    Kill,
    Freeze,
    Deadlock,
    FatalRequest,
    Upgrade,
    BadUpgrade,
    /// It starts, and crashes at each call.
    CrashingUpgrade,
    Rollback,
    RestartHost,
    KillHost,
}

/// What the clients share.
#[derive(Default)]
struct Traffic {
    /// The number of the host that is up, and its client. Taken away just before that host is stopped.
    host: RwLock<Option<(u64, Api)>>,
    is_over: AtomicBool,
    /// Odd while an instance or the host is being killed, which alone may cost a write its answer.
    violence: AtomicU64,
    next_tag: AtomicU64,
    /// For each client, the requests that it has finished.
    finished: Vec<AtomicU64>,
    reads: AtomicU64,
    unknown_writes: AtomicU64,
    acknowledged_writes: Mutex<Vec<String>>,
    acknowledged_settings: Mutex<Vec<String>>,
    transfers: Mutex<Vec<String>>,
    failures: Mutex<Vec<String>>,
}

#[test]
fn callers_do_not_notice_chaos_on_sqlite() {
    endure(Host::new());
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn callers_do_not_notice_chaos_on_postgres() {
    let mut host = Host::new();
    host.use_postgres();
    endure(host);
}

fn endure(mut host: Host) {
    let (seed, connections) = (setting("CHAOS_SEED", 1), setting("CHAOS_CONNECTIONS", 12));
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let blows = blows(&mut random);
    let traffic =
        Traffic { finished: (0..connections).map(|_| AtomicU64::new(0)).collect(), ..Traffic::default() };
    // Each acknowledged setting has a key of its own, and a long run makes many.
    host.configure("[limits]\nkeys = 10000000");
    host.run(release(0, &mut random));
    host.start();
    host.until_state("m", "running");
    let at_rest = channels(&host);
    traffic.point_at(Some((0, Api::new(&host.url, &host.token))));

    thread::scope(|scope| {
        let _end = EndOnDrop(&traffic);
        for client in 0..connections {
            let traffic = &traffic;
            scope.spawn(move || traffic.drive(client));
        }
        for (number, blow) in (1..).zip(&blows) {
            traffic.until_every_client_is_served();
            let is_violent =
                !matches!(blow, Blow::Upgrade | Blow::BadUpgrade | Blow::Rollback | Blow::RestartHost);
            traffic.violence.fetch_add(is_violent.into(), SeqCst);
            strike(&mut host, &traffic, *blow, number, &mut random);
            traffic.violence.fetch_add(is_violent.into(), SeqCst);
        }
        traffic.until_every_client_is_served();
    });
    traffic.point_at(None);

    let failures = traffic.failures.lock().unwrap();
    assert!(failures.is_empty(), "seed {seed}: {} calls failed, first: {}", failures.len(), failures[0]);
    let mut deliveries = HashMap::<_, u32>::new();
    host.journal("m")
        .into_iter()
        .filter(|line| line.starts_with("write-"))
        .for_each(|tag| *deliveries.entry(tag).or_default() += 1);
    assert_eq!(deliveries.iter().find(|(_, count)| **count > 1), None, "a write was delivered twice");
    let (writes, settings) =
        (traffic.acknowledged_writes.lock().unwrap(), traffic.acknowledged_settings.lock().unwrap());
    assert_eq!(
        writes.iter().find(|tag| !deliveries.contains_key(*tag)),
        None,
        "a write was answered, and never delivered"
    );
    let stored = host.cli_json(&["settings", "list", "m"])["settings"].take();
    assert_eq!(settings.iter().find(|key| stored[key] != true), None, "an acknowledged setting was lost");

    let exported = host.cli(&["storage", "export", "m"]).stdout;
    let items = exported.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let (accounts, counts): (HashMap<_, _>, HashMap<_, _>) = items
        .map(|item| (item["key"].as_str().unwrap().to_owned(), item["value"].as_i64().unwrap()))
        .partition(|(key, _)| key.starts_with("account/"));
    let mut transfers = traffic.transfers.lock().unwrap();
    assert_eq!(accounts.values().sum::<i64>(), 0, "the accounts' total has changed");
    assert_eq!(counts.iter().find(|(_, count)| **count != 1), None, "a transfer was made twice");
    transfers.sort();
    let mut made = Vec::from_iter(counts.into_keys());
    made.sort();
    assert!(
        made == *transfers && !made.is_empty(),
        "the transfers that were made are not those that were answered"
    );

    host.install(Package::unruly());
    until("no process is left over", || {
        processes::descendants(host.pid()).len() == 3 + usize::from(has_namespaces())
    });
    until("no descriptor is left over", || channels(&host) <= at_rest);
    assert!(host.names_in("run").len() == 2 && host.names_in("releases/m").len() <= 3);
    println!(
        "seed {seed}, {} blows, {connections} connections: {:?} reads, {} writes, {:?} writes of unknown outcome, {} settings, {} transfers",
        blows.len(),
        traffic.reads,
        writes.len(),
        traffic.unknown_writes,
        settings.len(),
        transfers.len(),
    );
}

fn blows(random: &mut fastrand::Rng) -> Vec<Blow> {
    let (kills, upgrades) = (setting("CHAOS_KILLS", 30), setting("CHAOS_UPGRADES", 10));
    let others = [
        Blow::Freeze,
        Blow::Deadlock,
        Blow::FatalRequest,
        Blow::CrashingUpgrade,
        Blow::BadUpgrade,
        Blow::Rollback,
        Blow::RestartHost,
        Blow::KillHost,
    ];
    let counts = [(Blow::Kill, kills), (Blow::Upgrade, upgrades)]
        .into_iter()
        .chain(others.map(|blow| (blow, (upgrades / 10).max(2))));
    let mut blows: Vec<_> = counts.flat_map(|(blow, count)| iter::repeat_n(blow, count)).collect();
    random.shuffle(&mut blows);
    // So that the last host, whose descriptors are counted, has been through something.
    blows.extend([Blow::Kill, Blow::BadUpgrade, Blow::Kill]);
    blows
}

fn strike(host: &mut Host, traffic: &Traffic, blow: Blow, number: u32, random: &mut fastrand::Rng) {
    match blow {
        Blow::Kill | Blow::Freeze => {
            let victim = until_some("an instance runs", || random.choice(host.pids("m")));
            host.signal(victim, if matches!(blow, Blow::Kill) { Signal::SIGKILL } else { Signal::SIGSTOP });
            until("the victim is gone", || !host.pids("m").contains(&victim));
        }
        Blow::Deadlock => {
            let before = host.pids("m");
            host.post("m/deadlock", Value::Null);
            until("an instance is replaced", || !before.iter().copied().all(processes::exists));
            // Its calls have timed out by now, and their clients must hear of that during this blow.
            traffic.until_every_client_is_served();
        }
        Blow::FatalRequest => {
            while host.anonymously("POST", "/api/mods/m/crash", &[]).status == 502 {
                traffic.until_every_client_is_served();
            }
            host.anonymously("POST", "/api/mods/m/crash", &[]).assert_error(503, "quarantined");
        }
        Blow::CrashingUpgrade => {
            let serving = host.label("m");
            let package = release(number, random).timeout("probationMs", 60_000).option("calls", "crash");
            assert_has(&host.refused(&["install", &host.write(package), "--wait"]), &["was taken back"]);
            assert_eq!(host.label("m"), serving);
            traffic.until_every_client_is_served();
        }
        Blow::Upgrade => {
            host.install(release(number, random));
            assert_eq!(host.label("m"), number.to_string());
        }
        Blow::BadUpgrade => {
            let serving = host.label("m");
            host.refused_to_run(release(number, random).option("start", random.choice(["exit", "refuse"])));
            assert_eq!(host.label("m"), serving);
        }
        Blow::Rollback => {
            let (serving, done) = (host.label("m"), host.cli_with_input(&["rollback", "m"], b""));
            assert!(host.label("m") != serving || done.stderr.contains("no earlier release"), "{done:?}");
        }
        Blow::RestartHost | Blow::KillHost => {
            let tree = processes::descendants(host.pid());
            traffic.point_at(None);
            if matches!(blow, Blow::KillHost) {
                host.kill()
            } else {
                host.stop()
            }
            host.start();
            until("the last host's processes are gone", || !tree.iter().copied().any(processes::is_live));
            traffic.point_at(Some((number.into(), Api::new(&host.url, &host.token))));
        }
    }
}

impl Traffic {
    fn point_at(&self, host: Option<(u64, Api)>) {
        *self.host.write().unwrap() = host;
    }

    /// A call is delivered three times at most, so the next blow waits until none that met the last is still open.
    fn until_every_client_is_served(&self) {
        let marks: Vec<_> = self.finished.iter().map(|count| count.load(SeqCst)).collect();
        until("every client is served", || {
            self.finished.iter().zip(&marks).all(|(count, mark)| count.load(SeqCst) > *mark)
        });
    }

    fn drive(&self, client: usize) {
        let mut unanswered = None;
        while !self.is_over.load(SeqCst) {
            let Some((number, api)) = self.host.read().unwrap().clone() else {
                thread::sleep(std::time::Duration::from_millis(2));
                continue;
            };
            let outcome = if client % 3 == 2 {
                self.transact(&api, &mut unanswered)
            } else {
                self.request(&api, client)
            };
            if let Err(failure) = outcome
                && self.host.read().unwrap().as_ref().is_some_and(|(up, _)| *up == number)
            {
                self.failures.lock().unwrap().push(failure);
            }
            self.finished[client].fetch_add(1, SeqCst);
        }
    }

    /// A transfer that its host has not answered goes to the next host, under the same key.
    fn transact(&self, api: &Api, unanswered: &mut Option<u64>) -> Result<(), String> {
        let number = *unanswered.get_or_insert_with(|| self.next_tag.fetch_add(1, SeqCst));
        let (tag, mut random) = (number.to_string(), fastrand::Rng::with_seed(number));
        let headers = [
            ("authorization", &*api.bearer()),
            ("content-type", "application/json"),
            ("idempotency-key", &tag),
        ];
        let send = |method, path, body: Value| {
            let reply = api.try_send(
                method,
                &format!("/api/mods/m/tx/{path}"),
                &headers,
                body.to_string().as_bytes(),
            );
            let reply = reply.map_err(|error| format!("{path}: {error}"))?;
            (reply.status == 200)
                .then(|| reply.json())
                .ok_or_else(|| format!("{path}: {} {}", reply.status, reply.text()))
        };
        if number.is_multiple_of(8) {
            *unanswered = None;
            return send("GET", "total", Value::Null)
                .and_then(|total| (total == 0).then_some(()).ok_or(format!("the total was {total}")));
        }
        send(
            "POST",
            "transfer",
            json!({"from": random.u8(..ACCOUNTS), "to": random.u8(..ACCOUNTS), "tag": tag}),
        )?;
        *unanswered = None;
        self.transfers.lock().unwrap().push(format!("tag/{tag}"));
        Ok(())
    }

    /// Half of the other clients read. One sets settings through the mod, and the rest write.
    fn request(&self, api: &Api, client: usize) -> Result<(), String> {
        let violence = self.violence.load(SeqCst);
        let tag = format!("write-{}", self.next_tag.fetch_add(1, SeqCst));
        let (method, path, body) = match client {
            1 => (
                "POST",
                "host".into(),
                json!({"method": "settings.set", "params": {"key": tag, "value": true}}),
            ),
            _ if client.is_multiple_of(2) => ("GET", "work?ms=2".into(), Value::Null),
            _ => ("POST", format!("work?ms=2&tag={tag}"), Value::Null),
        };
        let headers = [("authorization", &*api.bearer()), ("content-type", "application/json")];
        let reply =
            api.try_send(method, &format!("/api/mods/m/{path}"), &headers, body.to_string().as_bytes());
        let reply = reply.map_err(|error| format!("{method} {path}: {error}"))?;
        match (method, reply.status) {
            ("GET", 200) => _ = self.reads.fetch_add(1, SeqCst),
            ("POST", 502 | 504) if violence % 2 == 1 || self.violence.load(SeqCst) != violence => {
                _ = self.unknown_writes.fetch_add(1, SeqCst)
            }
            ("POST", 200) if client != 1 => self.acknowledged_writes.lock().unwrap().push(tag),
            ("POST", 200) if reply.json().get("result").is_some() => {
                self.acknowledged_settings.lock().unwrap().push(tag)
            }
            _ => return Err(format!("{method} {path}: {} {}", reply.status, reply.text())),
        }
        Ok(())
    }
}

struct EndOnDrop<'a>(&'a Traffic);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
    }
}

fn release(number: u32, random: &mut fastrand::Rng) -> Package {
    let package = Package::unruly()
        .release(number)
        .option("transacts", true)
        .with("restart", tireless())
        .timeout("pingMs", 2000)
        .timeout("callMs", 4000);
    // The other blows would have a sound release taken back.
    let package = package.timeout("probationMs", 0).public().option("opens", json!(["/crash"]));
    match random.u8(..3) {
        _ if number == 0 => package,
        0 => package.with("replicas", 2),
        1 => package.with("exclusive", true),
        _ => package,
    }
}

/// The host's descriptors, but for its pooled connections to the store: those come and go with the load.
fn channels(host: &Host) -> usize {
    let database_sockets =
        if host.env.contains_key("MODHOST_DATABASE_URL") { store_connections(host) } else { 0 };
    let is_counted = |to: &&String| !to.contains("modhost.db") && !to.ends_with(".log");
    processes::descriptors(host.pid()).iter().filter(is_counted).count().saturating_sub(database_sockets)
}

fn store_connections(host: &Host) -> usize {
    let count = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'";
    let done = Done::of(
        std::process::Command::new("psql").args([&host.env["MODHOST_DATABASE_URL"], "-XAtc", count]),
        b"",
    );
    done.stdout.trim().parse().unwrap()
}

fn setting(name: &str, default: usize) -> usize {
    env::var(name).map_or(default, |text| text.parse().unwrap())
}
