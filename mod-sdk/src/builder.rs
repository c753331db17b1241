use std::future::Future;

use futures_util::{FutureExt, future::BoxFuture};
use modhost_protocol::{
    listeners::Hooks,
    points::{Kind as PointKind, Point},
    registrations::{Registrations, UiEntry},
};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Handler, Hook, Host, HttpService, IntoMessage, IntoResponse, Listener, Nest, Result, Route, Slot, Socket,
    Tool, Verdict,
    handler::{Erased, Needs, erase},
    hook::Moment,
    listener::Source,
    point::PointHandler,
    server,
};

/// A mod: name its routes, sockets, tools, points, jobs, events, hooks, UI, background tasks and cleanup, then [`run`](Self::run) it.
///
/// ```
/// # use mod_sdk::{testing::TestHost, *};
/// use std::sync::atomic::{AtomicU64, Ordering};
/// use mod_sdk::{Host, Mod, Result, State};
///
/// async fn start(host: Host) -> Result<AtomicU64> {
///     Ok(AtomicU64::new(host.settings().get::<Option<u64>>("visits").await?.unwrap_or(0)))
/// }
///
/// async fn visit(visits: State<AtomicU64>) -> Result<u64> {
///     Ok(visits.fetch_add(1, Ordering::Relaxed) + 1)
/// }
///
/// async fn save(host: Host, visits: State<AtomicU64>) -> Result<()> {
///     host.settings().set("visits", &visits.load(Ordering::Relaxed)).await
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let app = Mod::with_state(start).post("/visit", visit).on_deactivate(save);
///
/// // In `main`, this is `app.run()`.
/// let host = TestHost::start(app).await?;
/// host.post("/visit", ()).await?;
/// host.deactivate().await?;
/// assert_eq!(host.setting::<u64>("visits")?, 1);
/// # Ok(()) }
/// ```
#[must_use = "a mod does nothing until `run` is called"]
pub struct Mod<S = ()> {
    pub(crate) start: Start<S>,
    pub(crate) parts: Parts<S>,
}

pub(crate) type Start<S> = Box<dyn FnOnce(Host) -> BoxFuture<'static, Result<S>> + Send>;

pub(crate) struct Parts<S> {
    pub routes: Vec<Route<S>>,
    pub sockets: Vec<Socket<S>>,
    pub tools: Vec<Tool<S>>,
    pub listeners: Vec<Listener<S>>,
    pub points: Vec<PointHandler<S>>,
    hooks: Vec<Hook<S>>,
    pub tasks: Vec<Erased<S, ()>>,
    pub cleanups: Vec<Erased<S, ()>>,
    ui: Vec<UiEntry>,
    mistakes: Vec<String>,
}

impl Mod {
    /// A mod with no shared state.
    pub fn new() -> Self {
        Self::with_state(|_| async { Ok(()) })
    }
}

impl Default for Mod {
    fn default() -> Self {
        Self::new()
    }
}

macro_rules! route_shortcuts {
    ($($name:ident $method:literal)*) => {$(
        #[doc = concat!("Adds a `", $method, "` route for the operator. [`Route`] has the options.")]
        pub fn $name<P>(self, path: &str, handler: impl Handler<S, P, Output: IntoResponse>) -> Self {
            self.register(Route::$name(path, handler))
        }
    )*};
}

