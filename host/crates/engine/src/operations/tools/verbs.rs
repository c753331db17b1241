//! The verbs for mods' tools.

use axum::{http::header::CONTENT_TYPE, response::IntoResponse};
use modhost_common::error::Result;
use modhost_protocol::{Caller, CallerKind};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    engine::{
        Engine,
        verb::{AnyObject, Input, Raw, Streamed, Verb, Verbs, object_or_empty},
    },
    operations::{status, status::ListedTool},
    request::{new_request, read_body, with_request_id},
};

pub const LIST: Verb<0, ToolList> = Verb::get("list_tools", "tools")
    .summary("List the tools of all enabled mods.")
    .answers("The tools, by mod");

pub const CALL: Verb<2, Raw, Streamed<AnyObject>> = Verb::post("call_tool", "mods/{id}/tools/{name}")
    .summary("Call a tool. The body is its arguments.")
    .answers_as::<AnyObject>("`{json}`, or an MCP CallToolResult");

pub(crate) fn verbs() -> Verbs {
    Verbs::new()
        .add(LIST, async |engine, _| Ok(ToolList { tools: status::tools(&engine).await? }))
        .add(CALL, call)
}

/// It is audited as an agent's call is, and not as a change.
async fn call(engine: Engine, input: Input<2, Streamed<AnyObject>>) -> Result<Raw> {
    let Input { path: [id, name], body, headers, .. } = input;
    let request = new_request(engine.config(), Caller::new(CallerKind::Operator), &headers);
    let entry = engine.audit().begin_call(&request, &id, &name);
    let result = async {
        let (permit, body) = read_body(engine.limits(), engine.admit(&id).await?, body.unread).await?;
        match object_or_empty(&body) {
            Ok(arguments) => permit.call_tool(&request, &name, arguments).await,
            Err(error) => Err(permit.refuse(error)),
        }
    };
    let answer = entry
        .end_call(result.await)
        .map(|result| ([(CONTENT_TYPE, "application/json")], result).into_response());
    Ok(Raw(with_request_id(answer, &request)))
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ToolList {
    pub tools: Vec<ListedTool>,
}
