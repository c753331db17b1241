//! UDP for a mod.
//!
//! A UDP socket can send to any address in a call that seccomp cannot inspect. So the mod's socket is shut down for
//! writing, which nothing undoes, and the broker sends each datagram from a second socket on the same port. Answers go
//! straight to the mod's socket.
//!
//! The socket gets a number from a reserved range, and only calls on that range come to the broker. That is not what
//! makes it safe: a copy under another number cannot send at all.

use std::{
    io,
    mem::MaybeUninit,
    net::{Shutdown, SocketAddr},
    ops::Range,
    os::fd::{AsFd, RawFd},
    path::Path,
};

use nix::{
    errno::Errno,
    libc,
    libc::c_long,
    poll::{PollFd, PollFlags, PollTimeout, poll},
};
use socket2::{SockAddr, Socket, Type};

use super::{
    Outcome, Refusal,
    call::{Answer, Caller},
    sockets::{Sockets, read_address},
};
use crate::process::descriptor_limit;

pub const SENDS: &[c_long] =
    &[libc::SYS_write, libc::SYS_writev, libc::SYS_sendto, libc::SYS_sendmsg, libc::SYS_sendmmsg];
pub const RECEIVES: &[c_long] = &[libc::SYS_read, libc::SYS_recvfrom, libc::SYS_recvmsg];

const MAX_DATAGRAM: usize = u16::MAX as usize;
const MAX_PARTS: u64 = libc::UIO_MAXIOV as u64;
/// `sendmmsg` may send fewer than it was given.
const MAX_MESSAGES: u64 = 64;
/// DNS answers over UDP are shorter.
const INSPECTED_BYTES: usize = 4096;

/// The first range is one that `select` can watch. The second is for when a busy mod has filled that.
pub fn descriptor_ranges() -> [Range<RawFd>; 2] {
    let limit = descriptor_limit().min(65_536) as RawFd;
    let below_select_limit = limit.min(libc::FD_SETSIZE as RawFd);
    [below_select_limit - 32..below_select_limit, limit - (limit / 16).min(1024)..limit]
}

/// Takes away a new socket's power to send, and returns the number that it is to have.
pub(super) fn prepare(socket: &Socket, caller: &Caller<'_>) -> io::Result<RawFd> {
    // On a socket that is not connected, this takes effect and reports an error all the same.
    socket
        .shutdown(Shutdown::Write)
        .or_else(|error| if error.kind() == io::ErrorKind::NotConnected { Ok(()) } else { Err(error) })?;
    // From the top, since the mod's other threads take the lowest free number.
    let mut numbers = descriptor_ranges().into_iter().flat_map(Iterator::rev);
    let is_free = |number: &RawFd| !Path::new(&format!("/proc/{}/fd/{number}", caller.thread())).is_symlink();
    Ok(numbers.find(is_free).ok_or(Errno::EMFILE)?)
}

pub(super) fn send(sockets: &mut Sockets, caller: &Caller<'_>) -> Outcome {
    let Some(inode) = sockets.udp(caller) else { return Ok(Answer::Continue) };
    sockets.reach.refreshed()?;
    let socket = sockets.get(inode).ok_or(Errno::EBADF)?;
    let [_, data, count, _, address, address_length] = caller.arguments();
    let send = |address: u64, length: u64, parts: &[[u64; 2]]| {
        let to = if address == 0 {
            socket.peer_addr().map_err(|_| Errno::EDESTADDRREQ)?
        } else {
            read_address(caller, address, length)?
        };
        send_checked(socket, sockets, &to, &gather(caller, parts)?)
    };
    let send_message = |header: u64| {
        let [address, address_length, parts, count] = caller.read_words(header)?;
        send(address, address_length, &read_parts(caller, parts, count)?)
    };
    let sent = match caller.number() {
        libc::SYS_write => send(0, 0, &[[data, count]])?,
        libc::SYS_writev => send(0, 0, &read_parts(caller, data, count)?)?,
        libc::SYS_sendto => send(address, address_length, &[[data, count]])?,
        libc::SYS_sendmsg => send_message(data)?,
        _ => {
            let count = u64::from(count as u32).min(MAX_MESSAGES);
            for index in 0..count {
                let header = data.wrapping_add(index * size_of::<libc::mmsghdr>() as u64);
                let length = match send_message(header) {
                    Ok(length) => length as u32,
                    Err(_) if index > 0 => return Ok(Answer::Value(index.cast_signed())),
                    Err(refusal) => return Err(refusal),
                };
                caller.write(header.wrapping_add(size_of::<libc::msghdr>() as u64), &length.to_ne_bytes())?;
            }
            count as usize
        }
    };
    Ok(Answer::Value(sent as i64))
}

