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
/// | any `T: Deserialize + JsonSchema` | The input: a JSON body, a tool's arguments, a point's input, a payload, or a message | Routes, sockets, tools, points, jobs, events |
/// | [`Path<T>`](crate::Path), [`Query<T>`](crate::Query) | Parts of the URL | Routes, sockets |
/// | [`Body`](crate::Body) | The body, byte for byte | Routes |
/// | [`Upload`](crate::Upload), [`Multipart`](crate::Multipart) | The body, a part at a time | Routes |
/// | [`Client`](crate::Client), [`Message`](crate::Message) | A WebSocket's client, and what it has sent | Sockets |
/// | [`Call`] | The caller, headers, progress and cancellation | Routes, sockets, tools, points, jobs, events, hooks |
/// | [`Tx`](crate::Tx) | The storage, with the whole call as one transaction | Routes, sockets, tools, jobs, events |
/// | [`ToolUse`](crate::ToolUse) | An agent's tool call | Hooks |
/// | [`Host`] | Settings, secrets, services, the data folder and background tasks | All |
/// | [`State<S>`](crate::State) | What [`Mod::with_state`](crate::Mod::with_state) made | All |
///
/// It returns any `Serialize` type, which is sent as JSON; a route may also return a
/// [`Response`](crate::Response). Input that does not fit its type gets a 400 that names the field, and a
/// panic fails only its own call. A parameter in the wrong kind of handler fails activation, and says so.
pub trait Handler<S, Parameters>: Send + Sync + 'static {
    /// The `T` of the function's `Result<T>`.
    type Output: Send + 'static;

    #[doc(hidden)]
    fn describe(needs: &mut Needs);

    #[doc(hidden)]
    fn start(
        &self,
        sources: &mut Sources<S>,
    ) -> Result<impl Future<Output = Result<Self::Output>> + Send + use<Self, S, Parameters>>;
}

/// A type that a [`Handler`] can take. It cannot be implemented outside this crate.
#[diagnostic::on_unimplemented(
    message = "a handler cannot take a parameter of type `{Self}`",
    label = "this handler takes one",
    note = "an input, and the `T` of `Path<T>` and `Query<T>`, needs `#[derive(Deserialize, JsonSchema)]` and no references",
    note = "`State<T>` must name the type that `Mod::with_state` makes, which here is `{S}`",
    note = "the other parameters are `Host`, `Call`, `Tx`, `Body`, `Upload`, `Multipart`, `Client`, `Message` and `ToolUse`"
)]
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
    pub(crate) upload: bool,
    pub(crate) socket: bool,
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

    /// Whether it takes something that only a route or a socket has.
    pub(crate) fn http(&self) -> bool {
        self.path.is_some() || self.query.is_some() || self.raw_body || self.upload || self.socket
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
        let answer = async move {
            let running = handler.start(&mut sources)?;
            // A large body would otherwise be held twice, as it came and as the input.
            drop(sources);
            finish(running.await?)
        };
        without_panics(answer).boxed()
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

// Each rule for a handler is a bound of its own, and `Handler` has one implementation. So the compiler names the rule
// that a function breaks, where several implementations would leave it to say only that none applies.
impl<S, P: Arguments<S>, F: Function<P> + Send + Sync + 'static, T: Send + 'static> Handler<S, P> for F
where
    F::Running: Future<Output = Result<T>> + Send,
{
    type Output = T;

    fn describe(needs: &mut Needs) {
        P::describe(needs);
    }

    fn start(
        &self,
        sources: &mut Sources<S>,
    ) -> Result<impl Future<Output = Result<T>> + Send + use<S, P, F, T>> {
        Ok(self.call(P::extract(sources)?))
    }
}

#[diagnostic::on_unimplemented(
    message = "a handler must be a function with at most eight parameters",
    label = "not such a function",
    note = "a closure needs a type for each parameter, and may not move or change what it has captured"
)]
pub trait Function<P> {
    type Running;

    fn call(&self, parameters: P) -> Self::Running;
}

pub trait Arguments<S>: Sized {
    fn describe(needs: &mut Needs);

    fn extract(sources: &mut Sources<S>) -> Result<Self>;
}

macro_rules! functions {
    () => { functions!(@one); };
    ($first:ident $($rest:ident)*) => { functions!(@one $first $($rest)*); functions!($($rest)*); };
    (@one $($parameter:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<Func: Fn($($parameter),*) -> R, R, $($parameter),*> Function<($($parameter,)*)> for Func {
            type Running = R;

            #[allow(non_snake_case)]
            fn call(&self, ($($parameter,)*): ($($parameter,)*)) -> R {
                self($($parameter),*)
            }
        }

        impl<S, $($parameter: Argument<S>),*> Arguments<S> for ($($parameter,)*) {
            fn describe(_needs: &mut Needs) {
                $($parameter::describe(_needs);)*
            }

            fn extract(_sources: &mut Sources<S>) -> Result<Self> {
                Ok(($($parameter::extract(_sources)?,)*))
            }
        }
    };
}

functions!(A B C D E F G H);
