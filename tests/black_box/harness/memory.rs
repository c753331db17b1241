use std::{fs, path::Path};

use super::{Host, Package, binary, repository};

impl Host {
    /// A started host that runs `mods/memory`.
    pub fn with_memory() -> Self {
        Self::running(Package::memory())
    }
}

impl Package {
    pub fn memory() -> Self {
        let source = repository().join("mods/memory");
        let package = Self::bare().file("bin/memory", fs::read(binary("memory")).unwrap(), 0o755);
        ["mod.json", "ui", "skills"]
            .iter()
            .fold(package, |package, name| with(package, &source, Path::new(name)))
    }
}

fn with(package: Package, source: &Path, path: &Path) -> Package {
    match (fs::read_dir(source.join(path)), fs::read(source.join(path))) {
        (Ok(entries), _) => entries
            .fold(package, |package, entry| with(package, source, &path.join(entry.unwrap().file_name()))),
        (_, Ok(bytes)) => package.file(path.to_str().unwrap(), bytes, 0o644),
        _ => package,
    }
}
