//! `modhost completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Outcome, commands::Cli, terminal::output};

pub fn print(shell: Shell) -> Outcome {
    // Not straight to standard output: the generator panics when that is closed.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "modhost", &mut script);
    output::print(String::from_utf8_lossy(&script).trim_end());
    Ok(())
}
