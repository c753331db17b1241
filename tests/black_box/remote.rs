//! MCP servers on the network, and signing in to them.

use std::{io::Write, process::Command, thread};

use crate::harness::*;

pub struct Remote {
    api: Api,
    _process: Running,
}

impl Remote {
    pub fn start(credential: &str) -> Self {
        Self::at("0", credential)
    }

    fn at(port: &str, credential: &str) -> Self {
        let process =
            Running::spawn(Command::new("python3").args([&mcp_file("remote.py"), port, credential]));
        let port = until_some("it listens", || process.stdout().lines().next().map(String::from));
        Self { api: Api::new(&format!("http://127.0.0.1:{port}"), ""), _process: process }
    }

    pub fn url(&self) -> String {
        format!("{}/mcp", self.api.url)
    }

    /// Has it forget some of `sessions`, `access` and `refresh`, and returns its counts.
    fn forget(&self, what: &str) -> Value {
        self.api.anonymously("GET", &format!("/control?forget={what}"), &[]).json()
    }

    /// Has it answer a method, or with `session` an unknown session, as `refuse` in `remote.py` describes.
    fn refuse(&self, what: &str, refusal: &Value) {
        self.api.send("POST", "/refusals", &[], json!({what: refusal}).to_string().as_bytes()).json();
    }

    /// As a user's browser would. Returns the address that it is sent on to.
    fn consent(&self, login: &Running) -> String {
        let url = until_some("it shows the address", || {
            login.stderr().split_whitespace().find(|word| word.starts_with(&self.api.url)).map(String::from)
        });
        self.api.anonymously("GET", &url[self.api.url.len()..], &[]).header("location").unwrap().into()
    }

    fn sign_in(&self, host: &Host) {
        self.sign_in_with(host, &[]);
    }

    fn sign_in_with(&self, host: &Host, flags: &[&str]) {
        let mut login = host.spawn(&[&["login", "r"], flags].concat());
        let back = self.consent(&login);
        let (origin, path) = back.split_at(back.find("/callback").unwrap());
        assert_has(&Api::new(origin, "").anonymously("GET", path, &[]).text(), &["You are signed in"]);
        assert!(login.wait().success(), "{}", login.stderr());
    }
}

fn headers_seen(client: &Mcp) -> Value {
    let result = client.call("r__headers", json!({}));
    result.get("structuredContent").unwrap_or_else(|| panic!("{result}")).clone()
}

#[test]
fn a_bearer_secret_and_headers_are_sent_and_never_the_agents_token() {
    let (host, remote) = (Host::started(), Remote::start("right-token"));
    let refusal = host.refused(&[
        "connect",
        "r",
        &remote.url(),
        "--enable",
        "--header",
        "X-Team: blue",
        "--header",
        "X-Api-Key: second",
    ]);
    assert_has(
        &refusal,
        &["In the vault: X-Api-Key, X-Team.", "modhost login r", "modhost secrets set r token"],
    );
    assert_has(
        &host.cli_with_input(&["secrets", "set", "r", "token"], b"wrong-token").stderr,
        &["refused its credential"],
    );
    host.set_secret("r", "token", "right-token");
    let seen = headers_seen(&Mcp::stateless(&host, &host.agent("ada", &["r"]), "/mcp"));
    assert_eq!(
        [&seen["authorization"], &seen["x-team"], &seen["x-api-key"], &seen["mcp-protocol-version"]],
        ["Bearer right-token", "blue", "second", "2025-11-25"]
    );
    assert!(!seen.to_string().contains("mha_") && host.pids("r").is_empty());
    host.cli(&["disable", "r"]);
    until("its own session and the agent's are ended", || remote.forget("")["ended"] == 2);
}

#[test]
fn a_forgotten_session_and_an_outage_go_unnoticed_and_a_lost_write_is_not_repeated() {
    let (host, remote) = (
        Host::configured("[mods.r]\ntimeouts.holdMs = 60000\nrestart.maxDelayMs = 100"),
        Remote::start("none"),
    );
    host.cli(&["connect", "r", &remote.url(), "--shared", "--enable"]);
    let ada = Mcp::in_session(&host, &host.agent("ada", &["r"]), "/mcp");
    remote.forget("sessions");
    thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(|| headers_seen(&ada))));
    assert!(text_of(&ada.call("r__hang_up", json!({}))).starts_with("outcome_unknown: "));
    let counts = remote.forget("");
    assert_eq!(
        [&counts["sessions"], &counts["headers"], &counts["hang_up"], &host.status("r")["restarts"]],
        [2, 8, 1, 0]
    );

    let port = remote.api.url.rsplit(':').next().unwrap().to_owned();
    drop(remote);
    let mut held = ada.begin_call(1, "r__headers", json!({}));
    until("the outage is known", || {
        host.status("r")["error"].as_str().is_some_and(|error| error.contains("cannot be reached"))
    });
    let _back = Remote::at(&port, "none");
    assert!(held.answer()["result"]["structuredContent"].is_object());
}

