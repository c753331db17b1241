//! Signs an archive with a minisign key.

use std::{fs, fs::File, io::BufReader, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use minisign::{PublicKey, SecretKey, SecretKeyBox};
use modhost_common::error::{Code, IoContext, Result};
use modhost_package::source::signature::path_beside;
use modhost_protocol::text;

/// `password` is asked for only if the key is encrypted.
pub fn read_key(file: &Path, password: impl FnOnce() -> Result<String>) -> Result<SecretKey> {
    let refuse =
        |why: String| Code::InvalidArguments.because(format!("cannot sign with {}: {why}", file.display()));
    let bytes = fs::read(file).map_err(|why| {
        refuse(why.to_string()).fix("--sign takes the key's file, which `minisign -G` makes")
    })?;
    let written = text::decode(&bytes).unwrap_or_default();
    let (encoded, key) = secret_key_in(&written).ok_or_else(|| {
        refuse("it is no minisign secret key".into()).fix("name minisign.key, not minisign.pub")
    })?;
    // The `minisign` program gives a key without a password no checksum, which the crate would insist on.
    if !key.is_encrypted() {
        return Ok(key);
    }
    let key = SecretKeyBox::from(format!("\n{encoded}")).into_secret_key(Some(password()?));
    key.map_err(|why| refuse(why.to_string()).fix("check the password"))
}

/// Returns the line that holds the key, and the key.
fn secret_key_in(written: &str) -> Option<(&str, SecretKey)> {
    let encoded = written.trim().lines().last().map(str::trim).filter(|line| line.starts_with("RW"))?;
    Some((encoded, SecretKey::from_bytes(&BASE64_STANDARD.decode(encoded).ok()?).ok()?))
}

/// Writes the signature beside the archive, and returns the public key that checks it.
pub fn sign(archive: &Path, key: &SecretKey) -> Result<String> {
    let contents = BufReader::new(File::open(archive).cannot("read", archive)?);
    let signed = PublicKey::from_secret_key(key)
        .and_then(|public| Ok((minisign::sign(Some(&public), key, contents, None, None)?, public)));
    let (signature, public) =
        signed.map_err(|why| Code::InvalidArguments.because(format!("the key cannot sign: {why}")))?;
    let path = path_beside(archive);
    fs::write(&path, signature.into_string()).cannot("write", &path).map(|()| public.to_base64())
}
