//! Packages as ZIP files.

use std::{
    fs::File,
    io::{self, BufReader, Read, Write},
    path::{Path, PathBuf},
};

use cap_std::fs::{Dir, OpenOptions, Permissions, PermissionsExt};
use modhost_protocol::{PackagePath, manifest::FILE_NAMES};
use sha2::{Digest, Sha256};
use zip::{CompressionMethod, DateTime, ZipArchive, ZipWriter, write::SimpleFileOptions};

use super::folder::{self, Folder, Kind};
use crate::{
    config::Limits,
    error::{Code, Error, IoContext, Result},
};

const MAX_LINK_BYTES: u64 = 4096;

/// Writes the same bytes for the same files: they go in order, with one date and one of two modes.
///
/// Returns the file's SHA-256.
pub(super) fn write(package: &Folder, output: &Path) -> Result<String> {
    let mut magic = [0; 2];
    if File::open(output).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic != *b"PK" {
        let message = format!("{} exists and is not a ZIP file, so it is not replaced", output.display());
        return Err(Code::Conflict.because(message).fix("name another file with --output"));
    }
    let write = || -> io::Result<String> {
        output.parent().into_iter().try_for_each(std::fs::create_dir_all)?;
        let mut draft = tempfile::Builder::new();
        let draft = draft
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666))
            .tempfile_in(output.parent().unwrap_or(output))?;
        let mut zip = ZipWriter::new(io::BufWriter::new(draft.as_file()));
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Deflated)
            .last_modified_time(DateTime::DEFAULT);
        for (path, kind) in &package.entries {
            let unportable = || {
                io::Error::other(format!(
                    "the name {path:?} is not UTF-8, or holds a backslash or a control character"
                ))
            };
            let name =
                path.to_str().filter(|name| name.parse::<PackagePath>().is_ok()).ok_or_else(unportable)?;
            match kind {
                Kind::Folder => zip.add_directory(name, options.unix_permissions(0o755))?,
                Kind::Link(target) => {
                    zip.add_symlink(name, target.to_str().ok_or_else(unportable)?, options)?
                }
                Kind::File { length, executable } => {
                    let options = options.unix_permissions(if *executable { 0o755 } else { 0o644 });
                    zip.start_file(name, options.large_file(*length > u64::from(u32::MAX / 2)))?;
                    io::copy(&mut package.dir.open(path)?, &mut zip)?;
                }
            }
        }
        zip.finish()?.flush()?;
        let (mut written, mut hasher, mut buffer) = (draft.reopen()?, Sha256::new(), vec![0; 64 * 1024]);
        while let count @ 1.. = written.read(&mut buffer)? {
            hasher.update(&buffer[..count]);
        }
        draft.persist(output)?;
        Ok(hex::encode(hasher.finalize()))
    };
    write().cannot("write", output)
}

/// Unpacks into an empty folder, and returns the folder in it that holds the package.
pub(super) fn unpack(file: &Path, into: &Dir, limits: &Limits) -> Result<PathBuf> {
    let refuse = |why: &dyn std::fmt::Display| -> Error {
        Code::InvalidPackage
            .because(format!("{}: {why}", file.display()))
            .fix("name a mod's folder, or a whole ZIP file from `modhost pack`")
    };
    let opened = File::open(file).map_err(|why| refuse(&why))?;
    let mut archive = ZipArchive::new(BufReader::new(opened))
        .map_err(|why| refuse(&format!("it is not a folder, and not a ZIP file that can be read ({why})")))?;
    if archive.has_duplicate_names() {
        return Err(refuse(&"it holds two entries with one name"));
    }
    folder::check_size(file, 0, archive.len(), limits)?;
    let (mut bytes, mut links) = (0, Vec::new());
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(|why| refuse(&why))?;
        // Archivers on Windows write backslashes, and `tar`-minded ones a leading dot.
        let name = entry.name().map_err(|why| refuse(&why))?.replace('\\', "/");
        let trimmed = name.trim_start_matches("./").trim_end_matches('/');
        if matches!(trimmed, "" | ".") && name != "/" || trimmed.split('/').next() == Some("__MACOSX") {
            continue;
        }
        let in_entry = |why: &dyn std::fmt::Display| refuse(&format!("the entry {name:?}: {why}"));
        let path: PackagePath = trimmed.parse().map_err(|why| in_entry(&why))?;
        let parent = if name.ends_with('/') { Some(path.as_ref()) } else { path.as_ref().parent() };
        parent
            .into_iter()
            .try_for_each(|parent| into.create_dir_all(parent))
            .map_err(|why| in_entry(&why))?;
        if entry.is_symlink() {
            let mut target = String::new();
            entry.take(MAX_LINK_BYTES).read_to_string(&mut target).map_err(|why| in_entry(&why))?;
            links.push((path, target));
        } else if !name.ends_with('/') {
            let is_executable = entry.unix_mode().is_some_and(|mode| mode & 0o111 != 0);
            // What is counted is what comes out, not what the entry claims.
            let contents = (&mut entry).take((limits.package_bytes - bytes).saturating_add(1));
            bytes += extract(contents, into, path.as_ref(), is_executable).map_err(|why| in_entry(&why))?;
            folder::check_size(file, bytes, 0, limits)?;
        }
    }
    // Last, so that no entry is written through one. Where they lead is judged with the rest of the package.
    for (path, target) in links {
        into.symlink_contents(target, &path)
            .map_err(|why| refuse(&format!("the entry {:?}: {why}", path.as_str())))?;
    }
    Ok(package_in(into).unwrap_or_default())
}

fn extract(contents: impl Read, into: &Dir, path: &Path, is_executable: bool) -> io::Result<u64> {
    let mut contents = BufReader::new(contents);
    // Many archivers keep no modes.
    let head = io::BufRead::fill_buf(&mut contents)?;
    let is_executable = is_executable || head.starts_with(b"#!") || head.starts_with(b"\x7FELF");
    let mut file = into.open_with(path, OpenOptions::new().write(true).create_new(true))?;
    file.set_permissions(Permissions::from_mode(if is_executable { 0o700 } else { 0o600 }))?;
    io::copy(&mut contents, &mut file)
}

/// People zip the mod's folder as often as its contents.
fn package_in(unpacked: &Dir) -> Option<PathBuf> {
    let entries: Vec<_> =
        unpacked.entries().ok()?.flatten().filter(|entry| entry.file_name() != ".DS_Store").collect();
    let [only] = entries.as_slice() else { return None };
    let folder = PathBuf::from(only.file_name());
    (only.file_type().ok()?.is_dir() && FILE_NAMES.iter().any(|name| unpacked.exists(folder.join(name))))
        .then_some(folder)
}
