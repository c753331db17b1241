//! The audit trail: who did what, and how it ended. It is never given an argument, a result or a secret.
//!
//! A call only queues its entry. One task writes them in batches.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use compact_str::{CompactString, format_compact};
use jiff::Timestamp;
use modhost_common::error::Result;
use modhost_protocol::{Caller, CallerKind, ModId, text::shorten};
use modhost_store::{
    Store,
    records::{AuditFilter, AuditRow},
};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, mpsc, oneshot};
use utoipa::{IntoParams, ToSchema};

use crate::dispatch::Request;

pub const OK: &str = "ok";
/// The actor of an entry that nobody asked for.
const HOST: &str = "host";
const QUEUE: usize = 65_536;
const BATCH: usize = 4096;
/// How long entries gather before a write, unless someone waits for it.
const GATHERING: Duration = Duration::from_millis(200);
const MAX_TEXT_BYTES: usize = 256;
const DEFAULT_LIMIT: u32 = 100;
const MAX_LIMIT: u32 = 10_000;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditEntry {
    /// When it ended.
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    /// `operator`, `operator NAME`, `agent`, `user`, `application` or `mod ID`; `host` for a gap in the trail, or the verdict on a release.
    pub actor: String,
    /// `call` for a tool, `point` for a rejection or a failure at a point; else a change, such as `enable` or `secrets.set`.
    pub action: String,
    /// The agent that called, or that a change is about.
    pub agent: Option<String>,
    #[serde(rename = "mod")]
    pub mod_id: Option<String>,
    /// A tool, a key, a skill or a document.
    pub subject: Option<String>,
    /// `ok`, `tool_error`, `input_required`, `cancelled`, or an error's code.
    pub outcome: String,
    pub duration_ms: f64,
    pub request_id: Option<String>,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    pub agent: Option<String>,
    #[serde(rename = "mod")]
    pub mod_id: Option<String>,
    pub action: Option<String>,
    /// A tool, a key, a skill or a document.
    pub subject: Option<String>,
    /// Only entries whose outcome is not `ok`.
    #[serde(default)]
    pub failed: bool,
    /// Only changes, and no calls.
    #[serde(default)]
    pub changes: bool,
    #[param(value_type = Option<String>, format = DateTime)]
    pub since: Option<Timestamp>,
    /// For the next page: the time of the last entry.
    #[param(value_type = Option<String>, format = DateTime)]
    pub before: Option<Timestamp>,
    /// 100 by default, and 10,000 at most.
    pub limit: Option<u32>,
}

impl AuditQuery {
    pub fn changes_to(mod_id: &str) -> Self {
        Self { mod_id: Some(mod_id.into()), changes: true, ..Self::default() }
    }
}

pub struct Audit {
    store: Store,
    queue: mpsc::Sender<Job>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    hurry: Notify,
    /// Entries that found the queue full, or could not be written.
    lost: AtomicUsize,
}

enum Job {
    Write(Box<AuditRow>),
    Flush(oneshot::Sender<()>),
}

/// The entry of a call that is under way. If it is dropped before it is ended, the call is recorded as cancelled.
pub struct OpenEntry<'a> {
    audit: &'a Audit,
    began: Instant,
    row: AuditRow,
}

/// What a change is about.
#[derive(Clone, Default)]
pub struct About {
    /// The name of the operator who has made it, if they have one.
    pub operator: Option<String>,
    pub agent: Option<String>,
    pub mod_id: Option<String>,
    pub subject: Option<String>,
}

impl Audit {
    pub(crate) fn start(store: Store, kept: usize) -> Self {
        let (queue, jobs) = mpsc::channel(QUEUE);
        let shared = Arc::default();
        tokio::spawn(write(store.clone(), jobs, Arc::clone(&shared), kept));
        Self { store, queue, shared }
    }

