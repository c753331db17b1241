//! Generations that outlive the call, and the instance, that asked for them.

use std::sync::Arc;

use jiff::Timestamp;
use modhost_common::error::{Code, Result};
use modhost_protocol::{
    ModId,
    services::{
        Generation, ModelError, ModelRequest, RunStatus,
        wire::{Generate, Submission},
    },
    text::excerpt,
};
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use super::{Models, generations::with_error, queries};

impl Models {
    pub(super) async fn submit(self: &Arc<Self>, owner: &ModId, mut asked: Generate) -> Result<Submission> {
        let key = asked.idempotency_key.take().filter(|key| !key.is_empty()).ok_or_else(|| {
            Code::InvalidArguments
                .because("a submission needs an `idempotencyKey`")
                .fix("name the work, such as `digest:2027-01-31`")
        })?;
        let mut request = asked.into_request();
        let id = hex::encode(Sha256::digest(&key));
        let hash = hex::encode(Sha256::digest(serde_json::json!(request).to_string()));
        if queries::submission(&self.store, owner, &id).await?.is_none() {
            let quota = self.quota(owner);
            self.resolve(&mut request).await?;
            let permit = Arc::clone(&quota.submissions).try_acquire_owned().map_err(|_| {
                Code::Overloaded
                    .because(format!("`{owner}` has too many submissions that have not ended"))
                    .fix("wait for some")
            })?;
            // The deadline allows one timeout of waiting for a permit, and another of running.
            if queries::add_submission(
                &self.store,
                owner,
                &id,
                &hash,
                Timestamp::now() + self.model_timeout() * 21 / 10,
            )
            .await?
            {
                let models = Arc::clone(self);
                let its_owner = owner.clone();
                let its_id = id.clone();
                self.background.tasks.spawn(async move {
                    models.run_submission(&its_owner, &its_id, request, &quota.stopped).await;
                    drop(permit);
                });
                return self.submission(owner, &id).await;
            }
        }
        if queries::submission(&self.store, owner, &id).await?.is_some_and(|known| known.request_hash != hash)
        {
            return Err(Code::Conflict
                .because(format!("the key `{}` was submitted with another request", excerpt(&key)))
                .fix("give each request a key of its own"));
        }
        let mut known = self.submission(owner, &id).await?;
        known.replayed = true;
        Ok(known)
    }

    pub(super) async fn submission(&self, owner: &ModId, id: &str) -> Result<Submission> {
        let missing = || {
            Code::NotFound("generation_not_found")
                .because(format!("`{owner}` has no submission `{}`", excerpt(id)))
        };
        let record = queries::submission(&self.store, owner, id).await?.ok_or_else(missing)?;
        let mut found = Submission::default();
        found.status = match &record.generation {
            Some(generation) if generation.error.is_some() => RunStatus::Failed,
            Some(_) => RunStatus::Succeeded,
            None if record.is_overdue => RunStatus::Interrupted,
            None => RunStatus::Running,
        };
        found.id = id.into();
        found.generation = record.generation;
        Ok(found)
    }

    async fn run_submission(
        &self,
        owner: &ModId,
        id: &str,
        request: ModelRequest,
        stopped: &CancellationToken,
    ) {
        let generation =
            self.generate(owner, request, None, stopped.clone()).await.unwrap_or_else(|refusal| {
                with_error(Generation::default(), ModelError::new(refusal.code(), refusal.to_string()))
            });
        let is_interrupted = generation.error.is_some() && stopped.is_cancelled();
        if let Err(error) =
            queries::end_submission(&self.store, owner, id, (!is_interrupted).then_some(&generation)).await
        {
            tracing::warn!("a generation that {owner} submitted was not stored: {error}");
        }
    }
}
