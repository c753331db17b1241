//! Connecting MCP servers.

use std::{collections::BTreeMap, sync::Arc};

use modhost_common::{
    error::{Code, Error, Result},
    release::{Overrides, Release, destination, overrides::INSTANCES},
};
use modhost_engine::{
    engine::Engine,
    operations::{
        install,
        install::{InstallOutcome, Terms},
        releases::destinations,
        status::permissions,
        values,
    },
};
use modhost_package::{
    Staged,
    servers::{Definition, DefinitionContext, ServerSpec},
};
use modhost_protocol::{ModId, RawJson, manifest::Policy, messages::ValueKind, text::excerpt};
use modhost_store::{mods::Source, values::Transfer};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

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
    /// All agents share one instance. Without it, a new server has one for each agent, and an installed one stays as it is.
    #[serde(default)]
    pub shared: bool,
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
    /// The commands that allow all of that, one a line.
    pub allowed_by: Option<String>,
    pub warnings: Vec<String>,
}

pub async fn connect(
    engine: &Engine,
    ConnectRequest { id, server, replace, dry_run, shared }: ConnectRequest,
) -> Result<Connected> {
    let id: ModId = id.parse().map_err(|why| {
        let fix = ModId::from_name(&id)
            .map_or("choose one such as `github`".into(), |near| format!("use `{near}`"));
        Code::InvalidArguments.because(format!("`{}` cannot be an id: {why}", excerpt(&id))).fix(fix)
    })?;
    let (definition, staged) = stage_server(engine, &id, server, ServerSpec::define).await?;
    let Definition { secrets, lacks, allowed_by, mut warnings, .. } = definition;
    let release = install::release_of(engine, &staged).await?;
    let installed = engine.store().installed(&id).await?;
    let old = installed.map(|record| engine.current_release(&record)).transpose()?;
    let taken = |by: &str, fix: String| {
        Err(Code::Conflict.because(format!("the id `{id}` is taken by {by}")).fix(fix))
    };
    let (outcome, release) = match old {
        Some(old) if old.manifest.mcp_server().is_none() => {
            return taken("a mod that is no MCP server", "choose another".into());
        }
        Some(old) if !replace && !is_same_server(&old, &release) => {
            let fix = format!("to replace it, run `modhost uninstall {id}` first");
            return taken("a server that is set up differently", fix);
        }
        Some(old) if !replace => {
            // A second import keeps the values that are stored, and adds those that are not.
            let values = engine.context().values(&old);
            for (key, secret) in
                secrets.iter().filter(|(key, _)| !dry_run && old.manifest.secrets.contains_key(*key))
            {
                if !values.has_secret(key).await? {
                    values::set_value(
                        engine,
                        values::Owner::of_mod(id.as_str()),
                        ValueKind::Secret,
                        key,
                        &raw_secret(secret)?,
                    )
                    .await?;
                }
            }
            let differing = differing_values(engine, &old, &release, &secrets).await?;
            warnings.extend(
                differing
                    .iter()
                    .map(|key| format!("it keeps its stored `{key}`, which differs from the file's")),
            );
            (InstallOutcome::Unchanged, old)
        }
        old => {
            let is_same = old.as_ref().is_some_and(|old| old.digest == release.digest)
                && differing_values(engine, &release, &release, &secrets).await?.is_empty();
            let outcome = match &old {
                None => InstallOutcome::Installed,
                Some(_) if is_same => InstallOutcome::Unchanged,
                Some(_) => InstallOutcome::Upgraded,
            };
            if !dry_run {
                let policy_before = if shared { share(engine, &id).await? } else { None };
                let installed = install_server(engine, &release, staged, &secrets, old.as_ref()).await;
                // A later attempt without the flag must not find it shared.
                if let Some(policy) = policy_before.filter(|_| installed.is_err())
                    && engine.store().installed(&id).await?.is_none()
                {
                    engine.store().set_policy(&id, &policy).await?;
                }
                warnings.extend(installed?);
                if let Some(generation) =
                    engine.store().generation(&id).await?.filter(|_| shared && old.is_some())
                {
                    engine.settle(&id, generation).await?;
                }
            }
            (outcome, release)
        }
    };
    let declared = &release.manifest.policy.permissions;
    let allowed = engine.config().policy_for(&release).permissions;
    for lost in permissions::gained(&allowed, declared) {
        warnings.push(format!("it may not {lost}, because of what `modhost policy list {id}` shows"));
    }
    let values = engine.context().values(&release);
    let mut needed_secrets = Vec::new();
    for (key, declared) in &release.manifest.secrets {
        if declared.required && !secrets.contains_key(key) && !values.has_secret(key).await? {
            needed_secrets.push(key.clone());
        }
    }
    for (key, other) in destinations::withheld_secrets(engine, &release)
        .await?
        .iter()
        .filter(|(key, _)| !secrets.contains_key(*key))
    {
        warnings.push(format!("its secret `{key}` was set for {other}, so this server does not get it"));
    }
    let secrets = secrets.into_keys().filter(|key| release.manifest.secrets.contains_key(key)).collect();
    Ok(Connected { id: id.into(), outcome, secrets, needed_secrets, lacks, allowed_by, warnings })
}

