use super::*;

/// Each tool calls the next step of `path`, and the last gives its caller.
const RELAY: &str = r#"
    const handler = async ({path: [next, ...path], writes}, {caller}) => {
        try {
            if (next) return await mods.call(...next.split("."), {path, writes});
            if (writes) await storage.put("written", true);
            return caller;
        } catch (error) {
            return error.code;
        }
    };
    const tool = {description: "Relays.", inputSchema: {type: "object"}, handler};
    tools.register({...tool, name: "write"});
    tools.register({...tool, name: "read", annotations: {readOnlyHint: true}});
    tools.register({...tool, name: "transact", transactional: true});
    if (await settings.get("atStart")) await storage.put("alone", await mods.call("c", "read", {path: []}));
"#;

fn needing(id: &str, needs: Value) -> Package {
    Package::bare().id(id).with("dependsOn", needs)
}

#[test]
fn identity_follows_a_call_through_mods_and_circles_and_writes_in_transactions_are_refused() {
    let host = Host::started();
    for (id, callees) in [("a", ["b", "c"]), ("b", ["a", "c"]), ("c", ["c", "gone"])] {
        host.run(Package::script(id, RELAY).with("permissions", json!({"mods": callees})));
    }
    let call = |id, tool, arguments: Value| {
        host.cli_json(&["call", id, tool, &arguments.to_string(), "--user", "u1"])["json"].take()
    };
    let through = json!({"kind": "user", "id": "u1", "claims": {}, "via": ["a", "b"]});
    assert_eq!(call("a", "write", json!({"path": ["b.write", "c.write"], "writes": true})), through);
    assert_eq!(call("a", "write", json!({"path": ["b.write", "a.write"]})), "call_circle");
    assert_eq!(call("c", "write", json!({"path": ["a.write"]})), "permission_denied");
    assert_eq!(call("c", "write", json!({"path": ["gone.write"]})), "mod_not_found");
    assert_eq!(call("a", "transact", json!({"path": ["b.read", "c.read"]})), through);
    for (path, writes) in
        [(json!(["b.write"]), false), (json!(["b.read", "c.transact"]), false), (json!(["b.read"]), true)]
    {
        assert_eq!(call("a", "transact", json!({"path": path, "writes": writes})), "in_transaction");
    }
    assert_eq!(host.cli_json(&["storage", "list", "b"])["items"], json!([]));

    host.cli(&["settings", "set", "a", "atStart", "true"]);
    host.cli(&["restart", "a"]);
    assert_eq!(host.cli_json(&["storage", "get", "a", "alone"])["value"], json!({"kind": "mod", "id": "a"}));
}

#[test]
fn an_enabled_mod_keeps_the_mods_that_it_depends_on() {
    let host = Host::started();
    let (base, top) =
        (|n| Package::bare().id("base").release(n), || needing("top", json!({"base": ">=1 <3"})));
    assert_has(
        &host.refused(&["install", &host.write(top())]),
        &["`top` depends on `base` >=1 <3, which is not installed"],
    );
    host.install(base(0));
    assert_has(&host.refused(&["install", &host.write(top())]), &["0.0.0 is installed"]);
    host.cli(&["enable", "base"]);
    host.install(base(1));
    host.cli(&["disable", "base"]);
    host.install(top());
    assert_has(&host.refused(&["enable", "top"]), &["`modhost enable base`"]);
    host.cli(&["enable", "base"]);
    host.cli(&["enable", "top"]);
    for command in [
        &["disable", "base"][..],
        &["uninstall", "base"],
        &["rollback", "base"],
        &["install", &host.write(base(3))],
    ] {
        assert_has(&host.refused(command), &["`top` depends on `base`", "`modhost disable top`"]);
    }
    assert_has(
        &host.refused(&["install", &host.write(needing("base", json!({"top": "*"})).release(2))]),
        &["base -> top -> base"],
    );
    host.cli(&["policy", "set", "top", "dependsOn", r#"{"base": "*"}"#]);
    host.install(base(3));
    assert_has(&host.refused(&["policy", "unset", "top", "dependsOn"]), &["3.0.0 is installed"]);
    host.cli(&["disable", "top"]);
    host.cli(&["uninstall", "base"]);
    assert_has(&host.cli(&["show", "top"]).stdout, &["which is not installed"]);
}

#[test]
fn a_release_on_trial_keeps_the_mods_that_it_needs() {
    let host = Host::running(Package::bare().id("base"));
    host.run(Package::script("top", "").with("exclusive", false));
    let waits = "console.log('on trial'); while (!(await settings.get('go'))) await new Promise((go) => setTimeout(go, 10));";
    let next = Package::script("top", waits).with("exclusive", false).with("dependsOn", json!({"base": "*"}));
    let next = host.write(next.timeout("activateMs", 60_000).release(2));
    std::thread::scope(|scope| {
        scope.spawn(|| host.cli(&["install", &next]));
        host.until_logged("top", "on trial");
        assert_has(&host.refused(&["uninstall", "base"]), &["`top` depends on `base`"]);
        host.cli(&["settings", "set", "top", "go", "true"]);
    });
}

#[test]
fn a_mod_that_activates_waits_only_for_those_that_it_depends_on() {
    let host = Host::started();
    let calling = Package::script("a", "await mods.call('c', 'read', {path: []});")
        .with("permissions", json!({"mods": ["c"]}));
    host.run(Package::script("c", RELAY).timeout("idleMs", 1));
    until("`c` is idle", || host.status("c")["state"] == "idle");
    assert_has(&host.refused_to_run(calling.clone()), &["waits only for those in its `dependsOn`"]);
    host.run(calling.with("dependsOn", json!({"c": "*"})).release(2));
}

#[test]
fn apply_takes_mods_in_the_order_of_their_needs() {
    let (source, target) = (Host::started(), Host::started());
    source.run(Package::bare().id("z"));
    source.run(needing("m", json!({"z": "^1"})));
    source.run(needing("a", json!({"m": "^1"})));
    source.cli(&["policy", "set", "a", "dependsOn", r#"{"m": "*"}"#]);
    let file = source.outside("set-up.toml");
    let apply = |text: String, flags: &[&str]| {
        std::fs::write(&file, text).unwrap();
        target.cli(&[&["apply", file.to_str().unwrap()], flags].concat());
    };
    apply(source.cli(&["export"]).stdout, &[]);
    let status = target.status("a");
    assert_eq!((&status["enabled"], &status["dependsOn"]), (&json!(true), &json!({"m": "*"})));
    // In the order of their ids, `b` would go before the mod that needs it.
    target.run(Package::bare().id("b"));
    target.run(needing("c", json!({"b": "*"})));
    apply(source.cli(&["export"]).stdout, &["--prune"]);
    assert_eq!(target.cli_json(&["list"])["mods"].as_array().unwrap().len(), 3);
}
