//! What the host does about a bad release or a fatal call, as operators see it.

use jiff::Timestamp;
use modhost_protocol::ModId;
use modhost_store::mods::{ModRecord, ProbationFailure};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::ToSchema;

use crate::{dispatch::Closure, engine::Engine};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "verdict", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Probation {
    Pending,
    Failed {
        #[schema(value_type = String, format = DateTime)]
        time: Timestamp,
        /// The digest of the release that failed.
        release: String,
        /// The release before is the current one again.
        #[schema(rename = "takenBack")]
        taken_back: bool,
        message: String,
    },
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ClosedCall {
    /// Such as `POST /notes` or `tool find`.
    pub call: String,
    /// Whom it is closed to, in words.
    pub to: String,
    #[schema(value_type = String, format = DateTime)]
    pub until: Timestamp,
}

impl Probation {
    pub(super) fn of(record: &ModRecord) -> Option<Self> {
        let failed = |ProbationFailure { time, release, is_taken_back, message }| Self::Failed {
            time,
            release,
            taken_back: is_taken_back,
            message,
        };
        let pending = record.current.fallback.as_ref().map(|_| Self::Pending);
        record.probation_failure.clone().map(failed).or(pending)
    }
}

pub(super) fn closed_calls(engine: &Engine, id: &ModId) -> Vec<ClosedCall> {
    let found = engine.dispatcher().and_then(|dispatcher| dispatcher.for_mod(id.as_str()));
    let closed = |Closure { call, scope, until }| ClosedCall {
        call,
        to: scope.describe(),
        until: Timestamp::now() + (until - Instant::now()),
    };
    found.iter().flat_map(|mod_dispatcher| mod_dispatcher.closures()).map(closed).collect()
}
