//! Packages in git repositories, through the `git` program, so that its user's credentials work.

use std::{
    fs::File,
    io::{ErrorKind, Seek, SeekFrom},
    path::Path,
    process::Stdio,
    time::Duration,
};

use modhost_common::{
    error::{Code, Error, IoContext, Result},
    release::Provenance,
    util::files,
};
use modhost_protocol::text::{excerpt, shorten};
use modhost_sandbox::program;
use reqwest::Url;
use tokio::{process::Command, time::timeout};

use super::{
    Contents, FetchedPackage, Fetching, check_length, git_archive, spool_in, tags::PreReleases,
    without_credentials,
};

const TIMEOUT: Duration = Duration::from_secs(600);
const MAX_SUBMODULES: usize = 100;
const CLONE_IT: &str = "clone it, and install that folder";
/// Git sets these inside a hook, where they point to the hook's own repository.
const REPOSITORY_VARIABLES: [&str; 4] =
    ["GIT_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_WORK_TREE"];

pub struct Repository(String);

/// One commit's files, for a place in the archive.
struct Part {
    repository: Repository,
    reference: String,
    /// Empty, or a submodule's path and a slash.
    prefix: String,
}

impl Repository {
    pub(super) fn at(url: &str) -> Result<Self> {
        if url.is_empty() || url.starts_with('-') {
            return Err(Code::InvalidArguments
                .because("no URL follows `git+`")
                .fix("write it like git+https://example.com/notes.git"));
        }
        // A later update may run in another folder.
        let is_path = !url.contains(':');
        Ok(Self(if is_path {
            std::path::absolute(url).cannot("resolve", url.as_ref())?.display().to_string()
        } else {
            url.into()
        }))
    }

    pub fn location(&self) -> String {
        match Url::parse(&self.0) {
            Ok(url) if url.scheme().starts_with("http") => format!("git+{}", without_credentials(&url)),
            // SSH needs its user.
            Ok(mut url) if url.password().is_some() => {
                _ = url.set_password(None);
                format!("git+{url}")
            }
            _ => format!("git+{}", self.0),
        }
    }

    pub async fn highest_tag(&self, pre_releases: &PreReleases, may_ask: bool) -> Result<String> {
        let listed = self.run(git(may_ask).args(["ls-remote", "--tags", "--refs", "--", &self.0])).await?;
        let listed = String::from_utf8_lossy(&listed);
        let tags: Vec<_> =
            listed.lines().filter_map(|line| Some(line.split_once("\trefs/tags/")?.1)).collect();
        pre_releases.choose(&tags).map(Into::into).ok_or_else(|| match PreReleases::Always.choose(&tags) {
            Some(tag) => Code::InvalidPackage
                .because(format!("{} has only pre-releases", self.location()))
                .fix(format!("to take the highest, put `#{tag}` after the source")),
            None => Code::InvalidPackage
                .because(format!("{} has no tag that is a version", self.location()))
                .fix("tag a release, as in v1.0.0 or 2026.01.31; or name a branch or a commit after a `#`"),
        })
    }

    /// Nothing is checked out. The revision is fetched as a tar file, which is then checked like any other archive.
    pub(super) async fn fetch(
        &self,
        revision: Option<&str>,
        pre_releases: &PreReleases,
        fetching: &Fetching<'_>,
    ) -> Result<FetchedPackage> {
        let (revision, reference) = match revision {
            Some(named) if named.starts_with(['-', '+', '^']) || named.contains([':', '*']) => {
                let error = Code::InvalidArguments
                    .because(format!("`{}` is no tag, branch or commit", excerpt(named)));
                return Err(error.fix("name one after the `#`"));
            }
            Some(named) => (named.to_owned(), named.to_owned()),
            None => {
                let tag = self.highest_tag(pre_releases, fetching.may_ask).await?;
                (tag.clone(), format!("refs/tags/{tag}"))
            }
        };
        let archive = spool_in(fetching.folder)?;
        let mut pending = vec![Part { repository: Self(self.0.clone()), reference, prefix: String::new() }];
        let mut submodules = 0;
        let mut end = 0;
        while let Some(part) = pending.pop() {
            let found =
                part.repository.append(&part.reference, &part.prefix, &archive, &mut end, fetching).await;
            let found = found.map_err(|error| match part.prefix.strip_suffix('/') {
                Some(path) => error.during(format!("its submodule {} is missing", excerpt(path))),
                None => error,
            })?;
            check_length(&self.location(), end, fetching.limits)?;
            submodules += found.len();
            if submodules > MAX_SUBMODULES {
                return Err(self
                    .failed(&format!("it has more than {MAX_SUBMODULES} submodules"))
                    .fix(CLONE_IT));
            }
            pending.extend(found);
        }
        Ok(FetchedPackage {
            contents: Contents::Archive(archive),
            name: format!("{}#{revision}", self.location()),
            provenance: Provenance {
                location: Some(self.location()),
                revision: Some(revision),
                ..Provenance::default()
            },
            signature: None,
            warning: None,
        })
    }

