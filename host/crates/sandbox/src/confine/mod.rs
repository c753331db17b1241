//! Confinement without root or containers.
//!
//! Three mechanisms work together. Namespaces hide what a mod was not given, where the kernel allows them. Landlock
//! guards files. seccomp refuses what both miss, or passes it to the broker in the warden, which decides.

mod bpf;
mod broker;
mod grants;
mod kernel;
pub(crate) mod namespaces;
mod public_etc;
mod reach;
mod syscalls;
mod system_files;
mod view;

use std::{
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::{Path, PathBuf},
};

use landlock::{
    ABI, Access, AccessFs, BitFlags, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError,
    Scope, path_beneath_rules,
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
    /// Takes the place of `/etc` in the view. The warden gets it apart from the rest.
    #[serde(skip)]
    pub(crate) public_etc: Option<OwnedFd>,
    kernel: Kernel,
}

/// `None` without Landlock.
pub(crate) struct FileRules(Option<RulesetCreated>);

/// The namespaces that a warden is forked into.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Namespaces {
    None,
    /// The warden makes the mod's sockets, so both stay on the machine's network.
    WithNetwork,
    WithoutNetwork,
}

impl Namespaces {
    /// Those of a confined process with this permission.
    pub fn for_network(network: &Network) -> Self {
        match Kernel::running().namespaces {
            false => Self::None,
            true if network.is_closed() => Self::WithoutNetwork,
            true => Self::WithNetwork,
        }
    }
}

impl Confinement {
    pub(crate) fn has_view(&self) -> bool {
        self.view.is_some()
    }

    /// In the warden: makes the rules for the mod's files, and moves into the view.
    pub(crate) fn prepare(&self, limits: &Limits, public_etc: Option<OwnedFd>) -> io::Result<FileRules> {
        let rules = self.file_rules()?;
        if let Some(view) = &self.view {
            view.build(limits.memory_mb(), public_etc)?;
            view::enter()?;
        }
        Ok(rules)
    }

    /// In the warden's child, just before `exec`. The filter's listener is sent to the warden.
    pub(crate) fn restrict_self(
        &self,
        FileRules(rules): FileRules,
        to_warden: &UnixStream,
    ) -> io::Result<()> {
        prctl::set_no_new_privs()?;
        if let Some(rules) = rules {
            self.restrict_files(rules).map_err(io::Error::other)?;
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
        self.write.iter().map(PathBuf::as_path).chain(self.view.iter().flat_map(View::own_writable))
    }

    fn abi(&self) -> ABI {
        ABI::from(self.kernel.landlock.cast_signed())
    }

    /// The rights to read, and to write.
    fn rights(&self) -> [BitFlags<AccessFs>; 2] {
        let reading = AccessFs::from_read(self.abi()) & !AccessFs::ResolveUnix;
        [reading, AccessFs::from_all(self.abi()) & !(AccessFs::MakeChar | AccessFs::MakeBlock)]
    }

    fn file_rules(&self) -> io::Result<FileRules> {
        let make = || {
            let mut ruleset = Ruleset::default().handle_access(AccessFs::from_all(self.abi()))?;
            if self.kernel.scopes_signals() {
                ruleset = ruleset.scope(Scope::from_all(self.abi()))?;
            }
            let [reading, writing] = self.rights();
            let socket = self.kernel.guards_unix_sockets().then_some(&self.socket);
            ruleset
                .create()?
                .add_rules(path_beneath_rules(&self.read, reading))?
                .add_rules(path_beneath_rules(&self.write, writing))?
                .add_rules(path_beneath_rules(["/dev/null"], writing))?
                .add_rules(path_beneath_rules(socket, BitFlags::from(AccessFs::ResolveUnix)))
        };
        (self.kernel.landlock > 0).then(make).transpose().map(FileRules).map_err(io::Error::other)
    }

    /// Adds the paths that exist only in the view, or name the mod's own process, and enforces the rules.
    fn restrict_files(&self, rules: RulesetCreated) -> Result<(), RulesetError> {
        let [reading, writing] = self.rights();
        let own_processes = if self.view.is_some() { "/proc" } else { "/proc/self" };
        rules
            .add_rules(path_beneath_rules([own_processes], reading))?
            .add_rules(path_beneath_rules(self.view.iter().flat_map(View::own_writable), writing))?
            .restrict_self()
            .map(drop)
    }
}
