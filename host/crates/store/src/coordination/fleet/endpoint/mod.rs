//! How PostgreSQL is reached: `database_url` and the `PG*` variables, read as libpq reads them.

mod parameters;
mod relay;
mod ssl_mode;
mod tls;

use std::env;

use modhost_common::{error::Result, root::Root};

use self::{
    parameters::{Parameters, Security},
    relay::Relay,
};

/// Where sqlx connects to.
pub struct Endpoint {
    /// The URL settles how the server's certificate is checked, so that sqlx does not take that from the environment.
    pub url: String,
    _relay: Option<Relay>,
}

impl Endpoint {
    pub fn new(database_url: &str, root: &Root) -> Result<Self> {
        let Parameters { mut url, security } =
            Parameters::read(database_url, |name| env::var(name).ok(), env::home_dir().as_deref())?;
        let mut relay = None;
        let added = match security {
            Security::Unverified(mode) => vec![("sslmode", mode.name().to_owned())],
            // The empty file keeps sqlx from opening a file named `system` for PGSSLROOTCERT.
            Security::SystemRoots => {
                vec![("sslmode", "verify-full".into()), ("sslrootcert", "/dev/null".into())]
            }
            Security::RootFile(server) => {
                let folder = relay.insert(Relay::start(server, root)?).socket_folder();
                vec![("sslmode", "disable".into()), ("host", folder)]
            }
        };
        url.query_pairs_mut().extend_pairs(added);
        Ok(Self { url: url.into(), _relay: relay })
    }
}