    pub fn begin_call(&self, request: &Request, mod_id: &str, tool: &str) -> OpenEntry<'_> {
        OpenEntry {
            audit: self,
            began: Instant::now(),
            row: callers_row(request, "call", mod_id, tool, "cancelled"),
        }
    }

    /// Records a mod's rejection or failure in a run. The runs that pass are too many to keep.
    pub fn record_point(
        &self,
        request: &Request,
        id: &ModId,
        point: &str,
        outcome: &str,
        duration: Duration,
    ) {
        self.enqueue(callers_row(request, "point", id.as_str(), point, outcome), duration);
    }

    /// Records the application's traffic, which is queued and kept as tool calls are.
    pub fn record_traffic(&self, action: &str, about: About, outcome: &str, duration: Duration) {
        self.enqueue(AuditRow { is_call: true, ..operators_row(action, about, outcome) }, duration);
    }

    /// Records a change that the host has made by itself.
    pub fn record_own(&self, action: &str, about: About, outcome: &str) {
        self.enqueue(
            AuditRow { actor: HOST.into(), ..operators_row(action, about, outcome) },
            Duration::ZERO,
        );
    }

    fn enqueue(&self, row: AuditRow, duration: Duration) {
        if self.queue.try_send(Job::Write(stamped(Box::new(row), duration))).is_err() {
            self.shared.lost.fetch_add(1, Relaxed);
        }
    }

    /// Returns once it is written, since a command's process may end next.
    pub async fn record_change(&self, action: &str, about: About, outcome: &str, duration: Duration) {
        let row = operators_row(action, about, outcome);
        _ = self.queue.send(Job::Write(stamped(Box::new(row), duration))).await;
        self.flush().await;
    }

    /// Returns once all that has been recorded so far is in the store.
    pub async fn flush(&self) {
        let (done, is_done) = oneshot::channel();
        _ = self.queue.send(Job::Flush(done)).await;
        self.shared.hurry.notify_one();
        _ = is_done.await;
    }

    /// Newest first.
    pub async fn read(&self, query: AuditQuery) -> Result<Vec<AuditEntry>> {
        self.flush().await;
        let micros = |time: Option<Timestamp>, otherwise| time.map_or(otherwise, Timestamp::as_microsecond);
        let filter = AuditFilter {
            agent_id: query.agent.unwrap_or_default(),
            mod_id: query.mod_id.unwrap_or_default(),
            action: query.action.unwrap_or_default(),
            subject: query.subject.unwrap_or_default(),
            only_failures: query.failed,
            only_changes: query.changes,
            micros: micros(query.since, i64::MIN)..micros(query.before, i64::MAX),
            limit: query.limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT).into(),
        };
        let present = |text: CompactString| (!text.is_empty()).then(|| text.into());
        let entry = |row: AuditRow| AuditEntry {
            time: Timestamp::from_microsecond(row.at_micros).unwrap_or_default(),
            actor: row.actor.into(),
            action: row.action.into(),
            agent: present(row.agent_id),
            mod_id: present(row.mod_id),
            subject: present(row.subject),
            outcome: row.outcome.into(),
            duration_ms: row.duration_micros as f64 / 1000.0,
            request_id: present(row.request_id),
        };
        Ok(self.store.audit_rows(&filter).await?.into_iter().map(entry).collect())
    }
}

impl OpenEntry<'_> {
    pub fn end(mut self, outcome: &str) {
        self.row.outcome = outcome.into();
    }

    /// Records how a tool call ended, and returns its outcome unchanged.
    pub fn end_call(self, outcome: Result<Bytes>) -> Result<Bytes> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Verdict<'a> {
            is_error: Option<bool>,
            result_type: Option<&'a str>,
        }

        self.end(match outcome.as_ref().map(|result| serde_json::from_slice(result)) {
            Ok(Ok(Verdict { is_error: Some(true), .. })) => "tool_error",
            Ok(Ok(Verdict { result_type: Some(asks @ "input_required"), .. })) => asks,
            Ok(_) => OK,
            Err(error) => error.code(),
        });
        outcome
    }
}

impl Drop for OpenEntry<'_> {
    fn drop(&mut self) {
        self.audit.enqueue(std::mem::take(&mut self.row), self.began.elapsed());
    }
}

/// A user's id is left out, since the trail outlives their erasure.
fn callers_row(request: &Request, action: &str, mod_id: &str, subject: &str, outcome: &str) -> AuditRow {
    let Caller { kind, id, via, .. } = &*request.caller;
    let actor = match (kind, via.last().or(id.as_ref().filter(|_| *kind == CallerKind::Mod))) {
        (_, Some(calling_mod)) => format_compact!("mod {calling_mod}"),
        (CallerKind::Operator, _) => operator_as_actor(id.as_deref()),
        (CallerKind::User, _) => "user".into(),
        (CallerKind::Application, _) => "application".into(),
        _ => "agent".into(),
    };
    AuditRow {
        is_call: true,
        actor,
        action: action.into(),
        agent_id: id.as_deref().filter(|_| *kind == CallerKind::Agent).unwrap_or_default().into(),
        mod_id: short(mod_id),
        subject: short(subject),
        outcome: outcome.into(),
        request_id: request.id.as_str().into(),
        ..AuditRow::default()
    }
}

