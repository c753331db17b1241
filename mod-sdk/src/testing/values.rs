//! The test host's end of the connection: values and services in memory, and the log.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Deref,
    sync::Arc,
};

use futures_util::{FutureExt, future::BoxFuture};
use modhost_protocol::{
    RawJson,
    contract::{code, fault, method},
    manifest::{Manifest, check_key},
    messages::{Log, SetValue, ValueKind, ValueReply, ValueRequest, Welcome},
    peer::{Answer, Fault, Handler, Peer, Responder},
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;

use super::{LogLine, announce, services::Services};

#[derive(Clone)]
pub(super) struct Memory(Arc<Contents>);

pub(super) struct Contents {
    pub logs: watch::Sender<Vec<LogLine>>,
    pub services: Mutex<Services>,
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
        let settings = manifest.into_iter().flat_map(|manifest| &manifest.settings);
        let defaults = settings.filter_map(|(key, setting)| {
            Some((key.clone(), RawJson::from_value(setting.default_value()?).ok()?))
        });
        Self(Arc::new(Contents {
            logs: watch::Sender::default(),
            services: Mutex::new(services),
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

    fn set(&self, kind: ValueKind, params: &str) -> Result<(), Fault> {
        let invalid = |why: String| fault(code::INVALID_PARAMS, why);
        let SetValue { key, value, expect } =
            serde_json::from_str(params).map_err(|why| invalid(why.to_string()))?;
        check_key(&key).map_err(invalid)?;
        if expect.is_some_and(|expected| expected.parse::<Value>() != self.read(kind, &key).parse()) {
            return Err(fault(code::CONFLICT, "the stored value is not the expected one"));
        }
        self.write(kind, &key, Some(value));
        Ok(())
    }

    fn serve(&self, request: ValueRequest) -> ValueReply {
        let secret = |key: &str| self.read(ValueKind::Secret, key).parse::<String>().ok();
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
            ValueRequest::Delete(kind, key) => ValueReply::Found(self.write(kind, &key, None)),
        }
    }
}

impl Handler for Memory {
    fn request(&self, method: &str, params: &str, responder: Responder) -> BoxFuture<'static, Answer> {
        let answer = match method {
            method::HELLO => responder.answer(Ok(&self.welcome)),
            method::SET_SETTING => responder.answer(self.set(ValueKind::Setting, params)),
            method::SET_SECRET => responder.answer(self.set(ValueKind::Secret, params)),
            _ => match self.services.lock().serve(method, params, &self.peer) {
                Some(served) => responder.answer(served),
                None => {
                    let memory = self.clone();
                    let request = ValueRequest::parse(method, params);
                    return async move {
                        responder.answer_or_oversized(request.map(|request| memory.serve(request)))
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
