//! What a granted tool call must pass before it is made: the agent's rate limits, and a person's approval.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use modhost_common::error::{Error, Result};
use modhost_engine::dispatch::{ModDispatcher, Request};
use modhost_protocol::RawJson;
use serde_json::{Value, json};

use super::{client_request::ClientRequest, parked::PARKED_PREFIX};
use crate::{
    catalog::{not_granted, tool_in_words},
    wire::{meta, method},
};

/// Progress must rise with each report, and the tool's own reports follow these.
const PROGRESS_STEP: f64 = 1e-6;

impl ClientRequest<'_> {
    /// A refusal is recorded in the audit trail as the call's outcome.
    pub(super) async fn clear_call(
        &self,
        mod_dispatcher: &ModDispatcher,
        name: &str,
        arguments: &RawJson,
    ) -> Result<()> {
        let host = &self.endpoint.host;
        let id = &mod_dispatcher.id;
        // A call that goes on after a question has been cleared, and keeps the arguments that it had then.
        let is_resumed =
            self.params.text("requestState").is_some_and(|state| state.starts_with(PARKED_PREFIX));
        if is_resumed {
            return Ok(());
        }
        // This is checked again when the call is made, but a grant that has come by then may be one that asks.
        let clear = async {
            if !self.agent.may_call(mod_dispatcher, name) {
                return Err(not_granted(self.agent, &tool_in_words(id, name)));
            }
            host.catalog.count_call(self.agent, id.as_str())?;
            if self.agent.must_ask(id, name) {
                Box::pin(self.await_person(mod_dispatcher, name, arguments)).await?;
            }
            Ok(())
        };
        clear.await.inspect_err(|refusal: &Error| {
            host.engine
                .audit()
                .begin_call(&Request::new(self.caller(), None), id.as_str(), name)
                .end(refusal.code());
        })
    }

    async fn await_person(
        &self,
        mod_dispatcher: &ModDispatcher,
        name: &str,
        arguments: &RawJson,
    ) -> Result<()> {
        let (host, id) = (&self.endpoint.host, &mod_dispatcher.id);
        let reports = AtomicU32::new(0);
        let keep_alive = async |approval: String| {
            if let Some(token) = self.meta.get::<Value>(meta::PROGRESS_TOKEN) {
                let progress = f64::from(reports.fetch_add(1, Relaxed)) * PROGRESS_STEP;
                let message = format!("Waiting for a person to allow this call ({approval}).");
                self.notify(
                    method::PROGRESS,
                    json!({meta::PROGRESS_TOKEN: token, "progress": progress, "message": message}),
                )
                .await;
            }
        };
        let waiting =
            host.catalog.await_approval(&host.engine, self.agent, (id, name, arguments), keep_alive);
        let waiting = host.catalog.while_allowed(
            self.agent,
            |agent| agent.may_call(mod_dispatcher, name),
            || tool_in_words(id, name),
            waiting,
        );
        // Nobody should be asked to allow a call whose answer nobody waits for.
        tokio::select! {
            outcome = waiting => outcome,
            () = self.origin.cancelled.cancelled() => Err(Error::cancelled()),
            () = self.exchange.client_left.cancelled() => Err(Error::cancelled()),
        }
    }
}