impl<S: Send + Sync + 'static> Mod<S> {
    /// A mod whose handlers share what `start` returns, as [`State<S>`](crate::State).
    ///
    /// `start` runs at activation, before any call. If it fails, the operator sees its error, and an upgrade
    /// leaves the old release serving.
    pub fn with_state<F>(start: impl FnOnce(Host) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<S>> + Send + 'static,
    {
        let parts = Parts {
            routes: vec![],
            sockets: vec![],
            tools: vec![],
            listeners: vec![],
            points: vec![],
            hooks: vec![],
            tasks: vec![],
            cleanups: vec![],
            ui: vec![],
            mistakes: vec![],
        };
        Self { start: Box::new(|host| start(host).boxed()), parts }
    }

    route_shortcuts!(get "GET" post "POST" put "PUT" patch "PATCH" delete "DELETE");

    /// Takes WebSockets from the operator, and gives `handler` each message. [`Socket`] has the options.
    pub fn socket<P>(self, path: &str, handler: impl Handler<S, P, Output: IntoMessage>) -> Self {
        self.register(Socket::new(path, handler))
    }

    /// Serves a `tower` service, such as an `axum` router with its middleware, to the operator. [`Nest`] has the options.
    ///
    /// It gets every request at `prefix` and below that no other route takes, without the prefix. Bodies stream both
    /// ways. A request's extensions hold the [`Caller`](crate::Caller), the [`Call`](crate::Call) and the [`Host`].
    pub fn nest(self, prefix: &str, service: impl HttpService) -> Self {
        self.register(Nest::new(prefix, service))
    }

    /// Adds a tool for agents. [`Tool`] has the options.
    pub fn tool<P>(self, name: &str, handler: impl Handler<S, P, Output: Serialize>) -> Self {
        self.register(Tool::new(name, handler))
    }

    /// Answers one of the application's extension points, which the manifest's `extends` must also name.
    ///
    /// The handler returns an output, `None` to pass, or [`Error::reject`](crate::Error::reject). It may be called
    /// again after a crash, so it should change nothing.
    ///
    /// ```
    /// # use mod_sdk::{testing::TestHost, *};
    /// use mod_sdk::{Call, Chain, Error, Mod, Result, User};
    ///
    /// // The application shares this in a crate of its own.
    /// const BEFORE_SAVE: Chain<String> = Chain::new("title.before_save");
    ///
    /// async fn check(call: Call, title: String) -> Result<String> {
    ///     if call.caller().claim("role").is_some_and(|role| role == "guest") {
    ///         return Err(Error::reject("guests cannot save"));
    ///     }
    ///     Ok(title.trim().into())
    /// }
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// let host = TestHost::start(Mod::new().extend(BEFORE_SAVE, check)).await?;
    /// assert_eq!(host.run(&BEFORE_SAVE, " Tea ".into()).await?.json::<String>()?, "Tea");
    /// let guest = User::new("u1").claim("role", "guest");
    /// assert_eq!(host.run(&BEFORE_SAVE, "Tea".into()).caller(guest).await?.error(), Some("guests cannot save"));
    /// # Ok(()) }
    /// ```
    pub fn extend<K: PointKind, I, O, P>(
        mut self,
        point: Point<K, I, O>,
        handler: impl Handler<S, P, Output: Into<Option<O>>>,
    ) -> Self
    where
        O: Serialize + DeserializeOwned + JsonSchema,
    {
        self.parts.points.push(PointHandler::new(point, handler));
        self
    }

    /// Adds a handler for the [jobs](crate::services::Scheduler) that name it. [`Listener`] has the options.
    pub fn job<P>(self, name: &str, handler: impl Handler<S, P, Output: Serialize>) -> Self {
        self.register(Listener::job(name, handler))
    }

    /// Subscribes to the embedding application's events of this name. [`Listener`] has the options.
    pub fn on_event<P>(self, name: &str, handler: impl Handler<S, P, Output: Serialize>) -> Self {
        self.register(Listener::event(name, handler))
    }

    /// Has `handler` judge each agent's tool call before it is made. [`Hook`] has the options.
    pub fn before_tool<P>(self, handler: impl Handler<S, P, Output = Verdict>) -> Self {
        self.register(Hook::before_tool(handler))
    }

    /// Tells `handler` how each agent's tool call ended. [`Hook`] has the options.
    pub fn after_tool<P>(self, handler: impl Handler<S, P, Output: Into<Verdict>>) -> Self {
        self.register(Hook::after_tool(handler))
    }

    /// Adds a [`Route`], a [`Nest`], a [`Socket`], a [`Tool`], a [`Listener`], a [`Hook`] or a [`Ui`].
    pub fn register(mut self, registration: impl Into<Registration<S>>) -> Self {
        match registration.into().0 {
            Kind::Routes(routes) => self.parts.routes.extend(routes),
            Kind::Socket(socket) => self.parts.sockets.push(socket),
            Kind::Tool(tool) => self.parts.tools.push(tool),
            Kind::Listener(listener) => self.parts.listeners.push(listener),
            Kind::Hook(hook) if self.parts.hook(hook.moment).is_some() => {
                self.parts
                    .mistakes
                    .push(format!("{}: a mod has one such hook; call the others from it", hook.name()));
            }
            Kind::Hook(hook) => self.parts.hooks.push(hook),
            Kind::Ui(ui) => self.parts.ui.push(ui),
        }
        self
    }

    /// Runs `handler` in the background from activation on, like [`Host::spawn`]. It can take `Host` and `State`.
    pub fn task<P>(mut self, handler: impl Handler<S, P, Output = ()>) -> Self {
        let task = self.parts.outside_calls("task", handler);
        self.parts.tasks.push(task);
        self
    }

    /// Runs `handler` when the host stops this instance, after its calls and background tasks have ended, and
    /// within `timeouts.stopMs`. It can take `Host` and `State`. The last one added runs first. A crash skips them.
    pub fn on_deactivate<P>(mut self, handler: impl Handler<S, P, Output = ()>) -> Self {
        let cleanup = self.parts.outside_calls("on_deactivate", handler);
        self.parts.cleanups.push(cleanup);
        self
    }

    /// Serves on a single-threaded runtime until the host stops the mod, and then exits the process.
    ///
    /// A handler that blocks holds up every other call, and the host's pings: use `tokio::task::spawn_blocking`.
    /// For a runtime of your own, use [`serve`](Self::serve).
    pub fn run(self) -> ! {
        let exit = |outcome: Result<()>| -> ! {
            if let Err(error) = &outcome {
                eprintln!("error: {error}");
            }
            std::process::exit(outcome.is_err().into())
        };
        match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            // Exits from within, since dropping the runtime would wait for blocking work.
            Ok(runtime) => exit(runtime.block_on(self.serve())),
            Err(error) => exit(Err(error.into())),
        }
    }

    /// Serves on the current Tokio runtime until the host stops the mod. The process should then exit.
    ///
    /// Unless a `tracing` subscriber is already set, it sets one that sends events to the host's log.
    pub async fn serve(self) -> Result<()> {
        server::serve_from_environment(self).await
    }
}

