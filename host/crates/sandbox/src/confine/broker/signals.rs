//! Keeps a mod's signals to its own processes, where neither a PID namespace nor Landlock does.

use nix::{errno::Errno, libc, libc::c_long};

use super::{
    Outcome,
    call::{Answer, Call},
};
use crate::process::tree;

/// Each names its target in its first argument.
pub const SIGNALS: &[c_long] = &[
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
];

/// The target is in a register, which the mod cannot change while it waits. So the kernel may go on with the call.
pub(super) fn check(call: &Call) -> Outcome {
    // `F_SETOWN` names the process that gets a descriptor's `SIGIO`.
    let position = if call.number() == libc::SYS_fcntl { 2 } else { 0 };
    match call.arguments()[position] as i32 {
        // The caller's own group, which is within the mod's session.
        0 => {}
        -1 | i32::MIN => return Err(Errno::EPERM.into()),
        group @ ..0 if !tree::has_descendant_in_group(-group) => return Err(Errno::ESRCH.into()),
        ..0 => {}
        pid if !tree::is_descendant(pid) => return Err(Errno::ESRCH.into()),
        _ => {}
    }
    Ok(Answer::Continue)
}
