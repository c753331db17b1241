//! What has happened to a mod: its releases, its crashes, and what operators did to it.

use jiff::Timestamp;
use modhost_common::error::Result;
use modhost_package::source::tags;
use serde::Serialize;
use utoipa::ToSchema;

use super::crashes;
use crate::{
    audit,
    audit::{AuditEntry, AuditQuery},
    engine::Engine,
    operations::releases,
    supervisor::CrashRecord,
};

const SHOWN: usize = 100;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Timeline {
    /// Newest first.
    events: Vec<Milestone>,
    /// The version, or the start of the digest, that a rollback would return to.
    rollback_to: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Milestone {
    #[schema(value_type = String, format = DateTime)]
    time: Timestamp,
    /// `installed`, `upgraded`, `downgraded`, `rolled-back`, `crashed`, `failed-trial`, `failed-probation`, `enabled`,
    /// `disabled`, `restarted`, `uninstalled` or `refused`.
    kind: String,
    version: Option<String>,
    /// A release's digest, the reason for a crash or a failed probation, or what was refused with which error.
    detail: Option<String>,
}

pub async fn timeline(engine: &Engine, name: &str) -> Result<Timeline> {
    let record = engine.find(name).await?;
    let promotions = engine.store().promotions(&record.id).await?;
    let mut events = Vec::new();
    for (index, arrived) in promotions.iter().enumerate() {
        let before = promotions.get(index + 1).and_then(|before| before.version.as_ref());
        let is_lower = before
            .zip(arrived.version.as_ref())
            .is_some_and(|(before, now)| tags::version_in(now).is_some() && tags::is_higher(before, now));
        let kind =
            if is_lower && arrived.replacement == "upgraded" { "downgraded" } else { &arrived.replacement };
        let detail = Some(arrived.digest.clone());
        events.push(Milestone {
            time: arrived.time,
            kind: kind.into(),
            version: arrived.version.clone(),
            detail,
        });
    }
    for CrashRecord { time, version, reason, on_trial, .. } in crashes(engine, name).await? {
        let kind = if on_trial { "failed-trial" } else { "crashed" };
        events.push(Milestone { time, kind: kind.into(), version, detail: Some(reason) });
    }
    // The audit trail outlives a purge, and the history of releases does not.
    let since = promotions.last().filter(|first| first.replacement == "installed").map(|first| first.time);
    let changes = engine.audit().read(AuditQuery { since, ..AuditQuery::changes_to(name) }).await?;
    events.extend(changes.into_iter().filter_map(of_change));
    events.sort_by_key(|event| std::cmp::Reverse(event.time));
    events.truncate(SHOWN);
    let earlier = releases::earlier_release(engine, &record).await.ok();
    Ok(Timeline { events, rollback_to: earlier.map(|release| release.label().into()) })
}

fn of_change(AuditEntry { time, action, outcome, subject, .. }: AuditEntry) -> Option<Milestone> {
    let (kind, detail) = match (action.as_str(), outcome.as_str()) {
        ("enable", audit::OK) => ("enabled", None),
        ("enable", "needs_config") => ("enabled", Some("it waited for a required value".into())),
        ("disable", audit::OK) => ("disabled", None),
        ("restart", audit::OK) => ("restarted", None),
        ("uninstall", audit::OK) => ("uninstalled", None),
        ("probation", _) => ("failed-probation", subject),
        // The first two ask the operator for a consent, and a failed trial has its own entry.
        (_, audit::OK) | ("rollback", "new_permissions" | "conflict" | "start_failed") => return None,
        ("enable" | "restart" | "rollback", error) => ("refused", Some(format!("{action}: {error}"))),
        _ => return None,
    };
    Some(Milestone { time, kind: kind.into(), version: None, detail })
}
