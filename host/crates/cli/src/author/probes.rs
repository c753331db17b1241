//! The requests with which `check` probes a running instance.

use std::time::Duration;

use modhost_common::json::{Refusal, Schema};
use modhost_engine::{dispatch::Request, instance::Instance, operations::watch::Verdict};
use modhost_protocol::{
    Caller, CallerKind, RawJson, User,
    contract::{code, method},
    manifest::Policy,
    messages::ToolCall,
    peer::CallError,
    points::{self, DEFAULT_TIMEOUT_MS, PointReply},
    registrations::Tool,
};
use serde::Serialize;
use serde_json::json;
use tokio::time::timeout;

use super::Finding;

/// Returns `None` if the mod answers with a result, or else its error's code. `Err` says why it did not answer.
async fn ask(
    instance: &Instance,
    method: &str,
    params: &impl Serialize,
    time_limit: Duration,
) -> Result<Option<i32>, String> {
    match timeout(time_limit, instance.peer.call(method, params, None)).await {
        Ok(Ok(_)) => Ok(None),
        Ok(Err(CallError::Remote(fault))) => Ok(Some(fault.code())),
        Ok(Err(CallError::NotSent | CallError::Unread | CallError::Lost)) => Err("it crashed".into()),
        Ok(Err(error)) => Err(instance.log.of_mod.clean(error.to_string())),
        Err(_) => Err(format!("it gave no answer in {} ms", time_limit.as_millis())),
    }
}

pub(super) async fn ping(instance: &Instance, time_limit: Duration) -> Finding {
    match ask(instance, "ping", &json!({}), time_limit).await {
        Ok(None) => (Verdict::Ok, "it answers".into()),
        Ok(Some(code)) => (
            Verdict::Problem,
            format!("it answers with the error {code}; answer with any result, such as null"),
        ),
        Err(why) => (Verdict::Problem, format!("{why}; a host would take it for frozen, and replace it")),
    }
}

pub(super) async fn unknown_method(instance: &Instance, time_limit: Duration) -> Finding {
    let rule = "later hosts will have more methods, so answer an unknown request with -32601 and ignore an unknown notification";
    instance.peer.notify("check.unknownNotification", &json!({}));
    match ask(instance, "check.unknownMethod", &json!({}), time_limit).await {
        Ok(Some(code::METHOD_NOT_FOUND)) => (Verdict::Ok, "it answers -32601".into()),
        Ok(Some(other)) => (Verdict::Problem, format!("it answers {other}; {rule}")),
        Ok(None) => (Verdict::Problem, format!("it answers with a result; {rule}")),
        Err(why) => (Verdict::Problem, format!("{why}; {rule}")),
    }
}

/// Sends another `activate` to the mod's second instance, which may refuse it but must keep running.
pub(super) async fn activate_again(
    instance: &Instance,
    registers_the_same: bool,
    policy: &Policy,
) -> Finding {
    match ask(instance, method::ACTIVATE, &json!({}), policy.timeouts.activate).await {
        Err(why) => (
            Verdict::Problem,
            format!("when it was sent `activate` twice, {why}; answer the second, if only with an error"),
        ),
        Ok(_) if registers_the_same => {
            (Verdict::Ok, "it starts again on the same data, and offers the same".into())
        }
        Ok(_) => (Verdict::Warning, "it starts again on the same data, but registers something else".into()),
    }
}

/// A rejection is a sound answer.
pub(super) async fn points(
    instance: &Instance,
    policy: &Policy,
    runs: &[(String, String)],
    user: Option<User>,
) -> Finding {
    if runs.is_empty() {
        return (Verdict::Skipped, "--point NAME=JSON runs one".into());
    }
    let request = Request::new(
        user.map_or(CallerKind::Application.into(), modhost_protocol::Caller::from),
        Some("check"),
    );
    let run = async |name: &str, typed: &str| {
        policy.extends.get(name).ok_or("the manifest does not extend it")?;
        let input = RawJson::from_slice(typed.as_bytes())
            .map_err(|why| format!("its input is not valid JSON: {why}"))?;
        let timeout_ms = DEFAULT_TIMEOUT_MS;
        let call = request.point_call(name, &input, timeout_ms);
        let calling = instance.peer.exchange(points::CALL, &call, None, Some(request.clone()));
        let answer = timeout(Duration::from_millis(timeout_ms), calling).await;
        let answer = answer
            .map_err(|_| format!("it gave no answer in {timeout_ms} ms"))?
            .map_err(|why| why.to_string())?;
        Ok::<_, String>(
            match serde_json::from_slice(&answer.result)
                .map_err(|why| format!("its answer is malformed: {why}"))?
            {
                None => "it passes".into(),
                Some(PointReply::Output(output)) => format!("it gives {}", output.as_str()),
                Some(PointReply::Reject(reason)) => format!("it rejects: {reason}"),
            },
        )
    };
    let (mut verdict, mut lines) = (Verdict::Ok, Vec::new());
    for (name, typed) in runs {
        let said =
            run(name, typed).await.inspect_err(|_| verdict = Verdict::Problem).unwrap_or_else(|why| why);
        lines.push(instance.log.of_mod.clean(format!("{name}: {said}")));
    }
    (verdict, lines.join("\n"))
}

pub(super) async fn bad_arguments(instance: &Instance, time_limit: Duration) -> Finding {
    let registered = instance.registered.load_full();
    let mut refused = 0;
    let mut sent = 0;
    for tool in &registered.registrations.tools {
        let schema = registered.tool(&tool.name).map(|(_, schema)| schema);
        let Some(arguments) = schema.and_then(|schema| invalid_arguments(tool, schema)) else { continue };
        refused += 1;
        if tool.is_read_only() {
            sent += 1;
            let name = tool.name.clone();
            let caller = Caller::new(CallerKind::Operator);
            let timeout_ms = time_limit.as_millis().try_into().unwrap_or(u64::MAX);
            let call = ToolCall { name, arguments, caller, timeout_ms, request_id: "check".into() };
            if let Err(why) = ask(instance, method::TOOL_CALL, &call, time_limit).await {
                let name = &tool.name;
                let arguments = call.arguments.as_str();
                return (
                    Verdict::Problem,
                    format!("when the tool `{name}` was sent {arguments}, {why}; answer with an error"),
                );
            }
        }
    }
    match refused {
        0 => (Verdict::Skipped, "no tool's schema refuses anything".into()),
        _ => (
            Verdict::Ok,
            format!(
                "tools whose schema refuses them: {refused}; read-only ones that were sent some, and answered: {sent}"
            ),
        ),
    }
}

/// Finds arguments that the schema refuses.
fn invalid_arguments(tool: &Tool, schema: &Schema) -> Option<RawJson> {
    let names =
        tool.input_schema["properties"].as_object().into_iter().flat_map(|properties| properties.keys());
    let mistyped = names.flat_map(|name| [json!({name: [[]]}), json!({name: false})]);
    let mut candidates = mistyped.chain([json!({}), json!({"unknownArgument": true})]);
    RawJson::from_value(
        &candidates
            .find(|arguments| matches!(schema.check_blocking(arguments), Err(Refusal::BadValue(_))))?,
    )
    .ok()
}
