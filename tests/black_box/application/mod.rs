//! An application that mods extend: its points, its users, and mods that build on mods.

mod authors;
mod clients;
mod library;
mod mods;
mod points;
mod tracker;
mod users;

use crate::harness::*;

/// A mod that answers the point `p` with this function.
fn extender(id: &str, order: i32, handler: &str) -> Package {
    Package::script(id, &format!("points.extend('p', {handler});"))
        .with("extends", json!({"p": {"order": order}}))
}

fn declare(api: &Api, declaration: Value) -> Value {
    api.v1("PUT", "points/p", declaration).json()
}

fn run(api: &Api, input: Value) -> Reply {
    api.v1("POST", "points/p/run", json!({"input": input, "user": {"id": "u1", "claims": {"tenant": "red"}}}))
}

fn signed_in(api: &Api, user: &str) -> Api {
    let token = api.v1("POST", "user-tokens", json!({"id": user, "ttlMs": 600_000})).json()["token"].take();
    Api::new(&api.url, token.as_str().unwrap())
}
