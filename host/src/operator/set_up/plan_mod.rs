//! One mod's part of a plan: its release, its values, and whether it is enabled.

use std::sync::Arc;

use modhost_protocol::{
    ModId, RawJson,
    manifest::check_key,
    messages::ValueKind,
    text::{excerpt, nearest, shorten},
};

use super::{
    ModSetUp, Operator, SetUpChange,
    plan::{Options, Plan, Task, Work},
};
use crate::{
    error::{Code, Error, Result},
    exact_json::ExactJson,
    operator::{Allowed, servers::StoredValue},
    package::{
        self, Staged,
        servers::ServerSpec,
        source::{Fetching, Parcel, Source},
    },
    release::Release,
    store::{ModRecord, ReleaseRecord},
    supervisor::State,
};

const SHOWN_BYTES: usize = 60;

impl Operator {
    pub(super) async fn plan_mod(
        &self,
        name: &str,
        wanted: &ModSetUp,
        parcel: Option<Parcel>,
        options: Options,
        plan: &mut Plan,
    ) -> Result<()> {
        let no_id =
            |why| Code::InvalidArguments.because(format!("`{}` cannot be an id: {why}", excerpt(name)));
        let Some(id) = plan.accept(&["mods", name], name.parse::<ModId>().map_err(no_id)) else {
            return Ok(());
        };
        let old = self.base.store.installed(&id).await?;
        let Some((release, staged)) = self.plan_release(&id, wanted, parcel, old.as_ref(), plan).await else {
            return Ok(());
        };
        let mut changes = Vec::new();
        if staged.is_some() {
            let field = ["mods", name, "source"];
            plan.accept(&field, self.check_release(&release.manifest).await);
            // A server's permissions are in the set-up itself.
            if let Some(old) =
                old.as_ref().filter(|_| !options.allows_new_permissions && wanted.server.is_none())
            {
                plan.accept(&field, self.check_permissions(old, &release).await);
            }
            let action = if wanted.server.is_some() { "connect" } else { "install" };
            changes.push(SetUpChange::to_mod(action, &id, &self.describe(&release, old.as_ref()).await?));
        }
        let values = self.plan_values(&release, wanted, options, plan).await?;
        changes.extend(values.iter().map(|value| change_of(&id, value)));

        let is_enabled = old.as_ref().is_some_and(|old| old.enabled);
        match self.lacking(&release, &values).await?.filter(|_| wanted.enabled) {
            Some(keys) if is_enabled && !changes.is_empty() && self.can_run(old.as_ref()).await => {
                let error = Code::NeedsConfig.because(format!("`{id}` would stop, since it needs {keys}"));
                plan.refuse(&["mods", name], error.fix("add that to its settings or secrets"));
            }
            Some(keys) => plan.warnings.push(format!("`{id}` does not start until it has {keys}")),
            None if is_enabled && wanted.enabled && changes.is_empty() => {
                let status = self.status(name).await?;
                if matches!(status.state, State::Failed | State::Backoff) {
                    plan.warnings
                        .push(format!("`{id}` is as wanted, but keeps crashing; see `modhost crashes {id}`"));
                }
            }
            None => {}
        }
        if is_enabled && !wanted.enabled {
            plan.add(SetUpChange::to_mod("disable", &id, ""), Work::Disable(id.clone()));
        }
        if !changes.is_empty() {
            let work = Work::Configure { release, staged: staged.map(Box::new), values };
            plan.tasks.push(Task { work, changes, prunes: false });
        }
        if wanted.enabled && !is_enabled {
            plan.add(SetUpChange::to_mod("enable", &id, ""), Work::Enable(id));
        }
        Ok(())
    }

