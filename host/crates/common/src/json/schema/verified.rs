//! Remembers which schemas are valid, so that a mod that restarts or is upgraded waits for no check of the same ones.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Refusal, Schema};

/// About 1 MB. All are forgotten when there are more.
const MAX_REMEMBERED: usize = 16_384;

static VALID: Mutex<BTreeSet<[u8; 32]>> = Mutex::new(BTreeSet::new());

impl Schema {
    /// [`Schema::verify`], for a schema that is not kept. One that has passed before is not compiled again.
    pub fn verify_unless_known(schema: &Value, is_wanted: &dyn Fn() -> bool) -> Result<(), Refusal> {
        let digest: [u8; 32] = Sha256::digest(schema.to_string()).into();
        if VALID.lock().contains(&digest) {
            return Ok(());
        }
        Self::new(schema).verify_while(is_wanted)?;
        let mut valid = VALID.lock();
        if valid.len() == MAX_REMEMBERED {
            valid.clear();
        }
        valid.insert(digest);
        Ok(())
    }
}
