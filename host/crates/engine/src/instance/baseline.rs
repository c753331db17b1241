//! What holds for every process that is started for a mod: the check of its sandbox, and the variables that it inherits.

use std::{collections::BTreeMap, env, ffi::OsString};

use modhost_common::release::{Sandbox, overrides};
use modhost_protocol::{ModId, manifest::Network};
use modhost_sandbox::{
    confine::{Kernel, Namespaces},
    egress::Egress,
    program,
};

const INHERITED: [&str; 2] = ["LANG", "TZ"];

pub(super) fn check_sandbox(sandbox: Sandbox, id: &ModId) -> Result<(), String> {
    let Some(lack) = Kernel::running().lack().filter(|_| sandbox != Sandbox::Off) else { return Ok(()) };
    let allow = overrides::command(id, overrides::SANDBOX, &"off".into());
    Err(format!(
        "this machine has {lack}, so it cannot confine a mod; to let this one do all that the host's user can, run: {allow}"
    ))
}

pub(super) fn namespaces(sandbox: Sandbox, network: &Network) -> Namespaces {
    if sandbox == Sandbox::Off { Namespaces::None } else { Namespaces::for_network(network) }
}

pub(super) fn inherited(egress: &Egress) -> BTreeMap<OsString, OsString> {
    let found = INHERITED.iter().filter_map(|name| Some((name.into(), env::var_os(name)?)));
    let for_network = egress.variables.iter().map(|(name, value)| (name.into(), value.into()));
    [("PATH".into(), program::search_path()), ("LANG".into(), "C.UTF-8".into())]
        .into_iter()
        .chain(found)
        .chain(for_network)
        .collect()
}
