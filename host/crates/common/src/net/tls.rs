//! Reads the host's certificate and key, and reloads them when they are renewed.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    time::Duration,
};

use arc_swap::ArcSwap;
use modhost_protocol::text;
use sha2::{Digest, Sha256};
use tokio_rustls::{
    TlsAcceptor, rustls,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};
use zeroize::Zeroizing;

use crate::error::{Code, Error, Result};

/// The files are polled, because renewals swap links and folders, which a file watcher loses track of.
const RENEWAL_CHECK: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Files {
    pub cert: PathBuf,
    pub key: PathBuf,
}

/// The certificate and key that new connections are served with.
pub struct Identity(ArcSwap<ServerConfig>);

struct Pem {
    cert: Zeroizing<String>,
    key: Zeroizing<String>,
}

impl Identity {
    /// Loads the files, and reloads them on every change until the identity is dropped.
    pub fn follow(files: Files) -> Result<Arc<Self>> {
        let pem = files.read()?;
        let identity = Arc::new(Self(ArcSwap::from_pointee(files.parse(&pem)?)));
        tokio::spawn(renew(Arc::downgrade(&identity), files, pem.digest()));
        Ok(identity)
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.0.load_full().into()
    }
}

impl Files {
    pub fn load(&self) -> Result<ServerConfig> {
        self.parse(&self.read()?)
    }

    fn read(&self) -> Result<Pem> {
        Ok(Pem { cert: read_pem("tls_cert", &self.cert)?, key: read_pem("tls_key", &self.key)? })
    }

    fn parse(&self, pem: &Pem) -> Result<ServerConfig> {
        let bad_cert = |why: &str| fault("tls_cert", &self.cert, why);
        let bad_key = |why: &str| fault("tls_key", &self.key, why);
        let chain = CertificateDer::pem_slice_iter(pem.cert.as_bytes()).collect::<Result<Vec<_>, _>>();
        let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or_else(|| {
            bad_cert("holds no whole certificate").fix("name the PEM file that has BEGIN CERTIFICATE in it")
        })?;
        if pem.key.contains("BEGIN ENCRYPTED PRIVATE KEY") || pem.key.contains("Proc-Type: 4,ENCRYPTED") {
            return Err(bad_key("is encrypted").fix("decrypt it with `openssl pkey -in KEY -out NEW_KEY`"));
        }
        // The parser's own error may quote the key.
        let key = PrivateKeyDer::from_pem_slice(pem.key.as_bytes()).map_err(|_| {
            bad_key("holds no whole private key").fix("name the PEM file that has BEGIN PRIVATE KEY in it")
        })?;
        let mut config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| match error {
                rustls::Error::InconsistentKeys(_) => {
                    bad_key(&format!("is not the key of the first certificate in {}", self.cert.display()))
                        .fix("name the key that it was issued for, and put the host's own certificate first")
                }
                rustls::Error::InvalidCertificate(_) => {
                    bad_cert("does not start with a well-formed X.509 version 3 certificate")
                        .fix("issue it again, with a subjectAltName")
                }
                _ => bad_key("holds a key that is damaged, too weak or of an unknown kind")
                    .fix("use an ECDSA or Ed25519 key, or RSA of 2048 bits or more"),
            })?;
        config.alpn_protocols = vec![b"http/1.1".into()];
        Ok(config)
    }
}

impl Pem {
    fn digest(&self) -> [u8; 32] {
        Sha256::new().chain_update(&*self.cert).chain_update(&*self.key).finalize().into()
    }
}

async fn renew(identity: Weak<Identity>, files: Files, mut in_use: [u8; 32]) {
    let mut last_fault = String::new();
    let mut repeats = 0_u64;
    loop {
        tokio::time::sleep(RENEWAL_CHECK).await;
        let files = files.clone();
        let changed = tokio::task::spawn_blocking(move || -> Result<_> {
            let pem = files.read()?;
            (pem.digest() != in_use).then(|| Ok((files.parse(&pem)?, pem.digest()))).transpose()
        });
        let (Ok(changed), Some(identity)) = (changed.await, identity.upgrade()) else { return };
        match changed {
            Ok(renewed) => {
                last_fault.clear();
                if let Some((config, digest)) = renewed {
                    identity.0.store(Arc::new(config));
                    in_use = digest;
                    tracing::info!("the renewed TLS certificate is in use");
                }
            }
            Err(error) => {
                let fault = error.to_string();
                repeats = if fault == last_fault { repeats + 1 } else { 1 };
                last_fault = fault;
                // Warn only the second time, since the first read may have fallen between the writes of the two files.
                if repeats == 2 {
                    tracing::warn!("the old TLS certificate stays in use: {error}");
                }
            }
        }
    }
}

/// Reads a PEM file. Removes the indentation and line endings that pasting adds, and restores the line break that
/// joining two files can lose.
pub fn read_pem(key: &str, path: &Path) -> Result<Zeroizing<String>> {
    let bytes = Zeroizing::new(fs::read(path).map_err(|cause| {
        fault(key, path, &format!("cannot be read: {cause}"))
            .fix("name a file that the host's user may read; a relative path starts at the root")
    })?);
    let text = Zeroizing::new(text::decode(&bytes).map_err(|_| {
        fault(key, path, "is not PEM text")
            .fix("convert it with `openssl x509`, `openssl pkey` or `openssl pkcs12`")
    })?);
    let text = Zeroizing::new(text.replace("-----BEGIN", "\n-----BEGIN"));
    let lines = text.lines().map(|line| line.trim_matches(|c: char| c == '\u{feff}' || c.is_whitespace()));
    Ok(Zeroizing::new(lines.flat_map(|line| [line, "\n"]).collect()))
}

fn fault(key: &str, path: &Path, why: &str) -> Error {
    Code::InvalidConfig.because(format!("{} (`{key}`) {why}", path.display()))
}
