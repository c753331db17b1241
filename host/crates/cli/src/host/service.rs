//! `modhost service install`: runs the host under the user's own systemd.

use std::{
    env, fs,
    net::SocketAddr,
    path::{self, Path, PathBuf},
    process::{Command, Stdio},
};

use clap::Subcommand;
use modhost_common::{
    config::Config,
    error::{Code, IoContext, Result},
    root::Root,
};
use serde_json::json;

use crate::{
    Outcome,
    args::{Global, examples},
    terminal::output,
};

const UNIT: &str = "modhost.service";
const FIRST_LINE: &str =
    "# `modhost service install` writes this file anew. Change it with `systemctl --user edit modhost`.";

#[derive(Subcommand)]
pub enum ServiceVerb {
    /// Write a systemd unit for your own account, and start the host with it
    #[command(after_help = examples(&["modhost service install", "modhost service install --root ~/team --listen 127.0.0.1:8080"]))]
    Install {
        /// Address and port [default: as modhost.toml has it, else 127.0.0.1:7420]
        #[arg(long, value_name = "ADDR", value_parser = Config::parse_listen)]
        listen: Option<SocketAddr>,
    },
}

pub fn run(global: &Global, ServiceVerb::Install { listen }: ServiceVerb) -> Outcome {
    let root = global.root()?;
    let root = path::absolute(&root).cannot("resolve", &root)?;
    let program = env::current_exe().cannot("find", Path::new("modhost"))?;
    // Mods run `npx`, `uvx` and the like from the user's PATH, which systemd does not have.
    let text = unit(&program, &root, listen, &env::var("PATH").unwrap_or_default())?;
    let file = unit_folder()?.join(UNIT);
    let own_root = format!(" --root {} ", quoted(&root.to_string_lossy()));
    let is_own = |old: &str| old.starts_with(FIRST_LINE) && old.contains(&own_root);
    if fs::read(&file).is_ok_and(|old| !is_own(&String::from_utf8_lossy(&old))) {
        return Err(Code::Conflict
            .because(format!(
                "{} is there already, and this command did not write it for this root",
                file.display()
            ))
            .fix("move it away first")
            .into());
    }
    Root::open(&root)?;
    file.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(&file, text))
        .cannot("write", &file)?;
    output::note(&format!("Wrote {}.", file.display()));
    // A restart also starts a unit that does not run, and has one that runs take up the new file.
    for words in [&["daemon-reload"][..], &["enable", UNIT], &["restart", UNIT]] {
        systemctl(words)?;
    }
    output::note(
        "The host runs, and starts whenever you log in. `journalctl --user -u modhost` shows its log.",
    );
    output::note("To have it start at boot and outlast your logout, run `loginctl enable-linger`.");
    if global.json {
        output::json(&json!({"unit": file.to_string_lossy()}).to_string());
    }
    Ok(())
}

fn unit_folder() -> Result<PathBuf> {
    let named = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let folder = named.or_else(|| Some(env::home_dir()?.join(".config")));
    folder
        .map(|folder| folder.join("systemd/user"))
        .ok_or_else(|| Code::InvalidConfig.because("there is no home folder for the unit").fix("set HOME"))
}

fn unit(program: &Path, root: &Path, listen: Option<SocketAddr>, search_path: &str) -> Result<String> {
    let word = |path: &Path| {
        path.to_str().map(quoted).ok_or_else(|| {
            Code::InvalidArguments.because(format!("{} is not UTF-8", path.display())).fix("rename it")
        })
    };
    let (program, root) = (word(program)?, word(root)?);
    let listen =
        listen.map(|address| format!(" --listen {}", quoted(&address.to_string()))).unwrap_or_default();
    let search_path = quoted(&format!("PATH={search_path}"));
    // The `:` keeps systemd from reading a `$` as a variable. config/modhost.service gives the reasons for the rest.
    Ok(format!(
        "{FIRST_LINE}

[Unit]
Description=modhost plugin host

[Service]
Type=notify
WatchdogSec=60
Environment={search_path}
ExecStart=:{program} --root {root} serve{listen}
ExecReload=/bin/kill -HUP $MAINPID
KillMode=mixed
OOMPolicy=continue
Delegate=cpu memory pids
Restart=on-failure

[Install]
WantedBy=default.target
"
    ))
}

/// One word, as systemd.syntax(7) quotes it. A `%` would begin a specifier.
fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '%' => "%%".into(),
        _ if c.is_ascii_control() => format!("\\x{:02x}", u32::from(c)),
        _ => c.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn systemctl(words: &[&str]) -> Result<()> {
    let typed = format!("systemctl --user {}", words.join(" "));
    let ran = Command::new("systemctl").arg("--user").args(words).stdin(Stdio::null()).output();
    let why = match ran {
        Ok(ran) if ran.status.success() => return Ok(()),
        Ok(ran) => String::from_utf8_lossy(&ran.stderr).trim().to_owned(),
        Err(error) => error.to_string(),
    };
    Err(Code::StartFailed.because(format!("`{typed}` failed: {why}")).fix(if words[0] == "restart" {
        "`journalctl --user -u modhost` says why; stop any host that you have started on this root by hand"
    } else {
        "run this in a login session on a machine with systemd, or start the host with `modhost serve`"
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_one_word_of_one_line() {
        let root = Path::new("/srv/a \"b\" 50%\n$HOME\\");
        let text = unit(Path::new("/opt/mod host"), root, None, "/bin").unwrap();
        let line = r#"ExecStart=:"/opt/mod host" --root "/srv/a \"b\" 50%%\x0a$HOME\\" serve"#;
        assert!(text.lines().any(|written| written == line), "{text}");
    }
}
