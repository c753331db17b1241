//! Schema checks have a budget.

use nix::sys::signal::Signal;

use super::*;

fn with_tool(properties: &Value) -> Package {
    let schema = json!({"type": "object", "properties": properties});
    Package::unruly().option("listens", json!({"tools": [{"name": "reply", "inputSchema": schema}]}))
}

fn checkers(host: &Host) -> Vec<u32> {
    let is_checker = |pid: &u32| processes::status(*pid, "Name").as_deref() == Some("mod-checker");
    processes::descendants(host.pid()).into_iter().filter(is_checker).collect()
}

#[test]
fn a_costly_pattern_is_judged_within_its_budget_and_not_after_its_caller_has_left() {
    let host = Host::running(with_tool(&json!({"phrase": {"pattern": r"(?=.*[A-Z])(?=.*\d).{8,}"}})));
    let call = |phrase: &str| {
        host.v1("POST", "mods/m/tools/reply", json!({"phrase": phrase, "result": {"json": 1}}))
    };
    assert_eq!(call("Passw0rd").json(), json!({"json": 1}));
    assert_has(&call("password").assert_error(400, "invalid_arguments"), &["at /phrase", "does not match"]);
    let long = "a".repeat(250_000);
    let refusal = under_load(&host, "GET", "m/work", || call(&long));
    assert_has(&refusal.assert_error(400, "invalid_arguments"), &["takes more than 1 s"]);

    let agent = Mcp::in_session(&host, &host.agent("a", &["m"]), "/mcp");
    let _call = agent.begin_call(7, "m__reply", json!({"phrase": "a".repeat(12 << 20)}));
    until("it is being checked", || checkers(&host).len() == 1);
    agent.tell(json!({"method": "notifications/cancelled", "params": {"requestId": 7}}));
    until("the check has ended", || checkers(&host).is_empty());
    assert_has(&host.cli(&["audit", "--agent", "a"]).stdout, &["cancelled"]);
}

#[test]
fn a_restart_waits_for_no_checker_unless_a_schema_is_new() {
    let with_pattern = |pattern: &str| with_tool(&json!({"phrase": {"pattern": pattern}}));
    let host = Host::running(with_pattern("(?=a)a"));
    let [checker] = checkers(&host)[..] else { panic!("one checker has verified the schema") };
    host.signal(checker, Signal::SIGKILL);
    until("it has gone", || !processes::is_live(checker));
    let has_another = || checkers(&host).iter().any(|pid| *pid != checker);

    host.kill_mod("m");
    assert_eq!(host.get("m/work").status, 200);
    host.run(with_pattern("(?=a)a").release(2));
    assert!(!has_another());

    for _ in 0..2 {
        assert_has(&host.refused_to_run(with_pattern("(?=a").release(3)), &["`inputSchema`"]);
    }
    assert!(has_another());
}

#[test]
fn a_schema_that_doubles_at_each_level_stops_nothing() {
    let step =
        |n| (format!("a{n}"), json!({"allOf": vec![json!({"$ref": format!("#/$defs/a{}", n + 1)}); 2]}));
    let mut steps: serde_json::Map<_, _> = (0..40).map(step).collect();
    steps.insert("a40".into(), json!({"type": "integer"}));
    let host = Host::running(
        Package::unruly().with("settings", json!({"count": {"$defs": steps, "$ref": "#/$defs/a0"}})),
    );
    let refusal = host.ask("m", "settings.set", json!({"key": "count", "value": "x"}));
    assert_has(&refusal.to_string(), &["does not fit the setting `count`"]);
    assert!(processes::peak_memory_mib(host.pid()) < 200);
}

#[test]
fn refusing_a_long_list_takes_the_host_little_memory() {
    let host = Host::running(with_tool(&json!({"tags": {"items": {"type": "string"}}})));
    let agent = Mcp::stateless(&host, &host.agent("a", &["m"]), "/mcp");
    let before = processes::peak_memory_mib(host.pid());
    assert_has(
        text_of(&agent.call("m__reply", json!({"tags": vec![0; 1_000_000]}))),
        &["invalid_arguments", "at /tags/0"],
    );
    assert!(processes::peak_memory_mib(host.pid()) < before + 40);
}
