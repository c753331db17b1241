//! The types that a handler can take.

mod path;

use std::{ops::Deref, sync::Arc};

use bytes::Bytes;
use modhost_protocol::{Body as WireBody, RawJson, routes::parameter_names};
use schemars::{JsonSchema, Schema, generate::SchemaSettings};
use serde::de::DeserializeOwned;

use crate::{
    Argument, Call, Error, Host, Result, ToolUse,
    handler::{Needs, Sources},
};

/// The value that [`Mod::with_state`](crate::Mod::with_state) made, shared by every handler of this instance.
///
/// [`Mod`](crate::Mod) has an example.
#[derive(Debug)]
pub struct State<S>(Arc<S>);

/// The route's path parameters, percent-decoded: one value, a tuple in their order, or a struct by their names.
///
/// ```
/// # use mod_sdk::{testing::TestHost, *};
/// use mod_sdk::{Mod, Path, Result};
///
/// async fn line(Path((file, number)): Path<(String, u32)>) -> Result<String> {
///     Ok(format!("line {number} of {file}"))
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let host = TestHost::start(Mod::new().get("/files/{file}/lines/{number}", line)).await?;
/// assert_eq!(host.get("/files/a.txt/lines/7").await?.json::<String>()?, "line 7 of a.txt");
/// assert_eq!(host.get("/files/a.txt/lines/seven").await?.status(), 400);
/// # Ok(()) }
/// ```
///
/// A decoded value can hold `/` or be `..`: check it before using it as a file name.
#[derive(Clone, Copy, Debug)]
pub struct Path<T>(pub T);

/// The query string as a struct. A repeated key fills a `Vec`.
///
/// ```
/// # use mod_sdk::{testing::TestHost, *};
/// use mod_sdk::{Query, Result};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Filter {
///     limit: Option<usize>,
///     #[serde(default)]
///     tag: Vec<String>,
/// }
///
/// async fn list(Query(filter): Query<Filter>) -> Result<Vec<String>> {
///     Ok(filter.tag.into_iter().take(filter.limit.unwrap_or(10)).collect())
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let host = TestHost::start(Mod::new().get("/tags", list)).await?;
/// assert_eq!(host.get("/tags?tag=a&tag=b&limit=1").await?.json::<Vec<String>>()?, ["a"]);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Query<T>(pub T);

/// The request's body, byte for byte, whatever its content type: for signed webhooks and small files.
/// [`Upload`](crate::Upload) takes a large one.
///
/// ```
/// # use mod_sdk::{testing::TestHost, *};
/// use mod_sdk::{Body, Result};
///
/// async fn size(body: Body) -> Result<usize> {
///     Ok(body.bytes().await?.len())
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let host = TestHost::start(Mod::new().put("/size", size)).await?;
/// assert_eq!(host.request("PUT", "/size").body("image/png", vec![0; 3]).await?.json::<usize>()?, 3);
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Body(Bytes);

impl Body {
    /// The whole body.
    pub async fn bytes(self) -> Result<Bytes> {
        Ok(self.0)
    }

    /// The whole body as text, or a 400 if it is not UTF-8.
    pub async fn text(self) -> Result<String> {
        String::from_utf8(self.0.into())
            .map_err(|why| Error::bad_request(format!("the body is not UTF-8: {why}")))
    }
}

impl<S> State<S> {
    /// Wraps a value, to call a handler directly in a test.
    pub fn new(state: S) -> Self {
        Self(Arc::new(state))
    }
}

impl<S> Clone for State<S> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<S> Deref for State<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.0
    }
}

impl<S> Argument<S> for State<S> {
    fn extract(sources: &mut Sources<S>) -> Result<Self> {
        Ok(Self(Arc::clone(&sources.state)))
    }
}

impl<S> Argument<S> for Host {
    fn extract(sources: &mut Sources<S>) -> Result<Self> {
        Ok(sources.host.clone())
    }
}

