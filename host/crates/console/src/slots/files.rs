//! Which of a release's files a browser may have: its UI, and never its server's code.
//!
//! A server can load a file by a name that it computes, so no search finds all of its code. A script is therefore UI
//! only if an entry imports it, directly or not, or if the author has said so by naming its folder `ui`.

use std::{
    collections::HashSet,
    io::Read,
    path::{Component, Path, PathBuf},
};

use cap_std::{ambient_authority, fs::Dir};
use modhost_common::release::Release;
use modhost_protocol::{
    PackagePath,
    manifest::{FILE_NAMES, PACKAGE, Program},
};

const MAX_FILE_BYTES: u64 = 64 << 20;
const UI_FOLDER: &str = "ui";
const JAVASCRIPT: &str = "text/javascript; charset=utf-8";
/// The kinds of file that may belong to the server as well as to the UI.
const CODE: [(&str, &str); 5] = [
    ("js", JAVASCRIPT),
    ("mjs", JAVASCRIPT),
    ("json", "application/json"),
    ("map", "application/json"),
    ("wasm", "application/wasm"),
];
const MEDIA: [(&str, &str); 17] = [
    ("css", "text/css; charset=utf-8"),
    ("svg", "image/svg+xml"),
    ("png", "image/png"),
    ("jpg", "image/jpeg"),
    ("jpeg", "image/jpeg"),
    ("gif", "image/gif"),
    ("webp", "image/webp"),
    ("avif", "image/avif"),
    ("ico", "image/x-icon"),
    ("woff", "font/woff"),
    ("woff2", "font/woff2"),
    ("ttf", "font/ttf"),
    ("otf", "font/otf"),
    ("mp3", "audio/mpeg"),
    ("ogg", "audio/ogg"),
    ("mp4", "video/mp4"),
    ("webm", "video/webm"),
];

/// Decides which files of one release belong to its UI. All of its paths have their links resolved.
pub struct UiFiles {
    package: Dir,
    entry_folders: Vec<PathBuf>,
    /// The files and folders that the manifest runs.
    program: Vec<PathBuf>,
    used_by_ui: HashSet<PathBuf>,
    used_by_program: HashSet<PathBuf>,
}

impl UiFiles {
    pub fn survey(release: &Release, entries: &[String]) -> Option<Self> {
        let package = Dir::open_ambient_dir(&release.folder, ambient_authority()).ok()?;
        let words = [release.manifest.program.as_ref().map(Program::words), release.manifest.cli.clone()];
        let in_package = |word: &String| {
            resolve(&package, Path::new(word.trim_start_matches(PACKAGE).trim_start_matches('/')))
        };
        let program: Vec<_> = words.iter().flatten().flatten().filter_map(in_package).collect();
        let entries: Vec<_> =
            entries.iter().filter_map(|entry| resolve(&package, Path::new(entry))).collect();
        Some(Self {
            entry_folders: entries.iter().filter_map(|entry| Some(entry.parent()?.into())).collect(),
            used_by_ui: reach(&package, entries, |file| !program.iter().any(|own| own == file)),
            used_by_program: reach(&package, program.clone(), |_| true),
            program,
            package,
        })
    }

    /// The file's content type and bytes.
    pub fn read(&self, path: &PackagePath) -> Option<(&'static str, Vec<u8>)> {
        let file = resolve(&self.package, path.as_ref())?;
        let is_hidden = file.iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
        if is_hidden || FILE_NAMES.iter().any(|name| file == Path::new(name)) {
            return None;
        }
        let is_imported = self.used_by_ui.contains(&file);
        let mut folders = self.entry_folders.iter().filter(|folder| file.starts_with(folder));
        let kind = match (kind_of(&file, &CODE), kind_of(&file, &MEDIA)) {
            (Some(kind), _) => Some(kind).filter(|_| {
                is_imported
                    || (folders.any(|folder| self.is_all_ui(folder)) && !self.used_by_program.contains(&file))
            }),
            (_, kind) => kind.filter(|_| is_imported || folders.next().is_some()),
        };
        Some((kind?, contents(&self.package, &file)?))
    }

