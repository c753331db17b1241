//! The console's own files, which are in the binary.

use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_STANDARD};
use include_dir::{Dir, File, include_dir};
use sha2::{Digest, Sha256};

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/assets");
const KINDS: [(&str, &str); 3] =
    [("js", "text/javascript; charset=utf-8"), ("css", "text/css; charset=utf-8"), ("svg", "image/svg+xml")];

static ASSETS: LazyLock<Vec<Asset>> = LazyLock::new(|| {
    let asset = |file: &'static File<'_>| {
        let extension = file.path().extension()?;
        let (_, content_type) = KINDS.into_iter().find(|(known, _)| extension == *known)?;
        let text = file.contents_utf8()?;
        Some(Asset { name: file.path().to_str()?, text, content_type, hash: hash(text) })
    };
    let mut folders = vec![&FILES];
    let mut assets = Vec::new();
    while let Some(folder) = folders.pop() {
        folders.extend(folder.dirs());
        assets.extend(folder.files().filter_map(asset));
    }
    assets
});

pub struct Asset {
    pub name: &'static str,
    pub text: &'static str,
    pub content_type: &'static str,
    pub hash: String,
}

pub fn named(name: &str) -> Option<&'static Asset> {
    ASSETS.iter().find(|asset| asset.name == name)
}

/// The scripts of the console's own page, which has no use for those that run in a slot's frame or an application's page.
pub fn page_scripts() -> impl Iterator<Item = &'static Asset> {
    let is_elsewhere = |name: &str| name.starts_with("frame/") || name.starts_with("application/");
    ASSETS.iter().filter(move |asset| asset.name.ends_with(".js") && !is_elsewhere(asset.name))
}

/// Whether a slot in an application's page needs it.
pub fn is_for_slots(name: &str) -> bool {
    ["application/", "frame/", "styles/", "lib/dom.js", "slots/relay.js"]
        .iter()
        .any(|start| name.starts_with(start))
}

/// Hashes text in the format of `integrity` and of a content security policy.
pub fn hash(text: &str) -> String {
    format!("sha256-{}", BASE64_STANDARD.encode(Sha256::digest(text)))
}
