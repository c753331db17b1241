//! Bounds how many agents' instances run a process on this host, over all mods.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::dispatch::ModDispatcher;

/// The dispatchers of the instances that hold a slot.
#[derive(Default)]
pub(super) struct AgentSlots(Arc<Mutex<Vec<Arc<ModDispatcher>>>>);

/// The right to run one instance, until it is dropped.
pub(super) struct Slot {
    holders: Arc<Mutex<Vec<Arc<ModDispatcher>>>>,
    holder: Arc<ModDispatcher>,
}

impl AgentSlots {
    pub fn try_take(&self, holder: &Arc<ModDispatcher>, limit: usize) -> Option<Slot> {
        let mut holders = self.0.lock();
        (holders.len() < limit).then(|| {
            holders.push(Arc::clone(holder));
            Slot { holders: Arc::clone(&self.0), holder: Arc::clone(holder) }
        })
    }

    /// Asks the instance that has been idle for longest to stop, and returns its dispatcher. `None` if all are busy.
    pub fn make_room(&self) -> Option<Arc<ModDispatcher>> {
        let holders = self.0.lock();
        let idle = holders
            .iter()
            .filter(|holder| !holder.has_open_call() && !holder.is_wanted() && !holder.must_yield());
        idle.min_by_key(|holder| holder.last_call()).inspect(|holder| holder.ask_to_yield()).cloned()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.holders.lock().retain(|holder| !Arc::ptr_eq(holder, &self.holder));
        self.holder.stop_yielding();
    }
}
