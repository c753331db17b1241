//! Prints a mod's status, whole or in parts.

use anstyle::Style;
use modhost_common::release::overrides::Sandbox;
use modhost_engine::{
    operations::status::{ClosedCall, OnHost, PolicySource, PolicyValue, Probation, Status},
    supervisor::State,
};
use modhost_protocol::text::one_line;
use modhost_sandbox::process::Exit;
use serde::Serialize;

use crate::terminal::{
    Cell, Table, output,
    output::{BAD, BOLD, CAUTION, DIM, paint},
};

pub fn print(status: &Status) {
    output::print(format_args!("{}  {}", paint(BOLD, one_line(&title(status))), one_line(&status.name)));
    if let Some(description) = &status.description {
        output::print(one_line(description));
    }
    output::print("");
    facts(status).print("");
    section("Hosts", &status.hosts, |there| {
        let mut cells = host_cells(status, there);
        cells.pop();
        cells.extend(
            there.error.iter().flat_map(|error| error.lines().next()).map(|first| Cell::styled(first, BAD)),
        );
        cells
    });
    section("Agents' instances", &status.agents, |own| {
        let error = own.error.as_ref().and_then(|error| error.lines().next()).unwrap_or_default();
        let state = Cell::styled(own.state.name(), output::state_style(own.state));
        vec![(&own.agent).into(), state, joined(&own.pids).into(), Cell::styled(error, BAD)]
    });
    section("Overrides", &status.overrides, policy_row);
    section("Routes", &status.routes, |route| {
        vec![(&route.method).into(), (&route.path).into(), Cell::styled(word(&route.access), DIM)]
    });
    section("Sockets", &status.sockets, |socket| {
        vec![(&socket.path).into(), Cell::styled(word(&socket.access), DIM)]
    });
    section("Tools", &status.tools, |tool| {
        vec![(&tool.name).into(), tool.description.lines().next().unwrap_or_default().into()]
    });
    section("UI", &status.ui, |ui| {
        vec![word(&ui.slot).into(), (&ui.entry).into(), ui.title.as_deref().unwrap_or_default().into()]
    });
}

/// Reports what was `done` to the mod, with its state and any warnings.
pub fn tell(done: &str, status: &Status) {
    let now = match (status.state, status.pids.as_slice()) {
        (State::Disabled, _) => String::new(),
        (State::Stopped, _) => "; no host is running, so it starts with `modhost serve`".into(),
        (state, []) => format!(": {}", state.name()),
        (state, pids) => format!(": {}, pid {}", state.name(), joined(pids)),
    };
    output::note(&format!("{done} {}{now}.", title(status)));
    if let Some(note) = dependencies(status).filter(|_| done != "Disabled") {
        output::warn(&note);
    }
    status.notes.iter().for_each(|note| output::warn(note));
}

pub fn tell_permissions(status: &Status) {
    output::note(&format!("It may {}.", output::one_line(&abilities(status).join("; "))));
}

pub fn policy_row(field: &PolicyValue) -> Vec<Cell> {
    let source = word(&field.source);
    let source =
        if field.source == PolicySource::Manifest { Cell::styled(source, DIM) } else { source.into() };
    let hidden =
        field.hidden.iter().map(|stored| Cell::styled(format!("hides the policy's {stored}"), CAUTION));
    [(&field.key).into(), source, policy_value(field).into()].into_iter().chain(hidden).collect()
}

pub fn policy_value(field: &PolicyValue) -> String {
    if field.value.is_null() { "none".into() } else { field.value.to_string() }
}

/// The host, and the mod's version, state, pids and restarts there.
pub fn host_cells(status: &Status, there: &OnHost) -> Vec<Cell> {
    let style = serde_json::from_value(there.state.as_str().into()).map_or(DIM, output::state_style);
    let pids = if there.pids.is_empty() { "-".into() } else { joined(&there.pids) };
    let version = there.version.as_deref().or(status.version.as_deref()).unwrap_or("-");
    let state = Cell::styled(&there.state, style);
    vec![(&there.host).into(), version.into(), state, pids.into(), there.restarts.to_string().into()]
}

fn title(status: &Status) -> String {
    status.version.as_ref().map_or_else(|| status.id.clone(), |version| format!("{} {version}", status.id))
}

/// Returns phrases that complete the sentence "It may …".
fn abilities(status: &Status) -> Vec<String> {
    let first = match status.sandbox.mode {
        Sandbox::Off => "do all that the host's user can, since its sandbox is off",
        _ => "use its own data folder",
    };
    [vec![first.into()], status.powers()].concat()
}

