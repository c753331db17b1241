//! `inotify` for a mod without namespaces. Landlock would let it watch, and so learn the names in, any folder.

use std::{
    collections::HashMap,
    fs,
    os::fd::{AsFd, OwnedFd, RawFd},
    path::{Path, PathBuf},
};

use nix::{errno::Errno, libc, libc::c_long};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::{
    Outcome,
    call::{Answer, Caller},
};
use crate::{confine::Confinement, descriptors::path_to};

pub const WATCHES: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_inotify_init,
    libc::SYS_inotify_init1,
    libc::SYS_inotify_add_watch,
];

pub(super) struct Watches {
    readable: Vec<PathBuf>,
    /// The broker's copies, by the mod's process and descriptor.
    held: HashMap<(u32, RawFd), OwnedFd>,
}

impl Watches {
    pub fn new(confinement: &Confinement) -> Self {
        let granted = confinement.read.iter().chain(&confinement.write);
        Self {
            readable: granted.filter(|_| confinement.view.is_none()).cloned().collect(),
            held: HashMap::new(),
        }
    }

    pub fn handle(&mut self, caller: &Caller<'_>) -> Outcome {
        match caller.number() {
            libc::SYS_inotify_add_watch => self.add(caller),
            libc::SYS_inotify_init1 => {
                self.create(caller, CreateFlags::from_bits_retain(caller.arguments()[0] as u32))
            }
            _ => self.create(caller, CreateFlags::empty()),
        }
    }

    fn create(&mut self, caller: &Caller<'_>, flags: CreateFlags) -> Outcome {
        self.held.retain(|(process, number), _| {
            fs::read_link(format!("/proc/{process}/fd/{number}"))
                .is_ok_and(|to| to == Path::new("anon_inode:inotify"))
        });
        let process = caller.process()?;
        let queue = inotify::init(flags)?;
        let number = caller.answer_with(queue.as_fd(), None, flags.contains(CreateFlags::CLOEXEC))?;
        self.held.insert((process, number), queue);
        Ok(Answer::Sent)
    }

    fn add(&self, caller: &Caller<'_>) -> Outcome {
        let [number, address, mask, ..] = caller.arguments();
        let queue = self.held.get(&(caller.process()?, number as RawFd)).ok_or(Errno::EBADF)?;
        let flags = WatchFlags::from_bits_retain(mask as u32);
        let file = caller.open(
            libc::AT_FDCWD,
            &caller.read_path(address)?,
            !flags.contains(WatchFlags::DONT_FOLLOW),
        )?;
        let real = fs::read_link(path_to(&file))?;
        if !self.readable.iter().any(|granted| real.starts_with(granted)) {
            // It is not reported, since programs watch every folder above a file of theirs and do without.
            return Err(Errno::EACCES.into());
        }
        Ok(Answer::Value(inotify::add_watch(queue, path_to(&file), flags & !WatchFlags::DONT_FOLLOW)?.into()))
    }
}
