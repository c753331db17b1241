//! A session's id holds all that is needed to restore the session, so a session outlives the host that issued it.

use std::collections::VecDeque;

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use modhost_common::json::Fields;
use parking_lot::Mutex;
use rmcp::transport::streamable_http_server::session::{SessionState, SessionStore, SessionStoreError};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::endpoint::Scope;
use crate::wire::{SESSION_REVISION, apps, has_sessions};

const REMEMBERED_ENDS: usize = 1024;
const MAX_CAPABILITY_BYTES: usize = 128;

/// Issues and reads the ids of one agent at one endpoint.
pub(super) struct SessionIds {
    owner: String,
    /// The keys of sessions that their clients have ended.
    ended: Mutex<VecDeque<String>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SessionFacts {
    /// What mods are told as `caller.session`.
    #[serde(skip)]
    pub key: String,
    revision: String,
    pub capabilities: Value,
}

/// The random part of an id.
pub(super) fn key_of(id: &str) -> &str {
    id.split('.').next().unwrap_or_default()
}

impl SessionIds {
    pub fn new(token_hash: &str, scope: &Scope) -> Self {
        Self { owner: format!("{token_hash} {scope}"), ended: Mutex::default() }
    }

    /// `opening` holds the parameters of `initialize`.
    pub fn issue(&self, key: &str, opening: &Fields) -> String {
        let declared = opening.object("capabilities");
        let capability = |name: &str| {
            let is_short = declared.raw(name)?.get().len() <= MAX_CAPABILITY_BYTES;
            Some((name.to_owned(), declared.get(name).filter(|_| is_short).unwrap_or(json!({}))))
        };
        let shows_apps = declared.object("extensions").has(apps::EXTENSION);
        let facts = SessionFacts {
            key: String::new(),
            revision: opening
                .text("protocolVersion")
                .filter(|asked| has_sessions(asked))
                .unwrap_or(SESSION_REVISION.into()),
            capabilities: ["elicitation", "roots", "sampling"]
                .into_iter()
                .filter_map(capability)
                .chain(shows_apps.then(|| ("extensions".into(), apps::extensions())))
                .collect::<Map<_, _>>()
                .into(),
        };
        let sealed = format!("{key}.{}", BASE64_URL_SAFE_NO_PAD.encode(json!(facts).to_string()));
        format!("{sealed}.{}", self.seal(&sealed))
    }

    pub fn read(&self, id: &str) -> Option<SessionFacts> {
        let (sealed, _) = id.rsplit_once('.').filter(|(sealed, seal)| self.seal(sealed) == *seal)?;
        let (key, facts) = sealed.split_once('.')?;
        Some(SessionFacts {
            key: key.into(),
            ..serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(facts).ok()?).ok()?
        })
    }

    /// A checksum that ties an id to its owner. The credential is the token, not the id.
    fn seal(&self, text: &str) -> String {
        hex::encode(&Sha256::new().chain_update(text).chain_update(&self.owner).finalize()[..8])
    }
}

#[async_trait]
impl SessionStore for SessionIds {
    async fn load(&self, id: &str) -> Result<Option<SessionState>, SessionStoreError> {
        let Some(facts) = self.read(id).filter(|facts| !self.ended.lock().contains(&facts.key)) else {
            return Ok(None);
        };
        let client = json!({"name": "restored", "version": ""});
        let opening = json!({"protocolVersion": facts.revision, "capabilities": facts.capabilities, "clientInfo": client});
        Ok(Some(SessionState::new(serde_json::from_value(opening)?)))
    }

    async fn store(&self, _: &str, _: &SessionState) -> Result<(), SessionStoreError> {
        Ok(())
    }

    async fn delete(&self, id: &str) -> Result<(), SessionStoreError> {
        let mut ended = self.ended.lock();
        ended.push_front(key_of(id).into());
        ended.truncate(REMEMBERED_ENDS);
        Ok(())
    }
}
