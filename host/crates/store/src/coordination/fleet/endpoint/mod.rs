//! How PostgreSQL is reached: `database_url` and the `PG*` variables, read as libpq reads them.

mod hosts;
mod parameters;
mod relay;
mod ssl_mode;
mod tls;

use std::{env, time::Duration};

use futures_util::{StreamExt, stream::FuturesOrdered};
use modhost_common::{
    error::{Code, Result, explain},
    root::Root,
};
use sqlx::{Connection, PgConnection, postgres::PgConnectOptions};
use tokio::time::timeout;

use self::{parameters::Parameters, relay::Relay, tls::Trust};
use super::CONNECT_TIMEOUT;

/// Shorter than the time that a heartbeat may take, which includes the choice of a server.
const TIMEOUT_AMONG_SEVERAL: Duration = Duration::from_secs(2);

/// The servers that `database_url` names.
pub struct Servers {
    urls: Vec<String>,
    root: Root,
}

/// Where sqlx connects to.
pub struct Endpoint {
    /// The URL settles how the server's certificate is checked, so that sqlx does not take that from the environment.
    pub url: String,
    pub options: PgConnectOptions,
    _relay: Option<Relay>,
}

impl Servers {
    pub fn new(database_url: &str, root: &Root) -> Self {
        Self { urls: hosts::one_url_each(database_url), root: root.clone() }
    }

    pub fn are_several(&self) -> bool {
        self.urls.len() > 1
    }

    /// The first that answers. Of several, the first that takes writes.
    pub async fn choose(&self) -> Result<Endpoint> {
        // All are asked at once, so that one which is silent does not use up the time of those after it.
        let mut answers = FuturesOrdered::from_iter(self.urls.iter().map(|url| self.reach(url)));
        let mut causes = Vec::new();
        while let Some(answer) = answers.next().await {
            match answer? {
                Ok(endpoint) => return Ok(endpoint),
                Err(cause) if self.are_several() => {
                    causes.push(format!("server {}: {cause}", causes.len() + 1))
                }
                Err(cause) => causes.push(cause),
            }
        }
        Err(Code::StoreUnavailable
            .because(format!("cannot connect to PostgreSQL: {}", causes.join("; ")))
            .fix("check `database_url`, and that the server runs"))
    }

    /// The inner error says why this server will not do. The outer one is a fault of the URL.
    async fn reach(&self, url: &str) -> Result<Result<Endpoint, String>> {
        let mut endpoint = Endpoint::new(url, &self.root, false)?;
        let mut tried = self.try_out(&endpoint).await;
        if tried.as_ref().is_err_and(|cause| cause.contains(relay::REFUSED_BY_POOLERS)) {
            endpoint = Endpoint::new(url, &self.root, true)?;
            tried = self.try_out(&endpoint).await;
        }
        Ok(tried.map(|()| endpoint))
    }

    async fn try_out(&self, endpoint: &Endpoint) -> Result<(), String> {
        let ask = async {
            let mut connection = PgConnection::connect_with(&endpoint.options).await?;
            let is_read_only = sqlx::query_scalar("SELECT current_setting('transaction_read_only')::boolean");
            let is_read_only: bool = is_read_only.fetch_one(&mut connection).await?;
            connection.close().await.map(|()| is_read_only)
        };
        let limit = if self.are_several() { TIMEOUT_AMONG_SEVERAL } else { CONNECT_TIMEOUT };
        match timeout(limit, ask).await {
            Ok(Ok(true)) if self.are_several() => Err("it is read-only".into()),
            Ok(answer) => answer.map(drop).map_err(|error| explain(&error)),
            Err(_) => Err(format!("no answer in {} s", limit.as_secs())),
        }
    }
}

impl Endpoint {
    fn new(database_url: &str, root: &Root, is_pooler: bool) -> Result<Self> {
        let Parameters { mut url, server } =
            Parameters::read(database_url, |name| env::var(name).ok(), env::home_dir().as_deref())?;
        let mut relay = None;
        let added = match server.trust {
            Trust::Anyone if !is_pooler => vec![("sslmode", server.mode.name().to_owned())],
            // The empty file keeps sqlx from opening a file named `system` for PGSSLROOTCERT.
            Trust::SystemRoots if !is_pooler => {
                vec![("sslmode", "verify-full".into()), ("sslrootcert", "/dev/null".into())]
            }
            _ => {
                let folder = relay.insert(Relay::start(server, root)?).socket_folder();
                vec![("sslmode", "disable".into()), ("host", folder)]
            }
        };
        url.query_pairs_mut().extend_pairs(added);
        Ok(Self { options: url.as_str().parse()?, url: url.into(), _relay: relay })
    }
}
