//! The verbs for signing in to the console.

use http::HeaderMap;
use jiff::Timestamp;
use modhost_common::{
    error::{Code, Error, Result},
    net::web::bearer_token,
};
use modhost_engine::{
    engine::{
        Engine,
        verb::{Input, Verb, Verbs},
    },
    identity::{PendingSignIn, SignInCode},
    operators::{Operator, Role},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Sessions,
    link::{ConsoleLink, console_link},
    provider,
};
use crate::Console;

pub const NEW_LINK: Verb<0, ConsoleLink> = Verb::post("new_link", "console/links")
    .summary("Make a link that signs one browser in.")
    .answers("The link")
    .for_viewers()
    .audit("console.link");

pub const SIGN_IN: Verb<0, Session> = Verb::post("sign_in", "console/session")
    .summary("Open a session. The bearer token is a link's code, or an operator's token.")
    .answers("The session's token, which is shown only this once")
    .for_anyone()
    .audit("console.sign-in");

pub const SHOW_PROVIDER: Verb<0, ProviderInfo> = Verb::get("show_provider", "console/provider")
    .summary("Show whether the console signs in through an identity provider.")
    .answers("The provider, if there is one")
    .for_anyone();

pub const BEGIN_SIGN_IN: Verb<0, PendingSignIn> = Verb::post("begin_sign_in", "console/provider")
    .summary("Begin a sign-in through the identity provider.")
    .answers("Where the user signs in, and what the browser must keep until it is back")
    .for_anyone();

pub const FINISH_SIGN_IN: Verb<0, Session, SignInCode> = Verb::put("finish_sign_in", "console/provider")
    .summary("Open a session with the code that the identity provider has sent the browser back with.")
    .answers("The session's token, which is shown only this once")
    .for_anyone()
    .audit("console.sign-in");

pub const SIGN_OUT: Verb<0, SignedOut> = Verb::post("sign_out", "console/sign-out")
    .summary("End the session whose token this request carries.")
    .answers("The session has ended")
    .for_viewers()
    .audit("console.sign-out");

pub const SIGN_ALL_OUT: Verb<0, SignedOut> = Verb::delete("sign_all_out", "console/sessions")
    .summary("End every session and link.")
    .answers("All sessions and links have ended")
    .audit("console.sign-out");

pub(crate) fn verbs() -> Verbs {
    Verbs::new()
        .add(NEW_LINK, async |engine, Input { operator, .. }| console_link(&engine, operator).await)
        .add(SIGN_IN, sign_in)
        .add(SHOW_PROVIDER, async |engine, Input { headers, .. }| {
            engine
                .origin_policy()
                .check_own_page(&headers)
                .map(|()| ProviderInfo { issuer: provider::issuer(&engine) })
        })
        .add(BEGIN_SIGN_IN, async |engine, Input { headers, .. }| {
            engine.origin_policy().check_own_page(&headers)?;
            provider::begin(&engine).await
        })
        .add(FINISH_SIGN_IN, finish_sign_in)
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
    let (operator, credential) =
        check_credential(&engine, &console.sessions, &headers).await.inspect_err(|_| audit.skip())?;
    audit.set_operator(&operator);
    audit.set_subject(Some(credential.into()));
    let (token, expires_at) = console.sessions.new_session(operator).await?;
    Ok(Session { token, expires_at })
}

async fn finish_sign_in(
    engine: Engine,
    Input { headers, body, audit, .. }: Input<0, SignInCode>,
) -> Result<Session> {
    let verify = async {
        engine.origin_policy().check_own_page(&headers)?;
        let person = provider::finish(&engine, body).await?;
        Ok::<_, Error>((provider::operator_for(&engine, &person)?, person.subject))
    };
    let (operator, subject) = verify.await.inspect_err(|_| audit.skip())?;
    audit.set_operator(&operator);
    audit.set_subject(Some(format!("as {}, {subject}", operator.role.name())));
    let (token, expires_at) = engine.service::<Console>()?.sessions.new_session(operator).await?;
    Ok(Session { token, expires_at })
}

/// Returns whose credential it is, and a description of it for the audit trail.
async fn check_credential(
    engine: &Engine,
    sessions: &Sessions,
    headers: &HeaderMap,
) -> Result<(Operator, &'static str)> {
    engine.origin_policy().check_own_page(headers)?;
    let shown = bearer_token(headers).unwrap_or_default();
    if let Some(operator) = engine.operator_with(shown) {
        return operator.require(Role::Viewer).map(|()| (operator, "the operator's token"));
    }
    if let Some(operator) = sessions.use_up_link(shown).await? {
        return Ok((operator, "a link"));
    }
    Err(Code::Unauthenticated
        .because("that is not the operator's token, nor a link that is still good")
        .fix("a link works once, within an hour; `modhost console` prints a new one"))
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ProviderInfo {
    pub issuer: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    /// It stands for the operator who has signed in.
    pub token: String,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SignedOut {
    /// How many sessions and links have ended.
    pub ended: u64,
}
