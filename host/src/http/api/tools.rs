//! Listing and calling tools as the operator.

use axum::{
    Json,
    body::Body,
    extract::State,
    http::{HeaderMap, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use modhost_protocol::{Caller, CallerKind};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::extract::{Path, object_or_empty};
use crate::{
    error::Result,
    http::{App, body::Unread, mod_routes},
    operator::ListedTool,
};

#[derive(Serialize, ToSchema)]
pub struct ToolList {
    tools: Vec<ListedTool>,
}

/// List the tools of all enabled mods.
#[utoipa::path(get, path = "/api/v1/tools", responses((status = OK, description = "By mod", body = ToolList)))]
pub async fn list_tools(State(app): State<App>) -> Result<Json<ToolList>> {
    Ok(Json(ToolList { tools: app.operator.tools().await? }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct OneTool {
    /// The mod's id.
    id: String,
    name: String,
}

/// Call a tool. The body is its arguments.
#[utoipa::path(post, path = "/api/v1/mods/{id}/tools/{name}", params(OneTool), request_body = Object,
    responses((status = OK, description = "`{json}`, or an MCP CallToolResult", body = Object)))]
pub async fn call_tool(
    State(app): State<App>,
    Path(tool): Path<OneTool>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let request = mod_routes::new_request(&app, Caller::new(CallerKind::Operator), &headers);
    let body = Unread::from(body);
    let entry = app.operator.catalog.audit.begin_call(&request, &tool.id, &tool.name);
    let result = async {
        let (ticket, body) = mod_routes::read_body(&app, app.operator.admit(&tool.id).await?, body).await?;
        match object_or_empty(&body) {
            Ok(arguments) => ticket.call_tool(&request, &tool.name, arguments).await,
            Err(error) => Err(ticket.refuse(error)),
        }
    };
    let answer = entry
        .end_call(result.await)
        .map(|result| ([(CONTENT_TYPE, "application/json")], result).into_response());
    mod_routes::with_request_id(answer, &request)
}
