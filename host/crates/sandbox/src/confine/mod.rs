//! Confinement without root or containers: Landlock for files, ports and signals, seccomp for what it misses.

mod grants;
mod kernel;
mod mode_broker;
mod syscalls;

use std::{
    io,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
};

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, NetPort, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use nix::{errno::Errno, libc, sys::prctl};
use serde::{Deserialize, Serialize};

use self::mode_broker::PendingBroker;
pub use self::{
    grants::{Needs, is_always_readable, reaches_into},
    kernel::Kernel,
    mode_broker::ModeBroker,
};

/// The newest Landlock ABI that has been tested. An older kernel enforces the part that it knows.
const LANDLOCK: ABI = ABI::V10;
const DNS_PORT: u16 = 53;

/// All that one instance may reach. Paths are real ones, with no link in them.
#[derive(Debug, Serialize, Deserialize)]
pub struct Confinement {
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
    /// Devices that the mod may write to, but not change in any other way.
    devices: Vec<PathBuf>,
    socket: PathBuf,
    network: Network,
    kernel: Kernel,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Network {
    None,
    Ports(Vec<u16>),
    Any,
}

/// Built in the warden, and entered by its child just before `exec`.
pub(super) struct Restrictions {
    ruleset: RulesetCreated,
    network: Network,
    kernel: Kernel,
    to_broker: UnixStream,
}

pub(super) fn prepare(confinement: &Confinement) -> io::Result<(Restrictions, PendingBroker)> {
    let (to_broker, from_child) = UnixStream::pair()?;
    let broker = PendingBroker::new(from_child, confinement);
    let ruleset = ruleset(confinement).map_err(io::Error::other)?;
    Ok((
        Restrictions { ruleset, network: confinement.network.clone(), kernel: confinement.kernel, to_broker },
        broker,
    ))
}

impl Restrictions {
    pub fn enter(self) -> io::Result<()> {
        prctl::set_no_new_privs()?;
        // This rule is added in the child, since only there does `/proc/self` name the mod's process.
        let own = self.ruleset.add_rules(path_beneath_rules(["/proc/self"], AccessFs::from_read(LANDLOCK)));
        own.and_then(RulesetCreated::restrict_self).map_err(io::Error::other)?;
        drop_capabilities()?;
        if self.kernel.seccomp {
            syscalls::refuse_escapes(&self.network)?;
            // Where files are not confined at all, guarding their modes would gain nothing.
            if self.kernel.landlock > 0 {
                mode_broker::hand_over(syscalls::divert_mode_changes()?, &self.to_broker)?;
            }
        }
        Ok(())
    }
}

fn ruleset(confinement: &Confinement) -> Result<RulesetCreated, RulesetError> {
    let Confinement { read, write, devices, socket, network, .. } = confinement;
    let mut ruleset =
        Ruleset::default().handle_access(AccessFs::from_all(LANDLOCK))?.scope(Scope::from_all(LANDLOCK))?;
    if *network != Network::Any {
        ruleset = ruleset.handle_access(AccessNet::from_all(LANDLOCK))?;
    }
    let writing = AccessFs::from_all(LANDLOCK) & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    let mut ruleset = ruleset
        .create()?
        .add_rules(path_beneath_rules(read, AccessFs::from_read(LANDLOCK) & !AccessFs::ResolveUnix))?
        .add_rules(path_beneath_rules(write.iter().chain(devices), writing))?
        .add_rules(path_beneath_rules([Path::new(socket)], BitFlags::from(AccessFs::ResolveUnix)))?;
    if let Network::Ports(ports) = network {
        for &port in ports {
            ruleset = ruleset.add_rule(NetPort::new(port, AccessNet::ConnectTcp))?;
        }
        // Allow DNS too, since a port is of little use without it. Port 0 is the local one that the kernel picks.
        ruleset = ruleset.add_rule(NetPort::new(DNS_PORT, AccessNet::ConnectSendUdp))?;
        ruleset = ruleset.add_rule(NetPort::new(0, AccessNet::BindUdp))?;
    }
    Ok(ruleset)
}

/// Matters when the host runs as root. With `no_new_privs` set, `exec` does not restore the capabilities.
fn drop_capabilities() -> io::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    let mut header = [VERSION_3, 0];
    let sets = [0_u32; 6];
    // SAFETY: the arrays have the layout of a version 3 header and of its two empty sets, and outlive the call.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), sets.as_ptr()) })?;
    Ok(())
}
