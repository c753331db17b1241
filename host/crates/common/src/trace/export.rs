//! Posts spans to the collector, in batches.

use std::{
    mem,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{Record, Settings, otlp};
use crate::error::with_causes;

const BATCH: usize = 512;
const GATHERING: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_SECONDS: [u64; 2] = [1, 4];
const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

pub(super) struct Exporter {
    pub client: reqwest::Client,
    pub settings: Settings,
    /// Counts the spans that were dropped because the queue was full.
    pub dropped: Arc<AtomicU64>,
    pub closing: CancellationToken,
}

impl Exporter {
    pub async fn run(self, mut spans: mpsc::Receiver<Record>) {
        let mut lost = 0;
        let mut warned_at = None::<Instant>;
        loop {
            let batch = self.gather(&mut spans).await;
            if batch.is_empty() {
                return;
            }
            let failure = self.post(otlp::encode(&self.settings, &batch).into()).await.err();
            lost += self.dropped.swap(0, Relaxed) + failure.as_ref().map_or(0, |_| batch.len() as u64);
            if lost > 0 && warned_at.is_none_or(|last| last.elapsed() > BETWEEN_WARNINGS) {
                let why = failure
                    .map_or("it takes them too slowly".into(), |error| with_causes(&error.without_url()));
                tracing::warn!("{} spans did not reach the collector: {why}", mem::take(&mut lost));
                warned_at = Some(Instant::now());
            }
        }
    }

    /// Returns the next batch, which is empty once the host has shut down and every span is sent.
    async fn gather(&self, spans: &mut mpsc::Receiver<Record>) -> Vec<Record> {
        let mut batch = Vec::new();
        let gathering = async {
            spans.recv_many(&mut batch, BATCH).await;
            let deadline = Instant::now() + GATHERING;
            while let free @ 1.. = BATCH - batch.len()
                && let Ok(1..) = timeout_at(deadline, spans.recv_many(&mut batch, free)).await
            {}
        };
        if self.closing.run_until_cancelled(gathering).await.is_none() {
            spans.close();
            let free = BATCH - batch.len();
            spans.recv_many(&mut batch, free).await;
        }
        batch
    }

    async fn post(&self, body: Bytes) -> reqwest::Result<()> {
        let mut pauses = RETRY_SECONDS.into_iter().map(Duration::from_secs);
        loop {
            let request = self.client.post(&self.settings.url).headers(self.settings.headers.clone());
            let sent = request
                .header(CONTENT_TYPE, "application/json")
                .body(body.clone())
                .timeout(TIMEOUT)
                .send()
                .await;
            let Err(error) = sent.and_then(reqwest::Response::error_for_status) else { return Ok(()) };
            // The statuses after which OTLP allows another try.
            let may_retry = error.status().is_none_or(|status| matches!(status.as_u16(), 429 | 502..=504));
            match pauses.next().filter(|_| may_retry && !self.closing.is_cancelled()) {
                Some(pause) => _ = self.closing.run_until_cancelled(sleep(pause)).await,
                None => return Err(error),
            }
        }
    }
}
