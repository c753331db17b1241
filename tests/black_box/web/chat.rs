//! `examples/chat`, under kills and upgrades. `CHAT_SOCKETS`, `CHAT_KILLS` and `CHAT_UPGRADES` set the size of the run.

use std::{collections::BTreeSet, env};

use super::*;
use crate::examples::example;

const ROOM_SIZE: usize = 10;

fn size(name: &str, default: usize) -> usize {
    env::var(name).map_or(default, |number| number.parse().unwrap())
}

#[test]
fn no_socket_is_dropped_and_no_message_is_lost_or_doubled() {
    let (count, kills, upgrades) =
        (size("CHAT_SOCKETS", 100), size("CHAT_KILLS", 8), size("CHAT_UPGRADES", 2));
    let host = Host::started();
    let release = |number: usize| example("chat").file("release", number.to_string(), 0o644);
    host.run(release(0));
    host.cli(&["policy", "set", "chat", "restart", &tireless().to_string()]);
    let join = |number: usize| {
        host.try_socket(&format!("/api/mods/chat/rooms/r{}?name=n{number}", number / ROOM_SIZE), &[])
            .ok()
            .unwrap()
    };
    let mut sockets = Vec::from_iter((0..count).map(join));
    let mut blows = [vec![true; kills], vec![false; upgrades]].concat();
    fastrand::Rng::with_seed(1).shuffle(&mut blows);

    for (round, is_kill) in blows.iter().enumerate() {
        let upgrade = (!is_kill).then(|| host.write(release(round + 1)));
        let pid = host.pids("chat")[0];
        let installing = upgrade.map(|folder| host.spawn(&["install", &folder]));
        for (number, socket) in sockets.iter_mut().enumerate() {
            socket.send(json!({"text": format!("{round} {number}")}).to_string());
            if *is_kill && number == count * 3 / 4 {
                assert!(host.signal(pid, nix::sys::signal::Signal::SIGKILL));
            }
        }
        // Each client gets its room's messages once each, and in the order in which they were numbered.
        for (number, socket) in sockets.iter_mut().enumerate() {
            let heard = [(); ROOM_SIZE].map(|()| socket.text().parse::<Value>().unwrap());
            let first = number / ROOM_SIZE * ROOM_SIZE;
            let texts =
                BTreeSet::from_iter(heard.iter().map(|line| line["text"].as_str().unwrap().to_owned()));
            assert_eq!(
                texts,
                (first..first + ROOM_SIZE).map(|speaker| format!("{round} {speaker}")).collect()
            );
            assert!(
                heard.iter().zip(round * ROOM_SIZE + 1..).all(|(line, id)| line["id"] == id),
                "{heard:?}"
            );
        }
        installing.into_iter().for_each(|mut install| assert!(install.wait().success()));
        until("it serves", || host.pids("chat").len() == 1 && host.pids("chat") != [pid]);
    }
    assert_eq!(host.status("chat")["clients"], count);
    let history = host.anonymously("GET", "/api/mods/chat/rooms/r0/history", &[]).json();
    assert_eq!(history.as_array().unwrap().last().unwrap()["id"], blows.len() * ROOM_SIZE);
    let replays = host.metric("modhost_replays_total{mod=\"chat\"}");
    println!(
        "{count} sockets, {kills} kills, {upgrades} upgrades: {} messages, {replays} delivered again",
        count * blows.len()
    );
    assert!(replays > 0.0, "no kill met a message");
}
