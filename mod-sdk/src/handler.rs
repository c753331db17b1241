//! Calling a plain async function with whatever parameters it asks for.

use std::{future::Future, panic::AssertUnwindSafe, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use modhost_protocol::Body;
use schemars::Schema;

use crate::{Call, Host, Result};

/// An async function that returns [`Result`] and takes up to eight of these, in any order:
///
/// | Parameter | Is | In |
/// |---|---|---|
/// | any `T: Deserialize + JsonSchema` | The input: a JSON body, a tool's arguments, a point's input, or a payload | Routes, tools, points, jobs, events |
/// | [`Path<T>`](crate::Path), [`Query<T>`](crate::Query) | Parts of the URL | Routes |
/// | [`Body`](crate::Body) | The body, byte for byte | Routes |
/// | [`Call`] | The caller, headers, progress and cancellation | Routes, tools, points, jobs, events, hooks |
/// | [`Tx`](crate::Tx) | The storage, with the whole call as one transaction | Routes, tools, jobs, events |
/// | [`ToolUse`](crate::ToolUse) | An agent's tool call | Hooks |
/// | [`Host`] | Settings, secrets, services, the data folder and background tasks | All |
/// | [`State<S>`](crate::State) | What [`Mod::with_state`](crate::Mod::with_state) made | All |
///
/// It returns any `Serialize` type, which is sent as JSON; a route may also return a
/// [`Response`](crate::Response). Input that does not fit its type gets a 400 that names the field, and a
/// panic fails only its own call. A parameter in the wrong kind of handler fails activation, and says so.
#[diagnostic::on_unimplemented(
    message = "this function cannot be a handler",
    label = "not a handler",
    note = "a handler is an `async fn` that returns `mod_sdk::Result<T>`",
    note = "each parameter is `Host`, `Call`, `Tx`, `State<S>`, `Path<T>`, `Query<T>`, `Body`, `ToolUse`, or the input",
    note = "the input, and the `T` of `Path` and `Query`, need `#[derive(Deserialize, JsonSchema)]`",
    note = "`State<S>` must name the type that `Mod::with_state` makes, and nothing that is not `Send` may be held across an `.await`"
)]
pub trait Handler<S, Parameters>: Send + Sync + 'static {
    /// The `T` of the function's `Result<T>`.
    type Output: Send + 'static;

    #[doc(hidden)]
    fn describe(needs: &mut Needs);

    #[doc(hidden)]
    fn start(&self, sources: &mut Sources<S>) -> Result<impl Future<Output = Result<Self::Output>> + Send>;
}

/// A type that a [`Handler`] can take. It cannot be implemented outside this crate.
pub trait Argument<S>: Sized {
    #[doc(hidden)]
    fn describe(_: &mut Needs) {}

    #[doc(hidden)]
    fn extract(sources: &mut Sources<S>) -> Result<Self>;
}

/// What a handler's parameters ask for. Its name is not exported, which seals both traits.
#[derive(Default)]
pub struct Needs {
    pub(crate) inputs: Vec<fn() -> Schema>,
    pub(crate) path: Option<fn() -> Schema>,
    pub(crate) query: Option<fn() -> Schema>,
    pub(crate) raw_body: bool,
    pub(crate) call: bool,
    pub(crate) tool_use: bool,
    pub(crate) transaction: bool,
}

impl Needs {
    pub(crate) fn of<S, P, H: Handler<S, P>>(_: &H) -> Self {
        let mut needs = Self::default();
        H::describe(&mut needs);
        needs
    }

    pub(crate) fn http(&self) -> bool {
        self.path.is_some() || self.query.is_some() || self.raw_body
    }
}

/// What a handler's parameters are taken from.
pub struct Sources<S> {
    pub(crate) host: Host,
    pub(crate) state: Arc<S>,
    pub(crate) call: Option<Call>,
    pub(crate) body: Body,
}

/// A handler with its types erased.
pub(crate) type Erased<S, T> = Box<dyn Fn(Sources<S>) -> BoxFuture<'static, Result<T>> + Send + Sync>;

pub(crate) fn erase<S: Send + Sync + 'static, P, H: Handler<S, P>, T: 'static>(
    handler: H,
    finish: fn(H::Output) -> Result<T>,
) -> Erased<S, T> {
    let handler = Arc::new(handler);
    Box::new(move |mut sources| {
        let handler = Arc::clone(&handler);
        without_panics(async move { finish(handler.start(&mut sources)?.await?) }).boxed()
    })
}

/// The panic hook has already printed the place and the backtrace.
pub(crate) async fn without_panics<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| {
        let message =
            panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
        Err(format!("it panicked: {}", message.unwrap_or("no message")).into())
    })
}

macro_rules! handlers {
    () => { handlers!(@one); };
    ($first:ident $($rest:ident)*) => { handlers!(@one $first $($rest)*); handlers!($($rest)*); };
    (@one $($parameter:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<S, Function, Running, T, $($parameter: Argument<S>),*> Handler<S, ($($parameter,)*)> for Function
        where
            Function: Fn($($parameter),*) -> Running + Send + Sync + 'static,
            Running: Future<Output = Result<T>> + Send,
            T: Send + 'static,
        {
            type Output = T;

            fn describe(_needs: &mut Needs) {
                $($parameter::describe(_needs);)*
            }

            fn start(&self, _sources: &mut Sources<S>) -> Result<impl Future<Output = Result<T>> + Send> {
                Ok(self($($parameter::extract(_sources)?),*))
            }
        }
    };
}

handlers!(A B C D E F G H);
