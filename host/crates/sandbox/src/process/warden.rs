//! A warden: the parent of one instance, which outlives everything that the instance starts.

use std::{
    collections::HashSet,
    fs::File,
    io,
    io::{BufRead, BufReader, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    time::{Duration, Instant},
};

use modhost_common::util::files;
use nix::{
    poll::{PollFd, PollFlags},
    sys::{
        prctl,
        signal::{Signal, killpg},
        signalfd::SignalFd,
    },
    unistd,
    unistd::Pid,
};

use super::{
    events::{child_deaths, wait_for},
    launch::{Ended, Exit, Launch, Order, Report, Request},
    start::{Started, start},
    tree,
    tree::Reaped,
};
use crate::{
    confine::{Broker, namespaces::IdMaps},
    denial::{Denial, MAX_DENIALS},
    descriptors,
    descriptors::HeldPath,
    limits::{Limits, cgroup::Cgroup, throttle::Throttle},
};

/// After an orderly exit, how long a mod's children have to exit before they count as leftovers.
const GRACE: Duration = Duration::from_millis(100);

/// `maps` is set if this process is the first in namespaces of its own.
pub(super) fn run(host: UnixStream, standard: [OwnedFd; 3], maps: Option<IdMaps>) -> io::Result<()> {
    // The host must see the keeper's socket close with the keeper.
    unistd::dup2_stdin(File::open("/dev/null")?)?;
    prctl::set_name(c"mod-warden")?;
    prctl::set_child_subreaper(true)?;
    maps.as_ref().map(IdMaps::apply).transpose()?;
    let deaths = child_deaths()?;
    let Some((_, mut mounts)) = descriptors::receive(host.as_raw_fd())? else { return Ok(()) };
    let mut line = String::new();
    // The host sends no order before the first report, so dropping this buffer loses none.
    if BufReader::new(&host).read_line(&mut line)? == 0 {
        return Ok(());
    }
    let Request { launch, cgroup }: Request<Launch> = serde_json::from_str(&line)?;
    if launch.has_namespaces() != maps.is_some() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let scratch = Vec::from_iter(launch.scratch.iter().filter_map(|folder| HeldPath::new(folder).ok()));
    let limits = launch.limits;
    // Without one, the limits are enforced in the other ways.
    let cgroup = cgroup.and_then(|path| Cgroup::create(&path, &limits).ok());
    let report = match start(&launch, standard, mounts.pop(), cgroup.as_ref()) {
        Ok(Started { pid, broker, report }) => {
            _ = send(&host, &report);
            let millicores =
                limits.millicores.filter(|_| !cgroup.as_ref().is_some_and(|cgroup| cgroup.limits_cpu));
            let throttle = millicores.map(Throttle::new);
            let mut watch = Watch {
                host: &host,
                deaths,
                pid,
                broker,
                throttle,
                denials: Vec::new(),
                expects_exit: false,
            };
            let ended = watch.until_all_are_gone();
            cgroup.inspect(|cgroup| watch.report_limits_of(cgroup, &limits));
            Report::Ended(ended)
        }
        Err(error) => Report::NotStarted { errno: error.raw_os_error(), message: error.to_string() },
    };
    // Report before cleaning up, so that many leftover files do not delay the news of the exit. The socket closes last.
    _ = send(&host, &report);
    for folder in &scratch {
        _ = files::remove_tree(&folder.get());
    }
    // Before the held paths, whose mounts take the kernel a while to free.
    drop(host);
    Ok(())
}

fn send(mut host: &UnixStream, report: &Report) -> io::Result<()> {
    host.write_all(format!("{}\n", serde_json::to_string(report)?).as_bytes())
}

struct Watch<'a> {
    host: &'a UnixStream,
    deaths: SignalFd,
    /// Not reaped until its exit is known, so it names the mod and the mod's group for as long as it is used.
    pid: Pid,
    broker: Option<Broker>,
    throttle: Option<Throttle>,
    /// Those that the host has been told.
    denials: Vec<Denial>,
    expects_exit: bool,
}

impl Watch<'_> {
    fn until_all_are_gone(&mut self) -> Ended {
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
            let has_order = self.wait(host_is_connected.then(|| self.host.as_fd()), None);
            self.serve();
            if has_order {
                host_is_connected = self.handle_order();
            }
        }
    }

    /// Waits for a child's exit or for work. Returns whether `orders` can be read.
    fn wait(&self, orders: Option<BorrowedFd<'_>>, limit: Option<Duration>) -> bool {
        let (mut events, retry) = self.broker.as_ref().map(Broker::interests).unwrap_or_default();
        events.extend(
            [self.deaths.as_fd()].into_iter().chain(orders).map(|fd| PollFd::new(fd, PollFlags::POLLIN)),
        );
        let limits = [limit, retry, self.throttle.as_ref().map(Throttle::time_left)];
        let waited = wait_for(&mut events, limits.into_iter().flatten().min());
        orders.is_some() && (waited.is_err() || events.last().and_then(PollFd::any) == Some(true))
    }

    fn serve(&mut self) {
        self.throttle.iter_mut().for_each(Throttle::tick);
        for denial in self.broker.as_mut().map(Broker::serve).unwrap_or_default() {
            self.report(denial);
        }
    }

    fn report_limits_of(&mut self, cgroup: &Cgroup, limits: &Limits) {
        if cgroup.ran_out_of_memory() {
            self.report(Denial::MemoryMb(limits.memory_mb()));
        }
        if cgroup.refused_a_process() {
            self.report(Denial::Processes(limits.processes));
        }
    }

    fn report(&mut self, denial: Denial) {
        if !self.denials.contains(&denial) && self.denials.len() < MAX_DENIALS {
            _ = send(self.host, &Report::Denied(denial.clone()));
            self.denials.push(denial);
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

    fn wait_for_children(&mut self) {
        let deadline = Instant::now() + GRACE;
        while !tree::reap_all()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            self.wait(None, Some(left));
            self.serve();
            while let Ok(Some(_)) = self.deaths.read_signal() {}
        }
    }
}
