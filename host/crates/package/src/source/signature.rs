//! Minisign signatures, each in a file beside its archive.

use std::{
    fs::File,
    io::{BufRead, BufReader, Seek},
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use cap_std::fs::Dir;
use minisign_verify::{Error as VerifyError, PublicKey, Signature};
use modhost_common::{
    config::Config,
    error::{Code, IoContext, Result},
};
use modhost_protocol::text;

pub const EXTENSION: &str = ".minisig";
pub const MAX_BYTES: usize = 16 * 1024;
const SECRET_KEY_BYTES: usize = 158;
const KEY_FILE_BYTES: std::ops::Range<u64> = 200..1024;

pub enum Signer {
    Trusted(String),
    /// Signed with a key that is not trusted. Holds the key's id.
    Untrusted(String),
    Nobody,
}

pub fn path_beside(archive: &Path) -> PathBuf {
    archive.with_added_extension(&EXTENSION[1..])
}

/// Whether the file is a minisign secret key, judged by its contents. Links are followed.
pub fn is_secret_key(folder: &Dir, path: &Path) -> bool {
    let is_small =
        folder.metadata(path).is_ok_and(|found| found.is_file() && KEY_FILE_BYTES.contains(&found.len()));
    is_small
        && folder
            .read(path)
            .ok()
            .and_then(|bytes| text::decode(&bytes).ok())
            .is_some_and(|text| holds_secret_key(&text))
}

fn holds_secret_key(text: &str) -> bool {
    let encoded = text.trim().lines().last().map(str::trim).filter(|line| line.starts_with("RW"));
    encoded
        .and_then(|line| BASE64_STANDARD.decode(line).ok())
        .is_some_and(|key| key.len() >= SECRET_KEY_BYTES)
}

/// Fails if the signature was made with a trusted key but does not match this file.
pub fn verify(mut archive: &File, name: &str, written: &str, config: &Config) -> Result<Signer> {
    let refuse = |why: String| Code::InvalidPackage.because(why).fix("get the file and its signature again");
    // An editor or a mail client may have left spaces at the ends of lines.
    let written = written.trim_start().lines().map(str::trim_end).collect::<Vec<_>>().join("\n");
    let signature = Signature::decode(&written)
        .map_err(|why| refuse(format!("{name}{EXTENSION} is not a minisign signature: {why}")))?;
    for trusted in &config.trusted_keys {
        let Ok(key) = PublicKey::from_base64(trusted) else { continue };
        let mut verifier = match key.verify_stream(&signature) {
            Ok(verifier) => verifier,
            Err(VerifyError::UnexpectedKeyId) => continue,
            // The older kind could be checked only with the whole file in memory.
            Err(_) => {
                return Err(
                    refuse(format!("{name} has a legacy signature")).fix("sign it again, without `-l`")
                );
            }
        };
        archive.rewind().cannot("read", name.as_ref())?;
        let mut reader = BufReader::new(archive);
        while let part @ [_, ..] = reader.fill_buf().cannot("read", name.as_ref())? {
            verifier.update(part);
            let length = part.len();
            reader.consume(length);
        }
        verifier.finalize().map_err(|_| {
            refuse(format!("{name} does not match its signature: it has changed since it was signed"))
        })?;
        return Ok(Signer::Trusted(trusted.clone()));
    }
    Ok(Signer::Untrusted(key_id(&written)))
}

/// The id of a signature's key, as `minisign` prints it. It follows the two bytes that name the algorithm.
fn key_id(signature: &str) -> String {
    let bytes =
        signature.lines().nth(1).and_then(|line| BASE64_STANDARD.decode(line).ok()).unwrap_or_default();
    let id: Vec<_> = bytes.into_iter().skip(2).take(8).rev().collect();
    hex::encode_upper(id)
}

impl Signer {
    /// Fails if the configuration refuses packages from this signer. May return a warning.
    pub(crate) fn admit(&self, name: &str, config: &Config) -> Result<Option<String>> {
        let fault = match self {
            Self::Trusted(_) => return Ok(None),
            Self::Nobody if !config.require_signatures => return Ok(None),
            Self::Nobody => format!("{name} is not signed"),
            Self::Untrusted(id) => {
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
