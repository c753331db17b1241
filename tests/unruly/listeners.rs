//! Its jobs, events and hooks. The payload, or the hooked tool's arguments, say what each does.

use std::process;

use serde_json::{Value, json};

use crate::{
    journal,
    routes::text,
    wait_for_file,
    wire::{Answer, Refusal},
};

/// `kind` is `job` or `event`.
pub fn deliver(kind: &str, call: &Value) -> Answer {
    let (delivery, payload) = (&call["delivery"], &call["payload"]);
    let attempt = delivery["attempt"].as_u64().unwrap_or(0);
    journal(&format!("{kind} {} {attempt}", text(&delivery[if kind == "job" { "name" } else { "id" }])));
    wait_for_file(text(&payload["until"]));
    if attempt <= payload["crashes"].as_u64().unwrap_or(0) {
        process::exit(3);
    }
    if attempt <= payload["failures"].as_u64().unwrap_or(0) && !crate::data_file("mended").exists() {
        return Err(Refusal::new(&format!("attempt {attempt} failed on purpose")));
    }
    journal(&format!("done {}", text(&delivery["id"])));
    Ok(json!({"handler": call["handler"], "caller": call["caller"]["kind"], "payload": payload}))
}

/// `moment` is `before` or `after`.
pub fn hook(moment: &str, call: &Value) -> Answer {
    let [id, tool, agent] = [&call["mod"], &call["tool"], &call["caller"]["id"]].map(text);
    let outcome = &call["outcome"];
    let told = outcome["error"]["code"].as_str().map_or_else(|| outcome["json"].to_string(), Into::into);
    journal(&format!("{moment} {id} {tool} {agent} {}", if outcome.is_null() { "" } else { &told }));
    let order = &call["arguments"][moment];
    match text(order) {
        "hang" => wait_for_file("never"),
        "wait" => wait_for_file("go"),
        "fail" => return Err(Refusal::new("the hook failed on purpose")),
        _ => {}
    }
    Ok(order.clone())
}
