//! The host's handle on one process tree.

use std::{io, time::Duration};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
    task::JoinHandle,
};
use zeroize::Zeroizing;

use super::launch::{Ended, Exit, Launch, Order, Report};

/// How long to wait for the last output. The pipes close with the tree, unless a mod passed them outside it.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(1);

/// A running process tree. Dropping this kills the tree.
pub struct Child {
    pub pid: u32,
    /// Every process of the instance is below this one.
    pub warden: u32,
    reports: Lines<BufReader<OwnedReadHalf>>,
    orders: OwnedWriteHalf,
    ended: Option<Ended>,
    output: JoinHandle<()>,
}

impl Child {
    pub(super) async fn start(
        control: UnixStream,
        launch: &Launch,
        output: JoinHandle<()>,
    ) -> io::Result<Self> {
        let (reports, mut orders) = control.into_split();
        let mut line = Zeroizing::new(serde_json::to_vec(launch)?);
        line.push(b'\n');
        let mut reports = BufReader::with_capacity(256, reports).lines();
        let sent = orders.write_all(&line).await;
        match next_report(&mut reports).await.filter(|_| sent.is_ok()) {
            Some(Report::Started { pid, warden }) => {
                Ok(Self { pid, warden, reports, orders, ended: None, output })
            }
            Some(Report::NotStarted { errno: Some(errno), .. }) => Err(io::Error::from_raw_os_error(errno)),
            Some(Report::NotStarted { message, .. }) => Err(io::Error::other(message)),
            _ => {
                Err(io::Error::other("no process could be forked; check the limits on processes and memory"))
            }
        }
    }

    /// Resolves once the mod and all its descendants are gone. Safe to cancel, and to call again.
    pub async fn ended(&mut self) {
        if self.ended.is_none() {
            self.ended = Some(match next_report(&mut self.reports).await {
                Some(Report::Ended(ended)) => ended,
                // The warden was killed, which kills the mod; the keeper ends the rest.
                _ => Ended {
                    exit: Exit { code: None, signal: Some(nix::libc::SIGKILL) },
                    leftovers: Vec::new(),
                },
            });
        }
    }

    pub async fn expect_exit(&mut self) {
        self.order(Order::ExpectExit).await;
    }

    pub async fn terminate(&mut self) {
        self.order(Order::Terminate).await;
    }

    /// Kills what is left, and returns when the last of its output is in the log.
    pub async fn finish(mut self) -> Ended {
        if self.ended.is_none() {
            self.order(Order::Kill).await;
            self.ended().await;
        }
        // The warden ends once it has removed the scratch folders.
        while next_report(&mut self.reports).await.is_some() {}
        if tokio::time::timeout(OUTPUT_TIMEOUT, &mut self.output).await.is_err() {
            self.output.abort();
        }
        self.ended.unwrap_or_default()
    }

    async fn order(&mut self, order: Order) {
        // A warden that has gone has nothing left to do.
        _ = self.orders.write_all(&[order as u8]).await;
    }
}

async fn next_report(reports: &mut Lines<BufReader<OwnedReadHalf>>) -> Option<Report> {
    serde_json::from_str(&reports.next_line().await.ok()??).ok()
}
