//! Writes a new mod: in Rust or Python with its own copy of the SDK, or in JavaScript or TypeScript with the
//! runner's types.

use std::{fs, path::Path};

use include_dir::{Dir, include_dir};
use modhost_common::error::{Code, IoContext, Result};
use modhost_engine::instance::runner;
use modhost_protocol::{ModId, manifest::Manifest};
use serde_json::json;

const TEMPLATE: [(&str, &str); 7] = [
    ("Cargo.toml", include_str!("../../template/Cargo.toml.in")),
    ("mod.json", include_str!("../../template/mod.json")),
    ("README.md", include_str!("../../template/README.md")),
    (".gitignore", include_str!("../../template/gitignore")),
    (".modignore", include_str!("../../template/modignore")),
    ("src/main.rs", include_str!("../../template/src/main.rs")),
    ("ui/control.js", include_str!("../../template/ui/control.js")),
];
const NODE_TEMPLATE: [(&str, &str); 9] = [
    ("mod.json", include_str!("../../template-node/mod.json")),
    ("README.md", include_str!("../../template-node/README.md")),
    (".gitignore", include_str!("../../template-node/gitignore")),
    (".modignore", include_str!("../../template-node/modignore")),
    ("jsconfig.json", include_str!("../../template-node/jsconfig.json")),
    ("server.mjs", include_str!("../../template-node/server.mjs")),
    ("server.test.mjs", include_str!("../../template-node/server.test.mjs")),
    ("ui/control.js", include_str!("../../template/ui/control.js")),
    ("modhost.d.ts", runner::TYPES),
];
const TYPESCRIPT_TEMPLATE: [(&str, &str); 12] = [
    ("mod.json", include_str!("../../template-typescript/mod.json")),
    ("README.md", include_str!("../../template-typescript/README.md")),
    (".gitignore", include_str!("../../template-typescript/gitignore")),
    (".modignore", include_str!("../../template-typescript/modignore")),
    ("package.json", include_str!("../../template-typescript/package.json")),
    ("package-lock.json", include_str!("../../template-typescript/package-lock.json")),
    ("tsconfig.json", include_str!("../../template-typescript/tsconfig.json")),
    ("src/server.ts", include_str!("../../template-typescript/src/server.ts")),
    ("test/host.ts", include_str!("../../template-typescript/test/host.ts")),
    ("test/server.test.ts", include_str!("../../template-typescript/test/server.test.ts")),
    ("ui/control.js", include_str!("../../template/ui/control.js")),
    ("modhost.d.ts", runner::TYPES),
];
const PYTHON_TEMPLATE: [(&str, &str); 8] = [
    ("mod.json", include_str!("../../template-python/mod.json")),
    ("README.md", include_str!("../../template-python/README.md")),
    (".gitignore", include_str!("../../template-python/gitignore")),
    (".modignore", include_str!("../../template-python/modignore")),
    ("pyproject.toml", include_str!("../../template-python/pyproject.toml")),
    ("main.py", include_str!("../../template-python/main.py")),
    ("test_main.py", include_str!("../../template-python/test_main.py")),
    ("ui/control.js", include_str!("../../template/ui/control.js")),
];

macro_rules! python_sdk {
    ($($name:literal)*) => {
        &[
            $((concat!("modhost_sdk/", $name), include_str!(concat!("../../embedded/python/", $name))),)*
            ("modhost_sdk/LICENSE-APACHE", include_str!("../../embedded/LICENSE-APACHE")),
            ("modhost_sdk/LICENSE-MIT", include_str!("../../embedded/LICENSE-MIT")),
        ]
    };
}

