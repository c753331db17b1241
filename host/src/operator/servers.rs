//! Connecting MCP servers, and signing in to remote ones.

use std::{collections::HashMap, sync::Arc};

use modhost_protocol::{ModId, RawJson, manifest::McpServer, messages::ValueKind, text::excerpt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{InstallOutcome, Operator, Status, install::Terms};
use crate::{
    error::{Code, Error, Result},
    package::{
        self,
        servers::{Definition, ServerSpec},
    },
    release::Release,
    runtime::mcp::login::{Pending, Registration},
    services::Author,
    store::{Effect, Source},
    web,
};

/// Sign-ins that wait for their users. A new one for a mod takes the place of the last.
pub(super) type Logins = Arc<Mutex<HashMap<ModId, Arc<Pending>>>>;

pub(super) type StoredValue = (ValueKind, String, Option<RawJson>);

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ConnectRequest {
    pub id: String,
    pub server: ServerSpec,
    /// Lets it take the place of another MCP server with this id.
    #[serde(default)]
    pub replace: bool,
    /// Only says what would be done.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Connected {
    pub id: String,
    pub outcome: InstallOutcome,
    /// The keys of the values that went into the vault.
    pub secrets: Vec<String>,
    /// The keys of the secrets that it cannot start without, and that have no value.
    pub needed_secrets: Vec<String>,
    /// What confinement keeps from it.
    pub lacks: Vec<String>,
    /// The table in modhost.toml that allows all of that.
    pub allowed_by: Option<String>,
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LoginRequest {
    /// Where the server sends the browser afterwards.
    pub redirect_uri: String,
    /// Of an application that was registered by hand. Without it, one is registered.
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    /// Without any, those that the server names.
    #[serde(default)]
    pub scopes: Vec<String>,
}

impl Operator {
    pub async fn connect(
        &self,
        ConnectRequest { id, server, replace, dry_run }: ConnectRequest,
    ) -> Result<Connected> {
        let id: ModId = id.parse().map_err(|why| {
            let fix = ModId::from_name(&id)
                .map_or("choose one such as `github`".into(), |near| format!("use `{near}`"));
            Code::InvalidArguments.because(format!("`{}` cannot be an id: {why}", excerpt(&id))).fix(fix)
        })?;
        let (root, limits, for_definition) = (self.base.root.clone(), self.base.config.limits, id.clone());
        let stage = move || {
            let definition = server.define(&for_definition, &root.private_paths())?;
            package::stage_manifest(&definition.manifest, &root, &limits).map(|staged| (definition, staged))
        };
        let (Definition { secrets, lacks, allowed_by, mut warnings, .. }, staged) =
            tokio::task::spawn_blocking(stage).await??;
        let old = self.base.store.installed(&id).await?;
        let taken = |by: &str, fix: String| {
            Err(Code::Conflict.because(format!("the id `{id}` is taken by {by}")).fix(fix))
        };
        let mut outcome = match &old {
            None => InstallOutcome::Installed,
            Some(old) if old.current.digest == staged.digest => InstallOutcome::Unchanged,
            Some(old) if self.current_release(old)?.manifest.mcp_server().is_none() => {
                return taken("a mod that is no MCP server", "choose another".into());
            }
            Some(_) if !replace => {
                return taken(
                    "a server that is set up differently",
                    format!("to replace it, run `modhost uninstall {id}` first"),
                );
            }
            Some(_) => InstallOutcome::Upgraded,
        };
        let release = Arc::new(Release::load(
            &self.base.root,
            &id,
            &staged.digest,
            &staged.inspected.text,
            Default::default(),
        )?);
        if !dry_run {
            // A variable that is given anew takes the place of one that was set since, but a second import does not.
            let renews = replace || old.is_none();
            let mut given = Vec::new();
            for (key, secret) in &secrets {
                if renews || !self.base.store.has_value(&id, ValueKind::Secret, key).await? {
                    let secret =
                        RawJson::from_value(secret).map_err(|why| Error::invalid_json("a secret", &why))?;
                    given.push((ValueKind::Secret, key.clone(), Some(secret)));
                }
            }
            let settings = release.manifest.settings.keys().filter(|_| renews);
            given.extend(settings.map(|key| (ValueKind::Setting, key.clone(), None)));
            // A running server's successor is tried with them, and a new one has no place for them yet.
            let earlier = if old.is_some() {
                self.swap_values(&release, std::mem::take(&mut given)).await?
            } else {
                Vec::new()
            };
            let terms =
                Terms { source: Source::Folder, allows_new_permissions: true, is_about_to_start: false };
            let taken = self.take_up(staged, terms).await;
            self.swap_values(&release, if taken.is_ok() { given } else { earlier }).await?;
            let settled = match self.base.store.generation(&id).await?.filter(|_| old.is_some()) {
                Some(generation) => self.settle(&id, generation).await,
                None => Ok(()),
            };
            let (done, more) = taken?;
            settled?;
            (outcome, warnings) = (done, [warnings, more].concat());
        }
        let mut needed_secrets = Vec::new();
        for (key, _) in release
            .manifest
            .secrets
            .iter()
            .filter(|(key, secret)| secret.required && !secrets.contains_key(*key))
            .collect::<Vec<_>>()
        {
            needed_secrets.extend(
                (!self.base.store.has_value(&id, ValueKind::Secret, key).await?).then(|| key.clone()),
            );
        }
        Ok(Connected {
            id: id.into(),
            outcome,
            secrets: secrets.into_keys().collect(),
            needed_secrets,
            lacks,
            allowed_by,
            warnings,
        })
    }

    /// Writes or deletes each value, and returns what was stored before.
    pub(super) async fn swap_values(
        &self,
        release: &Arc<Release>,
        new: Vec<StoredValue>,
    ) -> Result<Vec<StoredValue>> {
        let (values, mut earlier) = (self.base.values(release), Vec::new());
        for (kind, key, value) in new {
            let stored = self.base.store.value(release.id(), kind, &key).await?;
            match value {
                Some(value) => values.set(kind, &key, &value, None, Author::Operator).await?,
                None => values.delete(kind, &key, Author::Operator).await?,
            };
            let stored = stored.and_then(|text| match kind {
                ValueKind::Secret => RawJson::from_value(text.as_str()).ok(),
                ValueKind::Setting => RawJson::from_slice(text.as_bytes()).ok(),
            });
            earlier.push((kind, key, stored));
        }
        Ok(earlier)
    }

    /// Returns the URL at which the user signs in.
    pub async fn begin_login(&self, name: &str, request: LoginRequest) -> Result<String> {
        let (record, release) = self.current(name).await?;
        let Some(McpServer::Remote { url, .. }) = self.base.values(&release).filled_server().await? else {
            return Err(Code::Conflict
                .because(format!("`{name}` is not a remote MCP server"))
                .fix(format!("`modhost secrets list {name}` shows the secrets that it takes")));
        };
        let LoginRequest { redirect_uri, client_id, client_secret, scopes } = request;
        let registration = client_id.map(|client_id| Registration { client_id, client_secret });
        let pending = Pending::begin(&url, &redirect_uri, registration, scopes).await;
        let pending = Arc::new(
            pending.map_err(|error| Error { message: web::with_origins_only(&error.message), ..error })?,
        );
        self.logins.lock().insert(record.id, Arc::clone(&pending));
        Ok(pending.authorization_url.clone())
    }

    pub async fn finish_login(&self, name: &str, redirected_to: &str) -> Result<Status> {
        let id = self.find(name).await?.id;
        let pending = self.logins.lock().get(&id).cloned();
        let pending = pending.ok_or_else(|| {
            Code::Conflict
                .because(format!("no sign-in to `{id}` is under way"))
                .fix(format!("run `modhost login {id}`"))
        })?;
        let written = pending
            .finish(redirected_to)
            .await?
            .save(&self.base.store, &id, &self.base.logs.of(&id), Effect::Restart)
            .await?;
        self.logins.lock().remove(&id);
        if let Some(generation) = written.generation {
            self.settle(&id, generation).await.map_err(|error| error.during("the sign-in is stored, but"))?;
        }
        self.status(name).await
    }
}
