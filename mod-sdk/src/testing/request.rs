//! A call that a test makes.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use modhost_protocol::{
    Body, BodyForm, RawJson,
    contract::method,
    messages::{ErrorData, NoParams, RouteCall, RouteReply, ToolCall, ToolReply},
    peer::{CallContext, CallError},
    points::{self, Mode, PointCall, PointReply},
    routes::Miss,
    sockets::{SocketCall, SocketReply},
};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::{Link, OpenReply, Reply, listeners::Listened, storage::Transaction};
use crate::{Caller, CallerKind, Delivery, Progress, Result, Timestamp, Verdict};

pub(super) const REQUEST_ID: &str = "test";
pub(super) const TIMEOUT_MS: u64 = 30_000;

/// A call to one of the mod's handlers. `.await` it for the whole [`Reply`].
///
/// The result is an error only if the call could not be made; a refusal or a handler's failure is a reply with
/// its status.
#[must_use]
pub struct TestCall {
    link: Arc<Link>,
    target: Target,
    caller: Caller,
    headers: BTreeMap<String, String>,
    body: Result<Bytes>,
    delivery: Option<Delivery>,
    crashes: u32,
}

#[derive(Debug)]
pub(super) enum Target {
    Route { method: String, path: String },
    Socket { method: &'static str, call: Box<SocketCall>, is_transactional: bool },
    Tool(String),
    Point(&'static str, Mode),
    Listened(Listened),
}

/// A call that is under way. `.await` it for its reply.
///
/// ```
/// use mod_sdk::{Call, Mod, Progress, Result, json, testing::TestHost};
///
/// async fn import(call: Call) -> Result<()> {
///     call.progress(Progress::new(1.0).of(100.0));
///     call.cancelled().await;
///     tracing::info!("stopped early");
///     Ok(())
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let host = TestHost::start(Mod::new().tool("import", import)).await?;
/// let mut call = host.tool("import", json!({})).start();
/// assert_eq!(call.next_progress().await.unwrap().total, Some(100.0));
/// call.cancel().await;
/// host.logged("stopped early").await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct PendingCall {
    link: Arc<Link>,
    task: AbortOnDropHandle<Result<OpenReply>>,
    progress: mpsc::UnboundedReceiver<Progress>,
}

/// The context of one delivery.
pub(super) struct Listener {
    progress: mpsc::UnboundedSender<Progress>,
    pub caller: Caller,
    pub transaction: Option<Mutex<Transaction>>,
}

/// The status and message of a request that the host refuses without calling the mod.
pub(super) type Refusal = (u16, String);

impl TestCall {
    pub(super) fn new(link: &Arc<Link>, target: Target) -> Self {
        let caller = CallerKind::Operator.into();
        Self {
            link: Arc::clone(link),
            target,
            caller,
            headers: BTreeMap::new(),
            body: Ok(Bytes::new()),
            delivery: None,
            crashes: 0,
        }
    }

    /// Makes the call as someone else: a [`User`](crate::User), a [`CallerKind`], or a whole [`Caller`].
    pub fn caller(self, caller: impl Into<Caller>) -> Self {
        Self { caller: caller.into(), ..self }
    }

    /// Sets a request header.
    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.insert(name.to_ascii_lowercase(), value.into());
        self
    }

    /// Sets the body, byte for byte.
    pub fn body(self, content_type: &str, bytes: impl Into<Bytes>) -> Self {
        Self { body: Ok(bytes.into()), ..self.header("content-type", content_type) }
    }

    /// Sets the [`Delivery`] of a job's run or an event. By default it has a new id, and is a first attempt, now.
    pub fn delivery(self, id: &str, attempt: u32, time: Timestamp) -> Self {
        Self { delivery: Some(Delivery::new(id.into(), String::new(), attempt, time)), ..self }
    }

    /// Loses the handler's first run after its last write, as a crash would. The host then runs a transactional call
    /// or a point again. Any other gets 502, and keeps what it has written. The mod's own memory is not reset.
    pub fn crash_before_commit(self) -> Self {
        Self { crashes: self.crashes + 1, ..self }
    }

    /// Sends the call without waiting for its reply, so that the test can watch or cancel it.
    pub fn start(self) -> PendingCall {
        let (listener, progress) = mpsc::unbounded_channel();
        let link = Arc::clone(&self.link);
        PendingCall { link, task: AbortOnDropHandle::new(tokio::spawn(self.send(listener))), progress }
    }

    /// Waits only for the status and headers, so that a stream can be read as it comes.
    pub async fn open(self) -> Result<OpenReply> {
        self.start().task.await?
    }

    pub(super) fn json(self, value: &impl Serialize) -> Self {
        let body = serde_json::to_vec(value).map(Into::into).map_err(Into::into);
        Self { body, ..self.header("content-type", "application/json") }
    }