pub async fn stage_server(
    engine: &Engine,
    id: &ModId,
    server: ServerSpec,
    define: fn(&ServerSpec, &DefinitionContext) -> Result<Definition>,
) -> Result<(Definition, Staged)> {
    let mut overridden = Policy::default();
    engine.store().policy(id).await?.apply_to(&mut overridden);
    if let Some(table) = engine.config().mods.get(id) {
        table.apply_to(&mut overridden);
    }
    let root = engine.root().clone();
    let limits = engine.config().limits;
    let context =
        DefinitionContext { id: id.clone(), private: root.private_paths(), allowed: overridden.permissions };
    let stage = move || {
        let definition = define(&server, &context)?;
        let mut staged = modhost_package::stage_manifest(&definition.manifest, &root, &limits)?;
        staged.provenance.plain = server.plain;
        Ok((definition, staged))
    };
    tokio::task::spawn_blocking(stage).await?
}

/// Has all agents share the mod's instance, by its stored policy. Returns the policy before, if that has changed.
async fn share(engine: &Engine, id: &ModId) -> Result<Option<Overrides>> {
    let store = engine.store();
    store.introduce(id).await?;
    let before = store.policy(id).await?;
    let mut policy = before.clone();
    policy.0.insert(INSTANCES.into(), "shared".into());
    if policy == before {
        return Ok(None);
    }
    store.set_policy(id, &policy).await.map(|_| Some(before))
}

/// Installs the server and returns warnings. If it does not start, the previous values are restored.
async fn install_server(
    engine: &Engine,
    release: &Arc<Release>,
    staged: Staged,
    secrets: &BTreeMap<String, String>,
    old: Option<&Arc<Release>>,
) -> Result<Vec<String>> {
    let id = release.id();
    let store = engine.store();
    // Clear the stored settings, so that a newly given variable replaces a value that was set since the last connect.
    let mut given: Vec<_> =
        release.manifest.settings.keys().map(|key| (ValueKind::Setting, key.clone(), None)).collect();
    for (key, secret) in secrets {
        given.push((ValueKind::Secret, key.clone(), Some(raw_secret(secret)?)));
    }
    store.introduce(id).await?;
    if let Some(old) = old {
        carry_secrets(engine, old, release, secrets).await?;
    }
    let mut earlier = Vec::new();
    let installing = async {
        values::swap_values(engine, release, given, &mut earlier).await?;
        let terms = Terms { source: Source::Folder, allows_new_permissions: true, is_about_to_start: false };
        install::install_staged(engine, staged, terms).await
    };
    let error = match installing.await {
        Ok((_, warnings)) => return Ok(warnings),
        Err(error) => error,
    };
    let current = store.installed(id).await?;
    let is_current = current.as_ref().is_some_and(|now| now.current.digest == release.digest);
    if is_current && old.is_none_or(|old| old.digest != release.digest) {
        return Err(error.during("it is connected, but"));
    }
    values::restore_values(engine, release, earlier).await?;
    if let Some(generation) = store.generation(id).await?.filter(|_| current.is_some()) {
        _ = engine.settle(id, generation).await;
    }
    Err(error)
}

/// Copies secrets to the server's new destination. The destination of the same server changes when a value in its
/// command or URL moves into or out of the vault.
async fn carry_secrets(
    engine: &Engine,
    old: &Arc<Release>,
    new: &Release,
    secrets: &BTreeMap<String, String>,
) -> Result<()> {
    let (Some(from), Some(to)) = (&old.destination, &new.destination) else { return Ok(()) };
    if from == to
        || !is_same_server(old, new)
        || !differing_values(engine, old, new, secrets).await?.is_empty()
    {
        return Ok(());
    }
    // The secret that holds its URL may have been set since it was connected.
    let described = destination::described_origin(&old.manifest);
    if described.is_some() && described != engine.context().values(old).origin_with(&[]).await? {
        return Ok(());
    }
    engine.store().copy_secrets(old.id(), Transfer { from, to, except: &[] }).await.map(drop)
}

/// The keys under which `old` has other values than the secrets and the plain variables of `new`.
async fn differing_values(
    engine: &Engine,
    old: &Arc<Release>,
    new: &Release,
    secrets: &BTreeMap<String, String>,
) -> Result<Vec<String>> {
    let mut given: BTreeMap<_, _> = secrets.iter().map(|(key, secret)| (key, secret.as_str())).collect();
    for (key, setting) in &new.manifest.settings {
        given.extend(setting.default_value().and_then(|default| Some((key, default.as_str()?))));
    }
    let values = engine.context().values(old);
    let mut differing = Vec::new();
    for (key, value) in given {
        let kind =
            if old.manifest.secrets.contains_key(key) { ValueKind::Secret } else { ValueKind::Setting };
        if values.as_text(kind, key).await?.is_some_and(|stored| stored.as_str() != value) {
            differing.push(key.clone());
        }
    }
    Ok(differing)
}

fn is_same_server(old: &Release, new: &Release) -> bool {
    let specs = ServerSpec::recall(&old.manifest).zip(ServerSpec::recall(&new.manifest));
    let is_same_origin =
        destination::described_origin(&old.manifest) == destination::described_origin(&new.manifest);
    is_same_origin && specs.is_some_and(|(old, new)| old.has_shape_of(&new))
}

fn raw_secret(secret: &str) -> Result<RawJson> {
    RawJson::from_value(secret).map_err(|why| Error::invalid_json("a secret", &why))
}
