//! A server whose origin, or whose upstream, is in a setting or a secret. When that value changes, the server's other
//! secrets stay with the address that they were set for.

use modhost_common::{
    error::{Code, Result},
    release::destination,
};
use modhost_protocol::{manifest::references, messages::ValueKind};
use modhost_store::values::{Transfer, ValueWrite, Written};

use super::Values;

impl Values {
    /// The settings and secrets that are referred to in the server's [`destination::addresses`].
    pub fn address_keys(&self) -> Vec<(ValueKind, String)> {
        let addresses = destination::addresses(&self.release.manifest);
        addresses
            .iter()
            .flat_map(|address| references(address))
            .map(|(_, kind, key)| (kind, key.into()))
            .collect()
    }

    /// What its addresses name once `changes` are stored: each is a value as the store has it, or `None` for one that is
    /// deleted.
    pub async fn origin_with(&self, changes: &[(ValueKind, &str, Option<&str>)]) -> Result<Option<String>> {
        let mut addresses = destination::addresses(&self.release.manifest);
        for address in &mut addresses {
            let template = address.clone();
            // References are replaced from the end, so that the offsets of earlier ones stay valid.
            for (place, kind, key) in references(&template).collect::<Vec<_>>().into_iter().rev() {
                let text = match changes.iter().find(|change| (change.0, change.1) == (kind, key)) {
                    Some((.., stored)) => self.text_of(kind, key, *stored),
                    None => {
                        self.text_of(kind, key, self.stored(kind, key).await?.as_deref().map(String::as_str))
                    }
                };
                let Some(text) = text else { return Ok(None) };
                address.replace_range(place, &text);
            }
        }
        Ok(destination::named_by(&self.release.manifest, &addresses))
    }

    /// Makes a write to one of the [`Values::address_keys`].
    pub(super) async fn write_address(&self, key: &str, write: ValueWrite<'_>) -> Result<Written> {
        let before = match self.origin_with(&[]).await {
            Err(error) if error.code == Code::StoreUnavailable => return Err(error),
            // A secret that cannot be decrypted can still be replaced or cleared.
            read => read.unwrap_or_default(),
        };
        let after = self.origin_with(&[(write.kind, key, write.value)]).await.unwrap_or_default();
        if before == after {
            return self.store.write_value(write).await;
        }
        let id = self.release.id();
        let in_use = self.release.destination.as_deref().unwrap_or_default();
        let keys = self.address_keys();
        let secrets = keys.iter().filter(|(kind, _)| *kind == ValueKind::Secret);
        let except: Vec<_> = secrets.map(|(_, key)| key.as_str()).collect();
        if let Some(origin) = &before {
            self.store.move_secrets(id, Transfer { from: in_use, to: origin, except: &except }).await?;
        }
        let written = self.store.write_value(write).await;
        let Some(origin) = (if written.is_ok() { &after } else { &before }) else { return written };
        let generation =
            self.store.copy_secrets(id, Transfer { from: origin, to: in_use, except: &except }).await?;
        written.map(|written| Written { generation: generation.or(written.generation), ..written })
    }

    fn text_of(&self, kind: ValueKind, key: &str, stored: Option<&str>) -> Option<String> {
        let manifest = &self.release.manifest;
        match (kind, stored) {
            (ValueKind::Secret, Some(secret)) => Some(secret.into()),
            (ValueKind::Secret, None) => manifest.secrets.get(key)?.default.clone(),
            (ValueKind::Setting, Some(json)) => Some(Self::as_variable(&serde_json::from_str(json).ok()?)),
            (ValueKind::Setting, None) => {
                Some(Self::as_variable(manifest.settings.get(key)?.default_value()?))
            }
        }
    }
}
