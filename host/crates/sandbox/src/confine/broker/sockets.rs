//! `socket`, `connect` and `listen` for a mod.
//!
//! The broker makes each socket, and keeps a copy until it has connected it. Taking one from the mod would be
//! simpler, but Docker's default profile refuses that. A connected socket is the mod's alone, and costs nothing more.

use std::{
    collections::HashMap,
    fs, io,
    io::{BufRead, BufReader},
    net::SocketAddr,
    os::fd::{AsFd, RawFd},
    path::PathBuf,
};

use modhost_protocol::manifest::NetworkRule;
use nix::{errno::Errno, libc, poll::PollFlags};
use socket2::{Domain, Protocol, SockAddr, SockAddrStorage, Socket, Type};

use super::{
    Outcome, Refusal, Writable,
    call::{Answer, Caller, socket_inode},
    datagrams,
};
use crate::{
    confine::{Confinement, reach::Reach},
    denial::Denial,
    descriptors::path_to,
};

/// The most sockets that are not connected yet, and the most listeners, of one instance.
const MAX_SOCKETS: usize = 1024;
const TYPE_FLAGS: i32 = libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;

pub(super) struct Sockets {
    pub reach: Reach,
    is_closed: bool,
    is_open: bool,
    host_socket: PathBuf,
    /// By inode.
    held: HashMap<u64, Held>,
    /// The mod may connect to its own listeners.
    listeners: Vec<(SockAddr, Type, Descriptor)>,
}

struct Held {
    socket: Socket,
    kind: Kind,
    in_mod: Descriptor,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Unix,
    Tcp,
    Udp,
}

/// Where the mod has a socket.
#[derive(Clone, Copy)]
struct Descriptor {
    process: u32,
    number: RawFd,
    inode: u64,
}

impl Sockets {
    pub fn new(confinement: &Confinement) -> Self {
        let Confinement { network, named_by_operator, socket, .. } = confinement;
        Self {
            reach: Reach::new(network.clone(), named_by_operator.clone()),
            is_closed: network.is_closed(),
            is_open: network.is_open(),
            host_socket: socket.clone(),
            held: HashMap::new(),
            listeners: Vec::new(),
        }
    }

    pub fn get(&self, inode: u64) -> Option<&Socket> {
        self.held.get(&inode).map(|held| &held.socket)
    }

    /// The inode of the UDP socket that the call names, if it names one.
    pub fn udp(&self, caller: &Caller<'_>) -> Option<u64> {
        caller.socket_inode().filter(|inode| self.held.get(inode).is_some_and(|held| held.kind == Kind::Udp))
    }

    /// Whether a datagram to this address can reach only the mod itself. Sockets can share a port, so all on it count.
    pub fn receives_alone_at(&self, to: SocketAddr) -> bool {
        if !self.reach.is_this_machine(to.ip()) {
            return false;
        }
        let port = format!(":{:04X}", to.port());
        let rows = ["/proc/net/udp", "/proc/net/udp6"].into_iter().flat_map(socket_table);
        let on_port = Vec::from_iter(rows.filter(|row| row.local_address.ends_with(&port)));
        !on_port.is_empty() && on_port.iter().all(|row| self.held.contains_key(&row.inode))
    }

    pub fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    /// Closes the copies of sockets that the mod has closed, which frees their ports.
    pub fn sweep(&mut self) {
        self.held.retain(|_, held| held.in_mod.is_open());
    }

