//! Reaches the operator API: of a remote host, of the root's host, or mounted in this process when none runs.

mod call;
mod in_process;

use std::{env, time::Duration};

use axum::{
    body::Body,
    http::{Response, header},
};
use bytes::Bytes;
use futures_util::StreamExt;
use http_body_util::BodyExt;
use modhost_common::{
    error::{Code, Error, ErrorBody, Result, with_causes},
    net::web,
    root::{Claim, Role, Root},
};
use modhost_engine::engine::verb::{NoBody, Raw};
use serde::de::DeserializeOwned;
use sse_stream::SseStream;
use tokio::{sync::OnceCell, time::Instant};

pub use self::call::{Call, JSON, MARKDOWN, TEXT};
use self::{call::ApiRequest, in_process::InProcess};
use crate::{Outcome, args::Global, log_to_stderr, terminal::output};

/// How long a host may hold the root without saying where it listens: it may be starting or stopping.
const ANNOUNCEMENT_TIMEOUT: Duration = Duration::from_secs(60);
const EVENTS: &str = "text/event-stream";

pub struct Client<'a> {
    pub global: &'a Global,
    /// Made on first use, so that a build or a prompt does not hold the root's lock.
    link: OnceCell<Link>,
}

struct Link {
    token: String,
    transport: Transport,
}

enum Transport {
    Http { client: reqwest::Client, url: String },
    InProcess(InProcess),
}

impl<'a> Client<'a> {
    pub fn new(global: &'a Global) -> Self {
        Self { global, link: OnceCell::new() }
    }

    /// Makes the call. With `--json`, it also prints the answer.
    pub async fn ask<A: DeserializeOwned, B, Q>(&self, call: Call<A, B, Q>) -> Outcome<A> {
        self.fetch(call.request?, self.global.json).await
    }

    pub async fn ask_quietly<A: DeserializeOwned, B, Q>(&self, call: Call<A, B, Q>) -> Outcome<A> {
        self.fetch(call.request?, false).await
    }

    /// Makes the call, and prints the answer as JSON or else through `show`.
    pub async fn show<A: DeserializeOwned, B, Q>(
        &self,
        call: Call<A, B, Q>,
        show: impl FnOnce(&A),
    ) -> Outcome<A> {
        let answer = self.ask(call).await?;
        if !self.global.json {
            show(&answer);
        }
        Ok(answer)
    }

    /// Passes on the data of each server-sent event, until the host ends the stream.
    pub async fn follow<Q>(&self, call: Call<Raw, NoBody, Q>, mut show: impl FnMut(&str)) -> Outcome {
        let mut events = SseStream::new(self.download(call).await?);
        while let Some(event) = events.next().await {
            let event = event.map_err(|error| lost(&error))?;
            match (event.event.as_deref(), event.data) {
                (Some("skipped"), Some(count)) => {
                    output::warn(&format!("{count} were skipped: they came faster than they were read"))
                }
                (_, Some(data)) if self.global.json => output::json(&data),
                (_, Some(data)) => show(&data),
                (_, None) => {}
            }
        }
        output::note("the host is shutting down");
        Ok(())
    }

    /// Makes the call, and returns the body of a success, still to be read.
    pub async fn download<Q>(&self, call: Call<Raw, NoBody, Q>) -> Outcome<Body> {
        Ok(self.open(call.request?).await?.into_body())
    }

    pub async fn has_host(&self) -> Outcome<bool> {
        Ok(matches!(self.link().await?.transport, Transport::Http { .. }))
    }

    /// The running host's URL, and the token for it.
    pub async fn host_address(&self) -> Outcome<Option<(&str, &str)>> {
        let Link { token, transport } = self.link().await?;
        Ok(if let Transport::Http { url, .. } = transport { Some((url, token)) } else { None })
    }

    /// Migrates an outdated store that no host serves, ahead of a change that cannot be made twice. Returns whether it did.
    pub async fn migrate_store(&self) -> Outcome<bool> {
        match &self.link().await?.transport {
            Transport::InProcess(api) => Ok(api.migrate().await?),
            Transport::Http { .. } => Ok(false),
        }
    }

    pub async fn close(self) {
        if let Some(Link { transport: Transport::InProcess(api), .. }) = self.link.get() {
            api.close().await;
        }
    }

