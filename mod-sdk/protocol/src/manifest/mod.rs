//! `mod.json`: what a package says about itself.

mod contributions;
mod declarations;
mod diagnostic;
mod fields;
mod filling;
mod mcp;
mod network;
mod policy;
mod relations;
mod schema;
mod source;
mod version;

use std::collections::BTreeMap;

pub use contributions::{Capability, Heading, SettingsContribution};
pub use declarations::{PathAccess, SecretDeclaration, SettingDeclaration, check_key, check_variable_name};
pub use diagnostic::{Diagnostic, Severity};
pub use filling::MissingValue;
pub use mcp::{McpServer, PACKAGE, references};
pub use network::{Hosts, Locality, Network, NetworkRule, is_localhost};
pub use policy::{Cpus, DataFolder, Instances, Permissions, Policy, Restart, RestartWhen, Timeouts};
pub use relations::{Extends, VersionRange};
use schemars::JsonSchema;
use serde_json::Value;
pub use source::Source;
pub use version::version_order;

use self::fields::{Field, Findings, Object};
use crate::{ModId, PackagePath, Slot, messages::ValueKind, text::nearest};

/// The names that a manifest may have.
pub const FILE_NAMES: [&str; 2] = ["mod.json", "burrow.mod.json"];

/// For editors and catalogues.
const ALLOWED_UNREAD: [&str; 5] = ["$schema", "author", "homepage", "license", "repository"];

/// What a modhost package says about itself.
#[derive(Clone, Debug, PartialEq, JsonSchema)]
#[schemars(title = "mod.json")]
pub struct Manifest {
    /// Lowercase letters and digits, in segments joined by hyphens.
    pub id: ModId,
    /// Its name, for people.
    #[schemars(pattern(r"\S"))]
    pub name: String,
    /// SemVer, or `YYYY.MM.DD[.N]`.
    pub version: Option<String>,
    /// What it does, for people.
    pub description: Option<String>,
    // Absent for a mod that has only UI or skills.
    #[schemars(flatten, with = "Program")]
    pub program: Option<Program>,
    /// A program and its arguments, which `dev`, `check`, `pack` and `install --build` run first.
    #[schemars(length(min = 1))]
    pub build: Option<Vec<String>>,
    /// A program and its first arguments, which `modhost exec` runs with its user's own rights.
    #[schemars(length(min = 1))]
    pub cli: Option<Vec<String>>,
    /// What installs its dependencies on each host.
    pub dependencies: Option<Installer>,
    /// A browser module for each slot that it fills.
    #[schemars(default, schema_with = "schema::ui")]
    pub ui: BTreeMap<Slot, PackagePath>,
    /// Titles for its settings slot, as BURROW takes them.
    #[schemars(default, schema_with = "schema::contributions")]
    pub contributions: Vec<SettingsContribution>,
    /// Its settings, by key.
    #[schemars(default)]
    pub settings: BTreeMap<String, SettingDeclaration>,
    /// Its secrets, by key.
    #[schemars(default)]
    pub secrets: BTreeMap<String, SecretDeclaration>,
    #[schemars(flatten)]
    pub policy: Policy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(rename_all = "lowercase")]
pub enum Installer {
    /// `uv sync`, from its pyproject.toml.
    Uv,
    /// `npm ci`, from its package-lock.json, without `devDependencies`.
    Npm,
}