    pub fn create(&mut self, caller: &Caller<'_>) -> Outcome {
        let [domain, type_and_flags, protocol, ..] = caller.arguments().map(|argument| argument as i32);
        let socket_type = type_and_flags & !TYPE_FLAGS;
        let kind = match (domain, socket_type, protocol) {
            (libc::AF_UNIX, ..) => Kind::Unix,
            (libc::AF_INET, ..) if self.is_closed => {
                return Err(Refusal::Denied(Denial::Connect(NetworkRule::OPEN)));
            }
            // Libraries make such a socket only to learn whether the machine has IPv6, so it is not reported.
            _ if self.is_closed => return Err(Errno::EACCES.into()),
            (_, libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => Kind::Tcp,
            (_, libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => Kind::Udp,
            _ => return Err(Errno::EPROTONOSUPPORT.into()),
        };
        self.sweep();
        if self.held.len() >= MAX_SOCKETS {
            return Err(Errno::EMFILE.into());
        }
        let socket =
            Socket::new(Domain::from(domain), Type::from(socket_type), Some(Protocol::from(protocol)))?;
        socket.set_nonblocking(type_and_flags & libc::SOCK_NONBLOCK != 0)?;
        let at = (kind == Kind::Udp).then(|| datagrams::prepare(&socket, caller)).transpose()?;
        let process = caller.process()?;
        let inode = rustix::fs::fstat(&socket)?.st_ino;
        let number = caller.answer_with(socket.as_fd(), at, type_and_flags & libc::SOCK_CLOEXEC != 0)?;
        self.held.insert(inode, Held { socket, kind, in_mod: Descriptor { process, number, inode } });
        Ok(Answer::Sent)
    }

    pub fn connect(&mut self, caller: &Caller<'_>, writable: &Writable) -> Outcome {
        let [_, address, length, ..] = caller.arguments();
        let inode = self.hold(caller)?;
        let kind = self.held.get(&inode).ok_or(Errno::EISCONN)?.kind;
        let mut address = read_address(caller, address, length)?;
        let mut _socket_file = None;
        match kind {
            // This sends nothing, and resolvers do it to sort addresses. Each datagram is checked instead.
            Kind::Udp => {}
            Kind::Tcp => {
                let to = address.as_socket().ok_or(Errno::EAFNOSUPPORT)?;
                let verdict = self.reach.refreshed()?.check_connection(to);
                // A resolver falls back on TCP for a long answer. Allowing that would allow every name, so it is not suggested.
                if verdict.is_err() && self.reach.is_resolver(to) {
                    return Err(Errno::EACCES.into());
                }
                verdict.or_else(
                    |denial| if self.listens_at(to) { Ok(()) } else { Err(Refusal::Denied(denial)) },
                )?;
            }
            Kind::Unix => match unix_path(&address) {
                Some(path) => {
                    let file = caller.open(libc::AT_FDCWD, &path, true)?;
                    if fs::read_link(path_to(&file))? != self.host_socket {
                        writable.check(&file)?;
                    }
                    address = SockAddr::unix(path_to(&file))?;
                    _socket_file = Some(file);
                }
                None if self.has_abstract_listener(&address, inode) => {}
                None => return Err(Errno::EPERM.into()),
            },
        }
        let socket = self.get(inode).ok_or(Errno::EISCONN)?;
        let blocks = !socket.nonblocking()?;
        socket.set_nonblocking(true)?;
        let errno = socket.connect(&address).err().and_then(|error| error.raw_os_error());
        socket.set_nonblocking(!blocks)?;
        match errno {
            Some(libc::EINPROGRESS | libc::EALREADY) if blocks => {
                return Ok(Answer::Wait(Some((inode, PollFlags::POLLOUT))));
            }
            Some(libc::EAGAIN) if blocks => return Ok(Answer::Wait(None)),
            Some(libc::EINTR) => return Ok(Answer::Wait(None)),
            None | Some(libc::EINPROGRESS | libc::EALREADY | libc::EISCONN) if kind != Kind::Udp => {
                _ = self.held.remove(&inode)
            }
            _ => {}
        }
        Ok(errno.map_or(Answer::Value(0), Answer::Error))
    }

    pub fn listen(&mut self, caller: &Caller<'_>) -> Outcome {
        let [number, backlog, ..] = caller.arguments().map(|argument| argument as i32);
        let inode = self.hold(caller)?;
        // One that is not held listens already, as when a server's workers each repeat the call.
        let Some(Held { socket, kind, .. }) = self.held.get(&inode) else { return Ok(Answer::Value(0)) };
        if *kind == Kind::Tcp && !self.is_open {
            // A client from elsewhere would be a way round its list of hosts. The mod cannot undo this.
            socket.bind_device(Some(b"lo"))?;
        }
        socket.listen(backlog)?;
        let (address, socket_type) = (socket.local_addr()?, socket.r#type()?);
        let serves_ipv4_too = |own: &SocketAddr| {
            own.is_ipv6() && own.ip().is_unspecified() && socket.only_v6().is_ok_and(|only| !only)
        };
        let ipv4 = address
            .as_socket()
            .filter(serves_ipv4_too)
            .map(|own| SocketAddr::from(([0; 4], own.port())).into());
        let at = Descriptor { process: caller.process()?, number, inode };
        self.held.remove(&inode);
        self.listeners.retain(|(_, _, at)| at.is_open() || is_listening(at.inode));
        self.listeners.extend(ipv4.into_iter().chain([address]).map(|address| (address, socket_type, at)));
        self.listeners.truncate(MAX_SOCKETS);
        Ok(Answer::Value(0))
    }

    /// Returns the inode of the call's socket. If that is no longer held, as after the mod has moved it to another
    /// number or process, it is taken from the mod where that is allowed.
    fn hold(&mut self, caller: &Caller<'_>) -> io::Result<u64> {
        let inode = caller.socket_inode().ok_or(Errno::ENOTSOCK)?;
        if self.held.contains_key(&inode) || self.held.len() >= MAX_SOCKETS {
            return Ok(inode);
        }
        let Ok(socket) = caller.take_descriptor().map(Socket::from) else { return Ok(inode) };
        let kind = match (socket.domain()?, socket.r#type()?) {
            (Domain::UNIX, _) => Kind::Unix,
            (Domain::IPV4 | Domain::IPV6, Type::STREAM) => Kind::Tcp,
            (Domain::IPV4 | Domain::IPV6, Type::DGRAM) => Kind::Udp,
            _ => return Err(Errno::EPERM.into()),
        };
        let inode = rustix::fs::fstat(&socket)?.st_ino;
        let in_mod = Descriptor { process: caller.process()?, number: caller.arguments()[0] as RawFd, inode };
        self.held.insert(inode, Held { socket, kind, in_mod });
        Ok(inode)
    }

    /// A socket can be bound to any address, even another machine's, so the address itself is checked too.
    fn listens_at(&self, to: SocketAddr) -> bool {
        let address = to.ip().to_canonical();
        let serves = |own: SocketAddr| {
            let own_address = own.ip().to_canonical();
            let is_any = own_address.is_unspecified() && own_address.is_ipv4() == address.is_ipv4();
            own.port() == to.port() && (own_address == address || is_any)
        };
        self.reach.is_this_machine(address)
            && self
                .listeners
                .iter()
                .any(|(own, _, at)| own.as_socket().is_some_and(serves) && is_listening(at.inode))
    }

    /// The type must match too, since the kernel lets a socket of another type have the same name.
    fn has_abstract_listener(&self, address: &SockAddr, client: u64) -> bool {
        let wanted = self.get(client).and_then(|socket| socket.r#type().ok());
        self.listeners
            .iter()
            .any(|(own, socket_type, at)| own == address && Some(*socket_type) == wanted && at.is_open())
    }
}

/// An open socket may have stopped listening. The kernel lists listeners first, so the other lines are not read.
fn is_listening(inode: u64) -> bool {
    const LISTEN: &str = "0A";
    let listeners = |path| socket_table(path).take_while(|row| row.state == LISTEN);
    ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(listeners).any(|row| row.inode == inode)
}

struct Row {
    local_address: String,
    state: String,
    inode: u64,
}

/// Read line by line, since a busy machine's table is long.
fn socket_table(path: &str) -> impl Iterator<Item = Row> {
    let lines = fs::File::open(path)
        .into_iter()
        .flat_map(|table| BufReader::new(table).lines().map_while(Result::ok));
    lines.filter_map(|line| {
        let [_, local_address, _, state, _, _, _, _, _, inode, ..] =
            Vec::from_iter(line.split_whitespace())[..]
        else {
            return None;
        };
        Some(Row { local_address: local_address.into(), state: state.into(), inode: inode.parse().ok()? })
    })
}

impl Descriptor {
    fn is_open(self) -> bool {
        socket_inode(self.process, self.number) == Some(self.inode)
    }
}

pub(super) fn read_address(caller: &Caller<'_>, address: u64, length: u64) -> io::Result<SockAddr> {
    const CAPACITY: usize = size_of::<libc::sockaddr_storage>();
    let length = length as u32;
    if length as usize > CAPACITY {
        return Err(Errno::EINVAL.into());
    }
    let bytes = caller.read(address, length as usize)?;
    let mut storage = SockAddrStorage::zeroed();
    // SAFETY: the storage is `CAPACITY` initialised bytes, and any bytes are a valid address of some family.
    unsafe {
        storage.view_as::<[u8; CAPACITY]>()[..bytes.len()].copy_from_slice(&bytes);
        Ok(SockAddr::new(storage, length))
    }
}

/// `None` for an abstract address. The path ends at its first NUL or with the address, as it does for the kernel.
fn unix_path(address: &SockAddr) -> Option<PathBuf> {
    use std::os::unix::ffi::OsStringExt;

    let length = address.len() as usize;
    let mut storage = address.clone().as_storage();
    // SAFETY: the storage is initialised, and at least as large as this struct of plain integers.
    let unix = unsafe { storage.view_as::<libc::sockaddr_un>() };
    let name = unix.sun_path.iter().take(length.saturating_sub(size_of::<libc::sa_family_t>()));
    let bytes: Vec<u8> = name.map(|byte| byte.to_ne_bytes()[0]).take_while(|&byte| byte != 0).collect();
    (address.is_unix() && !bytes.is_empty()).then(|| std::ffi::OsString::from_vec(bytes).into())
}