/// Reads a datagram before the mod does, in case it is an answer of the resolver's.
pub(super) fn inspect_next(sockets: &mut Sockets, caller: &Caller<'_>) -> Outcome {
    let Some(inode) = sockets.udp(caller) else { return Ok(Answer::Continue) };
    let socket = sockets.get(inode).ok_or(Errno::EBADF)?;
    let flags = match caller.number() {
        libc::SYS_recvfrom => caller.arguments()[3] as i32,
        libc::SYS_recvmsg => caller.arguments()[2] as i32,
        _ => 0,
    };
    if flags & libc::MSG_ERRQUEUE != 0 {
        return Ok(Answer::Continue);
    }
    let mut buffer = [MaybeUninit::new(0); INSPECTED_BYTES];
    match socket.recv_from_with_flags(&mut buffer, libc::MSG_PEEK | libc::MSG_DONTWAIT) {
        Ok((length, from)) => {
            // SAFETY: every byte was initialised above.
            let datagram = unsafe { buffer[..length].assume_init_ref() };
            if let Some(from) = from.as_socket() {
                sockets.reach.refreshed()?.note_datagram(from, datagram);
            }
            Ok(Answer::Continue)
        }
        Err(error) => {
            let is_late = socket.read_timeout()?.is_some_and(|limit| caller.received_at.elapsed() >= limit);
            let blocks = flags & libc::MSG_DONTWAIT == 0 && !socket.nonblocking()? && !is_late;
            if !blocks || error.kind() != io::ErrorKind::WouldBlock {
                return Err(error.into());
            }
            // A socket that is shut down or has an error is always ready, so the broker cannot wait for it.
            let is_broken =
                poll(&mut [PollFd::new(socket.as_fd(), PollFlags::empty())], PollTimeout::ZERO)? > 0;
            Ok(if is_broken { Answer::Continue } else { Answer::Wait(Some((inode, PollFlags::POLLIN))) })
        }
    }
}

fn send_checked(
    socket: &Socket,
    sockets: &Sockets,
    to: &SockAddr,
    datagram: &[u8],
) -> Result<usize, Refusal> {
    let to = to.as_socket().ok_or(Errno::EAFNOSUPPORT)?;
    if let Err(denial) = sockets.reach.check_datagram(to, datagram)
        && !sockets.receives_alone_at(to)
    {
        return Err(denial.map_or(Errno::EACCES.into(), Refusal::Denied));
    }
    if socket.local_addr()?.as_socket().is_some_and(|own| own.port() == 0) {
        socket.bind(&socket.local_addr()?)?;
    }
    let own = socket.local_addr()?;
    let sender = Socket::new(own.domain(), Type::DGRAM.nonblocking(), None)?;
    sender.set_reuse_address(true)?;
    if own.is_ipv6() {
        sender.set_only_v6(socket.only_v6()?)?;
    }
    // The port is shared only for this moment, so that nobody else can bind it.
    let was_shared = socket.reuse_address()?;
    socket.set_reuse_address(true)?;
    let bound = sender.bind(&own);
    socket.set_reuse_address(was_shared)?;
    bound?;
    // Connected to another port, the sender cannot receive the answer in the place of the mod's socket.
    let mut elsewhere: SocketAddr = to;
    elsewhere.set_port(if to.port() == 1 { 2 } else { 1 });
    sender.connect(&elsewhere.into())?;
    Ok(sender.send_to(datagram, &to.into())?)
}

/// Reads an array of `iovec`: an address and a length each.
fn read_parts(caller: &Caller<'_>, address: u64, count: u64) -> io::Result<Vec<[u64; 2]>> {
    if count > MAX_PARTS {
        return Err(Errno::EMSGSIZE.into());
    }
    (0..count)
        .map(|index| caller.read_words(address.wrapping_add(index * size_of::<libc::iovec>() as u64)))
        .collect()
}

fn gather(caller: &Caller<'_>, parts: &[[u64; 2]]) -> io::Result<Vec<u8>> {
    let mut datagram = Vec::new();
    for &[address, length] in parts {
        if length > (MAX_DATAGRAM - datagram.len()) as u64 {
            return Err(Errno::EMSGSIZE.into());
        }
        datagram.extend(caller.read(address, length as usize)?);
    }
    Ok(datagram)
}
