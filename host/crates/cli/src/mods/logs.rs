//! `modhost logs`, and how a log line looks.

use std::io::IsTerminal;

use anstyle::Style;
use jiff::Timestamp;
use modhost_engine::operations::watch::{
    verbs as watch_verbs,
    verbs::{LogList, LogOptions},
};
use modhost_protocol::text::one_line;
use modhost_sandbox::logs::Entry;
use serde_json::Value;

use super::show;
use crate::{
    Outcome,
    client::{Call, Client},
    terminal::{
        output,
        output::{BAD, CAUTION, DIM, paint, plain},
    },
};

const LINES_ON_A_TERMINAL: usize = 200;

pub async fn run(
    client: &Client<'_>,
    id: &str,
    follow: bool,
    since: Option<Timestamp>,
    lines: Option<usize>,
) -> Outcome {
    let lines = lines.or((since.is_none() && std::io::stdout().is_terminal()).then_some(LINES_ON_A_TERMINAL));
    let call = |follow| Call::to(watch_verbs::LOGS, [id]).query(&LogOptions { lines, since, follow });
    if follow && client.has_host().await? {
        let show = |data: &str| {
            if let Ok(entry) = serde_json::from_str::<Entry>(data) {
                output::print(line(&entry));
            }
        };
        return client.follow(call(true), show).await;
    }
    client
        .show(call(false).answered_with(), |LogList { entries }| {
            entries.iter().for_each(|entry| output::print(line(entry)))
        })
        .await?;
    if follow {
        output::note("No host is running, so there is nothing to follow.");
    }
    Ok(())
}

pub fn line(entry: &Entry) -> String {
    let style = match entry.level.as_deref() {
        Some("error") => BAD,
        Some("warn" | "warning") => CAUTION,
        _ => Style::new(),
    };
    let level =
        entry.level.as_ref().map(|level| paint(style, format!("{:5} ", one_line(level)))).unwrap_or_default();
    let fields = entry
        .fields
        .iter()
        .filter_map(Value::as_object)
        .flatten()
        .map(|(name, value)| format!(" {name}={value}"));
    let details: String = fields.chain(entry.request_id.iter().map(|id| format!(" request={id}"))).collect();
    let head = paint(DIM, format!("{} {:6}", output::local_time(entry.time), show::word(&entry.source)));
    // Indented, so that a message cannot pass for a line of the host's.
    format!(
        "{head} {level}{}{}",
        plain(&entry.message).replace('\n', "\n    "),
        paint(DIM, one_line(&details))
    )
}
