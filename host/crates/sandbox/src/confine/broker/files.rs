//! Changes to files that Landlock does not judge, or judges wrongly in its first version.

use std::{
    ffi::OsStr,
    fs,
    fs::{File, Permissions},
    io,
    os::{
        fd::RawFd,
        unix::{
            ffi::OsStrExt,
            fs::{MetadataExt, PermissionsExt},
        },
    },
    path::Path,
};

use nix::{
    errno::Errno,
    libc,
    libc::{AT_FDCWD, c_long},
};
use rustix::fs::{AtFlags, CWD, RenameFlags, Timespec, Timestamps};

use super::{
    Outcome, Refusal, Writable,
    call::{Answer, Caller},
};
use crate::{denial::Denial, descriptors::path_to};

/// It has one number on every architecture, and not yet a name in `libc` on all.
const SYS_FCHMODAT2: c_long = 452;
/// No set-user-id or set-group-id bit.
const ALLOWED_BITS: u32 = 0o1777;

pub const MODE_CHANGES: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    SYS_FCHMODAT2,
];
pub const TIME_CHANGES: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utime,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utimes,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_futimesat,
    libc::SYS_utimensat,
];
pub const MOVES: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_link,
    #[cfg(not(target_arch = "riscv64"))]
    libc::SYS_renameat,
    libc::SYS_renameat2,
    libc::SYS_linkat,
];

enum Change {
    Mode(u32),
    Times(Timestamps),
    Length(i64),
}

/// How a call names a file: a descriptor, the address of a path from there or 0, and `AT_` flags.
struct Target(RawFd, u64, i32);

impl Writable {
    pub(super) fn check(&self, file: &File) -> Result<(), Refusal> {
        let real = fs::read_link(path_to(file))?;
        // A file with no name, such as a `memfd`, is nobody else's.
        if self.0.iter().any(|folder| real.starts_with(folder)) || file.metadata()?.nlink() == 0 {
            return Ok(());
        }
        Err(if real.is_absolute() { Refusal::Denied(Denial::Write(real)) } else { Errno::EPERM.into() })
    }
}

