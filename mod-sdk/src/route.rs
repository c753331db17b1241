use std::time::Duration;

use modhost_protocol::{registrations, routes::parameter_names};
use schemars::JsonSchema;
use serde_json::Value;

use crate::{
    Access, Handler, IntoResponse, Response,
    arguments::output_schema,
    handler::{Erased, Needs, erase},
};

/// A route with options, for [`Mod::register`](crate::Mod::register).
///
/// A path parameter is `{name}`, and `{*rest}` takes the remainder. The host serves the route under
/// `/api/mods/<id>`, to the operator alone unless [`access`](Self::access) says otherwise.
///
/// ```
/// # use mod_sdk::{testing::TestHost, *};
/// use std::time::Duration;
/// use mod_sdk::{Access, Body, Mod, Result, Route};
///
/// async fn hook(body: Body) -> Result<usize> {
///     Ok(body.bytes().await?.len())
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let route = Route::post("/hook", hook).access(Access::Public).timeout(Duration::from_secs(5));
/// let host = TestHost::start(Mod::new().register(route)).await?;
/// assert_eq!(host.post("/hook", "ping").caller(CallerKind::Anonymous).await?.json::<usize>()?, 6);
/// # Ok(()) }
/// ```
#[must_use]
pub struct Route<S = ()> {
    pub(crate) wire: registrations::Route,
    pub(crate) handler: Erased<S, Response>,
    needs: Needs,
}

macro_rules! constructors {
    ($($name:ident $method:literal)*) => {$(
        #[doc = concat!("A `", $method, "` route.")]
        pub fn $name<P>(path: &str, handler: impl Handler<S, P, Output: IntoResponse>) -> Self {
            Self::new($method, path, handler)
        }
    )*};
}

impl<S: Send + Sync + 'static> Route<S> {
    /// A route for any of `GET`, `HEAD`, `POST`, `PUT`, `PATCH`, `DELETE` and `OPTIONS`, or `*` for any method.
    pub fn new<P>(method: &str, path: &str, handler: impl Handler<S, P, Output: IntoResponse>) -> Self {
        let needs = Needs::of(&handler);
        let wire = registrations::Route {
            method: method.to_ascii_uppercase(),
            path: path.into(),
            // A transactional call may run again, so it needs its body whole.
            raw_body: needs.raw_body || (needs.upload && needs.transaction),
            stream_body: needs.upload && !needs.transaction,
            transactional: needs.transaction,
            path_schema: needs.path.map(|schema| schema().into()),
            query_schema: needs.query.map(|schema| schema().into()),
            body_schema: needs.inputs.first().map(|schema| schema().into()),
            ..registrations::Route::default()
        };
        Self { wire, handler: erase(handler, IntoResponse::into_response), needs }
    }

    constructors!(get "GET" post "POST" put "PUT" patch "PATCH" delete "DELETE");

    /// Says who may call it.
    pub fn access(mut self, access: Access) -> Self {
        self.wire.access = access;
        self
    }

    /// Says whether a call may be delivered again after a crash. By default only `GET` and `HEAD` may.
    pub fn idempotent(mut self, idempotent: bool) -> Self {
        self.wire.idempotent = Some(idempotent);
        self
    }

    /// Gives it a deadline of its own, in place of the manifest's `timeouts.callMs`.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.wire.timeout_ms = Some(timeout.as_millis().try_into().unwrap_or(u64::MAX));
        self
    }

    /// Gives its body a limit of its own, in place of the host's `limits.body_bytes`.
    pub fn max_body_bytes(mut self, bytes: u64) -> Self {
        self.wire.max_body_bytes = Some(bytes);
        self
    }

    /// Says what it does, in the mod's OpenAPI document. Its parameters and its body are described from their types.
    pub fn summary(mut self, summary: impl Into<String>) -> Self {
        self.wire.summary = Some(summary.into());
        self
    }

    /// Publishes the schema of `T` as that of its answer, in the mod's OpenAPI document.
    pub fn returns<T: JsonSchema>(mut self) -> Self {
        self.wire.response_schema = Some(output_schema::<T>().into());
        self
    }

    /// Describes a mistake in this registration that would make every call fail, if there is one.
    pub(crate) fn mistake(&self) -> Option<String> {
        let registrations::Route { method, path, .. } = &self.wire;
        let mistake = if self.needs.inputs.len() > 1 {
            "its handler has two input parameters; wrap those from the URL in `Path<T>` or `Query<T>`".into()
        } else if self.needs.upload && (self.needs.raw_body || !self.needs.inputs.is_empty()) {
            "its handler takes the body twice; keep `Upload` or `Multipart` alone".into()
        } else if self.needs.socket {
            "its handler takes `Client` or `Message`, which only sockets have".into()
        } else if self.needs.tool_use {
            "its handler takes `ToolUse`, which only hooks have".into()
        } else if !self.needs.inputs.is_empty() && matches!(method.as_str(), "GET" | "HEAD") {
            "its handler takes a JSON body, which this method does not have; take `Path<T>` or `Query<T>`"
                .into()
        } else {
            path_mistake(path, self.wire.path_schema.as_ref()?)?
        };
        Some(format!("{method} {path}: {mistake}"))
    }
}

pub(crate) fn path_mistake(path: &str, schema: &Value) -> Option<String> {
    let names: Vec<_> = parameter_names(path).collect();
    if let Some(fields) = schema["required"].as_array() {
        let missing = fields.iter().filter_map(Value::as_str).find(|field| !names.contains(field))?;
        return Some(format!(
            "its handler's `Path` has a field `{missing}`; add `{{{missing}}}` to the path"
        ));
    }
    let taken = match schema["type"].as_str()? {
        "array" => schema["prefixItems"].as_array()?.len(),
        "object" => return None,
        _ => 1,
    };
    (taken != names.len())
        .then(|| format!("the path has {} parameters, and its handler's `Path` takes {taken}", names.len()))
}
