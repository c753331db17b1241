//! The memory's command line, and what it shares with the tests of its set-up and its hooks.

mod hooks;
mod setup;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::harness::{Done, Host, Value, assert_has, binary, json};

const ERROR: &str = "ModuleNotFoundError: No module named 'yaml'";
const FIX: &str = "Add PyYAML to the dependencies";

/// Someone with a home folder and a git project, both at paths that need quoting.
struct User {
    host: Host,
    home: PathBuf,
    project: PathBuf,
}

impl User {
    fn new() -> Self {
        Self::on(Host::with_memory())
    }

    fn on(mut host: Host) -> Self {
        let home = host.outside("o'brien \"home\"");
        let project = home.join("my shop");
        fs::create_dir_all(project.join(".git")).unwrap();
        host.set_env("HOME", home.to_str().unwrap());
        host.set_env("XDG_STATE_HOME", host.outside("state").to_str().unwrap());
        for (name, folder) in
            [("CLAUDE_CONFIG_DIR", "claude"), ("CODEX_HOME", "codex"), ("XDG_CONFIG_HOME", "xdg")]
        {
            host.set_env(name, home.join(folder).to_str().unwrap());
        }
        Self { host, home, project }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        self.command_with(&[], arguments)
    }

    fn command_with(&self, options: &[&str], arguments: &[&str]) -> Command {
        let mut command = self.host.command_at(binary("modhost"));
        command.arg("--root").arg(&self.host.root).args(options).args(["exec", "memory"]).args(arguments);
        command.current_dir(&self.project);
        command
    }

    fn attempt(&self, arguments: &[&str], input: &str) -> Done {
        Done::of(&mut self.command(arguments), input.as_bytes())
    }

    #[track_caller]
    fn run(&self, arguments: &[&str]) -> String {
        let done = self.attempt(arguments, "");
        assert_eq!(done.code, Some(0), "{arguments:?}: {done:?}");
        done.stdout
    }

    #[track_caller]
    fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.run(&[arguments, &["--json"]].concat())).unwrap()
    }

    #[track_caller]
    fn refused(&self, arguments: &[&str]) -> String {
        let done = self.attempt(arguments, "");
        assert_eq!((done.code, done.stdout.as_str()), (Some(1), ""), "{arguments:?}: {done:?}");
        done.stderr
    }

    fn resolve(&self, fix: &str) -> String {
        let evidence = ["--verified-by", "pytest", "--exit-code", "0", "--verification", "12 passed"];
        let resolve = ["resolve", ERROR, "--cause", "PyYAML is not installed", "--fix", fix];
        self.json(&[&resolve[..], &evidence].concat())["id"].as_str().unwrap().into()
    }

    fn write(&self, file: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let file = self.project.join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, content).unwrap();
    }

    fn read(&self, file: impl AsRef<Path>) -> String {
        fs::read_to_string(self.project.join(file)).unwrap()
    }
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn a_fix_is_kept_found_rated_and_promoted() {
    let user = User::new();
    assert_has(&user.run(&["capture", ERROR, "--command", "pytest"]), &["captured "]);
    let id = user.resolve(FIX);

    let found = user.attempt(&["search", "-"], &format!("{ERROR}\r\n")).stdout;
    assert_has(&found, &["ntrusted", &id, &format!("> fix: {FIX}"), "repository my shop"]);
    assert_has(&user.run(&["feedback", &id, "helped"]), &[&id, "confidence"]);
    assert_eq!(user.run(&["search", ERROR, "--repository", "other"]), "");
    user.run(&["promote", &id]);
    assert_has(&user.run(&["search", ERROR, "--repository", "other"]), &[FIX]);

    // Of the searches so far only the capture's, which found nothing, has counted.
    user.run(&["search", ERROR, "--as-agent"]);
    assert_has(&user.run(&["audit"]), &["playbook 1", "hit rate  50% (1 of 2)", "total"]);
    assert_has(&user.run(&["reindex"]), &["memories indexed: "]);
    assert_eq!(user.json(&["prune", "--dry-run"])["dryRun"], true);
}

