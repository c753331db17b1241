//! The enabled mods that extend each point, in their order, so that a run need not search all mods.

use std::{collections::BTreeMap, sync::Arc};

use arc_swap::ArcSwap;
use foldhash::HashMap;
use modhost_protocol::manifest::Extends;

use super::ModDispatcher;

pub type Ordered = Arc<[(i32, Arc<ModDispatcher>)]>;

#[derive(Default)]
pub struct Extenders(ArcSwap<HashMap<String, Ordered>>);

impl Extenders {
    /// `None` if no mod extends the point.
    pub fn of(&self, point: &str) -> Option<Ordered> {
        self.0.load().get(point).cloned()
    }

    /// Replaces one mod's entries in one step, so that no run misses a mod whose order changes.
    pub fn set(&self, dispatcher: &Arc<ModDispatcher>, extends: &BTreeMap<String, Extends>) {
        self.0.rcu(|before| {
            let is_other = |(_, other): &&(i32, Arc<ModDispatcher>)| other.id != dispatcher.id;
            let others = |(name, mods): (&String, &Ordered)| {
                (name.clone(), mods.iter().filter(is_other).cloned().collect())
            };
            let mut by_point: HashMap<_, Vec<_>> = before.iter().map(others).collect();
            for (name, Extends { order }) in extends {
                let mods = by_point.entry(name.clone()).or_default();
                mods.push((*order, Arc::clone(dispatcher)));
                mods.sort_by(|(a, first), (b, second)| (a, &first.id).cmp(&(b, &second.id)));
            }
            let extended = by_point.into_iter().filter(|(_, mods)| !mods.is_empty());
            extended.map(|(name, mods)| (name, mods.into())).collect::<HashMap<_, _>>()
        });
    }
}
