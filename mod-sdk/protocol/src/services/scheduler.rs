//! A mod's jobs, and their runs.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::check_name;
use crate::{registrations::MAX_MILLISECONDS, text::excerpt};

const MAX_RETRIES: u32 = 20;
const MAX_NAME_BYTES: usize = 256;
const MAX_BYTES: usize = 64 * 1024;

/// What to run, and when. It has one of `cron`, `every_ms` and `at`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Job {
    /// Names it among the mod's jobs.
    pub id: String,
    /// For people.
    pub name: Option<String>,
    /// Five fields, or six with seconds first.
    pub cron: Option<String>,
    /// The IANA time zone of `cron`. Without it, the operator's.
    #[serde(alias = "timeZone")]
    pub timezone: Option<String>,
    /// An interval, of a second or more. The first run is one interval from now.
    pub every_ms: Option<u64>,
    /// One run.
    pub at: Option<Timestamp>,
    /// The handler to call. Without it, the one named as the job is.
    pub handler: Option<String>,
    /// The handler's input.
    pub payload: Value,
    /// With `prompt`: the agent that is to have it.
    pub agent_id: Option<String>,
    /// In place of a handler: work for an agent, which the embedding application takes up.
    pub prompt: Option<String>,
    /// A job that is not enabled runs only when it is triggered.
    pub enabled: bool,
    /// How many more attempts a run gets after it fails or is interrupted.
    pub retries: u32,
    /// The wait before the first of them. Each later wait is twice as long, up to an hour.
    pub retry_delay_ms: u64,
    /// What becomes of times that pass while it cannot run.
    pub missed: Missed,
}

/// What becomes of the times that pass while the host is down, the mod is disabled or the job is still running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Missed {
    /// They become one run, as soon as it can be made.
    #[default]
    RunOnce,
    /// A run that would start over a minute late is recorded as skipped.
    Skip,
}

/// A job as the host has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ScheduledJob {
    /// As the mod set it.
    #[serde(flatten)]
    pub job: Job,
    /// The operator has stopped it, which the mod cannot undo.
    pub paused: bool,
    /// Absent if it is disabled, paused or over.
    pub next_run_at: Option<Timestamp>,
    /// Its newest run.
    pub last_run: Option<Run>,
}

/// One run of a job, with all its attempts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Run {
    /// The same for each attempt.
    pub id: String,
    /// Its job.
    pub job_id: String,
    /// How it stands.
    pub status: RunStatus,
    /// It was triggered, and not scheduled.
    pub manual: bool,
    /// How many attempts have begun.
    pub attempts: u32,
    /// When it was due.
    pub scheduled_at: Timestamp,
    /// When its last attempt began.
    pub started_at: Option<Timestamp>,
    /// When it came to its final status.
    pub ended_at: Option<Timestamp>,
    /// Why its last attempt failed, why it has to wait, or why its result was not kept.
    pub error: Option<String>,
    /// What its handler returned, unless that was over 16 KiB.
    pub result: Value,
}

/// How a [`Run`] stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum RunStatus {
    /// An attempt is still to come.
    #[default]
    Queued,
    /// Its handler has been called.
    Running,
    /// Its prompt waits for the embedding application.
    Waiting,
    /// It is done.
    Succeeded,
    /// Its last attempt failed.
    Failed,
    /// The mod or the host ended during its last attempt, so it may be partly done.
    Interrupted,
    /// See [`Missed::Skip`].
    Skipped,
    /// The operator ended it, so it may be partly done.
    Cancelled,
    /// A status that is newer than this program.
    #[serde(other)]
    Unknown,
}

impl Default for Job {
    fn default() -> Self {
        let (id, name, cron, timezone, every_ms, at) = Default::default();
        let (handler, payload, agent_id, prompt, retries, missed) = Default::default();
        let enabled = true;
        let retry_delay_ms = 10_000;
        Self {
            id,
            name,
            cron,
            timezone,
            every_ms,
            at,
            handler,
            payload,
            agent_id,
            prompt,
            enabled,
            retries,
            retry_delay_ms,
            missed,
        }
    }
}