impl<S: Send + Sync + 'static> Parts<S> {
    /// What to tell the host, unless a handler does not suit its place.
    pub fn registrations(&self) -> Result<Registrations> {
        let mistakes: Vec<_> = (self.mistakes.iter().cloned())
            .chain(self.routes.iter().filter_map(Route::mistake))
            .chain(self.sockets.iter().filter_map(Socket::mistake))
            .chain(self.tools.iter().filter_map(Tool::mistake))
            .chain(self.listeners.iter().filter_map(Listener::mistake))
            .chain(self.points.iter().filter_map(PointHandler::mistake))
            .chain(self.hooks.iter().filter_map(Hook::mistake))
            .collect();
        if !mistakes.is_empty() {
            return Err(mistakes.join("\n").into());
        }
        let listeners = |source| {
            self.listeners.iter().filter(|each| each.source == source).map(|each| each.wire.clone()).collect()
        };
        let hook = |moment| self.hook(moment).map(|hook| hook.wire);
        let mut registrations = Registrations {
            routes: self.routes.iter().map(|route| route.wire.clone()).collect(),
            sockets: self.sockets.iter().map(|socket| socket.wire.clone()).collect(),
            tools: self.tools.iter().map(|tool| tool.wire.clone()).collect(),
            ui: self.ui.clone(),
            jobs: listeners(Source::Job),
            events: listeners(Source::Event),
            hooks: Hooks { before: hook(Moment::Before), after: hook(Moment::After) },
            points: Some(self.points.iter().map(|point| point.wire.clone()).collect()),
            requires: Vec::new(),
        };
        // An older host would ignore these, and never call them.
        registrations.requires = registrations.services().map(|(_, service)| service.into()).collect();
        registrations.requires.extend(registrations.has_transactions().then(|| "storage".into()));
        registrations.requires.extend((!self.points.is_empty()).then(|| "points".into()));
        registrations.requires.extend((!self.sockets.is_empty()).then(|| "sockets".into()));
        let has_uploads =
            registrations.routes.iter().any(|route| route.stream_body || route.max_body_bytes.is_some());
        registrations.requires.extend(has_uploads.then(|| "uploads".into()));
        Ok(registrations)
    }

    pub fn hook(&self, moment: Moment) -> Option<&Hook<S>> {
        self.hooks.iter().find(|hook| hook.moment == moment)
    }

    fn outside_calls<P>(&mut self, place: &str, handler: impl Handler<S, P, Output = ()>) -> Erased<S, ()> {
        let needs = Needs::of(&handler);
        if needs.call || needs.tool_use || needs.http() || !needs.inputs.is_empty() {
            self.mistakes
                .push(format!("{place}: its handler serves no call, so it can take only `Host` and `State`"));
        }
        erase(handler, Ok)
    }
}

