//! What a mod can reach and use. Every target is one that the test has made.

mod files;
mod limits;
mod network;
mod processes;

use std::fs;

use crate::harness::*;

fn succeeds(host: &Host, id: &str, act: &str, on: &Value) -> bool {
    host.post(&format!("{id}/try"), json!({"act": act, "on": on})).json() == true
}

#[track_caller]
fn assert_reach(host: &Host, id: &str, allowed: &[(&str, Value)], refused: &[(&str, Value)]) {
    let failed: Vec<_> = allowed.iter().filter(|(act, on)| !succeeds(host, id, act, on)).collect();
    assert!(failed.is_empty(), "{id} could not {failed:?}");
    let escapes: Vec<_> = refused.iter().filter(|(act, on)| succeeds(host, id, act, on)).collect();
    assert!(escapes.is_empty(), "{id} could {escapes:?}");
}

fn file(host: &Host, name: &str) -> Value {
    let path = host.outside(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, "private").unwrap();
    json!(path)
}

fn denials(host: &Host, id: &str) -> String {
    host.status(id)["sandbox"]["denials"].to_string()
}
