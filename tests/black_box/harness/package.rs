use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use super::{Value, binary, json};

/// A package to be written.
#[derive(Clone)]
pub struct Package {
    program: Option<&'static str>,
    manifest: Value,
    options: Value,
    files: Vec<(String, Vec<u8>, u32)>,
}

impl Package {
    /// The mod that misbehaves to order. Its id is `m` unless another is given.
    pub fn unruly() -> Self {
        Self::of("unruly")
    }

    /// Runs one of the workspace's binaries.
    pub fn of(program: &'static str) -> Self {
        Self { program: Some(program), ..Self::bare() }.with("server", "server")
    }

    /// A JavaScript mod, with this as the body of its `activate`.
    pub fn script(id: &str, body: &str) -> Self {
        let context = "{api, events, jobs, mods, points, services, settings, storage, tools, user}";
        let source = format!("export async function activate({context}) {{\n{body}\n}}");
        Self::bare().id(id).with("server", "server.mjs").with("exclusive", false).per_host().file(
            "server.mjs",
            source,
            0o644,
        )
    }

    /// Has no program.
    pub fn bare() -> Self {
        // The machine may be so busy that a default would pass in a test that is not about it.
        let timeouts = json!({"activateMs": 60_000, "holdMs": 60_000, "pingMs": 60_000, "stopMs": 60_000, "callMs": 100_000});
        let manifest = json!({"id": "m", "name": "Unruly", "version": "1.0.0", "timeouts": timeouts});
        Self { program: None, manifest, options: json!({}), files: Vec::new() }
    }

    pub fn id(self, id: &str) -> Self {
        self.with("id", id)
    }

    /// Release `n.0.0`, which calls itself `n`.
    pub fn release(self, n: u32) -> Self {
        self.with("version", format!("{n}.0.0")).option("label", n.to_string())
    }

    /// Sets a field of the manifest.
    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.manifest[field] = value.into();
        self
    }

    pub fn timeout(mut self, name: &str, milliseconds: u64) -> Self {
        self.manifest["timeouts"][name] = milliseconds.into();
        self
    }

    /// Sets a field of `unruly.json`.
    pub fn option(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.options[name] = value.into();
        self
    }

    /// In a fleet, it runs on every host.
    pub fn per_host(self) -> Self {
        self.with("dataFolder", "per-host")
    }

    pub fn public(self) -> Self {
        self.option("public", true).with("permissions", json!({"publicRoutes": true}))
    }

    pub fn services(self, names: &[&str]) -> Self {
        self.with("permissions", json!({"services": names}))
    }

    pub fn file(mut self, path: &str, contents: impl Into<Vec<u8>>, mode: u32) -> Self {
        self.files.push((path.into(), contents.into(), mode));
        self
    }

    /// Into a folder named by its id, which it replaces.
    pub fn write_in(self, parent: &Path) -> String {
        let folder = parent.join(self.manifest["id"].as_str().unwrap_or("package"));
        _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).unwrap();
        self.program.iter().for_each(|name| _ = fs::copy(binary(name), folder.join("server")).unwrap());
        fs::write(folder.join("mod.json"), format!("{:#}", self.manifest)).unwrap();
        fs::write(folder.join("unruly.json"), self.options.to_string()).unwrap();
        for (path, contents, mode) in self.files {
            let path = folder.join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, contents).unwrap();
            fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        }
        folder.into_os_string().into_string().unwrap()
    }
}
