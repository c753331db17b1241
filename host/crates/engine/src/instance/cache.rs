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
use modhost_protocol::ModId;

pub(super) const NPM_VARIABLE: &str = "npm_config_cache";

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
pub(super) fn variables(cache: &Path, data: &Path) -> [(OsString, OsString); 2] {
    let place = |in_home: &str, in_cache: &str| {
        let (old, new) = (data.join(in_home), cache.join(in_cache));
        if old.exists() && !new.exists() {
            return old;
        }
        // The mod may have put something else there, which is its own loss.
        _ = fs::create_dir(&new);
        new
    };
    [("XDG_CACHE_HOME", place(".cache", "files")), (NPM_VARIABLE, place(".npm", "npm"))]
        .map(|(name, path)| (name.into(), path.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cache_that_is_in_the_home_already_stays_there() {
        let places = |data: &Path, cache: &Path| variables(cache, data).map(|(_, path)| PathBuf::from(path));
        let folders = [0; 3].map(|_| tempfile::tempdir().unwrap());
        let [data, cache, empty_cache] = folders.each_ref().map(|folder| folder.path());
        let fresh = [cache.join("files"), cache.join("npm")];
        assert_eq!(places(data, cache), fresh);
        [".cache", ".npm"].iter().for_each(|name| fs::create_dir(data.join(name)).unwrap());
        assert_eq!(places(data, cache), fresh);
        assert_eq!(places(data, empty_cache), [data.join(".cache"), data.join(".npm")]);
    }
}
