//! What holds for every process that is started for a mod: the check of its sandbox, and the variables that it inherits.

use std::{collections::BTreeMap, env, ffi::OsString};

use modhost_common::release::Sandbox;
use modhost_protocol::manifest::Permissions;
use modhost_sandbox::{confine::Kernel, egress::Egress, program};

const INHERITED: [&str; 2] = ["LANG", "TZ"];

pub(super) fn check_sandbox(sandbox: Sandbox, permissions: &Permissions) -> Result<(), String> {
    let gaps = Kernel::running().gaps(&permissions.network);
    if sandbox == Sandbox::Required && !gaps.is_empty() {
        return Err(format!(
            "`sandbox` is \"required\", and on this kernel a mod could {}",
            gaps.join("; and ")
        ));
    }
    Ok(())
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
