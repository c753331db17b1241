//! Calls the mod's routes on the running host.

use std::time::Duration;

use anyhow::{Result, anyhow};
use serde_json::Value;
use ureq::{
    Agent, Body,
    http::Response,
    tls::{RootCerts, TlsConfig},
};

use super::{fault, mod_id, remote, variable};

const PATIENCE: Duration = Duration::from_secs(120);

pub struct Client {
    agent: Agent,
    url: String,
    authorization: String,
}

impl Client {
    pub fn new() -> Result<Self> {
        let bearer = remote::host().map(|host| remote::token(&host)).transpose()?.or(variable("MOD_BEARER"));
        let (Some(url), Some(bearer)) = (variable("MOD_URL"), bearer) else {
            return Err(match variable("MOD_ID") {
                Some(_) => fault("no host is running", "start one with `modhost serve`"),
                None => fault("this program was started without modhost", "run `modhost exec memory …`"),
            });
        };
        // Errors and the bearer go to the host alone: through no proxy, and after no redirect.
        let config = Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let trust = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
        let agent = config.tls_config(trust).timeout_global(Some(PATIENCE)).build().into();
        Ok(Self { agent, url, authorization: format!("Bearer {bearer}") })
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        read(
            self.agent.get(format!("{}{path}", self.url)).header("authorization", &self.authorization).call(),
        )
    }

    pub fn post(&self, path: &str, mut body: Value) -> Result<Value> {
        if let Some(fields) = body.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        let request = self.agent.post(format!("{}{path}", self.url)).content_type("application/json");
        read(request.header("authorization", &self.authorization).send(body.to_string()))
    }
}

fn read(sent: Result<Response<Body>, ureq::Error>) -> Result<Value> {
    let unanswered =
        |why| fault(format!("the host did not answer: {why}"), "see that `modhost serve` is running");
    let mut response = sent.map_err(unanswered)?;
    let status = response.status();
    let body = response.body_mut().read_to_vec().map_err(unanswered)?;
    let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
    if status.is_success() && answer.is_object() {
        return Ok(answer);
    }
    if status == 401 && remote::host().is_some() {
        return Err(fault(
            "the host does not know your token",
            "set MODHOST_TOKEN to your agent's, and run `init` or `global` again",
        ));
    }
    Err(match (answer["error"]["message"].as_str(), answer["error"]["hint"].as_str()) {
        (Some(message), Some(hint)) => fault(message, hint),
        (Some(message), None) => anyhow!("{message}"),
        (None, _) => fault(format!("the host answered {status}"), format!("see `modhost logs {}`", mod_id())),
    })
}