    async fn send(mut self, progress: mpsc::UnboundedSender<Progress>) -> Result<OpenReply> {
        let body = std::mem::replace(&mut self.body, Ok(Bytes::new()))?;
        let delivery = self.delivery.take().unwrap_or_else(first_delivery);
        let memory = &self.link.memory;
        loop {
            let transaction = self.is_transactional().then(|| Mutex::new(memory.storage.lock().begin()));
            let listener =
                Arc::new(Listener { progress: progress.clone(), caller: self.caller.clone(), transaction });
            let reply = self.deliver(body.clone(), delivery.clone(), listener.clone()).await?;
            let has_crashed = self.crashes > 0;
            self.crashes = self.crashes.saturating_sub(1);
            match &listener.transaction {
                None if has_crashed && matches!(self.target, Target::Point(..)) => {}
                None if has_crashed => {
                    return Ok(OpenReply::failed(502, "the mod crashed with this call in flight".into()));
                }
                Some(_) if has_crashed => {}
                Some(transaction) if reply.status() < 400 && !memory.commit(&mut transaction.lock())? => {}
                _ => return Ok(reply),
            }
        }
    }

    fn is_transactional(&self) -> bool {
        let Link { registrations, routes, .. } = &*self.link;
        match &self.target {
            Target::Route { method, path } => {
                let found = routes.find(method, path.split_once('?').map_or(path, |(path, _)| path));
                found.is_ok_and(|found| registrations.routes[found.index].transactional)
            }
            Target::Socket { is_transactional, .. } => *is_transactional,
            Target::Tool(name) => {
                registrations.tools.iter().any(|tool| tool.name == *name && tool.transactional)
            }
            Target::Listened(Listened::Job(handler, _)) => {
                registrations.job_handler(handler).is_some_and(|job| job.transactional)
            }
            Target::Listened(Listened::Event(name)) => {
                registrations.subscription(name).is_some_and(|event| event.transactional)
            }
            Target::Listened(Listened::Hook { .. }) | Target::Point(..) => false,
        }
    }

    async fn deliver(&self, body: Bytes, delivery: Delivery, listener: Arc<Listener>) -> Result<OpenReply> {
        let peer = &self.link.peer;
        let answer = match &self.target {
            Target::Route { method, path } => match self.route_call(method, path, body.clone()) {
                Ok(call) => {
                    peer.exchange(method::ROUTE_CALL, &call, None, Some(listener)).await.map(numbered)
                }
                Err((status, message)) => return Ok(OpenReply::failed(status, message)),
            },
            Target::Socket { method, call, .. } => {
                peer.exchange(method, call, None, Some(listener)).await.map(numbered)
            }
            Target::Tool(name) => match self.tool_call(name, &body) {
                Ok(call) => peer.exchange(method::TOOL_CALL, &call, None, Some(listener)).await.map(numbered),
                Err((status, message)) => return Ok(OpenReply::failed(status, message)),
            },
            Target::Point(name, _) => {
                let call = PointCall {
                    point: (*name).into(),
                    input: std::borrow::Cow::Owned(RawJson::from_slice(&body)?),
                    caller: std::borrow::Cow::Borrowed(&self.caller),
                    timeout_ms: TIMEOUT_MS,
                    request_id: REQUEST_ID.into(),
                };
                peer.exchange(points::CALL, &call, None, Some(listener)).await.map(numbered)
            }
            Target::Listened(what) => {
                match what.call(&self.link.registrations, delivery, self.caller.clone(), &body) {
                    Ok((method, call)) => {
                        peer.exchange(method, &call, None, Some(listener)).await.map(numbered)
                    }
                    Err((status, message)) => return Ok(OpenReply::failed(status, message)),
                }
            }
        };
        let (id, result) = match answer {
            Err(CallError::Remote(fault)) => {
                let data = fault.data().and_then(|data| serde_json::from_str::<ErrorData>(data.get()).ok());
                let status = data.and_then(|data| data.status).filter(|status| (400..500).contains(status));
                return Ok(OpenReply::failed(status.unwrap_or(500), fault.message().into()));
            }
            other => other?,
        };
        let head = match &self.target {
            Target::Route { .. } => serde_json::from_slice(&result)?,
            Target::Socket { .. } => RouteReply {
                body: Body::Json(RawJson::from_value(&SocketReply::parse(&result)?)?),
                ..RouteReply::default()
            },
            Target::Tool(_) => {
                let value = serde_json::from_slice::<ToolReply>(&result)?.json;
                RouteReply { body: value.map_or(Body::Empty, Body::Json), ..RouteReply::default() }
            }
            Target::Point(_, mode) => {
                let value = match serde_json::from_slice(&result)? {
                    Some(PointReply::Output(output)) => output,
                    Some(PointReply::Reject(reason)) => return Ok(OpenReply::failed(422, reason)),
                    None if *mode == Mode::Chain => RawJson::from_slice(&body)?,
                    None => RawJson::null(),
                };
                RouteReply { body: Body::Json(value), ..RouteReply::default() }
            }
            Target::Listened(what) => {
                let value = match what {
                    Listened::Hook { .. } if result == "null" => RawJson::from_value(&Verdict::Pass)?,
                    _ => RawJson::from_slice(&result)?,
                };
                RouteReply { body: Body::Json(value), ..RouteReply::default() }
            }
        };
        Ok(OpenReply::new(head, &self.link, id))
    }

