//! What `modhost exec` runs.

use modhost_common::error::{Code, Result};
use modhost_protocol::manifest::PACKAGE;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{engine::Engine, instance::Dependencies};

#[derive(Serialize, Deserialize, ToSchema)]
pub struct CommandLine {
    /// The program and its first arguments.
    pub words: Vec<String>,
    /// The release, on the host's machine.
    pub folder: String,
    /// Its dependencies' programs, to go first on `PATH`.
    pub programs: Option<String>,
}

pub async fn command_line(engine: &Engine, name: &str) -> Result<CommandLine> {
    let (_, release) = engine.current(name).await?;
    let none = || {
        Code::Conflict
            .because(format!("`{name}` has no command line"))
            .fix("a mod names one with `cli` in its manifest")
    };
    let installed = Dependencies::of(&release, engine.root());
    let running_copy = installed.as_ref().and_then(Dependencies::running_copy);
    let folder = running_copy.as_ref().unwrap_or(&release.folder).to_string_lossy().into_owned();
    let words = release
        .manifest
        .cli
        .as_ref()
        .ok_or_else(none)?
        .iter()
        .map(|word| word.replace(PACKAGE, &folder))
        .collect();
    let programs = installed.map(|installed| installed.programs().to_string_lossy().into());
    Ok(CommandLine { words, folder, programs })
}
