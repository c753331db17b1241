//! Lets agents' instances use what the mod's own instance has downloaded with npx, uv or Playwright.
//!
//! A cache that two instances could write would let one plant code for the other, and the rest of the mod's cache may hold
//! a browser's profile. So the host copies only finished downloads, into a folder that no instance can write, and each
//! agent's cache links to those. Whatever is missing there, the instance downloads by itself.

use std::{
    io,
    path::{Path, PathBuf},
};

use cap_std::{ambient_authority, fs::Dir};
use modhost_common::util::{files, random};
use parking_lot::Mutex;

const NPX: &str = "npm/_npx";
const UV: &str = "files/uv";
const BROWSERS: &str = "files/ms-playwright";
/// npm writes it last.
const NPM_RECEIPT: &str = "node_modules/.package-lock.json";

/// Agents that start at once would otherwise each make the same copy.
static COPYING: Mutex<()> = Mutex::new(());

/// Returns the folder that the agent's instance must be able to read. It blocks.
pub(super) fn share(mods_cache: &Path, agents_cache: &Path) -> Option<PathBuf> {
    let mut shared = mods_cache.as_os_str().to_owned();
    shared.push("@downloads");
    let shared = PathBuf::from(shared);
    if let Err(error) = publish(mods_cache, &shared).and_then(|()| link(&shared, agents_cache)) {
        tracing::warn!("the downloads in {} were not shared: {error}", mods_cache.display());
    }
    shared.is_dir().then_some(shared)
}

/// An instance may have put links in its cache, and nothing that is reached through a `Dir` can lead out of it.
fn open(folder: &Path) -> io::Result<Dir> {
    Dir::open_ambient_dir(folder, ambient_authority())
}

fn publish(mods_cache: &Path, shared: &Path) -> io::Result<()> {
    let from = open(mods_cache)?;
    for download in downloads_in(&from) {
        let _one_at_a_time = COPYING.lock();
        files::create_private_dir(shared)?;
        if !shared.join(&download).exists() && !is_changed_since_install(&from, &download)? {
            add_whole(&open(shared)?, &download, |to| files::copy_between(&from.open_dir(&download)?, to))?;
        }
    }
    Ok(())
}

fn link(shared: &Path, agents_cache: &Path) -> io::Result<()> {
    let Some(from) = files::unless_missing(open(shared))? else { return Ok(()) };
    let to = open(agents_cache)?;
    for download in downloads_in(&from).into_iter().filter(|path| to.symlink_metadata(path).is_err()) {
        let source = from.open_dir(&download)?;
        if download.starts_with(NPX) {
            add_whole(&to, &download, |to| link_npx_install(&source, &shared.join(&download), to))?;
        } else if download.parent() == Some(Path::new(UV)) {
            // uv writes to its index of the archives.
            add_whole(&to, &download, |to| files::copy_between(&source, to))?;
        } else if download.starts_with(UV) {
            add_whole(&to, &download, |to| link_each_file(&source, &shared.join(&download), to))?;
        } else {
            to.create_dir_all(download.parent().unwrap_or(&download))?;
            to.symlink_contents(shared.join(&download), &download)?;
        }
    }
    Ok(())
}

/// The folders of a cache that each hold one finished download, or uv's index of its own.
fn downloads_in(cache: &Dir) -> Vec<PathBuf> {
    let having = |parent: &str, file: &'static str| {
        folders_in(cache, Path::new(parent))
            .into_iter()
            .filter(move |folder| cache.is_file(folder.join(file)))
    };
    let of_uv = |prefix: &'static str| {
        let is_named =
            move |folder: &PathBuf| folder.to_string_lossy().starts_with(&format!("{UV}/{prefix}"));
        folders_in(cache, Path::new(UV)).into_iter().filter(is_named)
    };
    // uv keeps environments among its archives, and a server may have written to its own.
    let wheels = of_uv("archive-v").flat_map(|archives| folders_in(cache, &archives));
    let wheels = wheels.filter(|archive| !cache.exists(archive.join("pyvenv.cfg")));
    having(NPX, NPM_RECEIPT)
        .chain(having(BROWSERS, "INSTALLATION_COMPLETE"))
        .chain(wheels)
        .chain(of_uv("wheels-v"))
        .collect()
}

fn folders_in(cache: &Dir, parent: &Path) -> Vec<PathBuf> {
    let entries = cache.read_dir(parent).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.map(|entry| parent.join(entry.file_name())).collect()
}

