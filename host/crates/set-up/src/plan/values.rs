//! The settings and secrets in one mod's part of a plan.

use std::sync::Arc;

use modhost_common::{
    error::{Code, Error, Result},
    json::ExactJson,
    release::Release,
};
use modhost_engine::{
    engine::Engine,
    operations::{releases::destinations, values, values::StoredValue},
    values::Values,
};
use modhost_protocol::{
    ModId, RawJson,
    manifest::check_key,
    messages::ValueKind,
    text::{misspelling_of, shorten},
};

use super::{Options, Plan};
use crate::{ModSetUp, SetUpChange, export::own_keys};

const SHOWN_BYTES: usize = 60;

/// Returns the writes for the values that differ, checked against the declarations of the release that is to run.
pub async fn plan_values(
    engine: &Engine,
    release: &Arc<Release>,
    wanted: &ModSetUp,
    options: Options,
    plan: &mut Plan,
) -> Result<Vec<StoredValue>> {
    let id = release.id();
    let manifest = &release.manifest;
    let values = engine.context().values(release);
    let mut given = Vec::new();
    for (key, value) in &wanted.settings {
        given.push((ValueKind::Setting, "settings", key, Some(value.clone())));
    }
    for (key, typed) in &wanted.secret_settings {
        let value = match typed {
            Some(typed) => Some(values::interpret(&values, key, typed).await?),
            None => None,
        };
        given.push((ValueKind::Setting, "secret_settings", key, value));
    }
    for (key, secret) in &wanted.secrets {
        let secret = secret.as_ref().map(RawJson::from_value).transpose();
        let secret = secret.map_err(|why| Error::invalid_json("a secret", &why))?;
        given.push((ValueKind::Secret, "secrets", key, secret));
    }
    let address = values.address_keys();
    let is_moving = moves_origin(&values, wanted).await?;
    let mut writes = Vec::new();
    for (kind, table, key, value) in given {
        let declared: Vec<_> = match kind {
            ValueKind::Setting => manifest.settings.keys().map(String::as_str).collect(),
            ValueKind::Secret => manifest.secrets.keys().map(String::as_str).collect(),
        };
        let field = ["mods", id.as_str(), table, key];
        if let Err(rule) = check_key(key) {
            plan.refuse(&field, Code::InvalidArguments.because("this is not a key").fix(rule));
            continue;
        }
        let stays_behind = is_moving && kind == ValueKind::Secret && !address.contains(&(kind, key.clone()));
        let stored = values.stored(kind, key).await?.filter(|_| !stays_behind);
        let Some(value) = value else {
            if stored.is_none() {
                let is_for_another = kind == ValueKind::Secret
                    && (stays_behind
                        || destinations::secrets_kept_for_others(engine, release).await?.contains_key(key));
                let why = if is_for_another {
                    "the stored value is for another server"
                } else {
                    "no value is stored"
                };
                plan.refuse(&field, Code::NeedsConfig.because(why).fix("give it one"));
            }
            continue;
        };
        let is_stored = stored.is_some_and(|stored| match kind {
            ValueKind::Secret => value.parse::<String>().is_ok_and(|secret| secret == *stored),
            ValueKind::Setting => RawJson::from_slice(stored.as_bytes())
                .is_ok_and(|stored| ExactJson::of(&stored) == ExactJson::of(&value)),
        });
        if is_stored {
            continue;
        }
        if kind == ValueKind::Setting && manifest.secrets.contains_key(key) && !declared.contains(&&**key) {
            let error =
                Code::InvalidArguments.because("this is a secret, whose value may not be in the set-up");
            plan.refuse(
                &field,
                error.fix(r#"move it to `secrets`, as { env = "VARIABLE" } or { file = "PATH" }"#),
            );
            continue;
        }
        let fits = match (values::check_given(engine, &values, kind, key, &value), kind) {
            (Err(error), _) => Err(error),
            (Ok(()), ValueKind::Setting) => values.check_setting(key, &value).await,
            (Ok(()), ValueKind::Secret) => values.check_secret(key, &value).map(drop),
        };
        plan.accept(&field, fits);
        if let Some(near) = misspelling_of(key, declared.iter().copied()) {
            plan.warnings.push(format!("`{id}` declares `{near}`, and not `{key}`; did you mean that?"));
        }
        writes.push((kind, key.clone(), Some(value)));
    }
    // A server's variable is a setting's default, which a stored value would hide.
    let is_variable =
        |key: &String| wanted.server.as_ref().is_some_and(|server| server.env.contains_key(key));
    for kind in [ValueKind::Setting, ValueKind::Secret] {
        let own = own_keys(engine, release, kind).await?;
        let mut keys = values.keys(kind).await?;
        keys.retain(|key| match kind {
            _ if own.contains(key) => false,
            ValueKind::Setting => {
                !wanted.settings.contains_key(key)
                    && !wanted.secret_settings.contains_key(key)
                    && (options.prunes || is_variable(key))
            }
            ValueKind::Secret => !wanted.secrets.contains_key(key) && options.prunes,
        });
        writes.extend(keys.into_iter().map(|key| (kind, key, None)));
    }
    Ok(writes)
}

/// The required values that the release will be without, after these writes.
pub async fn lacking(engine: &Engine, release: &Release, writes: &[StoredValue]) -> Result<Option<String>> {
    let manifest = &release.manifest;
    let mut required = Vec::new();
    let mut lacking = Vec::new();
    for (key, setting) in &manifest.settings {
        required.extend(
            (setting.required && setting.default_value().is_none()).then_some((ValueKind::Setting, key)),
        );
    }
    for (key, secret) in &manifest.secrets {
        required.extend(secret.required.then_some((ValueKind::Secret, key)));
    }
    for (kind, key) in required {
        let has_value = match writes.iter().find(|write| (write.0, &write.1) == (kind, key)) {
            Some((.., value)) => value.is_some(),
            None => engine.store().has_value(release.id(), kind, &release.stored_name(kind, key)).await?,
        };
        lacking.extend((!has_value).then(|| format!("the {} `{key}`", kind.as_str())));
    }
    Ok((!lacking.is_empty()).then(|| lacking.join(" and ")))
}

/// Whether the set-up gives a server another origin or upstream through one of its values.
async fn moves_origin(values: &Values, wanted: &ModSetUp) -> Result<bool> {
    let Some(before) = values.origin_with(&[]).await? else { return Ok(false) };
    let settings =
        wanted.settings.iter().map(|(key, value)| (ValueKind::Setting, key.as_str(), Some(value.as_str())));
    let secrets = wanted.secrets.iter().filter(|(_, secret)| secret.is_some());
    let secrets = secrets.map(|(key, secret)| (ValueKind::Secret, key.as_str(), secret.as_deref()));
    let changes: Vec<_> = settings.chain(secrets).collect();
    Ok(values.origin_with(&changes).await? != Some(before))
}

pub(crate) fn change_of(id: &ModId, wanted: &ModSetUp, (kind, key, value): &StoredValue) -> SetUpChange {
    let (action, detail) = match (kind, value) {
        (ValueKind::Setting, Some(_)) if wanted.secret_settings.contains_key(key) => {
            ("settings.set", String::new())
        }
        (ValueKind::Setting, Some(value)) => ("settings.set", shorten(value.as_str(), SHOWN_BYTES)),
        (ValueKind::Setting, None) => ("settings.unset", String::new()),
        (ValueKind::Secret, Some(_)) => ("secrets.set", String::new()),
        (ValueKind::Secret, None) => ("secrets.clear", String::new()),
    };
    SetUpChange { key: Some(key.clone()), ..SetUpChange::to_mod(action, id, &detail) }
}
