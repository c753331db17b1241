//! The host's handle on one process tree.

use std::{io, os::fd::AsRawFd, path::PathBuf, time::Duration};

use modhost_common::util::random;
use nix::sys::socket::MsgFlags;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
    task::JoinHandle,
};
use zeroize::Zeroizing;

use super::launch::{Ended, Exit, Launch, Order, Report, Request};
use crate::{
    denial::DenialLog,
    descriptors,
    limits::{Limits, cgroup},
};

/// How long to wait for the last output. The pipes close with the tree, unless a mod passed them outside it.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(1);

/// A running process tree. Dropping this kills the tree.
pub struct Child {
    pub pid: u32,
    /// Every process of the instance is below this one.
    pub warden: u32,
    pub limits: Limits,
    reports: Lines<BufReader<OwnedReadHalf>>,
    orders: OwnedWriteHalf,
    ended: Option<Ended>,
    output: JoinHandle<()>,
    denials: DenialLog,
    cgroup: Option<PathBuf>,
}

impl Child {
    pub(super) async fn start(
        control: UnixStream,
        launch: &Launch,
        output: JoinHandle<()>,
        denials: DenialLog,
    ) -> io::Result<Self> {
        let public_etc = launch.confinement.as_ref().and_then(|confinement| confinement.public_etc.as_ref());
        let mounts = Vec::from_iter(public_etc.map(AsRawFd::as_raw_fd));
        // The socket is empty, so this does not block. A warden that has gone shows below.
        _ = descriptors::send(control.as_raw_fd(), 0, &mounts, MsgFlags::MSG_NOSIGNAL);
        let (reports, mut orders) = control.into_split();
        let cgroup = cgroup::path_for(&random::hex::<6>());
        let mut line = Zeroizing::new(serde_json::to_vec(&Request { launch, cgroup: cgroup.clone() })?);
        line.push(b'\n');
        let mut reports = BufReader::with_capacity(256, reports).lines();
        let sent = orders.write_all(&line).await;
        match next_report(&mut reports).await.filter(|_| sent.is_ok()) {
            Some(Report::Started { pid, warden }) => Ok(Self {
                pid,
                warden,
                limits: launch.limits,
                reports,
                orders,
                ended: None,
                output,
                denials,
                cgroup,
            }),
            Some(Report::NotStarted { errno: Some(errno), .. }) => Err(io::Error::from_raw_os_error(errno)),
            Some(Report::NotStarted { message, .. }) => Err(io::Error::other(message)),
            _ => Err(io::Error::other(
                "no process could be forked; check the limits on processes, memory and namespaces",
            )),
        }
    }

    /// Resolves once the mod and all its descendants are gone. Safe to cancel, and to call again.
    pub async fn ended(&mut self) {
        while self.ended.is_none() {
            match next_report(&mut self.reports).await {
                Some(Report::Denied(denial)) => self.denials.record(denial),
                Some(Report::Ended(ended)) => self.ended = Some(ended),
                // The warden was killed, which kills the mod; the keeper ends the rest.
                _ => {
                    let exit = Exit { code: None, signal: Some(nix::libc::SIGKILL) };
                    self.ended = Some(Ended { exit, leftovers: Vec::new() });
                }
            }
        }
    }

    pub fn denials(&self) -> &DenialLog {
        &self.denials
    }

    pub async fn expect_exit(&mut self) {
        self.order(Order::ExpectExit).await;
    }

    pub async fn terminate(&mut self) {
        self.order(Order::Terminate).await;
    }

    /// Kills what is left, and returns when the last of its output is in the log.
    pub async fn finish(&mut self) -> Ended {
        if self.ended.is_none() {
            self.order(Order::Kill).await;
            self.ended().await;
        }
        if tokio::time::timeout(OUTPUT_TIMEOUT, &mut self.output).await.is_err() {
            self.output.abort();
        }
        self.ended.take().unwrap_or_default()
    }

    /// Resolves when the warden of a finished tree has removed the scratch folders.
    pub async fn cleaned_up(mut self) {
        while next_report(&mut self.reports).await.is_some() {}
        // A warden that was killed has left it.
        _ = self.cgroup.map(std::fs::remove_dir);
    }

    async fn order(&mut self, order: Order) {
        // A warden that has gone has nothing left to do.
        _ = self.orders.write_all(&[order as u8]).await;
    }
}

async fn next_report(reports: &mut Lines<BufReader<OwnedReadHalf>>) -> Option<Report> {
    serde_json::from_str(&reports.next_line().await.ok()??).ok()
}
