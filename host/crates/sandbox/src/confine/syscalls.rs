//! The seccomp filters, which refuse the system calls that would get round confinement, or pass them to the broker.

use std::{
    io,
    os::fd::{FromRawFd, OwnedFd, RawFd},
};

use nix::{
    errno::Errno,
    libc,
    libc::{c_int, c_long, sock_filter},
};

use super::{
    Confinement, bpf,
    bpf::{
        Cases,
        Test::{Eq, Ge, Lt, MaskedEq, Ne},
    },
    broker,
};

// Newer calls have one number on every architecture, and not yet a name in `libc` on all.
const SYS_SETXATTRAT: c_long = 463;
const SYS_GETXATTRAT: c_long = 464;
const SYS_LISTXATTRAT: c_long = 465;
const SYS_REMOVEXATTRAT: c_long = 466;
const SYS_STATMOUNT: c_long = 457;
const SYS_LISTMOUNT: c_long = 458;
const SYS_OPEN_TREE_ATTR: c_long = 467;
const SYS_FILE_SETATTR: c_long = 469;
const F_SETOWN_EX: c_int = 15;
const IOPRIO_WHO_PROCESS: c_int = 1;
const SOCKET_TYPE_MASK: c_int = 0xF;

const NEVER: &[c_long] = &[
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
    libc::SYS_shmget,
    libc::SYS_msgget,
    libc::SYS_semget,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_msgctl,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_semctl,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
    // In a user namespace of its own, a mod could give a file another path, and the broker judges files by their paths.
    libc::SYS_mount,
    libc::SYS_move_mount,
    libc::SYS_open_tree,
    SYS_OPEN_TREE_ATTR,
    libc::SYS_pivot_root,
    libc::SYS_chroot,
    libc::SYS_umount2,
    libc::SYS_fsopen,
    // The machine's mounts are still there, below the mod's root.
    SYS_STATMOUNT,
    SYS_LISTMOUNT,
    // Watching and changing files that are not open.
    libc::SYS_fanotify_init,
    SYS_FILE_SETATTR,
    libc::SYS_syslog,
];
/// `ioctl` requests that change a file through a descriptor that is open only for reading.
const FILE_CHANGING_REQUESTS: [u32; 6] = [
    0x4008_6602, // FS_IOC_SETFLAGS
    0x4008_7602, // FS_IOC_SETVERSION
    0x4008_6604, // EXT4_IOC_SETVERSION
    0x401C_5820, // FS_IOC_FSSETXATTR
    0x4080_6685, // FS_IOC_ENABLE_VERITY
    0x800C_6613, // FS_IOC_SET_ENCRYPTION_POLICY
];
/// `ioctl` requests that name the process that gets a socket's signals.
const OWNER_REQUESTS: [u32; 2] = [
    0x8901, // FIOSETOWN
    0x8902, // SIOCSPGRP
];
/// Each call with the position of its flags. The mode is the next argument.
const OPENS: &[(c_long, u8)] = &[
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 1),
    (libc::SYS_openat, 2),
];
/// Each call with the position of the new file's mode.
const CREATIONS: &[(c_long, u8)] = &[
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_creat, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mknod, 1),
    (libc::SYS_mknodat, 2),
];
/// Landlock lets these read any file's extended attributes.
const ATTRIBUTE_READS: [c_long; 6] = [
    libc::SYS_getxattr,
    libc::SYS_lgetxattr,
    SYS_GETXATTRAT,
    libc::SYS_listxattr,
    libc::SYS_llistxattr,
    SYS_LISTXATTRAT,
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

/// Each call with the position of its user argument. The group is the next argument.
const OWNER_CHANGES: &[(c_long, u8)] = &[
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chown, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lchown, 1),
    (libc::SYS_fchown, 1),
    (libc::SYS_fchownat, 2),
];

