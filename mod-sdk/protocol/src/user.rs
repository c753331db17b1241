//! The users of an application, and the requests that are about one user's data.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, value::RawValue};

use crate::{
    Caller, CallerKind, registrations::null_as_default, services::ServiceError,
    storage::FIRST_TRANSACTIONAL_ID, text::excerpt,
};

const MAX_ID_BYTES: usize = 256;

/// One of the application's users, as mods are told of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Fields", into = "Fields")]
#[must_use]
pub struct User {
    /// Shared with each call that is made as this user.
    caller: Arc<Caller>,
    passed_headers: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a user, with an `id`")]
struct Fields {
    id: String,
    #[serde(default, deserialize_with = "null_as_default")]
    claims: Map<String, Value>,
}

impl User {
    /// With no claims. The id has 1 to 256 bytes. Mods keep the user's data under it, so no two tenants may share one.
    pub fn new(id: impl Into<String>) -> Self {
        Fields { id: id.into(), claims: Map::new() }.into()
    }

    /// Adds a fact about them, such as their tenant or role. Every mod that they call reads it.
    pub fn claim(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        Arc::make_mut(&mut self.caller).claims.get_or_insert_default().insert(name.into(), value.into());
        self
    }

    /// Lets a header of this request reach the mod. Without this, only standard headers that hold no credential do.
    /// Cookies and `Authorization` never do.
    pub fn pass_header(mut self, name: impl Into<String>) -> Self {
        self.passed_headers.push(name.into().to_ascii_lowercase());
        self
    }

    /// The id that they were made with.
    pub fn id(&self) -> &str {
        self.caller.id.as_deref().unwrap_or_default()
    }

    #[doc(hidden)]
    pub fn caller(&self) -> Arc<Caller> {
        Arc::clone(&self.caller)
    }

    /// In lower case.
    #[doc(hidden)]
    pub fn passed_headers(&self) -> &[String] {
        &self.passed_headers
    }

    #[doc(hidden)]
    pub fn check_id(id: &str) -> Result<(), ServiceError> {
        if (1..=MAX_ID_BYTES).contains(&id.len()) {
            return Ok(());
        }
        let why =
            format!("a user's id has 1 to {MAX_ID_BYTES} bytes, and `{}` has {}", excerpt(id), id.len());
        Err(ServiceError::new("invalid_arguments", why))
    }
}

impl From<User> for Caller {
    fn from(user: User) -> Self {
        Arc::unwrap_or_clone(user.caller)
    }
}

impl From<Fields> for User {
    fn from(Fields { id, claims }: Fields) -> Self {
        let caller = Caller { claims: Some(claims), ..Caller::new(CallerKind::User).with_id(id) };
        Self { caller: Arc::new(caller), passed_headers: Vec::new() }
    }
}

impl From<User> for Fields {
    fn from(user: User) -> Self {
        let Caller { id, claims, .. } = user.into();
        Self { id: id.unwrap_or_default(), claims: claims.unwrap_or_default() }
    }
}

/// What any request of a mod may say about where it belongs.
#[derive(Default, Deserialize)]
pub struct Scope<'a> {
    /// The call that caused it: its JSON-RPC id, or its `requestId`.
    #[serde(borrow)]
    parent: Option<&'a RawValue>,
    /// `true` if it is about the data of that call's user.
    #[serde(borrow)]
    user: Option<&'a RawValue>,
}

impl<'a> Scope<'a> {
    /// Parameters by position have neither field.
    pub fn of(params: &'a str) -> Result<Self, ServiceError> {
        if !params.starts_with('{') {
            return Ok(Self::default());
        }
        serde_json::from_str(params).map_err(|why| {
            ServiceError::new("invalid_arguments", format!("the parameters do not parse: {why}"))
        })
    }

    /// In either form.
    pub fn parent(&self) -> Option<Value> {
        let request_id = || serde_json::from_str(self.parent?.get()).ok().map(Value::String);
        self.call_id().map(Value::from).or_else(request_id)
    }

    /// Only the JSON-RPC id names a call for certain, since callers choose their own `requestId`.
    pub fn call_id(&self) -> Option<u64> {
        self.parent?.get().parse().ok()
    }

    /// The same, if that call is transactional.
    pub fn transaction_id(&self) -> Option<u64> {
        self.call_id().filter(|id| *id >= FIRST_TRANSACTIONAL_ID)
    }

    /// Whether the request is about the data of its parent's user. It fails where that cannot be, and for a mod that
    /// tries to name a user, since either would put a user's data among everyone's.
    pub fn is_users(&self, method: &str) -> Result<bool, ServiceError> {
        let refuse = |why| Err(ServiceError::new("invalid_arguments", why));
        match (method.split('.').next(), self.user.map(RawValue::get)) {
            (Some("storage" | "secrets"), Some(flag @ ("true" | "false"))) => Ok(flag == "true"),
            (Some("storage" | "secrets"), Some(_)) => {
                refuse("`user` is true or false; the user is always the one of the call that `parent` names")
            }
            (Some("settings"), Some("true")) => refuse("only storage and secrets have a user's view"),
            _ => Ok(false),
        }
    }

    /// The user whose data the request is about. `caller` is that of the open call that `parent` names.
    pub fn user_of(caller: Option<&Caller>) -> Result<&str, ServiceError> {
        let no_user = || ServiceError::new("no_user", "this call is not a user's, so it has no user's data");
        let id = caller.ok_or_else(Self::call_ended)?.user().ok_or_else(no_user)?;
        User::check_id(id).map(|()| id)
    }

    pub fn call_ended() -> ServiceError {
        ServiceError::new(
            "call_ended",
            "`parent` is not the JSON-RPC id of an open call; a mod acts for a caller only until it has answered",
        )
    }
}
