//! The verbs for signing in to the console.

use http::HeaderMap;
use jiff::Timestamp;
use modhost_common::{
    error::{Code, Result},
    net::web::bearer_token,
};
use modhost_engine::engine::{
    Engine,
    verb::{Input, Role, Verb, Verbs},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Sessions,
    link::{ConsoleLink, console_link},
};
use crate::Console;

pub const NEW_LINK: Verb<0, ConsoleLink> = Verb::post("new_link", "console/links")
    .summary("Make a link that signs one browser in.")
    .answers("The link")
    .audit("console.link");

pub const SIGN_IN: Verb<0, Session> = Verb::post("sign_in", "console/session")
    .summary("Open a session. The bearer token is a link's code, or the operator's token.")
    .answers("The session's token, which is shown only this once")
    .least_role(Role::Anyone)
    .audit("console.sign-in");

pub const SIGN_OUT: Verb<0, SignedOut> = Verb::post("sign_out", "console/sign-out")
    .summary("End the session whose token this request carries.")
    .answers("The session has ended")
    .audit("console.sign-out");

pub const SIGN_ALL_OUT: Verb<0, SignedOut> = Verb::delete("sign_all_out", "console/sessions")
    .summary("End every session and link.")
    .answers("All sessions and links have ended")
    .audit("console.sign-out");

pub(crate) fn verbs() -> Verbs {
    Verbs::new()
        .add(NEW_LINK, async |engine, _| console_link(&engine).await)
        .add(SIGN_IN, sign_in)
        .add(SIGN_OUT, async |engine, Input { headers, .. }| {
            let token = bearer_token(&headers).unwrap_or_default();
            Ok(SignedOut { ended: engine.service::<Console>()?.sessions.sign_out(Some(token)).await? })
        })
        .add(SIGN_ALL_OUT, async |engine, _| {
            Ok(SignedOut { ended: engine.service::<Console>()?.sessions.sign_out(None).await? })
        })
}

async fn sign_in(engine: Engine, Input { headers, audit, .. }: Input<0>) -> Result<Session> {
    let console = engine.service::<Console>()?;
    // Anyone may try, so refusals are not recorded: they could push all else out of the audit trail.
    let credential =
        check_credential(&engine, &console.sessions, &headers).await.inspect_err(|_| audit.skip())?;
    audit.set_subject(Some(credential.into()));
    let (token, expires_at) = console.sessions.new_session().await?;
    Ok(Session { token, expires_at })
}

/// Returns a description of the credential, for the audit trail.
async fn check_credential(engine: &Engine, sessions: &Sessions, headers: &HeaderMap) -> Result<&'static str> {
    engine.origin_policy().check_own_page(headers)?;
    let shown = bearer_token(headers).unwrap_or_default();
    if engine.is_operator_token(shown) {
        return Ok("the operator's token");
    }
    if sessions.use_up_link(shown).await? {
        return Ok("a link");
    }
    Err(Code::Unauthenticated
        .because("that is not the operator's token, nor a link that is still good")
        .fix("a link works once, within an hour; `modhost console` prints a new one"))
}
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    /// It stands for the operator's token.
    pub token: String,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SignedOut {
    /// How many sessions and links have ended.
    pub ended: u64,
}
