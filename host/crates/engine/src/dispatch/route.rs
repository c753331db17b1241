//! Calls to a mod's HTTP routes.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use modhost_common::{
    error::{Code, Error, Result},
    trace::Span,
};
use modhost_protocol::{
    Body, Caller, CallerKind,
    contract::method,
    messages::{Chunk, RouteReply},
    registrations::{Access, Route},
    routes::{Match, Miss},
    text::excerpt,
};
use serde::{Serialize, Serializer};

use super::{
    account::Charge,
    delivery::{Call, CallPolicy},
    forward::{Answer, Work},
    mod_dispatcher::ModDispatcher,
    permit::CallPermit,
    request::{CallerKey, Request},
    route_body::{Packed, limit_of},
    stream::OpenStream,
    tally::Answered,
    upload::{BodyLimit, Upload},
};
use crate::{
    dispatch::parts::Parts,
    instance::{Attaching, CheckedRegistrations},
    storage::AnswerKey,
};

const UNGUESSABLE_KEY_BYTES: usize = 16;
const CREDENTIAL_WORDS: [&str; 6] = ["auth", "cookie", "key", "secret", "session", "token"];
const MAX_HEADERS: usize = 1000;
/// `hyper` reuses an answer's map for the next request's headers. With this capacity, all that a browser sends fit.
const HEADER_ROOM: usize = 24;
/// They are not charged to the account, so they must be about as small as a connection's buffer.
const MAX_HEADER_BYTES: usize = 64 * 1024;

pub struct RouteRequest<'a> {
    pub method: &'a str,
    /// Below the mod's prefix, as it was sent.
    pub path: &'a str,
    pub query: &'a str,
    /// Without credentials, and with each name once.
    pub headers: Vec<(&'a str, Cow<'a, [u8]>)>,
    /// An `Authorization` header that holds none of the host's tokens. Only a public route gets it.
    pub foreign_authorization: Option<String>,
    pub body: Bytes,
    /// Takes the place of `body` for one that has not been read.
    pub upload: Option<Arc<Upload>>,
    /// Whether the caller, if an agent, is granted the whole mod.
    pub is_granted: bool,
}

pub enum RouteBody {
    Whole(Bytes),
    Stream(Parts),
    /// An event stream for the host to hold, and its first bytes.
    Topics(Vec<String>, Bytes),
}

impl RouteRequest<'_> {
    pub(super) fn header(&self, name: &str) -> Option<Cow<'_, str>> {
        self.headers.iter().find(|(known, _)| *known == name).map(|(_, value)| String::from_utf8_lossy(value))
    }

    pub fn headers_as_text(&self) -> impl Iterator<Item = (String, String)> {
        self.headers.iter().map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value).into()))
    }

    pub(super) fn headers_for(&self, route: &Route) -> impl Iterator<Item = (&str, &[u8])> + Clone {
        let authorization = self.foreign_authorization.as_deref().filter(|_| route.access == Access::Public);
        let passed = self.headers.iter().map(|(name, value)| (*name, &**value));
        passed.chain(authorization.map(|value| ("authorization", value.as_bytes())))
    }
}

impl CallPermit {
    /// The response's headers are the mod's own, not yet filtered.
    pub async fn call_route(
        mut self,
        request: &Arc<Request>,
        route: RouteRequest<'_>,
    ) -> Result<Response<RouteBody>> {
        let is_get = route.method == "GET";
        let delivery =
            RouteDelivery { request, asked: route, found: None, body: None, payer: self.charge.another() };
        let (response, stream) = self.deliver(request, delivery).await?;
        let (head, body) = response.into_parts();
        let body = match stream {
            None => RouteBody::Whole(self.hold_answer(body.into_bytes())?),
            Some(StreamSource::Topics(topics)) => {
                RouteBody::Topics(topics, self.hold_answer(body.into_bytes())?)
            }
            Some(StreamSource::Forwarded(parts)) => {
                self.become_stream()?;
                RouteBody::Stream(parts.under(self))
            }
            Some(StreamSource::Local(stream)) => {
                self.become_stream()?;
                let is_events = head
                    .headers
                    .get(CONTENT_TYPE)
                    .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
                RouteBody::Stream(stream.into_parts(
                    Chunk { done: false, body },
                    is_get && is_events,
                    self,
                    Arc::clone(request),
                ))
            }
        };
        Ok(Response::from_parts(head, body))
    }
}

