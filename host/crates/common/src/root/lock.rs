//! One process works on a root at a time: a host, or a command that found none running.

use std::{
    fs,
    fs::{File, TryLockError},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
    time::{Duration, Instant},
};

use nix::{sys::signal::kill, unistd::Pid};
use serde::{Deserialize, Serialize};

use super::{LOCK_FILE, Root};
use crate::{
    error::{IoContext, Result},
    util::files,
};

const POLL: Duration = Duration::from_millis(10);
/// A holder writes its name just after it locks. Until then the file still names the previous holder.
const NAMING_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Host,
    Command,
}

pub enum Claim {
    Taken(RootLock),
    HeldByHost { pid: u32 },
}

/// Released when dropped, or when the process dies.
pub struct RootLock {
    file: File,
    announcement: PathBuf,
}

/// The contents of `host.json`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Announcement {
    pub url: String,
    pub pid: u32,
    /// Plain HTTP on loopback, where `url` has a certificate that this machine's programs need not trust.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local_url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub public_listener_url: Option<String>,
}

impl Announcement {
    pub fn new(url: &str) -> Self {
        let url = url.trim_end_matches('/').into();
        Self { url, pid: std::process::id(), local_url: None, public_listener_url: None }
    }

    /// Where a command on this machine reaches the host.
    pub fn into_local_url(self) -> String {
        self.local_url.unwrap_or(self.url)
    }
}

#[derive(Serialize, Deserialize)]
struct Holder {
    role: Role,
    pid: u32,
}

impl Root {
    /// Takes the lock. Waits if a command holds it, but not if a host does.
    pub async fn claim(&self, role: Role) -> Result<Claim> {
        self.make_room_for_operator();
        let path = self.path().join(LOCK_FILE);
        let mut options = File::options();
        let file = options.create(true).append(true).mode(0o600).open(&path).cannot("open", &path)?;
        let began = Instant::now();
        let mut told = false;
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => return Err(error).cannot("lock", &path),
            }
            let is_named = began.elapsed() > NAMING_TIME;
            match fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
                Some(Holder { role: Role::Host, pid }) if is_named || is_alive(pid) => {
                    return Ok(Claim::HeldByHost { pid });
                }
                Some(Holder { pid, .. }) if is_named && !std::mem::replace(&mut told, true) => {
                    tracing::warn!("waiting for another modhost command (pid {pid}) to finish");
                }
                _ => {}
            }
            tokio::time::sleep(POLL).await;
        }
        let lock = RootLock { file, announcement: self.announcement_file() };
        let holder = serde_json::json!(Holder { role, pid: std::process::id() }).to_string();
        lock.file
            .set_len(0)
            .and_then(|()| (&lock.file).write_all(holder.as_bytes()))
            .cannot("write", &path)?;
        // Clean up what a killed process left behind.
        files::remove_drafts(self.path());
        lock.withdraw();
        files::remove_tree(&self.staging()).cannot("clear", &self.staging())?;
        Ok(Claim::Taken(lock))
    }

    /// Reads `host.json`. The result is stale unless its `pid` holds the lock.
    pub fn announcement(&self) -> Option<Announcement> {
        serde_json::from_slice(&fs::read(self.announcement_file()).ok()?).ok()
    }

    fn announcement_file(&self) -> PathBuf {
        self.path().join("host.json")
    }
}

impl RootLock {
    pub fn announce(&self, announcement: &Announcement) -> Result<()> {
        let announcement = serde_json::json!(announcement);
        files::write_atomically(&self.announcement, format!("{announcement}\n").as_bytes())
            .cannot("write", &self.announcement)
    }

    pub fn withdraw(&self) {
        _ = fs::remove_file(&self.announcement);
    }
}

impl Drop for RootLock {
    fn drop(&mut self) {
        self.withdraw();
        _ = self.file.set_len(0);
        // Closing alone would leave it locked while a child of this process is between fork and exec.
        _ = self.file.unlock();
    }
}

fn is_alive(pid: u32) -> bool {
    i32::try_from(pid).is_ok_and(|pid| pid > 0 && kill(Pid::from_raw(pid), None).is_ok())
}
