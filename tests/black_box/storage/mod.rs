//! Mods' storage, and transactional calls.

mod keys;
mod sdks;
mod transactions;

use crate::harness::*;

macro_rules! on_both_databases {
    ($($name:ident),* $(,)?) => {
        mod on_sqlite {
            $(#[test]
            fn $name() {
                super::$name(super::Host::new());
            })*
        }
        mod on_postgres {
            $(#[test]
            #[ignore = "needs PostgreSQL, which tests/run starts"]
            fn $name() {
                let mut host = super::Host::new();
                host.use_postgres();
                super::$name(host);
            })*
        }
    };
}
use on_both_databases;

fn transacting() -> Package {
    Package::unruly().option("transacts", true).with("restart", tireless())
}

fn started(mut host: Host, package: Package) -> Host {
    host.start();
    host.run(package);
    host
}

fn put(key: &str, value: impl Into<Value>) -> Value {
    json!({"changes": [{"key": key, "value": value.into()}]})
}

fn stored(host: &Api, key: &str) -> Value {
    host.served("m", "storage.get", json!({"key": key}))["value"].clone()
}

fn keys_of(page: &Value) -> Vec<&str> {
    page["items"].as_array().unwrap().iter().map(|item| item["key"].as_str().unwrap()).collect()
}

/// Every key, by following the cursor.
fn all_keys(host: &Api, mut list: Value) -> Vec<String> {
    let mut keys = Vec::new();
    loop {
        let page = host.served("m", "storage.list", list.clone());
        keys.extend(keys_of(&page).into_iter().map(String::from));
        list["cursor"] = page["nextCursor"].clone();
        if list["cursor"].is_null() {
            return keys;
        }
    }
}
