//! Authenticates a request. Only an agent's token is accepted.

use std::sync::Arc;

use axum::http::HeaderMap;
use modhost_common::{
    error::{Code, Result},
    net::web::bearer_token,
};

use super::Gateway;
use crate::catalog::Agent;

impl Gateway {
    pub(super) fn admit(&self, headers: &HeaderMap) -> Result<Arc<Agent>> {
        if self.host.engine.closing().is_cancelled() {
            return Err(Code::ModUnavailable.because("the host is shutting down").fix("try again shortly"));
        }
        let token = bearer_token(headers).unwrap_or_default();
        let fix = "send an agent's token, from `modhost agents add NAME`, as `Authorization: Bearer TOKEN`";
        self.host.catalog.agent_with_token(token).ok_or_else(|| {
            if self.host.engine.is_operator_token(token) {
                Code::Forbidden.because("this is the operator's token, and MCP is for agents").fix(fix)
            } else {
                Code::Unauthenticated.because("the request carries no valid token").fix(fix)
            }
        })
    }
}
