//! Each mod's log: what it prints, what it sends as `log`, and what the host says about it.
//!
//! Nothing reaches a file, a follower or a crash record before its secrets are masked.

mod entry;
mod file;
mod finder;
mod mask;
mod pump;

use std::{
    collections::{HashMap, VecDeque},
    io,
    sync::{Arc, OnceLock},
};

use modhost_common::root::Root;
use modhost_protocol::{ModId, text::shorten};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::broadcast;

pub use self::{
    entry::{Entry, Origin},
    file::Selection,
    pump::Pumps,
};
use self::{file::LogFile, mask::Masks};
use crate::denial::{Denial, MAX_DENIALS};

const LAST_LINES: usize = 20;
const LAST_LINE_BYTES: usize = 1000;
const FOLLOWER_BACKLOG: usize = 1024;

/// Called with every entry as it is written, to copy it to the host's own log. It must not block.
pub static ECHO: OnceLock<fn(&ModId, &Entry)> = OnceLock::new();

pub struct Logs {
    root: Root,
    line_bytes: usize,
    /// How much log is kept for each mod.
    kept_bytes: usize,
    by_mod: Mutex<HashMap<ModId, Arc<ModLog>>>,
}

pub struct ModLog {
    id: ModId,
    line_bytes: usize,
    pub masks: Masks,
    /// The secrets of the application's users that the mod has used last.
    pub users_masks: Masks,
    sink: Mutex<Sink>,
    /// What its instances were refused since the host started, the oldest first.
    denials: Mutex<VecDeque<Denial>>,
}

struct Sink {
    file: LogFile,
    followers: Option<broadcast::Sender<Arc<Entry>>>,
}

/// One instance's view of its mod's log.
pub struct InstanceLog {
    pub of_mod: Arc<ModLog>,
    pub pid: OnceLock<u32>,
    last_lines: Mutex<VecDeque<String>>,
    denials: Mutex<Vec<String>>,
}

impl Logs {
    pub fn new(root: Root, line_bytes: usize, kept_bytes: usize) -> Self {
        Self { root, line_bytes, kept_bytes, by_mod: Mutex::default() }
    }

    pub fn of(&self, id: &ModId) -> Arc<ModLog> {
        let open = || ModLog {
            id: id.clone(),
            line_bytes: self.line_bytes,
            masks: Masks::default(),
            users_masks: Masks::default(),
            denials: Mutex::default(),
            sink: Mutex::new(Sink {
                file: LogFile::new(self.root.logs(id), self.kept_bytes),
                followers: None,
            }),
        };
        Arc::clone(self.by_mod.lock().entry(id.clone()).or_insert_with(|| Arc::new(open())))
    }
}

impl ModLog {
    pub fn id(&self) -> &ModId {
        &self.id
    }

    pub fn denials(&self) -> Vec<Denial> {
        self.denials.lock().iter().cloned().collect()
    }

    /// A mod's text, made fit to show: masked, and then cut to the length of a log line.
    pub fn clean(&self, text: impl AsRef<[u8]>) -> String {
        mask::apply_all(&[&self.masks, &self.users_masks], text.as_ref(), self.line_bytes)
    }

    /// The same for a caller. Users choose their own secrets, which must not change what another user reads.
    pub fn clean_for_caller(&self, text: &str) -> String {
        self.masks.apply(text.as_bytes(), self.line_bytes)
    }

    /// A line from the host about this mod.
    pub fn note(&self, level: &str, message: &str, request_id: Option<&str>) {
        let entry = Entry::new(Origin::Host, self.clean(message));
        self.append(vec![Entry {
            level: Some(level.into()),
            request_id: request_id.map(Into::into),
            ..entry
        }]);
    }

    /// The selected entries, oldest first, and all that come after them. It blocks on the files.
    pub fn read(&self, selection: Selection) -> io::Result<(Vec<Entry>, broadcast::Receiver<Arc<Entry>>)> {
        let (snapshot, later) = {
            let mut sink = self.sink.lock();
            (sink.file.snapshot()?, sink.follow())
        };
        Ok((snapshot.select(selection)?, later))
    }

    /// The entries from now on.
    pub fn follow(&self) -> broadcast::Receiver<Arc<Entry>> {
        self.sink.lock().follow()
    }

