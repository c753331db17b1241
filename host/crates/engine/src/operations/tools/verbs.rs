//! The verbs for mods' tools.

use axum::{
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use modhost_common::error::Result;
use modhost_protocol::{RawJson, User};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    engine::{
        Engine,
        verb::{AnyObject, Input, Raw, Streamed, Verb, Verbs, object_or_empty},
    },
    operations::{status, status::ListedTool, users::caller_of},
    request::{new_request, read_body, to_the_end, with_request_id},
};

pub const LIST: Verb<0, ToolList> = Verb::get("list_tools", "tools")
    .for_viewers()
    .summary("List the tools of all enabled mods.")
    .answers("The tools, by mod");

pub const CALL: Verb<2, Raw, Streamed<AnyObject>> = Verb::post("call_tool", "mods/{id}/tools/{name}")
    .summary("Call a tool. The body is its arguments.")
    .answers_as::<AnyObject>("`{json}`, or an MCP CallToolResult");

pub const CALL_AS_USER: Verb<0, Raw, UserCall> = Verb::post("call_tool_as_user", "user-calls")
    .summary("Call a tool as one of the application's users.")
    .answers_as::<AnyObject>("`{json}`, or an MCP CallToolResult");

pub(crate) fn verbs() -> Verbs {
    Verbs::new()
        .add(CALL_AS_USER, async |engine, input| to_the_end(call_as_user(engine, input)).await)
        .add(LIST, async |engine, _| Ok(ToolList { tools: status::tools(&engine).await? }))
        .add(CALL, async |engine, input| {
            let [id, name] = &input.path;
            let found = engine.dispatcher().and_then(|dispatcher| dispatcher.for_mod(id));
            if found.is_ok_and(|found| found.is_read_only_tool(name)) {
                call(engine, input).await
            } else {
                to_the_end(call(engine, input)).await
            }
        })
}

/// It is audited as an agent's call is, and not as a change.
async fn call(engine: Engine, input: Input<2, Streamed<AnyObject>>) -> Result<Raw> {
    let Input { path: [id, name], body, headers, operator, .. } = input;
    let request = new_request(&engine.context().config, operator.caller(), None, &headers);
    let entry = engine.audit().begin_call(&request, &id, &name);
    let result = async {
        let (permit, body) =
            read_body(&engine.limits(), engine.admit(&id, &request).await?, body.unread).await?;
        match object_or_empty(&body) {
            Ok(arguments) => permit.call_tool(&request, &name, arguments).await,
            Err(error) => Err(permit.refuse(error)),
        }
    };
    Ok(Raw(with_request_id(entry.end_call(result.await).map(as_json), &request)))
}

async fn call_as_user(engine: Engine, Input { body, headers, .. }: Input<0, UserCall>) -> Result<Raw> {
    let UserCall { user, mod_id, tool, arguments } = body;
    let request = new_request(&engine.context().config, caller_of(&user)?, None, &headers);
    let result =
        engine.call_tool(&request, &mod_id, &tool, arguments.map_or_else(|| object_or_empty(b""), Ok)?).await;
    Ok(Raw(with_request_id(result.map(as_json), &request)))
}

fn as_json(result: Bytes) -> Response {
    ([(CONTENT_TYPE, "application/json")], result).into_response()
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UserCall {
    /// `{id, claims?}`.
    #[schema(value_type = Object)]
    pub user: User,
    #[serde(rename = "mod")]
    pub mod_id: String,
    pub tool: String,
    #[schema(value_type = Option<Object>)]
    pub arguments: Option<RawJson>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ToolList {
    pub tools: Vec<ListedTool>,
}
