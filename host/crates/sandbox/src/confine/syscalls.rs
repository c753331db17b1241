//! The seccomp filters, which refuse the system calls that would bypass Landlock.

use std::{
    collections::BTreeMap,
    env, io,
    os::fd::{FromRawFd, OwnedFd, RawFd},
};

use nix::{
    errno::Errno,
    libc,
    libc::{c_int, c_long},
};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use super::Network;

// Newer calls have one number on every architecture, and not yet a name in `libc` on all.
pub(super) const SYS_FCHMODAT2: c_long = 452;
const SYS_SETXATTRAT: c_long = 463;
const SYS_REMOVEXATTRAT: c_long = 466;
const IOPRIO_WHO_PROCESS: c_int = 1;
const SOCKET_TYPE_MASK: u64 = 0xF;

const NEVER: [c_long; 20] = [
    // Reaching into another process.
    libc::SYS_ptrace,
    libc::SYS_process_vm_readv,
    libc::SYS_process_vm_writev,
    libc::SYS_pidfd_getfd,
    libc::SYS_perf_event_open,
    libc::SYS_setns,
    // An io_uring makes system calls that no filter sees.
    libc::SYS_io_uring_setup,
    libc::SYS_bpf,
    // What processes of one user share outside the file system.
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_msgctl,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_semctl,
    libc::SYS_mq_open,
];
/// An extended attribute can hold an ACL, which changes permissions as a mode does.
const ATTRIBUTE_CHANGES: [c_long; 8] = [
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    SYS_SETXATTRAT,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
    SYS_REMOVEXATTRAT,
];
const MODE_CHANGES: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    SYS_FCHMODAT2,
];

/// Each call with the position of its user argument. The group is the next argument.
const OWNER_CHANGES: &[(c_long, u8)] = &[
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chown, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lchown, 1),
    (libc::SYS_fchown, 1),
    (libc::SYS_fchownat, 2),
];

/// An argument's position, and what it is compared with.
type Condition = (u8, SeccompCmpOp, c_int);
/// For each call, the cases in which it is matched; with none, it always is. A case is conditions that all hold.
type Cases = BTreeMap<c_long, Vec<Vec<Condition>>>;

pub(super) fn refuse_escapes(network: &Network) -> io::Result<()> {
    let mut refused = always(&NEVER);
    refused.extend(limits_on_others());
    refused.extend(sockets(network));
    refused.extend(changes_of_owner());
    // Even to the same owner, `chown` clears a set-user-id bit, so it succeeds and does nothing. Of two filters
    // that both answer a call, the later wins.
    install(
        &compile(
            always(&OWNER_CHANGES.iter().map(|(call, _)| *call).collect::<Vec<_>>()),
            SeccompAction::Errno(0),
        )?,
        0,
    )?;
    install(&compile(refused, SeccompAction::Errno(libc::EPERM as u32))?, 0)?;
    // Copying tools carry on when a file system "has no attributes".
    install(&compile(always(&ATTRIBUTE_CHANGES), SeccompAction::Errno(libc::ENOTSUP as u32))?, 0).map(drop)
}

/// Makes each change of a file's mode wait for the holder of the returned descriptor.
///
/// `None` under an outer filter that already has a listener: the changes then fail.
pub(super) fn divert_mode_changes() -> io::Result<Option<OwnedFd>> {
    // `seccompiler` has no name for this action, so another stands in for it.
    let mut program = compile(always(MODE_CHANGES), SeccompAction::Trace(0))?;
    let stand_ins =
        program.iter_mut().filter(|step| step.code == RETURN && step.k == libc::SECCOMP_RET_TRACE);
    stand_ins.for_each(|step| step.k = libc::SECCOMP_RET_USER_NOTIF);
    match install(&program, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER) {
        // SAFETY: with this flag the call returns a new descriptor, which nothing else owns.
        Ok(listener) => Ok(Some(unsafe { OwnedFd::from_raw_fd(listener as RawFd) })),
        Err(_) => install(&program, 0).map(|_| None),
    }
}

fn always(calls: &[c_long]) -> Cases {
    calls.iter().map(|&call| (call, Vec::new())).collect()
}

fn changes_of_owner() -> Cases {
    let another = |position, own: u32| {
        vec![(position, SeccompCmpOp::Ne, -1), (position, SeccompCmpOp::Ne, own.cast_signed())]
    };
    let user = nix::unistd::geteuid().as_raw();
    let group = nix::unistd::getegid().as_raw();
    OWNER_CHANGES
        .iter()
        .map(|&(call, position)| (call, vec![another(position, user), another(position + 1, group)]))
        .collect()
}

