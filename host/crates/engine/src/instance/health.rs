//! Notices an instance that has frozen or grown too large.

use std::{future::pending, path::PathBuf, sync::Arc, time::Duration};

use modhost_protocol::{contract::method, messages::NoParams};
use modhost_sandbox::{
    denial::Denial,
    limits,
    limits::{Excess, MIB, Watch},
    process::Child,
};
use tokio::time::{Instant, sleep_until, timeout};

use super::{Cause, Instance, adapter::Protocol};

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

/// Resolves once an instance's processes are past a limit.
pub(super) fn excess(
    watch: &Watch,
    child: &Child,
    folders: Arc<[PathBuf]>,
) -> impl Future<Output = Cause> + use<> {
    let (watch, warden, denials) = (watch.clone(), child.warden, child.denials().clone());
    let limits = child.limits;
    let past = |used: u64, what: &str, limit: u64, key: &str| {
        format!("it used {used} {what}, past its limit of {limit} ({key})")
    };
    async move {
        let outgrown = async {
            let Some(limit) = limits.disk_mb else { return pending().await };
            (limits::outgrown(folders, limit).await, limit)
        };
        tokio::select! {
            excess = watch.excess(warden, limits, denials.clone()) => match excess {
                Excess::MemoryBytes(bytes) => Cause::OverMemory(past(bytes.div_ceil(MIB), "MiB of memory", limits.memory_mb(), "memoryMb")),
                Excess::Processes(count) => Cause::Failed(past(count, "processes and threads", limits.processes.into(), "processes")),
            },
            (measured, limit) = outgrown => match measured {
                Ok(bytes) => {
                    denials.record(Denial::DiskMb(limit));
                    Cause::Failed(past(bytes.div_ceil(MIB), "MiB on disk", limit, "diskMb"))
                }
                Err(error) => Cause::Failed(format!("one of its folders cannot be measured for `diskMb`: {error}")),
            },
        }
    }
}