impl ModDispatcher {
    /// Judges by the mod's last registrations, even if it is down. A mod that has not registered yet may have any
    /// route. With no method, it asks about a socket.
    pub fn may_have_public_route(&self, method: Option<&str>, path: &str) -> bool {
        let is_public = |registered: Arc<CheckedRegistrations>| match method {
            Some(method) => {
                registered.route(method, path).is_ok_and(|(route, _)| route.access == Access::Public)
            }
            None => registered.socket(path).is_ok_and(|(socket, _)| socket.access == Access::Public),
        };
        // For a mod that has not run on this host, the standing registrations hold only hooks and subscriptions, so an
        // empty list of routes proves nothing.
        let standing =
            || self.standing_registrations().filter(|registered| !registered.registrations.routes.is_empty());
        self.has_public_routes() && self.registered().or_else(standing).is_none_or(is_public)
    }
}

struct RouteDelivery<'a> {
    request: &'a Request,
    asked: RouteRequest<'a>,
    found: Option<Found>,
    /// With what the instance that it was packed for takes.
    body: Option<(Packed, Attaching)>,
    payer: Charge,
}

struct Found {
    registered: Arc<CheckedRegistrations>,
    matched: Match,
    timeout_ms: u64,
    limit: BodyLimit,
}

enum StreamSource {
    Local(OpenStream),
    Forwarded(Parts),
    Topics(Vec<String>),
}

/// [`RouteCall`](modhost_protocol::messages::RouteCall), borrowed: a copy costs a dozen allocations.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Params<'a> {
    method: &'a str,
    route: &'a str,
    path: &'a str,
    params: &'a BTreeMap<String, String>,
    query: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    headers: Option<Headers<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    header_bytes: Option<usize>,
    caller: &'a Caller,
    timeout_ms: u64,
    request_id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_length: Option<u64>,
    #[serde(flatten)]
    body: &'a Body,
}

struct Headers<'a>(&'a RouteRequest<'a>, &'a Route);

