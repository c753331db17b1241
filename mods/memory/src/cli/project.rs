//! A project's own config, and the scope that follows from it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use clap::Args;
use serde::{Deserialize, Serialize};

use super::{fault, home, text};

pub const CONFIG: &str = ".modhost/memory.json";

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Project {
    pub guard: bool,
    pub scope: Scope,
}

#[derive(Args, Default, Deserialize, Serialize)]
#[command(next_help_heading = "Scope (over the project's config; an empty value means any)")]
#[serde(deny_unknown_fields)]
pub struct Scope {
    #[arg(long)]
    #[serde(skip_serializing_if = "Option::is_none")]
    repository: Option<String>,
    #[arg(long)]
    #[serde(skip_serializing_if = "Option::is_none")]
    language: Option<String>,
    #[arg(long)]
    #[serde(skip_serializing_if = "Option::is_none")]
    framework: Option<String>,
    #[arg(long)]
    #[serde(skip_serializing_if = "Option::is_none")]
    package: Option<String>,
    #[arg(long)]
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
    #[arg(long)]
    #[serde(skip_serializing_if = "Option::is_none")]
    tool: Option<String>,
}

impl Default for Project {
    fn default() -> Self {
        Self { guard: true, scope: Scope::default() }
    }
}

impl Project {
    pub fn around(folder: &Path) -> Result<Self> {
        let config = folder.ancestors().map(|above| above.join(CONFIG)).find(|file| file.is_file());
        let mut project = config.map_or_else(|| Ok(Self::default()), |file| Self::read(&file))?;
        project.scope.repository = project.scope.repository.or_else(|| git_name(&git_top(folder)?));
        Ok(project)
    }

    pub fn read(file: &Path) -> Result<Self> {
        let parse = || -> Result<Option<Self>> {
            Ok(jsonc_parser::parse_to_serde_value(&text::decode(&fs::read(file)?)?, &text::json_syntax())?)
        };
        parse().map(Option::unwrap_or_default).map_err(|why| {
            let example = r#"write it in UTF-8, like {"guard": true, "scope": {"language": "rust"}}"#;
            fault(format!("cannot read {}: {why}", file.display()), example)
        })
    }
}

impl Scope {
    pub fn over(self, base: Self) -> Self {
        let pick = |own: Option<String>, base| own.or(base).filter(|value| !value.trim().is_empty());
        Self {
            repository: pick(self.repository, base.repository),
            language: pick(self.language, base.language),
            framework: pick(self.framework, base.framework),
            package: pick(self.package, base.package),
            version: pick(self.version, base.version),
            tool: pick(self.tool, base.tool),
        }
    }
}

/// A home folder that is kept in git is no project.
pub fn git_top(folder: &Path) -> Option<PathBuf> {
    let top = folder.ancestors().find(|above| above.join(".git").exists())?;
    (!is_home(top)).then(|| top.into())
}

pub fn is_home(folder: &Path) -> bool {
    home().is_ok_and(|home| home.canonicalize().ok() == folder.canonicalize().ok())
}

/// A linked worktree has the name of the project that it belongs to.
fn git_name(top: &Path) -> Option<String> {
    let main = || {
        let own = top.join(fs::read_to_string(top.join(".git")).ok()?.strip_prefix("gitdir:")?.trim());
        let common = own.join(fs::read_to_string(own.join("commondir")).ok()?.trim()).canonicalize().ok()?;
        let mut names = common.iter().rev().filter_map(|name| name.to_str());
        names.find(|name| !name.starts_with('.')).map(|name| name.trim_end_matches(".git").to_owned())
    };
    main().or_else(|| Some(top.file_name()?.to_string_lossy().into_owned()))
}
