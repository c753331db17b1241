//! A warden: the parent of one instance, which outlives everything that the instance starts.

use std::{
    collections::HashSet,
    fs::File,
    io,
    io::{BufRead, BufReader, Read, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process,
    process::Command,
    time::{Duration, Instant},
};

use modhost_common::util::files;
use nix::{
    libc,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        prctl,
        signal::{SigSet, Signal, killpg},
        signalfd::SignalFd,
    },
    unistd,
    unistd::Pid,
};

use super::{
    events::{child_deaths, wait_for},
    launch::{Ended, Exit, Launch, Order, Report},
    tree,
    tree::Reaped,
};
use crate::{confine, confine::ModeBroker};

/// After an orderly exit, how long a mod's children have to exit before they count as leftovers.
const GRACE: Duration = Duration::from_millis(100);

pub(super) fn run(host: UnixStream, standard: [OwnedFd; 3]) -> io::Result<()> {
    // The host must see the keeper's socket close with the keeper.
    unistd::dup2_stdin(File::open("/dev/null")?)?;
    prctl::set_name(c"mod-warden")?;
    prctl::set_child_subreaper(true)?;
    let deaths = child_deaths()?;
    let mut line = String::new();
    // The host sends no order before the first report, so dropping this buffer loses none.
    BufReader::new(&host).read_line(&mut line)?;
    let launch: Launch = serde_json::from_str(&line)?;
    let report = match spawn(&launch, standard) {
        Ok((pid, broker)) => {
            _ = send(&host, &Report::Started { pid: pid.as_raw().cast_unsigned(), warden: process::id() });
            Report::Ended(
                Watch { host: &host, deaths, pid, broker, expects_exit: false }.until_all_are_gone(),
            )
        }
        Err(error) => Report::NotStarted { errno: error.raw_os_error(), message: error.to_string() },
    };
    // Report before cleaning up, so that many leftover files do not delay the news of the exit. The socket closes last.
    _ = send(&host, &report);
    for folder in &launch.scratch {
        _ = files::remove_tree(folder);
    }
    Ok(())
}

fn send(mut host: &UnixStream, report: &Report) -> io::Result<()> {
    host.write_all(format!("{}\n", serde_json::to_string(report)?).as_bytes())
}

fn spawn(launch: &Launch, [stdin, stdout, stderr]: [OwnedFd; 3]) -> io::Result<(Pid, Option<ModeBroker>)> {
    let mut command = Command::new(&launch.program);
    command.args(&launch.arguments).env_clear().envs(launch.environment.iter().cloned());
    command.current_dir(&launch.folder).stdin(stdin).stdout(stdout).stderr(stderr);
    let (mut restrictions, broker) = launch.confinement.as_ref().map(confine::prepare).transpose()?.unzip();
    let enter = move || {
        unistd::setsid()?;
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        reset_inheritance()?;
        restrictions.take().map_or(Ok(()), confine::Restrictions::enter)
    };
    // SAFETY: a warden has one thread, so its child may allocate and take locks before `exec`.
    let child = unsafe { command.pre_exec(enter) }.spawn()?;
    drop(command);
    let pid = Pid::from_raw(child.id().cast_signed());
    Ok((pid, broker.and_then(|broker| broker.connect(pid))))
}

/// Resets signals and descriptors, so that a mod inherits nothing from how the host was started, as under `nohup`.
fn reset_inheritance() -> io::Result<()> {
    // SAFETY: neither call touches memory. The default is a valid action, and the descriptors stay open until `exec`.
    unsafe {
        (1..libc::SIGRTMIN()).for_each(|signal| _ = libc::signal(signal, libc::SIG_DFL));
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
    }
    Ok(SigSet::empty().thread_set_mask()?)
}

struct Watch<'a> {
    host: &'a UnixStream,
    deaths: SignalFd,
    /// Not reaped until its exit is known, so it names the mod and the mod's group for as long as it is used.
    pid: Pid,
    broker: Option<ModeBroker>,
    expects_exit: bool,
}

impl Watch<'_> {
    fn until_all_are_gone(mut self) -> Ended {
        let exit = self.until_exit();
        if self.expects_exit {
            self.wait_for_children();
        }
        // Usually nothing is left, and then `/proc` need not be read.
        if tree::reap_all() {
            return Ended { exit, leftovers: Vec::new() };
        }
        let leftovers = tree::describe_descendants();
        tree::kill_children_except(&HashSet::new());
        Ended { exit, leftovers }
    }

    fn until_exit(&mut self) -> Exit {
        let mut host_is_connected = true;
        loop {
            while let Ok(Some(_)) = self.deaths.read_signal() {}
            while let Reaped::One(pid, exit) = tree::reap() {
                if pid == self.pid {
                    return exit;
                }
            }
            let sources = [
                Some(self.deaths.as_fd()),
                host_is_connected.then(|| self.host.as_fd()),
                self.broker.as_ref().map(AsFd::as_fd),
            ];
            let mut events: Vec<_> =
                sources.iter().flatten().map(|fd| PollFd::new(*fd, PollFlags::POLLIN)).collect();
            let waited = wait_for(&mut events);
            let mut ready = events.iter().map(|event| event.any() == Some(true));
            let [_, has_order, has_request] =
                sources.map(|source| source.is_some() && ready.next() == Some(true));
            if has_request {
                self.broker = self.broker.take().filter(ModeBroker::serve_one);
            }
            if has_order || waited.is_err() {
                host_is_connected = self.handle_order();
            }
        }
    }

    /// Carries out the host's next order. Returns false once the host has gone.
    fn handle_order(&mut self) -> bool {
        let mut order = [0];
        let host_is_connected = matches!(self.host.read(&mut order), Ok(1));
        match order[0] {
            byte if byte == Order::ExpectExit as u8 => self.expects_exit = true,
            byte if byte == Order::Terminate as u8 => _ = killpg(self.pid, Signal::SIGTERM),
            _ => {
                self.expects_exit = false;
                // Kill only the mod, so that its leftovers can be listed before they are killed.
                _ = nix::sys::signal::kill(self.pid, Signal::SIGKILL);
            }
        }
        host_is_connected
    }

    fn wait_for_children(&self) {
        let deadline = Instant::now() + GRACE;
        while !tree::reap_all()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            let timeout = PollTimeout::try_from(left + Duration::from_millis(1)).unwrap_or(PollTimeout::ZERO);
            _ = poll(&mut [PollFd::new(self.deaths.as_fd(), PollFlags::POLLIN)], timeout);
            while let Ok(Some(_)) = self.deaths.read_signal() {}
        }
    }
}
