//! What the console and the MCP gateway ask of the team's identity provider.

use std::collections::BTreeSet;

use async_trait::async_trait;
use jiff::Timestamp;
use modhost_common::error::Result;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Whom a verified token names.
#[derive(Debug)]
pub struct Person {
    /// The issuer and its subject. Unlike the name, it never changes and is never another's.
    pub subject: String,
    pub name: String,
    pub groups: BTreeSet<String>,
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
}

/// What a browser keeps while its user signs in. The host keeps nothing, so any host of a fleet can finish the sign-in.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct PendingSignIn {
    /// Where the user signs in.
    pub url: String,
    /// The provider sends it back with the code. The browser must refuse any other.
    pub state: String,
    pub verifier: String,
    pub nonce: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SignInCode {
    pub code: String,
    pub verifier: String,
    pub nonce: String,
}

/// A token that is not valid is refused as `unauthenticated`.
#[async_trait]
pub trait IdentityProvider: Send + Sync {
    /// The token must be for one of the audiences.
    async fn verify_access_token(&self, token: &str, audiences: &[String]) -> Result<Person>;

    async fn begin_sign_in(&self, redirect_uri: &str) -> Result<PendingSignIn>;

    async fn finish_sign_in(&self, redirect_uri: &str, code: SignInCode) -> Result<Person>;
}
