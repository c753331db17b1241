use std::io::{Read, Write};

use tokio_tungstenite::tungstenite::Message;

use super::*;

fn clients(host: &Api) -> Value {
    host.status("m")["clients"].take()
}

fn refusal(host: &Api, path: &str, headers: &[(&str, &str)]) -> u16 {
    host.try_socket(path, headers).err().unwrap().status
}

#[test]
fn a_client_keeps_its_state_while_the_mod_idles_and_is_upgraded_and_hears_every_replica() {
    let host = Host::running(web_mod().timeout("idleMs", 100));
    let mut socket = host.socket("m/live/a");
    assert_eq!(socket.ask("a"), "1 a");
    assert_eq!(host.until_state("m", "idle")["clients"], 1);
    assert_eq!(socket.ask("b"), "2 b");
    host.install(web_mod().release(2).with("replicas", 2));
    for count in 3..10 {
        assert_eq!([socket.ask("say c"), socket.text()], ["c".into(), format!("{count} say c")]);
    }
    assert_has(&host.cli(&["show", "m"]).stdout, &["1 connected", "/live/{room}"]);
    host.cli(&["disable", "m"]);
    assert_eq!(socket.closed().0, 1001);
}

#[test]
fn a_message_that_may_have_had_its_effect_closes_only_its_own_socket() {
    let mut host = Host::running(web_mod());
    let [mut fatal, mut other] = [(); 2].map(|()| host.socket("m/once"));
    fatal.send("crash");
    assert_eq!(fatal.closed(), (1011, "outcome_unknown".into()));
    assert_eq!(other.ask("a"), "a");
    let stopping = std::thread::spawn(move || other.closed().0);
    host.stop();
    assert_eq!(stopping.join().unwrap(), 1012);
}

#[test]
fn access_rules_hold_and_a_browser_offers_its_token_as_a_subprotocol() {
    let host = Host::running(web_mod());
    let token = host.user_token("u1");
    assert_eq!(refusal(&host, "/api/mods/m/live/a", &[]), 401);
    assert_eq!(refusal(&host, "/api/mods/m/once", &[("authorization", &format!("Bearer {token}"))]), 403);
    assert_eq!(refusal(&host, "/api/mods/m/values", &[("authorization", &host.bearer())]), 404);
    assert_has(&host.get("m/once").assert_error(404, "route_not_found"), &["only WebSockets"]);

    let offered = format!("bearer.{token}");
    let mut socket =
        host.try_socket("/api/mods/m/live/a", &[("sec-websocket-protocol", &offered)]).ok().unwrap();
    assert_eq!((socket.ask("who"), socket.protocol.take()), ("u1".into(), Some(offered)));
    host.v1("DELETE", "users/u1", Value::Null).json();
    assert_eq!(socket.closed().0, 1008);
}

