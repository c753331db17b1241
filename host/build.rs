//! Embeds the Node runner, and the SDK's sources, so that `modhost new` needs neither a registry nor a checkout.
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
    let (out, mut runner) = (env::var("OUT_DIR")?, String::new());
    println!("cargo::rerun-if-changed=runner");
    list(&links.with_file_name("runner"), Path::new(""), &mut runner)?;
    fs::write(Path::new(&out).join("runner.rs"), format!("&[{runner}]"))?;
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
