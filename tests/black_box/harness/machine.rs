//! Older kernels and stricter machines, as a host on this one can be made to see them.

use std::{env, os::unix::process::CommandExt, process::Command, thread};

use nix::libc;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::{Host, Running};

const IS_INSIDE: &str = "TEST_IS_IN_OWN_NAMESPACES";

#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// The newest Landlock ABI that the host may use.
    pub landlock: u32,
    /// If not, the host runs under the refusals of Docker's default profile.
    pub allows_namespaces: bool,
}

impl Machine {
    pub const THIS: Self = Self { landlock: u32::MAX, allows_namespaces: true };
    pub const DOCKER: Self = Self { allows_namespaces: false, ..Self::THIS };

    /// Runs the test with each combination of mechanisms. On a real older kernel, those are fewer.
    pub fn each(test: impl Fn(Host)) {
        let older = [(1, true), (1, false), (4, false), (0, has_namespaces())];
        let older = older
            .into_iter()
            .filter(|machine| *machine != (0, false) && env::var_os("TEST_IN_GUEST").is_none());
        let older = older.map(|(landlock, allows_namespaces)| Self { landlock, allows_namespaces });
        for machine in [Self::THIS, Self::DOCKER].into_iter().chain(older) {
            eprintln!("on {machine:?}");
            test(machine.start(Host::new()));
        }
    }

    pub fn start(self, mut host: Host) -> Host {
        host.set_env("MODHOST_TEST_LANDLOCK_ABI", &self.landlock.to_string());
        let mut serve = host.command("modhost");
        serve.arg("--root").arg(&host.root).args(["serve", "--listen", "127.0.0.1:0"]);
        if !self.allows_namespaces {
            let filter = docker_profile();
            let apply =
                move || seccompiler::apply_filter(&filter).map_err(|_| std::io::ErrorKind::Other.into());
            // SAFETY: applying a filter that is already built makes two system calls, and allocates nothing.
            unsafe { serve.pre_exec(apply) };
        }
        host.adopt(Running::spawn(&mut serve));
        host
    }
}

impl Host {
    /// Whether its mods have namespaces, by its own account.
    pub fn hides_paths(&self, id: &str) -> bool {
        self.status(id)["sandbox"]["unenforced"][0].is_null()
    }
}

pub fn has_namespaces() -> bool {
    let try_them = ["--map-root-user", "--pid", "--fork", "--mount-proc", "true"];
    Command::new("unshare").args(try_them).output().is_ok_and(|output| output.status.success())
}

/// Runs the calling test again as root of new user, mount and network namespaces, after the shell commands of `set_up`.
///
/// Returns true in that run. There the test may mount over `/etc` and serve any port, with no effect on this machine.
pub fn in_own_namespaces(set_up: &str) -> bool {
    if env::var_os(IS_INSIDE).is_some() {
        return true;
    }
    super::binary("modhost");
    let test = thread::current().name().unwrap().to_owned();
    let script = format!("set -e; PATH=$PATH:/usr/sbin; ip link set lo up; {set_up}; exec \"$@\"");
    let mut again = Command::new("unshare");
    again
        .args(["--map-root-user", "--mount", "--net", "sh", "-c", &script, "sh"])
        .arg(env::current_exe().unwrap());
    again
        .args(["--exact", &test, "--include-ignored"])
        .env(IS_INSIDE, "1")
        .env("TEST_BINARIES_ARE_BUILT", "1");
    let output = again.output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(said.contains("1 passed"), "{said}");
    false
}

fn docker_profile() -> BpfProgram {
    let flag = libc::CLONE_NEWUSER as u64;
    let is_set =
        SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(flag), flag).unwrap();
    let mut refused = vec![(libc::SYS_clone, vec![SeccompRule::new(vec![is_set]).unwrap()])];
    refused
        .extend([libc::SYS_unshare, libc::SYS_mount, libc::SYS_pidfd_getfd].map(|call| (call, Vec::new())));
    let action = SeccompAction::Errno(libc::EPERM as u32);
    let architecture = env::consts::ARCH.try_into().unwrap();
    SeccompFilter::new(refused.into_iter().collect(), SeccompAction::Allow, action, architecture)
        .unwrap()
        .try_into()
        .unwrap()
}
