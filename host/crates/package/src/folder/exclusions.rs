//! Which of a folder's files are not part of its package.

use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use modhost_common::{
    config::Limits,
    error::{Code, Result},
    root::LOCK_FILE,
};
use modhost_protocol::{
    manifest::{Installer, Manifest, PACKAGE, Program},
    text,
};

use crate::{Format, manifest, source::signature};

const IGNORE_FILE: &str = ".modignore";
/// Files in which people keep passwords and tokens.
const CREDENTIALS: [&str; 11] = [
    ".env",
    ".env.*",
    ".envrc",
    ".git-credentials",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    ".yarnrc",
    "**/.aws/credentials",
    ".ssh/",
];
/// Files that hold no credentials, although their names match those that do.
const NOT_CREDENTIALS: [&str; 5] = ["!.env/", "!.env.*/", "!.env.example", "!.env.sample", "!.env.template"];
const NOT_FOR_OTHERS: [&str; 12] = [
    ".git",
    ".hg",
    ".jj",
    "/.mcpbignore",
    ".DS_Store",
    "Icon[!.-z]",
    "/target",
    ".venv/",
    "__pycache__/",
    ".mypy_cache/",
    ".pytest_cache/",
    ".ruff_cache/",
];
/// What only the author of an npm project needs.
const NPM_DEVELOPMENT: [&str; 4] = ["/tsconfig*.json", "*.tsbuildinfo", "*.test.[jt]s", "*.test.[cm][jt]s"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A release or an archive, whose files have been chosen already.
    Keep,
    /// A folder in which someone works. It may need its virtual environment, and its credentials stay out.
    Install,
    /// What an author hands to others.
    Distribute,
}

pub(super) struct Exclusions {
    patterns: Gitignore,
    /// Paths that are always left out, such as a host's root inside the folder.
    paths: Vec<PathBuf>,
    /// What the manifest names stays, whatever the patterns say.
    named: Vec<PathBuf>,
    purpose: Purpose,
}

impl Exclusions {
    pub fn of(
        folder: &Dir,
        shown: &Path,
        purpose: Purpose,
        paths: Vec<PathBuf>,
        limits: &Limits,
    ) -> Result<Self> {
        let inspected = manifest::inspect(folder, shown, limits, false).ok();
        let format = inspected.as_ref().map_or(Format::Mod, |inspected| inspected.format);
        let manifest = inspected.map(|inspected| inspected.manifest);
        let is_bundle =
            format == Format::Bundle && purpose == Purpose::Distribute && !folder.exists(IGNORE_FILE);
        let ignore_file = if is_bundle { ".mcpbignore" } else { IGNORE_FILE };
        let mut usual = vec!["/.git".to_owned(), format!("/{IGNORE_FILE}")];
        usual.extend(folder.is_file("Cargo.toml").then(|| "/target".into()));
        // Each host installs the dependencies for itself.
        let installer = manifest.as_ref().and_then(|manifest| manifest.dependencies);
        usual.extend(installer.map(|installer| match installer {
            Installer::Uv => "/.venv".into(),
            Installer::Npm => "node_modules".into(),
        }));
        if installer == Some(Installer::Npm) && purpose == Purpose::Distribute {
            usual.extend(NPM_DEVELOPMENT.map(String::from));
        }
        if purpose != Purpose::Keep {
            usual.extend(CREDENTIALS.map(String::from));
        }
        if purpose == Purpose::Install {
            usual.extend(NOT_CREDENTIALS.map(String::from));
        }
        if purpose == Purpose::Distribute {
            usual.extend(NOT_FOR_OTHERS.map(String::from));
            // An earlier pack would otherwise be in the next.
            let extension = format.extension();
            let packs = |Manifest { id, .. }: &Manifest| {
                [
                    format!("/{id}.{extension}"),
                    format!("{id}-[0-9]*.{extension}"),
                    format!("*.{extension}.minisig"),
                ]
            };
            usual.extend(
                manifest
                    .iter()
                    .flat_map(packs)
                    .chain((format != Format::Mod).then(|| format!("*.{extension}"))),
            );
        }
        let refuse = |why: String| {
            Code::InvalidPackage
                .because(format!("{}{why}", shown.join(ignore_file).display()))
                .fix("write it as a .gitignore")
        };
        let bytes = folder
            .symlink_metadata(ignore_file)
            .is_ok()
            .then(|| manifest::read(folder, ignore_file, limits.manifest_bytes));
        let bytes = bytes.transpose().map_err(|why| refuse(format!(" {why}")))?.unwrap_or_default();
        let own = text::decode(&bytes).map_err(|why| refuse(format!(": {why}")))?;
        let mut builder = GitignoreBuilder::new("");
        for (number, line) in usual.iter().map(|line| (0, line.as_str())).chain((1..).zip(own.lines())) {
            builder.add_line(None, &as_pattern(line)).map_err(|why| refuse(format!(":{number}: {why}")))?;
        }
        let patterns = builder.build().map_err(|why| refuse(format!(": {why}")))?;
        let named = manifest::names_in(folder)
            .into_iter()
            .map(PathBuf::from)
            .chain(manifest.iter().flat_map(named_files))
            .filter(|path| purpose != Purpose::Distribute || !is_private(path))
            .collect();
        Ok(Self { patterns, paths, named, purpose })
    }