fn operators_row(action: &str, about: About, outcome: &str) -> AuditRow {
    let text = |text: Option<String>| short(&text.unwrap_or_default());
    AuditRow {
        actor: operator_as_actor(about.operator.as_deref()),
        action: action.into(),
        agent_id: text(about.agent),
        mod_id: text(about.mod_id),
        subject: text(about.subject),
        outcome: outcome.into(),
        ..AuditRow::default()
    }
}

fn operator_as_actor(name: Option<&str>) -> CompactString {
    name.map_or("operator".into(), |name| short(&format!("operator {name}")))
}

fn short(text: &str) -> CompactString {
    if text.len() <= MAX_TEXT_BYTES { text.into() } else { shorten(text, MAX_TEXT_BYTES).into() }
}

fn stamped(mut row: Box<AuditRow>, duration: Duration) -> Box<AuditRow> {
    row.at_micros = Timestamp::now().as_microsecond();
    row.duration_micros = duration.as_micros().try_into().unwrap_or(i64::MAX);
    row
}

async fn write(store: Store, mut queue: mpsc::Receiver<Job>, shared: Arc<Shared>, kept: usize) {
    let mut jobs = Vec::new();
    let mut last_micros = 0;
    let mut untrimmed = kept;
    let mut rows = Vec::new();
    loop {
        // Rows that are left over wait for the database to come back.
        tokio::select! {
            first = queue.recv() => match first {
                Some(first) => jobs.push(first),
                None => return,
            },
            () = store.wait_until_available(), if !rows.is_empty() => {}
        }
        if queue.len() < BATCH {
            _ = tokio::time::timeout(GATHERING, shared.hurry.notified()).await;
        }
        jobs.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(QUEUE));
        let lost = if rows.len() < QUEUE { shared.lost.swap(0, Relaxed) } else { 0 };
        let mut waiting = Vec::new();
        let is_outage = !rows.is_empty();
        for job in jobs.drain(..).chain((lost > 0).then(|| gap(lost))) {
            match job {
                Job::Flush(done) => waiting.push(done),
                Job::Write(row) if is_outage && rows.len() >= QUEUE && row.actor != HOST => {
                    _ = shared.lost.fetch_add(1, Relaxed)
                }
                Job::Write(row) => {
                    // Times are made unique, so that a time can serve as the cursor for paging.
                    last_micros = row.at_micros.max(last_micros + 1);
                    rows.push(AuditRow { at_micros: last_micros, ..*row });
                }
            }
        }
        let mut done = 0;
        for batch in rows.chunks(BATCH) {
            match store.unless_outage(store.add_audit_rows(batch)).await {
                Ok(()) => {}
                Err(error) if error.is_outage => break,
                Err(error) => {
                    tracing::warn!("{} audit entries were not written: {error}", batch.len());
                    let count = |row: &AuditRow| if row.actor == HOST { lost.max(1) } else { 1 };
                    shared.lost.fetch_add(batch.iter().map(count).sum(), Relaxed);
                }
            }
            done += batch.len();
        }
        rows = rows.split_off(done);
        // Trimming scans every kept row, so it waits until the limit is exceeded by a tenth.
        untrimmed = untrimmed.saturating_add(done);
        if done > 0
            && untrimmed > kept / 10
            && store.trim_audit(kept.try_into().unwrap_or(i64::MAX)).await.is_ok()
        {
            untrimmed = 0;
        }
        for flushed in waiting {
            _ = flushed.send(());
        }
        jobs.shrink_to(BATCH);
    }
}

fn gap(lost: usize) -> Job {
    let subject = format!("{lost} entries were not recorded").into();
    let row = AuditRow {
        actor: HOST.into(),
        action: "audit.gap".into(),
        subject,
        outcome: "overloaded".into(),
        ..AuditRow::default()
    };
    Job::Write(stamped(Box::new(row), Duration::ZERO))
}