impl<S> Argument<S> for Call {
    fn describe(needs: &mut Needs) {
        needs.call = true;
    }

    fn extract(sources: &mut Sources<S>) -> Result<Self> {
        call(sources).cloned()
    }
}

impl<S> Argument<S> for ToolUse {
    fn describe(needs: &mut Needs) {
        needs.tool_use = true;
    }

    fn extract(sources: &mut Sources<S>) -> Result<Self> {
        Ok(call(sources)?.tool_use().ok_or("this handler is no hook")?.clone())
    }
}

impl<S, T: DeserializeOwned + JsonSchema> Argument<S> for Path<T> {
    fn describe(needs: &mut Needs) {
        needs.path = Some(schema_of::<T>);
    }

    fn extract(sources: &mut Sources<S>) -> Result<Self> {
        let http = call(sources)?.http();
        let params =
            parameter_names(&http.route).filter_map(|name| Some((name, http.params.get(name)?.as_str())));
        path::parse(params.collect())
            .map(Self)
            .map_err(|why| Error::bad_request(format!("in the path: {why}")))
    }
}

impl<S, T: DeserializeOwned + JsonSchema> Argument<S> for Query<T> {
    fn describe(needs: &mut Needs) {
        needs.query = Some(schema_of::<T>);
    }

    fn extract(sources: &mut Sources<S>) -> Result<Self> {
        let query = serde_html_form::Deserializer::from_bytes(call(sources)?.query().as_bytes());
        serde_path_to_error::deserialize(query)
            .map(Self)
            .map_err(|why| Error::bad_request(format!("in the query: {why}")))
    }
}

impl<S> Argument<S> for Body {
    fn describe(needs: &mut Needs) {
        needs.raw_body = true;
    }

    fn extract(sources: &mut Sources<S>) -> Result<Self> {
        Ok(Self(sources.body.clone().into_bytes()))
    }
}

/// The input. A body is read as JSON whatever its content type, because `curl -d` does not set one that says so.
#[diagnostic::do_not_recommend]
impl<S, T: DeserializeOwned + JsonSchema> Argument<S> for T {
    fn describe(needs: &mut Needs) {
        needs.inputs.push(schema_of::<T>);
    }

    fn extract(sources: &mut Sources<S>) -> Result<Self> {
        let unfit = |why| Error::bad_request(format!("in the input: {why}"));
        if let WireBody::Json(json) = &sources.body {
            return json.parse().map_err(unfit);
        }
        let bytes = sources.body.clone().into_bytes();
        if bytes.is_empty() {
            let absent = serde_json::from_str("null").or_else(|_| serde_json::from_str("{}"));
            return absent.map_err(|_| {
                let is_payload = sources.call.as_ref().is_some_and(|call| call.delivery().is_some());
                Error::bad_request(if is_payload {
                    "this handler needs a payload"
                } else {
                    "this route needs a JSON body"
                })
            });
        }
        let is_checked = sources.call.as_ref().is_some_and(|call| call.http().has_checked_body);
        if let Some(input) = RawJson::parse_slice(&bytes, is_checked) {
            return Ok(input);
        }
        let json = RawJson::from_slice(&bytes)
            .map_err(|why| Error::bad_request(format!("the body is not JSON: {why}")))?;
        json.parse().map_err(unfit)
    }
}

pub(crate) fn call<S>(sources: &Sources<S>) -> Result<&Call> {
    Ok(sources.call.as_ref().ok_or("this handler serves no call")?)
}

fn schema_of<T: JsonSchema>() -> Schema {
    schema_under::<T>(SchemaSettings::draft2020_12())
}

pub(crate) fn output_schema<T: JsonSchema>() -> Schema {
    schema_under::<T>(SchemaSettings::draft2020_12().for_serialize())
}

/// Self-contained and without `$schema`, because some agents' clients refuse references or a named draft.
fn schema_under<T: JsonSchema>(mut settings: SchemaSettings) -> Schema {
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    settings.into_generator().into_root_schema_for::<T>()
}
