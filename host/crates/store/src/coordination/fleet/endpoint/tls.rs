//! A connection to PostgreSQL that trusts just the authorities that libpq would.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use modhost_common::{
    error::{Code, Error, Result},
    net::tls::read_pem,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UnixStream},
};
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls,
    rustls::{
        CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
        client::{
            WebPkiServerVerifier,
            danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
            verify_server_name,
        },
        crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature},
        pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
        server::ParsedCertificate,
    },
};
use tokio_util::either::Either;

use super::ssl_mode::Mode;

/// PostgreSQL's `SSLRequest`: its length, and the code 80877103.
const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xD2, 0x16, 0x2F];

#[derive(Debug, PartialEq)]
pub struct Server {
    /// A host, or the folder of a Unix socket.
    pub name: String,
    /// `hostaddr`, which is connected to in place of the name.
    pub address: Option<String>,
    pub port: u16,
    pub mode: Mode,
    pub trust: Trust,
    pub client_cert: Option<PathBuf>,
    pub client_key: Option<PathBuf>,
}

#[derive(Debug, PartialEq)]
pub enum Trust {
    Anyone,
    SystemRoots,
    RootFile { roots: PathBuf, revocations: Option<PathBuf> },
}

type Socket = Either<TcpStream, UnixStream>;

#[derive(Debug)]
struct Verifier {
    /// `None` if any certificate will do.
    chains: Option<Arc<WebPkiServerVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
    roots: Vec<CertificateDer<'static>>,
    checks_name: bool,
}

impl Server {
    pub async fn connect(&self) -> io::Result<Either<TlsStream<Socket>, Socket>> {
        if self.mode == Mode::Disable {
            return self.dial().await.map(Either::Right);
        }
        // The files are read for each connection, so that renewed ones need no restart.
        let connector = self.connector().map_err(io::Error::other)?;
        let name = ServerName::try_from(self.name.clone()).map_err(io::Error::other)?;
        let allows_plain_text = self.mode < Mode::Require;
        let mut socket = self.dial().await?;
        socket.write_all(&TLS_REQUEST).await?;
        match socket.read_u8().await? {
            b'S' => {}
            b'N' if allows_plain_text => return Ok(Either::Right(socket)),
            _ => return Err(io::Error::other("the server does not support TLS")),
        }
        match connector.connect(name, socket).await {
            Ok(secured) => Ok(Either::Left(secured)),
            Err(_) if allows_plain_text => self.dial().await.map(Either::Right),
            Err(error) => Err(io::Error::other(format!(
                "TLS failed: {error}. The server's certificate must be of version 3 and come from {}, and for \
                 verify-full its subjectAltName must have {}",
                match &self.trust {
                    Trust::RootFile { roots, .. } => roots.display().to_string(),
                    _ => "an authority that the system trusts".into(),
                },
                self.name
            ))),
        }
    }

    /// Fails if one of the files cannot be used.
    pub fn connector(&self) -> Result<TlsConnector> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let (roots, revocations): (Vec<CertificateDer>, _) = match &self.trust {
            Trust::Anyone => (Vec::new(), None),
            Trust::SystemRoots => (rustls_native_certs::load_native_certs().certs, None),
            Trust::RootFile { roots, revocations } => (read_all("sslrootcert", roots)?, revocations.as_ref()),
        };
        let mut trusted = RootCertStore::empty();
        trusted.add_parsable_certificates(roots.iter().cloned());
        let revocations = revocations.map(|path| read_all("sslcrl", path)).transpose()?;
        let chains = WebPkiServerVerifier::builder_with_provider(trusted.into(), Arc::clone(&provider))
            .with_crls(revocations.unwrap_or_default());
        let verifier = Verifier {
            chains: (self.trust != Trust::Anyone).then(|| chains.build()).transpose().map_err(unusable)?,
            algorithms: provider.signature_verification_algorithms,
            roots,
            checks_name: self.mode == Mode::VerifyFull,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = match (&self.client_cert, &self.client_key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(cert), Some(key)) => {
                let key = read_all::<PrivateKeyDer>("sslkey", key)?.swap_remove(0);
                builder.with_client_auth_cert(read_all("sslcert", cert)?, key).map_err(unusable)?
            }
            _ => return Err(unusable("sslcert and sslkey must be given together")),
        };
        Ok(Arc::new(config).into())
    }

    async fn dial(&self) -> io::Result<Socket> {
        if self.name.starts_with('/') && self.address.is_none() {
            return UnixStream::connect(format!("{}/.s.PGSQL.{}", self.name, self.port))
                .await
                .map(Either::Right);
        }
        let socket = TcpStream::connect((self.address.as_deref().unwrap_or(&self.name), self.port)).await?;
        socket.set_nodelay(true).map(|()| Either::Left(socket))
    }
}

/// The result is never empty.
fn read_all<T: PemObject>(parameter: &str, path: &Path) -> Result<Vec<T>> {
    let fix = "name a PEM file that is not encrypted and that the host's user may read, by its full path";
    let text = read_pem(parameter, path).map_err(|error| error.fix(fix))?;
    let found: Option<Vec<T>> = T::pem_slice_iter(text.as_bytes()).map(Result::ok).collect();
    found.filter(|found| !found.is_empty()).ok_or_else(|| {
        Code::InvalidConfig
            .because(format!("{} does not hold what `{parameter}` needs", path.display()))
            .fix(fix)
    })
}

fn unusable(why: impl std::fmt::Display) -> Error {
    Code::InvalidConfig
        .because(format!("TLS to PostgreSQL cannot be set up: {why}"))
        .fix("check the files of sslrootcert, sslcrl, sslcert and sslkey")
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext, Other};
        let Some(chains) = &self.chains else { return Ok(ServerCertVerified::assertion()) };
        match chains.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // The name is checked last, so the chain is sound.
            Ok(_)
            | Err(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {}
            // A self-signed certificate is usually marked as an authority, which rustls refuses in a server once it has
            // checked the dates. libpq accepts it if it is in the root file.
            Err(rustls::Error::InvalidCertificate(Other(_)))
                if self.roots.iter().any(|root| root == certificate) => {}
            Err(error) => return Err(error),
        }
        if self.checks_name {
            verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
