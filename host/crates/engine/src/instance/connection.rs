//! The host's end of an instance's socket: `hello`, registrations and logs. All else goes to its [`Services`].

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use modhost_common::json;
use modhost_protocol::{
    Feature, PROTOCOL_VERSION,
    contract::{code, fault, method},
    messages::{Hello, Log, Welcome},
    peer::{Answer, Cost, Handler, Responder},
    storage,
};
use parking_lot::Mutex;
use serde_json::Value;
use subtle::ConstantTimeEq;
use tokio::sync::oneshot;

use super::{registrar::Registrar, spans::Spans};

/// The methods that one instance may call on its host.
pub trait Services: Send + Sync {
    /// Runs on the connection's reader, so it must not block.
    fn request(&self, method: &str, params: &str, responder: Responder) -> BoxFuture<'static, Answer>;

    /// Whether the method waits for something outside the host.
    fn is_slow(&self, method: &str) -> bool;

    /// Undoes what the instance changed during activation. Called when its release will not run after all.
    fn retract(&self) -> BoxFuture<'_, ()>;
}

pub(super) struct Connection {
    pub registrar: Arc<Registrar>,
    pub services: Arc<dyn Services>,
    pub handshake: Mutex<Handshake>,
    /// Present only while tracing is on.
    pub spans: Option<Spans>,
}

/// The features that both sides have, or what was wrong with `hello`.
pub(super) type Greeting = Result<Vec<Feature>, String>;

pub(super) enum Handshake {
    Awaited { token: String, welcome: Welcome, outcome: oneshot::Sender<Greeting> },
    Done,
    Refused,
}

impl Handler for Connection {
    fn request(&self, method: &str, params: &str, responder: Responder) -> BoxFuture<'static, Answer> {
        let mut handshake = self.handshake.lock();
        if !matches!(*handshake, Handshake::Done) {
            return greet(&mut handshake, method, params, self.spans.is_some(), responder);
        }
        drop(handshake);
        match method {
            method::HELLO => responder.refuse(fault(code::INVALID_REQUEST, "`hello` is said once")),
            method::READ_BODY => {
                let instance = &self.registrar.instance;
                instance.bodies.read(params, instance.peer.attaches(), responder)
            }
            method::REPLACE_REGISTRATIONS => {
                let registering = self.registrar.replace(params.into());
                async {
                    responder.answer(
                        registering
                            .await
                            .map_err(|problems| fault(code::INVALID_PARAMS, problems.join("\n"))),
                    )
                }
                .boxed()
            }
            _ => {
                let answering = self.services.request(method, params, responder);
                match &self.spans {
                    Some(spans) => spans.around(method, params, answering),
                    None => answering,
                }
            }
        }
    }

    fn cost(&self, method: &str) -> Cost {
        let is_list = [".list", ".read", ".runs"].iter().any(|ending| method.ends_with(ending));
        match method {
            // It may wait for a transaction, whose own requests must not wait for it.
            storage::WRITE => Cost::Slow,
            method::READ_BODY => Cost::Slow,
            _ if self.services.is_slow(method) => Cost::Slow,
            _ if is_list || method == method::REPLACE_REGISTRATIONS => Cost::Bulky,
            _ => Cost::Brief,
        }
    }

    fn notification(&self, method: &str, params: &str) {
        if json::has_too_many_parts(params.as_bytes()) {
            return self.registrar.instance.log.record_stray(params.as_bytes());
        }
        if method == method::SPAN
            && matches!(*self.handshake.lock(), Handshake::Done)
            && let Some(spans) = &self.spans
        {
            spans.record(params);
        }
        if method == method::LOG
            && matches!(*self.handshake.lock(), Handshake::Done)
            && let Ok(mut log) = serde_json::from_str::<Log>(params)
        {
            let instance = &self.registrar.instance;
            let request_id = match log.parent.take() {
                Some(Value::String(request_id)) => Some(request_id),
                parent => {
                    parent.and_then(|id| Some(instance.peer.context_of(id.as_u64()?)?.request_id().into()))
                }
            };
            instance.log.record(log, request_id.as_deref());
        }
    }
}

/// Handles the first request, which must be a valid `hello`; there is no second attempt.
///
/// The outcome is reported only once the answer is written, so that `activate` cannot overtake it.
fn greet(
    handshake: &mut Handshake,
    method: &str,
    params: &str,
    traces: bool,
    responder: Responder,
) -> BoxFuture<'static, Answer> {
    let Handshake::Awaited { token, welcome, outcome } = std::mem::replace(handshake, Handshake::Refused)
    else {
        return responder.refuse(fault(code::INVALID_REQUEST, "`hello` was refused"));
    };
    let mut verdict = check_hello(method, params, &token);
    if let Ok(features) = &mut verdict {
        features.retain(|feature| traces || *feature != Feature::Traces);
        *handshake = Handshake::Done;
    }
    let answer = responder.answer(
        verdict
            .clone()
            .map(|features| Welcome { features, ..welcome })
            .map_err(|why| fault(code::INVALID_REQUEST, why)),
    );
    std::future::ready(answer.once_written(move || _ = outcome.send(verdict))).boxed()
}

fn check_hello(method: &str, params: &str, token: &str) -> Greeting {
    if method != method::HELLO {
        return Err("the first request must be `hello`".into());
    }
    let hello: Hello =
        serde_json::from_str(params).map_err(|why| format!("`hello` takes {{protocol, token}}: {why}"))?;
    if !bool::from(hello.token.as_bytes().ct_eq(token.as_bytes())) {
        return Err("the token in `hello` is not the one in MOD_TOKEN".into());
    }
    if hello.protocol != PROTOCOL_VERSION {
        return Err(format!(
            "it speaks protocol {}, and this host speaks {PROTOCOL_VERSION}",
            hello.protocol
        ));
    }
    Ok(hello.features)
}
