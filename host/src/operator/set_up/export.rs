//! Reads the set-up from the store.

use std::collections::BTreeSet;

use modhost_protocol::{ModId, manifest::Manifest, messages::ValueKind, text::excerpt};

use super::{AgentSetUp, Exported, ModSetUp, Operator, SetUp};
use crate::{
    error::Result,
    package::servers::ServerSpec,
    release::Provenance,
    runtime::mcp::login,
    store::{Grant, ModRecord, Source},
};

impl Operator {
    pub async fn export(&self) -> Result<Exported> {
        let (mut set_up, mut warnings) = (SetUp::default(), Vec::new());
        for record in self.base.store.all_installed().await? {
            let (id, release) = (&record.id, self.current_release(&record)?);
            let (mut entry, mut left_out) = (self.origin_of(&record), Vec::new());
            for kind in [ValueKind::Setting, ValueKind::Secret] {
                let own = self.own_keys(id, &release.manifest, kind).await?;
                for key in self.base.store.keys(id, kind).await? {
                    let manifest = &release.manifest;
                    match kind {
                        ValueKind::Setting
                            if manifest.secrets.contains_key(&key)
                                && !manifest.settings.contains_key(&key) =>
                        {
                            let key = excerpt(&key);
                            warnings.push(format!(
                                "the setting `{key}` is left out, since `{id}` now declares it a secret"
                            ));
                        }
                        // A declared one is configuration, even if the mod's own page has set it.
                        ValueKind::Setting if !own.contains(&key) || manifest.settings.contains_key(&key) => {
                            let value = self.base.values(&release).setting(&key).await?;
                            entry.settings.insert(key, value);
                        }
                        ValueKind::Secret if !own.contains(&key) => _ = entry.secrets.insert(key, None),
                        _ => left_out.push(key),
                    }
                }
            }
            if !left_out.is_empty() {
                left_out.sort();
                let keys = excerpt(&left_out.join(", "));
                warnings.push(format!("what `{id}` has stored for itself is left out: {keys}"));
            }
            if entry.source.is_none() && entry.server.is_none() {
                warnings.push(format!("`{id}` was uploaded, so another host needs a `source` added for it"));
            }
            if record.current.source == Source::DropIn {
                warnings.push(format!("`{id}` is a drop-in, so its `source` is inside this root"));
            }
            set_up.mods.insert(id.to_string(), entry);
        }
        for agent in self.base.store.agents().await? {
            let grants = agent.grants.into_iter().map(|(id, grant)| {
                (id.into(), if let Grant::Tools(names) = grant { Some(names) } else { None })
            });
            set_up.agents.insert(agent.id, AgentSetUp { grants: grants.collect() });
        }
        Ok(Exported { set_up, warnings })
    }

    /// Its entry, without values.
    pub(super) fn origin_of(&self, record: &ModRecord) -> ModSetUp {
        let Provenance { location, revision, .. } = &record.current.provenance;
        let release = self.current_release(record).ok().filter(|_| location.is_none());
        let server = release.and_then(|release| ServerSpec::recall(&release.manifest));
        let revision = revision.as_ref().map(|revision| format!("#{revision}")).unwrap_or_default();
        ModSetUp {
            source: location.as_ref().map(|location| format!("{location}{revision}")),
            digest: server.is_none().then(|| record.current.digest.clone()),
            server,
            enabled: record.enabled,
            ..ModSetUp::default()
        }
    }

    /// With the tokens of a sign-in, which the host renews on the server's behalf.
    pub(super) async fn own_keys(
        &self,
        id: &ModId,
        manifest: &Manifest,
        kind: ValueKind,
    ) -> Result<BTreeSet<String>> {
        let mut own = self.base.store.own_keys(id, kind).await?;
        own.extend(
            (kind == ValueKind::Secret && manifest.mcp_server().is_some()).then(|| login::SECRET.into()),
        );
        Ok(own)
    }
}