    /// Writes a commit's files into the archive from `end` on, and moves `end` past them. Returns its submodules.
    async fn append(
        &self,
        reference: &str,
        prefix: &str,
        archive: &File,
        end: &mut u64,
        fetching: &Fetching<'_>,
    ) -> Result<Vec<Part>> {
        let store = tempfile::TempDir::with_prefix_in("modhost-git-", fetching.folder)
            .cannot("make a folder in", fetching.folder)?;
        let in_store = || {
            let mut command = git(fetching.may_ask);
            command.env("GIT_DIR", store.path());
            // A submodule's URL is not the user's own, so git allows it only its ordinary protocols.
            command.envs((!prefix.is_empty() && !self.is_local()).then_some(("GIT_PROTOCOL_FROM_USER", "0")));
            command
        };
        self.run(in_store().args(["init", "--bare", "--quiet", "--template="])).await?;
        let fetch = |depth: &[&str]| {
            let mut command = in_store();
            command.args(["-c", "maintenance.auto=false", "fetch", "--quiet", "--no-tags"]).args(depth);
            command.args(["--", &self.0, reference]);
            command
        };
        match self.run(&mut fetch(&["--depth=1"])).await {
            // A repository that is served as plain files does not support shallow fetches.
            Err(error) if error.message.contains("does not support shallow") => {
                self.run(&mut fetch(&[])).await?
            }
            Err(error) if error.message.contains("mismatched algorithms") => {
                files::remove_tree(store.path()).cannot("clear", store.path())?;
                self.run(in_store().args(["init", "--bare", "--quiet", "--object-format=sha256"])).await?;
                self.run(&mut fetch(&["--depth=1"])).await?
            }
            fetched => fetched?,
        };
        let mut into = archive.try_clone().cannot("write in", fetching.folder)?;
        into.set_len(*end)
            .and_then(|()| into.seek(SeekFrom::Start(*end)))
            .cannot("write in", fetching.folder)?;
        // Git LFS finds its server through the remote.
        let remote = format!("remote.origin.url={}", self.0);
        let as_committed = [
            "-c",
            "core.autocrlf=false",
            "-c",
            &remote,
            "archive",
            "--format=tar",
            "--prefix",
            prefix,
            "FETCH_HEAD",
        ];
        self.run(in_store().args(as_committed).stdout(into)).await?;

        let written = archive.try_clone().cannot("read in", fetching.folder)?;
        let start = *end;
        let listing = tokio::task::spawn_blocking(move || git_archive::list(&written, start)).await?;
        let listing = listing.cannot("read in", fetching.folder)?;
        if let Some(path) = listing.lfs_pointer {
            let why =
                format!("{} is kept in Git LFS, which is not set up here", excerpt(&path.to_string_lossy()));
            return Err(self.failed(&why).fix("install git-lfs, and run `git lfs install`"));
        }
        *end = listing.end;

        let tree = self.run(in_store().args(["ls-tree", "-r", "-z", "FETCH_HEAD"])).await?;
        let tree = String::from_utf8_lossy(&tree);
        let links =
            tree.split('\0').filter_map(|entry| entry.strip_prefix("160000 commit ")?.split_once('\t'));
        let links: Vec<_> = links
            .filter(|(_, path)| listing.folders.contains(Path::new(&format!("{prefix}{path}"))))
            .collect();
        if links.is_empty() {
            return Ok(Vec::new());
        }
        let declared =
            self.run(in_store().args(["config", "--blob", "FETCH_HEAD:.gitmodules", "--list", "-z"])).await;
        // Without that file, each of them is reported below for having no URL.
        let declared = String::from_utf8_lossy(&declared.unwrap_or_default()).into_owned();
        let part = |(commit, path): (&str, &str)| {
            let repository = submodule_setting(&declared, path, ".url")
                .and_then(|url| self.submodule_at(url))
                .ok_or_else(|| {
                    self.failed(&format!(".gitmodules has no URL that may be used for {}", excerpt(path)))
                        .fix(CLONE_IT)
                })?;
            Ok(Part { repository, reference: commit.into(), prefix: format!("{prefix}{path}/") })
        };
        // `git clone --recurse-submodules` leaves these out too.
        let is_wanted =
            |(_, path): &(&str, &str)| submodule_setting(&declared, path, ".update") != Some("none");
        links.into_iter().filter(is_wanted).map(part).collect()
    }

