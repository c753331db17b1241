//! `log_format = "json"`: the host's log and its mods', one object a line on standard error.

use std::{
    fmt, io,
    io::Write,
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
        mpsc::SyncSender,
    },
    thread,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use modhost_common::error::ErrorBody;
use modhost_protocol::ModId;
use modhost_sandbox::logs::{ECHO, Entry, Origin};
use serde::Serialize;
use serde_json::{Map, Value, json};
use tracing::{Event, Level, Subscriber, field::Field};
use tracing_subscriber::{
    Layer,
    layer::{Context, SubscriberExt},
};

use super::{log_level, output};

/// Mods may fill only half of the queue, so that a flood leaves room for the host's own lines about them.
const QUEUED_LINES: usize = 2048;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Mods' lines are written by a thread of their own, so that a slow reader of the log delays no call.
struct ModLines {
    queue: SyncSender<String>,
    unwritten: AtomicUsize,
    skipped: AtomicUsize,
}

static MOD_LINES: OnceLock<ModLines> = OnceLock::new();

#[derive(Serialize)]
struct Line<'a> {
    time: Timestamp,
    level: &'a str,
    #[serde(flatten)]
    rest: Value,
}

struct Events;

pub fn install(level: Level) {
    let filter = log_level::filter(level);
    _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(filter).with(Events));
    std::panic::set_hook(Box::new(|panic| write(&line(Level::ERROR, json!({"message": panic.to_string()})))));
    let (queue, queued) = mpsc::sync_channel(QUEUED_LINES);
    let lines = MOD_LINES.get_or_init(|| ModLines { queue, unwritten: 0.into(), skipped: 0.into() });
    thread::spawn(move || {
        for line in queued {
            write(&line);
            if let skipped @ 1.. = lines.skipped.swap(0, Relaxed) {
                tracing::warn!(
                    "{skipped} lines of mods came too fast to be shown here; `modhost logs` has them"
                );
            }
            lines.unwritten.fetch_sub(1, Relaxed);
        }
    });
    _ = ECHO.set(echo);
}

pub fn is_installed() -> bool {
    MOD_LINES.get().is_some()
}

/// Waits for the queued lines, and then logs the `failure` that ended the host, if any. Call it last.
pub fn finish(failure: Option<&ErrorBody>) {
    let began = Instant::now();
    while MOD_LINES.get().is_some_and(|lines| lines.unwritten.load(Relaxed) > 0)
        && began.elapsed() < FLUSH_TIMEOUT
    {
        thread::sleep(Duration::from_millis(1));
    }
    if let Some(body) = failure {
        write(&line(Level::ERROR, json!(body.error)));
    }
}

fn echo(id: &ModId, entry: &Entry) {
    let level = entry.level.as_deref().and_then(|level| level.parse().ok()).unwrap_or(Level::INFO);
    let Some(lines) = MOD_LINES.get().filter(|_| log_level::allows(level)) else { return };
    let has_room = lines.unwritten.fetch_add(1, Relaxed) < QUEUED_LINES / 2 || entry.source == Origin::Host;
    if !has_room || lines.queue.try_send(line(level, fields_of(id, entry))).is_err() {
        lines.skipped.fetch_add(1, Relaxed);
        lines.unwritten.fetch_sub(1, Relaxed);
    }
}

fn fields_of(id: &ModId, entry: &Entry) -> Value {
    let mut fields = json!(entry);
    fields["mod"] = id.as_str().into();
    if let Some(object) = fields.as_object_mut() {
        object.retain(|name, _| name != "time" && name != "level");
    }
    fields
}

impl<S: Subscriber> Layer<S> for Events {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Map::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            fields.insert(field.name().into(), format!("{value:?}").into());
        });
        write(&line(*event.metadata().level(), fields.into()));
    }
}

fn line(level: Level, rest: Value) -> String {
    let line = Line { time: Timestamp::now(), level: &level.as_str().to_ascii_lowercase(), rest };
    output::escape_json(&serde_json::to_string(&line).unwrap_or_default()) + "\n"
}

fn write(line: &str) {
    _ = io::stderr().write_all(line.as_bytes());
}
