//! One instance's requests to the host. The connection decides which mod asks: no parameter can name another.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use jsonrpsee::core::server::Methods;
use modhost_protocol::{
    ModId,
    contract::{ValuesServer, code, fault, method},
    manifest::Policy,
    messages::ValueKind,
    peer::{Answer, Fault, Responder},
    services::{
        BUILT_IN, Generation, Job, ScheduledJob, ServiceError,
        wire::{self, ById, Generate, ListConversations, OwnCall, ReadConversation, StreamedDelta},
    },
    text::{excerpt, nearest, shorten},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{Hub, ServiceCall, Values, own_values::OwnValues};
use crate::{
    error::{Code, Error, Result},
    runtime::{Blueprint, Instance, Services},
};

const DELTAS_QUEUED: usize = 64;

type Reply = Result<Box<RawValue>, Fault>;

/// The services of one instance.
pub fn for_instance(
    hub: &Arc<Hub>,
    blueprint: &Blueprint,
    values: Values,
    instance: Arc<Instance>,
) -> Arc<dyn Services> {
    let Policy { permissions, timeouts, .. } = &blueprint.policy;
    let (hub, id) = (Arc::clone(hub), blueprint.release.id().clone());
    let asker = Arc::new(Asker {
        hub,
        id,
        instance: Arc::clone(&instance),
        patience: timeouts.call,
        displaced: Mutex::default(),
    });
    let own = OwnValues { values, instance };
    Arc::new(Table {
        methods: own.clone().into_rpc().into(),
        own,
        permitted: permissions.services.clone(),
        asker,
    })
}

struct Table {
    methods: Methods,
    own: OwnValues,
    permitted: Vec<String>,
    asker: Arc<Asker>,
}

struct Asker {
    hub: Arc<Hub>,
    id: ModId,
    instance: Arc<Instance>,
    /// For a method of the application's.
    patience: Duration,
    /// The jobs that it changed as it activated, as they were before.
    displaced: Mutex<HashMap<String, Option<Job>>>,
}

impl Services for Table {
    fn request(&self, method: &str, params: &str, responder: Responder) -> BoxFuture<'static, Answer> {
        let kind = match method {
            method::SET_SETTING => ValueKind::Setting,
            method::SET_SECRET => ValueKind::Secret,
            _ => return self.other_request(method, params, responder),
        };
        let (own, set) = (self.own.clone(), serde_json::from_str(params));
        async move { responder.answer(own.set(kind, set).await) }.boxed()
    }

    fn is_slow(&self, method: &str) -> bool {
        method == wire::GENERATE || self.asker.hub.own_service(service_of(method)).is_some()
    }

    fn retract(&self) -> BoxFuture<'_, ()> {
        let Asker { hub, id, displaced, .. } = &*self.asker;
        let displaced = std::mem::take(&mut *displaced.lock());
        async move {
            for (job_id, job) in displaced {
                let restored = match job {
                    Some(job) => hub.set_job(id, job).await.map(drop),
                    None => hub.remove_job(id, &job_id).await.map(drop),
                };
                restored
                    .unwrap_or_else(|error| tracing::warn!("{id}'s job {job_id} was not put back: {error}"));
            }
        }
        .boxed()
    }
}

impl Table {
    fn other_request(&self, method: &str, params: &str, responder: Responder) -> BoxFuture<'static, Answer> {
        let service = service_of(method);
        let is_permitted = self.permitted.iter().any(|name| name == service);
        if !BUILT_IN.contains(&service) && self.asker.hub.own_service(service).is_none() {
            let why = || {
                format!("this host has no service `{service}`; the mod is for an application that embeds one")
            };
            return match is_permitted {
                true => responder.refuse(fault(code::METHOD_NOT_FOUND, why())),
                false => responder.dispatch(&self.methods, method, params),
            };
        }
        if !is_permitted {
            return responder.refuse(ServiceError::not_permitted(&excerpt(method), service).into());
        }
        let (asker, is_slow) = (Arc::clone(&self.asker), self.is_slow(method));
        let (method, params, cancelled) =
            (method.to_owned(), params.to_owned(), responder.cancelled().child_token());
        async move {
            // The others are brief, and a write that has begun is better finished.
            let parent = is_slow.then(|| asker.abandonment_of_parent(&params)).flatten().unwrap_or_default();
            let following = async {
                parent.cancelled().await;
                cancelled.cancel();
                std::future::pending().await
            };
            let reply = tokio::select! {
                reply = asker.serve(&method, &params, &cancelled) => reply,
                never = following => never,
            };
            responder.answer(reply)
        }
        .boxed()
    }
}

