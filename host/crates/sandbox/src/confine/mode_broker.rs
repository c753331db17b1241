//! `chmod` for a confined mod.
//!
//! Landlock does not cover modes, and seccomp cannot read a path. So the call waits while the warden opens the
//! file, checks where it really is, and changes that very file itself: the mod has nothing to swap meanwhile.

use std::{
    ffi::{CStr, OsStr},
    fs,
    fs::{File, Permissions},
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::{
            ffi::OsStrExt,
            fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt},
            net::UnixStream,
        },
    },
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    libc,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::socket::MsgFlags,
    unistd::{Pid, geteuid},
};

use super::{Confinement, syscalls::SYS_FCHMODAT2};
use crate::descriptors;

/// No set-user-id or set-group-id bit.
const ALLOWED_BITS: u32 = 0o1777;

pub struct PendingBroker {
    from_child: UnixStream,
    writable: Vec<PathBuf>,
    pins: Vec<File>,
}

pub struct ModeBroker {
    listener: OwnedFd,
    writable: Vec<PathBuf>,
    /// Landlock knows a file by its inode, and `/proc` makes new ones for entries that nobody holds open.
    _pins: Vec<File>,
}

/// In the child: gives the warden the filter's listener.
pub(super) fn hand_over(listener: Option<OwnedFd>, to_broker: &UnixStream) -> io::Result<()> {
    if let Some(listener) = listener {
        descriptors::send(to_broker.as_raw_fd(), &[listener.as_raw_fd()], MsgFlags::empty())?;
    }
    Ok(())
}

impl PendingBroker {
    pub(super) fn new(from_child: UnixStream, confinement: &Confinement) -> Self {
        let in_proc = confinement.read.iter().filter(|path| path.starts_with("/proc"));
        let pins = in_proc.filter_map(|path| pin(path, 0).ok()).collect();
        Self { from_child, writable: confinement.write.clone(), pins }
    }

    /// Call it once the child has run `exec`, and the warden has closed its own copy of the child's socket.
    pub fn connect(mut self, child: Pid) -> Option<ModeBroker> {
        self.pins.extend(pin(format!("/proc/{child}").as_ref(), 0));
        let listener = descriptors::receive(self.from_child.as_raw_fd()).ok()??.pop()?;
        Some(ModeBroker { listener, writable: self.writable, _pins: self.pins })
    }
}

impl ModeBroker {
    /// Answers one call. False once no process is left to make any.
    pub fn serve_one(&self) -> bool {
        let mut event = [PollFd::new(self.listener.as_fd(), PollFlags::POLLIN)];
        _ = poll(&mut event, PollTimeout::ZERO);
        let ready = event[0].revents().unwrap_or(PollFlags::POLLERR);
        if !ready.contains(PollFlags::POLLIN) {
            return !ready.intersects(PollFlags::POLLHUP | PollFlags::POLLNVAL);
        }
        // SAFETY: the struct is plain integers, and the kernel wants it zeroed.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request fills exactly one `seccomp_notif`. It fails if the caller has since been interrupted.
        if unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) }
            == 0
        {
            let errno =
                self.change_mode(&call).err().map_or(0, |error| error.raw_os_error().unwrap_or(libc::EPERM));
            let mut answer = libc::seccomp_notif_resp { id: call.id, val: 0, error: -errno, flags: 0 };
            // SAFETY: this request reads exactly one `seccomp_notif_resp`.
            unsafe {
                libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer)
            };
        }
        true
    }

    fn change_mode(&self, call: &libc::seccomp_notif) -> io::Result<()> {
        let [first, second, third, fourth, ..] = call.data.args;
        let (folder, path, mode, flags) = match libc::c_long::from(call.data.nr) {
            libc::SYS_fchmod => (first as i32, None, second, 0),
            libc::SYS_fchmodat => (first as i32, Some(second), third, 0),
            SYS_FCHMODAT2 => (first as i32, Some(second), third, fourth as i32),
            _ => (libc::AT_FDCWD, Some(first), second, 0),
        };
        let file = open_as_caller(call.pid, folder, path, flags)?;
        let handle = format!("/proc/self/fd/{}", file.as_raw_fd());
        let real = fs::read_link(&handle)?;
        if !self.writable.iter().any(|folder| real.starts_with(folder))
            || file.metadata()?.uid() != geteuid().as_raw()
        {
            return Err(Errno::EPERM.into());
        }
        fs::set_permissions(handle, Permissions::from_mode(mode as u32 & ALLOWED_BITS))
    }
}

impl AsFd for ModeBroker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

/// Opens the file that a thread's system call names, by a descriptor and the address of a path in its memory.
fn open_as_caller(thread: u32, folder: i32, path_address: Option<u64>, flags: i32) -> io::Result<File> {
    let caller = PathBuf::from(format!("/proc/{thread}"));
    let base =
        if folder == libc::AT_FDCWD { caller.join("cwd") } else { caller.join(format!("fd/{folder}")) };
    let Some(address) = path_address else { return pin(&base, 0) };
    let mut bytes = [0; libc::PATH_MAX as usize];
    let length = File::open(caller.join("mem"))?.read_at(&mut bytes, address).map_err(|_| Errno::EFAULT)?;
    let path = CStr::from_bytes_until_nul(&bytes[..length]).map_err(|_| Errno::ENAMETOOLONG)?;
    let path = Path::new(OsStr::from_bytes(path.to_bytes()));
    if path.as_os_str().is_empty() {
        return if flags & libc::AT_EMPTY_PATH == 0 { Err(Errno::ENOENT.into()) } else { pin(&base, 0) };
    }
    // The C library names descriptors through `/proc/self`, which must resolve to the caller and not to the warden.
    let path = path.strip_prefix("/proc/self").map_or_else(|_| base.join(path), |own| caller.join(own));
    pin(&path, if flags & libc::AT_SYMLINK_NOFOLLOW == 0 { 0 } else { libc::O_NOFOLLOW })
}

fn pin(path: &Path, flags: i32) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_PATH | flags).open(path)
}
