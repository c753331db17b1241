//! Runs a command, such as a build, to completion in its own process group.

use std::{io, process::ExitStatus};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::{
    io::AsyncReadExt,
    process::{Child, Command},
};

/// Dropping the future kills the command and what it has started. Returns its standard output, if that is piped.
pub async fn run_as_group(command: &mut Command) -> io::Result<(ExitStatus, Vec<u8>)> {
    let mut leader = Leader(command.process_group(0).spawn()?);
    let mut output = Vec::new();
    if let Some(mut stdout) = leader.0.stdout.take() {
        stdout.read_to_end(&mut output).await?;
    }
    Ok((leader.0.wait().await?, output))
}

struct Leader(Child);

impl Drop for Leader {
    fn drop(&mut self) {
        // It has an id only until it is reaped, and until then no other group can have that id.
        if let Some(pid) = self.0.id() {
            _ = killpg(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL);
        }
    }
}
