//! What the tests of other formats and sources share.

use std::{fs, path::PathBuf, process::Command};

use super::{Done, Host, Value, binary, json_of, repository};

/// Where `tests/mcp/install` has put its programs.
pub fn peers() -> PathBuf {
    repository().join("target/mcp-peers")
}

impl Host {
    pub fn with_uv() -> Self {
        let mut host = Self::new();
        host.set_env(
            "PATH",
            &format!("{}:{}", std::env::var("PATH").unwrap(), peers().join("python/bin").display()),
        );
        host
    }

    /// Writes files into a folder outside the root, which it replaces.
    pub fn folder(&self, name: &str, files: &[(&str, &str)]) -> String {
        let folder = self.outside(name);
        _ = fs::remove_dir_all(&folder);
        for (path, contents) in files {
            fs::create_dir_all(folder.join(path).parent().unwrap()).unwrap();
            fs::write(folder.join(path), contents).unwrap();
        }
        folder.into_os_string().into_string().unwrap()
    }

    /// Runs a line of the shell in the folder outside the root. It must succeed.
    #[track_caller]
    pub fn sh(&self, line: &str) -> String {
        let done = Done::of(self.command_at("sh").args(["-ec", line]).current_dir(self.outside("")), b"");
        assert_eq!(done.code, Some(0), "{line}: {done:?}");
        done.stdout
    }

    /// A `modhost` command on a terminal, all of whose output is standard output.
    pub fn on_a_terminal(&self, arguments: &str) -> Command {
        let (mut script, modhost) = (self.command_at("script"), binary("modhost"));
        let line = format!("'{}' --root '{}' {arguments}", modhost.display(), self.root.display());
        script.args(["--quiet", "--return", "--flush", "--command", &line, "/dev/null"]).env("TERM", "xterm");
        script
    }

    /// What a running `tests/mcp/unruly.py` was started with.
    #[track_caller]
    pub fn described(&self, id: &str) -> Value {
        json_of(&self.cli_json(&["call", id, "describe"]))
    }
}
