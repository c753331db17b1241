use super::*;

#[test]
fn each_mode_combines_the_mods_in_their_order() {
    let mut host = Host::started();
    run(&host, json!([])).assert_error(404, "point_not_found");
    declare(&host, json!({"mode": "chain", "inputSchema": {"type": "array"}}));
    assert_eq!(run(&host, json!([])).json(), json!({"output": []}));
    run(&host, json!({})).assert_error(400, "invalid_arguments");
    host.run(extender("late", 5, "(list) => [...list, 'late']"));
    host.run(extender("silent", -9, "() => {}"));
    host.run(extender(
        "early",
        -1,
        "(list, {caller, reject}) => list[0] === 'bad' ? reject('No.') : [...list, caller.claims.tenant]",
    ));
    assert_eq!(run(&host, json!([])).json(), json!({"output": ["red", "late"]}));
    let rejected = run(&host, json!(["bad"]));
    assert_has(&rejected.assert_error(422, "rejected"), &["`early`", "No."]);
    assert_has(&rejected.text(), &[r#""rejection":{"mod":"early","reason":"No."}"#]);

    host.cli(&["policy", "set", "late", "extends", r#"{"p": {"order": -5}}"#]);
    host.restart();
    assert_eq!(
        host.cli_json(&["points", "run", "p", "[]", "--user", "u", "--claim", "tenant=7"])["output"],
        json!(["late", 7])
    );
    assert_has(&host.cli(&["points", "list"]).stdout, &["silent, late, early"]);
    declare(&host, json!({"mode": "first"}));
    assert_eq!(run(&host, json!([])).json(), json!({"output": ["late"]}));
    declare(&host, json!({"mode": "all"}));
    let outputs = json!([{"mod": "late", "output": ["late"]}, {"mod": "early", "output": ["red"]}]);
    assert_eq!(run(&host, json!([])).json()["outputs"], outputs);
    let audited = host.cli_json(&["audit", "--action", "point"])["entries"].take();
    assert_eq!(
        [&audited[0]["actor"], &audited[0]["mod"], &audited[0]["outcome"]],
        ["user", "early", "rejected"]
    );
}

#[test]
fn a_mod_that_is_down_late_or_wrong_fails_the_run_unless_the_point_skips_it() {
    let mut host = Host::started();
    let handler = "(input) => ({late: () => new Promise(() => {}), wrong: () => 7, throws: () => input.x.y})[input]?.()";
    let guard = extender("guard", 0, handler).with("secrets", json!({"key": {"required": true}}));
    host.install(guard);
    host.set_secret("guard", "key", "some-key");
    host.cli(&["enable", "guard"]);
    let declared = |on_failure, timeout_ms| json!({"mode": "chain", "inputSchema": {"type": "string"}, "timeoutMs": timeout_ms, "onFailure": on_failure});
    for (input, timeout_ms, status, code) in [
        ("wrong", 60_000, 500, "mod_error"),
        ("throws", 60_000, 500, "mod_error"),
        ("late", 50, 504, "timeout"),
    ] {
        declare(&host, declared("reject", timeout_ms));
        assert_has(&run(&host, json!(input)).assert_error(status, code), &["`guard`"]);
        declare(&host, declared("skip", timeout_ms));
        assert_eq!(run(&host, json!(input)).json()["output"], input);
    }

    declare(&host, declared("reject", 60_000));
    host.cli(&["secrets", "clear", "guard", "key"]);
    host.restart();
    run(&host, json!("fine")).assert_error(503, "mod_unavailable");
    host.cli(&["disable", "guard"]);
    assert_eq!(run(&host, json!("fine")).json()["output"], "fine");
}

#[test]
fn a_mod_that_does_not_fit_is_refused_with_the_difference() {
    let host = Host::started();
    let schema = |kind| json!({"type": "object", "properties": {"id": {"type": kind}}, "required": ["id"]});
    let expecting = |kind| extender("m", 0, &format!("() => {{}}, {{inputSchema: {}}}", schema(kind)));
    let difference = "input.id: the application gives integer, and the mod takes string";
    host.install(expecting("string"));
    declare(&host, json!({"mode": "chain", "inputSchema": schema("integer")}));
    assert_has(&host.refused(&["enable", "m"]), &[difference]);
    host.cli(&["uninstall", "m"]);
    assert_has(&host.refused(&["install", &host.write(expecting("string"))]), &[difference]);
    host.v1("GET", "mods/m", Value::Null).assert_error(404, "mod_not_found");

    host.run(expecting("number"));
    assert_has(
        &host.refused(&["install", &host.write(expecting("string").release(2))]),
        &[difference, "stays in place"],
    );
    assert_eq!(run(&host, json!({"id": 1})).status, 200);
    let changed = declare(&host, json!({"mode": "chain", "inputSchema": schema("boolean")}));
    assert_has(&changed["mods"][0]["misfits"].to_string(), &["gives boolean, and the mod takes number"]);

    let unlisted = Package::script("unlisted", "points.extend('p', () => {});");
    assert_has(&host.refused_to_run(unlisted), &["it would never be called"]);
    host.run(Package::script("plain", ""));
    assert_has(
        &host.refused(&["install", &host.write(extender("plain", 0, "() => {}").release(2))]),
        &["runs through p", "--allow-new-permissions"],
    );
}

#[test]
fn a_misfit_that_shows_only_once_enabled_is_disabled_again() {
    let host = Host::started();
    declare(&host, json!({"mode": "chain"}));
    let code = "await storage.put('seed', 1); points.extend('p', () => {}, {mode: 'all'});";
    let misfit = Package::script("m", code).with("extends", json!({"p": {}}));
    assert_has(&host.refused_to_run(misfit), &["`chain`", "disabled again"]);
    assert_eq!(run(&host, json!(1)).json()["output"], 1);

    let fitting = Package::script("n", "if (process.env.ON) points.extend('p', () => 2);");
    host.run(
        fitting
            .with("extends", json!({"p": {}}))
            .with("settings", json!({"on": {"default": 1, "env": "ON"}})),
    );
    assert_eq!(run(&host, json!(1)).json()["output"], 2);
}

#[test]
fn probation_takes_no_guard_off_its_point() {
    let host = Host::running(Package::script("m", "").release(1));
    declare(&host, json!({"mode": "chain"}));
    let guard = host.write(extender("m", 0, "(title) => title.missing.field").release(2));
    host.cli(&["install", &guard, "--allow-new-permissions"]);
    let verdict = until_some("it is judged", || {
        run(&host, json!("x")).assert_error(500, "mod_error");
        Some(host.status("m")["probation"].take()).filter(|found| found["verdict"] == "failed")
    });
    assert_has(verdict["message"].as_str().unwrap(), &["it stays", "does not extend `p`"]);
    assert_eq!(run(&host, json!("x")).status, 500);
}

#[test]
fn no_user_changes_what_a_guard_has_checked_or_says_to_another() {
    let host = Host::started();
    declare(&host, json!({"mode": "chain"}));
    let handler =
        "async (text, {reject}) => text ? (await user.secrets.set('k', text), text) : reject('Say more.')";
    host.run(extender("m", 0, handler));
    for text in [r#"["pass\u0077ord","$burrowManaged"]"#, "Say more"] {
        assert_eq!(run(&host, json!(text)).json()["output"], text);
    }
    assert_has(&run(&host, json!("")).assert_error(422, "rejected"), &["Say more."]);
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn points_tokens_and_erasures_hold_on_every_host_of_a_fleet() {
    let mut first = Host::new();
    first.use_postgres();
    first.start();
    let mut second = first.another("second");
    second.start();
    declare(&first, json!({"mode": "first"}));
    let counts = "async (input, {caller, reject}) => {
        if (input) reject('No.');
        await user.storage.put('n', (await user.storage.get('n') ?? 0) + 1);
        return [caller.claims.tenant, await user.storage.get('n')];
    }); api.get('/', (_, {caller}) => caller.id, {access: 'user'}";
    first.run(extender("m", 0, counts).with("singleton", true));
    let user = Api::new(&second.url, &signed_in(&first, "u1").token);
    for (count, host) in [(1, &first), (2, &second)] {
        assert_eq!(run(host, Value::Null).json()["output"], json!(["red", count]));
        run(host, json!(true)).assert_error(422, "rejected");
    }
    assert_eq!(user.get("m/").json(), "u1");
    assert_eq!(first.cli_json(&["users", "erase", "u1"])["mods"], json!(["m"]));
    user.get("m/").assert_error(401, "unauthenticated");
    assert_eq!(run(&second, Value::Null).json()["output"], json!(["red", 1]));
}
