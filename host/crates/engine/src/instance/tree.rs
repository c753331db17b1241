//! An instance's processes: the host's own, or one that its author starts by hand.

use std::{
    future::pending,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use modhost_common::{root::Root, util::random};
use modhost_sandbox::{
    egress::Lease,
    limits::Watch,
    process::{Child, Ended, Scratch},
};
use tokio::net::UnixStream;

use super::{Cause, health};

/// Where a mod that is started by hand connects. It stays the same from run to run, so a debugger is set up once.
pub struct Attachment {
    pub token: String,
    scratch: Scratch,
}

pub(super) enum Tree {
    Owned {
        child: Box<Child>,
        scratch: Scratch,
        /// Its data, cache and temporary folders.
        folders: Arc<[PathBuf]>,
        _leases: Vec<Lease>,
    },
    /// Not a descendant of the host, so it is never signalled: closing its socket is all that can be done.
    Attached(Arc<Attachment>),
    /// An MCP server on the network.
    Remote,
}

impl Attachment {
    pub(super) fn open(root: &Root) -> io::Result<Self> {
        Ok(Self { token: random::hex::<16>(), scratch: Scratch::create(root)? })
    }

    pub fn socket(&self) -> &Path {
        &self.scratch.socket
    }
}

impl Tree {
    pub fn child(&self) -> Option<&Child> {
        if let Self::Owned { child, .. } = self { Some(child) } else { None }
    }

    /// Resolves once it is past one of its limits.
    pub fn excess(&self, watch: &Watch) -> impl Future<Output = Cause> + use<> {
        let excess = match self {
            Self::Owned { child, folders, .. } => Some(health::excess(watch, child, Arc::clone(folders))),
            Self::Attached(_) | Self::Remote => None,
        };
        async {
            match excess {
                Some(excess) => excess.await,
                None => pending().await,
            }
        }
    }

    /// `None` if the process ended first.
    pub async fn accept(&mut self) -> Option<io::Result<UnixStream>> {
        let (child, scratch) = match self {
            Self::Owned { child, scratch, .. } => (child, scratch),
            Self::Attached(attachment) => return Some(attachment.scratch.accept().await),
            Self::Remote => return None,
        };
        let accepted = tokio::select! {
            accepted = scratch.accept() => accepted,
            () = child.ended() => return None,
        };
        scratch.stop_listening();
        Some(accepted)
    }

    pub async fn ended(&mut self) {
        match self {
            Self::Owned { child, .. } => child.ended().await,
            Self::Attached(_) | Self::Remote => pending().await,
        }
    }

    /// Whether nothing is left to wait for within `time_limit`.
    pub async fn ends_within(&mut self, time_limit: Duration) -> bool {
        self.child().is_none() || tokio::time::timeout(time_limit, self.ended()).await.is_ok()
    }

    pub async fn expect_exit(&mut self) {
        if let Self::Owned { child, .. } = self {
            child.expect_exit().await;
        }
    }

    pub async fn terminate(&mut self) {
        if let Self::Owned { child, .. } = self {
            child.terminate().await;
        }
    }

    pub async fn finish(&mut self) -> Ended {
        match self {
            Self::Owned { child, .. } => child.finish().await,
            Self::Attached(_) | Self::Remote => Ended::default(),
        }
    }

    /// Resolves when the temporary folder of a finished tree is gone.
    pub async fn cleaned_up(self) {
        if let Self::Owned { child, scratch: _scratch, .. } = self {
            child.cleaned_up().await;
        }
    }
}
