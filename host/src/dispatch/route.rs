//! Calls to a mod's HTTP routes.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use modhost_protocol::{
    Body, CallerKind, RawJson,
    contract::method,
    messages::{RouteCall, RouteReply},
    registrations::{Access, Route},
    routes::Miss,
    text::excerpt,
};

use super::{
    Request, Ticket,
    delivery::{Call, Terms, aside_if_large},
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
}

impl Ticket {
    /// The response's headers are the mod's own, not yet filtered.
    pub async fn call_route(self, request: &Arc<Request>, route: RouteRequest) -> Result<Response<Bytes>> {
        let RouteRequest { method, path, query, headers, foreign_authorization, body } = route;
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
        self.deliver(request, RouteDelivery { params, method, foreign_authorization, body }).await
    }
}

struct RouteDelivery {
    params: RouteCall,
    method: String,
    foreign_authorization: Option<String>,
    body: Bytes,
}

impl Call for RouteDelivery {
    const METHOD: &str = method::ROUTE_CALL;
    type Params = RouteCall;
    type Reply = Response<Bytes>;

    async fn aim(&mut self, offer: &Arc<Offer>, default_timeout: Duration) -> Result<Terms> {
        let found = offer.routes.find(&self.method, &self.params.path).map_err(|miss| self.missed(miss))?;
        let route = &offer.registrations.routes[found.index];
        authorize(route, self.params.caller.kind)?;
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
        let is_json = params.headers.get("content-type").is_some_and(|kind| is_json_type(kind));
        params.body = aside_if_large(bytes.len(), move || wire_body(bytes, is_raw, is_json)).await??;
        Ok(Terms { is_idempotent: route.is_idempotent(), timeout })
    }

    fn params(&self) -> &RouteCall {
        &self.params
    }

    fn describe(&self) -> String {
        format!("{} {}", self.params.method, self.params.route)
    }

    fn parse(result: Bytes) -> Result<Response<Bytes>, String> {
        // Serde would read a list as the fields in order.
        if !result.starts_with(b"{") {
            return Err(r#"it must be an object such as {"status": 200, "json": …}"#.into());
        }
        let RouteReply { status, headers, body } =
            serde_json::from_slice(&result).map_err(|why| why.to_string())?;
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
        if let Some(kind) = default_type(&body) {
            map.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(kind));
        }
        let mut response = Response::new(body.into_bytes());
        *response.status_mut() = status.ok_or("`status` must be from 200 to 599")?;
        *response.headers_mut() = map;
        Ok(response)
    }
}

const MAX_HEADERS: usize = 1000;

impl RouteDelivery {
    fn missed(&self, miss: Miss) -> Error {
        let (method, path) = (excerpt(&self.method), excerpt(&self.params.path));
        match miss {
            // Which private routes exist is not for strangers to learn.
            _ if self.params.caller.kind == CallerKind::Anonymous => Error::unauthenticated(),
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

fn authorize(route: &Route, caller: CallerKind) -> Result<()> {
    match (caller, route.access) {
        (CallerKind::Operator, _) | (_, Access::Public) | (CallerKind::User, Access::User) => Ok(()),
        (CallerKind::Anonymous, _) => Err(Error::unauthenticated()),
        _ => Err(Code::Forbidden
            .because("this route is not open to this caller")
            .fix("use the operator's token")),
    }
}

fn is_json_type(content_type: &str) -> bool {
    let essence = content_type.split(';').next().unwrap_or_default().trim().as_bytes();
    let suffix = &essence[essence.len().saturating_sub("+json".len())..];
    essence.eq_ignore_ascii_case(b"application/json") || suffix.eq_ignore_ascii_case(b"+json")
}

fn wire_body(bytes: Bytes, is_raw: bool, is_json: bool) -> Result<Body> {
    if is_raw {
        Ok(Body::Binary(bytes))
    } else if is_json && !bytes.is_empty() {
        RawJson::from_slice(&bytes).map(Body::Json).map_err(|why| Error::invalid_json("the body", &why))
    } else {
        Ok(Body::from_bytes(&bytes))
    }
}

fn default_type(body: &Body) -> Option<&'static str> {
    match body {
        Body::Empty => None,
        Body::Json(_) => Some("application/json"),
        Body::Text(_) => Some("text/plain; charset=utf-8"),
        Body::Binary(_) => Some("application/octet-stream"),
    }
}
