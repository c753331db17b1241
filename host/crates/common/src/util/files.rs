//! File operations that are safe against crashes, and against unusual files that a mod leaves.

use std::{
    fs,
    fs::{DirBuilder, File, Permissions},
    io,
    io::{ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use cap_std::{ambient_authority, fs::Dir};
use tempfile::NamedTempFile;

use super::random::hex;

const DRAFT_PREFIX: &str = ".draft-";

/// Makes a folder, and those above it, with mode 0700.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Replaces a file whole, with mode 0600, and returns once that is on disk.
pub fn write_atomically(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut draft = draft_in(folder_of(path))?;
    draft.write_all(contents)?;
    persist(draft, path)
}

/// A file with mode 0600, which is removed unless it is given to [`persist`].
pub fn draft_in(folder: &Path) -> io::Result<NamedTempFile> {
    NamedTempFile::with_prefix_in(DRAFT_PREFIX, folder)
}

/// Puts a draft in the place of `path`, and returns once that is on disk.
pub fn persist(draft: NamedTempFile, path: &Path) -> io::Result<()> {
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    sync_parent(path)
}

/// Makes the creation, renaming or removal of `path` durable.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(folder_of(path))?.sync_all()
}

/// Makes a folder and all in it durable.
pub fn sync_tree(top: &Path) -> io::Result<()> {
    /// Past this, one flush of the whole file system is quicker than one for each file.
    const FEW: usize = 500;
    let mut paths = vec![top.to_path_buf()];
    let mut next = 0;
    while let Some(path) = paths.get(next).cloned() {
        next += 1;
        if path.is_dir() {
            for entry in fs::read_dir(path)? {
                let entry = entry?;
                // Opening a named pipe would wait for ever.
                let kind = entry.file_type()?;
                paths.extend((kind.is_file() || kind.is_dir()).then(|| entry.path()));
            }
        }
        if paths.len() > FEW {
            return Ok(nix::unistd::syncfs(File::open(top)?)?);
        }
    }
    paths.iter().try_for_each(|path| File::open(path)?.sync_all())
}

pub fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Removes a folder, however deep, and even where its owner took its own permissions away. Links are not followed.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    match unless_missing(fs::symlink_metadata(path))? {
        None => Ok(()),
        Some(found) if found.is_dir() => {
            fs::set_permissions(path, Permissions::from_mode(0o700))?;
            empty(&Dir::open_ambient_dir(path, ambient_authority())?)?;
            fs::remove_dir(path)
        }
        Some(_) => fs::remove_file(path),
    }
}

/// Removes what a killed [`write_atomically`] left in a folder.
pub fn remove_drafts(folder: &Path) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let drafts =
        entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes()));
    drafts.for_each(|draft| _ = fs::remove_file(draft.path()));
}

/// Copies files, folders and links into a new folder. Sockets and pipes hold no data, and are left out.
pub fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    create_private_dir(to)?;
    copy_between(
        &Dir::open_ambient_dir(from, ambient_authority())?,
        &Dir::open_ambient_dir(to, ambient_authority())?,
    )
}

/// Like [`copy_tree`], into an empty folder that is open already.
pub fn copy_between(from: &Dir, to: &Dir) -> io::Result<()> {
    let mut folders = vec![PathBuf::from(".")];
    let mut modes = Vec::new();
    while let Some(folder) = folders.pop() {
        for entry in from.read_dir(&folder)? {
            let entry = entry?;
            let path = folder.join(entry.file_name());
            let kind = entry.file_type()?;
            if kind.is_dir() {
                to.create_dir(&path)?;
                modes.push((path.clone(), entry.metadata()?.permissions()));
                folders.push(path);
            } else if kind.is_symlink() {
                to.symlink_contents(from.read_link_contents(&path)?, &path)?;
            } else if kind.is_file() {
                from.copy(&path, to, &path)?;
                to.open(&path)?.into_std().set_modified(entry.metadata()?.modified()?.into_std())?;
            }
        }
    }
    // Modes are set last, innermost folder first, since a mode may forbid the writes that the copy needs.
    modes.into_iter().rev().try_for_each(|(path, mode)| to.set_permissions(path, mode))
}

/// Each inner folder is first moved up to the top, so that depth costs neither stack, descriptors nor path length.
fn empty(top: &Dir) -> io::Result<()> {
    let prefix = hex::<8>();
    let mut moved = 0_u64;
    let mut folders = vec![PathBuf::from(".")];
    while let Some(name) = folders.pop() {
        let folder = top.open_dir(&name)?;
        for entry in folder.entries()?.collect::<io::Result<Vec<_>>>()? {
            if folder.symlink_metadata(entry.file_name())?.is_dir() {
                moved += 1;
                let lifted = PathBuf::from(format!("{prefix}-{moved}"));
                folder.set_permissions(
                    entry.file_name(),
                    cap_std::fs::Permissions::from_std(Permissions::from_mode(0o700)),
                )?;
                folder.rename(entry.file_name(), top, &lifted)?;
                folders.push(lifted);
            } else {
                entry.remove_file()?;
            }
        }
        if name != Path::new(".") {
            top.remove_dir(name)?;
        }
    }
    Ok(())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_with_a_pipe_and_a_socket_is_synced() {
        let tree = tempfile::tempdir().unwrap();
        nix::unistd::mkfifo(&tree.path().join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        std::os::unix::net::UnixListener::bind(tree.path().join("socket")).unwrap();
        assert!(sync_tree(tree.path()).is_ok());
    }

    #[test]
    fn a_tree_deeper_than_any_stack_is_removed_and_a_link_is_not_followed() {
        let place = tempfile::tempdir().unwrap();
        let tree = place.path().join("tree");
        let kept = place.path().join("kept/file");
        [&tree, &kept].iter().for_each(|folder| create_private_dir(folder).unwrap());
        std::os::unix::fs::symlink(place.path().join("kept"), tree.join("link")).unwrap();
        let mut folder = Dir::open_ambient_dir(&tree, ambient_authority()).unwrap();
        for _ in 0..30_000 {
            folder.create_dir("d").unwrap();
            folder = folder.open_dir("d").unwrap();
        }
        drop(folder);
        remove_tree(&tree).unwrap();
        assert!(!tree.exists() && kept.exists());
    }

    #[test]
    fn a_copy_keeps_modes_and_links() {
        let place = tempfile::tempdir().unwrap();
        let from = place.path().join("from");
        let to = place.path().join("to");
        create_private_dir(&from.join(".ssh")).unwrap();
        std::os::unix::fs::symlink("/elsewhere", from.join(".ssh/link")).unwrap();
        copy_tree(&from, &to).unwrap();
        assert_eq!(fs::metadata(to.join(".ssh")).unwrap().permissions().mode() & 0o777, 0o700);
        assert_eq!(fs::read_link(to.join(".ssh/link")).unwrap(), Path::new("/elsewhere"));
    }
}
