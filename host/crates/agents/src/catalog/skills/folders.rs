//! Finds skills in folders, and reads the files beside a `SKILL.md`. Every function here blocks.

use std::{
    collections::{HashSet, VecDeque},
    fs,
    fs::File,
    io,
    io::Read,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use cap_std::{ambient_authority, fs::Dir};
use modhost_common::release::check_file;
use modhost_protocol::{PackagePath, text};

use super::{document, document::Metadata};

pub const FILE_NAME: &str = "SKILL.md";
/// How much of a `SKILL.md` is read to list it.
pub const HEAD_BYTES: usize = 64 * 1024;
pub const MAX_FILE_BYTES: usize = 4 * 1024 * 1024;
/// Where Codex keeps a skill's settings, relative to the skill's folder.
const CODEX_SETTINGS: &str = "agents/openai.yaml";
const MAX_FOLDERS: usize = 20_000;
const MAX_LISTED_FILES: usize = 1000;

/// A `SKILL.md`, with its metadata or the reason why it cannot be read.
#[derive(Clone)]
pub struct Found {
    pub id: String,
    pub file: PathBuf,
    pub metadata: Result<Metadata, String>,
}

/// Finds the skills below `top`, breadth first. Links are followed, because people link skills in from their
/// repositories.
pub fn find(top: &Path) -> Vec<Found> {
    let mut found = Vec::new();
    let mut seen = HashSet::new();
    let mut folders = VecDeque::from([top.to_path_buf()]);
    while let Some(folder) = folders.pop_front() {
        let id = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let mut fault =
            |why: String| found.push(Found { id: id.clone(), file: folder.clone(), metadata: Err(why) });
        if seen.len() >= MAX_FOLDERS {
            fault(format!(
                "the search ended here, after {MAX_FOLDERS} folders; keep other files out of the skills"
            ));
            break;
        }
        let listed =
            folder.canonicalize().and_then(|real| seen.insert(real).then(|| entries(&folder)).transpose());
        let paths = match listed {
            Ok(paths) => paths.unwrap_or_default(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            Err(error) => {
                fault(format!("it cannot be read: {error}"));
                continue;
            }
        };
        if let Some(file) = paths.iter().find(|path| is_skill_file(path)) {
            let metadata = if folder == top {
                Err("a skill has a folder of its own, whose name is its id; move it into one".into())
            } else {
                metadata_of(file)
            };
            found.push(Found { id, file: file.clone(), metadata });
        }
        folders.extend(paths.into_iter().filter(|path| path.is_dir() && !is_ignored(path)));
    }
    found
}

fn metadata_of(skill_file: &Path) -> Result<Metadata, String> {
    let (mut metadata, _) = document::parse(&read_text(skill_file, HEAD_BYTES)?.0)?;
    metadata.is_model_invocable &= codex_allows_model(skill_file);
    Ok(metadata)
}

/// Whether the settings for Codex beside a `SKILL.md`, if there are any, let the model choose the skill.
pub fn codex_allows_model(skill_file: &Path) -> bool {
    let settings = skill_file.with_file_name(CODEX_SETTINGS);
    !settings.is_file()
        || read_text(&settings, HEAD_BYTES).is_ok_and(|(yaml, _)| document::allows_implicit_invocation(&yaml))
}

/// Whether the file is the `SKILL.md` of a skill that only a person may invoke.
fn is_manual_skill(file: &Path) -> bool {
    is_skill_file(file) && metadata_of(file).is_ok_and(|metadata| !metadata.is_model_invocable)
}

/// What is wrong with the skills that a package ships, each with its path in the package.
pub fn faults_in(package: &Path) -> Vec<String> {
    let fault = |Found { file, metadata, .. }| {
        Some(format!("{}: {}", file.strip_prefix(package).ok()?.display(), metadata.err()?))
    };
    find(&package.join("skills")).into_iter().filter_map(fault).collect()
}

pub fn is_skill_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(FILE_NAME))
}

