//! A mod's requests to models: limits their concurrency, applies the budget and records the usage.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::civil::Date;
use modhost_common::error::{Code, Error, Result};
use modhost_protocol::{
    ModId,
    services::{Delta, Generation, Incomplete, Inspection, ModelError, ModelRequest},
};
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use super::{
    Models, adapters,
    adapters::{Attempt, context},
    connections, queries,
    queries::{Account, Budget},
};
use crate::preferences;

/// The output limit of a request that is under a budget if neither it nor its adapter sets one.
const BUDGETED_OUTPUT: u32 = 4096;
const MAX_OPEN_SUBMISSIONS: usize = 100;
const SETTLING_TIMEOUT: Duration = Duration::from_secs(60);
const SETTLING_POLL: Duration = Duration::from_millis(200);
const TRIAL_TIMEOUT: Duration = Duration::from_secs(60);

/// Limits one mod's concurrent requests and open submissions.
pub(super) struct Quota {
    calls: Semaphore,
    pub submissions: Arc<Semaphore>,
    /// Cancels the mod's submissions when it is disabled, or the host has stopped it.
    pub stopped: CancellationToken,
}

impl Models {
    /// A provider's failure is inside the generation, as is a request that is too long for it. An error means that no provider was asked.
    pub(super) async fn generate(
        &self,
        owner: &ModId,
        mut request: ModelRequest,
        deltas: Option<mpsc::Sender<Delta>>,
        cancelled: CancellationToken,
    ) -> Result<Generation> {
        let quota = self.quota(owner);
        let timeout = self.model_timeout();
        let permit =
            cancelled.run_until_cancelled(tokio::time::timeout(timeout, quota.calls.acquire())).await;
        let _permit = permit.ok_or_else(Error::cancelled)?.map_err(|_| {
            Code::Overloaded.because(format!(
                "`{owner}` has {} requests to models in flight (limits.model_calls)",
                self.config.limits().model_calls
            ))
        })?;
        let record = self.resolve(&mut request).await?;
        if let Some(Err(error)) = record.context_tokens.map(|size| context::check_fit(&request, size)) {
            let mut unsent = Generation::default();
            unsent.connection = record.id;
            unsent.model = request.model.unwrap_or_default();
            return Ok(with_error(unsent, error));
        }
        let connection = self.open_connection(&record).await?;
        let account = self.account(owner, &request).await?;
        // A budget must not cut an answer short that the adapter would have left room for.
        let usual =
            || self.adapters.body(&connection, &request).ok()?["max_tokens"].as_u64()?.try_into().ok();
        let wanted = request.max_tokens.or_else(usual).unwrap_or(BUDGETED_OUTPUT);
        let reserved = self.reserve(&account, &mut request, wanted, &cancelled).await?;
        let attempt = Attempt { max_bytes: self.config.limits().model_bytes, timeout, deltas, cancelled };
        let generation = self.adapters.generate(&connection, &request, attempt).await;
        // The answer has been paid for, so it is returned even if its usage cannot be recorded.
        if let Err(error) = queries::settle_tokens(&self.store, &account, reserved, generation.usage).await {
            tracing::warn!("what {owner} has used of a model was not recorded: {error}");
        }
        let is_counted = generation.error.is_none() && !generation.usage.is_estimate;
        let size = record.context_tokens.filter(|_| is_counted);
        Ok(match size.map(|size| context::check_room(generation.usage.input_tokens, size)) {
            Some(Err(error)) => with_error(generation, error),
            _ => generation,
        })
    }

