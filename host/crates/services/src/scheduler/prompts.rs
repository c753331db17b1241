//! Runs that an agent carries out. They wait until the embedding application acknowledges them.

use std::{
    collections::{HashSet, VecDeque},
    fmt,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use modhost_common::error::{Code, Error, Result};
use modhost_protocol::{
    services::{Page, Paging},
    text::excerpt,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::Instant;

use super::{Scheduler, queries, queries::OpenRun, runs::Ending};

/// How often a waiting reader looks again, in case no notification of another host's prompt arrives.
const POLL: Duration = Duration::from_secs(5);

/// Work that a mod has scheduled for an agent. It stays until it is acknowledged.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Prompt {
    /// The run's id, by which it is acknowledged.
    pub id: String,
    /// Whose job it is.
    #[serde(rename = "mod")]
    pub mod_id: String,
    /// The job.
    pub job_id: String,
    /// The agent that is to have it.
    pub agent_id: String,
    /// The mod's text.
    pub prompt: String,
    /// The agent's session that it is meant for, if the job's payload has `sessionId`.
    pub session_id: Option<String>,
    /// The connection that is to answer it, if the payload has `modelConnectionId`.
    pub model_connection_id: Option<String>,
    /// The model that is to answer it, if the payload has `model`.
    pub model: Option<String>,
    /// The job's payload.
    pub payload: Value,
    /// 1 the first time, and higher after an acknowledged failure of a job that has retries.
    pub attempt: u32,
    /// When it was due.
    pub scheduled_at: Timestamp,
}

/// Reads each waiting [`Prompt`] once, those from before it was made too.
pub struct Prompts {
    scheduler: Arc<Scheduler>,
    unread: VecDeque<Prompt>,
    seen: HashSet<(String, u32)>,
}

impl Prompts {
    #[doc(hidden)]
    pub fn new(scheduler: Arc<Scheduler>) -> Self {
        Self { scheduler, unread: VecDeque::new(), seen: HashSet::new() }
    }

    /// Waits for the next one. `None` once the host shuts down. It is cancel safe, and can be called after an error.
    pub async fn next(&mut self) -> Result<Option<Prompt>, Error> {
        let scheduler = Arc::clone(&self.scheduler);
        while self.unread.is_empty() && !scheduler.background.closing.is_cancelled() {
            let changed = pin!(scheduler.prompts_changed.notified());
            let mut waiting = Vec::new();
            let mut paging = Some(Paging::default());
            while let Some(page) = paging {
                let page = scheduler.prompts(&page, &[], Duration::ZERO).await?;
                paging = page.next_page();
                waiting.extend(page.items);
            }
            let key = |prompt: &Prompt| (prompt.id.clone(), prompt.attempt);
            let seen = std::mem::replace(&mut self.seen, waiting.iter().map(key).collect());
            self.unread.extend(waiting.into_iter().filter(|prompt| !seen.contains(&key(prompt))));
            if self.unread.is_empty() {
                scheduler.background.closing.run_until_cancelled(tokio::time::timeout(POLL, changed)).await;
            }
        }
        Ok(self.unread.pop_front().filter(|_| !scheduler.background.closing.is_cancelled()))
    }
}

impl fmt::Debug for Prompts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prompts").finish_non_exhaustive()
    }
}

impl Scheduler {
    /// Lists the waiting prompts, oldest first, except those in `taken`. If there are none, it waits up to `time_limit`
    /// for one.
    pub async fn prompts(
        &self,
        paging: &Paging,
        taken: &[&str],
        time_limit: Duration,
    ) -> Result<Page<Prompt>> {
        let deadline = Instant::now() + time_limit;
        let mut asked = paging.clone();
        loop {
            let changed = pin!(self.prompts_changed.notified());
            let mut page = queries::waiting_runs(&self.store, None, &asked).await?;
            let now = Instant::now();
            page.items.retain(|open| !taken.contains(&open.run.id.as_str()));
            if page.items.is_empty() && page.next_cursor.is_some() {
                asked.cursor = page.next_cursor;
                continue;
            }
            if !page.items.is_empty() || now >= deadline || self.background.closing.is_cancelled() {
                return Ok(page.map(Prompt::of));
            }
            asked.clone_from(paging);
            self.background
                .closing
                .run_until_cancelled(tokio::time::timeout_at(deadline.min(now + POLL), changed))
                .await;
        }
    }

    /// With an `attempt`, a late answer to it cannot end the next one.
    pub async fn acknowledge(
        &self,
        id: &str,
        attempt: Option<u32>,
        outcome: Result<Value, String>,
    ) -> Result<()> {
        let ending = outcome.map_or_else(Ending::Failed, Ending::Succeeded);
        let waiting = queries::waiting_runs(&self.store, Some(id), &Paging::default()).await?;
        match waiting.items.iter().find(|open| attempt.is_none_or(|attempt| attempt == open.run.attempts)) {
            Some(open) if self.conclude(open, ending).await? => Ok(()),
            _ => Err(Code::NotFound("prompt_not_found")
                .because(format!("no prompt `{}` is waiting", excerpt(id)))
                .fix("it may have been acknowledged, or its job deleted")),
        }
    }
}

impl Prompt {
    fn of(OpenRun { mod_id, job, run }: OpenRun) -> Self {
        let chosen = |field: &str| job.payload[field].as_str().map(String::from);
        Self {
            id: run.id,
            mod_id,
            job_id: job.id,
            agent_id: job.agent_id.unwrap_or_default(),
            prompt: job.prompt.unwrap_or_default(),
            session_id: chosen("sessionId"),
            model_connection_id: chosen("modelConnectionId"),
            model: chosen("model"),
            payload: job.payload,
            attempt: run.attempts,
            scheduled_at: run.scheduled_at,
        }
    }
}