    fn is_all_ui(&self, folder: &Path) -> bool {
        let holds_program = |folder: &Path| self.program.iter().any(|own| own.starts_with(folder));
        folder.ancestors().any(|above| above.ends_with(UI_FOLDER) && !holds_program(above))
    }
}

fn kind_of(file: &Path, kinds: &[(&str, &'static str)]) -> Option<&'static str> {
    let extension = file.extension()?;
    kinds.iter().find(|(known, _)| extension.eq_ignore_ascii_case(known)).map(|(_, kind)| *kind)
}

fn resolve(package: &Dir, path: &Path) -> Option<PathBuf> {
    let resolved = package.canonicalize(path).ok()?;
    Some(resolved.components().filter(|part| *part != Component::CurDir).collect())
}

fn contents(package: &Dir, file: &Path) -> Option<Vec<u8>> {
    package.metadata(file).ok().filter(|found| found.is_file() && found.len() <= MAX_FILE_BYTES)?;
    let mut bytes = Vec::new();
    package.open(file).ok()?.read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// Returns the `unread` files and all that they load, directly or not, skipping those that `admits` rejects.
fn reach(package: &Dir, mut unread: Vec<PathBuf>, admits: impl Fn(&Path) -> bool) -> HashSet<PathBuf> {
    // The suffixes that `require` tries on a path.
    const ENDINGS: [&str; 5] = ["", ".js", ".cjs", ".json", "/index.js"];
    let mut reached = HashSet::new();
    while let Some(file) = unread.pop() {
        let can_load = file
            .extension()
            .is_some_and(|kind| ["js", "mjs", "cjs", "ts", "css"].iter().any(|known| kind == *known));
        if !admits(&file) || !reached.insert(file.clone()) || !can_load {
            continue;
        }
        let bytes = contents(package, &file).unwrap_or_default();
        let folder = file.parent().unwrap_or(&file);
        for path in loaded_by(&String::from_utf8_lossy(&bytes)) {
            let mut spellings =
                ENDINGS.iter().filter_map(|end| resolve(package, &folder.join(format!("{path}{end}"))));
            unread.extend(spellings.find(|found| package.is_file(found)));
        }
    }
    reached
}

/// The relative paths that a script or a style sheet imports, or names in a call such as `new URL(…)`.
fn loaded_by(source: &str) -> impl Iterator<Item = &str> {
    const QUOTES: [char; 3] = ['"', '\'', '`'];
    let is_comment = |line: &str| {
        ["//", "/*", "* "].iter().any(|start| line.starts_with(start))
            && line.rsplit_once("*/").is_none_or(|(_, after)| after.trim().is_empty())
    };
    let lines = source.lines().map(str::trim_start).filter(move |line| !is_comment(line));
    lines.flat_map(|line| {
        line.match_indices(QUOTES).filter_map(move |(at, quote)| {
            let before = line[..at].trim_end();
            let after = &line[at + 1..];
            let is_relative = after.starts_with("./") || after.starts_with("../");
            let is_loaded = ["", "from", "import", "("]
                .iter()
                .any(|word| before == *word || (!word.is_empty() && before.ends_with(word)));
            after.split_once(quote).filter(|_| is_relative && is_loaded)?.0.split(['?', '#']).next()
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_counts_where_it_is_loaded_and_not_where_it_is_mentioned() {
        let source = r#"
            import a from "./a.js"; import'./b.js?v=2'; export * from `../c.js`;
            const d = await import("./d.js"), e = new URL('./e.png', import.meta.url);
            const f = await import(
                "./f.js");
            /*! licence */import g from"./g.js";
            // import "./old.js";
            /** @type {import("./types.js").T} */
             * from "./prose.js"
            const label = "./label.js"; import "lit";
        "#;
        let expected = ["./a.js", "./b.js", "../c.js", "./d.js", "./e.png", "./f.js", "./g.js"];
        assert_eq!(loaded_by(source).collect::<Vec<_>>(), expected);
    }
}