#[test]
fn a_release_that_no_longer_has_the_socket_closes_its_clients() {
    let host = Host::running(web_mod());
    let (mut socket, mut events) = (host.socket("m/live/a"), host.open("m/events/a"));
    host.install(Package::unruly().release(2));
    assert_eq!(socket.closed().0, 1008);
    events.body_mut().read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn a_path_that_a_mod_closes_while_it_runs_loses_the_clients_that_it_no_longer_admits() {
    let routes = |access| json!({"routes": [{"method": "POST", "path": "/host"}, {"method": "POST", "path": "/reply", "access": access}]});
    let host = Host::running(Package::unruly().public().option("registrations", routes("public")));
    let listen = |bearer: &str| {
        let headers = [("authorization", bearer), ("content-type", "application/json")];
        host.begin("POST", "/api/mods/m/reply", &headers, br#"{"topics": ["a"]}"#)
            .unwrap()
            .into_body()
            .into_reader()
    };
    let agent = |name, granted| format!("Bearer {}", host.agent(name, granted));
    let [granted, mut ungranted, mut stranger] =
        [agent("a", &["m"]), agent("b", &[]), "none".into()].map(|bearer| listen(&bearer));
    host.served("m", "registrations.replace", routes("agent"));
    for events in [&mut ungranted, &mut stranger] {
        events.read_to_end(&mut Vec::new()).unwrap();
    }
    host.served("m", "sockets.publish", json!({"topic": "a", "text": "news"}));
    assert_eq!(next_event(&mut std::io::BufReader::new(granted)), "news");
}

#[test]
fn what_a_client_sends_before_it_closes_is_delivered_and_its_close_is_answered() {
    let host = Host::running(web_mod());
    let send_and_close = |count| {
        let mut socket = host.socket("m/live/a");
        (0..count).for_each(|_| socket.wire.write("a".into()).unwrap());
        socket.wire.close(None).unwrap();
        socket
    };
    assert_eq!(send_and_close(1).closed().0, 1005);
    until("it is forgotten", || clients(&host) == 0);
    drop(send_and_close(50));
    until("all have arrived", || host.get("m/kv/closed").json() == json!([1005, 50]));
}

#[test]
fn a_message_that_waits_leaves_pings_answered_and_is_dropped_when_its_user_is_erased() {
    let host = Host::running(web_mod());
    let user = format!("Bearer {}", host.user_token("u1"));
    let mut socket = host.try_socket("/api/mods/m/live/a", &[("authorization", &user)]).ok().unwrap();
    let pid = host.pids("m")[0];
    assert!(host.signal(pid, nix::sys::signal::Signal::SIGSTOP));
    socket.send("a");
    socket.send(Message::Ping("there?".into()));
    assert_eq!(socket.wire.read().unwrap(), Message::Pong("there?".into()));
    host.v1("DELETE", "users/u1", Value::Null).json();
    assert_eq!(socket.closed().0, 1008);
    drop(socket);
    host.kill_mod("m");
    until("the mod is told, with no message counted", || host.get("m/kv/closed").json() == json!([1008, 0]));
}

#[test]
fn a_client_that_reads_nothing_is_closed_and_delays_nobody() {
    let host = Host::running(web_mod());
    let [_stalled, mut speaker] = [(); 2].map(|()| host.socket("m/live/a"));
    let words = "é".repeat(250_000);
    until("the stalled one is closed", || {
        assert!(speaker.ask(&format!("say {words}")) == words && speaker.text().ends_with(&words));
        clients(&host) == 1
    });
    assert_eq!(host.get("m/kv/closed").json(), json!([1013, 0]));
}

#[test]
fn what_breaks_the_protocol_or_a_limit_closes_the_socket_with_its_code() {
    let host = Host::configured("limits.sockets = 4\nlimits.socket_bytes = 200_000");
    host.run(web_mod());
    let closed_by = |send: &dyn Fn(&mut Socket)| {
        let mut socket = host.socket("m/live/a");
        send(&mut socket);
        let code = socket.closed().0;
        drop(socket);
        until("it is forgotten", || clients(&host) == 0);
        code
    };
    assert_eq!(closed_by(&|socket| socket.send(vec![0; (1 << 20) + 1])), 1009);
    assert_eq!(closed_by(&|socket| socket.send(vec![0; 300_000])), 1013);
    assert_eq!(
        closed_by(&|socket| socket.wire.get_mut().write_all(&[0x81, 0x81, 0, 0, 0, 0, 0xFF]).unwrap()),
        1007
    );
    assert_eq!(closed_by(&|socket| socket.wire.get_mut().write_all(&[0x81, 0x01, b'a']).unwrap()), 1002);

    let user = format!("Bearer {}", host.user_token("u1"));
    let connect = || host.try_socket("/api/mods/m/live/a", &[("authorization", &user)]);
    let mut held = [(); 2].map(|()| connect().ok().unwrap());
    assert_eq!(connect().err().unwrap().status, 503);
    held[0].send(Message::Ping("there?".into()));
    assert_eq!(held[0].wire.read().unwrap(), Message::Pong("there?".into()));
    drop(held);
    until("the mod is told that it broke", || host.get("m/kv/closed").json() == json!([1006, 0]));
}

#[test]
fn sockets_leave_the_listener_its_connections_and_wait_for_room_among_the_calls() {
    let host = Host::configured("limits.connections = 4\nlimits.calls = 2");
    host.run(web_mod());
    let mut sockets = [(); 8].map(|()| host.socket("m/live/a"));
    sockets.iter_mut().for_each(|socket| socket.send("a"));
    assert_eq!(sockets.each_mut().map(Socket::text), ["1 a"; 8]);
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn a_push_reaches_the_clients_of_every_host() {
    let [a, b] = crate::fleet::pair();
    for package in [web_mod(), web_mod().release(2).with("singleton", true)] {
        a.run(package);
        let (mut here, mut there) = (a.socket("m/live/x"), b.socket("m/live/x"));
        let mut orders = [a.open("m/events/orders"), b.open("m/events/orders")];
        let words = "é ".repeat(20_000);
        assert!(here.ask(&format!("say {words}")) == words && there.text() == words);
        here.text();
        let id = there.ask("id");
        here.ask(&format!("tell {id}"));
        assert_eq!(there.text(), "psst");
        b.post("m/orders", json!({"fate": "refuse"})).assert_error(400, "mod_refused");
        let id = b.post("m/orders", json!({"fate": "kept"})).json();
        assert_eq!(
            orders.each_mut().map(|events| next_event(events.body_mut())),
            [(); 2].map(|()| format!("{id} kept"))
        );
    }
}
