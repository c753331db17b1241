//! The warden's side of the system calls that seccomp passes to it.
//!
//! seccomp cannot read a path or an address, and a mod could change either after it was checked. So the broker copies
//! the argument, checks the copy, and makes the call itself. It lets the kernel go on with a call only where that is
//! safe whatever the mod changes meanwhile.

mod call;
mod datagrams;
mod files;
mod signals;
mod sockets;
mod watches;

use std::{
    collections::HashMap,
    fs::File,
    io,
    os::fd::{AsFd, OwnedFd},
    path::PathBuf,
    time::{Duration, Instant},
};

use nix::{
    libc,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction},
    unistd::{Pid, alarm},
};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use self::{
    call::{Answer, Call},
    sockets::Sockets,
    watches::Watches,
};
pub(super) use self::{
    datagrams::{RECEIVES, SENDS, descriptor_ranges},
    files::{MODE_CHANGES, MOVES, TIME_CHANGES},
    signals::SIGNALS,
    watches::WATCHES,
};
use super::Confinement;
use crate::{denial::Denial, descriptors::pin};

/// How often a call that waits is tried again, apart from when its socket becomes ready.
const RETRY: Duration = Duration::from_millis(20);
const SWEEP: Duration = Duration::from_secs(1);
const MAX_INTERRUPTED: usize = 256;

pub(crate) struct Broker {
    listener: OwnedFd,
    /// No process has the filter any more. The listener is then always ready, though the mod may take long to end.
    has_hung_up: bool,
    writable: Writable,
    sockets: Sockets,
    watches: Watches,
    /// Blocking calls that cannot be answered yet, each with the socket that it waits for.
    waiting: Vec<(Call, Option<(u64, PollFlags)>)>,
    /// By thread: a call that was carried out while a signal interrupted it. It must not be carried out again.
    interrupted: HashMap<u32, (Call, Answer)>,
    swept_at: Instant,
    /// Landlock knows a file by its inode, and `/proc` makes new ones for entries that nobody holds open.
    _pins: Vec<File>,
}

/// The real paths below which the mod may change files and connect to sockets.
struct Writable(Vec<PathBuf>);

/// Why a call fails.
enum Refusal {
    Error(io::Error),
    Denied(Denial),
}

type Outcome = Result<Answer, Refusal>;

impl Broker {
    /// Holds the entries of `/proc` that the mod may read. Call it before the mod's rules are made.
    pub fn pin_proc(confinement: &Confinement) -> Vec<File> {
        let in_proc =
            confinement.read.iter().filter(|path| path.starts_with("/proc") && !confinement.has_view());
        in_proc.filter_map(|path| pin(path).ok()).collect()
    }

