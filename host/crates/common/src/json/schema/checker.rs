//! The processes that run costly schema checks. Each is the host's program run again, with a socket as its input.
//!
//! A request is a schema and a value, each after its length, and the answer is a line of JSON. A checker ends when its
//! socket closes, and the kernel ends one that is past its budget.

use std::{
    collections::HashMap,
    env, io,
    io::{BufRead, BufReader, Read, Write},
    net::Shutdown,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    path::PathBuf,
    process,
    process::{Child, Command, Stdio},
    sync::{OnceLock, mpsc},
    thread,
    time::Duration,
};

use nix::{
    libc,
    sys::{
        prctl,
        resource::{Resource, setrlimit},
        signal::{SigEvent, SigevNotify, Signal},
        timer::{Expiration, Timer, TimerSetTimeFlags},
    },
    time::ClockId,
};
use parking_lot::{Condvar, Mutex};

use super::{Refusal, judge::Compiled};

pub(super) const MEMORY_BYTES: u64 = 1 << 30;
/// The validator recurses. Untouched pages cost nothing.
const STACK_BYTES: usize = 256 << 20;
const ROLE_VARIABLE: &str = "MODHOST_CHECKER_ROLE";
const MAX_CHECKERS: u64 = 4;
/// A checker keeps the schemas that it has compiled, and the memory of the values. So it is replaced after this much.
const RETIRE_AFTER_BYTES: usize = 32 << 20;
const KEPT_SCHEMAS: usize = 32;
/// How soon a check ends once it is not wanted.
const POLL: Duration = Duration::from_millis(50);
const NICENESS: libc::c_int = 15;

static PROGRAM: OnceLock<PathBuf> = OnceLock::new();
static POOL: Mutex<Pool> = Mutex::new(Pool { idle: Vec::new(), asked: 0, answered: 0 });
static FREED: Condvar = Condvar::new();

struct Pool {
    idle: Vec<Checker>,
    /// Checks get a checker in the order in which they came.
    asked: u64,
    answered: u64,
}

struct Checker {
    socket: BufReader<UnixStream>,
    process: Child,
    bytes_sent: usize,
}

/// Names a program that calls [`serve_if_asked`]. The first name stays.
pub fn use_program(program: PathBuf) {
    _ = PROGRAM.set(program);
}

/// Ends the checkers that have no work.
pub fn end_idle() {
    drop(std::mem::take(&mut POOL.lock().idle));
}

/// With an empty `json`, only the schema is checked. It blocks.
pub(super) fn ask(schema: &str, json: &str, is_wanted: &dyn Fn() -> bool) -> Result<(), Refusal> {
    let mut pool = POOL.lock();
    pool.asked += 1;
    let position = pool.asked;
    FREED.wait_while(&mut pool, |pool| position > pool.answered + MAX_CHECKERS);
    pool.idle.retain_mut(|checker| matches!(checker.process.try_wait(), Ok(None)));
    let idle = pool.idle.pop();
    drop(pool);
    let asked = idle.map_or_else(Checker::start, Ok).and_then(|mut checker| {
        let verdict = checker.ask(schema, json, is_wanted)?;
        Ok((verdict, checker))
    });
    let (verdict, reusable) = match asked {
        Ok((Some(verdict), checker)) => {
            (verdict, Some(checker).filter(|checker| checker.bytes_sent < RETIRE_AFTER_BYTES))
        }
        Ok((None, _)) => (Err(Refusal::OverBudget(budget(schema, json).as_secs())), None),
        Err(error) => (Err(Refusal::NotChecked(error.to_string())), None),
    };
    let mut pool = POOL.lock();
    pool.answered += 1;
    pool.idle.extend(reusable);
    FREED.notify_all();
    verdict
}

/// It is processor time, so a busy machine refuses nothing.
fn budget(schema: &str, json: &str) -> Duration {
    Duration::from_secs(1 + (schema.len() + json.len()) as u64 / (4 << 20))
}