/// Each file is named, because `include_dir!` would also embed any `__pycache__`. A test compares them with the folder.
const PYTHON_SDK: &[(&str, &str)] = python_sdk!(
    "__init__.py" "_arguments.py" "_asgi.py" "_definition.py" "_files.py" "_handler.py" "_instance.py"
    "_json.py" "_link.py" "_logging.py" "_peer.py" "_pipe.py" "_points.py" "_process.py" "_shapes.py"
    "call.py" "errors.py" "host.py" "mod.py" "py.typed" "response.py" "scheduler.py" "sockets.py" "storage.py"
    "testing/__init__.py" "testing/_connection.py" "testing/_routing.py" "testing/_services.py"
    "testing/_storage.py" "testing/host.py" "testing/reply.py" "testing/sockets.py" "upload.py" "values.py"
);
/// The SDK's sources, so that `modhost new` needs no registry. `cargo package` follows the links in `embedded/`.
static SDK_FOLDERS: [(&str, Dir<'_>); 2] = [
    ("mod-sdk/src", include_dir!("$CARGO_MANIFEST_DIR/embedded/sdk")),
    ("mod-sdk/protocol/src", include_dir!("$CARGO_MANIFEST_DIR/embedded/protocol")),
];
const SDK_FILES: [(&str, &str); 4] = [
    ("mod-sdk/Cargo.toml", include_str!("../../embedded/sdk.toml")),
    ("mod-sdk/protocol/Cargo.toml", include_str!("../../embedded/protocol.toml")),
    ("LICENSE-APACHE", include_str!("../../embedded/LICENSE-APACHE")),
    ("LICENSE-MIT", include_str!("../../embedded/LICENSE-MIT")),
];
const WORKSPACE: &str = include_str!("../../embedded/workspace.toml");
/// The first build then takes the versions that this release was tested with, and drops the rest.
const LOCK: &str = include_str!("../../embedded/workspace.lock");
const VENDOR: &str = "vendor/modhost";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Language {
    Rust,
    #[value(alias = "javascript")]
    Node,
    Typescript,
    Python,
}

impl Language {
    pub fn main_file(self) -> &'static str {
        match self {
            Self::Rust => "src/main.rs",
            Self::Node => "server.mjs",
            Self::Typescript => "src/server.ts",
            Self::Python => "main.py",
        }
    }

    pub fn test_command(self) -> &'static str {
        match self {
            Self::Rust => "cargo test",
            Self::Node => "node --test",
            Self::Typescript => "npm ci && npm test",
            Self::Python => "python3 -m unittest",
        }
    }
}

/// The folder's name gives the mod its name and its id. The folder may exist, if none of the files do.
pub fn create(folder: &Path, language: Language) -> Result<ModId> {
    let folder = &folder.canonicalize().or_else(|_| std::path::absolute(folder)).cannot("resolve", folder)?;
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let id = ModId::from_name(&name).ok_or_else(|| {
        Code::InvalidArguments.because(format!("no id can be made of the name `{name}`")).fix(format!(
            "use Latin letters or digits, at most {} of them, and not `{}`",
            ModId::MAX_LENGTH,
            ModId::RESERVED
        ))
    })?;
    let files = files(&id, &name, language);
    if let Some((taken, _)) = files.iter().find(|(path, _)| folder.join(path).symlink_metadata().is_ok()) {
        let message = format!("{} already exists, so nothing was written", folder.join(taken).display());
        return Err(Code::Conflict.because(message).fix("choose another name"));
    }
    for (path, text) in files {
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| fs::write(&path, text))
            .cannot("write", &path)?;
    }
    Ok(id)
}

fn files(id: &ModId, name: &str, language: Language) -> Vec<(String, String)> {
    // The name goes in last and as JSON, so that nothing in it is read as part of the template.
    let fill =
        |text: &str| text.replace("MOD_ID", id.as_str()).replace(r#""MOD_NAME""#, &json!(name).to_string());
    let (template, sdk): (&[_], _) = match language {
        Language::Rust => (&TEMPLATE, rust_sdk()),
        Language::Node => (&NODE_TEMPLATE, Vec::new()),
        Language::Typescript => (&TYPESCRIPT_TEMPLATE, Vec::new()),
        Language::Python => {
            (&PYTHON_TEMPLATE, PYTHON_SDK.iter().map(|&(path, text)| (path.into(), text.into())).collect())
        }
    };
    template.iter().map(|(path, text)| (path.to_string(), fill(text))).chain(sdk).collect()
}

fn rust_sdk() -> Vec<(String, String)> {
    // The SDK's manifests inherit from these tables.
    let inherited =
        WORKSPACE.split_once("[workspace.package]").and_then(|(_, rest)| rest.split("[profile.").next());
    let workspace = format!(
        "[workspace]\nresolver = \"3\"\nmembers = [\"mod-sdk\", \"mod-sdk/protocol\"]\n\n[workspace.package]{}\n",
        inherited.unwrap_or_default().trim_end()
    );
    let generated =
        [("Cargo.toml", workspace), ("mod.schema.json", format!("{:#}\n", Manifest::json_schema()))];
    let whole_files = SDK_FILES.map(|(path, text)| (path, text.to_owned())).into_iter().chain(generated);
    let mut sdk: Vec<_> = whole_files.map(|(path, text)| (path.to_owned(), text)).collect();
    for (place, folder) in &SDK_FOLDERS {
        add_sources(place, folder, &mut sdk);
    }
    std::iter::once(("Cargo.lock".into(), LOCK.into()))
        .chain(sdk.into_iter().map(|(path, text)| (format!("{VENDOR}/{path}"), text)))
        .collect()
}

fn add_sources(place: &str, folder: &Dir<'_>, files: &mut Vec<(String, String)>) {
    for file in folder.files() {
        // An editor's swap files are hidden ones.
        let is_hidden = file.path().file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        if let Some(text) = file.contents_utf8().filter(|_| !is_hidden) {
            files.push((format!("{place}/{}", file.path().display()), text.to_owned()));
        }
    }
    folder.dirs().for_each(|inner| add_sources(place, inner, files));
}
