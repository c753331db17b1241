//! The host's side of the keeper.

use std::{
    env, fs,
    fs::{File, TryLockError},
    io,
    os::fd::{AsRawFd, OwnedFd},
    path::PathBuf,
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use modhost_common::{
    error::{Code, IoContext, Result},
    json::checker,
    root::Root,
    util::files,
};
use nix::sys::{signal::SigSet, socket::MsgFlags};
use tokio::{
    io::{AsyncReadExt, Interest},
    net::{UnixStream, unix::pipe},
    process::Command,
    sync::Mutex,
    time::{Instant, sleep, timeout},
};

use super::{
    child::Child,
    keeper::{GREETING, OWN_PROGRAM, ROLE_VARIABLE, WITHOUT_NETWORK, can_be_keeper},
    launch::Launch,
};
use crate::{confine::Namespaces, denial::DenialLog, descriptors, limits::cgroup, logs::Pumps};

const TIMEOUT: Duration = Duration::from_secs(10);
const LOCK_FILE: &str = "keeper.lock";

pub struct Spawner {
    program: PathBuf,
    lock: File,
    /// `None` once the host has shut down.
    keepers: Mutex<Option<Keepers>>,
    pumps: Pumps,
}

/// The host's ends of a program's standard input and output.
pub struct Pipes {
    pub stdin: UnixStream,
    pub stdout: pipe::Receiver,
}

/// A warden that has no program yet. The kernel makes its namespaces while the host works out what it is to run.
pub struct Warden<'a> {
    pumps: &'a Pumps,
    control: UnixStream,
    logged_stdout: Option<OwnedFd>,
    stderr: OwnedFd,
}

struct Keepers {
    with_network: Option<Keeper>,
    /// Started when it is first needed.
    without_network: Option<Keeper>,
}

struct Keeper {
    socket: UnixStream,
    process: tokio::process::Child,
}

impl Spawner {
    /// Waits until the mods of an earlier host are gone, clears what they left, and starts the keeper.
    pub async fn start(root: &Root, keeper_program: Option<PathBuf>) -> Result<Self> {
        let hint = "call `modhost::init()` first in `main`, or name a modhost binary in `Config::keeper`";
        let program = keeper_program
            .or_else(|| can_be_keeper().then(|| OWN_PROGRAM.into()))
            .ok_or_else(|| Code::InvalidConfig.because("this program cannot start mods").fix(hint))?;
        let lock = take_over(root).await?;
        // This may move the host to another cgroup, where the keeper must be too.
        cgroup::is_delegated();
        let keeper = Keeper::start(&program, &lock, Namespaces::None).await.map_err(|cause| {
            Code::InvalidConfig
                .because(format!("cannot start mods through {}: {cause}", program.display()))
                .fix(hint)
        })?;
        checker::use_program(program.clone());
        let pumps = Pumps::start().cannot("start a thread for", root.path())?;
        let keepers = Keepers { with_network: Some(keeper), without_network: None };
        Ok(Self { program, lock, keepers: Mutex::new(Some(keepers)), pumps })
    }

    /// Has a warden forked for a program whose standard output goes to the log.
    pub async fn warden(&self, namespaces: Namespaces) -> io::Result<Warden<'_>> {
        let (stdout, stdout_end) = io::pipe()?;
        self.warden_with(namespaces, File::open("/dev/null")?.into(), stdout_end.into(), Some(stdout.into()))
            .await
    }

    /// Has a warden forked for a program that the host talks to over its standard input and output.
    pub async fn piped_warden(&self, namespaces: Namespaces) -> io::Result<(Warden<'_>, Pipes)> {
        // Standard input is a socket, as with Node's clients. A reset shows that the program died with unread input.
        let (stdin, stdin_end) = std::os::unix::net::UnixStream::pair()?;
        let (stdout, stdout_end) = io::pipe()?;
        stdin.set_nonblocking(true)?;
        let pipes = Pipes {
            stdin: UnixStream::from_std(stdin)?,
            stdout: pipe::Receiver::from_owned_fd(stdout.into())?,
        };
        Ok((self.warden_with(namespaces, stdin_end.into(), stdout_end.into(), None).await?, pipes))
    }

    async fn warden_with(
        &self,
        namespaces: Namespaces,
        stdin: OwnedFd,
        stdout: OwnedFd,
        logged_stdout: Option<OwnedFd>,
    ) -> io::Result<Warden<'_>> {
        let (control, wardens_end) = std::os::unix::net::UnixStream::pair()?;
        let (stderr, stderr_end) = io::pipe()?;
        self.request_warden(namespaces, [wardens_end.into(), stdin, stdout, stderr_end.into()]).await?;
        control.set_nonblocking(true)?;
        Ok(Warden {
            pumps: &self.pumps,
            control: UnixStream::from_std(control)?,
            logged_stdout,
            stderr: stderr.into(),
        })
    }

    /// Stops the keepers. Every child must have ended first.
    pub async fn stop(&self) {
        checker::end_idle();
        let Some(Keepers { with_network, without_network }) = self.keepers.lock().await.take() else {
            return;
        };
        for Keeper { socket, mut process } in with_network.into_iter().chain(without_network) {
            drop(socket);
            _ = timeout(TIMEOUT, process.wait()).await;
        }
    }

    async fn request_warden(&self, namespaces: Namespaces, descriptors: [OwnedFd; 4]) -> io::Result<()> {
        let mut keepers = self.keepers.lock().await;
        let keepers = keepers.as_mut().ok_or_else(|| io::Error::other("the host has shut down"))?;
        let keeper = match namespaces {
            Namespaces::WithoutNetwork => &mut keepers.without_network,
            Namespaces::None | Namespaces::WithNetwork => &mut keepers.with_network,
        };
        if let Some(running) = keeper {
            if running.send(namespaces, &descriptors).await.is_ok() {
                return Ok(());
            }
            tracing::warn!("the keeper process has gone, so another is started");
        }
        let started = Keeper::start(&self.program, &self.lock, namespaces).await?;
        keeper.insert(started).send(namespaces, &descriptors).await
    }
}