impl Call for RouteDelivery<'_> {
    const METHOD: &'static str = method::ROUTE_CALL;
    const HAS_CALLER: bool = true;
    type Reply = (Response<Body>, Option<StreamSource>);

    async fn resolve(
        &mut self,
        registered: &Arc<CheckedRegistrations>,
        default_timeout: Duration,
    ) -> Result<CallPolicy> {
        let RouteRequest { method, path, is_granted, .. } = self.asked;
        let (route, matched) =
            registered.route(method, path).map_err(|miss| self.missed(miss, registered))?;
        authorize(route.access, self.request.caller.kind, is_granted)?;
        let limit = limit_of(route, &self.payer.limits());
        limit.check(self.asked.body_length().unwrap_or(0))?;
        if route.transactional
            && self.request.key == CallerKey::Stranger(None)
            && self.idempotency_key().is_some_and(|key| key.len() < UNGUESSABLE_KEY_BYTES)
        {
            let why = format!(
                "an anonymous caller's Idempotency-Key needs {UNGUESSABLE_KEY_BYTES} characters or more"
            );
            return Err(Code::InvalidArguments.because(why).fix("use a random UUID"));
        }
        let timeout = route.timeout_ms.map_or(default_timeout, Duration::from_millis);
        let timeout_ms = timeout.as_millis().try_into().unwrap_or(u64::MAX);
        self.found = Some(Found { registered: Arc::clone(registered), matched, timeout_ms, limit });
        self.body = None;
        Ok(CallPolicy {
            is_idempotent: route.is_idempotent(method),
            is_transactional: route.transactional,
            timeout,
        })
    }

    async fn pack(&mut self, attaching: Attaching) -> Result<()> {
        let Some(found) = &self.found else { return Ok(()) };
        if matches!(&self.body, Some((packed, packed_for)) if *packed_for == attaching && !matches!(packed, Packed::Streamed(..)))
        {
            return Ok(());
        }
        let packed = self.asked.pack(found.route(), found.limit, attaching, &mut self.payer).await?;
        self.body = Some((packed, attaching));
        Ok(())
    }

    fn params(&self) -> impl Serialize {
        let Self { request, asked, .. } = self;
        let found = self.found.as_ref()?;
        let route = found.route();
        let header_bytes =
            if let Some((Packed::WithHeaders(length, _), _)) = self.body { Some(length) } else { None };
        Some(Params {
            method: route.method_for(asked.method),
            route: &route.path,
            path: asked.path,
            params: &found.matched.params,
            query: asked.query,
            headers: header_bytes.is_none().then_some(Headers(asked, route)),
            header_bytes,
            caller: &request.caller,
            timeout_ms: found.timeout_ms,
            request_id: &request.id,
            body_length: asked.body_length().filter(|_| route.stream_body),
            body: if let Some((Packed::Inline(body), _)) = &self.body { body } else { &Body::Empty },
        })
    }

    fn attachment(&self) -> Option<&Bytes> {
        match &self.body.as_ref()?.0 {
            Packed::Attached => Some(&self.asked.body),
            Packed::WithHeaders(_, joined) => Some(joined),
            Packed::Inline(_) | Packed::Streamed(..) => None,
        }
    }

    fn streamed_body(&self) -> Option<(&Arc<Upload>, BodyLimit)> {
        if let Some((Packed::Streamed(upload, limit), _)) = &self.body {
            Some((upload, *limit))
        } else {
            None
        }
    }

    fn unread_body(&self) -> Option<&Arc<Upload>> {
        self.asked.upload.as_ref()
    }

    fn attach((response, _): &mut Self::Reply, bytes: Bytes) {
        response
            .headers_mut()
            .entry(CONTENT_TYPE)
            .or_insert(HeaderValue::from_static("application/octet-stream"));
        *response.body_mut() = Body::Binary(bytes);
    }

    fn describe(&self) -> String {
        let route = self.found.as_ref().map(Found::route);
        route.map(|route| format!("{} {}", route.method, route.path)).unwrap_or_default()
    }

    fn annotate(&self, (response, _): &Self::Reply, span: &mut Span) {
        span.set("http.request.method", self.asked.method);
        if let Some(found) = &self.found {
            span.set("http.route", found.route().path.as_str());
        }
        span.set("http.response.status_code", response.status().as_u16());
    }

    fn judge((response, _): &Self::Reply) -> Answered {
        if response.status().is_server_error() { Answered::Failure } else { Answered::Well }
    }

    fn is_success((response, _): &Self::Reply) -> bool {
        response.status().as_u16() < 400
    }

    fn answer_key(&self) -> Option<AnswerKey> {
        let RouteRequest { method, path, query, foreign_authorization, body, .. } = &self.asked;
        let key = self.idempotency_key()?;
        let Caller { kind, id, .. } = &*self.request.caller;
        // Anonymous clients may choose the same short key. A long one is a repeat from any address, so that it never
        // writes twice, but only its first address or credential gets the answer.
        let address = self.request.key.client().filter(|_| key.len() < UNGUESSABLE_KEY_BYTES);
        let recipient =
            serde_json::json!(self.request.key.client().filter(|_| foreign_authorization.is_none()))
                .to_string();
        // The mod may know anonymous callers apart by one of these, and is not asked about a repeat.
        let is_credential = |name: &str| {
            *kind == CallerKind::Anonymous && CREDENTIAL_WORDS.iter().any(|word| name.contains(word))
        };
        let credentials =
            BTreeMap::from_iter(self.asked.headers_as_text().filter(|(name, _)| is_credential(name)));
        let caller = serde_json::json!([kind, id, foreign_authorization, credentials, address]).to_string();
        let request = [method.as_bytes(), path.as_bytes(), query.as_bytes(), body, recipient.as_bytes()];
        Some(AnswerKey::new(self.request.caller.user(), &[caller.as_bytes(), key.as_bytes()], &request))
    }

    fn parse(result: Bytes, begin: impl FnOnce() -> Option<OpenStream>) -> Result<Self::Reply, String> {
        // Serde would read a list as the fields in order.
        if !result.starts_with(b"{") {
            return Err(r#"it must be an object such as {"status": 200, "json": …}"#.into());
        }
        let RouteReply { status, headers, stream, topics, body } =
            serde_json::from_slice(&result).map_err(|why| why.to_string())?;
        let unagreed =
            "it has `stream`, but the mod did not list `streams` among the features of its `hello`";
        let stream = stream.then(|| begin().ok_or(unagreed)).transpose()?;
        let status = StatusCode::from_u16(status.unwrap_or(200))
            .ok()
            .filter(|code| (200..600).contains(&code.as_u16()));
        let mut map = HeaderMap::with_capacity(HEADER_ROOM);
        let mut length = 0;
        for (name, values) in &headers {
            let invalid =
                || format!("the header `{}` has a name or value that HTTP does not allow", excerpt(name));
            let name = HeaderName::try_from(name).map_err(|_| invalid())?;
            for value in values.as_slice() {
                length += name.as_str().len() + value.len();
                if length > MAX_HEADER_BYTES {
                    return Err(format!("its headers are longer than {MAX_HEADER_BYTES} bytes"));
                }
                let value = HeaderValue::from_bytes(value.as_bytes()).map_err(|_| invalid())?;
                map.try_append(&name, value)
                    .ok()
                    .filter(|_| map.len() <= MAX_HEADERS)
                    .ok_or("it has too many headers")?;
            }
        }
        if topics.is_some() {
            map.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
        }
        if let Some(kind) = body.default_type().or(stream.as_ref().map(|_| "application/octet-stream")) {
            map.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(kind));
        }
        let mut response = Response::new(body);
        *response.status_mut() = status.ok_or("`status` must be from 200 to 599")?;
        *response.headers_mut() = map;
        Ok((response, stream.map(StreamSource::Local).or(topics.map(StreamSource::Topics))))
    }

    fn as_forwarded(&self) -> (Work, Bytes) {
        let RouteRequest { method, path, query, foreign_authorization, body, is_granted, .. } = &self.asked;
        let work = Work::Route {
            method: method.to_string(),
            path: path.to_string(),
            query: query.to_string(),
            headers: self.asked.headers_as_text().collect(),
            foreign_authorization: foreign_authorization.clone(),
            is_granted: *is_granted,
        };
        (work, body.clone())
    }

    fn from_forwarded(Answer { response, stream, topics }: Answer) -> Result<Self::Reply, String> {
        Ok((
            response.map(Body::Binary),
            stream.map(StreamSource::Forwarded).or(topics.map(StreamSource::Topics)),
        ))
    }
}

