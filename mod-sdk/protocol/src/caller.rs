use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Who made a call. The host alone sets it: nothing in a request can forge it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Caller {
    /// What sort of caller this is.
    pub kind: CallerKind,
    /// The agent's or user's id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// One run of an agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// What the embedding application says about its user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claims: Option<Map<String, Value>>,
}

impl Caller {
    /// A caller of this kind, with no id.
    pub fn new(kind: CallerKind) -> Self {
        Self { kind, id: None, session: None, claims: None }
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
}

impl From<CallerKind> for Caller {
    fn from(kind: CallerKind) -> Self {
        Self::new(kind)
    }
}

/// The sorts of [`Caller`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    /// The embedding application, through an event.
    Application,
    /// Showed no credential, or is of a kind newer than this program: either way, unprivileged.
    #[serde(other)]
    Anonymous,
}