    /// Lowers the request's `max_tokens` to what the budget has left. Requests in flight seldom use all that they
    /// have set aside, so it first waits a while for those.
    async fn reserve(
        &self,
        account: &Account,
        request: &mut ModelRequest,
        wanted: u32,
        cancelled: &CancellationToken,
    ) -> Result<u64> {
        let owner = &account.mod_id;
        let input = adapters::estimate(request).total;
        let time_limit = Instant::now() + SETTLING_TIMEOUT;
        loop {
            let mut is_waiting = false;
            let reserving = queries::reserve_tokens(&self.store, account, |budget| {
                let Some(Budget { left, set_aside }) = budget else { return Ok(0) };
                is_waiting = set_aside > 0 && left < input + u64::from(wanted) && Instant::now() < time_limit;
                if is_waiting || left <= input {
                    let others = if set_aside > 0 {
                        format!(" ({set_aside} more are set aside for requests in flight)")
                    } else {
                        String::new()
                    };
                    return Err(Code::BudgetExceeded
                        .because(format!("`{owner}` has {left} tokens left of today's budget{others}, and the request holds about {input}"))
                        .fix(format!("the operator raises it with `modhost models budget {owner} TOKENS`")));
                }
                let output = wanted.min((left - input).try_into().unwrap_or(u32::MAX));
                request.max_tokens = Some(output);
                Ok(input + u64::from(output))
            });
            let reserved = reserving.await;
            if !is_waiting {
                return reserved;
            }
            cancelled
                .run_until_cancelled(tokio::time::sleep(SETTLING_POLL))
                .await
                .ok_or_else(Error::cancelled)?;
        }
    }

    pub(super) async fn inspect(&self, owner: &ModId, mut request: ModelRequest) -> Result<Inspection> {
        let record = self.resolve(&mut request).await?;
        let mut found = Inspection::default();
        let body = self.adapters.body(&connections::without_key(&record), &request);
        let estimate = adapters::estimate(&request);
        found.body = body.map_err(|why| Code::InvalidArguments.because(why.message))?;
        found.model = connections::info(&record, request.model.as_deref().unwrap_or_default());
        found.fits = record.context_tokens.map(|size| context::check_fit(&request, size).is_ok());
        found.input_tokens = estimate.total;
        found.message_tokens = estimate.messages;
        found.tool_tokens = estimate.tools;
        found.budget_left = queries::budget_left(&self.store, &self.account(owner, &request).await?).await?;
        Ok(found)
    }

    /// Tests a connection for the operator by asking for one word. The usage counts against no mod.
    pub async fn try_connection(&self, id: &str, model: Option<String>) -> Result<Generation> {
        let mut request = ModelRequest::new("Answer with one word: ready").max_tokens(256);
        request.connection = Some(id.into());
        request.model = model;
        let connection = self.open_connection(&self.resolve(&mut request).await?).await?;
        let timeout = self.model_timeout().min(TRIAL_TIMEOUT);
        let cancelled = self.background.closing.clone();
        let attempt =
            Attempt { max_bytes: self.config.limits().model_bytes, timeout, deltas: None, cancelled };
        Ok(self.adapters.generate(&connection, &request, attempt).await)
    }

    /// Today's date in the operator's time zone.
    pub async fn today(&self) -> Result<Date> {
        Ok(preferences::today(&self.store).await?.date)
    }

    pub(super) fn model_timeout(&self) -> Duration {
        Duration::from_millis(self.config.limits().model_ms.min(u32::MAX.into()))
    }

    pub(super) fn quota(&self, owner: &ModId) -> Arc<Quota> {
        let new = || {
            let calls = Semaphore::new(self.config.limits().model_calls.min(Semaphore::MAX_PERMITS));
            let submissions = Arc::new(Semaphore::new(MAX_OPEN_SUBMISSIONS));
            Arc::new(Quota { calls, submissions, stopped: self.background.abandoned.child_token() })
        };
        Arc::clone(self.quotas.lock().entry(owner.clone()).or_insert_with(new))
    }

    async fn account(&self, owner: &ModId, request: &ModelRequest) -> Result<Account> {
        let connection = request.connection.clone().unwrap_or_default();
        let model = request.model.clone().unwrap_or_default();
        Ok(Account { mod_id: owner.to_string(), day: self.today().await?.to_string(), connection, model })
    }
}

pub(super) fn with_error(mut generation: Generation, error: ModelError) -> Generation {
    generation.error = Some(error);
    generation.incomplete = Some(Incomplete::Error);
    generation
}