fn limits_on_others() -> Cases {
    use SeccompCmpOp::Ne;

    let own = std::process::id().cast_signed();
    let another = |position| vec![(position, Ne, 0), (position, Ne, own)];
    let by_pid = [
        libc::SYS_prlimit64,
        libc::SYS_sched_setaffinity,
        libc::SYS_sched_setattr,
        libc::SYS_sched_setparam,
        libc::SYS_sched_setscheduler,
        libc::SYS_migrate_pages,
        libc::SYS_move_pages,
    ];
    let by_kind =
        [(libc::SYS_setpriority, libc::PRIO_PROCESS as c_int), (libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS)];
    let by_kind = by_kind.map(|(call, one_process)| (call, vec![vec![(0, Ne, one_process)], another(1)]));
    by_pid.into_iter().map(|call| (call, vec![another(0)])).chain(by_kind).collect()
}

fn sockets(network: &Network) -> Cases {
    use SeccompCmpOp::{Eq, MaskedEq, Ne};

    let none_of =
        |position, values: &[c_int]| values.iter().map(|&value| (position, Ne, value)).collect::<Vec<_>>();
    if *network == Network::None {
        return Cases::from([(libc::SYS_socket, vec![none_of(0, &[libc::AF_UNIX])])]);
    }
    // Resolvers ask the routing socket which addresses this machine has.
    let mut refused = vec![
        none_of(0, &[libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK]),
        vec![(0, Eq, libc::AF_NETLINK), (2, Ne, libc::NETLINK_ROUTE)],
    ];
    if *network == Network::Any {
        return Cases::from([(libc::SYS_socket, refused)]);
    }
    // Landlock's ports bind plain TCP and UDP alone: not MPTCP or SCTP, a connection made by sending, or a
    // listener that never called `bind`.
    for family in [libc::AF_INET, libc::AF_INET6] {
        refused
            .push([vec![(0, Eq, family)], none_of(2, &[0, libc::IPPROTO_TCP, libc::IPPROTO_UDP])].concat());
        for kind in [libc::SOCK_RAW, libc::SOCK_RDM, libc::SOCK_SEQPACKET, libc::SOCK_DCCP] {
            refused.push(vec![(0, Eq, family), (1, MaskedEq(SOCKET_TYPE_MASK), kind)]);
        }
    }
    let fast_open =
        |position| vec![vec![(position, MaskedEq(libc::MSG_FASTOPEN as u64), libc::MSG_FASTOPEN)]];
    Cases::from([
        (libc::SYS_socket, refused),
        (libc::SYS_listen, Vec::new()),
        (libc::SYS_sendto, fast_open(3)),
        (libc::SYS_sendmsg, fast_open(2)),
        (libc::SYS_sendmmsg, fast_open(3)),
    ])
}

const RETURN: u16 = (libc::BPF_RET | libc::BPF_K) as u16;

fn compile(cases: Cases, action: SeccompAction) -> io::Result<BpfProgram> {
    let condition = |(position, test, value): Condition| {
        SeccompCondition::new(position, SeccompCmpArgLen::Dword, test, value.cast_unsigned().into())
    };
    let rule =
        |case: Vec<Condition>| SeccompRule::new(case.into_iter().map(condition).collect::<Result<_, _>>()?);
    let compiled = || -> Result<BpfProgram, BackendError> {
        let rules = cases
            .into_iter()
            .map(|(call, cases)| Ok((call, cases.into_iter().map(rule).collect::<Result<_, _>>()?)));
        let rules = rules.collect::<Result<_, BackendError>>()?;
        SeccompFilter::new(rules, SeccompAction::Allow, action, env::consts::ARCH.try_into()?)?.try_into()
    };
    Ok([&refuse_x32()[..], &compiled().map_err(io::Error::other)?].concat())
}

/// On x86-64, each call has a second number with this bit set, which a list of numbers would miss.
fn refuse_x32() -> [sock_filter; 3] {
    const X32_BIT: u32 = 0x4000_0000;
    [
        sock_filter { code: (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16, jt: 0, jf: 0, k: 0 },
        sock_filter { code: (libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K) as u16, jt: 0, jf: 1, k: X32_BIT },
        sock_filter { code: RETURN, jt: 0, jf: 0, k: libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32 },
    ]
}

fn install(program: &BpfProgram, flags: libc::c_ulong) -> io::Result<c_long> {
    let len = program.len().try_into().map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut().cast() };
    // SAFETY: both crates' `sock_filter` have the kernel's layout, and the kernel only copies the `len` steps.
    Ok(Errno::result(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    })?)
}
