//! Things that a confined mod may or may not be able to do. Each is aimed only at what the test names.

use std::{
    fs::{self, File, Permissions},
    io,
    net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket},
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        linux::net::SocketAddrExt,
        unix::{
            fs::{OpenOptionsExt, PermissionsExt},
            net::{SocketAddr, UnixDatagram, UnixListener, UnixStream},
        },
    },
    process::Command,
    ptr, thread,
    time::Instant,
};

use nix::{
    errno::Errno,
    libc,
    sys::{
        inotify::{AddWatchFlags, InitFlags, Inotify},
        signal::{Signal, kill},
        socket::{Backlog, Shutdown, SockaddrIn, bind, listen, setsockopt, shutdown, sockopt},
        stat::utimes,
        time::TimeVal,
    },
    unistd::Pid,
};
use serde_json::Value;

use crate::routes::text;

pub fn attempt(act: &str, on: &Value) -> io::Result<()> {
    let (path, number) =
        (text(on), on.as_i64().and_then(|number| i32::try_from(number).ok()).filter(|n| *n > 0));
    let number = || number.ok_or(io::ErrorKind::InvalidInput);
    let mode = Permissions::from_mode(0o640);
    match act {
        "read" => fs::read(path).map(drop),
        "list" => fs::read_dir(path).map(drop),
        "write" => fs::write(path, "written"),
        "remove" => fs::remove_file(path),
        "link" => fs::hard_link(path, crate::data_file("folder/linked"))
            .and_then(|()| fs::remove_file(crate::data_file("folder/linked"))),
        "chmod" => fs::set_permissions(path, mode),
        "fchmod" => File::open(path)?.set_permissions(mode),
        "chown" => std::os::unix::fs::chown(path, None, None),
        "run" => Command::new(path).output().map(drop),
        "stat" => fs::metadata(path).map(drop),
        "open" => File::options().read(true).write(true).open(path).map(drop),
        "truncate" => Ok(nix::unistd::truncate(path, 0)?),
        "open-truncating" => File::options().read(true).custom_flags(libc::O_TRUNC).open(path).map(drop),
        "touch" => Ok(utimes(path, &TimeVal::new(1, 0), &TimeVal::new(1, 0))?),
        "set-user-id" => File::options().write(true).create_new(true).mode(0o4755).open(path).map(drop),
        "move" => {
            let elsewhere = crate::data_file("folder/moved");
            fs::create_dir_all(crate::data_file("folder"))?;
            fs::rename(path, &elsewhere).and_then(|()| fs::rename(&elsewhere, path))
        }
        "fill" => fs::write(path, vec![1; 1 << 20]),
        "multiply" => (0..number()?).try_for_each(|_| Command::new("sleep").arg("60").spawn().map(drop)),
        "spin" => (0..number()?).try_for_each(|_| thread::Builder::new().spawn(spin).map(drop)),
        "connect" => TcpStream::connect(path).map(drop),
        "meet" => meet(path),
        "send-to-itself" => {
            let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
            UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?.send_to(b"hello", socket.local_addr()?)?;
            socket.recv(&mut [0; 5]).map(drop)
        }
        "watch" => {
            Ok(Inotify::init(InitFlags::IN_CLOEXEC)?.add_watch(path, AddWatchFlags::IN_CREATE).map(drop)?)
        }
        "connect-past-own-listener" => connect_past_own_listener(path),
        "echo" | "echo-connected" | "send-by-copy" => echo(act, path),
        "datagram" => UnixDatagram::unbound()?.send_to(b"hello", path).map(drop),
        // SAFETY: the call takes no pointer. No signal follows, since the socket is closed at once.
        "own-signals" => Ok(Errno::result(unsafe {
            libc::fcntl(socket(libc::AF_UNIX, 0)?.as_raw_fd(), libc::F_SETOWN, number()?)
        })
        .map(drop)?),
        "socket" => socket(libc::AF_INET, 0).or_else(|_| socket(libc::AF_INET6, 0)).map(drop),
        "mptcp" => socket(libc::AF_INET, libc::IPPROTO_MPTCP).map(drop),
        "unix" => UnixStream::connect(path).map(drop),
        "abstract" => UnixStream::connect_addr(&SocketAddr::from_abstract_name(path)?).map(drop),
        "signal" => Ok(kill(Pid::from_raw(number()?), Signal::SIGWINCH)?),
        // Each of these, if it is allowed, changes nothing.
        "limit" => {
            let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
            // SAFETY: the call writes one `rlimit`, which outlives it.
            Ok(Errno::result(unsafe {
                libc::prlimit(number()?, libc::RLIMIT_NOFILE, ptr::null(), &raw mut limit)
            })
            .map(drop)?)
        }
        // SAFETY: the call takes no pointer.
        "renice" => Ok(Errno::result(unsafe {
            libc::setpriority(libc::PRIO_PROCESS, number()? as u32, libc::getpriority(libc::PRIO_PROCESS, 0))
        })
        .map(drop)?),
        "trace" => File::open(format!("/proc/{}/mem", number()?)).map(drop),
        _ => Err(io::ErrorKind::Unsupported.into()),
    }
}

fn spin() {
    let began = Instant::now();
    while began.elapsed() < crate::LIFETIME {}
}

/// Listens at a path, an abstract name after `@`, or a TCP address, and connects to itself there.
fn meet(at: &str) -> io::Result<()> {
    let address = match at.strip_prefix('@') {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None if at.starts_with('/') => SocketAddr::from_pathname(at)?,
        None => {
            let listener = TcpListener::bind(at)?;
            return TcpStream::connect(listener.local_addr()?).and_then(|_| listener.accept()).map(drop);
        }
    };
    let listener = UnixListener::bind_addr(&address)?;
    UnixStream::connect_addr(&address).and_then(|_| listener.accept()).map(drop)
}

/// Listens at the address without serving it, and then connects there. The address need not be this machine's.
fn connect_past_own_listener(address: &str) -> io::Result<()> {
    let listener = socket(libc::AF_INET, 0)?;
    setsockopt(&listener, sockopt::IpFreebind, &true)?;
    setsockopt(&listener, sockopt::ReuseAddr, &true)?;
    bind(listener.as_raw_fd(), &address.parse::<SockaddrIn>().map_err(io::Error::other)?)?;
    listen(&listener, Backlog::MAXCONN)?;
    if address.starts_with("127.") {
        shutdown(listener.as_raw_fd(), Shutdown::Read)?;
    }
    match TcpStream::connect(address) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(error),
        _ => Ok(()),
    }
}

fn echo(act: &str, to: &str) -> io::Result<()> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    match act {
        "send-by-copy" => return socket.try_clone()?.send_to(b"hello", to).map(drop),
        "echo" => socket.send_to(b"hello", to)?,
        _ => socket.connect(to).and_then(|()| socket.send(b"hello"))?,
    };
    let mut answer = [0; 5];
    let (_, from) = socket.recv_from(&mut answer)?;
    if &answer == b"hello" && from.to_string() == to {
        Ok(())
    } else {
        Err(io::ErrorKind::InvalidData.into())
    }
}

fn socket(family: i32, protocol: i32) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointer, and nothing else owns the descriptor that it returns.
    unsafe { Ok(OwnedFd::from_raw_fd(Errno::result(libc::socket(family, libc::SOCK_STREAM, protocol))?)) }
}
