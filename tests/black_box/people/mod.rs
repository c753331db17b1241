//! A team on one host: what each agent and each operator has to itself.

mod approvals;
mod credentials;
mod instances;
mod operators;
mod pins;
mod rates;

use crate::harness::*;

const TOOLS: [&str; 8] = ["note", "read", "describe", "wait", "crash", "add_tool", "ask", "roots"];

/// A host with the server `s`, of which each agent gets an instance.
fn host_with_server(toml: &str) -> Host {
    let host = Host::configured(toml);
    connect_server(&host, &[]);
    host
}

fn connect_server(host: &Host, flags: &[&str]) {
    host.connect_per_agent("s", json!({"tools": TOOLS}), flags);
}

fn client(host: &Host, name: &str) -> Mcp {
    Mcp::in_session(host, &host.agent(name, &["s"]), "/mcp")
}

/// Returns all that this agent's instance has been told.
#[track_caller]
fn note(client: &Mcp, text: &str) -> Value {
    json_of(&client.call("s__note", json!({"text": text})))
}

/// As the agent's instance has it.
#[track_caller]
fn variable(client: &Mcp, name: &str) -> String {
    json_of(&client.call("s__describe", json!({})))["env"][name].as_str().unwrap().into()
}

/// The agents whose instances of `s` have a process.
fn running(host: &Host) -> Vec<String> {
    let status = host.status("s");
    let live = status["agents"].as_array().unwrap().iter().filter(|own| own["pids"] != json!([]));
    live.map(|own| own["agent"].as_str().unwrap().into()).collect()
}

#[track_caller]
fn assert_refused(result: &Value, code: &str) {
    assert!(result["isError"] == true && text_of(result).starts_with(code), "{result}");
}

/// Exports the set-up, applies it to a new host, and returns that host once its own export is the same.
#[track_caller]
fn copy_of(host: &Host) -> Host {
    let exported = host.cli(&["export"]).stdout;
    let (copy, file) = (Host::started(), host.outside("set-up.toml"));
    std::fs::write(&file, &exported).unwrap();
    copy.cli(&["apply", file.to_str().unwrap()]);
    assert_eq!(copy.cli(&["export"]).stdout, exported);
    copy
}