    /// The release that is to run, with its files unless it is the installed one. `None` after a fault.
    async fn plan_release(
        &self,
        id: &ModId,
        wanted: &ModSetUp,
        parcel: Option<Parcel>,
        old: Option<&ModRecord>,
        plan: &mut Plan,
    ) -> Option<(Arc<Release>, Option<Staged>)> {
        let (had, at) =
            (old.map(|old| self.origin_of(old)).unwrap_or_default(), |key| ["mods", id.as_str(), key]);
        let staged = match (&wanted.server, &wanted.source) {
            (Some(_), _) if wanted.source.is_some() || wanted.digest.is_some() => {
                let error = Code::InvalidArguments.because("an MCP server has no source or digest");
                return plan.accept(&at("source"), Err(error.fix("keep one of the two")));
            }
            (Some(server), _) if had.server.as_ref() == Some(server) => None,
            (Some(server), _) => {
                let field = at(if server.url.is_some() { "url" } else { "command" });
                let (staged, notes) = plan.accept(&field, self.stage_server(id, server.clone()).await)?;
                // A secret variable is declared in two ways, so the digests may differ where the servers do not.
                let differs =
                    had.server.is_none() || had.server != ServerSpec::recall(&staged.inspected.manifest);
                plan.warnings
                    .extend(notes.into_iter().filter(|_| differs).map(|note| format!("`{id}`: {note}")));
                differs.then_some(staged)
            }
            (None, Some(source)) if parcel.is_some() || !wanted.is_pinned_to(&had) => Some(plan.accept(
                &at("source"),
                self.stage_source(id, source, parcel, wanted.digest.is_some()).await,
            )?),
            (None, _) => None,
        };
        let Some(found) = staged.as_ref().map(|staged| &staged.digest).or(old.map(|old| &old.current.digest))
        else {
            let error = Code::ModNotFound.because(format!("`{id}` is not installed, and has no source"));
            let fix = "add a `source`, a `command` or a `url`; `modhost reload` takes up a drop-in";
            return plan.accept(&["mods", id.as_str()], Err(error.fix(fix)));
        };
        if wanted.digest.as_ref().is_some_and(|pin| pin != found) {
            let holder = if staged.is_some() { "the source holds" } else { "the installed release has" };
            let error =
                Code::InvalidPackage.because(format!("{holder} other files than those that are pinned"));
            return plan.accept(
                &at("digest"),
                Err(error.fix(format!("if you want these, write digest = \"{found}\""))),
            );
        }
        // The same files from another source are taken up too, so that the source is remembered.
        let is_news = |staged: &Staged, old: &ReleaseRecord| {
            let (new, had) = (&staged.provenance, &old.provenance);
            old.digest != staged.digest || (&new.location, &new.revision) != (&had.location, &had.revision)
        };
        let staged = staged.filter(|staged| old.is_none_or(|old| is_news(staged, &old.current)));
        let release = match &staged {
            Some(Staged { digest, inspected, provenance, .. }) => {
                Release::load(&self.base.root, id, digest, &inspected.text, provenance.clone()).map(Arc::new)
            }
            None => self.current_release(old?),
        };
        Some((plan.accept(&["mods", id.as_str()], release)?, staged))
    }

    /// With what the operator should know of it.
    async fn stage_server(&self, id: &ModId, server: ServerSpec) -> Result<(Staged, Vec<String>)> {
        let (id, root, limits) = (id.clone(), self.base.root.clone(), self.base.config.limits);
        let stage = move || {
            let definition = server.define_without_secrets(&id, &root.private_paths())?;
            let lacks = definition.lacks.iter().map(|lack| format!("confined, it lacks {lack}"));
            let notes = lacks.chain(definition.warnings).collect();
            Ok((package::stage_manifest(&definition.manifest, &root, &limits)?, notes))
        };
        tokio::task::spawn_blocking(stage).await?
    }

    async fn stage_source(
        &self,
        id: &ModId,
        source: &str,
        parcel: Option<Parcel>,
        is_pinned: bool,
    ) -> Result<Staged> {
        let parcel = match (parcel, Source::parse(source)?) {
            (Some(parcel), _) => parcel,
            (None, Source::Path(path)) if !path.is_absolute() => {
                let error =
                    Code::InvalidArguments.because(format!("{} is not an absolute path", path.display()));
                return Err(error.fix("write it in full, as the host's machine has it"));
            }
            (None, source) => {
                let (folder, limits) = (self.base.root.staging(), &self.base.config.limits);
                let how =
                    Fetching { folder: &folder, limits, may_ask: false, is_pinned, on_progress: &|_, _| () };
                source.fetch(&how).await?
            }
        };
        let staged = self.stage(parcel, None).await?;
        match &staged.inspected.manifest.id {
            found if found == id => Ok(staged),
            found => Err(Code::InvalidPackage
                .because(format!("the source holds the mod `{found}`, and not `{id}`"))
                .fix(format!("name the table [mods.{found}]"))),
        }
    }

    async fn describe(&self, release: &Arc<Release>, old: Option<&ModRecord>) -> Result<String> {
        let (old, mut text) =
            (old.and_then(|old| self.current_release(old).ok()), release.label().to_owned());
        if old.as_ref().is_some_and(|old| old.digest == release.digest) {
            return Ok(text + ", with the same files from another source");
        }
        text.extend(old.map(|old| format!(", in place of {}", old.label())));
        let allowed = Allowed::from(&self.base.permissions(release).await?).in_words();
        text.extend((!allowed.is_empty()).then(|| format!("; it may {}", allowed.join(", "))));
        Ok(text)
    }

