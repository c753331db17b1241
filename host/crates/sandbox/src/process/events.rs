//! How the keeper and the wardens wait for a child's exit or a message.

use std::{io, time::Duration};

use nix::{
    errno::Errno,
    poll::{PollFd, PollTimeout, poll},
    sys::{
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
    },
};

/// Returns a descriptor for `SIGCHLD`. The host blocked all signals before `exec`, so every thread has them blocked.
pub(super) fn child_deaths() -> io::Result<SignalFd> {
    Ok(SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?)
}

pub(super) fn wait_for(events: &mut [PollFd<'_>], limit: Option<Duration>) -> io::Result<()> {
    // Rounded up, so that the time has passed when it returns.
    let timeout = limit
        .map(|limit| PollTimeout::try_from(limit + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX));
    match poll(events, timeout.unwrap_or(PollTimeout::NONE)) {
        Ok(_) | Err(Errno::EINTR) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