/// Returns at most `max_bytes` of a file, and whether that is all of it.
pub fn read_text(path: &Path, max_bytes: usize) -> Result<(String, bool), String> {
    let mut bytes = Vec::new();
    // Opening a pipe would otherwise wait for ever.
    let file = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path);
    file.and_then(|file| file.take(max_bytes as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("it cannot be read: {error}"))?;
    let is_whole = bytes.len() <= max_bytes;
    // The cut may fall inside a character.
    let mut ends = (bytes.len().saturating_sub(if is_whole { 0 } else { 4 })..=bytes.len()).rev();
    match ends.find_map(|end| text::decode(&bytes[..end]).ok()) {
        Some(text) => Ok((text, is_whole)),
        None => Err(format!(
            "{}; save it as UTF-8",
            text::decode(&bytes).err().map(|why| why.to_string()).unwrap_or_default()
        )),
    }
}

/// The files beside a skill's `SKILL.md`, at any depth, as paths from its folder.
pub fn files_beside(skill_file: &Path) -> Vec<String> {
    let top = skill_file.parent().unwrap_or(skill_file);
    let stays_inside = |link: &Path| {
        link.canonicalize().is_ok_and(|real| top.canonicalize().is_ok_and(|top| real.starts_with(top)))
    };
    let mut files = Vec::new();
    let mut folders = VecDeque::from([top.to_path_buf()]);
    while let Some(folder) = folders.pop_front().filter(|_| files.len() < MAX_LISTED_FILES) {
        for path in entries(&folder)
            .unwrap_or_default()
            .into_iter()
            .filter(|path| !is_ignored(path) && path != skill_file)
        {
            if path.is_file() && (!path.is_symlink() || stays_inside(&path)) {
                files.extend(path.strip_prefix(top).ok().and_then(Path::to_str).map(String::from));
            } else if !path.is_symlink() {
                folders.push_back(path);
            }
        }
    }
    files.truncate(MAX_LISTED_FILES);
    files
}

/// Like [`files_beside`], but without the files of nested skills that only a person may invoke.
pub fn files_for_model(skill_file: &Path) -> Vec<String> {
    let files = files_beside(skill_file);
    let manual = files.iter().filter(|file| is_manual_skill(&skill_file.with_file_name(file)));
    let hidden: Vec<_> = manual.filter_map(|file| Path::new(file).parent().map(Path::to_owned)).collect();
    files
        .into_iter()
        .filter(|file| !hidden.iter().any(|folder| Path::new(file).starts_with(folder)))
        .collect()
}

/// Reads one of a skill's files. No path or link can lead out of the skill's folder, or to a hidden file. An error is
/// the rest of a sentence that begins with "the file".
pub fn read_beside(skill_file: &Path, name: &str) -> Result<Vec<u8>, String> {
    let absent = || "is not in the skill".to_owned();
    let path: PackagePath = name.trim_start_matches("./").parse().map_err(|_| absent())?;
    let folder = Dir::open_ambient_dir(skill_file.parent().unwrap_or(skill_file), ambient_authority())
        .map_err(|_| absent())?;
    let real = folder.canonicalize(&path).map_err(|_| absent())?;
    if real.ancestors().any(is_ignored) || check_file(&folder, &path).is_err() {
        return Err(absent());
    }
    let holds_manual_skill = |inner: &Path| {
        entries(&skill_file.with_file_name(inner))
            .is_ok_and(|files| files.iter().any(|file| is_manual_skill(file)))
    };
    if real.ancestors().filter(|inner| !inner.as_os_str().is_empty()).any(holds_manual_skill) {
        return Err("is in a skill that only a person may invoke".into());
    }
    let mut bytes = Vec::new();
    let read =
        folder.open(&path).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    match read.map_err(|error| format!("cannot be read: {error}"))? {
        ..=MAX_FILE_BYTES => Ok(bytes),
        _ => Err(format!("is larger than the limit of {MAX_FILE_BYTES} bytes")),
    }
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn is_ignored(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.') || ["node_modules", "__pycache__", "__MACOSX"].contains(&&*name)
}
