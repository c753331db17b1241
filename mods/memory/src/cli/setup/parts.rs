//! What each agent is given, and where it looks for it.

use std::path::{self, PathBuf};

use anyhow::Result;
use clap::ValueEnum;

use super::{Content, copies, hooks::Hooks};
use crate::cli::{
    args::{Agent, Setup},
    digest, fault, home, mod_id,
    project::CONFIG,
    remote, variable, xdg_folder,
};

const SKILL: &str = include_str!("../../../skills/debugging-memory/SKILL.md");
const SKILL_FILE: &str = "skills/debugging-memory/SKILL.md";
const PLUGIN: &str = include_str!("opencode.js");
const PLUGIN_COMMAND: &str = r#"["modhost", "exec", "memory", "hook", "opencode"]"#;
const NEW_CONFIG: &str = "{\n  \"guard\": true,\n  \"scope\": {}\n}\n";

pub enum Place {
    Project(PathBuf),
    User,
}

pub enum Part {
    /// A whole file of ours, with its stamp.
    Copy(String),
    /// Our entries in a file of the user's.
    Hooks(Hooks),
    /// Written once, and the user's from then on.
    Config,
}

pub fn agents(options: &Setup) -> &[Agent] {
    if options.agents.is_empty() { Agent::value_variants() } else { &options.agents }
}

impl Place {
    pub fn name(&self) -> String {
        match self {
            Self::Project(folder) => digest(folder.as_os_str().as_encoded_bytes()),
            Self::User => "global".into(),
        }
    }

    pub fn parts(&self, options: &Setup) -> Result<Vec<(PathBuf, Part)>> {
        let (Some(modhost), Some(root)) = (variable("MODHOST_BIN"), variable("MODHOST_ROOT")) else {
            return Err(fault("this program was started without modhost", "run `modhost exec memory …`"));
        };
        let mut command = vec![modhost, "--root".into(), root];
        command.extend(remote::host().into_iter().flat_map(|host| ["--host".into(), host]));
        command.extend(["exec".into(), mod_id()]);
        let typed = shlex::try_join(command.iter().map(String::as_str))?;
        let skill = format!("{SKILL}\nOn this machine, `modhost exec memory` is:\n\n    {typed}\n\n");

        let mut parts = Vec::new();
        for &agent in agents(options) {
            let folder = self.folder_of(agent)?;
            let skills = if agent == Agent::Codex { self.top()?.join(".agents") } else { folder.clone() };
            parts.push((skills.join(SKILL_FILE), Part::Copy(copies::stamp(&skill, "<!--", " -->"))));
            let hook =
                [&command[..], &["hook".into(), agent.name().into(), "--via".into(), self.name()]].concat();
            parts.push(match agent {
                Agent::Claude => (folder.join("settings.json"), Part::Hooks(Hooks::new(agent, &hook)?)),
                Agent::Codex => (folder.join("hooks.json"), Part::Hooks(Hooks::new(agent, &hook)?)),
                Agent::Opencode => {
                    let plugin = PLUGIN.replacen(PLUGIN_COMMAND, &serde_json::to_string(&hook)?, 1);
                    (folder.join("plugins/modhost-memory.js"), Part::Copy(copies::stamp(&plugin, "//", "")))
                }
            });
        }
        // After an undo for some agents, the others still need the config.
        if let Self::Project(folder) = self
            && (!options.undo || options.agents.is_empty())
        {
            parts.push((folder.join(CONFIG), Part::Config));
        }
        Ok(parts)
    }

    fn top(&self) -> Result<PathBuf> {
        match self {
            Self::Project(folder) => Ok(folder.clone()),
            Self::User => home(),
        }
    }

    fn folder_of(&self, agent: Agent) -> Result<PathBuf> {
        let moved = match (self, agent) {
            (Self::Project(_), _) => None,
            (Self::User, Agent::Claude) => variable("CLAUDE_CONFIG_DIR"),
            (Self::User, Agent::Codex) => variable("CODEX_HOME"),
            (Self::User, Agent::Opencode) => {
                return Ok(xdg_folder("XDG_CONFIG_HOME", ".config")?.join("opencode"));
            }
        };
        Ok(match moved {
            Some(folder) => path::absolute(folder)?,
            None => self.top()?.join(format!(".{}", agent.name())),
        })
    }
}

impl Part {
    pub fn add(&self, old: &Content) -> Result<Content> {
        Ok(Some(match (self, old) {
            (Self::Hooks(hooks), _) => hooks.add(old.as_deref().unwrap_or_default())?,
            (Self::Copy(new), Some(old)) if copies::is_outdated(old, new) => new.clone().into(),
            (_, Some(old)) => old.clone(),
            (Self::Copy(new), None) => new.clone().into(),
            (Self::Config, None) => NEW_CONFIG.into(),
        }))
    }

    /// `existed` is whether the file is known to be older than our first change to it.
    pub fn remove(&self, old: &Content, existed: Option<bool>) -> Result<Content> {
        let Some(bytes) = old else { return Ok(None) };
        Ok(match self {
            Self::Hooks(hooks) => {
                let rest = hooks.remove(bytes)?;
                let is_bare = rest.iter().filter(|byte| !byte.is_ascii_whitespace()).eq(b"{}");
                (rest == *bytes || !is_bare || existed == Some(true)).then_some(rest)
            }
            Self::Config if existed != Some(false) => old.clone(),
            _ => old.clone().filter(|_| self.is_edited(old)),
        })
    }

    pub fn is_edited(&self, old: &Content) -> bool {
        old.as_ref().is_some_and(|bytes| match self {
            Self::Copy(_) => !copies::is_unedited(bytes),
            Self::Hooks(hooks) => hooks.is_edited(bytes),
            Self::Config => bytes != NEW_CONFIG.as_bytes(),
        })
    }
}
