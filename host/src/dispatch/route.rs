//! Calls to a mod's HTTP routes.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use modhost_protocol::{
    Body, CallerKind,
    contract::method,
    messages::{Chunk, RouteCall, RouteReply},
    registrations::{Access, Route},
    routes::Miss,
    text::excerpt,
};

use super::{
    Request, Ticket,
    delivery::{Call, LARGE_BYTES, Terms, aside_if},
    stream::{Begun, Parts},
};
use crate::{
    error::{Code, Error, Result},
    runtime::Offer,
};

pub struct RouteRequest {
    pub method: String,
    /// Below the mod's prefix, as it was sent.
    pub path: String,
    pub query: String,
    /// Without credentials.
    pub headers: BTreeMap<String, String>,
    /// An `Authorization` header that holds none of the host's tokens. Only a public route gets it.
    pub foreign_authorization: Option<String>,
    pub body: Bytes,
    /// Whether the caller, if an agent, is granted the whole mod.
    pub is_granted: bool,
}

pub enum RouteBody {
    Whole(Bytes),
    Stream(Parts),
}

impl Ticket {
    /// The response's headers are the mod's own, not yet filtered.
    pub async fn call_route(
        mut self,
        request: &Arc<Request>,
        route: RouteRequest,
    ) -> Result<Response<RouteBody>> {
        let RouteRequest { method, path, query, headers, foreign_authorization, body, is_granted } = route;
        let params = RouteCall {
            method: String::new(),
            route: String::new(),
            path,
            params: BTreeMap::new(),
            query,
            headers,
            caller: request.caller.clone(),
            timeout_ms: 0,
            request_id: request.id.clone(),
            body: Body::Empty,
        };
        let (response, stream) = self
            .deliver(request, RouteDelivery { params, method, foreign_authorization, body, is_granted })
            .await?;
        let is_events = response
            .headers()
            .get(CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        Ok(response.map(|body| match stream {
            Some(stream) => RouteBody::Stream(stream.into_parts(
                Chunk { done: false, body },
                is_events,
                self,
                Arc::clone(request),
            )),
            None => RouteBody::Whole(body.into_bytes()),
        }))
    }
}

struct RouteDelivery {
    params: RouteCall,
    method: String,
    foreign_authorization: Option<String>,
    body: Bytes,
    is_granted: bool,
}

impl Call for RouteDelivery {
    const METHOD: &str = method::ROUTE_CALL;
    type Params = RouteCall;
    type Reply = (Response<Body>, Option<Begun>);

    async fn aim(&mut self, offer: &Arc<Offer>, default_timeout: Duration) -> Result<Terms> {
        let path = self.params.path.as_str();
        let path = path
            .strip_suffix('/')
            .filter(|rest| offer.ignores_trailing_slash && !rest.is_empty())
            .unwrap_or(path);
        let found = offer.routes.find(&self.method, path).map_err(|miss| self.missed(miss))?;
        let route = &offer.registrations.routes[found.index];
        authorize(route, self.params.caller.kind, self.is_granted)?;
        let timeout = route.timeout_ms.map_or(default_timeout, Duration::from_millis);
        let params = &mut self.params;
        params.method.clone_from(&route.method);
        params.route.clone_from(&route.path);
        params.params = found.params;
        params.timeout_ms = timeout.as_millis().try_into().unwrap_or(u64::MAX);
        match self.foreign_authorization.clone().filter(|_| route.access == Access::Public) {
            Some(authorization) => params.headers.insert("authorization".into(), authorization),
            None => params.headers.remove("authorization"),
        };
        let (bytes, is_raw) = (self.body.clone(), route.raw_body);
        let content_type = params.headers.get("content-type").cloned();
        let body = aside_if(bytes.len() >= LARGE_BYTES && !is_raw, move || {
            Body::for_route(bytes, content_type.as_deref(), is_raw)
        })
        .await?;
        params.body = body.map_err(|why| Error::invalid_json("the body", &why))?;
        Ok(Terms { is_idempotent: route.is_idempotent(), timeout })
    }

    fn params(&self) -> &RouteCall {
        &self.params
    }

    fn detached(&self) -> Option<(RouteCall, &Bytes)> {
        self.params
            .body
            .attachable()
            .map(|bytes| (RouteCall { body: Body::Empty, ..self.params.clone() }, bytes))
    }

    fn attach((response, _): &mut Self::Reply, bytes: Bytes) {
        response
            .headers_mut()
            .entry(CONTENT_TYPE)
            .or_insert(HeaderValue::from_static("application/octet-stream"));
        *response.body_mut() = Body::Binary(bytes);
    }

    fn describe(&self) -> String {
        format!("{} {}", self.params.method, self.params.route)
    }

    fn parse(result: Bytes, begin: impl FnOnce() -> Option<Begun>) -> Result<Self::Reply, String> {
        // Serde would read a list as the fields in order.
        if !result.starts_with(b"{") {
            return Err(r#"it must be an object such as {"status": 200, "json": …}"#.into());
        }
        let RouteReply { status, headers, stream, body } =
            serde_json::from_slice(&result).map_err(|why| why.to_string())?;
        let unagreed =
            "it has `stream`, but the mod did not list `streams` among the features of its `hello`";
        let stream = stream.then(|| begin().ok_or(unagreed)).transpose()?;
        let status = StatusCode::from_u16(status.unwrap_or(200))
            .ok()
            .filter(|code| (200..600).contains(&code.as_u16()));
        let mut map = HeaderMap::new();
        for (name, values) in &headers {
            let invalid =
                || format!("the header `{}` has a name or value that HTTP does not allow", excerpt(name));
            let name = HeaderName::try_from(name).map_err(|_| invalid())?;
            for value in values.as_slice() {
                let value = HeaderValue::try_from(value).map_err(|_| invalid())?;
                map.try_append(&name, value)
                    .ok()
                    .filter(|_| map.len() <= MAX_HEADERS)
                    .ok_or("it has too many headers")?;
            }
        }
        if let Some(kind) = body.default_type().or(stream.as_ref().map(|_| "application/octet-stream")) {
            map.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(kind));
        }
        let mut response = Response::new(body);
        *response.status_mut() = status.ok_or("`status` must be from 200 to 599")?;
        *response.headers_mut() = map;
        Ok((response, stream))
    }
}

const MAX_HEADERS: usize = 1000;

impl RouteDelivery {
    fn missed(&self, miss: Miss) -> Error {
        let (method, path) = (excerpt(&self.method), excerpt(&self.params.path));
        match miss {
            // Which private routes exist is not for strangers to learn.
            _ if self.params.caller.kind == CallerKind::Anonymous => Error::unauthenticated(),
            _ if self.params.caller.kind == CallerKind::Agent && !self.is_granted => Error::ungranted_route(),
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

fn authorize(route: &Route, caller: CallerKind, is_granted: bool) -> Result<()> {
    match caller {
        CallerKind::Agent if !is_granted && route.access != Access::Public => Err(Error::ungranted_route()),
        _ if route.admits(caller) => Ok(()),
        CallerKind::Anonymous => Err(Error::unauthenticated()),
        _ => Err(Code::Forbidden
            .because("this route is not open to this caller")
            .fix("use the operator's token")),
    }
}
