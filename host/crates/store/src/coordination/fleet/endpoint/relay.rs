//! A Unix socket that sqlx connects to, and whose connections go on to PostgreSQL over our own TLS.
//!
//! sqlx adds the system's authorities to any root file that it is given, and takes neither a verifier nor a socket from
//! its caller. So any public authority's certificate would pass where the operator has named their own. And through its `Any`
//! driver it always sends a parameter that PgBouncer refuses.

use std::{fs::File, io, os::fd::AsRawFd, sync::Arc, time::Duration};

use modhost_common::{
    error::{CONNECTION_FAILURE, IoContext, Result},
    root::Root,
    util::files,
};
use tempfile::TempDir;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt, copy, sink, split},
    net::{UnixListener, UnixStream},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::tls::Server;
use crate::{coordination::fleet::CONNECT_TIMEOUT, database::columns::storable};

/// No table has a float, so it is not missed.
pub const REFUSED_BY_POOLERS: &str = "extra_float_digits";
/// `cannot_connect_now`, which a pool retries as it does a refused connection.
const NOT_YET: &str = "57P03";
/// Accepting fails while the process is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub struct Relay {
    _accepting: AbortOnDropHandle<()>,
    opened_folder: File,
    _folder: TempDir,
}

impl Relay {
    pub fn start(server: Server, root: &Root) -> Result<Self> {
        server.connector()?;
        let staging = root.staging();
        let listen = || {
            files::create_private_dir(&staging)?;
            let folder = TempDir::with_prefix_in("postgres-", &staging)?;
            let opened_folder = File::open(&folder)?;
            let listener =
                UnixListener::bind(format!("{}/.s.PGSQL.{}", short_path(&opened_folder), server.port))?;
            let accepting = AbortOnDropHandle::new(tokio::spawn(accept(listener, Arc::new(server))));
            Ok(Self { _accepting: accepting, opened_folder, _folder: folder })
        };
        listen().cannot("make a socket in", &staging)
    }

    pub fn socket_folder(&self) -> String {
        short_path(&self.opened_folder)
    }
}

/// A socket's path has at most 107 bytes, which a root's own path may exceed.
fn short_path(folder: &File) -> String {
    format!("/proc/self/fd/{}", folder.as_raw_fd())
}

async fn accept(listener: UnixListener, server: Arc<Server>) {
    loop {
        match listener.accept().await {
            Ok((client, _)) if is_this_process(&client) => {
                drop(tokio::spawn(relay(client, Arc::clone(&server))))
            }
            Ok(_) => {}
            Err(_) => sleep(ACCEPT_PAUSE).await,
        }
    }
}

/// A mod runs as the host's user, and must not sign in with the host's client certificate.
fn is_this_process(client: &UnixStream) -> bool {
    client.peer_cred().is_ok_and(|peer| peer.pid() == Some(std::process::id().cast_signed()))
}

async fn relay(mut client: UnixStream, server: Arc<Server>) -> io::Result<u64> {
    let (mut from_client, mut to_client) = client.split();
    match timeout(CONNECT_TIMEOUT, server.connect()).await? {
        Ok(connection) => {
            let (mut from_server, mut to_server) = split(connection);
            to_server.write_all(&startup_message(&mut from_client).await?).await?;
            to_server.flush().await?;
            tokio::select! {
                ended = copy(&mut from_client, &mut to_server) => ended,
                ended = copy(&mut from_server, &mut to_client) => ended,
            }
        }
        Err(error) => {
            to_client.write_all(&error_response(&error)).await?;
            // Closing with the client's first message unread would reset the connection, and lose the error.
            copy(&mut from_client, &mut sink()).await
        }
    }
}

/// Reads sqlx's first message: a length, the protocol's version, and names and values that each end in a NUL.
async fn startup_message(client: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let (length, version) = (client.read_u32().await?, client.read_u32().await?);
    let mut parameters = vec![0; length.saturating_sub(8) as usize];
    client.read_exact(&mut parameters).await?;
    let words: Vec<_> = parameters.split_inclusive(|byte| *byte == 0).collect();
    let kept = words.chunks(2).filter(|pair| !pair[0].starts_with(REFUSED_BY_POOLERS.as_bytes()));
    let kept = kept.flatten().copied().collect::<Vec<_>>().concat();
    let length = u32::try_from(kept.len() + 8).map_err(io::Error::other)?;
    Ok([&length.to_be_bytes()[..], &version.to_be_bytes(), &kept].concat())
}

/// PostgreSQL's `ErrorResponse`, by which sqlx learns the cause.
fn error_response(error: &io::Error) -> Vec<u8> {
    let code = if error.kind() == io::ErrorKind::ConnectionRefused { NOT_YET } else { CONNECTION_FAILURE };
    let fields = format!("SFATAL\0VFATAL\0C{code}\0M{}\0\0", storable(&error.to_string()));
    let length = u32::try_from(fields.len() + 4).unwrap_or(u32::MAX);
    [b"E", &length.to_be_bytes()[..], fields.as_bytes()].concat()
}
