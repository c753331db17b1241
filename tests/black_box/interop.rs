//! The official clients, real servers and the official conformance suite, through modhost.

mod comparison;

use std::{fs, io::Write, process::Command};

use nix::sys::signal::Signal;

use crate::harness::*;

/// One of the official clients, which `tests/mcp/clients` lets a test drive line by line.
struct Client {
    process: Running,
    lines_read: usize,
}

impl Client {
    /// `target` is a URL, or `--` and a command.
    fn start(kind: &str, token: &str, target: &[&str]) -> Self {
        let (program, script, revision) = match kind {
            "v1" | "v2" => {
                ("node", "clients/client.mjs", if kind == "v1" { "2025-11-25" } else { STATELESS })
            }
            _ => ("python3", "clients/client.py", if kind == "legacy" { "2025-11-25" } else { STATELESS }),
        };
        let process = Running::spawn(
            Command::new(program).arg(mcp_file(script)).arg(kind).args(target).env("MODHOST_TOKEN", token),
        );
        let mut client = Self { process, lines_read: 0 };
        assert_eq!(client.next_line()["revision"], revision, "{kind}: {}", client.process.stdout());
        client
    }

    #[track_caller]
    fn ask(&mut self, command: Value) -> Value {
        writeln!(self.process.stdin(), "{command}").unwrap();
        let answer = self.next_line();
        assert!(answer.get("error").is_none() && answer["result"]["isError"] != true, "{command}: {answer}");
        answer
    }

    #[track_caller]
    fn call(&mut self, name: &str, arguments: Value) -> String {
        self.ask(json!({"do": "call", "name": name, "arguments": arguments}))["result"].to_string()
    }

