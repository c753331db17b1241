//! Finds a package's manifest and holds it against the package's files.

use std::{io::Read, path::Path};

use cap_std::fs::Dir;
use modhost_protocol::{
    PackagePath,
    manifest::{Diagnostic, FILE_NAMES, Inspector, Manifest, Severity},
    text,
};
use serde_json::Value;

use crate::{
    config::Limits,
    error::{Code, Error, Result},
    release::check_file,
    schema::Schema,
};

pub struct Inspected {
    pub manifest: Manifest,
    pub text: String,
    pub warnings: Vec<String>,
}

fn has_manifest(folder: &Path) -> bool {
    FILE_NAMES.iter().any(|name| folder.join(name).exists())
}

/// `shown` is the folder as its user knows it. Before a build, files that are missing are no fault.
pub(super) fn inspect(package: &Dir, shown: &Path, limits: &Limits, needs_files: bool) -> Result<Inspected> {
    let names: Vec<_> =
        FILE_NAMES.into_iter().filter(|name| package.symlink_metadata(name).is_ok()).collect();
    let name = names.first().ok_or_else(|| no_manifest(shown))?;
    let file = shown.join(name).display().to_string();
    let bytes = read(package, name, limits.manifest_bytes)
        .map_err(|why| Code::InvalidPackage.because(format!("{file} {why}")))?;
    let reading = Manifest::read(&file, &bytes, &Files(needs_files.then_some(package)));
    let Some(manifest) = reading.manifest else {
        let listed: Vec<_> = reading.diagnostics.iter().map(labelled).collect();
        return Err(Code::InvalidPackage.because(format!("the manifest is invalid\n{}", listed.join("\n"))));
    };
    let mut warnings: Vec<_> = reading.diagnostics.iter().map(ToString::to_string).collect();
    warnings.extend(names.get(1).map(|other| format!("{other} is ignored, since there is a {name}")));
    Ok(Inspected { manifest, text: text::decode(&bytes).unwrap_or_default(), warnings })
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
    let error = Code::InvalidPackage.because(format!("{} holds no mod.json", folder.display()));
    let inner = std::fs::read_dir(folder).into_iter().flatten().flatten().take(100);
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
        let compiled = Schema::compile(schema)?;
        let check =
            |default| compiled.check(default).map_err(|why| format!("its own default does not fit: {why}"));
        schema.get("default").map_or(Ok(()), check)
    }
}
