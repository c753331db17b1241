//! The verbs of the operator API. A verb is declared once, as a constant. Its route, its entry in the OpenAPI document,
//! its audit entry and the command line's request all follow from that.
//!
//! ```text
//! pub const PAUSE_JOB: Verb<2, ScheduledJob> = Verb::post("pause_job", "mods/{id}/jobs/{job}/pause")
//!     .summary("Keep a job from beginning new runs.")
//!     .answers("The job")
//!     .audit("jobs.pause");
//!
//! Verbs::new().add(PAUSE_JOB, async |engine, Input { path: [id, job], .. }| pause(&engine, &id, &job).await)
//! ```

mod body;
mod query;
mod route;
mod schemas;

use std::marker::PhantomData;

use utoipa::ToSchema;

pub use self::{
    body::{AnyJson, Archive, JsonOrText, Markdown, NoBody, RequestBody, Streamed, object_or_empty},
    query::{NoQuery, Paged, RequestQuery},
    route::{Answer, AuditNote, Input, Raw, Route, Verbs},
    schemas::{AnyObject, AnyPage, SchemaFn, Schemas, schema_of},
};
use crate::operators::Role;

/// A verb with `N` parameters in its path, the answer `A`, the body `B` and the query `Q`.
pub struct Verb<const N: usize, A, B = NoBody, Q = NoQuery> {
    pub declaration: Declaration,
    types: PhantomData<fn(B, Q) -> A>,
}

#[derive(Clone, Copy)]
pub struct Declaration {
    /// The OpenAPI document's `operationId`.
    pub name: &'static str,
    pub method: HttpMethod,
    /// Below `/api/v1/`.
    pub path: &'static str,
    pub summary: &'static str,
    pub description: Option<&'static str>,
    /// `None` if the verb checks a credential of its own.
    pub least_role: Option<Role>,
    pub audit: Option<Audited>,
    pub answer_description: &'static str,
    /// The schema of an answer in JSON.
    pub answer: Option<SchemaFn>,
    /// The media type of an answer that is streamed, and the schema of each of its parts.
    pub stream: Option<(&'static str, Option<SchemaFn>)>,
}

#[derive(Clone, Copy)]
pub enum HttpMethod {
    Get,
    Post,
    Put,
    Delete,
}

/// How a verb is recorded, with its name in the audit trail.
#[derive(Clone, Copy)]
pub enum Audited {
    /// It runs to its end even if its client leaves, and is answered once its entry is stored.
    Change(&'static str),
    /// An application's traffic. It is kept with the tool calls, so that it never pushes changes out of the trail.
    Traffic(&'static str),
}

impl From<HttpMethod> for http::Method {
    fn from(method: HttpMethod) -> Self {
        match method {
            HttpMethod::Get => Self::GET,
            HttpMethod::Post => Self::POST,
            HttpMethod::Put => Self::PUT,
            HttpMethod::Delete => Self::DELETE,
        }
    }
}

impl Declaration {
    /// The names of the path's parameters, in order.
    pub fn parameters(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'))
    }
}

impl<const N: usize, A, B, Q> Verb<N, A, B, Q> {
    pub const fn get(name: &'static str, path: &'static str) -> Self {
        Self::new(name, HttpMethod::Get, path)
    }

    pub const fn post(name: &'static str, path: &'static str) -> Self {
        Self::new(name, HttpMethod::Post, path)
    }

    pub const fn put(name: &'static str, path: &'static str) -> Self {
        Self::new(name, HttpMethod::Put, path)
    }

    pub const fn delete(name: &'static str, path: &'static str) -> Self {
        Self::new(name, HttpMethod::Delete, path)
    }

    pub const fn summary(mut self, summary: &'static str) -> Self {
        self.declaration.summary = summary;
        self
    }

    pub const fn description(mut self, description: &'static str) -> Self {
        self.declaration.description = Some(description);
        self
    }

    pub const fn answers(self, description: &'static str) -> Self
    where
        A: ToSchema,
    {
        self.answers_as::<A>(description)
    }

    /// For an answer whose own type has no schema.
    pub const fn answers_as<S: ToSchema>(mut self, description: &'static str) -> Self {
        self.declaration.answer_description = description;
        self.declaration.answer = Some(schema_of::<S>);
        self
    }

    /// It answers with server-sent events, each of which holds an `S`.
    pub const fn streams_events<S: ToSchema>(mut self, description: &'static str) -> Self {
        self.declaration.answer_description = description;
        self.declaration.stream = Some(("text/event-stream", Some(schema_of::<S>)));
        self
    }

    pub const fn streams_bytes(mut self, media_type: &'static str, description: &'static str) -> Self {
        self.declaration.answer_description = description;
        self.declaration.stream = Some((media_type, None));
        self
    }

    /// Without this, the verb is for admins. It must change nothing, and show nothing that mods keep for people.
    pub const fn for_viewers(mut self) -> Self {
        self.declaration.least_role = Some(Role::Viewer);
        self
    }

    /// For a verb that checks a credential of its own.
    pub const fn for_anyone(mut self) -> Self {
        self.declaration.least_role = None;
        self
    }

    pub const fn audit(mut self, action: &'static str) -> Self {
        self.declaration.audit = Some(Audited::Change(action));
        self
    }

    pub const fn audit_as_traffic(mut self, action: &'static str) -> Self {
        self.declaration.audit = Some(Audited::Traffic(action));
        self
    }

    /// Its name in the audit trail, or else its own name.
    pub const fn action(&self) -> &'static str {
        match self.declaration.audit {
            Some(Audited::Change(action) | Audited::Traffic(action)) => action,
            None => self.declaration.name,
        }
    }

    const fn new(name: &'static str, method: HttpMethod, path: &'static str) -> Self {
        assert!(count_parameters(path.as_bytes()) == N, "`N` must be the number of parameters in the path");
        let declaration = Declaration {
            name,
            method,
            path,
            summary: "",
            description: None,
            least_role: Some(Role::Admin),
            audit: None,
            answer_description: "",
            answer: None,
            stream: None,
        };
        Self { declaration, types: PhantomData }
    }
}

const fn count_parameters(path: &[u8]) -> usize {
    match path {
        [] => 0,
        [first, rest @ ..] => (*first == b'{') as usize + count_parameters(rest),
    }
}