/// Returns the descriptor on which the broker gets its calls.
///
/// `None` under an outer filter that already has a listener: those calls then fail.
pub(super) fn install_filters(confinement: &Confinement) -> io::Result<Option<OwnedFd>> {
    let kernel = confinement.kernel;
    let guards_signals = kernel.namespaces || kernel.scopes_signals();

    let mut refused = always(NEVER);
    refused.extend(limits_on_others());
    refused.extend(changes_of_owner());
    refused.extend(opens_that_do_more());
    refused.extend(sockets(confinement));
    let owner_requests = OWNER_REQUESTS.iter().filter(|_| !kernel.namespaces);
    let requests = FILE_CHANGING_REQUESTS.iter().chain(owner_requests);
    refused.insert(libc::SYS_ioctl, requests.map(|request| vec![(1, Eq, request.cast_signed())]).collect());
    if !kernel.namespaces {
        refused.insert(libc::SYS_fcntl, vec![vec![(1, Eq, F_SETOWN_EX)]]);
    }

    // Even to the same owner, `chown` clears a set-user-id bit, so it succeeds and does nothing.
    let mut ignored = always(&Vec::from_iter(OWNER_CHANGES.iter().map(|(call, _)| *call)));
    // The broker could not inspect a process that is not dumpable.
    ignored.insert(libc::SYS_prctl, vec![vec![(0, Eq, libc::PR_SET_DUMPABLE)]]);

    // Copying tools carry on when a file system "has no attributes".
    let mut unsupported = always(&ATTRIBUTE_CHANGES);
    unsupported.extend(always(if kernel.namespaces { &[] } else { &ATTRIBUTE_READS }));

    // seccomp cannot read what these name. Programs fall back on the older calls.
    let mut absent = always(&[libc::SYS_openat2, libc::SYS_clone3]);
    absent.extend(always(if guards_signals { &[] } else { &[libc::SYS_pidfd_send_signal] }));

    let filters = [
        (refused, libc::SECCOMP_RET_ERRNO | libc::EPERM.cast_unsigned()),
        (ignored, libc::SECCOMP_RET_ERRNO),
        (unsupported, libc::SECCOMP_RET_ERRNO | libc::ENOTSUP.cast_unsigned()),
        (absent, libc::SECCOMP_RET_ERRNO | libc::ENOSYS.cast_unsigned()),
        (brokered(confinement, guards_signals), libc::SECCOMP_RET_USER_NOTIF),
    ];
    let program = bpf::compile(&filters);
    match install(&program, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER) {
        // SAFETY: with this flag the call returns a new descriptor, which nothing else owns.
        Ok(listener) => Ok(Some(unsafe { OwnedFd::from_raw_fd(listener as RawFd) })),
        Err(_) => install(&program, 0).map(|_| None),
    }
}

/// The calls that the kernel cannot judge by itself here.
fn brokered(
    Confinement { kernel, network, named_by_operator, .. }: &Confinement,
    guards_signals: bool,
) -> Cases {
    let mut cases = always(broker::MODE_CHANGES);
    if !kernel.namespaces {
        cases.extend(always(broker::TIME_CHANGES));
        cases.extend(always(broker::WATCHES));
        cases.insert(libc::SYS_fcntl, vec![vec![(1, Eq, libc::F_SETOWN)]]);
    }
    if !kernel.guards_truncation() {
        cases.extend(always(&[libc::SYS_truncate]));
    }
    if kernel.refuses_moves() {
        cases.extend(always(broker::MOVES));
    }
    if !guards_signals {
        let own = std::process::id().cast_signed();
        cases.extend(broker::SIGNALS.iter().map(|&call| (call, vec![vec![(0, Ne, own)]])));
    }
    let mut families = vec![libc::AF_INET, libc::AF_INET6];
    if !network.is_closed() || !kernel.guards_unix_sockets() {
        families.push(libc::AF_UNIX);
        cases.extend(always(&[libc::SYS_connect, libc::SYS_listen]));
    }
    cases.insert(libc::SYS_socket, families.into_iter().map(|family| vec![(0, Eq, family)]).collect());
    if !network.is_closed() {
        let on_udp = broker::descriptor_ranges().map(|range| vec![(0, Ge, range.start), (0, Lt, range.end)]);
        let receives =
            broker::RECEIVES.iter().filter(|_| network.has_names() || named_by_operator.has_names());
        cases.extend(broker::SENDS.iter().chain(receives).map(|&call| (call, on_udp.to_vec())));
    }
    cases
}

