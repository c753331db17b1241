//! Calls that wait for a person.
//!
//! A call's row is in the store, so that it can be allowed on any host. The call itself stays on the host that took it,
//! with the arguments that the row shows, and deletes the row as it reads the verdict. So an approval is used once, and
//! for nothing else.

mod queries;
pub mod verbs;

use std::{pin::pin, sync::Arc, time::Duration};

use jiff::Timestamp;
use modhost_common::{
    error::{Code, Error, Result},
    util::random,
};
use modhost_engine::{engine::Engine, webhook};
use modhost_protocol::{ModId, RawJson, text::excerpt};
use modhost_store::Store;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use utoipa::ToSchema;

use super::{Agent, Catalog};

/// How often a waiting call tells its client and the store that it is still there.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
/// A row that has not been renewed for this long is that of a host that has died.
const HELD_FOR: Duration = Duration::from_secs(30);
/// How often a call looks for a verdict from another host.
const POLL: Duration = Duration::from_millis(250);
const MAX_WAITING: i64 = 32;
const MAX_ARGUMENT_BYTES: usize = 1024 * 1024;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Approval {
    pub id: String,
    pub agent: String,
    #[serde(rename = "mod")]
    pub mod_id: String,
    pub tool: String,
    /// Exactly as the tool would get them.
    #[schema(value_type = Object)]
    pub arguments: RawJson,
    /// The same as text, for a client whose JSON would round a number or drop a repeated key.
    pub arguments_text: String,
    #[schema(value_type = String, format = DateTime)]
    pub asked_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Allowed,
    Denied,
}

/// Deletes the row of a call that ends without a verdict.
struct OpenRow {
    store: Store,
    id: Option<String>,
}

impl Catalog {
    /// Returns once a person has allowed the call. `keep_alive` is awaited at once and then every few seconds, with the
    /// approval's id.
    pub async fn await_approval<F: Future<Output = ()>>(
        &self,
        engine: &Engine,
        agent: &Agent,
        (id, tool, arguments): (&ModId, &str, &RawJson),
        mut keep_alive: impl FnMut(String) -> F,
    ) -> Result<()> {
        if arguments.as_str().len() > MAX_ARGUMENT_BYTES {
            return Err(Code::TooLarge
                .because(format!("a person must read this call, and its arguments are longer than {MAX_ARGUMENT_BYTES} bytes"))
                .fix("send less"));
        }
        let limit = engine.limits().approval_time_limit();
        let asked_at = Timestamp::now();
        let approval = Approval {
            id: random::hex::<6>(),
            agent: agent.record.id.clone(),
            mod_id: id.to_string(),
            tool: tool.into(),
            arguments: arguments.clone(),
            arguments_text: String::new(),
            asked_at,
            expires_at: asked_at + limit,
        };
        let store = &self.store;
        let mut row = OpenRow { store: store.clone(), id: Some(approval.id.clone()) };
        if !store.unless_outage(queries::add(store, &approval, MAX_WAITING)).await? {
            return Err(Code::Overloaded
                .because(format!(
                    "`{}` has {MAX_WAITING} calls that wait for a person already",
                    approval.agent
                ))
                .fix("wait for those"));
        }
        let Approval { id: approval_id, agent, mod_id, tool, expires_at, .. } = &approval;
        tracing::info!(
            "{mod_id}: a call of {agent} to {} waits for `modhost approvals allow {approval_id}`",
            excerpt(tool)
        );
        let news = json!({"type": "approval", "time": asked_at, "id": mod_id, "approval": approval_id, "agent": agent,
                          "tool": tool, "expiresAt": expires_at});
        webhook::tell(&engine.context().config, mod_id, &news);

        let deadline = Instant::now() + limit;
        let mut next_keep_alive = Instant::now();
        while Instant::now() < deadline && !engine.closing().is_cancelled() {
            let decided = pin!(self.decided.notified());
            if next_keep_alive <= Instant::now() {
                next_keep_alive += KEEP_ALIVE;
                keep_alive(approval_id.clone()).await;
                _ = store.unless_outage(queries::renew(store, approval_id)).await;
            }
            // The call waits on through an outage.
            if store
                .unless_outage(queries::is_waiting(store, approval_id))
                .await
                .is_ok_and(|is_waiting| !is_waiting)
            {
                break;
            }
            _ = timeout(POLL, decided).await;
        }
        let verdict = store.unless_outage(queries::take_verdict(store, approval_id)).await?;
        row.id = None;
        match verdict {
            Some(Verdict::Allowed) => Ok(()),
            Some(Verdict::Denied) => {
                Err(not_approved("a person has denied it").fix("do not try it in another way; ask them why"))
            }
            None if engine.closing().is_cancelled() => {
                Err(not_approved("the host is shutting down").fix("make it again shortly"))
            }
            None => Err(not_approved("nobody allowed it in time (limits.approval_ms)")
                .fix("make it again when a person is there")),
        }
    }

    /// Oldest first.
    pub async fn waiting_approvals(&self) -> Result<Vec<Approval>> {
        self.store.unless_outage(queries::waiting(&self.store)).await
    }

    /// Returns the agent, the mod and the tool of the call.
    pub async fn decide(&self, id: &str, verdict: Verdict) -> Result<(String, String, String)> {
        let decided = self.store.unless_outage(queries::decide(&self.store, id, verdict)).await?;
        self.decided.notify_waiters();
        decided.ok_or_else(|| {
            Code::NotFound("approval_not_found")
                .because(format!(
                    "no call waits under `{}`: it has been decided, has expired, or its agent has left",
                    excerpt(id)
                ))
                .fix("`modhost approvals list` shows those that wait")
        })
    }

    /// Deletes the rows that a host has left when it died. It never returns.
    pub(super) async fn forget_lapsed_approvals(self: Arc<Self>) {
        loop {
            sleep(HELD_FOR).await;
            _ = self.store.unless_outage(queries::delete_lapsed(&self.store)).await;
        }
    }
}

impl Drop for OpenRow {
    fn drop(&mut self) {
        if let Some((id, runtime)) = self.id.take().zip(tokio::runtime::Handle::try_current().ok()) {
            let store = self.store.clone();
            runtime.spawn(async move { store.unless_outage(queries::take_verdict(&store, &id)).await });
        }
    }
}

fn not_approved(why: &str) -> Error {
    Code::NotApproved.because(format!("the call was not made, since {why}"))
}