    pub fn new(
        listener: OwnedFd,
        confinement: &Confinement,
        child: Pid,
        mut pins: Vec<File>,
    ) -> io::Result<Self> {
        pins.extend(pin(format!("/proc/{child}").as_ref()));
        // The broker acts for the mod, so it gives up all privileges but that of reading the mod's memory.
        let mut own = capabilities(None)?;
        own.effective &= CapabilitySet::SYS_PTRACE;
        set_capabilities(None, own)?;
        extern "C" fn interrupt(_: libc::c_int) {}
        let action = SigAction::new(SigHandler::Handler(interrupt), SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler does nothing.
        unsafe { sigaction(Signal::SIGALRM, &action) }?;
        Ok(Self {
            listener,
            has_hung_up: false,
            writable: Writable(confinement.writable().map(Into::into).collect()),
            sockets: Sockets::new(confinement),
            watches: Watches::new(confinement),
            waiting: Vec::new(),
            interrupted: HashMap::new(),
            swept_at: Instant::now(),
            _pins: pins,
        })
    }

    /// What [`Self::serve`] should be called for: these events, or the passing of this time.
    pub fn interests(&self) -> (Vec<PollFd<'_>>, Option<Duration>) {
        let awaited = self.waiting.iter().filter_map(|(_, awaited)| *awaited);
        let sockets =
            awaited.filter_map(|(inode, events)| Some(PollFd::new(self.sockets.get(inode)?.as_fd(), events)));
        let listener = (!self.has_hung_up).then(|| PollFd::new(self.listener.as_fd(), PollFlags::POLLIN));
        let events = sockets.chain(listener).collect();
        let retry = (!self.waiting.is_empty()).then_some(RETRY);
        (events, retry.or(self.sockets.holds_any().then_some(SWEEP)))
    }

    /// Answers the calls that can be answered now, and returns what it has denied.
    pub fn serve(&mut self) -> Vec<Denial> {
        let mut calls: Vec<_> = self.waiting.drain(..).map(|(call, _)| call).collect();
        calls.retain(|call| call.is_pending(&self.listener));
        calls.extend(self.next_call());
        // The rest wait their turn, so that slow calls cannot keep the warden from its orders.
        let began = Instant::now();
        let mut calls = calls.into_iter();
        let mut denials = Vec::new();
        while began.elapsed() < SWEEP
            && let Some(call) = calls.next()
        {
            denials.extend(self.answer(call));
        }
        self.waiting.splice(..0, calls.map(|call| (call, None)));
        if self.swept_at.elapsed() >= SWEEP {
            self.sockets.sweep();
            self.swept_at = Instant::now();
        }
        denials
    }

    fn next_call(&mut self) -> Option<Call> {
        let mut event = [PollFd::new(self.listener.as_fd(), PollFlags::POLLIN)];
        poll(&mut event, PollTimeout::ZERO).ok()?;
        let ready = event[0].revents()?;
        self.has_hung_up = ready.contains(PollFlags::POLLHUP);
        ready.contains(PollFlags::POLLIN).then(|| Call::receive(&self.listener))?
    }

    fn answer(&mut self, call: Call) -> Option<Denial> {
        let earlier = self.interrupted.remove(&call.thread()).filter(|(earlier, _)| call.repeats(earlier));
        let (answer, denial) = match earlier.map_or_else(|| self.decide(&call), |(_, answer)| Ok(answer)) {
            Ok(answer) => (answer, None),
            // Nothing was carried out, so it is tried again if its caller still waits.
            Err(Refusal::Error(error)) if error.kind() == io::ErrorKind::Interrupted => {
                (Answer::Wait(None), None)
            }
            Err(Refusal::Error(error)) => (Answer::Error(error.raw_os_error().unwrap_or(libc::EPERM)), None),
            Err(Refusal::Denied(denial)) => (Answer::Error(libc::EACCES), Some(denial)),
        };
        match answer {
            Answer::Sent => {}
            Answer::Wait(awaited) => self.waiting.push((call, awaited)),
            answer if call.answer(&self.listener, answer) || self.interrupted.len() >= MAX_INTERRUPTED => {}
            Answer::Continue => {}
            answer => _ = self.interrupted.insert(call.thread(), (call, answer)),
        }
        denial
    }

    fn decide(&mut self, call: &Call) -> Outcome {
        let caller = call.caller(&self.listener);
        match call.number() {
            libc::SYS_socket => self.sockets.create(&caller),
            libc::SYS_connect => within_a_second(|| self.sockets.connect(&caller, &self.writable)),
            libc::SYS_listen => self.sockets.listen(&caller),
            number if SENDS.contains(&number) => datagrams::send(&mut self.sockets, &caller),
            number if RECEIVES.contains(&number) => datagrams::inspect_next(&mut self.sockets, &caller),
            number if SIGNALS.contains(&number) || number == libc::SYS_fcntl => signals::check(call),
            number if MOVES.contains(&number) => files::move_or_link(&caller, &self.writable),
            number if WATCHES.contains(&number) => self.watches.handle(&caller),
            _ => within_a_second(|| files::change(&caller, &self.writable)),
        }
    }
}

impl<E: Into<io::Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

/// Interrupts work that the mod has made block, as it can by changing a socket's flags or taking a lease on a file.
/// The warden could otherwise not end the mod.
fn within_a_second(work: impl FnOnce() -> Outcome) -> Outcome {
    let signal = SigSet::from(Signal::SIGALRM);
    signal.thread_unblock()?;
    alarm::set(1);
    let outcome = work();
    alarm::cancel();
    signal.thread_block()?;
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::confine::Kernel;

    #[test]
    fn a_listener_that_has_hung_up_is_not_waited_for() {
        let (read, write, socket, network, named_by_operator, view, public_etc) = Default::default();
        let kernel = Kernel::running();
        let confinement =
            Confinement { read, write, socket, network, named_by_operator, view, public_etc, kernel };
        let (listener, filter) = io::pipe().unwrap();
        let mut broker = Broker::new(listener.into(), &confinement, Pid::this(), Vec::new()).unwrap();
        broker.serve();
        assert_eq!(broker.interests().0.len(), 1);
        drop(filter);
        // Another test's child may hold the other end for a moment.
        poll(&mut broker.interests().0, PollTimeout::NONE).unwrap();
        broker.serve();
        assert!(broker.interests().0.is_empty());
    }
}