    pub fn leaves_out(&self, folder: &Dir, path: &Path) -> bool {
        let is_folder = folder.symlink_metadata(path).is_ok_and(|found| found.is_dir());
        let holds = |marker: &str| is_folder && folder.is_file(path.join(marker));
        let is_cache =
            || self.purpose == Purpose::Distribute && (holds("CACHEDIR.TAG") || holds("pyvenv.cfg"));
        let verdict = self.patterns.matched_path_or_any_parents(path, is_folder);
        let may_hold_key =
            self.purpose == Purpose::Keep || (self.purpose == Purpose::Install && verdict.is_whitelist());
        // A host's root, such as one from `dev --root`, holds its keys.
        holds(LOCK_FILE)
            || (!may_hold_key && signature::is_secret_key(folder, path))
            || self.paths.iter().any(|left_out| path.starts_with(left_out))
            || ((verdict.is_ignore() || (verdict.is_none() && is_cache()))
                && !self.named.iter().any(|file| file.starts_with(path)))
    }

    /// Whether an excluded path was left out because it holds credentials.
    pub fn is_credential(&self, folder: &Dir, path: &Path) -> bool {
        let pattern = self.patterns.matched(path, folder.is_dir(path));
        pattern.inner().is_some_and(|glob| CREDENTIALS.contains(&glob.original()))
            || signature::is_secret_key(folder, path)
    }
}

/// Stops an install from excluding credential files in a build's copy, which holds only those that its author asked
/// for.
pub fn keep_credentials(copy: &Dir) -> std::io::Result<()> {
    let lines = CREDENTIALS.map(|pattern| format!("!{pattern}\n")).concat();
    if copy.exists(IGNORE_FILE) { Ok(()) } else { copy.write(IGNORE_FILE, lines) }
}

/// Whether a file that is left out must stay out, even where a link or an argument names it.
pub(super) fn is_private(path: &Path) -> bool {
    path.iter().any(|name| name == ".git" || name.as_encoded_bytes().starts_with(b".env"))
}

/// Git matches nothing with `./a` or `a\b`. Here that would publish the file, so they are read as they were meant.
fn as_pattern(line: &str) -> String {
    let (negation, path) = line.strip_prefix('!').map_or(("", line), |path| ("!", path));
    let mut following = path.chars().skip(1);
    let is_separator = |next: Option<char>| next.is_none_or(|next| next.is_alphanumeric() || next == '.');
    let path: String =
        path.chars().map(|c| if is_separator(following.next()) && c == '\\' { '/' } else { c }).collect();
    format!("{negation}{}", path.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(&path))
}

fn named_files(manifest: &Manifest) -> Vec<PathBuf> {
    let mut files: Vec<PathBuf> = manifest.ui.values().map(|path| path.as_ref().into()).collect();
    let mut words = manifest.cli.clone().unwrap_or_default();
    match &manifest.program {
        Some(Program::Server(server)) => files.push(server.as_ref().into()),
        Some(program) => words.extend(program.words()),
        None => {}
    }
    let path_in = |word: &String| {
        PathBuf::from(
            word.strip_prefix(PACKAGE)
                .map_or(&**word, |rest| rest.trim_start_matches('/'))
                .trim_start_matches("./"),
        )
    };
    files.extend(words.iter().map(path_in));
    if manifest.dependencies == Some(Installer::Npm) {
        // Those are among what the host installs.
        files.retain(|file| !file.starts_with("node_modules"));
        files.extend(Installer::Npm.required_files().iter().map(|(name, _)| PathBuf::from(*name)));
    }
    files
}
