//! The audit trail: who did what, and how it ended. It is never given an argument, a result or a secret.
//!
//! A call only queues its entry. One task writes them in batches.

mod writer;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use compact_str::{CompactString, format_compact};
use jiff::Timestamp;
use modhost_common::error::Result;
use modhost_protocol::{Caller, CallerKind, ModId, text::shorten};
use modhost_store::{
    Store,
    records::{AuditFilter, AuditRecord},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use self::writer::Queue;
use crate::dispatch::Request;

pub const OK: &str = "ok";
/// The actor of an entry that nobody asked for.
const HOST: &str = "host";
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
    queue: Arc<Queue>,
}

/// The entry of a call that is under way. If it is dropped before it is ended, the call is recorded as cancelled.
pub struct OpenEntry<'a> {
    audit: &'a Audit,
    began: Instant,
    record: AuditRecord,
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
        let queue = Arc::<Queue>::default();
        tokio::spawn(writer::write(store.clone(), Arc::clone(&queue), kept));
        Self { store, queue }
    }

    pub fn begin_call(&self, request: &Request, mod_id: &str, tool: &str) -> OpenEntry<'_> {
        OpenEntry {
            audit: self,
            began: Instant::now(),
            record: callers_record(request, "call", mod_id, tool, "cancelled"),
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
        self.enqueue(callers_record(request, "point", id.as_str(), point, outcome), duration);
    }

    /// Records the application's traffic, which is queued and kept as tool calls are.
    pub fn record_traffic(&self, action: &str, about: About, outcome: &str, duration: Duration) {
        self.enqueue(AuditRecord { is_call: true, ..operators_record(action, about, outcome) }, duration);
    }

    /// Records a change that the host has made by itself.
    pub fn record_own(&self, action: &str, about: About, outcome: &str) {
        self.enqueue(
            AuditRecord { actor: HOST.into(), ..operators_record(action, about, outcome) },
            Duration::ZERO,
        );
    }

    fn enqueue(&self, record: AuditRecord, duration: Duration) {
        self.queue.offer(stamped(record, duration));
    }

    /// Returns once it is written, since a command's process may end next.
    pub async fn record_change(&self, action: &str, about: About, outcome: &str, duration: Duration) {
        let record = operators_record(action, about, outcome);
        self.queue.add(stamped(record, duration));
        self.flush().await;
    }

    /// Returns once all that has been recorded so far is in the store.
    pub async fn flush(&self) {
        self.queue.flush().await;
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
        let entry = |record: AuditRecord| AuditEntry {
            time: Timestamp::from_microsecond(record.at_micros).unwrap_or_default(),
            actor: record.actor.into(),
            action: record.action.into(),
            agent: present(record.agent_id),
            mod_id: present(record.mod_id),
            subject: present(record.subject),
            outcome: record.outcome.into(),
            duration_ms: record.duration_micros as f64 / 1000.0,
            request_id: present(record.request_id),
        };
        Ok(self.store.audit_records(&filter).await?.into_iter().map(entry).collect())
    }
}

impl Drop for Audit {
    fn drop(&mut self) {
        self.queue.close();
    }
}

impl OpenEntry<'_> {
    pub fn end(mut self, outcome: &str) {
        self.record.outcome = outcome.into();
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
        self.audit.enqueue(std::mem::take(&mut self.record), self.began.elapsed());
    }
}

/// A user's id is left out, since the trail outlives their erasure.
fn callers_record(
    request: &Request,
    action: &str,
    mod_id: &str,
    subject: &str,
    outcome: &str,
) -> AuditRecord {
    let Caller { kind, id, via, .. } = &*request.caller;
    let actor = match (kind, via.last().or(id.as_ref().filter(|_| *kind == CallerKind::Mod))) {
        (_, Some(calling_mod)) => format_compact!("mod {calling_mod}"),
        (CallerKind::Operator, _) => operator_as_actor(id.as_deref()),
        (CallerKind::User, _) => "user".into(),
        (CallerKind::Application, _) => "application".into(),
        _ => "agent".into(),
    };
    AuditRecord {
        is_call: true,
        actor,
        action: action.into(),
        agent_id: id.as_deref().filter(|_| *kind == CallerKind::Agent).unwrap_or_default().into(),
        mod_id: short(mod_id),
        subject: short(subject),
        outcome: outcome.into(),
        request_id: request.id.as_str().into(),
        ..AuditRecord::default()
    }
}

fn operators_record(action: &str, about: About, outcome: &str) -> AuditRecord {
    let text = |text: Option<String>| short(&text.unwrap_or_default());
    AuditRecord {
        actor: operator_as_actor(about.operator.as_deref()),
        action: action.into(),
        agent_id: text(about.agent),
        mod_id: text(about.mod_id),
        subject: text(about.subject),
        outcome: outcome.into(),
        ..AuditRecord::default()
    }
}

fn operator_as_actor(name: Option<&str>) -> CompactString {
    name.map_or("operator".into(), |name| short(&format!("operator {name}")))
}

fn short(text: &str) -> CompactString {
    if text.len() <= MAX_TEXT_BYTES { text.into() } else { shorten(text, MAX_TEXT_BYTES).into() }
}

fn stamped(record: AuditRecord, duration: Duration) -> AuditRecord {
    let duration_micros = duration.as_micros().try_into().unwrap_or(i64::MAX);
    AuditRecord { at_micros: Timestamp::now().as_microsecond(), duration_micros, ..record }
}
