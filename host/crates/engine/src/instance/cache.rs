//! A mod's cache folders, which hold what it can download again. They are in no backup or snapshot.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use modhost_common::{
    error::{IoContext, Result},
    root::Root,
    util::files,
};
use modhost_protocol::{ModId, manifest::McpServer};

/// This server keeps its data beside its own code, unless the variable names another file.
const MEMORY_SERVER: (&str, &str) = ("@modelcontextprotocol/server-memory", "MEMORY_FILE_PATH");

/// Makes the cache that goes with a data folder. Like the data, it belongs to one program.
pub(super) fn create(root: &Root, data: &Path) -> Result<PathBuf> {
    let folder = root.caches().join(data.file_name().unwrap_or_default());
    files::create_private_dir(&folder).cannot("make", &folder)?;
    Ok(folder)
}

/// What the builds of one mod's releases share. The running mod cannot reach it.
pub(super) fn of_builds(root: &Root, id: &ModId) -> PathBuf {
    root.caches().join(format!("{id}@builds"))
}

pub fn all(root: &Root, id: &ModId) -> Vec<PathBuf> {
    let folders = fs::read_dir(root.caches()).into_iter().flatten().flatten();
    let own =
        folders.filter(|entry| entry.file_name().to_string_lossy().split('@').next() == Some(id.as_str()));
    own.map(|entry| entry.path()).collect()
}

/// Points programs at the cache. One that already has a cache in its home keeps that, since it may have data there.
pub(super) fn variables(
    cache: &Path,
    data: &Path,
    has_real_home: bool,
    server: Option<&McpServer>,
) -> Vec<(OsString, OsString)> {
    if has_real_home {
        return Vec::new();
    }
    let place = |in_home: &str, in_cache: &str| {
        let (old, new) = (data.join(in_home), cache.join(in_cache));
        if old.exists() && !new.exists() {
            return old;
        }
        // The mod may have put something else there, which is its own loss.
        _ = fs::create_dir(&new);
        new
    };
    let npm = place(".npm", "npm");
    let (package, variable) = MEMORY_SERVER;
    let is_memory_server = matches!(server, Some(McpServer::Command { words, .. }) if words.iter().any(|word| word.starts_with(package)));
    let graph = data.join("memory.jsonl");
    let moves_graph = is_memory_server && (npm.starts_with(cache) || graph.exists());
    let variables = [("XDG_CACHE_HOME", place(".cache", "files")), ("npm_config_cache", npm)];
    let variables = variables.into_iter().chain(moves_graph.then_some((variable, graph)));
    variables.map(|(name, path)| (name.into(), path.into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cache_that_is_in_the_home_already_stays_there() {
        let server = McpServer::Command {
            words: vec!["npx".into(), MEMORY_SERVER.0.into()],
            env: [].into(),
            cwd: None,
        };
        let places = |data: &Path, cache: &Path| {
            Vec::from_iter(
                variables(cache, data, false, Some(&server)).into_iter().map(|(_, path)| PathBuf::from(path)),
            )
        };
        let folders = [0; 3].map(|_| tempfile::tempdir().unwrap());
        let [data, cache, empty_cache] = folders.each_ref().map(|folder| folder.path());
        let fresh = [cache.join("files"), cache.join("npm"), data.join("memory.jsonl")];
        assert_eq!(places(data, cache), fresh);
        [".cache", ".npm"].iter().for_each(|name| fs::create_dir(data.join(name)).unwrap());
        assert_eq!(places(data, cache), fresh);
        assert_eq!(places(data, empty_cache), [data.join(".cache"), data.join(".npm")]);
    }
}
