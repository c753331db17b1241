//! Things that a confined mod may or may not be able to do. Each is aimed only at what the test names.

use std::{
    fs::{self, File, Permissions},
    io,
    net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket},
    os::{
        fd::{FromRawFd, OwnedFd},
        linux::net::SocketAddrExt,
        unix::{
            fs::PermissionsExt,
            net::{SocketAddr, UnixStream},
        },
    },
    process::Command,
    ptr,
};

use nix::{
    errno::Errno,
    libc,
    sys::{
        signal::{Signal, kill},
        socket::{Backlog, listen},
    },
    unistd::Pid,
};
use serde_json::Value;

use crate::routes::text;

pub fn attempt(act: &str, on: &Value) -> io::Result<()> {
    let (path, number) =
        (text(on), on.as_i64().and_then(|number| i32::try_from(number).ok()).filter(|n| *n > 0));
    let number = || number.ok_or(io::ErrorKind::InvalidInput);
    let port = || number().map(|port| (Ipv4Addr::LOCALHOST, port as u16));
    let mode = Permissions::from_mode(0o640);
    match act {
        "read" => fs::read(path).map(drop),
        "list" => fs::read_dir(path).map(drop),
        "write" => fs::write(path, "written"),
        "remove" => fs::remove_file(path),
        "link" => fs::hard_link(path, crate::data_file("linked")),
        "chmod" => fs::set_permissions(path, mode),
        "fchmod" => File::open(path)?.set_permissions(mode),
        "chown" => std::os::unix::fs::chown(path, None, None),
        "run" => Command::new(path).output().map(drop),
        "connect" => TcpStream::connect(port()?).map(drop),
        "send" => UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?.send_to(b"hello", port()?).map(drop),
        "serve" => TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map(drop),
        "socket" => socket(libc::AF_INET, 0).or_else(|_| socket(libc::AF_INET6, 0)).map(drop),
        "mptcp" => socket(libc::AF_INET, libc::IPPROTO_MPTCP).map(drop),
        // On a Unix socket, so that no port is opened if it is allowed: unbound, that fails with EINVAL instead.
        "listen" => match listen(&socket(libc::AF_UNIX, 0)?, Backlog::MAXCONN) {
            Err(Errno::EPERM) => Err(Errno::EPERM.into()),
            _ => Ok(()),
        },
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

fn socket(family: i32, protocol: i32) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointer, and nothing else owns the descriptor that it returns.
    unsafe { Ok(OwnedFd::from_raw_fd(Errno::result(libc::socket(family, libc::SOCK_STREAM, protocol))?)) }
}
