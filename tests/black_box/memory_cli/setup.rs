//! `init` and `global`.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use super::{User, utf16};
use crate::harness::{Value, assert_has, json};

const SETTINGS: &str = ".claude/settings.json";
const SKILL: &str = ".claude/skills/debugging-memory/SKILL.md";
const OWN_SETTINGS: &str = "{\r\n\t// mine\r\n\t\"model\": \"x\",\r\n\t\"hooks\": {\"PreToolUse\": \
    [{\"matcher\": \"Bash\", \"hooks\": [{\"type\": \"command\", \"command\": \"./lint\"}]}]},\r\n\t\"env\": {},\r\n}";

/// Every file and folder below, with its mode and its bytes.
fn tree(folder: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let mut found = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(tree(&path));
        }
        let mode = path.symlink_metadata().unwrap().permissions().mode();
        found.insert(path.clone(), (mode, fs::read(path).unwrap_or_default()));
    }
    found
}

#[test]
fn init_keeps_what_is_the_users_does_nothing_twice_and_is_undone_to_the_byte() {
    let mut user = User::new();
    user.host.stop();
    user.write("AGENTS.md", "Be brief.");
    user.write(".codex/hooks.json", utf16("{ \"hooks\": {} }"));
    let dotfile = user.home.join("dotfiles/claude.json");
    user.write(&dotfile, OWN_SETTINGS);
    fs::set_permissions(&dotfile, Permissions::from_mode(0o640)).unwrap();
    fs::create_dir(user.project.join(".claude")).unwrap();
    symlink(&dotfile, user.project.join(SETTINGS)).unwrap();
    let before = tree(&user.home);

    assert_has(&user.run(&["init", "--dry-run"]), &["created", "updated"]);
    assert_eq!(tree(&user.home), before);
    assert_has(&user.attempt(&["init"], "").stderr, &["Cursor", "Windsurf"]);
    let after = tree(&user.home);
    let settings = user.read(&dotfile);
    assert!(settings.starts_with("{\r\n\t// mine\r\n\t\"model\""), "{settings}");
    assert_has(&settings, &["./lint", "PostToolUseFailure", "exec memory hook claude"]);
    assert!(user.project.join(SETTINGS).is_symlink());
    assert_eq!(after[&dotfile].0, before[&dotfile].0);
    assert!(after[&user.project.join(".codex/hooks.json")].1.starts_with(&utf16("{")));
    assert_has(&user.read(SKILL), &["name: debugging-memory"]);

    assert!(user.run(&["init"]).lines().all(|line| line.starts_with("unchanged")));
    assert_eq!(tree(&user.home), after);
    user.run(&["init", "--undo"]);
    assert_eq!(tree(&user.home), before);
}

#[test]
fn global_goes_where_each_agent_is_configured_and_only_to_those_picked() {
    let user = User::new();
    let before = tree(&user.home);
    user.run(&["global", "--agent", "codex,opencode"]);
    let files = tree(&user.home).into_keys().filter(|path| path.is_file());
    let expected = [
        ".agents/skills/debugging-memory/SKILL.md",
        "codex/hooks.json",
        "xdg/opencode/plugins/modhost-memory.js",
        "xdg/opencode/skills/debugging-memory/SKILL.md",
    ];
    assert_eq!(files.collect::<Vec<_>>(), expected.map(|file| user.home.join(file)));

    user.run(&["global"]);
    user.run(&["global", "--undo", "--agent", "codex"]);
    assert!(user.home.join("claude/settings.json").exists() && !user.home.join("codex").exists());
    user.run(&["global", "--undo"]);
    assert_eq!(tree(&user.home), before);
}

#[test]
fn edits_outlive_a_refresh_and_an_undo() {
    let mut user = User::new();
    user.run(&["init"]);
    let edited = user.read(SKILL) + "Ask me first.\n";
    user.write(SKILL, &edited);
    user.write(".modhost/memory.json", r#"{"guard": false}"#);
    let mut settings: Value = serde_json::from_str(&user.read(SETTINGS)).unwrap();
    settings["model"] = json!("x");
    user.write(SETTINGS, settings.to_string());

    user.host.stop();
    let moved = user.host.outside("moved");
    fs::rename(&user.host.root, &moved).unwrap();
    user.host.root = moved;
    assert_has(&user.run(&["init"]), &["kept", "updated"]);
    assert_eq!(user.read(SETTINGS).matches("/moved exec memory hook").count(), 4);
    assert_eq!(user.read(SETTINGS).matches("exec memory hook").count(), 4);
    assert_has(&user.read(".agents/skills/debugging-memory/SKILL.md"), &["/moved exec memory"]);

    user.run(&["init", "--undo"]);
    assert_eq!(serde_json::from_str::<Value>(&user.read(SETTINGS)).unwrap(), json!({"model": "x"}));
    assert_eq!(user.read(SKILL), edited);
    assert_eq!(user.read(".modhost/memory.json"), r#"{"guard": false}"#);
    assert!(!user.project.join(".agents").exists());
}

#[test]
fn a_file_that_cannot_be_parsed_stops_every_change() {
    let user = User::new();
    for broken in
        [&b"{\"hooks\": "[..], b"[]", b"{\"hooks\": []}", b"{\"hooks\": {\"PreToolUse\": 1}}", b"\xff"]
    {
        user.write(".codex/hooks.json", broken);
        let before = tree(&user.home);
        assert_has(&user.refused(&["init"]), &["hooks.json", "nothing was changed"]);
        assert_eq!(tree(&user.home), before);
    }
    assert_has(&user.refused(&["init", user.home.to_str().unwrap()]), &["`global`"]);
}
