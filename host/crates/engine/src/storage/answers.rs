//! Keeps a call's answer with its writes, so that a repeat of the call gets that answer and changes nothing.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use modhost_common::error::{Code, Result};
use modhost_store::{
    database::columns::{from_json, to_json},
    storage::{Name, Put},
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Transaction;

const KEPT_FOR: Duration = Duration::from_secs(24 * 60 * 60);

pub struct AnswerKey {
    name: Name,
    request: String,
}

/// A mod's answer, as it was on the wire.
pub struct KeptAnswer {
    pub result: Bytes,
    pub attached: Option<Bytes>,
}

#[derive(Serialize, Deserialize)]
struct Record {
    request: String,
    result: String,
    /// In base64.
    attached: Option<String>,
}

impl AnswerKey {
    /// `identity` tells repeats from other calls. A repeat must also have the same `request`.
    /// A user's answers are erased with them.
    pub fn new(user: Option<&str>, identity: &[&[u8]], request: &[&[u8]]) -> Self {
        Self { name: Name::of_answer(user, &digest(identity)), request: digest(request) }
    }
}

impl Transaction {
    pub async fn kept_answer(&self, key: &AnswerKey) -> Result<Option<KeptAnswer>> {
        let Some(entry) = self.read(&key.name).await? else { return Ok(None) };
        let Record { request, result, attached } = from_json(&entry.value)?;
        if request != key.request {
            return Err(Code::KeyReused
                .because("this Idempotency-Key was sent with another request, or from another address, in the last 24 hours")
                .fix("use a new key for each new request"));
        }
        let attached = attached.and_then(|text| STANDARD.decode(text).ok()).map(Into::into);
        Ok(Some(KeptAnswer { result: result.into(), attached }))
    }

    pub async fn keep_answer(&self, key: &AnswerKey, KeptAnswer { result, attached }: &KeptAnswer) {
        let record = Record {
            request: key.request.clone(),
            result: String::from_utf8_lossy(result).into(),
            attached: attached.as_ref().map(|bytes| STANDARD.encode(bytes)),
        };
        self.put(key.name.clone(), Put { value: to_json(&record), ttl: Some(KEPT_FOR) }).await;
    }
}

fn digest(parts: &[&[u8]]) -> String {
    let add = |digest: Sha256, part: &&[u8]| {
        digest.chain_update((part.len() as u64).to_be_bytes()).chain_update(part)
    };
    hex::encode(parts.iter().fold(Sha256::new(), add).finalize())
}
