//! Minisign signatures, each in a file beside its archive.

use std::{
    fs::{self, File},
    io::{BufReader, Seek},
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use cap_std::fs::Dir;
use minisign::{PublicKey, SecretKey, SecretKeyBox, SignatureBox};
use modhost_protocol::text;

use crate::{
    config::Config,
    error::{Code, IoContext, Result},
};

pub const EXTENSION: &str = ".minisig";
pub const MAX_BYTES: usize = 16 * 1024;
const KEY_FILE_BYTES: std::ops::Range<u64> = 200..1024;

pub enum Signer {
    Trusted(String),
    /// With the key's id.
    Stranger(String),
    Nobody,
}

pub fn path_beside(archive: &Path) -> PathBuf {
    archive.with_added_extension(&EXTENSION[1..])
}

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

/// Whatever its name, and through any link.
pub(super) fn is_secret_key(folder: &Dir, path: &Path) -> bool {
    let is_small =
        folder.metadata(path).is_ok_and(|found| found.is_file() && KEY_FILE_BYTES.contains(&found.len()));
    is_small
        && folder
            .read(path)
            .ok()
            .and_then(|bytes| text::decode(&bytes).ok())
            .is_some_and(|text| secret_key_in(&text).is_some())
}

/// With the line that holds it.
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

/// Fails if the signature is a trusted key's, and not of this file.
pub(super) fn verify(mut archive: &File, name: &str, signature: &str, config: &Config) -> Result<Signer> {
    let refuse = |why: String| Code::InvalidPackage.because(why).fix("get the file and its signature again");
    let signature = SignatureBox::from_string(signature.trim_start())
        .map_err(|why| refuse(format!("{name}{EXTENSION} is not a minisign signature: {why}")))?;
    let mut keys = config.trusted_keys.iter().filter_map(|key| PublicKey::from_base64(key).ok());
    let Some(key) = keys.find(|key| key.keynum() == signature.keynum()) else {
        return Ok(Signer::Stranger(hex::encode_upper(
            signature.keynum().iter().rev().copied().collect::<Vec<_>>(),
        )));
    };
    // The older kind is checked with the whole file in memory.
    if !signature.is_prehashed() {
        return Err(refuse(format!("{name} has a legacy signature")).fix("sign it again, without `-l`"));
    }
    archive.rewind().cannot("read", name.as_ref())?;
    minisign::verify(&key, &signature, BufReader::new(archive), true, false, false).map_err(|_| {
        refuse(format!("{name} does not match its signature: it has changed since it was signed"))
    })?;
    Ok(Signer::Trusted(key.to_base64()))
}

impl Signer {
    /// Fails if the configuration takes no package from this signer. Returns a warning.
    pub(super) fn admit(&self, name: &str, config: &Config) -> Result<Option<String>> {
        let fault = match self {
            Self::Trusted(_) => return Ok(None),
            Self::Nobody if !config.require_signatures => return Ok(None),
            Self::Nobody => format!("{name} is not signed"),
            Self::Stranger(id) => {
                format!("{name} is signed with the key {id}, which is not in `trusted_keys`")
            }
        };
        if !config.require_signatures {
            return Ok(Some(format!("{fault}, so its signature was not checked")));
        }
        let fix = format!(
            "install an archive with its {EXTENSION} file beside it, and add its author's key to `trusted_keys`"
        );
        Err(Code::InvalidPackage.because(format!("{fault}, and `require_signatures` is set")).fix(fix))
    }
}
