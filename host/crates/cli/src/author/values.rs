//! Settings and secrets that an author hands to a scratch host.

use std::{env, sync::Arc};

use modhost_common::{
    error::{Code, Error, Result},
    release::Release,
};
use modhost_engine::{engine::Engine, operations::values, values::Author};
use modhost_protocol::{RawJson, messages::ValueKind};
use serde_json::{Value, json};

use super::application::StandIn;

#[derive(Clone, Default)]
pub struct Given {
    /// Keys, and values as people type them.
    pub settings: Vec<(String, String)>,
    /// Keys, and the variables that hold their values.
    pub secrets: Vec<(String, String)>,
    pub application: StandIn,
}

impl Given {
    pub async fn apply(&self, engine: &Engine, id: &str) -> Result<()> {
        // If the mod fails to start with a value, its real start will report that.
        let set = async |kind, key, value| match values::set_value(
            engine,
            values::Owner::of_mod(id),
            kind,
            key,
            &value,
        )
        .await
        {
            Err(error) if error.code == Code::StartFailed => Ok(()),
            other => other,
        };
        for (key, typed) in &self.settings {
            set(ValueKind::Setting, key, values::interpret_setting(engine, id, key, typed).await?).await?;
        }
        for (key, variable) in &self.secrets {
            // The name is not quoted: it may be the secret itself, given by mistake.
            let unset = |_| {
                let error =
                    Code::InvalidArguments.because(format!("the variable for the secret `{key}` is not set"));
                error.fix("--secret takes KEY=VARIABLE, the name of a variable that holds the value")
            };
            set(ValueKind::Secret, key, raw(&env::var(variable).map_err(unset)?.into())?).await?;
        }
        Ok(())
    }
}

/// Makes up the required values that are missing, where it can, and returns their keys.
pub async fn make_up_required(engine: &Engine, release: &Arc<Release>) -> Result<Vec<String>> {
    let values = engine.context().values(release);
    let manifest = &release.manifest;
    let mut made_up = Vec::new();
    for key in manifest.secrets.iter().filter(|(_, secret)| secret.required).map(|(key, _)| key) {
        if !values.has_secret(key).await? {
            values
                .set(ValueKind::Secret, key, &raw(&"made-up-secret".into())?, None, Author::Operator)
                .await?;
            made_up.push(key.clone());
        }
    }
    for (key, setting) in manifest.settings.iter().filter(|(_, setting)| setting.required) {
        let schema = &setting.schema;
        let named = [&schema["examples"][0], &schema["const"], &schema["enum"][0], &schema["minimum"]]
            .map(Value::clone);
        let guesses =
            named.into_iter().chain([json!("made-up"), json!(1), json!(false), json!([]), json!({})]);
        let fitting = guesses.filter(|guess| !guess.is_null()).filter_map(|guess| raw(&guess).ok());
        for guess in Vec::from_iter(fitting) {
            if values.setting(key).await?.as_str() == "null"
                && values.check_setting(key, &guess).await.is_ok()
            {
                values.set(ValueKind::Setting, key, &guess, None, Author::Operator).await?;
                made_up.push(key.clone());
            }
        }
    }
    Ok(made_up)
}

fn raw(value: &Value) -> Result<RawJson> {
    RawJson::from_value(value).map_err(|why| Error::invalid_json("the value", &why))
}
