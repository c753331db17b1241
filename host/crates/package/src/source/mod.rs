//! Where a package comes from, and fetching it from there.

mod download;
mod git;
mod git_archive;
pub mod signature;
pub mod tags;

use std::{
    fs::File,
    io,
    io::Read,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use modhost_common::{
    config::Limits,
    error::{Code, IoContext, Result},
    release::Provenance,
    util::files,
};
use modhost_protocol::{text, text::excerpt};
use reqwest::Url;

use self::{git::Repository, tags::PreReleases};
use crate::{check_size, package_folder};

/// Replaces the query in a stored URL, so that it is not mistaken for the same URL without a query.
const QUERY_LEFT_OUT: &str = "...";

pub enum Source {
    Path(PathBuf),
    Url(Url),
    Git { repository: Repository, revision: Option<String>, pre_releases: PreReleases },
}

/// A package that has been fetched, but not yet inspected.
pub struct FetchedPackage {
    pub contents: Contents,
    /// The package's name in messages.
    pub name: String,
    pub provenance: Provenance,
    pub signature: Option<String>,
    pub warning: Option<String>,
}

pub enum Contents {
    Folder(PathBuf),
    Archive(File),
}

pub struct Fetching<'a> {
    /// The folder for temporary files.
    pub folder: &'a Path,
    pub limits: &'a Limits,
    /// Whether a user is present to type a password.
    pub may_ask: bool,
    /// Whether the download will be verified against a checksum.
    pub is_pinned: bool,
    /// Called with the number of bytes received, and the total if it is known.
    pub on_progress: &'a (dyn Fn(u64, Option<u64>) + Sync),
}

impl Source {
    pub fn parse(written: &str) -> Result<Self> {
        let refuse =
            |why: &str, fix: &str| Err(Code::InvalidArguments.because(format!("the source {why}")).fix(fix));
        if let Some(rest) = written.strip_prefix("git+") {
            let (url, revision) =
                rest.split_once('#').map_or((rest, None), |(url, revision)| (url, Some(revision)));
            let revision = revision
                .filter(|revision| !revision.is_empty())
                .map(|named| named.trim_start_matches("refs/tags/").into());
            return Ok(Self::Git {
                repository: Repository::at(url)?,
                revision,
                pre_releases: PreReleases::Never,
            });
        }
        let is_repository =
            written.starts_with("git@") || written.split('#').next().is_some_and(|url| url.ends_with(".git"));
        match Url::parse(written).ok().filter(|_| written.contains("://")) {
            _ if written.is_empty() => refuse("is empty", "name a folder, an archive, its URL or git+URL"),
            _ if is_repository && written.contains(':') => {
                refuse("is a git repository", "put `git+` before it")
            }
            Some(url) if matches!(url.scheme(), "https" | "http") => Ok(Self::Url(url)),
            Some(url) => match url.to_file_path().ok().filter(|_| url.scheme() == "file") {
                Some(path) => Ok(Self::Path(path)),
                None => refuse(
                    &format!("is a `{}` URL", excerpt(url.scheme())),
                    "name an https:// URL, or git+URL",
                ),
            },
            None => Ok(Self::Path(written.into())),
        }
    }

    /// The source as text, without credentials.
    pub fn location(&self) -> String {
        match self {
            Self::Path(path) => path.display().to_string(),
            Self::Url(url) => without_credentials(url),
            Self::Git { repository, .. } => repository.location(),
        }
    }

    /// Whether it is a repository whose tag is yet to be chosen.
    pub fn is_untagged(&self) -> bool {
        matches!(self, Self::Git { revision: None, .. })
    }

    /// Allows a pre-release tag to be chosen, if that is requested or a pre-release from this source is installed.
    pub fn with_pre_releases<'a>(
        mut self,
        is_asked_for: bool,
        installed: impl IntoIterator<Item = &'a Provenance>,
    ) -> Self {
        let location = Some(self.location());
        let same = installed.into_iter().find(|provenance| provenance.location == location);
        if let Self::Git { pre_releases, .. } = &mut self {
            *pre_releases = PreReleases::new(is_asked_for, same.and_then(|same| same.revision.as_deref()));
        }
        self
    }

    pub async fn fetch(&self, fetching: &Fetching<'_>) -> Result<FetchedPackage> {
        match self {
            Self::Path(path) => FetchedPackage::at(path),
            Self::Url(url) if url.query() == Some(QUERY_LEFT_OUT) => Err(Code::InvalidArguments
                .because(format!(
                    "the query of {} was not kept, since it may be a credential",
                    self.location()
                ))
                .fix(format!("put it back in place of `{QUERY_LEFT_OUT}`"))),
            Self::Url(url) => download::fetch(url, fetching).await,
            Self::Git { repository, revision, pre_releases } => {
                repository.fetch(revision.as_deref(), pre_releases, fetching).await
            }
        }
    }
}

impl FetchedPackage {
    /// A folder, or an archive with any signature that lies beside it.
    pub fn at(path: &Path) -> Result<Self> {
        let path = package_folder(path)?;
        let name = path.display().to_string();
        let provenance = Provenance { location: Some(name.clone()), ..Provenance::default() };
        if !path.is_file() {
            return Ok(Self {
                contents: Contents::Folder(path),
                name,
                provenance,
                signature: None,
                warning: None,
            });
        }
        let beside = signature::path_beside(&path);
        let mut bytes = Vec::new();
        // Opening a pipe would otherwise wait for ever.
        let read = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(&beside);
        let read = read.and_then(|file| file.take(signature::MAX_BYTES as u64).read_to_end(&mut bytes));
        let signature = files::unless_missing(read)
            .cannot("read", &beside)?
            .map(|_| text::decode(&bytes).unwrap_or_default());
        Ok(Self {
            contents: Contents::Archive(File::open(&path).cannot("read", &path)?),
            name,
            provenance,
            signature,
            warning: None,
        })
    }
}

/// Whether a remembered source is a URL whose query was left out.
pub fn lacks_query(location: &str) -> bool {
    location.split_once('?').is_some_and(|(_, query)| query == QUERY_LEFT_OUT)
}

/// A file with no name, so that nothing is left of it however the process ends.
pub fn spool_in(folder: &Path) -> Result<File> {
    files::create_private_dir(folder)
        .and_then(|()| tempfile::tempfile_in(folder))
        .cannot("make a file in", folder)
}

/// Fails once an archive is larger than any package within the limits could make it.
pub fn check_length(name: &str, bytes: u64, limits: &Limits) -> Result<()> {
    const TAR_BYTES_AN_ENTRY: u64 = 2048;
    let headers = (limits.package_entries as u64).saturating_mul(TAR_BYTES_AN_ENTRY);
    check_size(name.as_ref(), bytes.saturating_sub(headers), 0, limits)
}

pub(super) fn sha256_of(mut file: &File) -> io::Result<String> {
    use sha2::Digest;

    let mut hasher = sha2::Sha256::new();
    let mut buffer = vec![0; 64 * 1024];
    io::Seek::rewind(&mut file)?;
    while let count @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
    }
    Ok(hex::encode(hasher.finalize()))
}

/// Also removes the query, since that is the credential of a signed link.
fn without_credentials(url: &Url) -> String {
    let mut url = url.clone();
    _ = url.set_username("").and(url.set_password(None));
    url.set_query(url.query().map(|_| QUERY_LEFT_OUT));
    url.set_fragment(None);
    url.into()
}