/// `chmod`, `utime` and `truncate`, in all their forms.
pub(super) fn change(caller: &Caller<'_>, writable: &Writable) -> Outcome {
    let [first, second, third, fourth, ..] = caller.arguments();
    let by_path = Target(AT_FDCWD, first, 0);
    let from_folder = |flags: u64| Target(first as RawFd, second, flags as i32);
    let (target, change) = match caller.number() {
        libc::SYS_fchmod => (Target(first as RawFd, 0, 0), Change::Mode(second as u32)),
        libc::SYS_fchmodat => (from_folder(0), Change::Mode(third as u32)),
        SYS_FCHMODAT2 => (from_folder(fourth), Change::Mode(third as u32)),
        libc::SYS_truncate => (by_path, Change::Length(second.cast_signed())),
        libc::SYS_utimensat => (from_folder(fourth), times(caller, third, Some(1))?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod => (by_path, Change::Mode(second as u32)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_utime => (by_path, times(caller, second, None)?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_utimes => (by_path, times(caller, second, Some(1000))?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_futimesat => (from_folder(0), times(caller, third, Some(1000))?),
        _ => return Err(Errno::ENOSYS.into()),
    };
    let file = target.open(caller)?;
    writable.check(&file)?;
    let path = path_to(&file);
    match change {
        Change::Mode(mode) => fs::set_permissions(path, Permissions::from_mode(mode & ALLOWED_BITS))?,
        Change::Times(times) => rustix::fs::utimensat(CWD, path, &times, AtFlags::empty())?,
        Change::Length(length) => nix::unistd::truncate(&path, length)?,
    }
    Ok(Answer::Value(0))
}

/// `rename` and `link` within what the mod may write. Landlock judges all others.
pub(super) fn move_or_link(caller: &Caller<'_>, writable: &Writable) -> Outcome {
    let [first, second, third, fourth, fifth, _] = caller.arguments();
    let from_folders = [(first as RawFd, second), (third as RawFd, fourth)];
    let (is_link, [old, new], flags) = match caller.number() {
        #[cfg(target_arch = "x86_64")]
        libc::SYS_rename | libc::SYS_link => {
            (caller.number() == libc::SYS_link, [(AT_FDCWD, first), (AT_FDCWD, second)], 0)
        }
        libc::SYS_renameat2 => (false, from_folders, fifth as u32),
        libc::SYS_linkat => (true, from_folders, fifth as u32),
        _ => (false, from_folders, 0),
    };
    let new_path = caller.read_path(new.1)?;
    let Some((new_folder, new_name)) = writable_folder_of(caller, writable, new.0, &new_path) else {
        return Ok(Answer::Continue);
    };
    if is_link {
        let follows = flags.cast_signed() & libc::AT_SYMLINK_FOLLOW != 0;
        let flags = flags.cast_signed() | if follows { 0 } else { libc::AT_SYMLINK_NOFOLLOW };
        let file = Target(old.0, old.1, flags).open(caller)?;
        if writable.check(&file).is_err() {
            return Ok(Answer::Continue);
        }
        rustix::fs::linkat(CWD, path_to(&file), new_folder, new_name, AtFlags::SYMLINK_FOLLOW)?;
    } else {
        let old_path = caller.read_path(old.1)?;
        let Some((old_folder, old_name)) = writable_folder_of(caller, writable, old.0, &old_path) else {
            return Ok(Answer::Continue);
        };
        let flags = RenameFlags::from_bits_retain(flags) & !RenameFlags::WHITEOUT;
        rustix::fs::renameat_with(old_folder, old_name, new_folder, new_name, flags)?;
    }
    Ok(Answer::Value(0))
}

/// The folder of a path, if the mod may write it, and the path's last name.
fn writable_folder_of<'a>(
    caller: &Caller<'_>,
    writable: &Writable,
    base: RawFd,
    path: &'a Path,
) -> Option<(File, &'a OsStr)> {
    // `Path` ignores a final `/.`, for which the kernel has its own answer.
    let name = path.file_name().filter(|_| !path.as_os_str().as_bytes().ends_with(b"/."))?;
    let folder = caller.open(base, path.parent()?, true).ok()?;
    writable.check(&folder).is_ok().then_some((folder, name))
}

impl Target {
    fn open(&self, caller: &Caller<'_>) -> io::Result<File> {
        let &Self(folder, address, flags) = self;
        if address == 0 {
            return if folder == AT_FDCWD {
                Err(Errno::EFAULT.into())
            } else {
                caller.open(folder, "".as_ref(), true)
            };
        }
        let path = caller.read_path(address)?;
        if path.as_os_str().is_empty() && flags & libc::AT_EMPTY_PATH == 0 {
            return Err(Errno::ENOENT.into());
        }
        caller.open(folder, &path, flags & libc::AT_SYMLINK_NOFOLLOW == 0)
    }
}

/// Reads two times. Each has a fraction in units of `nanoseconds`, if that is given. The address 0 means now.
fn times(caller: &Caller<'_>, address: u64, nanoseconds: Option<i64>) -> io::Result<Change> {
    let now = rustix::fs::UTIME_NOW.cast_unsigned();
    let ([accessed, accessed_fraction, modified, modified_fraction], unit) = match nanoseconds {
        _ if address == 0 => ([0, now, 0, now], 1),
        Some(unit) => (caller.read_words(address)?, unit),
        None => caller.read_words(address).map(|[accessed, modified]| ([accessed, 0, modified, 0], 1))?,
    };
    let time = |seconds: u64, fraction: u64| Timespec {
        tv_sec: seconds.cast_signed(),
        tv_nsec: fraction.cast_signed().saturating_mul(unit),
    };
    let last_access = time(accessed, accessed_fraction);
    Ok(Change::Times(Timestamps { last_access, last_modification: time(modified, modified_fraction) }))
}
