use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use modhost_protocol::{
    HeaderLines,
    peer::{Peer, Responder},
    trace::TraceParent,
};
use tokio_util::sync::CancellationToken;

use crate::{Caller, Client, Delivery, Progress, ToolUse};

/// The call that a handler is serving: who made it, its headers, and the way to report on it.
///
/// When the caller leaves or the deadline passes, the handler is dropped at its next `.await`. A handler that
/// has used [`cancelled`](Self::cancelled) or [`is_cancelled`](Self::is_cancelled) is instead left to stop by itself.
///
/// ```
/// # use mod_sdk::{testing::TestHost, *};
/// use mod_sdk::{Call, Progress, Result};
///
/// async fn import(call: Call) -> Result<u32> {
///     let mut done = 0;
///     while done < 100 && !call.is_cancelled() {
///         // One batch, which is never cut in half.
///         # tokio::task::yield_now().await;
///         done += 1;
///         call.progress(Progress::new(done.into()).of(100.0));
///     }
///     Ok(done)
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let host = TestHost::start(Mod::new().tool("import", import)).await?;
/// assert_eq!(host.tool("import", json!({})).await?.progress().len(), 100);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Call(Arc<Details>);

struct Details {
    request: Request,
    deadline: Instant,
    peer: Peer,
    wire_id: Option<u64>,
    trace: Option<TraceParent>,
    cancellation: CancellationToken,
    stops_by_itself: AtomicBool,
}

/// The fields that all calls share, plus those that only one kind of call has.
pub(crate) struct Request {
    pub caller: Caller,
    pub id: String,
    pub timeout_ms: u64,
    pub http: HttpParts,
    pub delivery: Option<Box<Delivery>>,
    pub tool_use: Option<ToolUse>,
    pub client: Option<Client>,
}

impl Request {
    pub fn new(caller: Caller, id: String, timeout_ms: u64) -> Self {
        Self {
            caller,
            id,
            timeout_ms,
            http: HttpParts::default(),
            delivery: None,
            tool_use: None,
            client: None,
        }
    }
}

#[derive(Default)]
pub(crate) struct HttpParts {
    pub route: String,
    pub path: String,
    pub params: BTreeMap<String, String>,
    pub query: String,
    pub headers: HeaderLines,
    pub method: String,
    /// Whether the host has more of the body, for `body.read`.
    pub has_unread_body: bool,
    pub body_length: Option<u64>,
    /// Whether the body is large, and the host has checked it as JSON.
    pub has_checked_body: bool,
}

impl Call {
    pub(crate) fn new(request: Request, peer: Peer, responder: &Responder) -> Self {
        Self(Arc::new(Details {
            deadline: Instant::now() + Duration::from_millis(request.timeout_ms),
            request,
            peer,
            wire_id: responder.id(),
            trace: responder.trace(),
            cancellation: responder.cancelled().clone(),
            stops_by_itself: AtomicBool::new(false),
        }))
    }

    /// Who made the call.
    pub fn caller(&self) -> &Caller {
        &self.0.request.caller
    }

    /// The id that the caller got as `X-Request-Id`. It stays the same when a call is delivered again.
    pub fn request_id(&self) -> &str {
        &self.0.request.id
    }

    /// The W3C `traceparent` header for a request to another service, while the host traces.
    ///
    /// It names the innermost open `tracing` span of this call, or else the host's span.
    pub fn traceparent(&self) -> Option<String> {
        let own = self.trace()?;
        Some(crate::spans::current().filter(|span| span.trace_id == own.trace_id).unwrap_or(own).to_string())
    }

    /// The job's run or the event that is being served. Other calls have none.
    pub fn delivery(&self) -> Option<&Delivery> {
        self.0.request.delivery.as_deref()
    }

    /// When the host stops waiting for the answer.
    pub fn deadline(&self) -> Instant {
        self.0.deadline
    }

    /// A request header, named in any letter case. Repeated ones are joined by commas. A tool's call has none.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.http().headers.get(name)
    }

    /// Every request header, with lowercase names. The host withholds its own credentials, and off the mod's site, cookies.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.http().headers.iter()
    }

    /// The request's method. A `GET` route sees `GET` for a `HEAD` too. Empty for a tool.
    pub fn method(&self) -> &str {
        &self.http().method
    }

    /// The request's path below the mod's prefix, as it was sent. Empty for a tool.
    pub fn path(&self) -> &str {
        &self.http().path
    }

    /// The request's query string, as it was sent. Empty for a tool.
    pub fn query(&self) -> &str {
        &self.http().query
    }

    /// Tells the caller how far the call has come, if the caller listens.
    pub fn progress(&self, progress: Progress) {
        if let Some(id) = self.0.wire_id {
            self.0.peer.report_progress(id, &progress);
        }
    }

    /// Whether nobody waits for the answer any more.
    pub fn is_cancelled(&self) -> bool {
        self.0.stops_by_itself.store(true, Relaxed);
        self.0.cancellation.is_cancelled()
    }

    /// Resolves when nobody waits for the answer any more.
    pub fn cancelled(&self) -> impl Future<Output = ()> + Send + 'static {
        self.0.stops_by_itself.store(true, Relaxed);
        self.0.cancellation.clone().cancelled_owned()
    }

    /// Resolves when the handler is to be dropped.
    pub(crate) async fn abandoned(&self) {
        self.0.cancellation.cancelled().await;
        if self.0.stops_by_itself.load(Relaxed) {
            std::future::pending().await
        }
    }

    pub(crate) fn cancellation(&self) -> &CancellationToken {
        &self.0.cancellation
    }

    pub(crate) fn trace(&self) -> Option<TraceParent> {
        self.0.trace
    }

    pub(crate) fn wire_id(&self) -> Option<u64> {
        self.0.wire_id
    }

    pub(crate) fn tool_use(&self) -> Option<&ToolUse> {
        self.0.request.tool_use.as_ref()
    }

    pub(crate) fn client(&self) -> Option<&Client> {
        self.0.request.client.as_ref()
    }

    pub(crate) fn peer(&self) -> &Peer {
        &self.0.peer
    }

    pub(crate) fn http(&self) -> &HttpParts {
        &self.0.request.http
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("request_id", &self.request_id()).finish_non_exhaustive()
    }
}
