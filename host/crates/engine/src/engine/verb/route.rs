//! A verb together with its handler, with their types erased for the router.

use std::sync::Arc;

use axum::{
    Json,
    extract::{FromRequestParts, RawPathParams, Request},
    response::{IntoResponse, Response},
};
use futures_util::future::BoxFuture;
use http::HeaderMap;
use modhost_common::error::{Code, Result};
use parking_lot::Mutex;
use serde::Serialize;
use utoipa::openapi::{path::Parameter, request_body};

use super::{
    Declaration, Verb,
    body::{NoBody, RequestBody, invalid},
    query::{NoQuery, RequestQuery},
    schemas::Schemas,
};
use crate::{
    audit::{About, OK},
    engine::Engine,
    operators::{Operator, Role},
};

/// What a request gives a verb's handler.
pub struct Input<const N: usize, B = NoBody, Q = NoQuery> {
    /// The path's parameters, in order.
    pub path: [String; N],
    pub body: B,
    pub query: Q,
    pub headers: HeaderMap,
    pub audit: AuditNote,
    /// In a verb for anyone, it has no name and the least role.
    pub operator: Operator,
}

/// An answer that is already an HTTP response.
pub struct Raw(pub Response);

/// What a handler returns. Every type but [`Raw`] is sent as JSON.
pub trait Answer {
    fn into_answer(self) -> Response;
}

/// What the audit entry of a request will say. The path's parameters are in it, and the handler may add to that.
#[derive(Clone, Default)]
pub struct AuditNote(Arc<Mutex<Note>>);

#[derive(Default)]
struct Note {
    about: About,
    failure: Option<Code>,
    is_skipped: bool,
}

type Handler = dyn Fn(Engine, Request, AuditNote) -> BoxFuture<'static, Result<Response>> + Send + Sync;

pub struct Route {
    pub declaration: Declaration,
    pub describe_body: fn(&mut Schemas) -> Option<request_body::RequestBody>,
    pub describe_query: fn() -> Vec<Parameter>,
    pub handler: Box<Handler>,
}

/// The verbs of one feature.
#[derive(Default)]
#[must_use]
pub struct Verbs(pub(crate) Vec<Route>);

impl Verbs {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn add<const N: usize, A, B, Q, F>(
        mut self,
        verb: Verb<N, A, B, Q>,
        handler: impl Fn(Engine, Input<N, B, Q>) -> F + Copy + Send + Sync + 'static,
    ) -> Self
    where
        A: Answer,
        B: RequestBody,
        Q: RequestQuery,
        F: Future<Output = Result<A>> + Send + 'static,
    {
        let declaration = verb.declaration;
        let erased = move |engine: Engine, request: Request, audit: AuditNote| -> BoxFuture<'static, _> {
            Box::pin(async move {
                let (request, mut values) = path_values(request, &declaration, &audit).await?;
                let path = std::array::from_fn(|index| std::mem::take(&mut values[index]));
                let query = Q::parse(request.uri())?;
                let headers = request.headers().clone();
                let nobody = Operator { role: Role::Metrics, ..Operator::ROOT };
                let operator = request.extensions().get().cloned().unwrap_or(nobody);
                let body = B::read(request, &engine.limits()).await?;
                Ok(handler(engine, Input { path, body, query, headers, audit, operator })
                    .await?
                    .into_answer())
            })
        };
        self.0.push(Route {
            declaration,
            describe_body: B::describe,
            describe_query: Q::describe,
            handler: Box::new(erased),
        });
        self
    }

    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }
}

/// Returns the values of the path's parameters, and notes them for the audit trail.
async fn path_values(
    request: Request,
    verb: &Declaration,
    audit: &AuditNote,
) -> Result<(Request, Vec<String>)> {
    let (mut parts, body) = request.into_parts();
    let all =
        RawPathParams::from_request_parts(&mut parts, &()).await.map_err(|why| invalid(&why.body_text()))?;
    let mut values = Vec::new();
    for name in verb.parameters() {
        // An application may have nested the router below parameters of its own, which come first.
        let value = all.iter().filter(|(key, _)| *key == name).last().map_or("", |(_, value)| value);
        match name {
            "id" => audit.set_mod(value),
            "agent" => audit.set_agent(value),
            _ => audit.set_subject(Some(value.into())),
        }
        values.push(value.to_owned());
    }
    Ok((Request::from_parts(parts, body), values))
}

impl<T: Serialize> Answer for T {
    fn into_answer(self) -> Response {
        Json(self).into_response()
    }
}

impl Answer for Raw {
    fn into_answer(self) -> Response {
        self.0
    }
}

impl AuditNote {
    pub fn set_operator(&self, operator: &Operator) {
        self.0.lock().about.operator.clone_from(&operator.name);
    }

    pub fn set_mod(&self, id: &str) {
        self.0.lock().about.mod_id = Some(id.into());
    }

    pub fn set_agent(&self, id: &str) {
        self.0.lock().about.agent = Some(id.into());
    }

    pub fn set_subject(&self, subject: Option<String>) {
        self.0.lock().about.subject = subject;
    }

    /// For a request that is answered with success although a part of it has failed.
    pub fn fail(&self, code: Code) {
        self.0.lock().failure = Some(code);
    }

    /// For a request that has changed nothing, such as a dry run.
    pub fn skip(&self) {
        self.0.lock().is_skipped = true;
    }

    /// What the entry is about, and its outcome. `None` if there is to be no entry.
    pub(crate) fn conclude(&self, error: Option<Code>) -> Option<(About, &'static str)> {
        let Note { about, failure, is_skipped } = std::mem::take(&mut *self.0.lock());
        (!is_skipped).then(|| (about, error.or(failure).map_or(OK, |code| code.name_and_status().0)))
    }
}