/// Opens that truncate or control a file without opening it for writing, and new files that are set-user-id.
fn opens_that_do_more() -> Cases {
    let has = |position, mask: c_int, value| (position, MaskedEq(mask), value);
    let set_id_bits = [libc::S_ISUID, libc::S_ISGID].map(u32::cast_signed);
    let opens = OPENS.iter().map(|&(call, flags)| {
        let mut cases = vec![
            vec![has(flags, libc::O_ACCMODE | libc::O_TRUNC, libc::O_RDONLY | libc::O_TRUNC)],
            vec![has(flags, libc::O_ACCMODE, libc::O_ACCMODE)],
        ];
        for creates in [libc::O_CREAT, libc::O_TMPFILE] {
            cases.extend(set_id_bits.map(|bit| vec![has(flags, creates, creates), has(flags + 1, bit, bit)]));
        }
        (call, cases)
    });
    let creations = CREATIONS
        .iter()
        .map(|&(call, mode)| (call, set_id_bits.map(|bit| vec![has(mode, bit, bit)]).to_vec()));
    opens.chain(creations).collect()
}

fn always(calls: &[c_long]) -> Cases {
    calls.iter().map(|&call| (call, Vec::new())).collect()
}

fn changes_of_owner() -> Cases {
    let another = |position, own: u32| vec![(position, Ne, -1), (position, Ne, own.cast_signed())];
    let user = nix::unistd::geteuid().as_raw();
    let group = nix::unistd::getegid().as_raw();
    OWNER_CHANGES
        .iter()
        .map(|&(call, position)| (call, vec![another(position, user), another(position + 1, group)]))
        .collect()
}

fn limits_on_others() -> Cases {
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

/// Sockets and options by which a mod could send to an address that the broker has not seen.
fn sockets(Confinement { network, kernel, .. }: &Confinement) -> Cases {
    let families = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6];
    let other_family: Vec<_> = families.iter().map(|&family| (0, Ne, family)).collect();
    let mut refused = if network.is_closed() {
        vec![other_family]
    } else {
        // Resolvers ask the routing socket which addresses this machine has.
        let other_than = |condition| [&other_family[..], &[condition]].concat();
        vec![other_than((0, Ne, libc::AF_NETLINK)), other_than((2, Ne, libc::NETLINK_ROUTE))]
    };
    let mut refused_pairs = vec![vec![(0, Ne, libc::AF_UNIX)]];
    if !kernel.guards_unix_sockets() {
        // The kernel takes a raw Unix socket for a datagram one.
        let datagrams = [libc::SOCK_DGRAM, libc::SOCK_RAW]
            .map(|kind| vec![(0, Eq, libc::AF_UNIX), (1, MaskedEq(SOCKET_TYPE_MASK), kind)]);
        refused.extend(datagrams.clone());
        refused_pairs.extend(datagrams);
    }
    let mut cases = Cases::from([(libc::SYS_socket, refused), (libc::SYS_socketpair, refused_pairs)]);
    if !network.is_closed() {
        let fast_open = |position| vec![vec![(position, MaskedEq(libc::MSG_FASTOPEN), libc::MSG_FASTOPEN)]];
        // Source routes, and batches of datagrams, which the broker would send as one.
        let options = [
            (libc::IPPROTO_IP, libc::IP_OPTIONS),
            (libc::IPPROTO_IPV6, libc::IPV6_RTHDR),
            (libc::IPPROTO_IPV6, libc::IPV6_2292PKTOPTIONS),
            (libc::IPPROTO_UDP, libc::UDP_SEGMENT),
        ];
        cases.extend([
            (libc::SYS_sendto, fast_open(3)),
            (libc::SYS_sendmsg, fast_open(2)),
            (libc::SYS_sendmmsg, fast_open(3)),
            (libc::SYS_setsockopt, options.map(|(level, name)| vec![(1, Eq, level), (2, Eq, name)]).to_vec()),
        ]);
    }
    cases
}

fn install(program: &[sock_filter], flags: libc::c_ulong) -> io::Result<c_long> {
    let len = program.len().try_into().map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    // SAFETY: the kernel only copies the `len` steps.
    Ok(Errno::result(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    })?)
}
