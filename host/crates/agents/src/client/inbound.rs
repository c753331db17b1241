//! Handles the messages that a server initiates: progress, logs, changes, and questions for a client.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use modhost_common::json::{Fields, has_too_many_parts};
use modhost_engine::instance::ClientMessage;
use modhost_protocol::{
    Caller, CallerKind,
    contract::{code, fault},
    messages::Log,
    peer::{Answer, Fault, Handler, Responder},
    text::excerpt,
};
use modhost_sandbox::logs::InstanceLog;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{Server, calls::OpenCall};
use crate::{
    http_link::ORIGIN,
    wire::{
        List, can_answer, meta, method,
        repair::{Repaired, repair},
    },
};

pub struct Inbound {
    pub server: Arc<Server>,
    pub log: Arc<InstanceLog>,
}

impl Handler for Inbound {
    fn request(&self, name: &str, params: &str, responder: Responder) -> BoxFuture<'static, Answer> {
        if name == "ping" {
            return std::future::ready(responder.answer(Ok(json!({})))).boxed();
        }
        if has_too_many_parts(params.as_bytes()) {
            return responder.refuse(fault(code::TOO_LARGE, "the request has too many parts"));
        }
        let (call, answered) = match self.put_question(name, Fields::parse(params).unwrap_or_default()) {
            Ok(asked) => asked,
            Err(refusal) => {
                let why = format!("its request `{}` was refused: {}", excerpt(name), refusal.message());
                self.log.of_mod.note("warn", &why, None);
                return responder.refuse(refusal);
            }
        };
        call.open_questions.fetch_add(1, Relaxed);
        let asks_for_roots = call.client_channel.as_ref().filter(|_| name == method::LIST_ROOTS);
        let awaits_roots = asks_for_roots.map(|client_channel| {
            self.server.roots.note_question(client_channel);
            Arc::clone(&self.server)
        });
        async move {
            let answer = responder.cancelled().run_until_cancelled(answered).await.and_then(Result::ok);
            call.has_progressed.store(true, Relaxed);
            call.open_questions.fetch_sub(1, Relaxed);
            awaits_roots.iter().for_each(|server| server.roots.note_answer());
            responder.answer(
                answer.unwrap_or_else(|| Err(fault(code::FAILED, "the client left without answering"))),
            )
        }
        .boxed()
    }

    fn notification(&self, name: &str, params: &str) {
        if has_too_many_parts(params.as_bytes()) {
            return self.log.record_stray(params.as_bytes());
        }
        let server = &self.server;
        let mut fields = Fields::parse(params).unwrap_or_default();
        match name {
            method::PROGRESS => {
                let Some(call) =
                    fields.get(meta::PROGRESS_TOKEN).and_then(|token| server.calls.by_token(token))
                else {
                    return;
                };
                call.has_progressed.store(true, Relaxed);
                if let (Some(client_channel), Ok(progress)) =
                    (&call.client_channel, serde_json::from_str(params))
                {
                    client_channel.offer(ClientMessage::Progress(progress));
                }
            }
            method::LOG => {
                let call = self.cause_of(&mut fields);
                let log = &self.log.of_mod;
                let data = fields.get::<Value>("data").map(|data| log.clean_json(data)).unwrap_or_default();
                let client_channel = call
                    .ok()
                    .and_then(|call| call.client_channel.clone())
                    .filter(|client_channel| client_channel.has_whole_grant);
                if let Some(client_channel) =
                    client_channel.filter(|client_channel| client_channel.log_level.is_some())
                {
                    client_channel.offer(ClientMessage::Log(json!(fields.clone().with("data", &data))));
                }
                let level = fields.text("level").unwrap_or_default();
                let message = data.as_str().map_or_else(|| data.to_string(), Into::into);
                self.log.record(Log { level, message, fields: None, parent: None }, None);
            }
            method::RESOURCE_UPDATED => {
                if let Some(uri) = fields.text("uri") {
                    server.subscriptions.tell_of_update(&server.source, uri);
                }
            }
            method::LISTENING => server.acknowledged.notify_waiters(),
            _ => {
                if let Some(list) = List::ALL.into_iter().find(|list| list.notification() == name) {
                    server.stale.lock()[list as usize] = true;
                    server.has_stale.notify_one();
                }
            }
        }
    }

    fn repair(&self, line: &[u8]) -> Option<Bytes> {
        let Repaired { before, message } = repair(line)?;
        if !before.trim().is_empty() {
            self.log.record_stray(before.as_bytes());
        }
        Some(message.to_bytes())
    }

    fn takes_stray_text(&self, text: &[u8]) -> bool {
        self.log.record_stray(text);
        true
    }
}

type Answered = oneshot::Receiver<Result<Value, Fault>>;

impl Inbound {
    fn put_question(&self, name: &str, mut params: Fields) -> Result<(Arc<OpenCall>, Answered), Fault> {
        let call = self.cause_of(&mut params).map_err(|why| fault(code::FAILED, why))?;
        let client_channel =
            call.client_channel.as_ref().filter(|client_channel| client_channel.has_whole_grant);
        let client_channel = client_channel
            .ok_or_else(|| fault(code::FAILED, "only an agent that is granted the whole mod can be asked"))?;
        if !can_answer(client_channel, name) {
            return Err(fault(code::METHOD_NOT_FOUND, "the client does not take such requests"));
        }
        let params =
            serde_json::to_value(params).map_err(|why| fault(code::INVALID_PARAMS, why.to_string()))?;
        let (answer, answered) = oneshot::channel();
        if !client_channel.offer(ClientMessage::Question { method: name.into(), params, answer }) {
            return Err(fault(code::OVERLOADED, "the client is not reading"));
        }
        Ok((call, answered))
    }

    fn cause_of(&self, params: &mut Fields) -> Result<Arc<OpenCall>, &'static str> {
        let origin = params.get(ORIGIN);
        params.remove(ORIGIN);
        match origin {
            Some(token) => self.server.calls.by_token(token).ok_or("the call that caused it has ended"),
            // An agent's own instance may ask as it starts, while the call that it is started for is still held.
            None => self.server.calls.of_sole_caller().or_else(|why| {
                Ok(OpenCall::new(
                    &Caller::new(CallerKind::Agent),
                    Some(self.server.sole_agents_client().ok_or(why)?),
                ))
            }),
        }
    }
}