    fn route_call(&self, method: &str, target: &str, body: Bytes) -> Result<RouteCall, Refusal> {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let found = self.link.routes.find(method, path).map_err(|miss| match miss {
            Miss::NotFound => (404, format!("the mod has no route {method} {path}")),
            Miss::Method(allowed) => (405, format!("{path} takes {}", allowed.join(", "))),
            Miss::Encoding => (400, format!("{path} does not decode to UTF-8")),
        })?;
        let route = &self.link.registrations.routes[found.index];
        if !route.access.admits(self.caller.kind) {
            return Err(self.forbidden());
        }
        if let Some(limit) = route.max_body_bytes.filter(|limit| body.len() as u64 > *limit) {
            return Err((413, format!("the body is larger than the route's limit of {limit} bytes")));
        }
        let body = BodyForm::of(
            self.headers.get("content-type").map(String::as_str),
            route.raw_body || route.stream_body,
        )
        .read(body);
        Ok(RouteCall {
            method: route.method_for(method).into(),
            route: route.path.clone(),
            path: path.into(),
            params: found.params,
            query: query.into(),
            headers: self.headers.clone(),
            header_bytes: None,
            caller: self.caller.clone(),
            timeout_ms: route.timeout_ms.unwrap_or(TIMEOUT_MS),
            request_id: REQUEST_ID.into(),
            // The whole body comes with the call, so there is none to read.
            body_length: Some(0),
            body: body.map_err(|why| (400, format!("the body is not valid JSON: {why}")))?,
        })
    }

    fn tool_call(&self, name: &str, arguments: &[u8]) -> Result<ToolCall, Refusal> {
        let tool = self.link.registrations.tools.iter().find(|tool| tool.name == name);
        let tool = tool.ok_or_else(|| (404, format!("the mod has no tool `{name}`")))?;
        if self.caller.kind == CallerKind::Anonymous {
            return Err(self.forbidden());
        }
        Ok(ToolCall {
            name: name.into(),
            arguments: RawJson::from_slice(arguments)
                .map_err(|why| (400, format!("the arguments are not valid JSON: {why}")))?,
            caller: self.caller.clone(),
            timeout_ms: tool.timeout_ms.unwrap_or(TIMEOUT_MS),
            request_id: REQUEST_ID.into(),
        })
    }

    fn forbidden(&self) -> Refusal {
        (
            if self.caller.kind == CallerKind::Anonymous { 401 } else { 403 },
            "it is not open to this caller".into(),
        )
    }
}

fn first_delivery() -> Delivery {
    static NEXT: AtomicU64 = AtomicU64::new(1);

    Delivery::new(format!("delivery-{}", NEXT.fetch_add(1, Relaxed)), String::new(), 1, Timestamp::now())
}

impl PendingCall {
    /// The handler's next report of progress, or `None` once it has answered.
    pub async fn next_progress(&mut self) -> Option<Progress> {
        self.progress.recv().await
    }

    /// Cancels the call, as a caller that leaves does, and returns once the mod has been told.
    pub async fn cancel(self) {
        self.task.abort();
        drop(self.task.await);
        // The mod reads in order, so its answer to this follows the notice.
        _ = self.link.peer.call(method::PING, &NoParams {}, None).await;
    }
}

impl IntoFuture for TestCall {
    type Output = Result<Reply>;
    type IntoFuture = BoxFuture<'static, Result<Reply>>;

    fn into_future(self) -> Self::IntoFuture {
        async { self.start().await }.boxed()
    }
}

impl IntoFuture for PendingCall {
    type Output = Result<Reply>;
    type IntoFuture = BoxFuture<'static, Result<Reply>>;

    fn into_future(mut self) -> Self::IntoFuture {
        async move {
            let reply = self.task.await??.read_to_end().await?;
            Ok(reply.with_progress(std::iter::from_fn(|| self.progress.try_recv().ok()).collect()))
        }
        .boxed()
    }
}

impl CallContext for Listener {
    fn request_id(&self) -> &str {
        REQUEST_ID
    }

    fn progress(&self, progress: Progress) {
        _ = self.progress.send(progress);
    }

    fn is_transactional(&self) -> bool {
        self.transaction.is_some()
    }
}

impl fmt::Debug for TestCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestCall").field("target", &self.target).finish_non_exhaustive()
    }
}

impl fmt::Debug for PendingCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingCall").finish_non_exhaustive()
    }
}

fn numbered(reply: modhost_protocol::peer::Reply) -> (u64, bytes::Bytes) {
    (reply.id, reply.result)
}
