use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Who made a call. The host alone sets it: nothing in a request can forge it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Caller {
    /// What sort of caller this is.
    pub kind: CallerKind,
    /// The id of the agent, the user or the mod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// One run of an agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// What the embedding application says about its user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claims: Option<Map<String, Value>>,
    /// The mods that have passed the call on, in order. The last one makes this call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub via: Vec<String>,
}

impl Caller {
    /// A caller of this kind, with no id.
    pub fn new(kind: CallerKind) -> Self {
        Self { kind, id: None, session: None, claims: None, via: Vec::new() }
    }

    /// The same caller, with this id.
    #[must_use]
    pub fn with_id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// Whether the caller runs this host.
    pub fn is_operator(&self) -> bool {
        self.kind == CallerKind::Operator
    }

    /// The user's id, if the caller is a user of the application.
    pub fn user(&self) -> Option<&str> {
        self.id.as_deref().filter(|_| self.kind == CallerKind::User)
    }

    /// What the application says about its user under this name.
    pub fn claim(&self, name: &str) -> Option<&Value> {
        self.claims.as_ref()?.get(name)
    }
}

impl From<CallerKind> for Caller {
    fn from(kind: CallerKind) -> Self {
        Self::new(kind)
    }
}

/// The sorts of [`Caller`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum CallerKind {
    /// Holds the operator's token, or is the embedding application calling a tool.
    Operator,
    /// Holds an agent's token.
    Agent,
    /// A user of the embedding application.
    User,
    /// The host's scheduler.
    Scheduler,
    /// The embedding application, through an event or through a point that it runs for no user.
    Application,
    /// Another mod, for a reason of its own.
    Mod,
    /// Showed no credential, or is of a kind newer than this program: either way, unprivileged.
    #[serde(other)]
    Anonymous,
}