impl Warden<'_> {
    pub async fn start(self, launch: &Launch, denials: DenialLog) -> io::Result<Child> {
        let output = self.pumps.pump(self.logged_stdout, self.stderr, Arc::clone(&denials.log));
        Child::start(self.control, launch, output, denials).await
    }
}

impl Keeper {
    async fn start(program: &PathBuf, lock: &File, namespaces: Namespaces) -> io::Result<Self> {
        let (socket, keepers_end) = std::os::unix::net::UnixStream::pair()?;
        let mut command = Command::new(program);
        let role = if namespaces == Namespaces::WithoutNetwork { WITHOUT_NETWORK } else { "with-network" };
        command.arg0("mod-keeper").env_clear().env(ROLE_VARIABLE, role);
        command.envs(env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
        command.stdin(OwnedFd::from(keepers_end)).stdout(lock.try_clone()?).stderr(Stdio::inherit());
        // The keeper gets its own session and blocks all signals, since it must outlive the host to clean up after it.
        let detach = || Ok(nix::unistd::setsid().and_then(|_| SigSet::all().thread_block())?);
        // SAFETY: `setsid` and `pthread_sigmask` are async-signal-safe, and the closure allocates nothing.
        let process = unsafe { command.pre_exec(detach) }.spawn()?;
        drop(command);
        socket.set_nonblocking(true)?;
        let mut keeper = Self { socket: UnixStream::from_std(socket)?, process };
        let mut greeting = [0; GREETING.len()];
        let heard = timeout(TIMEOUT, keeper.socket.read_exact(&mut greeting)).await;
        if !matches!(heard, Ok(Ok(_))) || greeting != GREETING.as_bytes() {
            _ = keeper.process.kill().await;
            return Err(io::Error::other(format!("it did not answer as a {GREETING}")));
        }
        Ok(keeper)
    }

    async fn send(&self, namespaces: Namespaces, descriptors: &[OwnedFd; 4]) -> io::Result<()> {
        let raw = descriptors.each_ref().map(AsRawFd::as_raw_fd);
        let has_namespaces = u8::from(namespaces != Namespaces::None);
        let send =
            || descriptors::send(self.socket.as_raw_fd(), has_namespaces, &raw, MsgFlags::MSG_NOSIGNAL);
        self.socket.async_io(Interest::WRITABLE, send).await
    }
}

async fn take_over(root: &Root) -> Result<File> {
    let run = root.run();
    let path = root.run().join(LOCK_FILE);
    files::create_private_dir(&run).cannot("make", &run)?;
    let lock = File::create(&path).cannot("open", &path)?;
    let deadline = Instant::now() + TIMEOUT;
    while let Err(TryLockError::WouldBlock) = lock.try_lock() {
        if Instant::now() > deadline {
            tracing::warn!(
                "processes of an earlier host are still ending; going on without waiting for them"
            );
            break;
        }
        sleep(Duration::from_millis(5)).await;
    }
    for entry in
        fs::read_dir(&run).cannot("read", &run)?.flatten().filter(|entry| entry.file_name() != LOCK_FILE)
    {
        _ = files::remove_tree(&entry.path());
    }
    Ok(lock)
}