/// A browser module for a slot of the console or of the application, for [`Mod::register`]. The manifest's `ui` does the same.
///
/// ```
/// # use mod_sdk::{testing::TestHost, *};
/// use mod_sdk::{Mod, Slot, Ui};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let panel = Ui::new(Slot::Control, "ui/control.js").title("Notes");
/// TestHost::start(Mod::new().register(panel)).await?;
/// assert!(TestHost::start(Mod::new().register(Ui::new(Slot::Control, "../outside.js"))).await.is_err());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Ui(UiEntry);

impl Ui {
    /// `slot` is a [`Slot`] or a name, such as `issue.sidebar`. `entry` is a file in the package.
    pub fn new(slot: impl Into<Slot>, entry: impl Into<String>) -> Self {
        Self(UiEntry { slot: slot.into(), entry: entry.into(), title: None })
    }

    /// Names the panel.
    pub fn title(self, title: impl Into<String>) -> Self {
        Self(UiEntry { title: Some(title.into()), ..self.0 })
    }
}

/// Whatever [`Mod::register`] takes.
pub struct Registration<S = ()>(Kind<S>);

enum Kind<S> {
    Routes(Vec<Route<S>>),
    Socket(Socket<S>),
    Tool(Tool<S>),
    Listener(Listener<S>),
    Hook(Hook<S>),
    Ui(UiEntry),
}

impl<S> From<Route<S>> for Registration<S> {
    fn from(route: Route<S>) -> Self {
        Self(Kind::Routes(vec![route]))
    }
}

impl<S> From<Nest<S>> for Registration<S> {
    fn from(nest: Nest<S>) -> Self {
        Self(Kind::Routes(nest.routes))
    }
}

impl<S> From<Socket<S>> for Registration<S> {
    fn from(socket: Socket<S>) -> Self {
        Self(Kind::Socket(socket))
    }
}

impl<S> From<Tool<S>> for Registration<S> {
    fn from(tool: Tool<S>) -> Self {
        Self(Kind::Tool(tool))
    }
}

impl<S> From<Listener<S>> for Registration<S> {
    fn from(listener: Listener<S>) -> Self {
        Self(Kind::Listener(listener))
    }
}

impl<S> From<Hook<S>> for Registration<S> {
    fn from(hook: Hook<S>) -> Self {
        Self(Kind::Hook(hook))
    }
}

impl<S> From<Ui> for Registration<S> {
    fn from(ui: Ui) -> Self {
        Self(Kind::Ui(ui.0))
    }
}
