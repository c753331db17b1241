//! Changes files in one step, keeping their modes and the links that lead to them.

use std::{
    fs::{self, Permissions},
    io::{ErrorKind, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::Content;

/// Follows every link, even one to a file that does not exist yet.
pub fn follow(path: &Path) -> Result<PathBuf> {
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Err(why), Some(parent), Some(name)) if why.kind() == ErrorKind::NotFound => {
            match fs::read_link(path) {
                Ok(target) => follow(&parent.join(target)),
                Err(_) => Ok(follow(parent)?.join(name)),
            }
        }
        (found, ..) => Ok(found?),
    }
}

pub fn read(file: &Path) -> Result<Content> {
    match fs::metadata(file) {
        Err(why) if why.kind() == ErrorKind::NotFound => Ok(None),
        metadata => {
            ensure!(metadata?.is_file(), "it is not a plain file");
            Ok(Some(fs::read(file)?))
        }
    }
}

/// A rename would replace a read-only file without a word.
pub fn ensure_writable(file: &Path) -> Result<()> {
    ensure!(!fs::metadata(file).is_ok_and(|it| it.permissions().readonly()), "it is read-only");
    Ok(())
}

/// `mode`, less the umask, is for a new file.
pub fn write(file: &Path, content: &Content, mode: u32) -> Result<()> {
    let Some(bytes) = content else { return Ok(fs::remove_file(file)?) };
    let folder = file.parent().context("it is in no folder")?;
    fs::create_dir_all(folder)?;
    let mut staged =
        tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
    if let Ok(old) = fs::metadata(file) {
        staged.as_file().set_permissions(old.permissions())?;
    }
    staged.write_all(bytes)?;
    staged.as_file().sync_all()?;
    staged.persist(file)?;
    Ok(())
}