    pub fn erase(&self) -> io::Result<()> {
        self.masks.forget_all();
        self.users_masks.forget_all();
        self.denials.lock().clear();
        self.sink.lock().file.erase()
    }

    /// Closes the log file of a mod that has stopped. The next line opens it again.
    pub fn rest(&self) {
        self.sink.lock().file.close();
    }

    fn append(&self, entries: Vec<Entry>) {
        if let Some(echo) = ECHO.get() {
            entries.iter().for_each(|entry| echo(&self.id, entry));
        }
        let mut sink = self.sink.lock();
        sink.file.append(&entries);
        sink.followers = sink.followers.take().filter(|followers| followers.receiver_count() > 0);
        if let Some(followers) = &sink.followers {
            entries.into_iter().for_each(|entry| _ = followers.send(Arc::new(entry)));
        }
    }

    pub fn clean_json(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.clean(text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.clean_json(item)).collect(),
            Value::Object(fields) => {
                fields.into_iter().map(|(name, field)| (self.clean(name), self.clean_json(field))).collect()
            }
            // A secret may be all digits.
            other => match self.clean(other.to_string()) {
                masked if masked.contains(mask::MASK) => masked.into(),
                _ => other,
            },
        }
    }
}

impl Sink {
    fn follow(&mut self) -> broadcast::Receiver<Arc<Entry>> {
        self.followers.get_or_insert_with(|| broadcast::Sender::new(FOLLOWER_BACKLOG)).subscribe()
    }
}

impl InstanceLog {
    pub fn new(of_mod: Arc<ModLog>) -> Arc<Self> {
        Arc::new(Self {
            of_mod,
            pid: OnceLock::new(),
            last_lines: Mutex::default(),
            denials: Mutex::default(),
        })
    }

    /// Records a `log` notification.
    pub fn record(&self, log: modhost_protocol::messages::Log, request_id: Option<&str>) {
        let of_mod = &self.of_mod;
        let short = |text: &str| shorten(&of_mod.clean(text), 128);
        let mut entry = Entry::new(Origin::Mod, of_mod.clean(&log.message));
        entry.level = Some(short(&log.level).to_lowercase()).filter(|level| !level.is_empty());
        entry.request_id = request_id.map(short);
        let fits = |fields: &Value| fields.to_string().len() <= of_mod.line_bytes;
        entry.fields = log.fields.map(|fields| {
            let masked =
                Some(fields.into()).filter(fits).map(|fields| of_mod.clean_json(fields)).filter(fits);
            masked.unwrap_or_else(
                || serde_json::json!({"cut": "the fields are longer than limits.log_line_bytes"}),
            )
        });
        self.append(vec![entry]);
    }

    /// Records a line of standard output that was not a protocol message.
    pub fn record_stray(&self, line: &[u8]) {
        self.append(vec![Entry::new(Origin::Stdout, self.of_mod.clean(line.trim_ascii_end()))]);
    }

    /// Logs a denial unless the mod has had it before. Returns whether it was new.
    pub(crate) fn record_denial(&self, denial: Denial, explanation: &str) -> bool {
        let mut own = self.denials.lock();
        let explanation = self.of_mod.clean(explanation);
        if !own.contains(&explanation) && own.len() < MAX_DENIALS {
            own.push(explanation.clone());
        }
        let mut of_mod = self.of_mod.denials.lock();
        if of_mod.contains(&denial) {
            return false;
        }
        of_mod.push_back(denial);
        if of_mod.len() > MAX_DENIALS {
            of_mod.pop_front();
        }
        self.of_mod.note("warn", &explanation, None);
        true
    }

    /// What this instance was refused, each with the command that allows it.
    pub fn denials(&self) -> Vec<String> {
        self.denials.lock().clone()
    }

    pub fn last_lines(&self) -> Vec<String> {
        self.last_lines.lock().iter().cloned().collect()
    }

    fn append(&self, mut entries: Vec<Entry>) {
        entries.iter_mut().for_each(|entry| entry.pid = self.pid.get().copied());
        {
            let mut last_lines = self.last_lines.lock();
            let newest = &entries[entries.len().saturating_sub(LAST_LINES)..];
            last_lines.extend(newest.iter().map(|entry| shorten(&entry.message, LAST_LINE_BYTES)));
            let excess = last_lines.len().saturating_sub(LAST_LINES);
            last_lines.drain(..excess);
        }
        self.of_mod.append(entries);
    }
}
