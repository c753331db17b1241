//! The mod's end of the connection: the handshake, activation, calls and deactivation.

use std::{
    collections::{BTreeMap, HashMap},
    env,
    sync::{Arc, OnceLock},
};

use futures_util::{FutureExt, future::BoxFuture};
use modhost_protocol::{
    Body, BodyForm, Feature, HeaderLines, PROTOCOL_VERSION, SOCKET_VARIABLE, TOKEN_VARIABLE,
    contract::{code, fault, method, method_not_found},
    messages::{Activate, Hello, RouteCall, ToolCall, ToolReply, Welcome},
    peer::{self, Answer, Closed, Fault, Limits, Peer, Responder},
    points::{self, PointCall},
    registrations::Registrations,
    routes::ANY_METHOD,
    services::wire::{self, HookCall, ListenerCall},
    sockets::{self, SocketCall, SocketReply},
};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    runtime::{Handle, RuntimeFlavor},
    sync::{Notify, SetOnce},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Call, Client, Error, Host, Mod, Response, Result, ToolUse,
    builder::{Parts, Start},
    call::{HttpParts, Request},
    handler::{Erased, Sources, without_panics},
    hook::Moment,
    listener::Source,
    logging::{self, CURRENT_CALL},
    stream::Streams,
};

const STARTED_BY_HAND: &str = "this program is a mod, so a modhost host has to start it.\n\
    From the folder that holds its mod.json:\n  \
    modhost dev .                        builds it and runs it in a scratch host\n  \
    modhost install . --build --enable   installs it";

pub(crate) async fn serve_from_environment<S: Send + Sync + 'static>(definition: Mod<S>) -> Result<()> {
    let (Some(socket), Ok(token)) = (env::var_os(SOCKET_VARIABLE), env::var(TOKEN_VARIABLE)) else {
        return Err(STARTED_BY_HAND.into());
    };
    let stream = tokio::net::UnixStream::connect(&socket)
        .await
        .map_err(|error| format!("cannot reach the host at {}: {error}", socket.display()))?;
    peer::enlarge_send_buffer(&stream);
    let (reader, writer) = peer::split_socket(stream.into_std()?.into())?;
    let peer = Peer::new(Limits::NONE);
    logging::install(peer.clone());
    // Spawned, because each wake-up of the future that a runtime blocks on costs a system call.
    AbortOnDropHandle::new(tokio::spawn(serve(definition, peer, token, reader, writer))).await?
}

pub(crate) async fn serve<S: Send + Sync + 'static>(
    definition: Mod<S>,
    peer: Peer,
    token: String,
    reader: impl AsyncRead + Unpin,
    writer: impl AsyncWrite + Unpin,
) -> Result<()> {
    let instance = Arc::new(Instance::new(definition));
    let has_one_thread = Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread;
    let connection = Connection { instance: Arc::clone(&instance), has_one_thread };
    let live = async {
        let hello = Hello { protocol: PROTOCOL_VERSION, token, features: Feature::ALL.into() };
        let welcome: Welcome =
            peer.ask(method::HELLO, &hello).await.map_err(|why| format!("hello failed: {why}"))?;
        peer.limit_outgoing(welcome.max_message_bytes.unwrap_or(usize::MAX));
        if welcome.features.contains(&Feature::Attachments) {
            peer.agree_on_attachments();
        }
        if welcome.features.contains(&Feature::Traces) {
            peer.agree_on_traces(crate::spans::current);
        }
        _ = instance.host.set(Host::new(peer.clone(), welcome));
        instance.deactivated.notified().await;
        Ok(())
    };
    let outcome = tokio::select! {
        outcome = live => outcome,
        closed = peer.run(reader, writer, &connection) => match closed {
            Closed::Hangup => Ok(()),
            other => Err(format!("the host {other}").into()),
        },
    };
    if let Some(host) = instance.host.get() {
        host.end_tasks().await;
    }
    outcome
}

struct Instance<S> {
    parts: Parts<S>,
    /// Positions in `parts`: routes by path and then method, tools by name.
    routes: BTreeMap<String, Vec<usize>>,
    tools: BTreeMap<String, usize>,
    start: Mutex<Option<Start<S>>>,
    host: SetOnce<Host>,
    active: OnceLock<(Host, Arc<S>)>,
    deactivated: Notify,
    streams: Streams,
    /// By id, the jobs whose handlers may be running.
    jobs: Mutex<HashMap<String, std::sync::Weak<()>>>,
}

