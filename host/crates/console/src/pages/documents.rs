//! The two HTML documents and their content security policies. Mods' routes share the origin, so `'self'` would allow
//! too much.
//!
//! Neither holds any text of a mod's or a user's.

use serde_json::{Map, Value, json};

use super::assets;

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">"#;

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

/// A frame can load only its runtime and one release's UI files. All else goes through the console's page.
pub fn frame(bases: &[String], id: &str, key: &str) -> Document {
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
    let own = sources(bases, "console/assets/");
    let files = sources(bases, &format!("console/files/{id}/{key}/"));
    let policy = format!(
        "sandbox allow-scripts allow-forms allow-modals allow-downloads; default-src 'none'; \
         script-src {own} {files} 'wasm-unsafe-eval'; style-src {own} {files} 'unsafe-inline'; \
         img-src {files} data: blob:; font-src {files} data:; media-src {files} data: blob:; \
         connect-src {files} data: blob:; frame-ancestors 'self'; form-action 'none'; base-uri 'none'"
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
