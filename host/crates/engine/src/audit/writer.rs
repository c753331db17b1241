//! The queue of audit entries, and the one task that writes them in batches.

use std::{mem, sync::Arc, time::Duration};

use modhost_store::{Store, records::AuditRecord};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::{HOST, stamped};

/// This many entries may be queued, and as many may wait for a database that is away.
const MAX_WAITING: usize = 65_536;
const GAP: &str = "audit.gap";
const BATCH: usize = 4096;
/// How long entries gather before a write, unless someone waits for it.
const GATHERING: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Queue {
    waiting: Mutex<Waiting>,
    filled: Notify,
    hurry: Notify,
}

#[derive(Default)]
struct Waiting {
    records: Vec<AuditRecord>,
    flushes: Vec<oneshot::Sender<()>>,
    /// Entries that found the queue full.
    lost: usize,
    is_closed: bool,
}

impl Queue {
    /// Counts the entry as lost if the queue is full.
    pub fn offer(&self, record: AuditRecord) {
        let mut waiting = self.waiting.lock();
        if waiting.records.len() >= MAX_WAITING {
            waiting.lost += 1;
            return;
        }
        waiting.records.push(record);
        match waiting.records.len() {
            1 => self.filled.notify_one(),
            BATCH => self.hurry.notify_one(),
            _ => {}
        }
    }

    /// Takes the entry even if the queue is full. The caller must flush next, which bounds these.
    pub fn add(&self, record: AuditRecord) {
        self.waiting.lock().records.push(record);
    }

    pub async fn flush(&self) {
        let (done, is_done) = oneshot::channel();
        self.waiting.lock().flushes.push(done);
        self.write_now();
        _ = is_done.await;
    }

    /// The writer ends after one more batch.
    pub fn close(&self) {
        self.waiting.lock().is_closed = true;
        self.write_now();
    }

    fn write_now(&self) {
        self.filled.notify_one();
        self.hurry.notify_one();
    }
}

pub(super) async fn write(store: Store, queue: Arc<Queue>, kept: usize) {
    let mut last_micros = 0;
    let mut untrimmed = kept;
    // Records that are left over wait for the database to come back.
    let mut records = Vec::new();
    let mut lost = 0;
    let mut last_count = 0;
    loop {
        tokio::select! {
            () = queue.filled.notified() => {}
            () = store.wait_until_available(), if !records.is_empty() => {}
        }
        _ = tokio::time::timeout(GATHERING, queue.hurry.notified()).await;
        // Room is made here, so that no call grows the list while it holds the lock.
        let next = Waiting { records: Vec::with_capacity(last_count), ..Waiting::default() };
        let mut taken = mem::replace(&mut *queue.waiting.lock(), next);
        last_count = taken.records.len().min(2 * BATCH);
        lost += taken.lost;
        let reported = if records.len() < MAX_WAITING { mem::take(&mut lost) } else { 0 };
        taken.records.extend((reported > 0).then(|| gap(reported)));
        for record in &mut taken.records {
            // Times are made unique, so that a time can serve as the cursor for paging.
            last_micros = record.at_micros.max(last_micros + 1);
            record.at_micros = last_micros;
        }
        if records.is_empty() {
            records = taken.records;
        } else {
            for record in taken.records {
                if records.len() < MAX_WAITING || record.actor == HOST {
                    records.push(record)
                } else {
                    lost += 1
                }
            }
        }

        let mut done = 0;
        for batch in records.chunks(BATCH) {
            match store.unless_outage(store.add_audit_records(batch, kept)).await {
                Ok(()) => {}
                Err(error) if error.is_outage => break,
                Err(error) => {
                    tracing::warn!("{} audit entries were not written: {error}", batch.len());
                    let count = |record: &AuditRecord| if record.action == GAP { reported.max(1) } else { 1 };
                    lost += batch.iter().map(count).sum::<usize>();
                }
            }
            done += batch.len();
        }
        records = records.split_off(done);
        // Trimming scans every kept record, so it waits until the limit is exceeded by a tenth.
        untrimmed = untrimmed.saturating_add(done);
        if done > 0
            && untrimmed > kept / 10
            && store.trim_audit(kept.try_into().unwrap_or(i64::MAX)).await.is_ok()
        {
            untrimmed = 0;
        }
        for flushed in taken.flushes {
            _ = flushed.send(());
        }
        if taken.is_closed {
            return;
        }
    }
}

fn gap(lost: usize) -> AuditRecord {
    let subject = format!("{lost} entries were not recorded").into();
    let record = AuditRecord {
        actor: HOST.into(),
        action: GAP.into(),
        subject,
        outcome: "overloaded".into(),
        ..AuditRecord::default()
    };
    stamped(record, Duration::ZERO)
}
