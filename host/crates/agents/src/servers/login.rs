//! Signing in to a remote MCP server.

use std::{collections::HashMap, sync::Arc};

use modhost_common::{
    error::{Code, Error, Result},
    net::web,
};
use modhost_engine::{
    agents::AgentKey,
    engine::Engine,
    operations::{status, status::Status, values, values::Owner},
};
use modhost_protocol::{ModId, manifest::McpServer};
use modhost_store::values::Effect;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::McpServers;
use crate::client::login::{Pending, Registration};

/// Sign-ins that wait for their users. A new one for the same mod and agent takes the place of the last.
pub type Logins = Arc<Mutex<HashMap<(ModId, Option<AgentKey>), Arc<Pending>>>>;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LoginRequest {
    /// Where the server sends the browser afterwards.
    pub redirect_uri: String,
    /// Of an application that was registered by hand. Without it, one is registered.
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    /// Without any, those that the server names.
    #[serde(default)]
    pub scopes: Vec<String>,
}

/// Returns the URL at which the user signs in.
pub async fn begin_login(engine: &Engine, owner: Owner<'_>, request: LoginRequest) -> Result<String> {
    let name = owner.id;
    let values = values::values(engine, owner).await?;
    values::require_own_instance(engine, &values)?;
    let Some(McpServer::Remote { url, .. }) = values.filled_server().await? else {
        return Err(Code::Conflict
            .because(format!("`{name}` is not a remote MCP server"))
            .fix(format!("`modhost secrets list {name}` shows the secrets that it takes")));
    };
    let LoginRequest { redirect_uri, client_id, client_secret, scopes } = request;
    let registration = client_id.map(|client_id| Registration { client_id, client_secret });
    let pending = Pending::begin(&url, &redirect_uri, registration, scopes).await;
    let pending = Arc::new(
        pending.map_err(|error| Error { message: web::with_origins_only(&error.message), ..error })?,
    );
    engine
        .service::<McpServers>()?
        .logins
        .lock()
        .insert((values.release.id().clone(), values.agent), Arc::clone(&pending));
    Ok(pending.authorization_url.clone())
}

pub async fn finish_login(engine: &Engine, owner: Owner<'_>, redirected_to: &str) -> Result<Status> {
    let values = values::values(engine, owner).await?;
    let id = values.release.id();
    let key = (id.clone(), values.agent.clone());
    let pending = engine.service::<McpServers>()?.logins.lock().get(&key).cloned();
    let pending = pending.ok_or_else(|| {
        Code::Conflict
            .because(format!("no sign-in to `{id}` is under way"))
            .fix(format!("run `modhost login {id}{}`", values.agent_flag()))
    })?;
    let written = pending.finish(redirected_to).await?.save(&values, Effect::Restart).await?;
    engine.service::<McpServers>()?.logins.lock().remove(&key);
    if let Some(generation) = written.generation {
        engine.settle(id, generation).await.map_err(|error| error.during("the sign-in is stored, but"))?;
    }
    status::of(engine, owner.id).await
}