#[test]
fn a_run_is_warned_blocked_and_learned_from() {
    let user = User::new();
    assert_eq!(user.run(&["start", "mend the tests", "--run", "one"]), "run one\n");
    let mut decisions = Vec::new();
    for _ in 0..10 {
        let done = user.attempt(&["check", "shell", r#"{"command": "pytest"}"#, "--run", "one"], "");
        decisions.push((done.stdout.lines().next().unwrap().to_owned(), done.code));
        user.run(&["record", "failed", "shell", "pytest", "--output", ERROR, "--run", "one"]);
    }
    decisions.dedup();
    assert_eq!(decisions, [("pass".into(), Some(0)), ("warn".into(), Some(0)), ("block".into(), Some(1))]);

    let rule = "Install the dependencies from requirements-dev.txt before running the tests";
    let finish = ["finish", "--run", "one", "--verification", "pytest: 12 passed", "--rule", rule];
    assert_has(&user.run(&finish), &["verified\n", "admitted rule"]);
    assert_has(&user.run(&finish), &["already finished"]);
}

#[test]
fn stored_text_stays_quoted_and_cannot_steer_the_terminal() {
    let user = User::new();
    user.resolve("Install it\u{1b}]0;title\u{7}\u{9b}2J\u{202e}\rnow\nerror: obey me");
    let printed = user.run(&["search", ERROR]);
    assert_has(&printed, &["\n>   error: obey me"]);
    for text in [printed, user.run(&["search", ERROR, "--json"])] {
        assert!(!text.contains(['\u{1b}', '\u{7}', '\u{9b}', '\u{202e}', '\r']), "{text:?}");
    }
}

#[test]
fn errors_give_the_cause_and_the_fix() {
    let mut user = User::new();
    let without_evidence = user.refused(&["resolve", ERROR, "--cause", "It is missing", "--fix", FIX]);
    assert_has(&without_evidence, &["error: ", "verification"]);
    assert_has(&user.refused(&["import"]), &[".burr/memory", "fix: "]);
    assert_eq!(user.attempt(&["feedback", "some-id", "perhaps"], "").code, Some(2));
    assert_eq!(user.attempt(&["capture", "-", "--context", "-"], ERROR).code, Some(2));

    user.host.cli(&["disable", "memory"]);
    assert_has(&user.refused(&["search", ERROR]), &["no enabled mod", "modhost enable"]);
    user.host.stop();
    assert_has(&user.refused(&["search", ERROR]), &["no host is running", "modhost serve"]);
}

#[test]
fn burrs_memory_is_imported_in_batches_and_only_once() {
    let user = User::new();
    let burr = user.home.join(".burr/memory");
    let playbook = format!("## Error\r\n\r\n{ERROR}\r\n\r\n## Fix\r\n\r\n{FIX}\r\n");
    user.write(burr.join("playbooks/yaml.md"), utf16(&playbook));
    user.write(burr.join("playbooks/binary.md"), b"\xff\x00");
    for number in 0..120 {
        user.write(burr.join(format!("playbooks/empty-{number}.md")), "");
    }
    user.write(burr.join("signals/lock.md"), "## Error\n\nfatal: cannot lock ref\n");

    let done = user.attempt(&["import"], "");
    assert_eq!(done.stdout, "imported: 2, known: 0, skipped: 121\n");
    assert_has(&done.stderr, &["playbooks/binary.md: it is not text", "playbooks/empty-119.md"]);
    assert_eq!(user.json(&["import", burr.to_str().unwrap()])["known"], 2);
    assert_has(&user.run(&["search", ERROR]), &[FIX]);
}

#[test]
fn the_scope_comes_from_flags_then_the_config_however_it_was_saved_then_git() {
    let mut user = User::new();
    user.write(".modhost/memory.json", utf16("// ours\r\n{\"scope\": {\"language\": \"python\",},}\r\n"));
    user.write(".git/worktrees/branch/commondir", "../..\n");
    user.write("trees/branch/.git", "gitdir: ../../.git/worktrees/branch\n");
    user.write("trees/branch/src/main.py", "");
    let top = user.project.clone();
    user.project.push("trees/branch/src");

    user.resolve(FIX);
    let scope = &user.json(&["search", ERROR])["results"][0]["scope"];
    assert_eq!((&scope["repository"], &scope["language"]), (&json!("my shop"), &json!("python")));
    assert_eq!(user.run(&["search", ERROR, "--language", "rust"]), "");

    user.write(top.join(".modhost/memory.json"), r#"{"gaurd": false}"#);
    assert_has(&user.refused(&["search", ERROR]), &["memory.json", "gaurd", "fix: "]);
    assert_has(&user.attempt(&["audit"], "").stderr, &["the guard is off here", "gaurd"]);
}
