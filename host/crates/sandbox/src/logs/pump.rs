//! Moves what instances print into their logs, on a thread of its own so that a flood delays no call.

use std::{io, mem, os::fd::OwnedFd, sync::Arc};

use tokio::{net::unix::pipe, runtime, sync::oneshot, task::JoinHandle};

use super::{
    InstanceLog,
    entry::{Entry, Origin},
};

const CHUNK_BYTES: usize = 32 * 1024;

pub struct Pumps {
    runtime: runtime::Handle,
    _stop_on_drop: oneshot::Sender<()>,
}

impl Pumps {
    pub fn start() -> io::Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_io().build()?;
        let (stop, stopped) = oneshot::channel();
        let pumps = Self { runtime: runtime.handle().clone(), _stop_on_drop: stop };
        std::thread::Builder::new()
            .name("modhost-logs".into())
            .spawn(move || _ = runtime.block_on(stopped))?;
        Ok(pumps)
    }

    /// The task ends when both pipes have closed.
    pub fn pump(&self, stdout: Option<OwnedFd>, stderr: OwnedFd, log: Arc<InstanceLog>) -> JoinHandle<()> {
        self.runtime.spawn(async move {
            _ = tokio::join!(drain(stdout, Origin::Stdout, &log), drain(Some(stderr), Origin::Stderr, &log));
        })
    }
}

async fn drain(pipe: Option<OwnedFd>, origin: Origin, log: &InstanceLog) -> io::Result<()> {
    let Some(pipe) = pipe else { return Ok(()) };
    let pipe = pipe::Receiver::from_owned_fd(pipe)?;
    let mut lines = Lines::default();
    let mut is_open = true;
    while is_open {
        pipe.readable().await?;
        {
            // Allocated for each read, so that a quiet instance holds none.
            let mut chunk = Vec::with_capacity(CHUNK_BYTES);
            match pipe.try_read_buf(&mut chunk) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                read => is_open = read? > 0,
            }
            // Enough beyond the cut to recognise a secret that straddles it.
            let max_bytes = log
                .of_mod
                .line_bytes
                .saturating_add(log.of_mod.masks.longest().max(log.of_mod.users_masks.longest()) + 1);
            let complete = lines.split(if is_open { &chunk } else { b"\n" }, max_bytes);
            let entries: Vec<_> =
                complete.iter().map(|line| Entry::new(origin, log.of_mod.clean(line))).collect();
            if !entries.is_empty() {
                log.append(entries);
            }
        }
        tokio::task::yield_now().await;
    }
    Ok(())
}

#[derive(Default)]
struct Lines {
    unfinished: Vec<u8>,
    /// The current line was too long, and its start has already been returned.
    is_cut: bool,
}

impl Lines {
    /// The lines that this chunk completes. One that reaches `max_bytes` is complete, and its rest is dropped.
    fn split(&mut self, chunk: &[u8], max_bytes: usize) -> Vec<Vec<u8>> {
        let mut complete = Vec::new();
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            let ends_line = piece.ends_with(b"\n");
            if !self.is_cut {
                self.unfinished.extend(piece.iter().take(max_bytes.saturating_sub(self.unfinished.len())));
                self.is_cut = self.unfinished.len() >= max_bytes;
                if ends_line || self.is_cut {
                    let mut line = mem::take(&mut self.unfinished);
                    while line.pop_if(|byte| matches!(byte, b'\n' | b'\r')).is_some() {}
                    complete.extend((!line.is_empty()).then_some(line));
                }
            }
            self.is_cut &= !ends_line;
        }
        complete
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_line_is_cut_and_the_next_kept_however_they_arrive() {
        let output = b"one\r\n\nmuch too long a line\nnext\n";
        for size in 1..output.len() {
            let mut lines = Lines::default();
            let complete: Vec<_> = output.chunks(size).flat_map(|chunk| lines.split(chunk, 8)).collect();
            assert_eq!(complete, [&b"one"[..], b"much too", b"next"], "in chunks of {size}");
        }
    }
}
