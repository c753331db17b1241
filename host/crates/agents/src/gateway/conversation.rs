//! Runs one call for a client, and forwards the progress, log lines and questions that arise during it.
//!
//! In a session, a server asks a question by sending a request. In the stateless revision it answers `input_required`,
//! and the client calls again with the answers. If client and server speak different revisions, this module translates.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use modhost_common::{
    error::{Code, Error, Result},
    json::Fields,
    util::random,
};
use modhost_engine::{
    dispatch::{CallerKey, ModDispatcher, Request},
    instance::{ClientChannel, ClientMessage},
};
use modhost_protocol::{
    Caller, CallerKind, RawJson,
    contract::{code, fault},
    messages::Progress,
    peer::Fault,
    trace::TraceParent,
};
use rmcp::{
    ServiceError,
    model::{CustomNotification, CustomRequest, ServerNotification, ServerRequest},
    service::PeerRequestOptions,
};
use serde_json::{Map, Value, json};
use tokio::sync::mpsc;

use super::{
    client_request::ClientRequest,
    parked::{Ongoing, PARKED_PREFIX, Waiting},
    streams::About,
};
use crate::wire::apps;
use crate::wire::{can_answer, meta, method};

const CLIENT_MESSAGES: usize = 256;
const MAX_ROUNDS: usize = 32;
/// How long a call waits for a stateless client to come back with an answer.
const PARKED_TIMEOUT: Duration = Duration::from_secs(300);
const QUESTION_KEY: &str = "question";
const LOG_LEVELS: [&str; 8] =
    ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

#[derive(Clone)]
pub(super) enum Work {
    Tool { name: String, arguments: RawJson },
    Relay { method: &'static str, params: Fields },
}

impl ClientRequest<'_> {
    pub async fn converse(&self, mod_dispatcher: Arc<ModDispatcher>, work: Work) -> Result<Fields> {
        self.run_rounds(&mod_dispatcher, work).await.map(|result| self.qualify_uris(&mod_dispatcher, result))
    }

    /// What few calls meet is boxed, here and below, to keep every call's future small.
    async fn run_rounds(&self, mod_dispatcher: &Arc<ModDispatcher>, work: Work) -> Result<Fields> {
        if let Some(state) = self.params.text("requestState").filter(|state| state.starts_with(PARKED_PREFIX))
        {
            return Box::pin(self.resume(&state)).await;
        }
        let mut passed_on = self.passed_on();
        for _ in 0..MAX_ROUNDS {
            let ongoing = self.begin(mod_dispatcher, work.clone(), passed_on.clone());
            let client_channel = Arc::clone(&ongoing.client_channel);
            let result = self.drive_call(ongoing).await?;
            if !result.requires_input() {
                return Ok(result);
            }
            let questions: Map<_, _> = result.get("inputRequests").unwrap_or_default();
            if !questions.is_empty() && !client_channel.has_whole_grant {
                let agent = &self.agent.record.id;
                let id = &mod_dispatcher.id;
                let error = Code::Conflict.because(format!(
                    "`{id}` has a question for the client, which takes a grant of the whole mod"
                ));
                return Err(error.fix(format!("the operator gives it with `modhost grant {agent} {id}`")));
            }
            if self.origin.is_stateless {
                return Ok(result);
            }
            passed_on
                .set("inputResponses", &Box::pin(self.collect_answers(questions, &client_channel)).await?);
            passed_on.remove("requestState");
            if let Some(state) = result.raw("requestState") {
                passed_on.set("requestState", state);
            }
        }
        Err(Code::ModError
            .because(format!("`{}` still asked for more after {MAX_ROUNDS} rounds", mod_dispatcher.id)))
    }

    pub fn caller(&self) -> Caller {
        let mut caller = Caller::new(CallerKind::Agent).with_id(&self.agent.record.id);
        caller.session = self.session.map(Into::into);
        caller
    }

    fn passed_on(&self) -> Fields {
        let mut passed_on = Fields::default();
        let mut meta = self.meta.clone();
        for field in ["inputResponses", "requestState"] {
            if let Some(value) = self.params.raw(field) {
                passed_on.set(field, value);
            }
        }
        for key in [meta::PROGRESS_TOKEN, meta::REVISION, meta::CLIENT, meta::CAPABILITIES, meta::LOG_LEVEL] {
            meta.remove(key);
        }
        if meta.is_empty() { passed_on } else { passed_on.with("_meta", &meta) }
    }