#[test]
fn a_lost_session_is_renewed_in_each_form_that_servers_report_it() {
    let (host, remote) = (Host::started(), Remote::start("none"));
    host.cli(&["connect", "r", &remote.url(), "--shared", "--enable"]);
    let ada = Mcp::in_session(&host, &host.agent("ada", &["r"]), "/mcp");
    let forms = [
        json!({"status": 404, "code": -32001, "text": "Session not found"}),
        json!({"status": 404, "code": -32600, "text": "Unknown", "named": true}),
        json!({"status": 404}),
        json!({"status": 400, "code": -32000, "text": "Bad Request: No valid session ID provided"}),
        json!({"status": 400, "text": "Invalid session ID"}),
        json!({"status": 401, "text": "Unauthorized: Session not found"}),
        json!({"status": 410}),
        json!({"status": 404, "code": -32001, "text": "Session not found", "named": true}),
        json!({"status": 404, "code": -32603, "text": "Not found", "named": true}),
        json!({"status": 422, "text": "Expected an initialize request"}),
        json!({"status": 200, "code": -32000, "text": "The session has expired", "named": true}),
    ];
    for (earlier, form) in forms.iter().enumerate() {
        remote.refuse("session", form);
        remote.forget("sessions");
        headers_seen(&ada);
        let counts = remote.forget("");
        assert_eq!([&counts["sessions"], &counts["headers"]], [earlier + 2, earlier + 1], "{form}");
    }
    assert_eq!(host.status("r")["restarts"], 0);
}

#[test]
fn a_refused_call_arrives_once_and_its_caller_gets_the_refusal() {
    let (host, remote) = (Host::started(), Remote::start("none"));
    host.cli(&["connect", "r", &remote.url(), "--shared", "--enable"]);
    let ada = Mcp::in_session(&host, &host.agent("ada", &["r"]), "/mcp");
    let refusals = [
        json!({"status": 400, "code": -32602, "text": "Invalid params", "named": true}),
        json!({"status": 404, "code": -32000, "text": "No browser session 7", "named": true}),
        json!({"status": 404, "code": -32000, "text": "Session not found", "named": true}),
        json!({"status": 404, "code": -32602, "text": "No such customer", "named": true}),
        json!({"status": 503, "code": -32000, "text": "Come back later", "headers": {"retry-after": "1"}}),
        json!({"status": 400, "code": -32000, "text": "Too late"}),
        json!({"status": 404, "text": "No such order"}),
        json!({"status": 401, "code": -32000, "text": "The bank refused", "named": true}),
        json!({"status": 503, "code": -32000, "text": "Half done", "named": true, "headers": {"retry-after": "1"}}),
        json!({"status": 200, "code": -32090, "text": "A code of its own", "named": true}),
        json!({"status": 400, "text": "Signed out", "forgets": true}),
    ];
    for (earlier, refusal) in refusals.iter().enumerate() {
        remote.refuse("tools/call", refusal);
        let answer = ada.rpc("tools/call", json!({"name": "r__headers"}));
        assert_has(&answer["error"].to_string(), &[refusal["text"].as_str().unwrap()]);
        let counts = remote.forget("");
        let sessions = if refusal["forgets"] == true { 2 } else { 1 };
        assert_eq!([&counts["tools/call"], &counts["sessions"]], [earlier + 1, sessions], "{refusal}");
    }
}

#[test]
fn a_list_that_loses_its_session_is_not_read_again_and_again() {
    let (host, remote) = (Host::started(), Remote::start("none"));
    remote.refuse("resources/list", &json!({"status": 404, "code": -32001, "text": "Session not found"}));
    host.cli(&["connect", "r", &remote.url(), "--shared", "--enable"]);
    // The first renewal has the lists read again, and the renewal that this causes does not.
    until("both readings have failed", || {
        host.cli(&["logs", "r"]).stdout.matches("resources could not be listed").count() >= 2
    });
    let ada = Mcp::in_session(&host, &host.agent("ada", &["r"]), "/mcp");
    (0..20).for_each(|_| _ = headers_seen(&ada));
    assert_eq!(remote.forget("")["sessions"], 3);
}

