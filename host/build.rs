//! Embeds the Node runner and the console; and the SDK's sources, so that `modhost new` needs no registry or checkout.
//!
//! The SDK's are reached through the links in `embedded/`, which `cargo package` follows.

use std::{env, fmt::Write, fs, io, path::Path};

/// Each link, and its place in a new mod's copy of the SDK.
const EMBEDDED: [(&str, &str); 6] = [
    ("sdk.toml", "mod-sdk/Cargo.toml"),
    ("sdk", "mod-sdk/src"),
    ("protocol.toml", "mod-sdk/protocol/Cargo.toml"),
    ("protocol", "mod-sdk/protocol/src"),
    ("LICENSE-APACHE", "LICENSE-APACHE"),
    ("LICENSE-MIT", "LICENSE-MIT"),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (links, mut entries) = (Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("embedded"), String::new());
    for (link, place) in EMBEDDED {
        println!("cargo::rerun-if-changed=embedded/{link}");
        list(&links.join(link), Path::new(place), &mut entries)?;
    }
    let out = env::var("OUT_DIR")?;
    for folder in ["runner", "console"] {
        let mut files = String::new();
        println!("cargo::rerun-if-changed={folder}");
        list(&links.with_file_name(folder), Path::new(""), &mut files)?;
        fs::write(Path::new(&out).join(format!("{folder}.rs")), format!("&[{files}]"))?;
    }
    Ok(fs::write(Path::new(&out).join("sdk.rs"), format!("&[{entries}]"))?)
}

fn list(source: &Path, place: &Path, entries: &mut String) -> io::Result<()> {
    if source.is_file() {
        return writeln!(entries, "({place:?}, include_str!({source:?})),").map_err(io::Error::other);
    }
    let mut names =
        fs::read_dir(source)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    // An editor's swap files are hidden ones.
    names.retain(|name| !name.as_encoded_bytes().starts_with(b"."));
    names.sort();
    names.iter().try_for_each(|name| list(&source.join(name), &place.join(name), entries))
}
