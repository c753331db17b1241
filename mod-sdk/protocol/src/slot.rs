use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{services::check_name, text::misspelling_of};

/// A place that a mod can fill with a panel: in the console, or in the application's own pages.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
#[non_exhaustive]
pub enum Slot {
    /// The mod's control panel.
    Control,
    /// The mod's own settings page.
    Settings,
    /// What the mod has kept, by date.
    Archive,
    /// A slot that the application names, such as `issue.sidebar`.
    Application(String),
}

impl Slot {
    #[doc(hidden)]
    pub const OF_CONSOLE: [Self; 3] = [Self::Control, Self::Settings, Self::Archive];

    /// Its name in a manifest.
    pub fn name(&self) -> &str {
        match self {
            Self::Control => "control",
            Self::Settings => "settings",
            Self::Archive => "archive",
            Self::Application(name) => name,
        }
    }

    /// Fails, with the fix, for a name that no page can have, or that was meant for the console.
    pub(crate) fn check(&self) -> Result<(), String> {
        let Self::Application(name) = self else { return Ok(()) };
        check_name(name)?;
        let of_console = Self::OF_CONSOLE;
        match misspelling_of(name, of_console.iter().map(Self::name)).filter(|_| !name.contains('.')) {
            Some(near) => Err(format!("did you mean `{near}`?")),
            None => Ok(()),
        }
    }
}

impl From<&str> for Slot {
    fn from(name: &str) -> Self {
        let known = Self::OF_CONSOLE.into_iter().find(|slot| slot.name() == name);
        known.unwrap_or_else(|| Self::Application(name.into()))
    }
}

impl From<String> for Slot {
    fn from(name: String) -> Self {
        name.as_str().into()
    }
}

impl From<Slot> for String {
    fn from(slot: Slot) -> Self {
        slot.name().into()
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
