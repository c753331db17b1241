//! `list`, `show`, `logs`, `crashes`, `events` and `doctor`.

use modhost_common::error::Code;
use modhost_engine::{
    operations::{
        status::{Status, verbs as status_verbs, verbs::ModList},
        watch::{
            Check, Verdict, verbs as watch_verbs,
            verbs::{CheckList, CrashList},
        },
    },
    supervisor::{Event, State},
};
use modhost_protocol::text::one_line;
use serde_json::Value;

use super::{fleet, logs, show};
use crate::{
    Outcome,
    args::{Inspect, OneMod},
    client::{Call, Client},
    terminal::{
        Cell, Table, output,
        output::{BAD, BOLD, CAUTION, DIM, GOOD, paint, plain},
    },
};

pub async fn run(client: &Client<'_>, verb: Inspect) -> Outcome {
    match verb {
        Inspect::List => client.show(Call::to(status_verbs::LIST, []), print_list).await.map(drop),
        Inspect::Show(OneMod { id }) => {
            client.show(Call::to(status_verbs::SHOW, [&id]), show::print).await.map(drop)
        }
        Inspect::Logs { id, follow, since, lines } => logs::run(client, &id, follow, since, lines).await,
        Inspect::Crashes(OneMod { id }) => {
            client.show(Call::to(watch_verbs::CRASHES, [&id]), print_crashes).await.map(drop)
        }
        Inspect::Openapi(OneMod { id }) => {
            let print = |document: &Value| output::json(&format!("{document:#}"));
            client.show(Call::to(status_verbs::MOD_DOCUMENT, [&id]), print).await.map(drop)
        }
        Inspect::Events => client.follow(Call::to(watch_verbs::EVENTS, []), print_event).await,
        Inspect::Doctor => doctor(client).await,
    }
}

fn print_list(ModList { mods, hosts }: &ModList) {
    if !hosts.is_empty() {
        fleet::print_list(mods, hosts);
    } else if mods.is_empty() {
        return output::note("No mod is installed. `modhost install DIR` installs one.");
    } else {
        print_table(mods);
    }
    for Status { id, error, hosts, .. } in mods {
        let on_hosts =
            hosts.iter().filter_map(|there| Some((format!("{id} on {}", there.host), there.error.as_ref()?)));
        let mut errors: Vec<_> = on_hosts.collect();
        if errors.is_empty() {
            errors.extend(error.iter().map(|error| (id.clone(), error)));
        }
        for (whose, error) in errors {
            output::warn(&format!("{whose}: {}", error.lines().next().unwrap_or_default()));
        }
    }
    if mods.iter().any(|status| status.state == State::Stopped) {
        output::note("No host is running. `modhost serve` starts one.");
    }
}

fn print_table(mods: &[Status]) {
    let mut table = Table::with_header(&["ID", "VERSION", "STATE", "PID", "RESTARTS", "NAME"]);
    for status in mods {
        let pids = if status.pids.is_empty() { "-".into() } else { show::joined(&status.pids) };
        table.row([
            Cell::from(&status.id),
            status.version.as_deref().unwrap_or("-").into(),
            Cell::styled(status.state.name(), output::state_style(status.state)),
            pids.into(),
            status.restarts.to_string().into(),
            Cell::from(&status.name),
        ]);
    }
    table.print("");
}

fn print_crashes(CrashList { crashes }: &CrashList) {
    if crashes.is_empty() {
        output::note("No crash is on record.");
    }
    for crash in crashes {
        let version = crash.version.as_ref().map(|version| format!("{version}, ")).unwrap_or_default();
        let pid = crash.pid.map(|pid| format!(", pid {pid}")).unwrap_or_default();
        let host = crash.host.as_ref().map(|host| format!(", on {host}")).unwrap_or_default();
        let agent =
            crash.agent.as_ref().map(|agent| format!(", the instance of {agent}")).unwrap_or_default();
        let release = one_line(&format!("{version}release {:.12}{pid}{agent}{host}", crash.release));
        output::print(format_args!(
            "{}  {}",
            paint(BOLD, output::local_time(crash.time)),
            paint(DIM, release)
        ));
        plain(&crash.reason).lines().for_each(|line| output::print(format_args!("  {}", paint(BAD, line))));
        for call in &crash.calls_in_flight {
            let line =
                format!("in flight: {} (request {}, delivery {})", call.call, call.request_id, call.delivery);
            output::print(format_args!("  {}", one_line(&line)));
        }
        for line in crash.last_lines.iter().flat_map(|line| line.lines()) {
            output::print(format_args!("  {} {}", paint(DIM, "|"), plain(line)));
        }
        output::print("");
    }
}

fn print_event(data: &str) {
    let Ok(Event { time, id, state, version, error, .. }) = serde_json::from_str(data) else { return };
    let detail =
        error.as_deref().and_then(|error| error.lines().next()).or(version.as_deref()).unwrap_or_default();
    let time = paint(DIM, output::local_time(time));
    let state = paint(output::state_style(state), state.name());
    output::print(format!("{time} {} {state} {}", one_line(&id), one_line(detail)).trim_end());
}

async fn doctor(client: &Client<'_>) -> Outcome {
    let CheckList { checks } =
        client.show(Call::to(watch_verbs::DOCTOR, []), |CheckList { checks }| print_checks(checks)).await?;
    conclude(&checks)
}

pub fn conclude(checks: &[Check]) -> Outcome {
    match checks.iter().filter(|check| check.verdict == Verdict::Problem).count() {
        0 => Ok(()),
        count => {
            Err(Code::Conflict.because(format!("{count} of {} checks found a problem", checks.len())).into())
        }
    }
}

pub fn print_checks(checks: &[Check]) {
    let mut table = Table::default();
    for Check { name, verdict, detail, hint } in checks {
        let style = match verdict {
            Verdict::Ok => GOOD,
            Verdict::Warning => CAUTION,
            Verdict::Problem => BAD,
            Verdict::Skipped => DIM,
        };
        let mut lines = detail.lines();
        table.row([
            Cell::styled(show::word(verdict), style),
            name.into(),
            lines.next().unwrap_or_default().into(),
        ]);
        lines.for_each(|line| table.row(["", "", line].map(Cell::from)));
        if let Some(hint) = hint {
            table.row(["".into(), "".into(), Cell::styled(hint, DIM)]);
        }
    }
    table.print("");
}
