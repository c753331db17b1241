//! A log on disk: JSON lines in two files, each up to half of what is kept.

use std::{
    fs,
    fs::File,
    io,
    io::{Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use jiff::Timestamp;
use modhost_common::util::files;
use modhost_protocol::text::escape_json;

use super::entry::Entry;

const CURRENT: &str = "current.log";
const PREVIOUS: &str = "previous.log";

pub(super) struct LogFile {
    folder: PathBuf,
    max_file_bytes: u64,
    /// The open file and its length.
    open: Option<(File, u64)>,
    is_failing: bool,
}

#[derive(Clone, Copy)]
pub struct Selection {
    pub last: usize,
    pub since: Option<Timestamp>,
}

/// The files as they were at one moment, newest first.
pub(super) struct Snapshot(Vec<io::Take<File>>);

impl LogFile {
    pub fn new(folder: PathBuf, kept_bytes: usize) -> Self {
        Self { folder, max_file_bytes: kept_bytes as u64 / 2, open: None, is_failing: false }
    }

    /// A full disk loses log lines and nothing else.
    pub fn append(&mut self, entries: &[Entry]) {
        let written = self.write(entries);
        if let Err(error) = &written
            && !self.is_failing
        {
            tracing::warn!("cannot write the log in {}: {error}", self.folder.display());
        }
        self.is_failing = written.is_err();
    }

    pub fn close(&mut self) {
        self.open = None;
    }

    pub fn erase(&mut self) -> io::Result<()> {
        self.close();
        files::remove_tree(&self.folder)
    }

    pub fn snapshot(&self) -> io::Result<Snapshot> {
        let mut parts = Vec::new();
        for name in [CURRENT, PREVIOUS] {
            if let Some(file) = files::unless_missing(File::open(self.folder.join(name)))? {
                let length = file.metadata()?.len();
                parts.push(file.take(length));
            }
        }
        Ok(Snapshot(parts))
    }

    fn write(&mut self, entries: &[Entry]) -> io::Result<()> {
        let (mut file, mut length) = self.open.take().map_or_else(|| self.open_current(), Ok)?;
        let mut batch = Vec::new();
        for entry in entries {
            let start = batch.len();
            // The break comes first, so that a line torn by a crash does not take the next one with it.
            batch.push(b'\n');
            // Escaped, because people also read the file directly.
            batch.extend(escape_json(&serde_json::to_string(entry)?).into_bytes());
            if length + batch.len() as u64 > self.max_file_bytes {
                file.write_all(batch.drain(..start).as_slice())?;
                fs::rename(self.folder.join(CURRENT), self.folder.join(PREVIOUS))?;
                (file, length) = self.open_current()?;
            }
        }
        file.write_all(&batch)?;
        self.open = Some((file, length + batch.len() as u64));
        Ok(())
    }

    fn open_current(&self) -> io::Result<(File, u64)> {
        files::create_private_dir(&self.folder)?;
        let file = File::options().create(true).append(true).mode(0o600).open(self.folder.join(CURRENT))?;
        let length = file.metadata()?.len();
        Ok((file, length))
    }
}

impl Snapshot {
    pub fn select(self, Selection { last, since }: Selection) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for mut part in self.0 {
            let wanted = last - entries.len();
            if wanted == 0 {
                break;
            }
            let mut bytes = Vec::new();
            part.read_to_end(&mut bytes)?;
            let parsed = bytes
                .rsplit(|&byte| byte == b'\n')
                .filter_map(|line| serde_json::from_slice::<Entry>(line).ok());
            entries.extend(
                parsed.take_while(|entry| since.is_none_or(|since| entry.time >= since)).take(wanted),
            );
        }
        entries.reverse();
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::Origin, *};

    fn messages(file: &LogFile, last: usize) -> Vec<String> {
        let entries = file.snapshot().unwrap().select(Selection { last, since: None }).unwrap();
        entries.into_iter().map(|entry| entry.message).collect()
    }

    #[test]
    fn the_oldest_lines_go_first_and_the_size_is_bounded() {
        let folder = tempfile::tempdir().unwrap();
        let mut file = LogFile::new(folder.path().into(), 2000);
        file.append(&(0..500).map(|n| Entry::new(Origin::Stdout, n.to_string())).collect::<Vec<_>>());
        let kept = messages(&file, usize::MAX);
        assert_eq!(kept, (500 - kept.len()..500).map(|n| n.to_string()).collect::<Vec<_>>());
        assert!(kept.len() > 10);
        assert_eq!(messages(&file, 2), ["498", "499"]);
        let size: u64 =
            fs::read_dir(&folder).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum();
        assert!(size <= 2000, "{size}");
    }

    #[test]
    fn a_torn_line_costs_only_itself() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(CURRENT), r#"{"time":"20"#).unwrap();
        let mut file = LogFile::new(folder.path().into(), 2000);
        file.append(&[Entry::new(Origin::Host, "whole".into())]);
        assert_eq!(messages(&file, 10), ["whole"]);
    }
}