    fn begin(&self, mod_dispatcher: &Arc<ModDispatcher>, work: Work, passed_on: Fields) -> Ongoing {
        let has_whole_grant = self.agent.has_whole(mod_dispatcher.id.as_str());
        let (sender, client_messages) = mpsc::channel(CLIENT_MESSAGES);
        let mut capabilities = match (has_whole_grant, apps::is_shown_by(&self.capabilities)) {
            (true, _) => self.capabilities.clone(),
            (false, true) => json!({"extensions": apps::extensions()}),
            (false, false) => json!({}),
        };
        // Hide the tasks extension, because the gateway does not forward the methods that poll a task.
        if let Some(extensions) = capabilities.get_mut("extensions").and_then(Value::as_object_mut) {
            extensions.remove("io.modelcontextprotocol/tasks");
        }
        let log_level = self.log_level.clone().filter(|_| has_whole_grant);
        let caller = self.caller();
        let client_channel = Arc::new(ClientChannel {
            client_messages: sender,
            payer: self.endpoint.host.dispatcher.mcp_account.charge(CallerKey::of(&caller, None)),
            has_whole_grant,
            capabilities,
            log_level,
            passed_on,
            roots_edition: format!("{} {}", self.session.unwrap_or_default(), self.roots_changes),
            pins: match &work {
                Work::Tool { name, .. } => self.agent.pins_of(&mod_dispatcher.id, name).map(Into::into),
                Work::Relay { .. } => None,
            },
        });
        let request = Request::from_client(caller, None, None, Some(Arc::clone(&client_channel)));
        request.continue_trace(self.meta.get(TraceParent::NAME));
        let catalog = Arc::clone(&self.endpoint.host.catalog);
        let agent = Arc::clone(self.agent);
        let mod_dispatcher = Arc::clone(mod_dispatcher);
        let dispatcher = Arc::clone(&self.endpoint.host.dispatcher);
        let call = Box::pin(async move {
            match work {
                Work::Tool { name, arguments } => {
                    catalog.call_tool(&dispatcher, &agent, mod_dispatcher, &request, &name, arguments).await
                }
                Work::Relay { method, params } => {
                    Box::pin(catalog.relay(&agent, mod_dispatcher, &request, method, params)).await
                }
            }
        });
        Ongoing { call, has_task: false, client_messages, client_channel }
    }

    async fn drive_call(&self, mut ongoing: Ongoing) -> Result<Fields> {
        let driving = async move {
            let mut questions = FuturesUnordered::new();
            loop {
                tokio::select! {
                    biased;
                    Some(charged) = ongoing.client_messages.recv() => {
                        let (message, _charge) = *charged;
                        ongoing = ongoing.in_own_task();
                        match message {
                            ClientMessage::Question { method, params, answer } if self.origin.is_stateless => {
                                let question = json!({"method": method, "params": params});
                                return Ok(self.park(Waiting { ongoing, question, answer }));
                            }
                            ClientMessage::Question { method, params, mut answer } => questions.push(Box::pin(async move {
                                let outcome = self.ask(method, params, answer.closed()).await;
                                _ = answer.send(outcome);
                            })),
                            ClientMessage::Progress(progress) => Box::pin(self.report(&progress)).await,
                            ClientMessage::Log(line) if self.wants_log(&line) => self.notify(method::LOG, line).await,
                            ClientMessage::Log(_) => {}
                        }
                    }
                    Some(()) = questions.next() => {}
                    result = &mut ongoing.call => {
                        if ongoing.client_messages.is_empty() {
                            return Ok(Fields::parse(result?).unwrap_or_default());
                        }
                        // What has come together with the result goes first.
                        ongoing.call = Box::pin(tokio::task::yield_now().map(|()| result));
                    }
                }
            }
        };
        self.origin.cancelled.run_until_cancelled(driving).await.unwrap_or_else(|| Err(Error::cancelled()))
    }

