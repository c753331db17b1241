//! Writes a package as one file.

use std::{
    fs::File,
    io,
    io::{Read, Write},
    path::Path,
};

use cap_std::fs::MetadataExt;
use modhost_common::error::{Code, IoContext, Result};
use modhost_protocol::PackagePath;
use tar::{EntryType, Header};
use zip::{CompressionMethod, DateTime, ZipWriter, write::SimpleFileOptions};

use crate::{
    folder::{Folder, Kind},
    source::sha256_of,
};

/// Writes the same bytes for the same files: they go in order, with one date and one of two modes.
///
/// Returns the file's SHA-256.
pub fn zip(package: &Folder, output: &Path) -> Result<String> {
    let mut magic = [0; 2];
    if File::open(output).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic != *b"PK" {
        let message = format!("{} exists and is not a ZIP file, so it is not replaced", output.display());
        return Err(Code::Conflict.because(message).fix("name another file with --output"));
    }
    let write = || -> io::Result<String> {
        if let Some(parent) = output.parent() {
            std::fs::create_dir_all(parent)?;
        }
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
        sha256_of(&draft.persist(output)?)
    };
    write().cannot("write", output)
}

/// Writes a tar file for an upload or for the fleet's database. It keeps the files' dates.
pub fn tar(package: &Folder, output: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(io::BufWriter::new(output));
    for (path, kind) in &package.entries {
        let mut header = Header::new_gnu();
        header.set_size(0);
        match kind {
            Kind::Folder => {
                header.set_entry_type(EntryType::Directory);
                archive.append_data(&mut header, path, io::empty())?;
            }
            Kind::Link(target) => {
                header.set_entry_type(EntryType::Symlink);
                archive.append_link(&mut header, path, target)?;
            }
            Kind::File { length, executable } => {
                let file = package.dir.open(path)?;
                header.set_size(*length);
                header.set_mode(if *executable { 0o755 } else { 0o644 });
                header.set_mtime(file.metadata()?.mtime().try_into().unwrap_or_default());
                archive.append_data(&mut header, path, file.take(*length))?;
            }
        }
    }
    archive.into_inner()?.flush()
}