impl Checker {
    fn start() -> io::Result<Self> {
        let program = PROGRAM.get().ok_or_else(|| io::Error::other("`modhost::init` has not been called"))?;
        let (socket, checkers_end) = UnixStream::pair()?;
        socket.set_read_timeout(Some(POLL))?;
        let mut command = Command::new(program);
        command.arg0("mod-checker").env_clear().env(ROLE_VARIABLE, "1").process_group(0);
        command.envs(env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
        let process =
            command.stdin(OwnedFd::from(checkers_end)).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Self { socket: BufReader::new(socket), process, bytes_sent: 0 })
    }

    /// `None` if the checker ended first.
    fn ask(
        &mut self,
        schema: &str,
        json: &str,
        is_wanted: &dyn Fn() -> bool,
    ) -> io::Result<Option<Result<(), Refusal>>> {
        for text in [schema, json] {
            self.socket.get_mut().write_all(&text.len().to_ne_bytes())?;
            self.socket.get_mut().write_all(text.as_bytes())?;
            self.bytes_sent += text.len();
        }
        let mut line = Vec::new();
        while is_wanted() {
            match self.socket.read_until(b'\n', &mut line) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => return Ok(serde_json::from_slice(&line).ok()),
            }
        }
        Err(io::ErrorKind::Interrupted.into())
    }
}

impl Drop for Checker {
    fn drop(&mut self) {
        _ = self.socket.get_ref().shutdown(Shutdown::Both);
        _ = self.process.wait();
    }
}

/// In a run of the program that is a checker, this takes over and never returns.
pub fn serve_if_asked() {
    if env::var_os(ROLE_VARIABLE).is_some() {
        process::exit(i32::from(serve().is_err()));
    }
}

/// The checks run on another thread, so that this one sees the socket close.
fn serve() -> io::Result<()> {
    prctl::set_name(c"mod-checker")?;
    _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    // Values may be secret, and running out of memory aborts.
    prctl::set_dumpable(false)?;
    let memory = MEMORY_BYTES + STACK_BYTES as u64;
    // It fails only if the limit is lower already.
    _ = setrlimit(Resource::RLIMIT_DATA, memory, memory);
    // SAFETY: it takes no pointer.
    unsafe { libc::nice(NICENESS) };
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut requests = BufReader::new(socket.try_clone()?);
    let (sender, receiver) = mpsc::channel();
    let checking = move || -> () {
        _ = std::panic::catch_unwind(|| answer_all(receiver, socket));
        process::exit(1)
    };
    thread::Builder::new().stack_size(STACK_BYTES).spawn(checking)?;
    while sender.send((read_text(&mut requests)?, read_text(&mut requests)?)).is_ok() {}
    Ok(())
}

fn read_text(from: &mut impl Read) -> io::Result<String> {
    let mut length = [0; size_of::<usize>()];
    from.read_exact(&mut length)?;
    let mut text = vec![0; usize::from_ne_bytes(length)];
    from.read_exact(&mut text)?;
    String::from_utf8(text).map_err(io::Error::other)
}

fn answer_all(requests: mpsc::Receiver<(String, String)>, mut socket: UnixStream) -> io::Result<()> {
    let kill = SigEvent::new(SigevNotify::SigevSignal { signal: Signal::SIGKILL, si_value: 0 });
    let mut timer = Timer::new(ClockId::CLOCK_THREAD_CPUTIME_ID, kill)?;
    let mut kept = HashMap::new();
    for (schema, json) in requests {
        timer.set(Expiration::OneShot(budget(&schema, &json).into()), TimerSetTimeFlags::empty())?;
        if kept.len() == KEPT_SCHEMAS && !kept.contains_key(&schema) {
            kept.clear();
        }
        let verdict = match kept.entry(schema).or_insert_with_key(|schema| Compiled::new(schema)) {
            Ok(_) if json.is_empty() => Ok(()),
            Ok(compiled) => compiled.judge(&json),
            Err(why) => Err(Refusal::BadSchema(why.to_string())),
        };
        socket.write_all(format!("{}\n", serde_json::json!(verdict)).as_bytes())?;
    }
    Ok(())
}
