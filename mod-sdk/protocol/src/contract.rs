//! The protocol's method names and error codes. The parameters and results are in [`crate::messages`].

use jsonrpsee_types::ErrorObjectOwned;

use crate::text::excerpt;

pub mod method {
    pub const HELLO: &str = "hello";
    pub const ACTIVATE: &str = "activate";
    pub const PING: &str = "ping";
    pub const DEACTIVATE: &str = "deactivate";
    pub const ROUTE_CALL: &str = "route.call";
    pub const READ_STREAM: &str = "stream.read";
    pub const READ_BODY: &str = "body.read";
    pub const TOOL_CALL: &str = "tool.call";
    pub const REPLACE_REGISTRATIONS: &str = "registrations.replace";
    pub const GET_SETTING: &str = "settings.get";
    pub const HAS_SETTING: &str = "settings.has";
    pub const SET_SETTING: &str = "settings.set";
    pub const DELETE_SETTING: &str = "settings.delete";
    pub const LIST_SETTINGS: &str = "settings.list";
    pub const GET_SECRET: &str = "secrets.get";
    pub const HAS_SECRET: &str = "secrets.has";
    pub const SET_SECRET: &str = "secrets.set";
    pub const CLEAR_SECRET: &str = "secrets.clear";
    pub const LOG: &str = "log";
    pub const SPAN: &str = "span";
    pub const CONFIG_CHANGED: &str = "config.changed";
    pub const CANCEL: &str = "$/cancel";
    pub const PROGRESS: &str = "$/progress";
}

/// JSON-RPC error codes.
pub mod code {
    pub use jsonrpsee_types::error::{
        INVALID_PARAMS_CODE as INVALID_PARAMS, INVALID_REQUEST_CODE as INVALID_REQUEST,
        METHOD_NOT_FOUND_CODE as METHOD_NOT_FOUND,
    };

    /// The request was understood and did not succeed.
    pub const FAILED: i32 = -32000;
    /// The stored value is not the one in `expect`.
    pub const CONFLICT: i32 = -32001;
    /// A value or an answer is past a size limit.
    pub const TOO_LARGE: i32 = -32002;
    /// Too many requests are unanswered.
    pub const OVERLOADED: i32 = -32003;
    /// The method's service is not in `permissions.services`.
    pub const NOT_PERMITTED: i32 = -32004;
}

/// An error with no `data`.
pub fn fault(code: i32, message: impl Into<String>) -> ErrorObjectOwned {
    ErrorObjectOwned::owned(code, message, None::<()>)
}

pub fn method_not_found(method: &str) -> ErrorObjectOwned {
    fault(code::METHOD_NOT_FOUND, format!("there is no method `{}`", excerpt(method)))
}
