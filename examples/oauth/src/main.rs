//! An OAuth callback. The operator calls `POST /connect` and opens the URL that it returns; the provider then sends
//! the browser to `/callback`. That address is built from `base_url`, which follows the host's `public_url`.

use std::time::{Duration, SystemTime};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use mod_sdk::{Access, Error, Host, Mod, Query, Response, Result, Route, Secret, Value, json};
use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;
use sha2::{Digest, Sha256};

/// The flow that is under way. It is kept in the host and not in memory, so it outlasts a crash or an upgrade.
const FLOW: &str = "flow";
const FLOW_LIFETIME: Duration = Duration::from_secs(600);

fn main() {
    // A code is good for one exchange, so this `GET` must not be delivered twice.
    let callback = Route::get("/callback", callback).access(Access::Public).idempotent(false);
    Mod::new().post("/connect", connect).get("/connection", connection).register(callback).run()
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Provider {
    authorize_url: String,
    token_url: String,
    client_id: String,
    scope: String,
}

async fn connect(host: Host) -> Result<Value> {
    let provider: Provider = host.settings().all().await?;
    let (state, verifier) = (random()?, random()?);
    let expires = (SystemTime::UNIX_EPOCH.elapsed()? + FLOW_LIFETIME).as_secs();
    host.secrets().set(FLOW, &Secret::new(format!("{state}\n{verifier}\n{expires}"))).await?;
    let parameters = [
        ("response_type", "code"),
        ("client_id", &provider.client_id),
        ("redirect_uri", &redirect_uri(&host)),
        ("scope", &provider.scope),
        ("state", &state),
        ("code_challenge", &URL_SAFE_NO_PAD.encode(Sha256::digest(&verifier))),
        ("code_challenge_method", "S256"),
    ];
    Ok(json!({"url": Url::parse_with_params(&provider.authorize_url, parameters)?.as_str()}))
}

#[derive(Deserialize, JsonSchema)]
struct Outcome {
    state: String,
    /// Absent if the person said no.
    code: Option<String>,
}

async fn callback(host: Host, Query(outcome): Query<Outcome>) -> Result<Response> {
    let verifier = take_flow(&host, &outcome.state).await?;
    let code = outcome.code.ok_or_else(|| Error::forbidden("access was not granted"))?;
    let token = exchange(&host, &code, &verifier).await?;
    host.secrets().set("accessToken", &token).await?;
    Ok(Response::html("<!doctype html><title>Connected</title><p>Connected. You can close this page."))
}

async fn connection(host: Host) -> Result<Value> {
    Ok(json!({"connected": host.secrets().has("accessToken").await?}))
}

/// Anyone can call the callback, so it counts only with the flow's own `state`, and only once.
async fn take_flow(host: &Host, shown_state: &str) -> Result<Secret> {
    let unknown = || Error::bad_request("this sign-in is unknown or too old; begin again");
    let flow = host.secrets().get(FLOW).await?.ok_or_else(unknown)?;
    let [state, verifier, expires] = flow.expose().lines().collect::<Vec<_>>()[..] else {
        return Err(unknown());
    };
    let is_valid = Secret::new(state).matches(shown_state)
        && SystemTime::UNIX_EPOCH.elapsed()?.as_secs() < expires.parse()?;
    if is_valid && host.secrets().clear(FLOW).await? { Ok(Secret::new(verifier)) } else { Err(unknown()) }
}

async fn exchange(host: &Host, code: &str, verifier: &Secret) -> Result<Secret> {
    #[derive(Deserialize)]
    struct Granted {
        access_token: String,
    }

    let (provider, client_secret) =
        (host.settings().all::<Provider>().await?, host.secrets().require("clientSecret").await?);
    let form = [
        ("grant_type", "authorization_code"),
        ("code", code),
        ("code_verifier", verifier.expose()),
        ("redirect_uri", &redirect_uri(host)),
        ("client_id", &provider.client_id),
        ("client_secret", client_secret.expose()),
    ];
    let request =
        reqwest::Client::builder().build()?.post(&provider.token_url).header("accept", "application/json");
    let granted: Granted = request.form(&form).send().await?.error_for_status()?.json().await?;
    Ok(Secret::new(granted.access_token))
}

fn redirect_uri(host: &Host) -> String {
    format!("{}/callback", host.base_url())
}

fn random() -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes)?;
    Ok(URL_SAFE_NO_PAD.encode(bytes))
}