#[test]
fn a_refused_stream_renews_the_session_only_if_that_is_lost() {
    let (host, remote) = (Host::started(), Remote::start("none"));
    remote.refuse("GET", &json!({"status": 400, "text": "Unknown stream for event ID"}));
    host.cli(&["connect", "r", &remote.url(), "--enable"]);
    until("the stream has been refused twice", || remote.forget("")["GET"].as_u64() >= Some(3));
    assert_eq!(remote.forget("sessions")["sessions"], 1);
    until("the session is renewed", || remote.forget("")["sessions"] == 2);
}

#[test]
fn two_agents_are_each_asked_their_own_question() {
    let (host, remote) = (Host::started(), Remote::start("none"));
    host.cli(&["connect", "r", &remote.url(), "--enable"]);
    let asked = ["ada", "bob"].map(|name| {
        let client = Mcp::in_session(&host, &host.agent(name, &["r"]), "/mcp");
        let mut call = client.begin_call(1, "r__ask", json!({"message": name}));
        (name, call.next().unwrap(), call, client)
    });
    for (name, question, mut call, client) in asked {
        assert_eq!(question["params"]["message"], name);
        client.tell(json!({"id": question["id"], "result": {"action": "accept", "content": {"by": name}}}));
        assert_eq!(call.answer()["result"]["structuredContent"]["result"]["content"]["by"], name);
    }
}

#[test]
fn tokens_that_expire_under_concurrent_calls_are_refreshed_once_and_kept() {
    let (mut host, remote) = (Host::new(), Remote::start("oauth"));
    host.cli(&["connect", "r", &remote.url(), "--enable"]);
    remote.sign_in(&host);
    host.start();
    let token = host.agent("ada", &["r"]);
    let ada = Mcp::in_session(&host, &token, "/mcp");
    headers_seen(&ada);
    let refreshes = || remote.forget("")["refresh_token"].as_u64().unwrap_or(0);
    for expires_early in [false, true] {
        until("the token has expired", || {
            remote.forget(if expires_early { "access" } else { "" })["live"] == 0
        });
        let (before, began) = (refreshes(), std::time::Instant::now());
        thread::scope(|scope| (0..32).for_each(|_| _ = scope.spawn(|| headers_seen(&ada))));
        // On a busy machine the new token may itself come due.
        assert!((1..=1 + began.elapsed().as_secs()).contains(&(refreshes() - before)));
    }
    host.restart();
    let ada = Mcp::in_session(&host, &token, "/mcp");
    remote.forget("access");
    let bearer = headers_seen(&ada)["authorization"].take();
    let stored = std::fs::read(host.root.join("modhost.db")).unwrap();
    assert!(
        bearer.as_str().unwrap().starts_with("Bearer access-")
            && !String::from_utf8_lossy(&stored).contains("refresh-")
    );

    remote.forget("access,refresh");
    let _failing = ada.begin_call(1, "r__headers", json!({}));
    until("it asks for a new sign-in", || {
        host.status("r")["error"]
            .as_str()
            .is_some_and(|error| error.contains("has expired; run `modhost login r`"))
    });
    remote.sign_in(&host);
    headers_seen(&ada);
}

#[test]
fn a_sign_in_takes_a_pasted_address_and_is_for_one_url_alone() {
    let (host, remote, other) = (Host::started(), Remote::start("oauth"), Remote::start("none"));
    host.cli(&["connect", "r", &remote.url()]);
    for is_forged in [true, false] {
        let mut login = host.spawn(&["login", "r"]);
        let back = remote.consent(&login).replace("state=", if is_forged { "state=x" } else { "state=" });
        writeln!(login.stdin(), "{back}").unwrap();
        assert_eq!(login.wait().success(), !is_forged, "{}", login.stderr());
    }
    host.cli(&["enable", "r"]);
    host.cli(&["connect", "r", &other.url()]);
    assert_eq!(host.cli_json(&["call", "r", "headers"])["structuredContent"].get("authorization"), None);
}

#[test]
fn one_host_is_a_stateless_remote_server_to_another() {
    let (inner, outer) = (Host::started(), Host::configured("[mods.shut]\npermissions.network = [443]"));
    inner.connect("s", json!({"schema": {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}}), &[]);
    let (url, header) = (
        format!("{}/mcp/mods/s", inner.url),
        format!("Authorization: Bearer {}", inner.agent("outer", &["s"])),
    );
    outer.cli(&["connect", "r", &url, "--header", &header, "--enable"]);
    let ada = Mcp::in_session(&outer, &outer.agent("ada", &["r"]), "/mcp");
    let mut changes = ada.listen(&[]);
    assert_eq!(text_of(&ada.call("r__add_tool", json!({"name": "new", "region": "é"}))), "sadd_tool");
    changes.until("notifications/tools/list_changed");
    assert_eq!(text_of(&ada.call("r__new", json!({}))), "snew");
    let mut call = ada.begin_call(1, "r__wait", json!({"until": "never"}));
    call.until("notifications/progress");
    ada.tell(json!({"method": "notifications/cancelled", "params": {"requestId": 1}}));
    inner.until_journaled("s", "cancelled never");
    assert_has(
        &outer.refused(&["connect", "shut", &url, "--enable"]),
        &["`permissions.network` does not allow 127.0.0.1:", "it may not use the network"],
    );
}