impl Found {
    fn route(&self) -> &Route {
        &self.registered.registrations.routes[self.matched.index]
    }
}

impl Serialize for Headers<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(
            self.0.headers_for(self.1).map(|(name, value)| (name, String::from_utf8_lossy(value))),
        )
    }
}

impl RouteDelivery<'_> {
    fn idempotency_key(&self) -> Option<Cow<'_, str>> {
        self.asked
            .header("idempotency-key")
            .filter(|key| !key.is_empty() && !matches!(self.asked.method, "GET" | "HEAD"))
    }

    fn missed(&self, miss: Miss, registered: &CheckedRegistrations) -> Error {
        let method = excerpt(self.asked.method);
        let path = excerpt(self.asked.path);
        match miss {
            // Anonymous callers must not learn which private routes exist.
            _ if self.request.caller.kind == CallerKind::Anonymous => Error::unauthenticated(),
            _ if self.request.caller.kind == CallerKind::Agent && !self.asked.is_granted => {
                Error::ungranted_route()
            }
            Miss::NotFound if registered.socket(self.asked.path).is_ok() => Code::RouteNotFound
                .because(format!("{path} takes only WebSockets"))
                .fix("connect with a WebSocket client; a proxy must pass on `Upgrade` and `Connection`"),
            Miss::NotFound => Code::RouteNotFound
                .because(format!("the mod has no route {method} {path}"))
                .fix("`modhost show ID` lists its routes"),
            Miss::Method(allowed) => Error::method_not_allowed(&method, &path, &allowed.join(", ")),
            Miss::Encoding => Code::InvalidArguments
                .because(format!("the path {path} does not decode to UTF-8"))
                .fix("percent-encode the bytes of UTF-8 text"),
        }
    }
}

pub(super) fn authorize(access: Access, caller: CallerKind, is_granted: bool) -> Result<()> {
    match caller {
        CallerKind::Agent if !is_granted && access != Access::Public => Err(Error::ungranted_route()),
        _ if access.admits(caller) => Ok(()),
        CallerKind::Anonymous => Err(Error::unauthenticated()),
        CallerKind::User => Err(Code::Forbidden
            .because("this route is not open to users")
            .fix("its mod must register it with the access `user`")),
        _ => Err(Code::Forbidden
            .because("this route is not open to this caller")
            .fix("use the operator's token")),
    }
}