/// Some servers keep their data beside their code, and that is not for other agents.
fn is_changed_since_install(cache: &Dir, download: &Path) -> io::Result<bool> {
    if !download.starts_with(NPX) {
        return Ok(false);
    }
    let installed = cache.metadata(download.join(NPM_RECEIPT))?.modified()?;
    let mut folders = vec![download.join("node_modules")];
    while let Some(folder) = folders.pop() {
        for entry in cache.read_dir(&folder)? {
            let entry = entry?;
            let metadata = entry.metadata()?;
            if metadata.is_dir() {
                folders.push(folder.join(entry.file_name()));
            } else if metadata.modified()? > installed {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Links each dependency, and copies the rest. The server's own package is copied, since it may write beside its code.
fn link_npx_install(from: &Dir, path_of_from: &Path, to: &Dir) -> io::Result<()> {
    let asked_for: serde_json::Value = serde_json::from_slice(&from.read("package.json")?)?;
    let modules = Path::new("node_modules");
    for file in
        ["package.json", "package-lock.json", NPM_RECEIPT].into_iter().filter(|file| from.is_file(file))
    {
        to.create_dir_all(modules)?;
        from.copy(file, to, file)?;
    }
    let is_scope = |folder: &PathBuf| folder.to_string_lossy().starts_with("node_modules/@");
    let (scopes, unscoped): (Vec<_>, Vec<_>) = folders_in(from, modules).into_iter().partition(is_scope);
    for package in scopes.iter().flat_map(|scope| folders_in(from, scope)).chain(unscoped) {
        let name = package.strip_prefix(modules).unwrap_or(&package).to_string_lossy();
        if name == ".bin" || asked_for["dependencies"].get(&*name).is_some() {
            to.create_dir_all(&package)?;
            files::copy_between(&from.open_dir(&package)?, &to.open_dir(&package)?)?;
        } else {
            to.create_dir_all(package.parent().unwrap_or(modules))?;
            to.symlink_contents(path_of_from.join(&package), &package)?;
        }
    }
    Ok(())
}

/// uv merges an archive's folders into an environment, so they must be real ones.
fn link_each_file(from: &Dir, path_of_from: &Path, to: &Dir) -> io::Result<()> {
    for entry in from.entries()? {
        let entry = entry?;
        let name = entry.file_name();
        if entry.file_type()?.is_dir() {
            to.create_dir(&name)?;
            link_each_file(&entry.open_dir()?, &path_of_from.join(&name), &to.open_dir(&name)?)?;
        } else {
            to.symlink_contents(path_of_from.join(&name), &name)?;
        }
    }
    Ok(())
}

/// Makes the folder `path`, whole or not at all.
fn add_whole(top: &Dir, path: &Path, fill: impl FnOnce(&Dir) -> io::Result<()>) -> io::Result<()> {
    let partial = format!(".partial-{}", random::hex::<8>());
    top.create_dir(&partial)?;
    top.create_dir_all(path.parent().unwrap_or(path))?;
    let added = fill(&top.open_dir(&partial)?).and_then(|()| top.rename(&partial, top, path));
    added.inspect_err(|_| _ = top.remove_dir_all(&partial))
}

#[cfg(test)]
mod tests {
    use std::{
        fs,
        os::unix::fs::symlink,
        time::{Duration, SystemTime},
    };

    use super::*;

    fn write(top: &Path, files: &[(&str, &str)]) {
        for (path, text) in files {
            let path = top.join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
    }

    fn install(cache: &Path, hash: &str) -> PathBuf {
        let top = cache.join(NPX).join(hash);
        let manifest = r#"{"dependencies": {"@a/server": "1"}}"#;
        let code = ["node_modules/@a/server/index.js", "node_modules/@a/lib/index.js"].map(|file| (file, ""));
        write(&top, &[&code[..], &[("package.json", manifest), (NPM_RECEIPT, "{}")]].concat());
        top
    }

    #[test]
    fn an_agent_gets_finished_downloads_and_nothing_else_of_the_mods_cache() {
        let top = tempfile::tempdir().unwrap();
        let [mods, agents, outside] = ["m", "m@agent-ada.1", "outside"].map(|name| top.path().join(name));
        fs::create_dir(&agents).unwrap();
        install(&mods, "clean");
        let used = install(&mods, "used").join("node_modules/@a/server/notes.json");
        fs::File::create(used).unwrap().set_modified(SystemTime::now() + Duration::from_secs(60)).unwrap();
        write(&outside, &[("archive-v0/key/master.key", "")]);
        symlink(&outside, mods.join("files-outside")).unwrap();
        write(
            &mods,
            &[
                ("npm/_npx/unfinished/package.json", "{}"),
                ("files/ms-playwright/chromium-1/INSTALLATION_COMPLETE", ""),
                ("files/ms-playwright/mcp-chrome/Cookies", ""),
            ],
        );
        symlink(&outside, mods.join(UV)).unwrap();

        let shared = share(&mods, &agents).unwrap();
        for cache in [&shared, &agents] {
            let mut found: Vec<_> = [NPX, BROWSERS, UV]
                .iter()
                .flat_map(|kind| fs::read_dir(cache.join(kind)).into_iter().flatten())
                .map(|entry| entry.unwrap().file_name())
                .collect();
            found.sort();
            assert_eq!(found, ["chromium-1", "clean"]);
        }
        let real =
            |package| agents.join("npm/_npx/clean/node_modules/@a").join(package).canonicalize().unwrap();
        assert!(real("lib").starts_with(shared.canonicalize().unwrap()));
        assert!(real("server").starts_with(agents.canonicalize().unwrap()));
    }
}
