//! Which data folder a release gets.
//!
//! A program keeps sign-ins and downloaded code in its folder, so another program that takes over the id must not get it.
//! The first program under an id has `mod-data/<id>`, and each later one has `mod-data/<id>@<program>`. Nothing is moved,
//! so a rollback finds its folder as it was. The name of the first is kept where no mod can change it.
//!
//! An agent's own instance has a folder beside its program's, so that neither can read the other.

use std::{
    fs,
    path::{Path, PathBuf},
};

use modhost_common::{
    error::{IoContext, Result},
    release::destination,
    root::Root,
    util::files,
};
use modhost_package::servers::launcher;
use modhost_protocol::{
    ModId,
    manifest::{Manifest, McpServer},
};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::InstanceSpec;
use crate::agents::AgentKey;

/// Every package with one id counts as one program.
const PACKAGE: &str = "package";

/// The release's folder. It may not exist yet.
pub fn of(root: &Root, manifest: &Manifest) -> Result<PathBuf> {
    of_program(root, &manifest.id, program_of(manifest).as_deref().unwrap_or(PACKAGE))
}

/// The folder of the instances that are started from `spec`.
pub fn of_instance(root: &Root, spec: &InstanceSpec) -> Result<PathBuf> {
    let folder = of(root, &spec.release.manifest)?;
    Ok(spec.agent_key().map(|agent| of_agent(&folder, agent)).unwrap_or(folder))
}

/// An agent's own folder, beside the program's.
pub fn of_agent(programs_folder: &Path, agent: &AgentKey) -> PathBuf {
    let mut path = programs_folder.as_os_str().to_owned();
    path.push(format!("@agent-{}", agent.as_str()));
    path.into()
}

/// The folder that `dataVersion` describes, and of which snapshots are taken.
pub fn of_package(root: &Root, id: &ModId) -> Result<PathBuf> {
    of_program(root, id, PACKAGE)
}

/// Makes the release's folder.
pub fn create(root: &Root, manifest: &Manifest) -> Result<PathBuf> {
    let folder = of(root, manifest)?;
    files::create_private_dir(&folder).cannot("make", &folder)?;
    claim(root, manifest)?;
    Ok(folder)
}

/// Records the release's program as the owner of `mod-data/<id>`, if that exists and has no owner.
pub fn claim(root: &Root, manifest: &Manifest) -> Result<()> {
    let id = &manifest.id;
    let Some(program) = program_of(manifest) else { return Ok(()) };
    if !root.data(id).exists() || first_owner(root, id)?.is_some() {
        return Ok(());
    }
    let file = owner_file(root, id);
    files::create_private_dir(&root.snapshots(id))
        .and_then(|()| files::write_atomically(&file, program.as_bytes()))
        .cannot("write", &file)
}

/// The folders of all programs that have had the id.
pub fn all(root: &Root, id: &ModId) -> Vec<PathBuf> {
    let prefix = format!("{id}@");
    let entries = fs::read_dir(root.all_data()).into_iter().flatten().flatten();
    let later = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix));
    later.map(|entry| entry.path()).chain([root.data(id)]).collect()
}

fn of_program(root: &Root, id: &ModId, program: &str) -> Result<PathBuf> {
    Ok(match first_owner(root, id)? {
        Some(owner) if owner != program => root.all_data().join(format!("{id}@{program}")),
        _ => root.data(id),
    })
}

fn first_owner(root: &Root, id: &ModId) -> Result<Option<String>> {
    let file = owner_file(root, id);
    files::unless_missing(fs::read_to_string(&file)).cannot("read", &file)
}

/// Beside the snapshots, so that backups hold it and a purge removes it.
fn owner_file(root: &Root, id: &ModId) -> PathBuf {
    root.snapshots(id).join("owner")
}

/// `None` for a connected URL, which has no process. The result names folders, so its form must never change.
fn program_of(manifest: &Manifest) -> Option<String> {
    if !destination::is_connected(manifest) {
        return Some(PACKAGE.into());
    }
    let McpServer::Command { words, cwd, .. } = manifest.mcp_server()? else { return None };
    Some(hex::encode(&Sha256::digest(json!(launcher::program_in(words, cwd.as_deref())).to_string())[..8]))
}

#[cfg(test)]
mod tests {
    use modhost_protocol::manifest::Trusting;

    use super::*;

    fn server(line: &str, cwd: &str) -> Manifest {
        let words: Vec<_> = line.split(' ').collect();
        let manifest = json!({"id": "s", "name": "s", "mcp": {"command": words, "cwd": cwd}});
        Manifest::read("mod.json", manifest.to_string().as_bytes(), &Trusting).manifest.unwrap()
    }

    #[test]
    fn the_first_program_keeps_the_folder_and_each_other_has_its_own() {
        let folder = tempfile::tempdir().unwrap();
        let root = Root::open(folder.path()).unwrap();
        let name = |line, cwd| {
            let folder = create(&root, &server(line, cwd)).unwrap();
            folder.file_name().unwrap().to_string_lossy().into_owned()
        };
        assert_eq!(name("npx -y a@1.0.0 /notes", "/one"), "s");
        assert_eq!(name("npx -y b", "/one"), "s@a8950f05d3443e79");
        assert_eq!(name("npx a@2.0.0 /other", "/two"), "s");
        assert_ne!(name("node index.js", "/one"), name("node index.js", "/two"));
        let id = "s".parse().unwrap();
        assert!(of_package(&root, &id).unwrap().ends_with("s@package"));
        assert_eq!(all(&root, &id).len(), 4);
    }
}
