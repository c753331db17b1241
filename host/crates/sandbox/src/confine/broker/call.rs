//! One system call that waits for the broker: its arguments, the memory and files of its caller, and its answer.

use std::{
    ffi::{CStr, OsStr},
    fs,
    fs::File,
    io,
    io::IoSlice,
    ops::Deref,
    os::{
        fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd},
        unix::{
            ffi::OsStrExt,
            fs::{FileExt, MetadataExt},
        },
    },
    path::{Path, PathBuf},
    time::Instant,
};

use nix::{
    errno::Errno,
    libc,
    poll::PollFlags,
    sys::uio::{RemoteIoVec, process_vm_writev},
    unistd::Pid,
};
use rustix::{
    fs::{Mode, OFlags, ResolveFlags, openat2},
    process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open},
};

use crate::descriptors::pin;

pub(super) struct Call {
    notification: libc::seccomp_notif,
    pub received_at: Instant,
}

#[derive(Clone, Copy)]
pub(super) enum Answer {
    Value(i64),
    Error(i32),
    /// The kernel carries the call out, with whatever its arguments point to by then.
    Continue,
    /// The answer went with a descriptor.
    Sent,
    /// Try again later, or once the socket with this inode has these events.
    Wait(Option<(u64, PollFlags)>),
}

/// A call, with access to the thread that made it.
pub(super) struct Caller<'a> {
    call: &'a Call,
    listener: &'a OwnedFd,
}

impl Call {
    /// `None` if the caller has been interrupted since the listener became readable.
    pub fn receive(listener: &OwnedFd) -> Option<Self> {
        // SAFETY: the struct is plain integers, and the kernel wants it zeroed.
        let mut notification: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request fills exactly one `seccomp_notif`.
        let failed = unsafe {
            libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut notification)
        };
        (failed == 0).then(|| Self { notification, received_at: Instant::now() })
    }

    pub fn caller<'a>(&'a self, listener: &'a OwnedFd) -> Caller<'a> {
        Caller { call: self, listener }
    }

    pub fn number(&self) -> libc::c_long {
        self.notification.data.nr.into()
    }

    pub fn arguments(&self) -> [u64; 6] {
        self.notification.data.args
    }

    pub fn thread(&self) -> u32 {
        self.notification.pid
    }

    pub fn repeats(&self, earlier: &Self) -> bool {
        let key = |call: &Self| (call.number(), call.arguments(), call.notification.data.instruction_pointer);
        key(self) == key(earlier)
    }

    /// While it is, the thread's id cannot have gone to another process.
    pub fn is_pending(&self, listener: &OwnedFd) -> bool {
        let id = self.notification.id;
        // SAFETY: this request reads exactly one `u64`.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const id) == 0 }
    }

    /// False if the caller no longer waits.
    pub fn answer(&self, listener: &OwnedFd, answer: Answer) -> bool {
        let (val, error, flags) = match answer {
            Answer::Value(value) => (value, 0, 0),
            Answer::Error(errno) => (0, -errno, 0),
            Answer::Continue => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Answer::Sent | Answer::Wait(_) => return true,
        };
        let mut response = libc::seccomp_notif_resp { id: self.notification.id, val, error, flags };
        // SAFETY: this request reads exactly one `seccomp_notif_resp`.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut response) == 0 }
    }
}

impl Deref for Caller<'_> {
    type Target = Call;

    fn deref(&self) -> &Call {
        self.call
    }
}

