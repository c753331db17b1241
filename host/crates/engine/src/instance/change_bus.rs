//! Tells connected agents and consoles that a mod has changed.

use modhost_protocol::ModId;
use tokio::sync::{broadcast, watch};

const BACKLOG: usize = 1024;

pub struct ChangeBus {
    changes: watch::Sender<()>,
    statuses: broadcast::Sender<ModId>,
}

impl Default for ChangeBus {
    fn default() -> Self {
        Self { changes: watch::Sender::default(), statuses: broadcast::Sender::new(BACKLOG) }
    }
}

impl ChangeBus {
    /// The mod's registrations may have changed.
    pub fn notify_change(&self, id: &ModId) {
        self.changes.send_replace(());
        self.notify_status(id);
    }

    /// Anything in the mod's status may have changed.
    pub fn notify_status(&self, id: &ModId) {
        _ = self.statuses.send(id.clone());
    }

    pub fn statuses(&self) -> broadcast::Receiver<ModId> {
        self.statuses.subscribe()
    }

    /// Fires when any mod's registrations may have changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }
}
