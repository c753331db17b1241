//! `init` and `global`. Every change is worked out before any is made, so a file that cannot be read stops them all.

mod copies;
pub mod disk;
mod hooks;
mod parts;
mod receipt;

use std::{env, path::PathBuf};

use anyhow::{Context, Result};
use parts::{Part, Place};
use receipt::Receipt;
use serde_json::json;

use super::{
    args::{Agent, Setup},
    fault,
    project::{self, CONFIG, Project},
    remote, terminal,
};

/// A file's bytes, if it exists.
type Content = Option<Vec<u8>>;

struct Change {
    /// As the agent knows it.
    path: PathBuf,
    /// With links followed.
    target: PathBuf,
    old: Content,
    new: Content,
    /// What an undo puts back, so long as the file stays as we leave it.
    original: Content,
    is_edited: bool,
}

pub fn init(folder: Option<PathBuf>, options: &Setup, as_json: bool) -> Result<()> {
    let here = env::current_dir().context("cannot find the working folder")?;
    let folder = folder.or_else(|| project::git_top(&here)).unwrap_or(here);
    let folder = folder.canonicalize().with_context(|| format!("cannot open {}", folder.display()))?;
    if project::is_home(&folder) {
        return Err(fault("the home folder is no project", "run `init` in a project, or `global` for all"));
    }
    if !options.undo && folder.join(CONFIG).exists() {
        Project::read(&folder.join(CONFIG))?;
    }
    run(&Place::Project(folder), options, as_json)
}

pub fn global(options: &Setup, as_json: bool) -> Result<()> {
    run(&Place::User, options, as_json)
}

fn run(place: &Place, options: &Setup, as_json: bool) -> Result<()> {
    let mut receipt = Receipt::load(&place.name())?;
    let mut changes: Vec<Change> = Vec::new();
    for (path, part) in place.parts(options)? {
        let change = plan(path.clone(), &part, &receipt, options.undo).map_err(|why| {
            let cause = format!("cannot change {}: {why:#}", path.display());
            fault(cause, "mend that file, or leave its agent out with --agent; nothing was changed")
        })?;
        // People link one agent's folder of skills to another's.
        if changes.iter().all(|other| other.target != change.target) {
            changes.push(change);
        }
    }
    if !options.dry_run {
        if let Some(host) = remote::host().filter(|_| !options.undo) {
            let file = remote::keep_token(&host)?;
            terminal::note(&format!("The hooks take their token for {host} from {}.", file.display()));
        }
        apply(&changes, &mut receipt, options.undo)?;
        let kept = remote::host().and_then(|host| remote::token_file(&host).ok());
        if let Some(file) = kept.filter(|file| options.undo && file.exists()) {
            terminal::note(&format!(
                "Your token stays in {}, since other projects may use it.",
                file.display()
            ));
        }
    }

    if as_json {
        let files =
            changes.iter().map(|it| json!({"file": it.path.to_string_lossy(), "action": it.action()}));
        terminal::json(&json!({"dryRun": options.dry_run, "files": files.collect::<Vec<_>>()}));
    } else {
        changes.iter().for_each(|it| terminal::data(&format!("{:9} {}", it.action(), it.path.display())));
    }
    if changes.iter().any(|change| change.is_edited) {
        terminal::note("What is marked `kept` has your own edits in it, which stay as they are.");
    }
    if options.dry_run {
        terminal::note("That was a dry run: nothing has changed.");
    } else if !options.undo {
        advise(place, options);
    }
    Ok(())
}

fn plan(path: PathBuf, part: &Part, receipt: &Receipt, undo: bool) -> Result<Change> {
    let target = disk::follow(&path)?;
    let old = disk::read(&target)?;
    let original = match (part, receipt.original(&target, &old)) {
        (Part::Hooks(_), Some(original)) => original,
        _ => part.remove(&old, receipt.existed(&target))?,
    };
    let new = if undo { original.clone() } else { part.add(&old)? };
    if new != old {
        disk::ensure_writable(&target)?;
    }
    Ok(Change { is_edited: part.is_edited(&old), path, target, old, new, original })
}

fn apply(changes: &[Change], receipt: &mut Receipt, undo: bool) -> Result<()> {
    let due = || changes.iter().filter(|change| change.new != change.old);
    if !undo {
        // The receipt comes first, so that a run which is cut short can be undone too.
        due().for_each(|change| receipt.note(change));
        receipt.save()?;
    }
    for Change { path, target, new, .. } in due() {
        disk::write(target, new, 0o666).with_context(|| format!("cannot write {}", path.display()))?;
    }
    if undo {
        changes.iter().for_each(|change| receipt.forget(&change.target));
        receipt.remove_empty_folders();
        receipt.save()?;
    }
    Ok(())
}

fn advise(place: &Place, options: &Setup) {
    terminal::note("\nStart your agent again to load these. The guard works while `modhost serve` runs.");
    if parts::agents(options).contains(&Agent::Codex) {
        terminal::note("Codex runs new hooks only once you have trusted them: see /hooks there.");
    }
    let skills = if matches!(place, Place::User) { "~/.agents/skills" } else { ".agents/skills" };
    terminal::note(&format!(
        "For Cursor and Windsurf, which get the memory but no guard on their own tools:\n  \
         1. Keep the skill in {skills}, which both read; `--agent codex` puts it there.\n  \
         2. Reload the editor, and let its agent run `modhost exec memory` in the terminal."
    ));
}

impl Change {
    fn action(&self) -> &'static str {
        match (&self.old, &self.new) {
            (None, None) => "absent",
            (None, Some(_)) => "created",
            (Some(_), None) => "removed",
            _ if self.is_edited => "kept",
            (old, new) if old == new => "unchanged",
            _ => "updated",
        }
    }
}
