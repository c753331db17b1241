//! The methods that `rmcp` asks for.

use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::*,
    service::{RequestContext, SubscriptionContext},
    transport::streamable_http_server::session::SessionRestoreMarker,
};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use super::{
    client_request::{Caching, ClientRequest, Origin},
    endpoint::{AgentEndpoint, protocol_error},
    session::SessionClient,
    verbatim::Exchange,
    watch::{Subscriptions, Watch},
};
use crate::{
    catalog::Agent,
    wire,
    wire::{STATELESS_REVISION, apps},
};

type Context = RequestContext<RoleServer>;
type Outcome<T> = Result<T, ErrorData>;

/// There is one handler for each session, and one for each request that has no session.
pub(super) struct Handler {
    endpoint: Arc<AgentEndpoint>,
    subscriptions: Subscriptions,
    watching: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl Handler {
    pub fn new(endpoint: Arc<AgentEndpoint>) -> Self {
        Self { endpoint, subscriptions: Subscriptions::default(), watching: Mutex::default() }
    }

    fn client_request<'a>(&'a self, context: &'a Context) -> Outcome<ClientRequest<'a>> {
        let is_stateless =
            context.protocol_version().is_some_and(|revision| revision.as_str() >= STATELESS_REVISION);
        let origin = Origin {
            id: &context.id,
            peer: &context.peer,
            cancelled: &context.ct,
            direct: None,
            is_stateless,
        };
        Ok(ClientRequest::new(&self.endpoint, Exchange::of(context)?, session_client(context), origin))
    }

    async fn greeting(&self, agent: &Arc<Agent>) -> Outcome<Option<String>> {
        let providers = self.endpoint.providers(agent).await;
        Ok(self.endpoint.instructions(agent, &providers).await.map_err(protocol_error)?.into_greeting())
    }
}

/// `None` for a request that has no session.
fn session_client(context: &Context) -> Option<&SessionClient> {
    context.extensions.get::<Arc<SessionClient>>().map(Arc::as_ref)
}

/// Serves a method by a function of [`ClientRequest`]. Its result is left in the [`Exchange`], and `rmcp` gets a placeholder.
macro_rules! verbatim {
    ($($method:ident($params:ty) -> $result:ty = $caching:ident, $placeholder:expr;)*) => {$(
        async fn $method(&self, _: $params, context: Context) -> Outcome<$result> {
            let request = self.client_request(&context)?;
            let result = request.fit_to_revision(request.$method().await?, Caching::$caching);
            request.exchange.leave_result(&result).map_err(protocol_error)?;
            Ok($placeholder.into())
        }
    )*};
}

// The methods that the stateless revision dropped are still in use.
#[allow(deprecated)]
impl ServerHandler for Handler {
    verbatim! {
        list_tools(Option<PaginatedRequestParams>) -> ListToolsResult = Possible, ListToolsResult::default();
        call_tool(CallToolRequestParams) -> CallToolResponse = Never, CallToolResult::default();
        list_prompts(Option<PaginatedRequestParams>) -> ListPromptsResult = Possible, ListPromptsResult::default();
        get_prompt(GetPromptRequestParams) -> GetPromptResponse = Never, GetPromptResult::default();
        complete(CompleteRequestParams) -> CompleteResult = Never, CompleteResult::default();
        list_resources(Option<PaginatedRequestParams>) -> ListResourcesResult = Possible, ListResourcesResult::default();
        list_resource_templates(Option<PaginatedRequestParams>) -> ListResourceTemplatesResult = Possible, ListResourceTemplatesResult::default();
        read_resource(ReadResourceRequestParams) -> ReadResourceResponse = Possible, ReadResourceResult::new(Vec::new());
    }

    /// Announces every capability, whatever is granted now, because a client asks only once.
    fn get_info(&self) -> ServerConfig {
        let changing = json!({"listChanged": true});
        let resources = json!({"listChanged": true, "subscribe": true});
        let capabilities = json!({"tools": changing, "prompts": changing, "resources": resources, "logging": {}, "completions": {}, "extensions": apps::extensions()});
        let identity = serde_json::from_value(wire::own_identity()).unwrap_or_default();
        ServerConfig::new(serde_json::from_value(capabilities).unwrap_or_default()).with_server_info(identity)
    }

    /// `rmcp` validates a call's headers against the tool that this returns.
    fn get_tool(&self, name: &str) -> Option<Tool> {
        serde_json::from_slice(&self.endpoint.tool_with_mirrored_arguments(name)?.to_bytes()).ok()
    }

    async fn initialize(
        &self,
        request: InitializeRequestParams,
        context: Context,
    ) -> Outcome<InitializeResult> {
        let agent = &Exchange::of(&context)?.agent;
        let mut result = self.negotiate_initialize(&request)?;
        let is_restored = context.extensions.get::<SessionRestoreMarker>().is_some();
        if !is_restored {
            result.instructions = self.greeting(agent).await?;
        }
        let mut watch = Watch::new(&self.endpoint, agent, Arc::clone(&self.subscriptions)).await;
        if let Some(client) = session_client(&context) {
            _ = client.peer.set(context.peer.clone());
        }
        let peer = context.peer.clone();
        let watching = tokio::spawn(async move {
            // The lists may have changed before the session was restored.
            let mut notices = if is_restored { Watch::all_lists() } else { Vec::new() };
            loop {
                for notice in notices {
                    _ = peer.send_notification(notice).await;
                }
                let Some(next) = watch.next().await else { return };
                notices = next;
            }
        });
        *self.watching.lock() = Some(AbortOnDropHandle::new(watching));
        Ok(result)
    }

    async fn discover(&self, context: Context) -> Outcome<DiscoverResult> {
        let mut result = DiscoverResult::from_server_info(
            self.supported_protocol_versions().into_owned(),
            self.get_info(),
        );
        result.instructions = self.greeting(&Exchange::of(&context)?.agent).await?;
        Ok(result)
    }

    fn accepted_subscription_filter(&self, requested: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(requested.clone())
    }

    async fn listen(&self, context: SubscriptionContext) -> Outcome<()> {
        let Some(mut watch) = Exchange::of(context.request_context())?.watch.lock().take() else {
            return Ok(());
        };
        while let Some(Some(notices)) = context.request_context().ct.run_until_cancelled(watch.next()).await {
            for notice in notices {
                // The sink refuses what was not asked for.
                _ = context.sink().send(notice).await;
            }
        }
        Ok(())
    }

    async fn subscribe(&self, request: SubscribeRequestParams, context: Context) -> Outcome<()> {
        let subscription = self
            .endpoint
            .subscribe(&Exchange::of(&context)?.agent, &request.uri, &self.subscriptions)
            .await?;
        self.subscriptions.lock().insert(request.uri, subscription);
        Ok(())
    }

    async fn unsubscribe(&self, request: UnsubscribeRequestParams, _: Context) -> Outcome<()> {
        self.subscriptions.lock().remove(&request.uri);
        Ok(())
    }

    async fn set_level(&self, _: SetLevelRequestParams, context: Context) -> Outcome<()> {
        if let Some(client) = session_client(&context) {
            *client.log_level.lock() = Exchange::of(&context)?.params.text("level");
        }
        Ok(())
    }
}
