//! Authenticates a request, by an agent's token or by an access token of the identity provider.
//!
//! With a provider, the endpoints are an OAuth resource server as MCP has it: a refusal names the metadata of RFC 9728,
//! which names the provider.

use std::sync::Arc;

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, HeaderValue, Uri, header::WWW_AUTHENTICATE},
    response::{IntoResponse, Response},
};
use jiff::Timestamp;
use modhost_common::{
    error::{Code, Error, Result},
    net::web::bearer_token,
};
use serde_json::json;

use super::Gateway;
use crate::catalog::Agent;

pub(super) const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";
const MAIN_ENDPOINT: &str = "/mcp";

pub(super) struct Admitted {
    pub agent: Arc<Agent>,
    /// When the provider's token expires.
    pub until: Option<Timestamp>,
}

impl Gateway {
    /// `path` is the endpoint's.
    pub(super) async fn admit(&self, headers: &HeaderMap, path: &str) -> Result<Admitted> {
        let (engine, catalog) = (&self.host.engine, &self.host.catalog);
        if engine.closing().is_cancelled() {
            return Err(Code::ModUnavailable.because("the host is shutting down").fix("try again shortly"));
        }
        let token = bearer_token(headers).unwrap_or_default();
        if let Some(agent) = catalog.agent_with_token(token) {
            return Ok(Admitted { agent, until: None });
        }
        let fix = "send an agent's token, from `modhost agents add NAME`, as `Authorization: Bearer TOKEN`";
        if engine.operator_with(token).is_some() {
            return Err(Code::Forbidden
                .because("this is the operator's token, and MCP is for agents")
                .fix(fix));
        }
        let Some(provider) = engine.identity_provider().filter(|_| !token.is_empty()) else {
            return Err(Code::Unauthenticated.because("the request carries no valid token").fix(fix));
        };
        let mut audiences = vec![self.resource(path)?, self.resource(MAIN_ENDPOINT)?];
        audiences.dedup();
        let person = provider.verify_access_token(token, &audiences).await?;
        let (catalog, until) = (Arc::clone(catalog), Some(person.expires_at));
        // It has a task of its own, since a change to the catalog must not stop halfway when the client leaves.
        let agent = tokio::spawn(async move { catalog.agent_of(&person).await }).await??;
        Ok(Admitted { agent, until })
    }

    /// The response to a request that was not admitted. It tells an OAuth client where to sign in.
    pub(super) fn challenge(&self, refusal: Error, headers: &HeaderMap, path: &str) -> Response {
        let config = self.host.engine.config();
        let Some(oidc) = config.oidc.as_ref().filter(|_| refusal.code == Code::Unauthenticated) else {
            return refusal.into_response();
        };
        let host_url = &self.host.engine.origin_policy().url;
        let mut challenge =
            format!(r#"Bearer resource_metadata="{host_url}{METADATA_PATH}{}""#, path.trim_end_matches('/'));
        if !oidc.mcp_scopes.is_empty() {
            challenge += &format!(r#", scope="{}""#, oidc.mcp_scopes.join(" "));
        }
        if bearer_token(headers).is_some() {
            challenge += r#", error="invalid_token""#;
        }
        let mut response = refusal.into_response();
        response
            .headers_mut()
            .extend(HeaderValue::try_from(challenge).map(|value| (WWW_AUTHENTICATE, value)));
        response
    }

    /// An endpoint's URL, which a token must have as its audience. It is never taken from a request, whose sender could
    /// then bring a token for any other server.
    fn resource(&self, path: &str) -> Result<String> {
        let host_url = &self.host.engine.origin_policy().url;
        if host_url.is_empty() {
            return Err(Code::InvalidConfig
                .because("the host does not know where it is served")
                .fix("set `public_url` in modhost.toml"));
        }
        Ok(format!("{host_url}{}", path.trim_end_matches('/')))
    }
}

pub(super) async fn serve_metadata(State(gateway): State<Arc<Gateway>>, uri: Uri) -> Result<Response> {
    let config = gateway.host.engine.config();
    let oidc = config.oidc.as_ref().ok_or_else(|| {
        Code::RouteNotFound
            .because("this host has no identity provider")
            .fix("send an agent's token, from `modhost agents add NAME`")
    })?;
    let path =
        uri.path().strip_prefix(METADATA_PATH).filter(|path| !path.is_empty()).unwrap_or(MAIN_ENDPOINT);
    let mut metadata = json!({
        "resource": gateway.resource(path)?,
        "resource_name": "modhost",
        "authorization_servers": [oidc.issuer],
        "bearer_methods_supported": ["header"],
    });
    if !oidc.mcp_scopes.is_empty() {
        metadata["scopes_supported"] = json!(oidc.mcp_scopes);
    }
    Ok(Json(metadata).into_response())
}
