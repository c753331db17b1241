//! The test host's end of the connection: values and services in memory, and the log.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Deref,
    sync::Arc,
};

use futures_util::{FutureExt, future::BoxFuture};
use modhost_protocol::{
    RawJson, Scope,
    contract::{code, fault, method},
    manifest::{Manifest, check_key},
    messages::{Log, SetValue, ValueKind, ValueReply, ValueRequest, Welcome},
    mods::caller_through,
    peer::{Answer, Fault, Handler, Peer, Responder},
    services::wire::SET_JOB,
    sockets::{PUSHES, Push},
    storage,
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;

use super::{
    LogLine, announce,
    request::Listener,
    services::Services,
    sockets::Clients,
    storage::{Table, Transaction},
};

#[derive(Clone)]
pub(super) struct Memory(Arc<Contents>);

pub(super) struct Contents {
    pub logs: watch::Sender<Vec<LogLine>>,
    pub services: Mutex<Services>,
    pub storage: Mutex<Table>,
    pub clients: Mutex<Clients>,
    peer: Peer,
    welcome: Welcome,
    defaults: BTreeMap<String, RawJson>,
    stored: Mutex<HashMap<(ValueKind, String), RawJson>>,
}

impl Deref for Memory {
    type Target = Contents;

    fn deref(&self) -> &Contents {
        &self.0
    }
}

impl Memory {
    pub fn new(peer: Peer, welcome: Welcome, manifest: Option<&Manifest>, mut services: Services) -> Self {
        services.permitted = manifest.map(|manifest| manifest.policy.permissions.services.clone());
        services.callees = manifest.map(|manifest| manifest.policy.permissions.mods.clone());
        let settings = manifest.into_iter().flat_map(|manifest| &manifest.settings);
        let defaults = settings.filter_map(|(key, setting)| {
            Some((key.clone(), RawJson::from_value(setting.default_value()?).ok()?))
        });
        Self(Arc::new(Contents {
            logs: watch::Sender::default(),
            services: Mutex::new(services),
            storage: Mutex::default(),
            clients: Mutex::default(),
            peer,
            welcome,
            defaults: defaults.collect(),
            stored: Mutex::default(),
        }))
    }

    pub fn read(&self, kind: ValueKind, key: &str) -> RawJson {
        let default = || self.defaults.get(key).filter(|_| kind == ValueKind::Setting).cloned();
        self.stored.lock().get(&(kind, key.into())).cloned().or_else(default).unwrap_or_else(RawJson::null)
    }

    /// Returns whether there was a value.
    pub fn write(&self, kind: ValueKind, key: &str, value: Option<RawJson>) -> bool {
        let text = value.as_ref().map(|value| value.as_str().to_owned());
        let old = match value {
            Some(value) => self.stored.lock().insert((kind, key.into()), value),
            None => self.stored.lock().remove(&(kind, key.into())),
        };
        let existed = old.is_some();
        if old.map(RawJson::into_string) != text {
            announce(&self.peer, kind, key);
        }
        existed
    }

    /// Returns false if the call has to run again.
    pub fn commit(&self, transaction: &mut Transaction) -> Result<bool, Fault> {
        if !self.storage.lock().commit(transaction) {
            return Ok(false);
        }
        for job in &transaction.jobs {
            self.services.lock().set_job(job, &self.peer)?;
        }
        transaction.pushes.drain(..).for_each(|push| self.clients.lock().push(push));
        Ok(true)
    }

    /// `None` for a method that takes no part in transactions.
    fn serve_within(
        &self,
        call: u64,
        user: Option<&str>,
        method: &str,
        params: &str,
    ) -> Result<Option<RawJson>, Fault> {
        storage::check_allowed_in_transaction(method)?;
        if ![storage::GET, storage::LIST, storage::WRITE, SET_JOB].contains(&method)
            && !PUSHES.contains(&method)
        {
            return Ok(None);
        }
        let call = self.peer.context_as::<Listener>(call);
        let mut transaction = call
            .as_ref()
            .and_then(|call| call.transaction.as_ref())
            .ok_or_else(storage::transaction_ended)?
            .lock();
        if PUSHES.contains(&method) {
            transaction.pushes.push(Push::parse(method, params)?);
            return Ok(Some(RawJson::null()));
        }
        if method != SET_JOB {
            return Ok(Some(transaction.serve(user, method, params)?));
        }
        let scheduled = self.services.lock().try_setting_job(params, &self.peer)?;
        transaction.jobs.push(params.into());
        Ok(RawJson::from_value(&scheduled).ok())
    }

    fn set(&self, kind: ValueKind, user: Option<&str>, params: &str) -> Result<(), Fault> {
        let invalid = |why: String| fault(code::INVALID_PARAMS, why);
        let SetValue { key, value, expect } =
            serde_json::from_str(params).map_err(|why| invalid(why.to_string()))?;
        check_key(&key).map_err(invalid)?;
        let key = name_of(user, &key);
        if expect.is_some_and(|expected| expected.parse::<Value>() != self.read(kind, &key).parse()) {
            return Err(modhost_protocol::services::ServiceError::new(
                "conflict",
                "the stored value is not the expected one",
            )
            .into());
        }
        self.write(kind, &key, Some(value));
        Ok(())
    }

    fn serve(&self, user: Option<&str>, request: ValueRequest) -> ValueReply {
        let secret = |key: &str| self.read(ValueKind::Secret, &name_of(user, key)).parse::<String>().ok();
        match request {
            ValueRequest::GetSetting(key) => ValueReply::Setting(self.read(ValueKind::Setting, &key)),
            ValueRequest::HasSetting(key) => {
                ValueReply::Found(self.stored.lock().contains_key(&(ValueKind::Setting, key)))
            }
            ValueRequest::ListSettings => {
                let stored = self.stored.lock().clone().into_iter();
                let settings = stored
                    .filter_map(|((kind, key), value)| (kind == ValueKind::Setting).then_some((key, value)));
                ValueReply::Settings(self.defaults.clone().into_iter().chain(settings).collect())
            }
            ValueRequest::GetSecret(key) => ValueReply::Secret(secret(&key)),
            ValueRequest::HasSecret(key) => ValueReply::Found(secret(&key).is_some()),
            ValueRequest::Delete(kind, key) => {
                ValueReply::Found(self.write(kind, &name_of(user, &key), None))
            }
        }
    }
}

/// No key holds a NUL.
pub(super) fn name_of(user: Option<&str>, key: &str) -> String {
    user.map_or_else(|| key.into(), |user| format!("{key}\0{user}"))
}

impl Handler for Memory {
    fn request(&self, method: &str, params: &str, responder: Responder) -> BoxFuture<'static, Answer> {
        let scope = Scope::of(params).unwrap_or_default();
        let parent = scope.call_id().and_then(|id| self.peer.context_as::<Listener>(id));
        let parent = parent.as_ref().map(|call| &call.caller);
        let user = match scope
            .is_users(method)
            .and_then(|is_users| is_users.then(|| Scope::user_of(parent)).transpose())
        {
            Ok(user) => user,
            Err(refusal) => return responder.refuse(refusal.into()),
        };
        if let Some(served) =
            scope.transaction_id().and_then(|id| self.serve_within(id, user, method, params).transpose())
        {
            return std::future::ready(responder.answer(served)).boxed();
        }
        let answer = match method {
            storage::GET | storage::LIST | storage::WRITE => {
                responder.answer(self.storage.lock().serve(user, method, params).map_err(Into::into))
            }
            _ if PUSHES.contains(&method) => responder.answer(
                Push::parse(method, params).map(|push| self.clients.lock().push(push)).map_err(Into::into),
            ),
            method::HELLO => responder.answer(Ok(&self.welcome)),
            method::SET_SETTING => responder.answer(self.set(ValueKind::Setting, None, params)),
            method::SET_SECRET => responder.answer(self.set(ValueKind::Secret, user, params)),
            _ => match self.services.lock().serve(
                method,
                params,
                &caller_through(&self.welcome.id, parent),
                &self.peer,
            ) {
                Some(served) => responder.answer(served),
                None => {
                    let (memory, user) = (self.clone(), user.map(String::from));
                    let request = ValueRequest::parse(method, params);
                    return async move {
                        responder.answer_or_oversized(
                            request.map(|request| memory.serve(user.as_deref(), request)),
                        )
                    }
                    .boxed();
                }
            },
        };
        std::future::ready(answer).boxed()
    }

    fn notification(&self, method: &str, params: &str) {
        if let (method::LOG, Ok(Log { level, message, fields, .. })) = (method, serde_json::from_str(params))
        {
            self.logs.send_modify(|logs| {
                logs.push(LogLine { level, message, fields: fields.unwrap_or_default() })
            });
        }
    }
}
