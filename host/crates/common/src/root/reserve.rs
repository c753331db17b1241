//! Disk space that is set aside, so that a mod which fills the disk leaves room to restart mods and to remove it.

use std::{fs::File, io};

use nix::{fcntl::posix_fallocate, sys::statvfs::statvfs};

use super::Root;

pub const RESERVE_FILE: &str = "reserve";
const BYTES: u64 = 8 << 20;
/// It is given up in steps, since a mod may fill each at once.
const STEP: u64 = 1 << 20;

impl Root {
    /// Frees some of the reserve if the disk is full.
    pub fn make_room_for_operator(&self) {
        _ = self.free_reserve(0);
    }

    /// The same, but half of the reserve stays for the operator. With room to spare, it is set aside.
    pub fn make_room_for_start(&self) {
        _ = self
            .free_reserve(BYTES / 2)
            .and_then(|free| if free > 2 * BYTES { self.fill_reserve() } else { Ok(()) });
    }

    /// Returns the free space from before.
    fn free_reserve(&self, kept: u64) -> io::Result<u64> {
        let disk = statvfs(self.path())?;
        let free = disk.blocks_available().saturating_mul(disk.fragment_size());
        if free < STEP / 2 {
            let file = File::options().write(true).open(self.path().join(RESERVE_FILE))?;
            let held = file.metadata()?.len();
            file.set_len(held.saturating_sub(STEP).max(kept.min(held)))?;
        }
        Ok(free)
    }

    fn fill_reserve(&self) -> io::Result<()> {
        let path = self.path().join(RESERVE_FILE);
        if !path.metadata().is_ok_and(|found| found.len() == BYTES) {
            posix_fallocate(
                File::options().write(true).create(true).truncate(false).open(path)?,
                0,
                BYTES as i64,
            )?;
        }
        Ok(())
    }
}