    /// The values that differ. They are held to the declarations of the release that is to run.
    async fn plan_values(
        &self,
        release: &Arc<Release>,
        wanted: &ModSetUp,
        options: Options,
        plan: &mut Plan,
    ) -> Result<Vec<StoredValue>> {
        let (id, store, values) = (release.id(), &self.base.store, self.base.values(release));
        let (manifest, mut given, mut writes) = (&release.manifest, Vec::new(), Vec::new());
        given.extend(
            wanted.settings.iter().map(|(key, value)| (ValueKind::Setting, key, Some(value.clone()))),
        );
        for (key, secret) in &wanted.secrets {
            let secret = secret.as_ref().map(RawJson::from_value).transpose();
            given.push((
                ValueKind::Secret,
                key,
                secret.map_err(|why| Error::invalid_json("a secret", &why))?,
            ));
        }
        for (kind, key, value) in given {
            let (table, declared): (_, Vec<_>) = match kind {
                ValueKind::Setting => ("settings", manifest.settings.keys().map(String::as_str).collect()),
                ValueKind::Secret => ("secrets", manifest.secrets.keys().map(String::as_str).collect()),
            };
            let field = ["mods", id.as_str(), table, key];
            if let Err(rule) = check_key(key) {
                plan.refuse(&field, Code::InvalidArguments.because("this is not a key").fix(rule));
                continue;
            }
            let Some(value) = value else {
                if !store.has_value(id, kind, key).await? {
                    plan.refuse(&field, Code::NeedsConfig.because("no value is stored").fix("give it one"));
                }
                continue;
            };
            let is_stored = store.value(id, kind, key).await?.is_some_and(|stored| match kind {
                ValueKind::Secret => value.parse::<String>().is_ok_and(|secret| secret == *stored),
                ValueKind::Setting => RawJson::from_slice(stored.as_bytes())
                    .is_ok_and(|stored| ExactJson::of(&stored) == ExactJson::of(&value)),
            });
            if is_stored {
                continue;
            }
            if kind == ValueKind::Setting && manifest.secrets.contains_key(key) && !declared.contains(&&**key)
            {
                let error =
                    Code::InvalidArguments.because("this is a secret, whose value may not be in the set-up");
                plan.refuse(
                    &field,
                    error.fix(r#"move it to `secrets`, as { env = "VARIABLE" } or { file = "PATH" }"#),
                );
                continue;
            }
            let fits = self.check_given(&values, kind, key, &value).and_then(|()| match kind {
                ValueKind::Setting => values.check_setting(key, &value),
                ValueKind::Secret => values.check_secret(key, &value).map(drop),
            });
            plan.accept(&field, fits);
            if let Some(near) = nearest(key, declared.iter().copied()).filter(|_| !declared.contains(&&**key))
            {
                plan.warnings.push(format!("`{id}` declares `{near}`, and not `{key}`; did you mean that?"));
            }
            writes.push((kind, key.clone(), Some(value)));
        }
        // A server's variable is a setting's default, which a stored value would hide.
        let is_variable =
            |key: &String| wanted.server.as_ref().is_some_and(|server| server.env.contains_key(key));
        for kind in [ValueKind::Setting, ValueKind::Secret] {
            let (own, mut keys) = (self.own_keys(id, manifest, kind).await?, store.keys(id, kind).await?);
            keys.retain(|key| match kind {
                _ if own.contains(key) => false,
                ValueKind::Setting => {
                    !wanted.settings.contains_key(key) && (options.prunes || is_variable(key))
                }
                ValueKind::Secret => !wanted.secrets.contains_key(key) && options.prunes,
            });
            keys.sort();
            writes.extend(keys.into_iter().map(|key| (kind, key, None)));
        }
        Ok(writes)
    }

    /// The required values that the release will be without, after these writes.
    async fn lacking(&self, release: &Release, writes: &[StoredValue]) -> Result<Option<String>> {
        let (manifest, mut required, mut lacking) = (&release.manifest, Vec::new(), Vec::new());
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
                None => self.base.store.has_value(release.id(), kind, key).await?,
            };
            lacking.extend((!has_value).then(|| format!("the {} `{key}`", kind.as_str())));
        }
        Ok((!lacking.is_empty()).then(|| lacking.join(" and ")))
    }
}

fn change_of(id: &ModId, (kind, key, value): &StoredValue) -> SetUpChange {
    let (action, detail) = match (kind, value) {
        (ValueKind::Setting, Some(value)) => ("settings.set", shorten(value.as_str(), SHOWN_BYTES)),
        (ValueKind::Setting, None) => ("settings.unset", String::new()),
        (ValueKind::Secret, Some(_)) => ("secrets.set", String::new()),
        (ValueKind::Secret, None) => ("secrets.clear", String::new()),
    };
    SetUpChange { key: Some(key.clone()), ..SetUpChange::to_mod(action, id, &detail) }
}