#[test]
fn each_agent_has_a_session_of_its_own_and_may_have_a_sign_in_of_its_own() {
    let (host, remote) = (Host::started(), Remote::start("oauth"));
    host.refused(&["connect", "r", &remote.url(), "--enable"]);
    let [ada, bob] = ["ada", "bob"].map(|name| Mcp::in_session(&host, &host.agent(name, &["r"]), "/mcp"));
    remote.sign_in_with(&host, &["--agent", "ada"]);
    headers_seen(&ada);
    assert!(bob.rpc("tools/call", json!({"name": "r__headers"}))["result"]["structuredContent"].is_null());

    remote.sign_in(&host);
    for _ in ["with the first tokens", "with renewed ones"] {
        let [adas, bobs] = [&ada, &bob].map(headers_seen);
        assert_ne!(adas["authorization"], bobs["authorization"]);
        assert_ne!(adas["mcp-session-id"], bobs["mcp-session-id"]);
        remote.forget("access");
    }
    assert_eq!(remote.forget("")["authorization_code"], 2);
}

#[test]
fn a_refusal_keeps_its_status_its_wait_and_its_scope() {
    let (host, remote) = (Host::started(), Remote::start("none"));
    host.cli(&["connect", "r", &remote.url(), "--enable"]);
    let ada = Mcp::in_session(&host, &host.agent("ada", &["r"]), "/mcp");
    let challenge = json!({"www-authenticate": r#"Bearer error="insufficient_scope", scope="files:write""#});
    let refusals = [
        (json!({"status": 500, "text": "the database is down"}), ["HTTP 500", "the database is down"]),
        (json!({"status": 502}), ["HTTP 502", "may or may not have taken effect"]),
        (
            json!({"status": 429, "code": -32000, "text": "Slow", "headers": {"retry-after": "7"}}),
            ["Slow", "Retry-After: 7"],
        ),
        (
            json!({"status": 403, "headers": challenge}),
            ["the scope `files:write`", "login r --agent ada --scope files:write"],
        ),
    ];
    for (refusal, said) in refusals {
        remote.refuse("tools/call", &refusal);
        assert_has(&ada.rpc("tools/call", json!({"name": "r__headers"}))["error"].to_string(), &said);
    }
    assert_eq!(host.crashes("r"), [Value::Null; 0]);
}

#[test]
fn a_redirect_is_followed_within_the_origin_and_cookies_are_returned() {
    let (host, remote) = (Host::started(), Remote::start("none"));
    host.cli(&["connect", "r", &format!("{}/moved", remote.api.url), "--enable"]);
    assert_eq!(headers_seen(&Mcp::stateless(&host, &host.agent("ada", &["r"]), "/mcp"))["cookie"], "node=b");
    let refusal = host.refused(&["connect", "away", &format!("{}/away", remote.api.url), "--enable"]);
    assert_has(&refusal, &["use the URL http://localhost"]);
}

#[test]
fn a_server_with_the_older_transport_is_reached_and_again_after_its_stream_ends() {
    let (host, remote) = (Host::started(), Remote::start("none"));
    host.cli(&["connect", "r", &format!("{}/sse", remote.api.url), "--enable", "--header", "X-Team: blue"]);
    let ada = Mcp::stateless(&host, &host.agent("ada", &["r"]), "/mcp");
    assert_eq!(headers_seen(&ada)["x-team"], "blue");
    assert!(text_of(&ada.call("r__hang_up", json!({}))).starts_with("outcome_unknown: "));
    assert_eq!(headers_seen(&ada)["x-team"], "blue");
}

#[test]
fn a_sign_in_returns_to_the_redirect_url_that_its_application_has() {
    let (host, remote) = (Host::started(), Remote::start("oauth"));
    host.cli(&["connect", "r", &remote.url()]);
    let mut login = host.spawn(&["login", "r", "--redirect", "http://localhost:0/oauth/done"]);
    let back = remote.consent(&login);
    let (origin, path) = back.split_at(back.find("/oauth/done?").unwrap());
    assert!(origin.starts_with("http://localhost:"), "{origin}");
    Api::new(&origin.replace("localhost", "127.0.0.1"), "").anonymously("GET", path, &[]);
    assert!(login.wait().success(), "{}", login.stderr());
}
