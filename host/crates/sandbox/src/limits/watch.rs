//! Counts the processes and the memory of all instances.
//!
//! A count reads all of `/proc`, which takes long on a busy machine. So the watch reads only the machine's totals, and
//! counts once they have grown by enough for some instance to have passed a limit.

use std::{
    collections::HashMap,
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use procfs::{Current, LoadAverage, Meminfo};
use tokio::sync::oneshot;

use super::{Limits, MIB};
use crate::{
    denial::{Denial, DenialLog},
    process::tree::Table,
};

const INTERVAL: Duration = Duration::from_millis(100);
/// While the machine gains this many threads from one reading to the next, it is read more often.
const SURGE: u64 = 16;
const SURGE_INTERVAL: Duration = Duration::from_millis(10);
/// How often it counts while a mod has a `memoryMb` or the machine is overloaded.
const CLOSE_INTERVAL: Duration = Duration::from_millis(250);
/// One process's growth can hide behind another's end, so it also counts this often.
const LONGEST_INTERVAL: Duration = Duration::from_secs(10);
/// For how many counts in a row a mod must crowd the cores before its priority is lowered.
const CROWDED_COUNTS: u32 = 4;

#[derive(Clone, Default)]
pub struct Watch(Arc<Mutex<Watched>>);

pub enum Excess {
    Processes(u64),
    MemoryBytes(u64),
}

#[derive(Default)]
struct Watched {
    /// By the pid of the warden.
    trees: HashMap<u32, Tree>,
    is_running: bool,
}

struct Tree {
    limits: Limits,
    denials: DenialLog,
    exceeded: oneshot::Sender<Excess>,
    used: Usage,
    crowded_counts: u32,
}

#[derive(Clone, Copy, Default)]
struct Usage {
    threads: u64,
    bytes: u64,
    /// Threads that run, or wait for a core.
    runnable: u64,
}

impl Watch {
    /// Resolves once the tree below a warden is past its limit of processes or of memory.
    pub async fn excess(&self, warden: u32, limits: Limits, denials: DenialLog) -> Excess {
        let (exceeded, excess) = oneshot::channel();
        {
            let mut watched = self.0.lock();
            watched.trees.insert(
                warden,
                Tree { limits, denials, exceeded, used: Usage::default(), crowded_counts: 0 },
            );
            if !std::mem::replace(&mut watched.is_running, true) {
                tokio::spawn(self.clone().run());
            }
        }
        match excess.await {
            Ok(excess) => excess,
            Err(_) => pending().await,
        }
    }

    async fn run(self) {
        let mut last = Usage::of_machine();
        // The least that the machine has used since the last count.
        let mut least = last;
        let mut counted_at = Instant::now();
        let mut cost = Duration::ZERO;
        let mut pause = INTERVAL;
        loop {
            tokio::time::sleep(pause).await;
            let now = Usage::of_machine();
            pause =
                if now.threads >= last.threads + SURGE { SURGE_INTERVAL } else { INTERVAL.min(pause * 2) };
            let is_surging = pause < INTERVAL;
            last = now;
            least =
                Usage { threads: least.threads.min(now.threads), bytes: least.bytes.min(now.bytes), ..now };
            let Some(interval) = self.count_interval(now, least, cost) else { return };
            if counted_at.elapsed() >= interval {
                let began = Instant::now();
                let own = self.clone();
                _ = tokio::task::spawn_blocking(move || own.count(is_surging)).await;
                (least, counted_at, cost) = (now, Instant::now(), began.elapsed());
            }
        }
    }

    /// How long after the last count the next is due. `None` once there is nothing to watch.
    fn count_interval(&self, now: Usage, least: Usage, cost: Duration) -> Option<Duration> {
        let mut watched = self.0.lock();
        watched.trees.retain(|_, tree| !tree.exceeded.is_closed());
        watched.is_running = !watched.trees.is_empty();
        let of_tree = |tree: &Tree| {
            let has_more_threads = now.threads > least.threads;
            if has_more_threads
                && tree.used.threads + now.threads - least.threads >= near(tree.limits.processes)
                || tree.used.bytes + now.bytes - least.bytes > tree.limits.memory_mb * MIB
            {
                cost
            } else if tree.limits.is_memory_set {
                CLOSE_INTERVAL
            } else if is_crowd(now.runnable) {
                CLOSE_INTERVAL.max(cost * 20)
            } else {
                LONGEST_INTERVAL.max(cost * 500)
            }
        };
        watched.trees.values().map(of_tree).min()
    }

    /// It blocks. During a surge it leaves out the slow readings that can wait, so that the next count is not late.
    fn count(&self, is_surging: bool) {
        let wanted: Vec<_> =
            self.0.lock().trees.iter().map(|(warden, tree)| (*warden, tree.limits)).collect();
        let table = Table::read();
        for (warden, limits) in wanted {
            let threads = table.threads_below(warden);
            // The quick figure counts shared pages once for each process, and leaves out swap.
            let resident = table.resident_below(warden);
            let is_near = if is_surging {
                resident > limits.memory_mb * MIB
            } else {
                limits.is_memory_set || resident > limits.memory_mb * MIB / 2
            };
            let is_past_processes = threads > limits.processes.into();
            let bytes = match is_near {
                _ if is_past_processes => 0,
                true => table.memory_below(warden),
                false => resident,
            };
            let may_crowd = is_crowd(threads) && !is_surging && !is_past_processes && !super::has_cgroup();
            let runnable = if may_crowd { table.runnable_below(warden) } else { 0 };
            if self.judge(warden, Usage { threads, bytes, runnable }) {
                table.lower_priority_below(warden, niceness_for(runnable, cores()));
            }
        }
    }

    /// Reports a limit that is passed. Returns whether the tree's priority should be lowered.
    fn judge(&self, warden: u32, used: Usage) -> bool {
        let trees = &mut self.0.lock().trees;
        let Some(tree) = trees.get_mut(&warden) else { return false };
        let Limits { processes, memory_mb, .. } = tree.limits;
        tree.used = used;
        tree.crowded_counts = if is_crowd(used.runnable) { tree.crowded_counts + 1 } else { 0 };
        let is_crowding = tree.crowded_counts >= CROWDED_COUNTS;
        let mut excess = None;
        if used.bytes > memory_mb * MIB {
            tree.denials.record(Denial::MemoryMb(memory_mb));
            excess = Some(Excess::MemoryBytes(used.bytes));
        }
        if used.threads >= near(processes) {
            tree.denials.record(Denial::Processes(processes));
        }
        if used.threads > processes.into() {
            excess = Some(Excess::Processes(used.threads));
        }
        if let Some((excess, tree)) = excess.and_then(|excess| Some((excess, trees.remove(&warden)?))) {
            _ = tree.exceeded.send(excess);
        }
        is_crowding
    }
}

impl Usage {
    fn of_machine() -> Self {
        let (threads, runnable) =
            LoadAverage::current().map_or((0, 0), |load| (load.max.into(), load.cur.into()));
        let bytes = Meminfo::current().map_or(0, |info| {
            (info.mem_total + info.swap_total)
                .saturating_sub(info.mem_available.unwrap_or(info.mem_free) + info.swap_free)
        });
        Self { threads, bytes, runnable }
    }
}

/// Where the kernel enforces the limit, a mod never passes it, and has usually dropped below it again by the next count.
fn near(processes: u32) -> u64 {
    (processes - processes / 10).into()
}

fn cores() -> u64 {
    static CORES: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, Into::into));
    *CORES as u64
}

fn is_crowd(threads: u64) -> bool {
    threads > 2 * cores()
}

/// The niceness at which so many threads together weigh as much as one for each core. Each step weighs a fifth less.
fn niceness_for(runnable: u64, cores: u64) -> i32 {
    ((runnable as f64 / cores as f64).log(1.25).ceil() as i32).clamp(0, 19)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_threads_get_less_weight_each() {
        assert_eq!([2, 8, 64, 1000].map(|runnable| niceness_for(runnable, 2)), [0, 7, 16, 19]);
    }
}
