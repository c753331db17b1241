//! An instance for each agent.

use std::{fs, path::PathBuf, thread};

use nix::sys::signal::Signal;

use super::*;

fn home_of(client: &Mcp) -> PathBuf {
    variable(client, "HOME").into()
}

fn pid_of(host: &Host, agent: &str) -> u32 {
    let status = host.status("s");
    let own = status["agents"].as_array().unwrap().iter().find(|own| own["agent"] == agent).unwrap();
    own["pids"][0].as_u64().unwrap().try_into().unwrap()
}

#[test]
fn agents_share_nothing_of_a_server_and_keep_their_own_through_a_crash_an_upgrade_and_a_restart() {
    let mut host = host_with_server("");
    let [ada, bob] = ["ada", "bob"].map(|name| client(&host, name));
    assert_eq!((ada.tools().len(), bob.tools().len(), running(&host)), (TOOLS.len(), TOOLS.len(), vec![]));
    assert_eq!((note(&ada, "a1"), note(&bob, "b1")), (json!(["a1"]), json!(["b1"])));
    assert_eq!(json_of(&host.cli_json(&["call", "s", "note", r#"{"text": "o"}"#])), json!(["o"]));

    let bobs = pid_of(&host, "bob");
    assert_refused(&ada.call("s__crash", json!({})), "outcome_unknown");
    assert_eq!((note(&ada, "a2"), pid_of(&host, "bob")), (json!(["a1", "a2"]), bobs));
    assert_eq!(until_some("the crash is recorded", || host.crashes("s").pop())["agent"], "ada");
    assert_has(&host.cli(&["show", "s"]).stdout, &["one for each agent", "ada", "bob"]);

    host.connect_per_agent("s", json!({"tools": TOOLS, "release": 2}), &[]);
    until("the old release has stopped", || !processes::exists(bobs));
    assert_eq!(note(&bob, "b2"), json!(["b1", "b2"]));
    host.restart();
    assert_eq!(note(&Mcp::stateless(&host, &ada.api.token, "/mcp"), "a3"), json!(["a1", "a2", "a3"]));

    // The name is free again, but the data is not the newcomer's.
    let adas = pid_of(&host, "ada");
    host.cli(&["agents", "remove", "ada"]);
    until("its instance has stopped", || !processes::exists(adas));
    assert_eq!(note(&client(&host, "ada"), "new"), json!(["new"]));
    host.cli(&["uninstall", "s", "--purge"]);
    assert_eq!(host.names_in("mods/mod-data"), [""; 0]);
}

#[test]
fn an_agents_instance_cannot_read_anothers_folder() {
    Machine::each(|host| {
        connect_server(&host, &[]);
        let [ada, bob] = ["ada", "bob"].map(|name| client(&host, name));
        note(&ada, "private");
        let journal = json!({"path": home_of(&ada).join("journal")});
        assert_has(text_of(&ada.call("s__read", journal.clone())), &["private"]);
        assert_has(text_of(&bob.call("s__read", journal.clone())), &["Errno"]);
        assert_has(&host.cli(&["call", "s", "read", &journal.to_string()]).stdout, &["Errno"]);
    });
}

#[test]
fn any_mod_can_ask_for_an_instance_for_each_agent() {
    let host = Host::running(Package::unruly().with("instances", "per-agent"));
    for name in ["ada", "bob"] {
        let sum =
            Mcp::stateless(&host, &host.agent(name, &["m"]), "/mcp").call("m__add", json!({"a": 1, "b": 2}));
        assert_eq!(sum["structuredContent"]["sum"], 3);
    }
    let own = host.status("m")["agents"].take();
    assert_eq!([&own[0]["agent"], &own[1]["agent"]], ["ada", "bob"]);
    assert_ne!(own[0]["pids"], own[1]["pids"]);
    assert_eq!(host.names_in("mods/mod-data").len(), 3);
}

#[test]
fn a_shared_server_is_one_process_and_doctor_says_so() {
    let host = Host::started();
    connect_server(&host, &["--shared"]);
    let [ada, bob] = ["ada", "bob"].map(|name| client(&host, name));
    note(&ada, "a");
    assert_eq!((note(&bob, "b"), host.pids("s").len()), (json!(["a", "b"]), 1));
    assert_has(&host.cli(&["doctor"]).stdout, &["all agents share its instance"]);
    assert_eq!(copy_of(&host).status("s")["perAgent"], false);

    host.cli(&["policy", "set", "s", "instances", "per-agent"]);
    assert_eq!((note(&ada, "c"), note(&bob, "d")), (json!(["c"]), json!(["d"])));
    host.cli(&["policy", "set", "s", "instances", "shared"]);
    assert_eq!(note(&ada, "e"), json!(["a", "b", "e"]));
    until("the agents' instances have stopped", || host.pids("s").len() == 1);
}

#[test]
fn instances_are_bounded_and_the_longest_idle_goes_first() {
    let host = host_with_server("limits.agent_instances = 2");
    let [ada, bob, carol] = ["ada", "bob", "carol"].map(|name| client(&host, name));
    for client in [&ada, &bob, &ada, &carol] {
        note(client, "x");
    }
    assert_eq!(running(&host), ["ada", "carol"]);

    // One that is in a call is never stopped, so a third agent waits for its turn.
    let waits = [&ada, &carol].map(|client| {
        let file = home_of(client).join("go");
        let mut call = client.begin_call(1, "s__wait", json!({"until": "go"}));
        call.until("notifications/progress");
        (call, file)
    });
    thread::scope(|scope| {
        let third = scope.spawn(|| note(&bob, "y"));
        for (mut call, file) in waits {
            fs::write(file, "").unwrap();
            assert_eq!(text_of(&call.answer()["result"]), "go");
        }
        assert_eq!(third.join().unwrap(), json!(["x", "y"]));
    });
    assert_eq!(running(&host).len(), 2);
}

#[test]
fn many_agents_take_turns_at_few_instances_and_no_call_fails() {
    let host = host_with_server("limits.agent_instances = 2\nmods.s.timeouts.holdMs = 60000");
    thread::scope(|scope| {
        for name in ["a", "b", "c", "d", "e"] {
            let client = client(&host, name);
            scope.spawn(move || {
                (1..=4).for_each(|calls| assert_eq!(note(&client, name), json!(vec![name; calls])))
            });
        }
    });
    assert_eq!(host.crashes("s"), [Value::Null; 0]);
}

#[test]
fn an_idle_instance_stops_and_the_next_call_starts_it() {
    let host = host_with_server("mods.s.timeouts.idleMs = 200");
    let ada = client(&host, "ada");
    note(&ada, "a");
    until("it has stopped", || host.pids("s").is_empty());
    assert_eq!((ada.tools().len(), running(&host)), (TOOLS.len(), vec![]));
    assert_eq!(note(&ada, "b"), json!(["a", "b"]));
}

#[test]
fn a_read_is_replayed_on_the_same_agents_new_instance() {
    let host = Host::started();
    host.connect_per_agent(
        "s",
        json!({"tools": TOOLS, "extra": {"annotations": {"readOnlyHint": true}}}),
        &[],
    );
    let ada = client(&host, "ada");
    let home = home_of(&ada);
    let mut call = ada.begin_call(1, "s__wait", json!({"until": "go"}));
    call.until("notifications/progress");
    let first = pid_of(&host, "ada");
    host.signal(first, Signal::SIGKILL);
    until("it has ended", || !processes::exists(first));
    fs::write(home.join("go"), "").unwrap();
    assert_eq!(text_of(&call.answer()["result"]), "go");
}

#[test]
fn twenty_servers_and_fifty_agents_that_only_list_run_twenty_processes() {
    let host = Host::started();
    let ids: Vec<_> = (0..20).map(|number| format!("s{number}")).collect();
    ids.iter().for_each(|id| host.connect_per_agent(id, json!({"tools": ["note"]}), &[]));
    let ids: Vec<_> = ids.iter().map(String::as_str).collect();
    for number in 0..50 {
        let client = Mcp::in_session(&host, &host.agent(&format!("a{number}"), &ids), "/mcp");
        assert_eq!((client.tools().len(), client.list("prompts", "name").len()), (20, 20));
        client.list("resources", "uri");
    }
    assert_eq!(ids.iter().map(|id| host.pids(id).len()).sum::<usize>(), 20);
}

#[test]
fn a_servers_questions_and_roots_go_to_its_own_agent() {
    let host = host_with_server("");
    let capabilities = json!({"elicitation": {}, "roots": {}});
    let clients = ["ada", "bob"].map(|name| {
        (name, Mcp::with_capabilities(&host, &host.agent(name, &["s"]), "/mcp", capabilities.clone()))
    });
    for (tool, method) in [("s__ask", "elicitation/create"), ("s__roots", "roots/list")] {
        let asked = clients.each_ref().map(|(name, client)| {
            let mut call = client.begin_call(1, tool, json!({"message": name}));
            (call.find(|message| message["method"] == method).unwrap(), call)
        });
        for ((name, client), (question, mut call)) in clients.iter().zip(asked) {
            let root = format!("file:///{name}");
            let answer = json!({"action": "accept", "content": {"by": root}, "roots": [{"uri": root}]});
            client.tell(json!({"id": question["id"], "result": answer}));
            assert_has(text_of(&call.answer()["result"]), &[&root]);
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn in_a_fleet_an_agent_reaches_its_own_instance_through_any_host() {
    let [a, b] = crate::fleet::pair();
    connect_server(&a, &[]);
    let tokens = ["ada", "bob"].map(|name| a.agent(name, &["s"]));
    for token in &tokens {
        note(&Mcp::stateless(&a, token, "/mcp"), token);
        assert_eq!(note(&Mcp::stateless(&b, token, "/mcp"), "b"), json!([token, "b"]));
    }
}
