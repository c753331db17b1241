//! Lets one installation answer a call that several see. Which of them an agent has loaded cannot be told from
//! its files: that hangs on where it was started, and on what the user trusts.

use std::{fs, os::unix::fs::symlink, path::Path, time::Duration};

use crate::cli::state_folder;

const LIFETIME: Duration = Duration::from_secs(60);

/// Claims the call, unless another installation has. A link is made and given its content in one step.
pub fn is_taken(call: &str, via: &str) -> bool {
    let Ok(folder) = state_folder().map(|state| state.join("calls")) else { return false };
    _ = fs::create_dir_all(&folder);
    for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
        let age = entry.metadata().and_then(|it| it.modified()).ok().and_then(|made| made.elapsed().ok());
        if age.is_some_and(|age| age > LIFETIME) {
            _ = fs::remove_file(entry.path());
        }
    }
    let claim = folder.join(call);
    symlink(via, &claim).is_err() && fs::read_link(&claim).is_ok_and(|owner| owner != Path::new(via))
}
