//! The mod's answers, for people.

use serde_json::Value;

use super::terminal::{data, note};

const COUNTS: [&str; 9] =
    ["searches", "hits", "captured", "resolved", "helped", "unhelpful", "warned", "blocked", "runs"];

pub fn search(answer: &Value) {
    if items(&answer["results"]).is_empty() {
        note("Nothing is known about that.");
    }
    results(answer);
}

pub fn capture(answer: &Value) {
    if answer["captured"] == true {
        data(&format!("captured {}", line(&answer["id"])));
    } else {
        note(&format!("Not captured: {}", line(&answer["reason"])));
    }
    results(answer);
}

pub fn resolve(answer: &Value) {
    data(&format!("{} {}", line(&answer["outcome"]), line(&answer["id"])));
}

pub fn promote(answer: &Value) {
    data(&format!("promoted {}", line(&answer["id"])));
}

pub fn feedback(answer: &Value) {
    data(&format!("{} has confidence {:.2}", line(&answer["id"]), number(&answer["confidence"])));
}

pub fn start(answer: &Value) {
    data(&format!("run {}", line(&answer["run"])));
    results(answer);
}

pub fn check(answer: &Value) {
    data(&line(&answer["decision"]));
    message(answer);
}

pub fn message(answer: &Value) {
    if let Some(message) = answer["message"].as_str() {
        data(message);
    }
}

pub fn finish(answer: &Value) {
    let state = match (answer["replayed"] == true, answer["verified"] == true) {
        (true, _) => "already finished",
        (false, true) => "verified",
        (false, false) => "not verified",
    };
    data(&format!("{state}{}", reason(answer)));
    for lesson in items(&answer["lessons"]) {
        let [outcome, kind, id, title] = ["outcome", "kind", "id", "title"].map(|name| line(&lesson[name]));
        data(&format!("{}{}\n> {title}", format!("{outcome} {kind} {id}").trim_end(), reason(lesson)));
    }
}

pub fn prune(answer: &Value) {
    for state in ["stale", "archived"] {
        items(&answer[state]).iter().for_each(|id| data(&format!("{state} {}", line(id))));
    }
    let [stale, archived] = ["stale", "archived"].map(|state| items(&answer[state]).len());
    data(&format!("stale: {stale}, archived: {archived}, ledgers dropped: {}", answer["ledgers"]));
    if answer["dryRun"] == true {
        note("That was a dry run: nothing has changed.");
    }
}

pub fn reindex(answer: &Value) {
    data(&format!("memories indexed: {}", answer["memories"]));
    files("invalid", &answer["invalid"]).iter().for_each(|file| note(file));
}

pub fn import(answer: &Value) {
    let skipped = files("skipped", &answer["skipped"]);
    skipped.iter().for_each(|file| note(file));
    data(&format!(
        "imported: {}, known: {}, skipped: {}",
        answer["imported"],
        answer["known"],
        skipped.len()
    ));
}

pub fn audit(answer: &Value) {
    let totals = &answer["totals"];
    let kinds = ["playbook", "signal", "rule", "strategy", "avoid"];
    let kinds = kinds.map(|kind| format!("{kind} {}", number(&answer["memories"][kind])));
    data(&format!("folder    {}\nmemories  {}", line(&answer["folder"]), kinds.join(", ")));
    let (hits, searches) = (number(&totals["hits"]), number(&totals["searches"]));
    if searches > 0.0 {
        data(&format!("hit rate  {:.0}% ({hits} of {searches})", 100.0 * hits / searches));
    }
    let row = |label: &str, cells: [String; 9]| {
        data(&format!("{label:10}{}", cells.map(|cell| format!("{cell:>10}")).concat()));
    };
    let counts = |of: &Value| COUNTS.map(|name| number(&of[name]).to_string());
    row("day", COUNTS.map(String::from));
    for day in items(&answer["days"]).iter().filter(|day| COUNTS.iter().any(|name| number(&day[name]) > 0.0))
    {
        row(&line(&day["day"]), counts(day));
    }
    row("total", counts(totals));
    files("invalid", &answer["invalid"]).iter().for_each(|file| data(file));
}

/// Every line of stored text is quoted, so none can pass for this program's own.
fn results(answer: &Value) {
    let memories = items(&answer["results"]);
    if !memories.is_empty() {
        data(&line(&answer["notice"]));
    }
    for memory in memories {
        let stale = if memory["stale"] == true { ", stale" } else { "" };
        let (kind, id, confidence) =
            (line(&memory["kind"]), line(&memory["id"]), number(&memory["confidence"]));
        data(&format!("\n{kind} {id} (confidence {confidence:.2}{stale})\n> {}", line(&memory["title"])));
        let scope = memory["scope"].as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let scope: Vec<_> = scope.map(|(name, value)| format!("{name} {}", line(value))).collect();
        quote("scope", &scope.join(", "));
        for field in ["error", "cause", "fix", "verification"] {
            quote(field, memory[field].as_str().unwrap_or_default());
        }
    }
}

fn quote(label: &str, text: &str) {
    if !text.trim().is_empty() {
        data(&format!("> {label}: {}", text.trim().replace('\n', "\n>   ")));
    }
}

fn files(label: &str, list: &Value) -> Vec<String> {
    items(list).iter().map(|file| format!("{label} {}{}", line(&file["file"]), reason(file))).collect()
}

fn reason(of: &Value) -> String {
    if of["reason"].is_string() { format!(": {}", line(&of["reason"])) } else { String::new() }
}

fn line(value: &Value) -> String {
    value.as_str().unwrap_or_default().replace('\n', " ")
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