    #[track_caller]
    fn next_line(&mut self) -> Value {
        self.lines_read += 1;
        until_some("the client has answered", || {
            let line = self
                .process
                .stdout()
                .lines()
                .nth(self.lines_read - 1)
                .map(|line| serde_json::from_str(line).unwrap());
            assert!(line.is_some() || !self.process.has_ended(), "{}", self.process.stderr());
            line
        })
    }
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn the_official_clients_reach_real_servers_across_a_kill() {
    let mut host = Host::with_uv();
    host.configure(
        ["everything", "files", "time"]
            .map(|id| format!("mods.{id}.timeouts = {{ activateMs = 600000, pingMs = 60000 }}\n"))
            .concat(),
    );
    host.start();
    let (notes, private) = (host.outside("notes"), host.outside("private"));
    [&notes, &private].iter().for_each(|folder| fs::create_dir(folder).unwrap());
    fs::write(private.join("diary"), "dear diary").unwrap();
    let (notes, private) = (notes.to_str().unwrap(), private.to_str().unwrap());
    let commands: [&[&str]; 3] = [
        &["everything", "--enable", "--", "npx", "-y", "@modelcontextprotocol/server-everything@2026.8.31"],
        &[
            "files",
            "--enable",
            "--write",
            notes,
            "--",
            "npx",
            "-y",
            "@modelcontextprotocol/server-filesystem@2026.8.31",
            notes,
            private,
        ],
        &["time", "--enable", "--", "uvx", "mcp-server-time==2026.10.19"],
    ];
    std::thread::scope(|scope| {
        commands.iter().for_each(|command| _ = scope.spawn(|| host.cli(&[&["connect"], *command].concat())))
    });
    let url = format!("{}/mcp", host.url);
    let token = host.agent("ada", &["everything", "files", "time"]);
    let mut clients = ["v1", "v2", "legacy", "modern"].map(|kind| Client::start(kind, &token, &[&url]));
    for round in ["before", "after"] {
        for client in &mut clients {
            assert_has(
                &client.ask(json!({"do": "tools"})).to_string(),
                &["everything__echo", "files__write_file", "time__convert_time"],
            );
            assert_has(&client.call("everything__echo", json!({"message": round})), &[round]);
            assert_has(&client.call("everything__get-tiny-image", json!({})), &["image/png"]);
            assert_has(
                &client.call("everything__get-structured-content", json!({"location": "Chicago"})),
                &["structuredContent"],
            );
            assert_has(
                &client.call("everything__trigger-sampling-request", json!({"prompt": "a haiku"})),
                &["sampled: ", "a haiku"],
            );
            let long = json!({"do": "call", "name": "everything__trigger-long-running-operation", "arguments": {"duration": 0.3, "steps": 3}});
            assert_eq!(client.ask(long)["progress"][0], 1.0);
            assert_has(&client.ask(json!({"do": "prompt", "name": "everything__args-prompt", "arguments": {"city": "Oslo"}})).to_string(), &["Oslo"]);
            let uri = client.ask(json!({"do": "resources"}))["result"][0].take();
            assert_has(&client.ask(json!({"do": "read", "uri": uri})).to_string(), &["contents"]);
            client.call("files__write_file", json!({"path": format!("{notes}/a"), "content": round}));
            assert_eq!(fs::read_to_string(format!("{notes}/a")).unwrap(), round);
            assert_has(
                &client.call("time__get_current_time", json!({"timezone": "Asia/Tokyo"})),
                &["+09:00"],
            );
        }
        for id in ["everything", "files", "time"].into_iter().filter(|_| round == "before") {
            let pid = host.status(id)["agents"][0]["pids"][0].as_u64().unwrap();
            assert!(host.signal(pid.try_into().unwrap(), Signal::SIGKILL));
            until("the crash is seen", || host.crashes(id).len() == 1);
        }
    }
    let diary = json!({"path": format!("{private}/diary")}).to_string();
    // The server leaves out a folder that it cannot see.
    let refusal = if host.hides_paths("files") { "Access denied" } else { "EACCES" };
    assert_has(&host.cli_with_input(&["call", "files", "read_text_file", &diary], b"").stdout, &[refusal]);
    for id in ["everything", "files", "time"] {
        assert_eq!(host.cli_json(&["disable", id])["lastStop"]["problems"], json!([]), "{id}");
    }
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn the_bridge_carries_the_official_clients_across_restarts_of_the_host() {
    let mut host = Host::started();
    host.connect("s", json!({}), &[]);
    let (token, modhost, root) = (host.agent("ada", &["s"]), binary("modhost"), host.root.clone());
    let bridge = ["--", modhost.to_str().unwrap(), "mcp", "--root", root.to_str().unwrap()];
    let mut clients = ["v1", "v2", "legacy", "modern"].map(|kind| Client::start(kind, &token, &bridge));
    for end in [Host::stop, Host::kill] {
        let heard = clients.each_mut().map(|client| {
            assert_has(&client.call("s__ask", json!({"message": "Sure?"})), &["decline"]);
            client.ask(json!({"do": "changes"}))["result"].as_u64().unwrap()
        });
        end(&mut host);
        for client in &mut clients {
            writeln!(
                client.process.stdin(),
                "{}",
                json!({"do": "call", "name": "s__describe", "arguments": {}})
            )
            .unwrap();
        }
        host.start();
        for (client, heard) in clients.iter_mut().zip(heard) {
            assert_has(&client.next_line().to_string(), &["argv"]);
            until("it is told to list again", || {
                client.ask(json!({"do": "changes"}))["result"].as_u64().unwrap() > heard
            });
        }
    }
}

#[test]
fn the_bridge_answers_what_is_piped_in_and_explains_a_bad_token() {
    let mut host = Host::running(Package::unruly());
    assert_has(&host.refused(&["mcp"]), &["MODHOST_TOKEN is not set"]);
    let opening = json!({"protocolVersion": "2024-11-05", "capabilities": {}, "clientInfo": {"name": "sh", "version": "1"}});
    let input = [
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": opening}).to_string(),
        "not json".into(),
        json!({"jsonrpc": "2.0", "id": "two", "method": "tools/call", "params": {"name": "add", "arguments": {"a": 1, "b": 2}}}).to_string(),
    ];
    for (token, parts) in [
        (host.agent("ada", &["m"]), &["2024-11-05", "-32700", r#""id":"two""#, r#"{"sum":3}"#][..]),
        ("mha_stale".into(), &["agents rotate"]),
    ] {
        host.set_env("MODHOST_TOKEN", &token);
        let done = host.cli_with_input(&["mcp", "--mod", "m"], input.join("\r\n").as_bytes());
        assert_eq!((done.code, done.stdout.lines().count()), (Some(0), 3), "{done:?}");
        assert_has(&done.stdout, parts);
    }
}

/// The suite has deadlines of its own, so `tests/run` gives this test the machine.
#[test]
#[ignore = "needs the programs that tests/run installs"]
fn every_required_conformance_scenario_passes() {
    let host = Host::started();
    for revision in ["2025-11-25", STATELESS] {
        host.connect_fixture(revision, revision);
    }
    let token = host.agent("suite", &["2025-11-25", STATELESS]);
    for (suite, server, required) in
        [("2025-11-25", "2025-11-25", 30), ("2025-11-25", STATELESS, 30), (STATELESS, STATELESS, 37)]
    {
        let url = format!("{}/mcp/mods/{server}", host.url);
        let done = Done::of(
            Command::new("node")
                .args([&mcp_file("conformance.mjs"), &url, suite])
                .env("MODHOST_TOKEN", &token),
            b"",
        );
        let report: Value = serde_json::from_str(&done.stdout).unwrap_or_else(|_| panic!("{done:?}"));
        assert_eq!(
            (&report["failed"], report["passed"].as_array().unwrap().len()),
            (&json!({}), required),
            "{suite} to {server}"
        );
    }
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn a_browser_opens_an_allowed_page_and_uvx_starts_on_the_first_landlock() {
    let mut host = Host::with_uv();
    host.configure("mods.browser.timeouts.activateMs = 600000\nmods.time.timeouts.activateMs = 600000");
    host = Machine { landlock: 1, ..Machine::THIS }.start(host);
    host.cli(&[
        "connect",
        "time",
        "--enable",
        "--network",
        "a.example:443",
        "--",
        "uvx",
        "mcp-server-time==2026.10.19",
    ]);
    assert_has(
        &host.cli(&["call", "time", "get_current_time", r#"{"timezone": "Asia/Tokyo"}"#]).stdout,
        &["+09:00"],
    );
    assert!(!host.data("time").join(".cache").exists());
    if !host.hides_paths("time") {
        return;
    }
    let open = json!({"url": connect_browser(&host)}).to_string();
    assert_has(
        &host.cli(&["call", "browser", "browser_navigate", &open]).stdout,
        &["Page Title:", "modhost"],
    );
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn two_agents_see_nothing_of_each_other_in_a_real_memory_or_a_real_browser() {
    let host = Host::configured(
        &["graph", "browser"]
            .map(|id| {
                format!("mods.{id}.timeouts = {{ activateMs = 600000, pingMs = 60000, holdMs = 600000 }}\n")
            })
            .concat(),
    );
    host.cli(&[
        "connect",
        "graph",
        "--enable",
        "--",
        "npx",
        "-y",
        "@modelcontextprotocol/server-memory@2026.8.31",
    ]);
    let [ada, bob] = ["ada", "bob"].map(|name| Mcp::in_session(&host, &host.agent(name, &["graph"]), "/mcp"));
    let entity = json!({"name": "private plan", "entityType": "note", "observations": []});
    ada.call("graph__create_entities", json!({"entities": [entity]}));
    let knows = |client: &Mcp| {
        let graph = client.call("graph__read_graph", json!({}));
        assert!(graph["structuredContent"]["entities"].is_array(), "{graph}");
        graph.to_string().contains("private plan")
    };
    assert_eq!([&ada, &bob].map(knows), [true, false]);
    host.cli(&["restart", "graph"]);
    assert_eq!([&ada, &bob].map(knows), [true, false]);
    if !host.hides_paths("graph") {
        return;
    }

    let page = connect_browser(&host);
    ["ada", "bob"].iter().for_each(|name| _ = host.cli(&["grant", name, "browser"]));
    let evaluate = |client: &Mcp, code: &str| {
        text_of(&client.call("browser__browser_evaluate", json!({"function": format!("() => {code}")})))
            .to_owned()
    };
    ada.call("browser__browser_navigate", json!({"url": page}));
    assert_has(&evaluate(&ada, "(document.cookie = 'login=' + 6 * 7, document.cookie)"), &["login=42"]);
    assert_has(&evaluate(&bob, "location.href"), &["about:blank"]);
    bob.call("browser__browser_navigate", json!({"url": page}));
    assert_has(&evaluate(&bob, "[location.hostname, document.cookie.length].join()"), &["localhost,0"]);
}

/// Connects Playwright's server as `browser`, and returns the URL of a page that it may open.
fn connect_browser(host: &Host) -> String {
    let address = format!("localhost:{}", host.url.rsplit(':').next().unwrap());
    let chromium = host.sh("command -v chromium");
    let server = ["npx", "-y", "@playwright/mcp@0.0.86", "--headless", "--executable-path", chromium.trim()];
    host.cli(&[&["connect", "browser", "--enable", "--network", &address, "--"][..], &server].concat());
    format!("http://{address}/")
}
