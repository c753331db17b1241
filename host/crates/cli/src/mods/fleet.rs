//! `modhost list` for a fleet: each mod on each host, and then the hosts.

use modhost_engine::operations::status::{HostStatus, Status};

use super::show;
use crate::terminal::{
    Cell, Table, output,
    output::{BAD, GOOD},
};

pub fn print_list(mods: &[Status], hosts: &[HostStatus]) {
    let mut table = Table::with_header(&["ID", "HOST", "VERSION", "STATE", "PID", "RESTARTS", "NAME"]);
    for status in mods {
        let unreported = status.hosts.is_empty().then(|| {
            let state = Cell::styled(status.state.name(), output::state_style(status.state));
            vec!["-".into(), status.version.as_deref().unwrap_or("-").into(), state, "-".into(), "0".into()]
        });
        for cells in status.hosts.iter().map(|there| show::host_cells(status, there)).chain(unreported) {
            table.row([Cell::from(&status.id)].into_iter().chain(cells).chain([Cell::from(&status.name)]));
        }
    }
    match mods {
        [] => output::note("No mod is installed. `modhost install DIR` installs one."),
        _ => table.print(""),
    }
    output::print("");
    let mut table = Table::with_header(&["HOST", "STATE", "MODHOST", "SINCE", "URL"]);
    for HostStatus { name, url, version, started_at, lost } in hosts {
        let state = if *lost { Cell::styled("lost", BAD) } else { Cell::styled("up", GOOD) };
        let since = output::when(*started_at);
        let url = url.as_deref().unwrap_or("-");
        table.row([name.into(), state, version.into(), since.into(), url.into()]);
    }
    table.print("");
}
