//! The verbs for the operator's name and time zone.

use modhost_engine::engine::verb::{Input, Verb, Verbs};
use modhost_protocol::services::OperatorInfo;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::OperatorInfoService;
use crate::scheduler::Scheduler;

pub const SHOW: Verb<0, OperatorInfo> = Verb::get("show_operator", "operator")
    .for_viewers()
    .summary("Show the operator's name and time zone.")
    .answers_as::<Identity>("The name and time zone that mods are told");

pub const SET: Verb<0, OperatorInfo, Identity> = Verb::put("set_operator", "operator")
    .summary("Set the operator's name or time zone.")
    .answers_as::<Identity>("The name and time zone that mods are told")
    .audit("operator");

pub(crate) fn verbs() -> Verbs {
    Verbs::new().add(SHOW, async |engine, _| engine.service::<OperatorInfoService>()?.operator().await).add(
        SET,
        async |engine, Input { body: Identity { name, timezone }, .. }| {
            let scheduler = engine.service::<Scheduler>()?;
            engine
                .service::<OperatorInfoService>()?
                .set_operator(&scheduler, name.as_deref(), timezone.as_deref())
                .await
        },
    )
}

/// What is absent stays, and what is empty goes back to its default.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Identity {
    pub name: Option<String>,
    /// An IANA name. The default is the host's machine's.
    pub timezone: Option<String>,
}
