//! A service whose methods are calls to the application over HTTP.

use std::{sync::Arc, time::Duration};

use modhost_common::{
    config::LiveConfig,
    error::{Result, with_causes},
    net::web,
};
use modhost_protocol::{RawJson, services::ServiceError};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use utoipa::ToSchema;

use super::{Service, ServiceCall};

/// How long a call waits for an application that is restarting.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoteService {
    /// The host posts `{service, method, input, mod, caller}` to it, and takes `{output}` or `{error: {code, message}}`.
    pub url: String,
    pub methods: Vec<String>,
}

struct Endpoint {
    name: String,
    url: String,
    token: String,
    client: reqwest::Client,
    config: LiveConfig,
}

#[derive(Deserialize)]
struct Answer {
    output: Option<RawJson>,
    error: Option<Refusal>,
}

#[derive(Deserialize)]
struct Refusal {
    code: String,
    message: String,
}

impl RemoteService {
    pub(super) fn as_service(&self, name: &str, token: String, config: LiveConfig) -> Result<Service> {
        let client = web::for_url(&self.url)?;
        let endpoint = Arc::new(Endpoint { name: name.into(), url: self.url.clone(), token, client, config });
        Ok(self.methods.iter().fold(Service::new(name), |service, method| {
            let (endpoint, name) = (Arc::clone(&endpoint), method.clone());
            service.method(method, move |call, input| Arc::clone(&endpoint).call(name.clone(), call, input))
        }))
    }
}

impl Endpoint {
    async fn call(
        self: Arc<Self>,
        method: String,
        call: ServiceCall,
        input: Value,
    ) -> Result<Option<RawJson>, ServiceError> {
        let name = &self.name;
        let body = json!({"service": name, "method": method, "input": input, "mod": call.mod_id, "caller": call.caller});
        match self.post(&body).await {
            Ok(Answer { error: Some(Refusal { code, message }), .. }) => {
                Err(ServiceError::new(code, message))
            }
            Ok(Answer { output, .. }) => Ok(output),
            // The mod is not told where the application is.
            Err(why) => {
                tracing::warn!("the service `{name}` failed in `{method}`: {why}");
                Err(ServiceError::new(
                    "service_unavailable",
                    format!("`{name}.{method}` gave no answer; the host's log has the cause"),
                ))
            }
        }
    }

    /// Only a request that was never sent is tried again.
    async fn post(&self, body: &Value) -> Result<Answer, String> {
        let explain = |error: reqwest::Error| with_causes(&error.without_url());
        let deadline = Instant::now() + PATIENCE;
        let mut response = loop {
            match self.client.post(&self.url).bearer_auth(&self.token).json(body).send().await {
                Err(error) if error.is_connect() && Instant::now() < deadline => sleep(RETRY).await,
                sent => break sent.map_err(explain)?,
            }
        };
        let (status, limit, mut bytes) = (response.status(), self.config.limits().message_bytes, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(explain)? {
            if bytes.len() + chunk.len() > limit {
                return Err(format!("its answer is longer than {limit} bytes (limits.message_bytes)"));
            }
            bytes.extend(chunk);
        }
        let answer = serde_json::from_slice(&bytes)
            .ok()
            .filter(|answer: &Answer| status.is_success() || answer.error.is_some());
        answer.ok_or_else(|| {
            format!("it answered {status}, with neither {{output}} nor {{error: {{code, message}}}}")
        })
    }
}
