//! Signing in through the identity provider, with a role by the person's groups.

use std::sync::Arc;

use modhost_common::error::{Code, Result};
use modhost_engine::{
    engine::Engine,
    identity::{IdentityProvider, PendingSignIn, Person, SignInCode},
    operators::{Operator, Role},
};
use modhost_protocol::text::excerpt;

use super::link::console_url;

/// The issuer, if the console signs in through it.
pub fn issuer(engine: &Engine) -> Option<String> {
    engine.config().oidc.as_ref().filter(|oidc| oidc.client_id.is_some()).map(|oidc| oidc.issuer.clone())
}

pub async fn begin(engine: &Engine) -> Result<PendingSignIn> {
    provider(engine)?.begin_sign_in(&console_url(engine)?).await
}

pub async fn finish(engine: &Engine, code: SignInCode) -> Result<Person> {
    provider(engine)?.finish_sign_in(&console_url(engine)?, code).await
}

/// Fails unless one of the person's groups has a role.
pub fn operator_for(engine: &Engine, person: &Person) -> Result<Operator> {
    let config = engine.config();
    let roles = config
        .oidc
        .iter()
        .flat_map(|oidc| [(Role::Admin, &oidc.admin_groups), (Role::Viewer, &oidc.viewer_groups)]);
    let role = roles
        .filter(|(_, groups)| groups.iter().any(|group| person.groups.contains(group)))
        .map(|(role, _)| role)
        .max();
    let no_role = || {
        let groups = excerpt(&Vec::from_iter(person.groups.iter().map(String::as_str)).join(", "));
        let why = if groups.is_empty() {
            "the provider names no group of theirs".into()
        } else {
            format!("none of their groups has one: {groups}")
        };
        Code::Forbidden
            .because(format!("`{}` has no role here, since {why}", person.name))
            .fix("the operator names the groups in `oidc.admin_groups` and `oidc.viewer_groups`")
    };
    Ok(Operator { name: Some(person.name.clone()), role: role.ok_or_else(no_role)?, token_hash: None })
}

fn provider(engine: &Engine) -> Result<Arc<dyn IdentityProvider>> {
    engine.identity_provider().ok_or_else(|| {
        Code::NotFound("no_identity_provider")
            .because("this host has no identity provider")
            .fix("set `[oidc]` in modhost.toml")
    })
}
