//! The verbs for logs, crashes, events and the doctor.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Json,
    response::{
        IntoResponse, Sse,
        sse::{self, KeepAlive},
    },
};
use futures_util::{Stream, StreamExt, stream};
use jiff::Timestamp;
use modhost_common::error::Result;
use modhost_sandbox::logs::{Entry, Selection};
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast::{self, error::RecvError};
use utoipa::{IntoParams, ToSchema};

use super::{
    Activity, doctor,
    doctor::Check,
    timeline::{Timeline, timeline},
};
use crate::{
    engine::{
        Engine,
        verb::{Input, NoBody, Raw, Verb, Verbs},
    },
    supervisor::{CrashRecord, Event},
};

pub const LOGS: Verb<1, Raw, NoBody, LogOptions> = Verb::get("logs", "mods/{id}/logs")
    .for_viewers()
    .summary("Read a mod's log.")
    .answers_as::<LogList>("The lines, oldest first")
    .streams_events::<Entry>("Oldest first");

pub const CRASHES: Verb<1, CrashList> = Verb::get("crashes", "mods/{id}/crashes")
    .for_viewers()
    .summary("List a mod's last 100 crashes.")
    .answers("The crashes, newest first");

pub const EVENTS: Verb<0, Raw> = Verb::get("events", "events")
    .for_viewers()
    .summary("Follow changes of state, as server-sent events.")
    .description(
        "A client that falls behind gets a `skipped` event, whose data is the number that it missed.",
    )
    .streams_events::<Event>("One in each event");

pub const CHANGES: Verb<0, Raw> = Verb::get("changes", "changes").for_viewers()
    .summary("Hear whenever a mod's status may have changed, as server-sent events. After a `skipped` event, any may have.")
    .streams_events::<Changed>("One in each event");

pub const TIMELINE: Verb<1, Timeline> = Verb::get("timeline", "mods/{id}/timeline")
    .for_viewers()
    .summary("List a mod's releases, crashes and restarts.")
    .answers("The last 100 events");

pub const ACTIVITY: Verb<0, Activity> = Verb::get("activity", "activity")
    .for_viewers()
    .summary("Read each mod's memory, and its calls of the last ten minutes.")
    .answers("The figures of this host");

pub const DOCTOR: Verb<0, CheckList> = Verb::get("doctor", "doctor")
    .for_viewers()
    .summary("Check the host's surroundings and its mods.")
    .answers("Every check");

pub(crate) fn verbs() -> Verbs {
    Verbs::new()
        .add(LOGS, logs)
        .add(CRASHES, async |engine, Input { path: [id], .. }| {
            Ok(CrashList { crashes: super::crashes(&engine, &id).await? })
        })
        .add(EVENTS, async |engine, _| {
            until_closing(&engine, subscription(engine.events()?, |change| event(&change)))
        })
        .add(CHANGES, async |engine, _| {
            let ids = engine.change_bus()?.statuses();
            until_closing(&engine, subscription(ids, |id| event(&Changed { id: id.into() })))
        })
        .add(TIMELINE, async |engine, Input { path: [id], .. }| timeline(&engine, &id).await)
        .add(ACTIVITY, async |engine, _| super::activity(&engine).await)
        .add(DOCTOR, async |engine, _| Ok(CheckList { checks: doctor::check_all(&engine).await? }))
}

async fn logs(engine: Engine, Input { path: [id], query, .. }: Input<1, NoBody, LogOptions>) -> Result<Raw> {
    let selection = Selection { last: query.lines.unwrap_or(usize::MAX), since: query.since };
    let (entries, later) = super::logs(&engine, &id, selection).await?;
    if !query.follow {
        return Ok(Raw(Json(LogList { entries }).into_response()));
    }
    let earlier = stream::iter(entries).map(|entry| event(&entry));
    until_closing(&engine, earlier.chain(subscription(later, |entry: Arc<Entry>| event(&*entry))))
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LogOptions {
    /// Only this many of the newest.
    pub lines: Option<usize>,
    /// Only those from this time on.
    #[param(value_type = Option<String>, format = DateTime)]
    pub since: Option<Timestamp>,
    /// Answer with server-sent events, an entry in each, and go on as more are written.
    #[serde(default)]
    pub follow: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct LogList {
    pub entries: Vec<Entry>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct CrashList {
    pub crashes: Vec<CrashRecord>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Changed {
    pub id: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct CheckList {
    pub checks: Vec<Check>,
}

fn event(data: &impl Serialize) -> sse::Event {
    sse::Event::default().data(serde_json::json!(data).to_string())
}

fn subscription<T: Clone>(
    receiver: broadcast::Receiver<T>,
    show: fn(T) -> sse::Event,
) -> impl Stream<Item = sse::Event> {
    stream::unfold(receiver, move |mut receiver| async move {
        let next = match receiver.recv().await {
            Ok(item) => show(item),
            Err(RecvError::Lagged(count)) => sse::Event::default().event("skipped").data(count.to_string()),
            Err(RecvError::Closed) => return None,
        };
        Some((next, receiver))
    })
}

/// Sends the events until the host begins to shut down, since an open stream would delay a graceful shutdown.
fn until_closing(engine: &Engine, events: impl Stream<Item = sse::Event> + Send + 'static) -> Result<Raw> {
    engine.supervisor()?;
    let closing = engine.closing().clone().cancelled_owned();
    // The comment makes proxies and clients pass the response's head on at once.
    let events = stream::iter([sse::Event::default().comment("open")]).chain(events).take_until(closing);
    Ok(Raw(Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default()).into_response()))
}