    fn is_local(&self) -> bool {
        self.0.starts_with('/') || self.0.starts_with("file://")
    }

    /// A URL that begins with `./` or `../` is relative to this one. Only a local repository may name another.
    fn submodule_at(&self, url: &str) -> Option<Self> {
        let mut base = self.0.trim_end_matches('/');
        let mut rest = url;
        let mut separator = "/";
        while let Some((step @ ("." | ".."), after)) = rest.split_once('/') {
            if step == ".." {
                let cut = base.rfind('/').or(base.rfind(':')).filter(|cut| !base[..*cut].ends_with(":/"))?;
                (base, separator) = (&base[..cut], &base[cut..=cut]);
            }
            rest = after;
        }
        let found = Self(if rest.len() == url.len() { url.into() } else { [base, separator, rest].concat() });
        Some(found).filter(|found| self.is_local() || !found.is_local())
    }

    async fn run(&self, command: &mut Command) -> Result<Vec<u8>> {
        let child = command.spawn().map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                self.failed("the program `git` is not on PATH").fix(program::how_to_get("git"))
            }
            _ => self.failed(&format!("cannot run `git`: {error}")),
        })?;
        let late = |_| self.failed(&format!("git did not finish within {} s", TIMEOUT.as_secs()));
        let output = timeout(TIMEOUT, child.wait_with_output()).await.map_err(late)?;
        let output = output.map_err(|error| self.failed(&error.to_string()))?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let said = String::from_utf8_lossy(&output.stderr).replace(&self.0, &self.location()["git+".len()..]);
        let fix = if said.contains("remote ref") {
            "`git ls-remote` lists its tags and branches; a commit is named in full"
        } else {
            "check that `git ls-remote` reaches it, with a credential helper or an SSH key if it is private"
        };
        let said: Vec<_> =
            said.lines().filter(|line| !line.contains("askpass response from 'false'")).collect();
        Err(self.failed(&shorten(said.join("\n").trim(), 2000)).fix(fix))
    }

    fn failed(&self, why: &str) -> Error {
        Code::SourceUnavailable.because(format!("cannot fetch {}: {why}", self.location()))
    }
}

/// `declared` is `.gitmodules` as `git config --list -z` prints it.
fn submodule_setting<'a>(declared: &'a str, path: &str, suffix: &str) -> Option<&'a str> {
    let entries = || declared.split('\0').filter_map(|entry| entry.split_once('\n'));
    let name = entries().find_map(|(key, value)| key.strip_suffix(".path").filter(|_| value == path))?;
    entries().find_map(|(key, value)| (key.strip_suffix(suffix) == Some(name)).then_some(value))
}

fn git(may_ask: bool) -> Command {
    let mut command = Command::new("git");
    command
        .env("LC_ALL", "C")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    REPOSITORY_VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
    if !may_ask {
        command
            .env("GIT_TERMINAL_PROMPT", "0")
            .env("SSH_ASKPASS_REQUIRE", "force")
            .env("SSH_ASKPASS", "false");
    }
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_submodules_url_is_resolved_as_git_does_and_stays_off_this_machine() {
        for (own, written, resolved) in [
            ("https://example.com/a/m.git/", "../lib.git", Some("https://example.com/a/lib.git")),
            ("https://example.com/a/m.git", "./lib", Some("https://example.com/a/m.git/lib")),
            ("git@example.com:a/m.git", "../../b/lib", Some("git@example.com:b/lib")),
            ("https://example.com/m.git", "../../other.example/lib", None),
            ("https://example.com/m.git", "/home/private", None),
            ("/srv/m", "/srv/lib", Some("/srv/lib")),
        ] {
            let found = Repository(own.into()).submodule_at(written).map(|found| found.0);
            assert_eq!(found.as_deref(), resolved, "{own} {written}");
        }
    }
}
