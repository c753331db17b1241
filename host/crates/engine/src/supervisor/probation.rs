//! Records the verdict on a release, and returns to the release before if it has failed.

use std::sync::Arc;

use jiff::Timestamp;
use modhost_common::{
    error::{Code, Result},
    release::Release,
};
use modhost_protocol::{ModId, points::OnFailure};
use modhost_store::mods::{ModRecord, ProbationFailure};

use super::{Event, Supervisor, plan};
use crate::{audit::About, needs};

impl Supervisor {
    pub(super) async fn end_probation(
        &self,
        id: &ModId,
        digest: &str,
        failure: Option<String>,
    ) -> Result<()> {
        let store = &self.context.store;
        let Some(reason) = failure else { return store.pass_probation(id, digest).await };
        let Some(record) = store.installed(id).await?.filter(|record| record.current.digest == digest) else {
            return Ok(());
        };
        let release = self.context.release(id, &record.current)?;
        let log = self.context.logs.of(id);
        let reason = log.clean(reason);
        let label = release.label();
        let fallback = self.fallback_of(&record, &release).await?;
        let message = match &fallback {
            Ok(earlier) => format!("{label} was taken back, and {} serves again: {reason}", earlier.label()),
            Err(obstacle) => {
                format!("{label} has failed its probation: {reason}; it stays, since {obstacle}")
            }
        };
        let version =
            fallback.as_ref().map_or(&release.manifest, |earlier| &earlier.manifest).version.clone();
        let fallback = fallback.ok().map(|earlier| earlier.digest.clone());
        let failure = ProbationFailure {
            time: Timestamp::now(),
            release: digest.into(),
            is_taken_back: fallback.is_some(),
            message,
        };
        // Another host may have been first.
        if !store.fail_probation(id, &failure, fallback.as_deref()).await? {
            return Ok(());
        }
        let ProbationFailure { time, message, is_taken_back, .. } = failure;
        log.note("error", &message, None);
        tracing::error!("{id}: {message}");
        let about =
            About { mod_id: Some(id.to_string()), subject: Some(message.clone()), ..About::default() };
        self.context.audit.record_own(
            "probation",
            about,
            if is_taken_back { "taken_back" } else { "failed" },
        );
        let observed = self.observe(id).unwrap_or_default();
        self.notices.tell_webhook(Event {
            time,
            id: id.to_string(),
            state: observed.state,
            version,
            restarts: observed.restarts,
            error: Some(message),
        });
        Ok(())
    }

    /// The release to return to, or what stands in the way.
    async fn fallback_of(
        &self,
        record: &ModRecord,
        release: &Release,
    ) -> Result<Result<Arc<Release>, String>> {
        let ModRecord { id, current, data_version, .. } = record;
        let releases = self.context.store.releases(id).await?;
        let Some(earlier) =
            releases.iter().find(|release| Some(&release.digest) == current.fallback.as_ref())
        else {
            return Ok(Err("the release before is no longer kept".into()));
        };
        Ok(match plan::spec(&self.context, id, earlier).await {
            Err(error) if error.code == Code::StoreUnavailable => return Err(error),
            Err(error) => Err(format!("the release before cannot start: {}", error.message)),
            Ok(spec) if data_version.is_some_and(|version| version != spec.policy.data_version) => Err(
                format!("it has migrated the mod's data; `modhost rollback {id} --restore-data` undoes that"),
            ),
            Ok(spec) => self.loss_with(&spec.release, release).await?.map_or(Ok(spec.release), Err),
        })
    }

    /// What the application or other mods would lose with the earlier release. A user who makes a new guard fail must not
    /// be rid of it.
    async fn loss_with(&self, earlier: &Release, current: &Release) -> Result<Option<String>> {
        let [kept, extended] =
            [earlier, current].map(|release| self.context.config.get().policy_for(release).extends);
        let lost =
            self.context.points.declarations_of(extended.keys().filter(|name| !kept.contains_key(*name)));
        if let Some((name, _)) = lost.iter().find(|(_, point)| point.on_failure == OnFailure::Reject) {
            return Ok(Some(format!("the release before does not extend `{name}`, whose runs fail closed")));
        }
        match needs::check_replacement(&self.context, earlier, true, false).await {
            Err(error) if error.code == Code::UnmetDependency => Ok(Some(error.message)),
            checked => checked.map(|()| None),
        }
    }
}