impl Asker {
    async fn serve(&self, method: &str, params: &str, cancelled: &CancellationToken) -> Reply {
        let Self { hub, id, .. } = self;
        // First, so that a service that a later host builds in does not displace the application's of that name.
        if let Some(service) = hub.own_service(service_of(method)) {
            let handler = service.handler(method).ok_or_else(|| no_such_method(method))?;
            let OwnCall { input } = parse(method, params)?;
            let calling =
                tokio::time::timeout(self.patience, handler(ServiceCall { mod_id: id.to_string() }, input));
            let late = |_| {
                Code::Timeout.because(format!(
                    "`{method}` did not answer within {} ms (timeouts.callMs)",
                    self.patience.as_millis()
                ))
            };
            return reply(
                cancelled
                    .run_until_cancelled(calling)
                    .await
                    .ok_or_else(Error::cancelled)?
                    .map_err(late)??,
            );
        }
        let by_id = || parse::<ById>(method, params);
        match method {
            wire::LIST_AGENTS => reply(hub.agents(&parse(method, params)?).await?),
            wire::GET_OPERATOR => reply(hub.operator().await?),
            wire::LIST_CONVERSATIONS => {
                let ListConversations { filter, paging } = parse(method, params)?;
                reply(hub.store.conversations(&filter, &paging).await?)
            }
            wire::READ_CONVERSATION => {
                let ReadConversation { agent_id, session_id, paging } = parse(method, params)?;
                reply(hub.messages(&agent_id, &session_id, &paging).await?)
            }
            wire::SET_JOB => {
                let job: Job = parse(method, params)?;
                self.warn_of_unread_fields(params, &job);
                reply(self.set_job(job).await?)
            }
            wire::GET_JOB => reply(hub.job(id, &by_id()?.id).await?),
            wire::LIST_JOBS => {
                reply(hub.store.jobs(Some(id), &parse(method, params)?).await?.map(|job| job.scheduled))
            }
            wire::DELETE_JOB => {
                let job = by_id()?.id;
                self.remember(&job).await?;
                reply(hub.remove_job(id, &job).await?)
            }
            wire::TRIGGER_JOB => reply(hub.trigger_job(id, &by_id()?.id).await?),
            wire::LIST_RUNS => {
                let ById { id: job, paging } = by_id()?;
                reply(hub.runs(id, &job, &paging).await?)
            }
            wire::LIST_MODELS => reply(hub.models(&parse(method, params)?).await?),
            wire::GENERATE => reply(self.generate(parse(method, params)?, cancelled).await?),
            wire::INSPECT => reply(hub.inspect(id, parse::<Generate>(method, params)?.into_request()).await?),
            wire::SUBMIT => reply(hub.submit(id, parse(method, params)?).await?),
            wire::READ_SUBMITTED => reply(hub.submission(id, &by_id()?.id).await?),
            _ => Err(no_such_method(method)),
        }
    }

    async fn set_job(&self, job: Job) -> Result<ScheduledJob> {
        let Self { hub, id, instance, .. } = self;
        let setting = async {
            self.remember(&job.id).await?;
            hub.set_job(id, job.clone()).await
        };
        match hub.store.unless_away(setting).await {
            Err(error) if error.code == Code::StoreUnavailable && instance.is_activating() => {
                hub.job_if_unchanged(id, &job).ok_or(error)
            }
            outcome => outcome,
        }
    }

    async fn remember(&self, job_id: &str) -> Result<()> {
        if self.instance.is_activating() {
            let before = self.hub.store.job(&self.id, job_id).await?.map(|scheduled| scheduled.job);
            self.displaced.lock().entry(job_id.into()).or_insert(before);
        }
        Ok(())
    }

    /// The protocol ignores unknown fields, and a misspelt one would leave the job on the wrong schedule.
    fn warn_of_unread_fields(&self, params: &str, job: &Job) {
        let (given, read) =
            (serde_json::from_str::<Value>(params).unwrap_or_default(), serde_json::json!(job));
        let known = || read.as_object().into_iter().flatten().map(|(name, _)| name.as_str());
        for (name, _) in given.as_object().into_iter().flatten().filter(|(name, _)| read.get(name).is_none())
        {
            if let Some(near) =
                nearest(name, known()).filter(|_| !matches!(name.as_str(), "parent" | "paused" | "timeZone"))
            {
                let warning =
                    format!("the job's field `{}` is ignored; did you mean `{near}`?", excerpt(name));
                self.instance.log.of_mod.note("warn", &warning, None);
            }
        }
    }

    /// Every piece has been sent by the time that it returns.
    async fn generate(&self, asked: Generate, cancelled: &CancellationToken) -> Result<Generation> {
        let (stream, (deltas, mut pieces)) = (asked.stream, mpsc::channel(DELTAS_QUEUED));
        let generating =
            self.hub.generate(&self.id, asked.into_request(), stream.map(|_| deltas), cancelled.clone());
        let forwarding = async {
            while let Some((delta, stream)) = pieces.recv().await.zip(stream) {
                self.instance.peer.notify_in_turn(wire::DELTA, &StreamedDelta { stream, delta }).await;
            }
        };
        tokio::join!(self.hub.tasks.track_future(generating), cancelled.run_until_cancelled(forwarding)).0
    }

    fn abandonment_of_parent(&self, params: &str) -> Option<CancellationToken> {
        #[derive(Deserialize)]
        struct Caused {
            parent: Value,
        }

        self.instance.peer.abandonment_of(&serde_json::from_str::<Caused>(params).ok()?.parent)
    }
}

fn service_of(method: &str) -> &str {
    method.split_once('.').map_or("", |(service, _)| service)
}

fn parse<T: DeserializeOwned>(method: &str, params: &str) -> Result<T> {
    serde_json::from_str(if params == "null" { "{}" } else { params }).map_err(|why| {
        Code::InvalidArguments.because(format!(
            "the parameters do not fit `{}`: {}",
            excerpt(method),
            shorten(&why.to_string(), 300)
        ))
    })
}

fn reply(result: impl Serialize) -> Reply {
    serde_json::value::to_raw_value(&result).map_err(|why| fault(code::FAILED, why.to_string()))
}

fn no_such_method(method: &str) -> Fault {
    fault(code::METHOD_NOT_FOUND, format!("there is no method `{}`", excerpt(method)))
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        ServiceError::new(error.code(), error.to_string()).into()
    }
}