pub fn dependencies(status: &Status) -> Option<String> {
    status.dependencies_as_of.map(|date| {
        format!("it runs on its dependencies as of {date}, its own date, since it does not start on today's")
    })
}

pub fn joined(pids: &[u32]) -> String {
    pids.iter().map(u32::to_string).collect::<Vec<_>>().join(",")
}

/// An enum's name as the API spells it.
pub fn word(value: &impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().into()
}

fn facts(status: &Status) -> Table {
    let mut table = Table::default();
    let mut fact = |name: &str, style: Style, lines: Vec<String>| {
        for (index, line) in lines.iter().flat_map(|text| text.lines()).enumerate() {
            table.row([Cell::styled(if index == 0 { name } else { "" }, DIM), Cell::styled(line, style)]);
        }
    };
    let plain = Style::new();
    let since =
        status.started_at.map(|time| format!(" since {}", output::local_time(time))).unwrap_or_default();
    fact("State", output::state_style(status.state), vec![status.state.name() + &since]);
    fact("Error", BAD, status.error.iter().cloned().collect());
    if status.state == State::Invalid {
        return table;
    }
    fact("Pid", plain, vec![joined(&status.pids)]);
    fact("Instances", plain, Vec::from_iter(status.per_agent.then(|| "one for each agent".into())));
    fact("Restarts", plain, vec![status.restarts.to_string()]);
    fact("Site", plain, status.site_url.iter().cloned().collect());
    fact(
        "Clients",
        plain,
        Vec::from_iter((status.clients > 0).then(|| format!("{} connected", status.clients))),
    );
    fact(
        "Release",
        plain,
        status.release.iter().map(|digest| format!("{digest:.12} ({})", status.kind)).collect(),
    );
    let revision = status.source.revision.as_ref().map(|revision| format!("#{revision}")).unwrap_or_default();
    fact(
        "Source",
        plain,
        status.source.location.iter().map(|location| one_line(&format!("{location}{revision}"))).collect(),
    );
    match &status.probation {
        Some(Probation::Pending) => {
            fact("Probation", plain, vec!["this release is still being judged".into()])
        }
        Some(Probation::Failed { time, message, .. }) => {
            fact("Probation", BAD, vec![format!("{}: {message}", output::local_time(*time))])
        }
        None => {}
    }
    let closed = status.quarantine.iter().map(|ClosedCall { call, to, until }| {
        format!("{call}, to {to}, until {}", output::local_time(*until))
    });
    let lift = format!("these calls keep crashing it; `modhost restart {}` opens them", status.id);
    fact("Closed", CAUTION, closed.chain((!status.quarantine.is_empty()).then_some(lift)).collect());
    fact(
        "Data folder",
        plain,
        status.folder_host.iter().map(|host| format!("on the host {}", one_line(host))).collect(),
    );
    fact("Signed by", plain, status.source.signed_by.iter().cloned().collect());
    fact("Note", CAUTION, dependencies(status).into_iter().chain(status.notes.clone()).collect());
    if let Some(exit) = &status.last_exit {
        let how = exit
            .reason
            .clone()
            .unwrap_or_else(|| format!("it {}", Exit { code: exit.code, signal: exit.signal }));
        fact("Last exit", plain, vec![format!("{}: {how}", output::local_time(exit.time))]);
    }
    match &status.last_stop {
        Some(stop) if stop.clean => fact("Last stop", plain, vec!["clean".into()]),
        Some(stop) => fact("Last stop", CAUTION, stop.problems.clone()),
        None => {}
    }
    fact("It may", plain, abilities(status).iter().map(|ability| one_line(ability)).collect());
    fact(
        "Depends on",
        plain,
        status.depends_on.iter().map(|(id, range)| one_line(&format!("{id} {range}"))).collect(),
    );
    fact("Sandbox", plain, vec![word(&status.sandbox.mode)]);
    fact("Denied", CAUTION, status.sandbox.denials.clone());
    fact("Not prevented", CAUTION, status.sandbox.unenforced.clone());
    table
}

fn section<T>(heading: &str, items: &[T], row: impl Fn(&T) -> Vec<Cell>) {
    if !items.is_empty() {
        output::print(format_args!("\n{}", paint(BOLD, heading)));
        let mut table = Table::default();
        items.iter().for_each(|item| table.row(row(item)));
        table.print("  ");
    }
}
