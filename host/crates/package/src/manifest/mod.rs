//! Finds a package's manifest and checks it against the package's files.

pub mod foreign;

use std::{io::Read, path::Path};

use cap_std::fs::Dir;
use modhost_common::{
    config::Limits,
    error::{Code, Error, Result},
    json::Schema,
    release::check_file,
};
use modhost_protocol::{
    PackagePath,
    manifest::{Diagnostic, FILE_NAMES, Inspector, Manifest, Reading, Severity, Source},
    text,
};
use serde_json::Value;

use self::foreign::{Conversion, Requirement};
use crate::{Format, open_source};

const MAX_LISTED: usize = 200;

pub struct Inspected {
    pub manifest: Manifest,
    /// The manifest as it is stored, converted to our own format.
    pub text: String,
    pub format: Format,
    pub warnings: Vec<String>,
    /// Warnings for `install`, errors for `check`.
    pub check_errors: Vec<String>,
    pub(super) requirements: Vec<Requirement>,
}

/// The names of the manifests in a folder. The first one is used.
pub(super) fn names_in(package: &Dir) -> Vec<&'static str> {
    let is_there = |name: &&str| package.symlink_metadata(name).is_ok();
    let own: Vec<_> = FILE_NAMES.into_iter().filter(is_there).collect();
    if own.is_empty() { Vec::from_iter(Some(foreign::FILE_NAME).filter(is_there)) } else { own }
}

/// `shown` is the folder's name in messages. `needs_files` is false before a build, when files may still be missing.
pub(super) fn inspect(package: &Dir, shown: &Path, limits: &Limits, needs_files: bool) -> Result<Inspected> {
    let names = names_in(package);
    let files = Files(needs_files.then_some(package));
    let name = *names.first().ok_or_else(|| no_manifest(shown))?;
    let file = shown.join(name).display().to_string();
    let bytes = read(package, name, limits.manifest_bytes)
        .map_err(|why| Code::InvalidPackage.because(format!("{file} {why}")))?;
    let mut inspected = match name {
        "mod.json" => {
            accept(Manifest::read(&file, &bytes, &files), text::decode(&bytes).unwrap_or_default())?
        }
        foreign::FILE_NAME => convert(&file, &bytes, &files)?,
        _ => {
            let mut inspected = accept(
                Manifest::read_foreign(&file, &bytes, &files),
                text::decode(&bytes).unwrap_or_default(),
            )?;
            if let Some(text) =
                Source::parse(&file, &bytes).ok().as_ref().and_then(foreign::with_burrow_permissions)
            {
                let permitted = accept(Manifest::read_foreign(&file, text.as_bytes(), &files), text)?;
                inspected = Inspected { warnings: inspected.warnings, ..permitted };
            }
            inspected
        }
    };
    inspected
        .warnings
        .extend(names.get(1).map(|other| format!("{other} is ignored, since there is a {name}")));
    inspected.requirements.extend(
        inspected
            .manifest
            .program
            .iter()
            .filter(|program| program.is_burrow())
            .map(|_| Requirement::of_runner()),
    );
    Ok(inspected)
}

fn convert(file: &str, bytes: &[u8], files: &Files<'_>) -> Result<Inspected> {
    let source = Source::parse(file, bytes).map_err(|diagnostic| invalid(&[*diagnostic]))?;
    let (format, Conversion { mut manifest, mut diagnostics, check_errors, requirements, .. }) =
        foreign::convert(&source, files.0).ok_or_else(|| {
            let error = format!(
                "{file} is neither an MCP bundle's nor a Biorouter extension's, and there is no mod.json"
            );
            Code::InvalidPackage
                .because(error)
                .fix("a bundle's has `server`, and an extension's has `entry_point`")
        })?;
    if diagnostics.iter().any(|diagnostic| diagnostic.severity == Severity::Error) {
        return Err(invalid(&[diagnostics, check_errors].concat()));
    }
    if let Some(fields) = manifest.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    let text = manifest.to_string();
    let reading = Manifest::read_foreign(file, text.as_bytes(), files);
    // Their positions refer to the generated manifest, which the author has never seen.
    diagnostics.extend(
        reading.diagnostics.into_iter().map(|diagnostic| Diagnostic { position: None, ..diagnostic }),
    );
    let check_errors = check_errors.iter().map(ToString::to_string).collect();
    Ok(Inspected {
        format,
        check_errors,
        requirements,
        ..accept(Reading { manifest: reading.manifest, diagnostics }, text)?
    })
}

fn accept(Reading { manifest, diagnostics }: Reading, text: String) -> Result<Inspected> {
    let manifest = manifest.ok_or_else(|| invalid(&diagnostics))?;
    let warnings = diagnostics.iter().map(ToString::to_string).collect();
    Ok(Inspected {
        manifest,
        text,
        format: Format::Mod,
        warnings,
        check_errors: Vec::new(),
        requirements: Vec::new(),
    })
}

fn invalid(diagnostics: &[Diagnostic]) -> Error {
    let listed: Vec<_> = diagnostics.iter().take(MAX_LISTED).map(labelled).collect();
    Code::InvalidPackage.because(format!("the manifest is invalid\n{}", listed.join("\n")))
}

pub(super) fn read(package: &Dir, name: &str, max_bytes: usize) -> Result<Vec<u8>, String> {
    // Opening a pipe would wait for ever.
    check_file(package, &name.parse().map_err(|_| "has no valid name")?)?;
    let mut bytes = Vec::new();
    let file = package.open(name).map(|file| file.take((max_bytes as u64).saturating_add(1)));
    file.and_then(|mut file| file.read_to_end(&mut bytes))
        .map_err(|error| format!("cannot be read: {error}"))?;
    if bytes.len() > max_bytes {
        return Err(format!(
            "is larger than the limit of {max_bytes} bytes (limits.manifest_bytes); shorten it"
        ));
    }
    Ok(bytes)
}

fn labelled(diagnostic: &Diagnostic) -> String {
    match diagnostic.severity {
        Severity::Error => diagnostic.to_string(),
        Severity::Warning => format!("(warning) {diagnostic}"),
    }
}

fn no_manifest(folder: &Path) -> Error {
    let error = Code::InvalidPackage
        .because(format!("{} holds no mod.json, burrow.mod.json or manifest.json", folder.display()));
    let inner = std::fs::read_dir(folder).into_iter().flatten().flatten().take(100);
    let has_manifest = |path: &Path| open_source(path).is_ok_and(|inner| !names_in(&inner).is_empty());
    match inner.map(|entry| entry.path()).find(|path| has_manifest(path)) {
        Some(inner) => error.fix(format!("did you mean {}?", inner.display())),
        None => {
            error.fix(r#"name the mod's folder; the smallest mod.json is {"id": "hello", "name": "Hello"}"#)
        }
    }
}

struct Files<'a>(Option<&'a Dir>);

impl Inspector for Files<'_> {
    fn file(&self, path: &PackagePath) -> Result<(), String> {
        self.0.map_or(Ok(()), |package| check_file(package, path))
    }

    fn schema(&self, schema: &Value) -> Result<(), String> {
        let compiled = Schema::new(schema);
        compiled.verify().map_err(|why| why.to_string())?;
        let check = |default| {
            compiled.check_blocking(default).map_err(|why| format!("its own default does not fit: {why}"))
        };
        schema.get("default").map_or(Ok(()), check)
    }
}
