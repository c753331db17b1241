//! Confinement without root or containers.
//!
//! Three mechanisms work together. Namespaces hide what a mod was not given, where the kernel allows them. Landlock
//! guards files. seccomp refuses what both miss, or passes it to the [`Broker`] in the warden, which decides.

mod broker;
mod grants;
mod kernel;
pub(crate) mod namespaces;
mod reach;
mod syscalls;
mod system_files;
mod view;

use std::{
    io,
    os::{fd::AsRawFd, unix::net::UnixStream},
    path::{Path, PathBuf},
};

use landlock::{
    ABI, Access, AccessFs, BitFlags, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope,
    path_beneath_rules,
};
use modhost_protocol::manifest::Network;
use nix::sys::{prctl, socket::MsgFlags};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use serde::{Deserialize, Serialize};

pub(crate) use self::broker::Broker;
use self::view::View;
pub use self::{
    grants::{Needs, is_always_readable, reaches_into},
    kernel::Kernel,
};
use crate::{descriptors, limits::Limits};

/// All that one instance may reach. Paths are real ones, with no link in them.
#[derive(Debug, Serialize, Deserialize)]
pub struct Confinement {
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
    socket: PathBuf,
    network: Network,
    /// What the operator has named elsewhere, such as the host's proxy. These names may lead to this machine.
    named_by_operator: Network,
    /// Set if the instance has namespaces.
    view: Option<View>,
    kernel: Kernel,
}

/// The namespaces that a warden is forked into. It is sent to the keeper as one byte.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Namespaces {
    None,
    /// The warden makes the mod's sockets, so both stay on the machine's network.
    WithNetwork,
    WithoutNetwork,
}

impl Confinement {
    pub(crate) fn namespaces(&self) -> Namespaces {
        match self.view {
            None => Namespaces::None,
            Some(_) if self.network.is_closed() => Namespaces::WithoutNetwork,
            Some(_) => Namespaces::WithNetwork,
        }
    }

    /// In the warden: leaves it, and so the mod, with only the granted paths. `staging` is any folder.
    pub(crate) fn enter_view(&self, staging: &Path, limits: &Limits) -> io::Result<()> {
        self.view.as_ref().map_or(Ok(()), |view| view.enter(staging, limits.memory_mb()))
    }

    /// In the warden's child, just before `exec`. The filter's listener is sent to the warden.
    pub(crate) fn restrict_self(&self, to_warden: &UnixStream) -> io::Result<()> {
        prctl::set_no_new_privs()?;
        if self.kernel.landlock > 0 {
            self.restrict_files().map_err(io::Error::other)?;
        }
        // With `no_new_privs` set, `exec` does not restore them, even for root.
        let none = CapabilitySet::empty();
        set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
        if let Some(listener) = syscalls::install_filters(self)? {
            descriptors::send(to_warden.as_raw_fd(), 0, &[listener.as_raw_fd()], MsgFlags::empty())?;
        }
        Ok(())
    }

    /// With those that only its namespaces have.
    fn writable(&self) -> impl Iterator<Item = &Path> {
        let own = self.view.iter().flat_map(View::own_writable);
        self.write.iter().map(PathBuf::as_path).chain(own)
    }

    fn restrict_files(&self) -> Result<(), RulesetError> {
        let abi = ABI::from(self.kernel.landlock.cast_signed());
        let mut ruleset = Ruleset::default().handle_access(AccessFs::from_all(abi))?;
        if self.kernel.scopes_signals() {
            ruleset = ruleset.scope(Scope::from_all(abi))?;
        }
        let reading = AccessFs::from_read(abi) & !AccessFs::ResolveUnix;
        let writing = AccessFs::from_all(abi) & !(AccessFs::MakeChar | AccessFs::MakeBlock);
        let own_processes = Path::new(if self.view.is_some() { "/proc" } else { "/proc/self" });
        let socket = self.kernel.guards_unix_sockets().then_some(&self.socket);
        ruleset
            .create()?
            .add_rules(path_beneath_rules(
                self.read.iter().map(PathBuf::as_path).chain([own_processes]),
                reading,
            ))?
            .add_rules(path_beneath_rules(self.writable().chain([Path::new("/dev/null")]), writing))?
            .add_rules(path_beneath_rules(socket, BitFlags::from(AccessFs::ResolveUnix)))?
            .restrict_self()
            .map(drop)
    }
}
