//! Writes a backup on a thread of its own, and hands its bytes to whoever reads them.

use std::{
    io,
    io::{BufWriter, Write},
    time::Duration,
};

use bytes::Bytes;
use modhost_common::error::Result;
use tokio::{runtime::Handle, sync::mpsc, task::spawn_blocking};
use tokio_util::sync::CancellationToken;

use crate::{
    backup::{Writer, key_source},
    engine::Engine,
};

const PART_BYTES: usize = 256 * 1024;
/// Installs wait for a backup, so the backup is abandoned if its reader stalls for this long.
const READER_TIMEOUT: Duration = Duration::from_secs(60);

struct Sink {
    parts: mpsc::Sender<Result<Bytes>>,
    closing: CancellationToken,
    is_broken: bool,
}

/// Begins at once. `level` counts the store's migrations, and `contents` returns the installed mods.
pub fn write<F>(
    engine: &Engine,
    parts: mpsc::Sender<Result<Bytes>>,
    level: usize,
    contents: F,
) -> impl Future<Output = Result<()>> + use<F>
where
    F: FnOnce(&Engine, &mut Writer) -> Result<Vec<String>> + Send + 'static,
{
    let sink = Sink { parts, closing: engine.closing().clone(), is_broken: false };
    let engine = engine.clone();
    let writing = spawn_blocking(move || {
        let sink = Box::new(BufWriter::with_capacity(PART_BYTES, sink));
        let mut writer = Writer::begin(sink, engine.root().staging(), key_source(&engine.config()), level)?;
        let outcome = contents(&engine, &mut writer);
        writer.end(outcome)
    });
    async { writing.await? }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let send = self.parts.send_timeout(Ok(Bytes::copy_from_slice(bytes)), READER_TIMEOUT);
        self.is_broken = self.is_broken
            || !matches!(Handle::current().block_on(self.closing.run_until_cancelled(send)), Some(Ok(())));
        if self.is_broken {
            Err(io::Error::other("its reader left or stalled, or the host is shutting down"))
        } else {
            Ok(bytes.len())
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
