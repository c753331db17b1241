//! Notices an instance that has frozen or grown too large.

use std::{collections::HashMap, future::pending, sync::Arc, time::Duration};

use modhost_protocol::{contract::method, messages::NoParams};
use modhost_sandbox::process;
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{Instance, adapter::Protocol};

const MEMORY_INTERVAL: Duration = Duration::from_millis(250);

/// Resolves once the instance has sent nothing at all for `limit` after a ping.
///
/// Any line counts as an answer, since a busy mod's real one may be queued behind many others. Many MCP servers read
/// nothing while they work, so one is excused until the calls that it had when it fell silent have ended.
pub(super) async fn silence(instance: &Instance, limit: Duration) {
    let peer = &instance.peer;
    let mut last_ping = Instant::now();
    loop {
        sleep_until(last_ping + limit / 2).await;
        last_ping = Instant::now();
        let heard = peer.lines_received();
        let mut ping = std::pin::pin!(async {
            match &instance.protocol {
                Protocol::Adapted(session) => session.ping(limit).await,
                Protocol::Native => drop(peer.call(method::PING, &NoParams {}, None).await),
            }
        });
        // The wait is split into steps, so that a host that was itself frozen gives the mod time to be heard.
        let mut steps = 0;
        let mut excused_call = None;
        while peer.lines_received() == heard && timeout(limit / 4, &mut ping).await.is_err() {
            steps += 1;
            if steps == 4 && peer.lines_received() == heard {
                if !matches!(&instance.protocol, Protocol::Adapted(session) if session.is_busy(&mut excused_call))
                {
                    return;
                }
                steps = 0;
            }
        }
    }
}

/// Measures all instances that have a limit in one pass over `/proc`, and only while there are any.
#[derive(Default)]
pub(super) struct MemoryWatch(Arc<Mutex<Watched>>);

#[derive(Default)]
struct Watched {
    /// For each warden's pid: the limit in bytes, and where to send the first reading that exceeds it.
    limits: HashMap<u32, (u64, oneshot::Sender<u64>)>,
    is_measuring: bool,
}

impl MemoryWatch {
    /// Resolves, with the bytes in use, once the tree below a warden holds more than its limit.
    pub async fn excess(&self, watch: Option<(u32, u64)>) -> u64 {
        let Some((warden, limit)) = watch else { return pending().await };
        let (sender, exceeded) = oneshot::channel();
        {
            let mut watched = self.0.lock();
            watched.limits.insert(warden, (limit, sender));
            if !std::mem::replace(&mut watched.is_measuring, true) {
                tokio::spawn(measure(Arc::clone(&self.0)));
            }
        }
        match exceeded.await {
            Ok(bytes) => bytes,
            Err(_) => pending().await,
        }
    }
}

async fn measure(watched: Arc<Mutex<Watched>>) {
    loop {
        sleep(MEMORY_INTERVAL).await;
        let wardens: Vec<_> = {
            let mut watched = watched.lock();
            watched.limits.retain(|_, (_, sender)| !sender.is_closed());
            watched.is_measuring = !watched.limits.is_empty();
            watched.limits.keys().copied().collect()
        };
        if wardens.is_empty() {
            return;
        }
        let readings = tokio::task::spawn_blocking(|| (process::memory_below(&wardens), wardens)).await;
        let (readings, wardens) = readings.unwrap_or_default();
        let limits = &mut watched.lock().limits;
        for (warden, bytes) in wardens.into_iter().zip(readings) {
            if limits.get(&warden).is_some_and(|(limit, _)| bytes > *limit)
                && let Some((_, sender)) = limits.remove(&warden)
            {
                _ = sender.send(bytes);
            }
        }
    }
}