    async fn fetch<T: DeserializeOwned>(&self, request: ApiRequest, prints: bool) -> Outcome<T> {
        let response = self.open(request).await?;
        let body = if response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == EVENTS) {
            self.watch(response.into_body()).await?
        } else {
            response.collect().await.map_err(|error| lost(&error))?.to_bytes()
        };
        let mut reader = serde_json::Deserializer::from_slice(&body);
        if self.global.host.is_none() {
            // A value as deep as the limit allows is a few levels deeper inside an answer.
            reader.disable_recursion_limit();
        }
        let answer = T::deserialize(&mut reader).map_err(|why| not_a_host(&why.to_string()))?;
        if prints {
            output::json(&String::from_utf8_lossy(&body));
        }
        Ok(answer)
    }

    /// Prints a slow operation's output as it arrives, and returns its answer.
    async fn watch(&self, body: Body) -> Outcome<Bytes> {
        let mut events = SseStream::new(body);
        while let Some(event) = events.next().await {
            let event = event.map_err(|error| lost(&error))?;
            match (event.event.as_deref(), event.data.unwrap_or_default()) {
                (Some("result"), data) => return Ok(data.into()),
                (Some("error"), data) => {
                    return Err(serde_json::from_str(&data).map_err(|why| not_a_host(&why.to_string()))?);
                }
                (Some("output"), data) if !self.global.json => {
                    let line: String = serde_json::from_str(&data).unwrap_or_default();
                    output::eprint(output::paint(output::DIM, format_args!("  {}", output::plain(&line))));
                }
                _ => {}
            }
        }
        Err(lost(&std::io::Error::from(std::io::ErrorKind::UnexpectedEof)).into())
    }

    /// Makes the call, and returns a success with its body still to be read.
    async fn open(&self, request: ApiRequest) -> Outcome<Response<Body>> {
        let response = self.link().await?.send(request).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = response.into_body().collect().await.map_err(|error| lost(&error))?.to_bytes();
        let mut error: ErrorBody =
            serde_json::from_slice(&body).map_err(|_| not_a_host(&format!("it is {status}")))?;
        // Remove the NUL that `Call::to` appended to a name that a URL cannot carry.
        error.error.message =
            error.error.message.replace("\0`", "`").replace("\\u{0}`", "`").replace("\\u{0}\" is", "\" is");
        if error.error.code == Error::unauthenticated().code() {
            error.error.hint = Some(match self.global.host {
                Some(_) => "set MODHOST_TOKEN to a token from `modhost tokens add`, or to the contents of operator.token in that host's root".into(),
                None => "operator.token has changed since the host started; restart the host".into(),
            });
        }
        Err(error)
    }

    async fn link(&self) -> Result<&Link> {
        self.link.get_or_try_init(|| Link::find(self.global)).await
    }
}

impl Link {
    async fn find(global: &Global) -> Result<Self> {
        log_to_stderr(tracing::Level::WARN);
        if let Some(url) = &global.host {
            return Self::over_http(url, env::var("MODHOST_TOKEN").unwrap_or_default().trim().into());
        }
        let root = Root::open(&global.root()?)?;
        let deadline = Instant::now() + ANNOUNCEMENT_TIMEOUT;
        loop {
            let pid = match root.claim(Role::Command).await? {
                Claim::Taken(lock) => {
                    let token = root.operator_token()?;
                    return Ok(Self {
                        token,
                        transport: Transport::InProcess(InProcess::open(root, lock, global.assemble).await?),
                    });
                }
                Claim::HeldByHost { pid } => pid,
            };
            if let Some(announcement) = root.announcement().filter(|announcement| announcement.pid == pid) {
                return Self::over_http(&announcement.into_local_url(), root.operator_token()?);
            }
            if Instant::now() > deadline {
                return Err(Code::Conflict
                    .because(format!("a host (pid {pid}) holds {}, and has not said where it listens", root.path().display()))
                    .fix("an application that embeds a host says so with `served_at`; or name the URL with --host"));
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    fn over_http(url: &str, token: String) -> Result<Self> {
        let client = web::for_url(url).map_err(|error| error.during("cannot reach the host"))?;
        Ok(Self { token, transport: Transport::Http { client, url: url.trim_end_matches('/').into() } })
    }

    async fn send(&self, request: ApiRequest) -> Result<Response<Body>> {
        match &self.transport {
            Transport::InProcess(api) => {
                api.send(|| Ok(request.to_http("", &self.token)?.map(Body::new))).await
            }
            Transport::Http { client, url } => {
                let request = request.to_http(url, &self.token)?;
                match async { client.execute(request.try_into()?).await }.await {
                    Ok(response) => Ok(Response::from(response).map(Body::new)),
                    Err(error) if error.is_connect() => {
                        let why = with_causes(&error.without_url());
                        let fix =
                            web::certificate_fix(&why).unwrap_or("check the URL, and that the host runs");
                        Err(Code::ModUnavailable
                            .because(format!("cannot reach the host at {url}: {why}"))
                            .fix(fix))
                    }
                    Err(error) => Err(lost(&error.without_url())),
                }
            }
        }
    }
}

fn lost(error: &(dyn std::error::Error + 'static)) -> Error {
    Code::OutcomeUnknown
        .because(format!("the host went away before it had answered: {}", with_causes(error)))
        .fix("see whether it runs, and whether the command took effect")
}

fn not_a_host(why: &str) -> Error {
    Code::Internal.because(format!("the answer is not a modhost host's: {why}")).fix("check the URL")
}
