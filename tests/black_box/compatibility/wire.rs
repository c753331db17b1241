//! Plays one side of a recorded conversation, and holds today's other side to its part.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Write},
    os::unix::net::{UnixListener, UnixStream},
    thread,
};

use super::*;

/// These name a request of the host's in `params.id`. So does `$/cancel`, when the host sends it.
const ABOUT_A_CALL: [&str; 2] = ["$/progress", "stream.read"];

struct Player {
    /// `host` or `mod`.
    side: &'static str,
    socket: BufReader<UnixStream>,
    /// What has come before the recording reached it.
    early: Vec<Value>,
    /// The id that each recorded request of the other side's has today.
    ids: HashMap<String, Value>,
    /// The recording has one ping, and a host goes on sending them.
    has_had_ping: bool,
    token: String,
}

impl Player {
    fn accept(side: &'static str, listener: &UnixListener) -> Self {
        listener.set_nonblocking(true).unwrap();
        let (socket, _) = until_some("the other side connects", || listener.accept().ok());
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let (socket, early, ids) = (BufReader::new(socket), Vec::new(), HashMap::new());
        Self { side, socket, early, ids, has_had_ping: false, token: String::new() }
    }

    fn play(&mut self, line: &Value) {
        let (from, mut message) = (line["from"].as_str().unwrap(), line["message"].clone());
        let (is_ours, method) = (from == self.side, message["method"].as_str().map(str::to_owned));
        let names_a_call = method
            .as_deref()
            .is_some_and(|name| ABOUT_A_CALL.contains(&name) || (name, from) == ("$/cancel", "host"));
        if names_a_call && self.side == "mod" {
            message["params"]["id"] = self.ids[&message["params"]["id"].to_string()].clone();
        }
        if is_ours {
            match method.as_deref() {
                None => message["id"] = self.ids[&message["id"].to_string()].clone(),
                Some("hello") => message["params"]["token"] = self.token.as_str().into(),
                Some(_) => {}
            }
            return self.send(&message);
        }
        let found = self.receive(&message);
        if method.is_some() && !message["id"].is_null() {
            self.ids.insert(message["id"].to_string(), found["id"].clone());
            message["id"] = found["id"].clone();
        }
        self.has_had_ping |= method.as_deref() == Some("ping");
        assert!(keeps(&found, &message), "\nfound    {found}\nrecorded {message}");
    }

    fn send(&mut self, message: &Value) {
        self.socket.get_mut().write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    /// The next message with the same method, or the answer with the same id.
    fn receive(&mut self, like: &Value) -> Value {
        let is_like = |found: &Value| {
            found["method"] == like["method"] && (like["method"].is_string() || found["id"] == like["id"])
        };
        loop {
            if let Some(place) = self.early.iter().position(is_like) {
                return self.early.remove(place);
            }
            let line = self.read_line();
            let message: Value =
                serde_json::from_str(&line).unwrap_or_else(|_| panic!("{like} never came: {:?}", self.early));
            match message["method"] == "ping" && self.has_had_ping {
                true => self.send(&json!({"jsonrpc": "2.0", "id": message["id"], "result": null})),
                false => self.early.push(message),
            }
        }
    }

    fn read_line(&mut self) -> String {
        let mut line = String::new();
        _ = self.socket.read_line(&mut line);
        line
    }
}

#[test]
#[ignore = "needs python3, which tests/run installs"]
fn the_host_keeps_its_side_of_each_versions_conversation() {
    for version in versions() {
        let mut host = Host::new();
        // The mod only connects its socket to the test's.
        host.configure("sandbox = 'off'");
        host.cli(&["install", version.join("relay").to_str().unwrap()]);
        fs::create_dir_all(host.data("witness")).unwrap();
        let listener = UnixListener::bind(host.data("witness").join("wire")).unwrap();
        host.start();
        let (api, mut player, mut request) =
            (Api::clone(&host), None::<Player>, None::<thread::JoinHandle<()>>);
        for line in read_lines(&version.join("conversation.jsonl")) {
            if line["request"].is_object() {
                let api = api.clone();
                request.take().into_iter().for_each(|before| before.join().unwrap());
                request = Some(thread::spawn(move || replay_request(&api, &line)));
                continue;
            }
            let connect = || {
                let mut player = Player::accept("mod", &listener);
                player.token = player.read_line().trim().into();
                player
            };
            player.get_or_insert_with(connect).play(&line);
        }
        drop(player);
        request.unwrap().join().unwrap();
        assert_has(&host.cli(&["logs", "witness"]).stdout, &["the greeting has changed"]);
        assert_eq!(host.status("witness")["restarts"], 0);
    }
}

#[test]
fn the_sdk_keeps_its_side_of_each_versions_conversation() {
    for version in versions() {
        let place = Host::new();
        let listener = UnixListener::bind(place.outside("wire")).unwrap();
        let mut witness = place.command("witness");
        let mut witness =
            Running::spawn(witness.env("MOD_SOCKET", place.outside("wire")).env("MOD_TOKEN", "token"));
        let mut player = Player::accept("host", &listener);
        let lines = read_lines(&version.join("conversation.jsonl"));
        lines
            .iter()
            .filter(|line| line["message"].is_object() && line["byHand"] != true)
            .for_each(|line| player.play(line));
        drop(player);
        assert!(witness.wait().success(), "{}", witness.stderr());
    }
}
