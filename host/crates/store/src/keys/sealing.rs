//! Encrypts secrets with XChaCha20-Poly1305.
//!
//! A sealed secret is `v1:<key id>:<base64 of nonce and ciphertext>`. The mod's id and the secret's name are
//! authenticated with it, so a row that is copied to another mod or name does not open.

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT},
};
use chacha20poly1305::{
    XChaCha20Poly1305,
    aead::{Aead, KeyInit, Payload},
};
use modhost_common::{
    error::{Code, Result},
    release::destination::split,
    util::random,
};
use modhost_protocol::shell;
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

/// The owner of the keys of model connections, among the secrets. No mod can have this id.
pub const MODEL_KEYS_OWNER: &str = "@models";
const NONCE_BYTES: usize = 24;

#[derive(Clone)]
pub struct MasterKey {
    bytes: Zeroizing<[u8; 32]>,
    /// `v1:<key id>:`, which tells a wrong key from a damaged secret.
    prefix: String,
}

impl MasterKey {
    pub fn generate() -> Self {
        Self::new(random::bytes().into())
    }

    pub fn from_base64(text: &str) -> Option<Self> {
        let bytes = Zeroizing::new(STANDARD_PAD_INDIFFERENT.decode(text.trim()).ok()?);
        Some(Self::new(Zeroizing::new(bytes.as_slice().try_into().ok()?)))
    }

    fn new(bytes: Zeroizing<[u8; 32]>) -> Self {
        let id = Sha256::new().chain_update("modhost key id").chain_update(bytes.as_slice()).finalize();
        Self { bytes, prefix: format!("v1:{}:", hex::encode(&id[..8])) }
    }

    pub fn to_base64(&self) -> Zeroizing<String> {
        STANDARD.encode(self.bytes.as_slice()).into()
    }

    /// Identifies the key without revealing anything about it.
    pub fn id(&self) -> &str {
        &self.prefix
    }

    pub fn has_sealed(&self, sealed: &str) -> bool {
        sealed.starts_with(&self.prefix)
    }

    pub fn seal(&self, id: &str, name: &str, secret: &str) -> String {
        let nonce = random::bytes::<NONCE_BYTES>();
        let payload = Payload { msg: secret.as_bytes(), aad: &owner(id, name) };
        let ciphertext =
            self.cipher().encrypt(&nonce.into(), payload).expect("a secret is far below 256 GiB");
        format!("{}{}", self.prefix, STANDARD.encode([&nonce[..], &ciphertext].concat()))
    }

    pub fn open(&self, id: &str, name: &str, sealed: &str) -> Result<Zeroizing<String>> {
        let (name, _) = split(name);
        let opened = || {
            let bytes = STANDARD.decode(sealed.strip_prefix(&self.prefix)?).ok()?;
            let (nonce, msg) = bytes.split_first_chunk::<NONCE_BYTES>()?;
            let plain =
                self.cipher().decrypt(&(*nonce).into(), Payload { msg, aad: &owner(id, name) }).ok()?;
            String::from_utf8(plain).ok()
        };
        opened().map(Into::into).ok_or_else(|| {
            Code::Internal
                .because(format!(
                    "the stored secret `{name}` of `{id}` does not decrypt: it was altered or moved"
                ))
                .fix(match id {
                    MODEL_KEYS_OWNER => {
                        format!("set it again with `modhost models set {name} --key`")
                    }
                    _ => format!("set it again with `modhost secrets set {id} {}`", shell::operand(name)),
                })
        })
    }

    fn cipher(&self) -> XChaCha20Poly1305 {
        XChaCha20Poly1305::new((&*self.bytes).into())
    }
}

/// An id holds no `/`, so no two pairs give the same bytes.
fn owner(id: &str, name: &str) -> Vec<u8> {
    let (key, _) = split(name);
    format!("{id}/{key}").into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_opens_only_under_its_own_key_mod_and_name() {
        let key = MasterKey::generate();
        let one = "one";
        let two = "two";
        let sealed = key.seal(one, "token", "hunter2");
        assert_eq!(*key.open(one, "token", &sealed).unwrap(), "hunter2");
        assert!(key.open(two, "token", &sealed).is_err());
        assert!(key.open(one, "other", &sealed).is_err());
        assert!(key.open(one, "token", &sealed[..sealed.len() - 4]).is_err());
        assert!(MasterKey::generate().open(one, "token", &sealed).is_err());
        assert_ne!(sealed, key.seal(one, "token", "hunter2"));
    }
}