impl Job {
    /// Runs at the times of a cron pattern, such as `30 18 * * MON-FRI`.
    pub fn cron(id: impl Into<String>, pattern: impl Into<String>) -> Self {
        Self { id: id.into(), cron: Some(pattern.into()), ..Self::default() }
    }

    /// Runs at an interval.
    pub fn every(id: impl Into<String>, interval: Duration) -> Self {
        Self { id: id.into(), every_ms: Some(milliseconds(interval)), ..Self::default() }
    }

    /// Runs once.
    pub fn once(id: impl Into<String>, at: Timestamp) -> Self {
        Self { id: id.into(), at: Some(at), ..Self::default() }
    }

    /// Sets [`timezone`](Self::timezone).
    #[must_use]
    pub fn timezone(self, name: impl Into<String>) -> Self {
        Self { timezone: Some(name.into()), ..self }
    }

    /// Names the handler to call, and gives it its input.
    #[must_use]
    pub fn calls(self, handler: impl Into<String>, payload: Value) -> Self {
        Self { handler: Some(handler.into()), payload, ..self }
    }

    /// Makes it work for an agent.
    #[must_use]
    pub fn prompts(self, agent: impl Into<String>, prompt: impl Into<String>) -> Self {
        Self { agent_id: Some(agent.into()), prompt: Some(prompt.into()), ..self }
    }

    /// Sets [`retries`](Self::retries), and the wait before the first.
    #[must_use]
    pub fn retries(self, retries: u32, delay: Duration) -> Self {
        Self { retries, retry_delay_ms: milliseconds(delay), ..self }
    }

    /// Sets [`missed`](Self::missed).
    #[must_use]
    pub fn missed(self, missed: Missed) -> Self {
        Self { missed, ..self }
    }

    /// The name of the handler that it calls, unless it holds a prompt.
    pub fn handler_name(&self) -> Option<&str> {
        self.prompt.is_none().then(|| self.handler.as_deref().unwrap_or(&self.id))
    }

    /// All rules but those of the cron pattern and the time zone.
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), String> {
        for (field, name) in [("id", Some(&self.id)), ("handler", self.handler.as_ref())] {
            name.map_or(Ok(()), |name| {
                check_name(name).map_err(|rule| format!("`{field}` is `{}`, and {rule}", excerpt(name)))
            })?;
        }
        let schedules = [self.cron.is_some(), self.every_ms.is_some(), self.at.is_some()];
        let is_blank = |text: &Option<String>| text.as_deref().is_none_or(|text| text.trim().is_empty());
        let rules = [
            (
                schedules.iter().filter(|is_set| **is_set).count() != 1,
                "give it one of `cron`, `everyMs` and `at`",
            ),
            (self.timezone.is_some() && self.cron.is_none(), "`timezone` goes only with `cron`"),
            (
                self.every_ms.is_some_and(|ms| !(1000..=MAX_MILLISECONDS).contains(&ms)),
                "`everyMs` is from a second to a year",
            ),
            (
                (self.prompt.is_some() || self.agent_id.is_some())
                    && (is_blank(&self.prompt) || is_blank(&self.agent_id)),
                "`prompt` and `agentId` go together, and neither may be blank",
            ),
            (
                self.prompt.is_some() && self.handler.is_some(),
                "give it a `handler` or a `prompt`, and not both",
            ),
            (self.retries > MAX_RETRIES, "`retries` is at most 20"),
            (
                self.name.as_ref().is_some_and(|name| name.len() > MAX_NAME_BYTES),
                "`name` has at most 256 bytes",
            ),
            (
                serde_json::json!(self).to_string().len() > MAX_BYTES,
                "a job has at most 64 KiB; keep its data in the mod's folder",
            ),
        ];
        rules.into_iter().find(|(is_broken, _)| *is_broken).map_or(Ok(()), |(_, rule)| Err(rule.into()))
    }
}

fn milliseconds(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
