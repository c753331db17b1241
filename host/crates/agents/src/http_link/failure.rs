//! Why a message got no reply from the server.

use modhost_common::error::with_causes;

pub(super) enum Failure {
    /// The server cannot have acted on it.
    Unsent(String),
    /// The server will not take the credential, so waiting does not help.
    Refused(String),
    /// The server may have acted on it.
    Lost(String),
}

/// Describes the error without its URL, which may hold a key.
pub(super) fn explain(error: reqwest::Error) -> String {
    with_causes(&error.without_url())
}