impl Caller<'_> {
    /// Answers the call with a new descriptor in the caller: the one numbered `at`, or else the lowest free one.
    pub fn answer_with(
        &self,
        file: BorrowedFd<'_>,
        at: Option<RawFd>,
        closes_on_exec: bool,
    ) -> io::Result<RawFd> {
        let placement = if at.is_some() { libc::SECCOMP_ADDFD_FLAG_SETFD } else { 0 };
        let request = libc::seccomp_notif_addfd {
            id: self.notification.id,
            flags: (libc::SECCOMP_ADDFD_FLAG_SEND | placement) as u32,
            srcfd: file.as_raw_fd().cast_unsigned(),
            newfd: at.unwrap_or(0).cast_unsigned(),
            newfd_flags: if closes_on_exec { libc::O_CLOEXEC.cast_unsigned() } else { 0 },
        };
        // SAFETY: this request reads exactly one `seccomp_notif_addfd`.
        let number = unsafe {
            libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const request)
        };
        // Both mean that the caller was interrupted. It will ask again.
        Ok(Errno::result(number).map_err(|errno| {
            if matches!(errno, Errno::ENOENT | Errno::ESRCH) { Errno::EINTR } else { errno }
        })?)
    }

    /// The id of the thread's process, which is the first of its threads.
    pub fn process(&self) -> io::Result<u32> {
        let first = fs::read_dir(format!("/proc/{}/task", self.thread()))?.next().ok_or(Errno::ESRCH)??;
        Ok(first.file_name().to_string_lossy().parse().map_err(|_| Errno::ESRCH)?)
    }

    /// The inode of the socket that the first argument names.
    pub fn socket_inode(&self) -> Option<u64> {
        socket_inode(self.thread(), self.arguments()[0] as RawFd)
    }

    /// A copy of the descriptor that the first argument names. Docker's default profile refuses this.
    pub fn take_descriptor(&self) -> io::Result<OwnedFd> {
        let pid = rustix::process::Pid::from_raw(self.process()?.cast_signed()).ok_or(Errno::ESRCH)?;
        let process = pidfd_open(pid, PidfdFlags::empty())?;
        if !self.is_pending(self.listener) {
            return Err(Errno::EINTR.into());
        }
        Ok(pidfd_getfd(process, self.arguments()[0] as RawFd, PidfdGetfdFlags::empty())?)
    }

    pub fn read(&self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.memory(false)?.read_exact_at(&mut bytes, address).map_err(|_| Errno::EFAULT)?;
        Ok(bytes)
    }

    /// Reads a struct whose fields each take 64 bits.
    pub fn read_words<const N: usize>(&self, address: u64) -> io::Result<[u64; N]> {
        let bytes = self.read(address, N * 8)?;
        let (words, _) = bytes.as_chunks();
        Ok(std::array::from_fn(|index| u64::from_ne_bytes(words[index])))
    }

    pub fn read_path(&self, address: u64) -> io::Result<PathBuf> {
        let mut bytes = [0; libc::PATH_MAX as usize];
        let length = self.memory(false)?.read_at(&mut bytes, address).map_err(|_| Errno::EFAULT)?;
        let path = CStr::from_bytes_until_nul(&bytes[..length]).map_err(|_| Errno::ENAMETOOLONG)?;
        Ok(OsStr::from_bytes(path.to_bytes()).into())
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        match self.memory(true) {
            // In a namespace `/proc` is read-only. There, no other process can have taken the thread's id.
            Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem && std::process::id() == 1 => {
                let place = RemoteIoVec { base: address as usize, len: bytes.len() };
                process_vm_writev(
                    Pid::from_raw(self.thread().cast_signed()),
                    &[IoSlice::new(bytes)],
                    &[place],
                )?;
                Ok(())
            }
            memory => Ok(memory?.write_all_at(bytes, address).map_err(|_| Errno::EFAULT)?),
        }
    }

    /// Opens a path as the caller would from `folder`, to name the file and not to read it. An empty path is the folder.
    pub fn open(&self, folder: RawFd, path: &Path, follows_link: bool) -> io::Result<File> {
        // The C library names descriptors through `/proc/self`, which must be the caller's and not the warden's.
        let mut through_descriptor =
            ["/proc/self/fd", "/dev/fd"].iter().find_map(|own| path.strip_prefix(own).ok()).map(Path::iter);
        let (folder, path) = match &mut through_descriptor {
            Some(rest) => (
                rest.next().and_then(|name| name.to_str()?.parse().ok()).ok_or(Errno::ENOENT)?,
                rest.as_path(),
            ),
            None => (folder, path),
        };
        let base = match folder {
            _ if path.is_absolute() => "/".into(),
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.thread()),
            folder => format!("/proc/{}/fd/{folder}", self.thread()),
        };
        let base = pin(base.as_ref())?;
        if path.as_os_str().is_empty() {
            return Ok(base);
        }
        let flags =
            OFlags::PATH | OFlags::CLOEXEC | if follows_link { OFlags::empty() } else { OFlags::NOFOLLOW };
        // Through a link in `/proc`, the path could lead to what only the warden holds.
        Ok(openat2(base, path, flags, Mode::empty(), ResolveFlags::NO_MAGICLINKS)?.into())
    }

    fn memory(&self, for_writing: bool) -> io::Result<File> {
        let memory =
            File::options().read(true).write(for_writing).open(format!("/proc/{}/mem", self.thread()))?;
        if self.is_pending(self.listener) { Ok(memory) } else { Err(Errno::EINTR.into()) }
    }
}

/// `None` unless the process has a socket under that number.
pub(super) fn socket_inode(process: u32, descriptor: RawFd) -> Option<u64> {
    let found = fs::metadata(format!("/proc/{process}/fd/{descriptor}")).ok()?;
    (found.mode() & libc::S_IFMT == libc::S_IFSOCK).then(|| found.ino())
}