impl Installer {
    /// The program that it runs.
    pub fn program(self) -> &'static str {
        match self {
            Self::Uv => "uv",
            Self::Npm => "npm",
        }
    }

    /// The files that the package must have for it, each with how to get it.
    pub fn required_files(self) -> &'static [(&'static str, &'static str)] {
        const ADD: &str = "add it, with the mod's dependencies";
        match self {
            Self::Uv => &[("pyproject.toml", ADD)],
            Self::Npm => {
                &[("package.json", ADD), ("package-lock.json", "run `npm install`, which writes it")]
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Program {
    /// A file in the package.
    Server(PackagePath),
    /// A program and its arguments; never empty.
    Command(Vec<String>),
    Mcp(McpServer),
}

impl Program {
    /// The program and its arguments, as they are written. Empty for a remote server.
    pub fn words(&self) -> Vec<String> {
        match self {
            Self::Server(path) => vec![format!("./{path}")],
            Self::Command(words) | Self::Mcp(McpServer::Command { words, .. }) => words.clone(),
            Self::Mcp(McpServer::Remote { .. }) => Vec::new(),
        }
    }

    pub fn is_burrow(&self) -> bool {
        matches!(self, Self::Server(path) if path.as_str().ends_with(".mjs") || path.as_str().ends_with(".js"))
    }
}

/// The checks that need more than the manifest's text. They run with the rest, so that all errors come at once.
pub trait Inspector {
    /// Fails, with the cause, unless `path` is a file in the package.
    fn file(&self, path: &PackagePath) -> Result<(), String>;

    /// Fails, with the cause, unless `schema` is a JSON Schema that its own `default` satisfies.
    fn schema(&self, schema: &Value) -> Result<(), String>;

    /// Whether the manifest is installed already, in which case rules added since then must not reject it.
    fn is_installed(&self) -> bool {
        false
    }
}

/// Passes everything: for a manifest that was inspected when it was installed.
pub struct Trusting;

impl Inspector for Trusting {
    fn file(&self, _: &PackagePath) -> Result<(), String> {
        Ok(())
    }

    fn schema(&self, _: &Value) -> Result<(), String> {
        Ok(())
    }

    fn is_installed(&self) -> bool {
        true
    }
}

/// The outcome of reading a manifest.
#[derive(Debug)]
pub struct Reading {
    /// Absent exactly when a diagnostic is an error.
    pub manifest: Option<Manifest>,
    /// In the order of the file.
    pub diagnostics: Vec<Diagnostic>,
}

type VersionReader = fn(&Field<'_>) -> Option<String>;

impl Manifest {
    /// Reads a manifest as people save it. `file` is the name that diagnostics give it.
    pub fn read(file: &str, bytes: &[u8], inspector: &dyn Inspector) -> Reading {
        Self::read_with(file, bytes, inspector, read_version)
    }

    /// For a manifest that may have come from another host's format, whose version is kept as it is written.
    pub fn read_foreign(file: &str, bytes: &[u8], inspector: &dyn Inspector) -> Reading {
        Self::read_with(file, bytes, inspector, |field| field.non_blank())
    }

    fn read_with(
        file: &str,
        bytes: &[u8],
        inspector: &dyn Inspector,
        read_version: VersionReader,
    ) -> Reading {
        let source = match Source::parse(file, bytes) {
            Ok(source) => source,
            Err(diagnostic) => return Reading { manifest: None, diagnostics: vec![*diagnostic] },
        };
        let findings = Findings::new(inspector.is_installed());
        let top = Field::top(source.value(), &findings);
        let manifest = top.object().and_then(|top| Self::from_fields(top, inspector, read_version));
        let gets_network = !source.value()["mcp"].is_null() || file.ends_with(FILE_NAMES[1]);
        if gets_network && source.value()["permissions"].is_null() && !inspector.is_installed() {
            refuse_stray_permissions(&top);
        }
        let diagnostics = source.locate(findings);
        let is_valid = diagnostics.iter().all(|diagnostic| diagnostic.severity == Severity::Warning);
        Reading { manifest: manifest.filter(|_| is_valid), diagnostics }
    }

    pub fn mcp_server(&self) -> Option<&McpServer> {
        if let Some(Program::Mcp(server)) = &self.program { Some(server) } else { None }
    }

    fn from_fields(
        mut top: Object<'_>,
        inspector: &dyn Inspector,
        read_version: VersionReader,
    ) -> Option<Self> {
        let id = top.required("id", r#"add one, as in "id": "notes""#).and_then(|field| read_id(&field));
        let name =
            top.required("name", r#"add one, as in "name": "Notes""#).and_then(|field| field.non_blank());
        let version = top.get("version").and_then(|field| read_version(&field));
        let description = top.get("description").and_then(|field| field.string());
        let program = read_program(&mut top, inspector);
        let build = top.get("build").and_then(|field| field.argument_list());
        let cli = top.get("cli").and_then(|field| field.argument_list());
        let dependencies = top.get("dependencies").and_then(|field| read_installer(&field, inspector));
        let ui = top.get("ui").and_then(|field| read_ui(&field, inspector)).unwrap_or_default();
        let has_settings_ui = top.get("ui").is_some_and(|ui| !ui.value()["settings"].is_null());
        let contributions = top
            .get("contributions")
            .and_then(|field| contributions::read(&field.once_ignored(), id.as_ref(), has_settings_ui));
        let (settings, secrets) = declarations::read(&mut top, inspector);
        let mut policy = match &program {
            Some(Program::Mcp(server)) => {
                let is_declared = |(kind, key): &(ValueKind, &str)| match kind {
                    ValueKind::Setting => settings.contains_key(*key),
                    ValueKind::Secret => secrets.contains_key(*key),
                };
                for (kind, key) in server.references().filter(|reference| !is_declared(reference)) {
                    let section = format!("{}s", kind.as_str());
                    let message = format!("`${{{section}.{key}}}` is not declared");
                    let fix = format!("add it to `{section}`");
                    if let Some(field) = top.get("mcp") {
                        field.error(&message, &fix);
                    }
                }
                Policy::of_mcp_server(top.get("permissions").is_some())
            }
            // A BURROW mod does not expect two of its instances to run at once.
            _ => Policy { exclusive: program.as_ref().is_some_and(Program::is_burrow), ..Policy::default() },
        };
        policy.read(&mut top);
        relations::check(&mut top, &mut policy, id.as_ref());
        top.allow(&ALLOWED_UNREAD);
        if let Some(field) = top.get("system").filter(|field| field.boolean() == Some(true)) {
            field.error(
                "it asks for BURROW's internals, which modhost does not have",
                "remove it, or run the mod in BURROW",
            );
        }
        top.finish();
        Some(Self {
            id: id?,
            name: name?,
            version,
            description,
            program,
            build,
            cli,
            dependencies,
            ui,
            contributions: contributions.unwrap_or_default(),
            settings,
            secrets,
            policy,
        })
    }
}

/// For a mod that gets the network unless it states `permissions`: an unknown field that was meant to state them.
fn refuse_stray_permissions(object: &Field<'_>) {
    let Some(object) = object.value().is_object().then(|| object.object()).flatten() else { return };
    for (name, field) in object.given_entries() {
        if name == "mcp" {
            refuse_stray_permissions(&field);
        } else if nearest(name, ["permissions", "network"]).is_some() {
            field.error(
                "it is not read, and without `permissions` this mod gets the network",
                r#"write it at the top, like "permissions": {"network": false}"#,
            );
        }
    }
}

fn read_id(field: &Field<'_>) -> Option<ModId> {
    let text = field.string()?;
    let fix = || {
        ModId::from_name(&text).map_or(r#"choose one such as "notes""#.into(), |id| format!(r#"use "{id}""#))
    };
    text.parse().map_err(|why| field.error(format!("{} is not allowed: {why}", field.quoted()), fix())).ok()
}

fn read_version(field: &Field<'_>) -> Option<String> {
    let version = field.value().as_str().filter(|text| version_order(text).is_some());
    if version.is_none() {
        field.error(
            format!("{} is not a version", field.quoted()),
            r#"write it like "1.2.0" or "2026.01.31""#,
        );
    }
    version.map(Into::into)
}

fn read_installer(field: &Field<'_>, inspector: &dyn Inspector) -> Option<Installer> {
    let installer = field.choice(&[("uv", Installer::Uv), ("npm", Installer::Npm)])?;
    for (name, fix) in installer.required_files() {
        inspector.file(&name.parse().ok()?).map_err(|why| field.error(format!("{name} {why}"), *fix)).ok()?;
    }
    Some(installer)
}

fn read_program(top: &mut Object<'_>, inspector: &dyn Inspector) -> Option<Program> {
    let server = top.get("server");
    let command = top.get("command");
    if let Some(mcp) = top.get("mcp") {
        if server.is_some() || command.is_some() {
            mcp.error("`mcp` takes the place of `server` and `command`", "keep one of them");
        }
        return McpServer::read(&mcp).map(Program::Mcp);
    }
    match (server, command) {
        (Some(_), Some(command)) => {
            command.error("`server` and `command` both say what to run", "keep one of them");
            None
        }
        (Some(server), None) => {
            let fix = "add the file, or have it built with `modhost install --build`";
            read_file(&server, inspector, fix).map(Program::Server)
        }
        (None, command) => command?.argument_list().map(Program::Command),
    }
}

fn read_ui(field: &Field<'_>, inspector: &dyn Inspector) -> Option<BTreeMap<Slot, PackagePath>> {
    let read = |(name, field): (&String, Field<'_>)| {
        let slot = Slot::from(name.as_str());
        if let Err(fix) = slot.check() {
            field.warn("there is no such field", fix);
            return None;
        }
        let field = if matches!(slot, Slot::Application(_)) { field.once_ignored() } else { field };
        Some((slot, read_file(&field, inspector, "add the file, or correct the path")?))
    };
    Some(field.object()?.given_entries().filter_map(read).collect())
}

fn read_file(field: &Field<'_>, inspector: &dyn Inspector, fix_if_missing: &str) -> Option<PackagePath> {
    let not_a_path = |why| {
        field.error(format!("{} is not a path in the package: {why}", field.quoted()), PackagePath::FIX)
    };
    let path = field.string()?.parse().map_err(not_a_path).ok()?;
    inspector
        .file(&path)
        .map_err(|why| field.error(format!("{} {why}", field.quoted()), fix_if_missing))
        .ok()?;
    Some(path)
}
