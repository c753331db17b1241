//! An instance's socket and private temporary folder.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use modhost_common::{
    root::Root,
    util::{files, random},
};
use tokio::net::{UnixListener, UnixStream};

/// The longest path that fits in a `sockaddr_un`.
const MAX_SOCKET_PATH: usize = 107;

/// The warden removes the folders. Dropping this does too, for when no warden started or it was killed.
pub struct Scratch {
    pub socket: PathBuf,
    pub temporary: PathBuf,
    pub folders: Vec<PathBuf>,
    listener: Option<UnixListener>,
}

impl Scratch {
    pub fn create(root: &Root) -> io::Result<Self> {
        let name = random::hex::<6>();
        let folder = root.run().join(&name);
        let mut scratch = Self {
            socket: folder.join("socket"),
            temporary: folder.join("tmp"),
            folders: vec![folder],
            listener: None,
        };
        files::create_private_dir(&scratch.temporary)?;
        if !fits(&scratch.socket) {
            let short = short_folder(&name)?;
            scratch.socket = short.join("socket");
            scratch.folders.push(short);
        }
        scratch.listener = Some(UnixListener::bind(&scratch.socket)?);
        Ok(scratch)
    }

    pub async fn accept(&self) -> io::Result<UnixStream> {
        let (stream, _) = self.listener.as_ref().ok_or(io::ErrorKind::NotConnected)?.accept().await?;
        Ok(stream)
    }

    /// Closes the listener and removes the socket's file.
    pub fn stop_listening(&mut self) {
        if self.listener.take().is_some() {
            _ = std::fs::remove_file(&self.socket);
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.folders.iter().for_each(|folder| _ = files::remove_tree(folder));
    }
}

fn fits(socket: &Path) -> bool {
    socket.as_os_str().len() <= MAX_SOCKET_PATH
}

fn short_folder(name: &str) -> io::Result<PathBuf> {
    use std::os::unix::fs::DirBuilderExt;

    let places = env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).into_iter();
    places
        .chain([env::temp_dir(), "/tmp".into(), "/dev/shm".into()])
        .map(|place| place.join(format!("modhost-{name}")))
        .filter(|folder| folder.is_absolute() && fits(&folder.join("socket")))
        // Not recursive: in a shared place, a folder that already exists is someone else's.
        .find(|folder| fs::DirBuilder::new().mode(0o700).create(folder).is_ok())
        .ok_or_else(|| {
            io::Error::other("the root's path is too long for a socket, and /tmp cannot be written")
        })
}
