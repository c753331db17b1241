//! File operations that survive a crash, and that a mod's odd files cannot defeat.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::Path,
};

use cap_std::{ambient_authority, fs::Dir};

/// Makes a folder, and those above it, with mode 0700.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Replaces a file whole, with mode 0600, and returns once that is on disk.
pub fn write_atomically(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(folder_of(path))?;
    draft.write_all(contents)?;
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
                paths.extend((!entry.file_type()?.is_symlink()).then(|| entry.path()));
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

/// Removes a folder even where its owner took its own permissions away. Links are not followed.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let removed = fs::remove_dir_all(path).or_else(|error| match error.kind() {
        ErrorKind::PermissionDenied => open_up(path).and_then(|()| fs::remove_dir_all(path)),
        ErrorKind::NotADirectory => fs::remove_file(path),
        _ => Err(error),
    });
    unless_missing(removed).map(drop)
}

/// Copies files, folders and links into a new folder. Sockets and pipes hold no data, and are left out.
pub fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    create_private_dir(to)?;
    let from = Dir::open_ambient_dir(from, ambient_authority())?;
    let to = Dir::open_ambient_dir(to, ambient_authority())?;
    let mut folders = vec![Path::new(".").to_path_buf()];
    while let Some(folder) = folders.pop() {
        for entry in from.read_dir(&folder)? {
            let entry = entry?;
            let (path, kind) = (folder.join(entry.file_name()), entry.file_type()?);
            if kind.is_dir() {
                to.create_dir(&path)?;
                folders.push(path);
            } else if kind.is_symlink() {
                to.symlink_contents(from.read_link_contents(&path)?, &path)?;
            } else if kind.is_file() {
                from.copy(&path, &to, &path)?;
                to.open(&path)?.into_std().set_modified(entry.metadata()?.modified()?.into_std())?;
            }
        }
    }
    Ok(())
}

fn open_up(top: &Path) -> io::Result<()> {
    let mut paths = vec![top.to_path_buf()];
    while let Some(path) = paths.pop() {
        if fs::symlink_metadata(&path)?.is_dir() {
            fs::set_permissions(&path, Permissions::from_mode(0o700))?;
            for entry in fs::read_dir(&path)? {
                paths.push(entry?.path());
            }
        }
    }
    Ok(())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("."))
}
