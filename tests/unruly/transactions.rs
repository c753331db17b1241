//! Its transactional routes, which it registers if it has the option `transacts`.

use std::{fs::File, process};

use serde_json::{Value, json};

use crate::{
    journal,
    routes::text,
    wait_for_file,
    wire::{self, Answer, Refusal},
};

pub fn routes() -> Vec<Value> {
    let route =
        |(method, path)| json!({"method": method, "path": path, "transactional": true, "access": "agent"});
    [("POST", "/tx/steps"), ("POST", "/tx/transfer"), ("GET", "/tx/total")].map(route).into()
}

pub fn call(call: &Value) -> Answer {
    let input = &call["json"];
    let ask = |method: &str, mut params: Value| {
        params["parent"] = call["rpcId"].clone();
        wire::ask(method, &params)
    };
    let served = |method, params| {
        ask(method, params).get("result").cloned().ok_or(Refusal(json!({"code": 1, "message": method})))
    };
    let add = |key: &str, amount: i64| {
        let value = served("storage.get", json!({"key": key}))?["value"].as_i64().unwrap_or(0) + amount;
        served("storage.write", json!({"changes": [{"key": key, "value": value}]})).map(|_| value)
    };
    let value = match text(&call["route"]) {
        "/tx/transfer" => {
            add(&format!("account/{}", input["from"]), -1)?;
            add(&format!("tag/{}", text(&input["tag"])), 1)?;
            add(&format!("account/{}", input["to"]), 1)?.into()
        }
        // It reads in pages, so that only a transaction gives the true total.
        "/tx/total" => {
            let (mut total, mut cursor) = (0, json!(""));
            while !cursor.is_null() {
                let mut page =
                    served("storage.list", json!({"prefix": "account/", "limit": 4, "cursor": cursor}))?;
                total += page["items"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|item| item["value"].as_i64())
                    .sum::<i64>();
                cursor = page["nextCursor"].take();
            }
            total.into()
        }
        _ => {
            let step = |step: &Value| ask(text(&step[0]), step[1].clone());
            let replies: Value = input["steps"].as_array().into_iter().flatten().map(step).collect();
            journal(&format!("steps {}", call["rpcId"]));
            input["until"].as_str().into_iter().for_each(wait_for_file);
            let crashes = input["crashes"].as_u64().unwrap_or(0);
            if (0..crashes).any(|nth| {
                File::create_new(format!(
                    "{}/crash-{crashes}-{nth}",
                    std::env::var("HOME").unwrap_or_default()
                ))
                .is_ok()
            }) {
                process::exit(3);
            }
            replies
        }
    };
    Ok(json!({"status": input["status"], "json": value}))
}
