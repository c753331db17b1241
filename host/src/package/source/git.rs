//! Packages in git repositories, through the `git` program, so that its user's credentials work.

use std::{io::ErrorKind, process::Stdio, time::Duration};

use modhost_protocol::{
    manifest::version_order,
    text::{excerpt, shorten},
};
use reqwest::Url;
use tokio::{process::Command, time::timeout};

use super::{Contents, Fetching, Parcel, spool_in, without_credentials};
use crate::{
    error::{Code, Error, IoContext, Result},
    files,
    process::program,
    release::Provenance,
};

const PATIENCE: Duration = Duration::from_secs(600);
/// Set inside a git hook, for the hook's own repository.
const REPOSITORY_VARIABLES: [&str; 4] =
    ["GIT_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_WORK_TREE"];

pub struct Repository(String);

/// The version in a release's tag.
pub fn version_in(tag: &str) -> Option<&str> {
    Some(tag.strip_prefix('v').unwrap_or(tag)).filter(|version| version_order(version).is_some())
}

pub fn is_higher(tag: &str, than: &str) -> bool {
    let order = |tag| version_order(version_in(tag)?);
    order(tag) > order(than)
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

    pub async fn highest_tag(&self, may_ask: bool) -> Result<String> {
        let listed = self.run(git(may_ask).args(["ls-remote", "--tags", "--refs", "--", &self.0])).await?;
        let listed = String::from_utf8_lossy(&listed);
        let tags = listed.lines().filter_map(|line| Some(line.split_once("\trefs/tags/")?.1));
        let highest = tags.filter_map(|tag| Some((version_order(version_in(tag)?), tag))).max();
        highest.map(|(_, tag)| tag.into()).ok_or_else(|| {
            let error =
                Code::InvalidPackage.because(format!("{} has no tag that is a version", self.location()));
            error.fix("tag a release, as in v1.0.0 or 2026.01.31; or name a branch or a commit after a `#`")
        })
    }

    /// Nothing is checked out: the revision comes as a tar file, which is then held to the rules for archives.
    pub(super) async fn fetch(&self, revision: Option<&str>, how: &Fetching<'_>) -> Result<Parcel> {
        let (revision, reference) = match revision {
            Some(named) if named.starts_with(['-', '+', '^']) || named.contains([':', '*']) => {
                let error = Code::InvalidArguments
                    .because(format!("`{}` is no tag, branch or commit", excerpt(named)));
                return Err(error.fix("name one after the `#`"));
            }
            Some(named) => (named.to_owned(), named.to_owned()),
            None => {
                self.highest_tag(how.may_ask).await.map(|tag| (tag.clone(), format!("refs/tags/{tag}")))?
            }
        };
        let archive = spool_in(how.folder)?;
        let store = tempfile::TempDir::with_prefix_in("modhost-git-", how.folder)
            .cannot("make a folder in", how.folder)?;
        let in_store = || {
            let mut command = git(how.may_ask);
            command.env("GIT_DIR", store.path());
            command
        };
        self.run(in_store().args(["init", "--bare", "--quiet", "--template="])).await?;
        let fetch = |depth: &[&str]| {
            let mut command = in_store();
            command.args(["-c", "maintenance.auto=false", "fetch", "--quiet", "--no-tags"]).args(depth);
            command.args(["--", &self.0, &reference]);
            command
        };
        match self.run(&mut fetch(&["--depth=1"])).await {
            // A repository that is served as plain files.
            Err(error) if error.message.contains("shallow") => self.run(&mut fetch(&[])).await?,
            Err(error) if error.message.contains("mismatched algorithms") => {
                files::remove_tree(store.path()).cannot("clear", store.path())?;
                self.run(in_store().args(["init", "--bare", "--quiet", "--object-format=sha256"])).await?;
                self.run(&mut fetch(&["--depth=1"])).await?
            }
            fetched => fetched?,
        };
        let into = archive.try_clone().cannot("write in", how.folder)?;
        let as_committed = ["-c", "core.autocrlf=false", "archive", "--format=tar", "FETCH_HEAD"];
        self.run(in_store().args(as_committed).stdout(into)).await?;
        Ok(Parcel {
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

    async fn run(&self, command: &mut Command) -> Result<Vec<u8>> {
        let child = command.spawn().map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                self.failed("the program `git` is not on PATH").fix(program::how_to_get("git"))
            }
            _ => self.failed(&format!("cannot run `git`: {error}")),
        })?;
        let late = |_| self.failed(&format!("git did not finish within {} s", PATIENCE.as_secs()));
        let output = timeout(PATIENCE, child.wait_with_output()).await.map_err(late)?;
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