    async fn resume(&self, state: &str) -> Result<Fields> {
        let gone = || {
            Code::InvalidArguments
                .because("no call waits under this `requestState`")
                .fix("make the call again from its start")
        };
        let waiting = self.endpoint.parked.0.lock().remove(state).ok_or_else(gone)?;
        let Some(response) = self.params.object("inputResponses").get(QUESTION_KEY) else {
            return Ok(self.park(waiting));
        };
        _ = waiting.answer.send(Ok(response));
        self.drive_call(waiting.ongoing).await
    }

    async fn collect_answers(
        &self,
        questions: Map<String, Value>,
        client_channel: &ClientChannel,
    ) -> Result<Map<String, Value>> {
        let mut answers = Map::new();
        for (key, mut question) in questions {
            let method = question["method"].as_str().unwrap_or_default().to_owned();
            let unanswered = |why: &str| {
                Code::Conflict.because(format!("the server asked the client for `{method}`, and {why}"))
            };
            if !can_answer(client_channel, &method) {
                return Err(unanswered("the client does not take that"));
            }
            let params = question.get_mut("params").map_or(json!({}), Value::take);
            let answer = self.ask(method.clone(), params, self.origin.cancelled.cancelled()).await;
            answers
                .insert(key, answer.map_err(|fault| unanswered(&format!("it failed: {}", fault.message())))?);
        }
        Ok(answers)
    }

    async fn ask(
        &self,
        method: String,
        params: Value,
        withdrawn: impl Future<Output = ()>,
    ) -> Result<Value, Fault> {
        let failed = |error: ServiceError| match error {
            ServiceError::McpError(error) => Fault::owned(error.code.0, error.message, error.data),
            other => fault(code::FAILED, other.to_string()),
        };
        let mut request = CustomRequest::new(method, Some(params));
        request.extensions.insert(About(self.origin.id.clone()));
        let mut asked = self
            .origin
            .peer
            .send_cancellable_request(ServerRequest::CustomRequest(request), PeerRequestOptions::no_options())
            .await
            .map_err(failed)?;
        tokio::select! {
            answer = &mut asked.rx => return answer.unwrap_or(Err(ServiceError::TransportClosed)).map(|answer| json!(answer)).map_err(failed),
            () = withdrawn => {}
            () = self.exchange.client_left.cancelled() => {}
        }
        _ = asked.cancel(None).await;
        Err(fault(code::FAILED, "the question was withdrawn"))
    }

    async fn report(&self, progress: &Progress) {
        if let Some(token) = self.meta.get::<Value>(meta::PROGRESS_TOKEN) {
            let mut params = json!(progress);
            params[meta::PROGRESS_TOKEN] = token;
            self.notify(method::PROGRESS, params).await;
        }
    }

    pub(super) async fn notify(&self, method: &str, params: Value) {
        let mut notice = CustomNotification::new(method, Some(params));
        notice.extensions.insert(About(self.origin.id.clone()));
        let notice = ServerNotification::CustomNotification(notice);
        match self.origin.direct {
            Some(call) => call.notify(notice),
            None => _ = Box::pin(self.origin.peer.send_notification(notice)).await,
        }
    }

    fn wants_log(&self, line: &Value) -> bool {
        let rank = |level: Option<&str>| LOG_LEVELS.iter().position(|known| Some(*known) == level);
        rank(self.log_level.as_deref()).is_some_and(|least| rank(line["level"].as_str()) >= Some(least))
    }

    /// Suspends the call, and returns the `input_required` result that puts the question to the client.
    fn park(&self, waiting: Waiting) -> Fields {
        let host_id = self.endpoint.host.engine.membership().map_or("", |membership| &membership.own.id);
        let state = format!("{PARKED_PREFIX}{host_id}:{}", random::hex::<16>());
        let result = Fields::default().with("resultType", "input_required").with("requestState", &state);
        let result = result.with("inputRequests", &json!({QUESTION_KEY: waiting.question}));
        self.endpoint.parked.0.lock().insert(state.clone(), waiting);
        let parked = Arc::downgrade(&self.endpoint.parked.0);
        tokio::spawn(async move {
            tokio::time::sleep(PARKED_TIMEOUT).await;
            if let Some(parked) = parked.upgrade() {
                // Bound to a name, so that the call is cancelled after the lock is released.
                let _expired = parked.lock().remove(&state);
            }
        });
        result
    }
}
