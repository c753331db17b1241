//! A release as one archive, for another host of a fleet.

use std::{
    fs::File,
    io::{self, Seek},
    path::Path,
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use modhost_common::{
    config::Limits,
    error::{IoContext, Result},
    root::Root,
};

use crate::{
    Temporary, archive,
    folder::{Folder, exclusions::Purpose},
    source::spool_in,
};

/// Packs a release's folder. It blocks.
pub fn pack_release(root: &Root, folder: &Path) -> Result<File> {
    let spool = spool_in(&root.staging())?;
    let package = Folder::open(folder, Purpose::Keep, &[], &no_limits())?;
    let write = || -> io::Result<File> {
        let mut packed = GzEncoder::new(spool, Compression::fast());
        archive::write::tar(&package, &mut packed)?;
        let mut spool = packed.finish()?;
        spool.rewind().map(|()| spool)
    };
    write().cannot("pack", folder)
}

/// Unpacks a release at `target`. False, with nothing written there, if the files have another digest. It blocks.
pub fn unpack_release(root: &Root, mut archive: File, digest: &str, target: &Path) -> Result<bool> {
    let (unpacked, _) = Temporary::new(root)?;
    let (copy, copy_into) = Temporary::new(root)?;
    // Nothing is skipped, unlike in an author's archive, since the digest covers every name.
    let unpacking =
        archive.rewind().and_then(|()| tar::Archive::new(GzDecoder::new(archive)).unpack(&unpacked.0));
    unpacking.cannot("unpack a release in", &root.staging())?;
    if Folder::open(&unpacked.0, Purpose::Keep, &[], &no_limits())?.digest(Some(&copy_into))? != digest {
        return Ok(false);
    }
    // Another task may have been quicker.
    let moved = copy.move_to(target).or_else(|error| if target.exists() { Ok(()) } else { Err(error) });
    moved.cannot("write", target).map(|()| true)
}

/// No limits apply, since the host that installed the release has already enforced its own.
fn no_limits() -> Limits {
    let mut limits = Limits::default();
    limits.package_bytes = u64::MAX;
    limits.package_entries = usize::MAX;
    limits
}