impl<S: Send + Sync + 'static> Instance<S> {
    fn new(Mod { start, parts }: Mod<S>) -> Self {
        let mut routes = BTreeMap::<_, Vec<_>>::new();
        for (index, route) in parts.routes.iter().enumerate() {
            routes.entry(route.wire.path.clone()).or_default().push(index);
        }
        Self {
            tools: parts
                .tools
                .iter()
                .enumerate()
                .map(|(index, tool)| (tool.wire.name.clone(), index))
                .collect(),
            routes,
            parts,
            start: Mutex::new(Some(start)),
            host: SetOnce::new(),
            active: OnceLock::new(),
            deactivated: Notify::new(),
            jobs: Mutex::default(),
            streams: Streams::default(),
        }
    }

    fn sources(&self, call: Option<Call>, body: Body) -> Option<Sources<S>> {
        self.active.get().map(|(host, state)| Sources {
            host: host.clone(),
            state: Arc::clone(state),
            call,
            body,
        })
    }

    fn call_route(&self, call: RouteCall, mut responder: Responder) -> BoxFuture<'static, Answer> {
        let RouteCall {
            method,
            route,
            path,
            params,
            query,
            headers,
            header_bytes,
            caller,
            timeout_ms,
            request_id,
            body_length,
            body,
        } = call;
        let mut attached = responder.take_attached();
        let headers = match attached.as_mut().zip(header_bytes) {
            Some((attached, length)) => HeaderLines::split_from(attached, length),
            None => HeaderLines::of(headers.iter()),
        };
        let body = attached.map_or(body, Body::Binary);
        let attaches = self.host.get().is_some_and(|host| host.0.peer.attaches());
        let same_path = self.routes.get(&route).into_iter().flatten().map(|&index| &self.parts.routes[index]);
        let with = |method: &str| same_path.clone().find(|route| route.wire.method == method);
        let found = with(&method).or_else(|| with(ANY_METHOD));
        let handler = found.map(|route| &route.handler);
        let has_unread_body = found.is_some_and(|route| route.wire.stream_body) && body_length != Some(0);
        let is_raw = found.is_some_and(|route| route.wire.raw_body);
        let has_checked_body = body.is_worth_attaching()
            && matches!(BodyForm::of(headers.get("content-type"), is_raw), BodyForm::Json);
        let http = HttpParts {
            route,
            path,
            params,
            query,
            headers,
            method,
            has_unread_body,
            body_length,
            has_checked_body,
        };
        let request = Request { http, ..Request::new(caller, request_id, timeout_ms) };
        let streams = self.streams.clone();
        let can_stream =
            self.host.get().is_some_and(|host| host.0.welcome.features.contains(&Feature::Streams));
        self.call(handler, request, body, responder, move |Response(mut head, producer), call, responder| {
            match (producer, responder.id().filter(|_| can_stream)) {
                (None, _) => {
                    let attached = (attaches && head.body.is_worth_attaching()).then(|| head.detach_body());
                    responder.answer_attaching(Ok(head), attached)
                }
                (Some(producer), Some(id)) => {
                    responder.answer(Ok(head)).followed_by(streams.open(id, producer, call))
                }
                (Some(_), None) => {
                    responder.answer::<()>(Err(fault(code::FAILED, "this host cannot stream; upgrade it")))
                }
            }
        })
    }

    fn call_socket(
        &self,
        method: &str,
        call: SocketCall,
        responder: Responder,
    ) -> BoxFuture<'static, Answer> {
        let SocketCall {
            socket,
            route,
            path,
            params,
            caller,
            timeout_ms,
            request_id,
            query,
            headers,
            state,
            text,
            base64,
            code,
        } = call;
        let found = self.parts.sockets.iter().find(|each| each.wire.path == route);
        let handler = found.and_then(|socket| socket.handler(method));
        if found.is_some() && handler.is_none() {
            return std::future::ready(responder.answer(Ok(SocketReply::default()))).boxed();
        }
        let body = match sockets::Message::from_fields(text, base64) {
            Ok(Some(sockets::Message::Text(text))) => Body::Text(text),
            Ok(Some(sockets::Message::Binary(bytes))) => Body::Binary(bytes),
            Ok(None) => Body::Empty,
            Err(why) => return responder.refuse(fault(code::INVALID_PARAMS, why)),
        };
        let (query, headers) = (query.unwrap_or_default(), HeaderLines::of(headers.iter().flatten()));
        let http = HttpParts { route, path, params, query, headers, ..HttpParts::default() };
        let client = Client::new(socket, state, code);
        let request =
            Request { http, client: Some(client.clone()), ..Request::new(caller, request_id, timeout_ms) };
        self.call(handler, request, body, responder, move |message, _, responder| {
            responder.answer(Ok(client.reply(message)))
        })
    }

    fn call_tool(&self, call: ToolCall, responder: Responder) -> BoxFuture<'static, Answer> {
        let ToolCall { name, arguments, caller, timeout_ms, request_id } = call;
        let handler = self.tools.get(&name).map(|&index| &self.parts.tools[index].handler);
        let request = Request::new(caller, request_id, timeout_ms);
        self.call(handler, request, Body::Json(arguments), responder, |json, _, responder| {
            responder.answer(Ok(ToolReply { json: Some(json), ..ToolReply::default() }))
        })
    }

    fn call_point(&self, call: PointCall<'_>, responder: Responder) -> BoxFuture<'static, Answer> {
        let PointCall { point, input, caller, timeout_ms, request_id } = call;
        let handler = self.parts.points.iter().find(|each| each.wire.name == point).map(|each| &each.handler);
        let request = Request::new(caller.into_owned(), request_id.into_owned(), timeout_ms);
        self.call(handler, request, Body::Json(input.into_owned()), responder, |reply, _, responder| {
            responder.answer(Ok(reply))
        })
    }

    fn call_listener(
        &self,
        source: Source,
        call: ListenerCall,
        responder: Responder,
    ) -> BoxFuture<'static, Answer> {
        let ListenerCall { handler, delivery, payload, caller, timeout_ms, request_id } = call;
        // A handler that was told to cancel may not have stopped, and the host cannot see that.
        let mut running = None;
        if source == Source::Job {
            let mut jobs = self.jobs.lock();
            jobs.retain(|_, handler| handler.strong_count() > 0);
            if jobs.contains_key(&delivery.name) {
                return responder
                    .refuse(fault(code::FAILED, "its last attempt was cancelled, and has not stopped yet"));
            }
            jobs.insert(delivery.name.clone(), Arc::downgrade(running.insert(Arc::new(()))));
        }
        let listener =
            self.parts.listeners.iter().find(|each| each.source == source && each.wire.name == handler);
        let request =
            Request { delivery: Some(delivery.into()), ..Request::new(caller, request_id, timeout_ms) };
        // With no payload, an input whose fields are all optional is still made.
        let body = if payload.as_str() == "null" { Body::Empty } else { Body::Json(payload) };
        self.call(
            listener.map(|listener| &listener.handler),
            request,
            body,
            responder,
            |json, _, responder| responder.answer(Ok(json)),
        )
        .inspect(|_| drop(running))
        .boxed()
    }

    fn call_hook(&self, moment: Moment, call: HookCall, responder: Responder) -> BoxFuture<'static, Answer> {
        let mut request = Request::new(call.caller.clone(), call.request_id.clone(), call.timeout_ms);
        request.tool_use = Some(ToolUse(Arc::new(call)));
        let handler = self.parts.hook(moment).map(|hook| &hook.handler);
        self.call(handler, request, Body::Empty, responder, |verdict, _, responder| {
            responder.answer(Ok(verdict))
        })
    }

    fn call<T: Send + 'static>(
        &self,
        handler: Option<&Erased<S, T>>,
        request: Request,
        body: Body,
        responder: Responder,
        reply: impl FnOnce(T, Call, Responder) -> Answer + Send + 'static,
    ) -> BoxFuture<'static, Answer> {
        let (Some(handler), Some(mut sources)) = (handler, self.sources(None, body)) else {
            return responder.refuse(fault(code::INVALID_PARAMS, "no such handler is active"));
        };
        let call = sources.call.insert(Call::new(request, sources.host.0.peer.clone(), &responder)).clone();
        let running = CURRENT_CALL.scope(call.clone(), handler(sources));
        async move {
            let outcome = tokio::select! {
                biased;
                outcome = running => outcome,
                () = call.abandoned() => Err("the call was cancelled".into()),
            };
            match outcome {
                Ok(output) => reply(output, call, responder),
                Err(error) => responder.answer::<()>(Err(error.into_fault())),
            }
        }
        .boxed()
    }

    async fn activate(&self, params: Result<Activate, Fault>) -> Result<Registrations, Fault> {
        let Activate { previous_data_version } = params?;
        let start =
            self.start.lock().take().ok_or_else(|| fault(code::FAILED, "an instance activates once"))?;
        let registrations = self.parts.registrations().map_err(Error::into_fault)?;
        let host = self.host.wait().await;
        if let Some(version) = previous_data_version {
            _ = host.0.previous_data_version.set(version);
        }
        let state = without_panics(async { start(host.clone()).await }).await.map_err(Error::into_fault)?;
        _ = self.active.set((host.clone(), Arc::new(state)));
        for task in &self.parts.tasks {
            if let Some(sources) = self.sources(None, Body::Empty) {
                host.spawn(task(sources));
            }
        }
        Ok(registrations)
    }

    /// One failed cleanup does not keep the others from running.
    async fn deactivate(&self) -> Result<(), Fault> {
        self.host.wait().await.end_tasks().await;
        let mut failures = Vec::new();
        for cleanup in self.parts.cleanups.iter().rev() {
            let Some(sources) = self.sources(None, Body::Empty) else { break };
            failures.extend(cleanup(sources).await.err().map(|error| error.to_string()));
        }
        if failures.is_empty() { Ok(()) } else { Err(fault(code::FAILED, failures.join("; "))) }
    }
}

