//! One mod's status, for people.

use anstyle::Style;
use modhost_common::release::overrides::Sandbox;
use modhost_engine::{operations::status::Status, supervisor::State};
use modhost_protocol::text::one_line;
use modhost_sandbox::process::Exit;
use serde::Serialize;

use super::{fleet, policy::row};
use crate::terminal::{
    Cell, Table, output,
    output::{BAD, BOLD, CAUTION, DIM, paint},
};

pub fn print(status: &Status) {
    output::print(format_args!("{}  {}", paint(BOLD, one_line(&title(status))), one_line(&status.name)));
    status.description.iter().for_each(|description| output::print(one_line(description)));
    output::print("");
    facts(status).print("");
    section("Hosts", &status.hosts, |there| {
        let mut cells = fleet::cells(status, there);
        cells.pop();
        cells.extend(
            there.error.iter().flat_map(|error| error.lines().next()).map(|first| Cell::styled(first, BAD)),
        );
        cells
    });
    section("Overrides", &status.overrides, row);
    section("Routes", &status.routes, |route| {
        vec![(&route.method).into(), (&route.path).into(), Cell::styled(word(&route.access), DIM)]
    });
    section("Tools", &status.tools, |tool| {
        vec![(&tool.name).into(), tool.description.lines().next().unwrap_or_default().into()]
    });
    section("UI", &status.ui, |ui| {
        vec![word(&ui.slot).into(), (&ui.entry).into(), ui.title.as_deref().unwrap_or_default().into()]
    });
}

pub fn title(status: &Status) -> String {
    status.version.as_ref().map_or_else(|| status.id.clone(), |version| format!("{} {version}", status.id))
}

/// Each completes "it may".
pub fn abilities(status: &Status) -> Vec<String> {
    let first = match status.sandbox.mode {
        Sandbox::Off => "do all that the host's user can, since its sandbox is off",
        _ => "use its own data folder",
    };
    [vec![first.into()], status.permissions.in_words()].concat()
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
    fact("Restarts", plain, vec![status.restarts.to_string()]);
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
    fact("Sandbox", plain, vec![word(&status.sandbox.mode)]);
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
