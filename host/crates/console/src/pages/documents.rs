//! The HTML documents and their content security policies. Mods' routes share the origin, so `'self'` would allow
//! too much.
//!
//! None holds any text of a mod's or a user's.

use serde_json::{Map, Value, json};

use super::assets;
use crate::slots::Place;

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">"#;

const SANDBOX: &str = "sandbox allow-scripts allow-forms allow-modals allow-downloads";

pub struct Document {
    pub html: String,
    pub policy: String,
}

/// Scripts are allowed by their hashes, which hold at whatever address the page is served.
pub fn console(bases: &[String]) -> Document {
    let url = |name: &str| format!("./console/assets/{name}");
    let integrity: Map<String, Value> =
        assets::page_scripts().map(|script| (url(script.name), script.hash.clone().into())).collect();
    let import_map = json!({"integrity": integrity}).to_string();
    let tags = assets::page_scripts().map(|script| match (url(script.name), &script.hash) {
        (url, hash) if script.name == "main.js" => {
            format!(r#"<script type="module" src="{url}" integrity="{hash}"></script>"#)
        }
        (url, hash) => format!(r#"<link rel="modulepreload" href="{url}" integrity="{hash}">"#),
    });
    let html = format!(
        r#"{HEAD}
<title>modhost</title>
<link rel="icon" href="console/assets/icon.svg">
<link rel="stylesheet" href="console/assets/styles/theme.css">
<link rel="stylesheet" href="console/assets/styles/controls.css">
<link rel="stylesheet" href="console/assets/styles/console.css">
<script type="importmap">{import_map}</script>
{}
<body><noscript>The console needs JavaScript. The modhost command can do all that it does.</noscript></body>
</html>
"#,
        tags.collect::<Vec<_>>().join("\n"),
    );
    let hashes = assets::page_scripts().map(|script| script.hash.clone()).chain([assets::hash(&import_map)]);
    let scripts = hashes.map(|hash| format!("'{hash}'")).collect::<Vec<_>>().join(" ");
    let own = sources(bases, "console/assets/");
    let frames = sources(bases, "console/frames/");
    let policy = format!(
        "default-src 'none'; script-src {scripts}; style-src {own}; img-src {own} data:; connect-src 'self'; \
         frame-src {frames}; frame-ancestors 'none'; form-action 'none'; base-uri 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'"
    );
    Document { html, policy }
}

/// A frame can load only its runtime and one release's UI files. All else goes through the page that shows it.
pub fn frame(bases: &[String], place: Place, id: &str, key: &str) -> Document {
    let html = format!(
        r#"{HEAD}
<title>{id}</title>
<link rel="stylesheet" href="../../assets/styles/theme.css">
<link rel="stylesheet" href="../../assets/styles/controls.css">
<link rel="stylesheet" href="../../assets/styles/frame.css">
<script type="module" src="../../assets/frame/main.js"></script>
<body></body>
</html>
"#
    );
    let folder = place.folder();
    let own = sources(bases, &format!("{folder}/assets/"));
    let files = sources(bases, &format!("{folder}/files/{id}/{key}/"));
    // The application's pages may have any origin. A frame has no credentials, so whoever embeds it gains nothing.
    let ancestors = if place == Place::Console { "frame-ancestors 'self'; " } else { "" };
    let policy = format!(
        "{SANDBOX}; default-src 'none'; \
         script-src {own} {files} 'wasm-unsafe-eval'; style-src {own} {files} 'unsafe-inline'; \
         img-src {files} data: blob:; font-src {files} data:; media-src {files} data: blob:; \
         connect-src {files} data: blob:; {ancestors}form-action 'none'; base-uri 'none'"
    );
    Document { html, policy }
}

/// Stands between an application's page and a mod's frame. Only the policy of a frame's parent can keep the frame from
/// taking what it knows to another site, and the application's page may have none.
pub fn holder(bases: &[String], id: &str, key: &str) -> Document {
    let html = format!(
        r#"{HEAD}
<title>{id}</title>
<link rel="stylesheet" href="../../assets/styles/holder.css">
<script type="module" src="../../assets/application/holder.js"></script>
<body></body>
</html>
"#
    );
    let own = sources(bases, "slots/assets/");
    let frame = sources(bases, &format!("slots/frames/{id}/{key}"));
    let policy = format!(
        "{SANDBOX}; default-src 'none'; script-src {own}; style-src {own}; frame-src {frame}; form-action 'none'; base-uri 'none'"
    );
    Document { html, policy }
}

/// A policy cannot express some hosts, such as an IPv6 address. For those it falls back on `'self'`.
fn sources(bases: &[String], folder: &str) -> String {
    let source = |base: &String| {
        let (host, prefix) = base.split_once('/').unwrap_or((base, ""));
        let has_only =
            |text: &str, others: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c));
        if has_only(host, ".-:") && has_only(prefix, "/.-_~%") {
            format!("{base}/{folder}")
        } else {
            "'self'".into()
        }
    };
    bases.iter().map(source).collect::<Vec<_>>().join(" ")
}
