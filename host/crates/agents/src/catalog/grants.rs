//! What an agent or a group may use of one mod, and on which terms.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

/// Marks the name of a group of the identity provider, where an agent's name may stand.
pub const GROUP_PREFIX: &str = "group:";

/// In JSON it is a list of names, or `null` for all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Tools {
    /// Includes the tools that the mod gains later.
    All,
    Named(BTreeSet<String>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    /// All of them stand for the whole mod, with its prompts and resources, and its routes for agents.
    pub tools: Tools,
    /// Their calls wait for a person.
    pub asked: Tools,
    /// New and changed tools are withheld until they are accepted.
    pub is_pinned: bool,
}

impl Default for Tools {
    fn default() -> Self {
        Self::Named(BTreeSet::new())
    }
}

impl From<Option<BTreeSet<String>>> for Tools {
    fn from(names: Option<BTreeSet<String>>) -> Self {
        names.map_or(Self::All, Self::Named)
    }
}

impl Tools {
    /// `None` for all.
    pub fn names(&self) -> Option<&BTreeSet<String>> {
        if let Self::Named(names) = self { Some(names) } else { None }
    }

    pub fn is_empty(&self) -> bool {
        self.names().is_some_and(BTreeSet::is_empty)
    }

    pub fn covers(&self, name: &str) -> bool {
        self.names().is_none_or(|names| names.contains(name))
    }

    pub fn union(&self, other: &Self) -> Self {
        self.names().zip(other.names()).map(|(own, others)| own | others).into()
    }
}

impl Grant {
    pub fn is_whole(&self) -> bool {
        self.tools == Tools::All
    }

    /// The tools of both, on the stricter terms. So no second grant lifts an approval or a pin.
    pub fn union(&self, other: &Self) -> Self {
        Self {
            tools: self.tools.union(&other.tools),
            asked: self.asked.union(&other.asked),
            is_pinned: self.is_pinned || other.is_pinned,
        }
    }

    /// `None` if it grants nothing.
    pub fn unless_empty(self) -> Option<Self> {
        Some(self).filter(|grant| !grant.tools.is_empty())
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let listed = |names: &BTreeSet<String>| Vec::from_iter(names.iter().map(String::as_str)).join(", ");
        f.write_str(&self.tools.names().map_or("the whole mod".into(), listed))?;
        match self.asked.names() {
            None => f.write_str("; every call waits for a person")?,
            Some(names) if !names.is_empty() => write!(f, "; calls to {} wait for a person", listed(names))?,
            Some(_) => {}
        }
        f.write_str(if self.is_pinned { "; pinned" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grants_add_up_and_the_stricter_terms_hold() {
        let named = |name: &str| Tools::Named([name.to_owned()].into());
        let careful = Grant { tools: named("delete"), asked: named("delete"), is_pinned: true };
        let both = careful.union(&Grant { tools: Tools::All, ..Grant::default() });
        assert_eq!(both, Grant { tools: Tools::All, ..careful });
        assert_eq!(serde_json::json!([both.tools, both.asked]), serde_json::json!([null, ["delete"]]));
    }
}