struct Connection<S> {
    instance: Arc<Instance<S>>,
    has_one_thread: bool,
}

impl<S: Send + Sync + 'static> peer::Handler for Connection<S> {
    fn request(&self, method: &str, params: &str, responder: Responder) -> BoxFuture<'static, Answer> {
        match method {
            method::ROUTE_CALL => {
                with_params(params, responder, |call, to| self.instance.call_route(call, to))
            }
            sockets::OPEN | sockets::MESSAGE | sockets::CLOSED => {
                with_params(params, responder, |call, to| self.instance.call_socket(method, call, to))
            }
            method::TOOL_CALL => with_params(params, responder, |call, to| self.instance.call_tool(call, to)),
            points::CALL => with_params(params, responder, |call, to| self.instance.call_point(call, to)),
            wire::RUN_JOB | wire::DELIVER_EVENT => {
                let source = if method == wire::RUN_JOB { Source::Job } else { Source::Event };
                with_params(params, responder, |call, to| self.instance.call_listener(source, call, to))
            }
            wire::BEFORE_TOOL | wire::AFTER_TOOL => {
                let moment = if method == wire::BEFORE_TOOL { Moment::Before } else { Moment::After };
                with_params(params, responder, |call, to| self.instance.call_hook(moment, call, to))
            }
            method::READ_STREAM => {
                // A host from before uploads takes no attachment here.
                let attaches = self.instance.host.get().is_some_and(|Host(link)| {
                    link.peer.attaches() && link.welcome.features.contains(&Feature::Uploads)
                });
                with_params(params, responder, |read, to| self.instance.streams.read(&read, attaches, to))
            }
            method::ACTIVATE => {
                let instance = Arc::clone(&self.instance);
                let params = Activate::parse(params);
                async move { responder.answer_or_oversized(instance.activate(params).await) }.boxed()
            }
            method::PING => std::future::ready(responder.answer(Ok(()))).boxed(),
            method::DEACTIVATE => {
                let instance = Arc::clone(&self.instance);
                async move {
                    let answer = responder.answer_or_oversized(instance.deactivate().await);
                    answer.once_written(move || instance.deactivated.notify_one())
                }
                .boxed()
            }
            _ => responder.refuse(method_not_found(method)),
        }
    }

    fn starts_on_reader(&self) -> bool {
        self.has_one_thread
    }

    fn notification(&self, method: &str, params: &str) {
        let Some(Host(link)) = self.instance.host.get() else { return };
        match method {
            method::CONFIG_CHANGED => {
                _ = serde_json::from_str(params).map(|subject| link.notices.announce(&subject))
            }
            wire::DELTA => _ = serde_json::from_str(params).map(|piece| link.deltas.pass_on(piece)),
            _ => {}
        }
    }
}

fn with_params<'a, P: Deserialize<'a>>(
    params: &'a str,
    responder: Responder,
    serve: impl FnOnce(P, Responder) -> BoxFuture<'static, Answer>,
) -> BoxFuture<'static, Answer> {
    match serde_json::from_str(params) {
        Ok(params) => serve(params, responder),
        Err(why) => responder.refuse(fault(code::INVALID_PARAMS, why.to_string())),
    }
}
