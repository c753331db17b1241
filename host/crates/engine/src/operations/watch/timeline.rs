//! What has happened to a mod: its releases, its crashes, and what operators did to it.

use jiff::Timestamp;
use modhost_common::error::Result;
use serde::Serialize;
use utoipa::ToSchema;

use super::crashes;
use crate::{audit, audit::AuditQuery, engine::Engine, operations::releases};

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
    /// `installed`, `upgraded`, `rolled-back`, `crashed`, `failed-probation`, `enabled`, `disabled`, `restarted` or `refused`.
    kind: String,
    version: Option<String>,
    /// A release's digest, the reason for a crash or a failed probation, or what was refused with which error.
    detail: Option<String>,
}

pub async fn timeline(engine: &Engine, name: &str) -> Result<Timeline> {
    let record = engine.find(name).await?;
    let mut events = Vec::new();
    for arrived in engine.store().promotions(&record.id).await? {
        let time = arrived.time;
        let kind = arrived.replacement;
        let version = arrived.version;
        events.push(Milestone { time, kind, version, detail: Some(arrived.digest) });
    }
    for crash in crashes(engine, name).await? {
        let time = crash.time;
        let version = crash.version;
        events.push(Milestone { time, kind: "crashed".into(), version, detail: Some(crash.reason) });
    }
    for entry in engine.audit().read(AuditQuery::changes_to(name)).await? {
        let (kind, detail) = match (entry.action.as_str(), entry.outcome.as_str()) {
            ("enable", audit::OK) => ("enabled", None),
            ("disable", audit::OK) => ("disabled", None),
            ("restart", audit::OK) => ("restarted", None),
            ("probation", _) => ("failed-probation", entry.subject),
            (_, audit::OK) => continue,
            (action @ ("enable" | "restart" | "rollback" | "install"), error) => {
                ("refused", Some(format!("{action}: {error}")))
            }
            _ => continue,
        };
        events.push(Milestone { time: entry.time, kind: kind.into(), version: None, detail });
    }
    events.sort_by_key(|event| std::cmp::Reverse(event.time));
    events.truncate(SHOWN);
    let earlier = releases::earlier_release(engine, &record).await.ok();
    Ok(Timeline { events, rollback_to: earlier.map(|release| release.label().into()) })
}
