//! Coding agents' sessions, played through the hooks that the set-up installs.

use std::{fs, net::TcpListener, path::Path, time::SystemTime};

use super::{ERROR, FIX, User};
use crate::harness::{Done, Host, Mcp, Package, Value, assert_has, binary, json};

const CLAUDE: &str = ".claude/settings.json";
const CODEX: &str = ".codex/hooks.json";
const TRIES: usize = 10;

/// Runs the installed command as an agent does, and returns its answer, or null.
#[track_caller]
fn fire(user: &User, settings: &Path, name: &str, mut event: Value) -> Value {
    let settings: Value = serde_json::from_str(&user.read(settings)).unwrap();
    let command = settings["hooks"][name][0]["hooks"][0]["command"].as_str().unwrap();
    event["hook_event_name"] = json!(name);
    if event["cwd"].is_null() {
        event["cwd"] = json!(user.project);
    }
    let done = Done::of(user.host.command_at("sh").args(["-c", command]), event.to_string().as_bytes());
    assert_eq!((done.code, done.stderr.as_str()), (Some(0), ""));
    if done.stdout.is_empty() {
        return Value::Null;
    }
    let answer = serde_json::from_str::<Value>(&done.stdout).unwrap()["hookSpecificOutput"].take();
    assert_eq!(answer["hookEventName"], name);
    answer
}

fn bash(session: &str, command: &str, number: usize) -> Value {
    let input = json!({"command": command, "description": format!("Try number {number}")});
    json!({"session_id": session, "tool_name": "Bash", "tool_input": input, "tool_use_id": format!("t{number}")})
}

/// Repeats a call until it is blocked, and returns a letter for each try: pass, warn or block.
fn repeat(user: &User, files: &[&Path], call: impl Fn(usize) -> Value, end: (&str, &str, Value)) -> String {
    let mut letters = String::new();
    for number in 0..TRIES {
        let answers = files.iter().map(|file| fire(user, file, "PreToolUse", call(number)));
        let answers: Vec<_> = answers.filter(|answer| !answer.is_null()).collect();
        assert!(answers.len() < 2, "{answers:?}");
        match answers.first().map(|answer| answer["permissionDecision"].as_str()) {
            None => letters.push('p'),
            Some(None) => letters.push('w'),
            Some(Some("deny")) => return letters + "b",
            Some(Some(other)) => panic!("the hook answered {other}"),
        }
        let mut event = call(number);
        event[end.1] = end.2.clone();
        files.iter().for_each(|file| _ = fire(user, file, end.0, event.clone()));
    }
    letters
}

fn failure() -> (&'static str, &'static str, Value) {
    ("PostToolUseFailure", "error", json!(format!("Exit code 1\n{ERROR}")))
}

#[track_caller]
fn assert_warned_then_blocked(letters: &str) {
    assert!(letters.starts_with('p') && letters.ends_with("wb"), "{letters}");
}

#[test]
fn a_claude_session_is_warned_then_blocked_and_passes_once_the_host_is_stopped() {
    let mut user = User::new();
    user.run(&["init"]);
    user.resolve(FIX);
    let settings = Path::new(CLAUDE);
    fire(&user, settings, "SessionStart", json!({"session_id": "s", "source": "startup"}));
    assert_warned_then_blocked(&repeat(&user, &[settings], |number| bash("s", "pytest", number), failure()));
    let again = |user: &User| fire(user, settings, "PreToolUse", bash("s", "pytest", TRIES));
    assert_has(again(&user)["permissionDecisionReason"].as_str().unwrap(), &[FIX]);

    let mut first = bash("another", "python app.py", 0);
    first["error"] = json!(ERROR);
    assert_has(&fire(&user, settings, "PostToolUseFailure", first)["additionalContext"].to_string(), &[FIX]);

    for (config, passes) in [(r#"{"guard": false}"#, true), ("{broken", true), ("{}", false)] {
        user.write(".modhost/memory.json", config);
        assert_eq!(again(&user).is_null(), passes, "{config}");
    }
    user.host.cli(&["disable", "memory"]);
    assert_eq!(again(&user), Value::Null);
    user.host.cli(&["enable", "memory"]);
    user.host.stop();
    assert_eq!(again(&user), Value::Null);
    fs::remove_dir_all(&user.host.root).unwrap();
    assert_eq!(again(&user), Value::Null);
}

#[test]
fn a_test_may_run_again_after_an_edit_of_any_size() {
    let user = User::new();
    user.run(&["init"]);
    let settings = Path::new(CLAUDE);
    assert_warned_then_blocked(&repeat(&user, &[settings], |number| bash("s", "pytest", number), failure()));
    let input = json!({"file_path": "data.py", "content": "x = 1\n".repeat(500_000)});
    let edit = json!({"session_id": "s", "tool_name": "Write", "tool_input": input, "tool_response": {}});
    fire(&user, settings, "PostToolUse", edit);
    assert_eq!(fire(&user, settings, "PreToolUse", bash("s", "pytest", TRIES)), Value::Null);
}

#[test]
fn a_block_is_lifted_by_a_change_in_its_worktree_whoever_makes_it() {
    let user = User::new();
    user.run(&["init"]);
    user.write(".gitignore", "*.log");
    user.host.run(Package::unruly());
    let gateway = Mcp::stateless(&user.host, &user.host.agent("ada", &["m"]), "/mcp");
    let settings = Path::new(CLAUDE);
    let used = |session: &str, cwd: &Path, tool: &str, input: Value| {
        let event = json!({"session_id": session, "cwd": cwd, "tool_name": tool, "tool_input": input});
        fire(&user, settings, "PostToolUse", event);
    };
    let menu = |provider: &str| json!({"provider": provider, "mcpToolName": "resolve", "mcpArguments": {}});
    // The kernel's own stamp may lag the clock.
    let save = |name: &str| {
        fs::File::create(user.project.join(name)).unwrap().set_modified(SystemTime::now()).unwrap()
    };
    save("server.log");
    let pytest = |number| bash("s", "pytest", number);
    let block = || assert_warned_then_blocked(&repeat(&user, &[settings], pytest, failure()));

    block();
    used("other", &user.home.join("blog"), "Edit", json!({"file_path": "a.py"}));
    used("s", &user.project, "mcp__modhost__mcp_call", menu("mod.memory"));
    save("server.log");
    assert_eq!(fire(&user, settings, "PreToolUse", pytest(0))["permissionDecision"], "deny");

    used("other", &user.project.join("src"), "Edit", json!({"file_path": "a.py"}));
    block();
    used("s", &user.project, "mcp__modhost__mcp_call", menu("mod.files"));
    block();
    gateway.call("m__add", json!({"a": 1, "b": 2}));
    block();
    save("app.py");
    block();
}

#[test]
fn subagents_and_folders_are_counted_apart_and_a_failure_behind_a_pipe_is_counted() {
    let user = User::new();
    user.run(&["init"]);
    let origins =
        [("agent_id", json!(null)), ("agent_id", json!("a1")), ("cwd", json!(user.project.join("api")))];
    for (field, value) in origins {
        let call = |number| {
            let mut event = bash("s", "pytest -q 2>&1 | tail", number);
            event[field] = value.clone();
            event
        };
        let end = ("PostToolUse", "tool_response", json!({"stdout": "1 failed, 12 passed in 0.31s"}));
        assert_eq!(repeat(&user, &[Path::new(CLAUDE)], call, end), "ppwb", "{field}");
    }
}

#[test]
fn subagents_that_share_an_mcp_session_are_counted_apart_by_the_host() {
    let user = User::new();
    user.run(&["init"]);
    user.host.run(Package::unruly());
    let gateway = Mcp::in_session(&user.host, &user.host.agent("claude", &["m"]), "/mcp");
    let input = json!({"result": {"isError": true, "content": [{"type": "text", "text": ERROR}]}});
    let letters = ["a", "b", "c", "d", "a", "a", "a", "b"].map(|subagent| {
        let event = json!({"session_id": "s", "agent_id": subagent, "tool_name": "mcp__modhost__m__reply", "tool_input": input});
        fire(&user, Path::new(CLAUDE), "PreToolUse", event);
        match gateway.call("m__reply", input.clone()).to_string() {
            said if said.contains("has blocked") => 'b',
            said if said.contains("Warning") => 'w',
            _ => 'p',
        }
    });
    assert_eq!(String::from_iter(letters), "pppppwbp");
}

#[test]
fn finish_ends_the_run_of_the_session_that_calls_it() {
    let user = User::new();
    user.run(&["init"]);
    for (session, error) in [("first", ERROR), ("second", "KeyError: 'port'")] {
        let mut event = bash(session, "pytest", 0);
        event["error"] = json!(error);
        fire(&user, Path::new(CLAUDE), "PostToolUseFailure", event);
    }
    fire(&user, Path::new(CLAUDE), "PreToolUse", bash("first", "modhost exec memory finish --fix …", 1));
    let receipt = user.json(&["finish", "--fix", FIX, "--verification", "pytest: 12 passed"]);
    assert_eq!(receipt["lessons"][0]["title"], ERROR);
}

#[test]
fn a_call_that_both_installations_see_counts_once() {
    let user = User::new();
    user.run(&["init"]);
    user.run(&["global"]);
    let global = user.home.join("claude/settings.json");
    let alone = repeat(&user, &[&global], |number| bash("alone", "pytest", number), failure());
    assert_warned_then_blocked(&alone);
    let both =
        repeat(&user, &[&global, Path::new(CLAUDE)], |number| bash("both", "pytest", number), failure());
    assert_eq!(both, alone);
}

#[test]
fn modhosts_own_tools_and_calls_that_the_user_stopped_are_not_counted() {
    let user = User::new();
    user.run(&["init"]);
    let calls: [fn(usize) -> Value; 3] = [
        |number| bash("own", "cd src && modhost --root '/a b' exec memory search x", number),
        |_| json!({"session_id": "mcp", "tool_name": "mcp__modhost__notes_add", "tool_input": {}}),
        |_| json!({"session_id": "stop", "tool_name": "Bash", "tool_input": {"command": "make"}, "is_interrupt": true}),
    ];
    for call in calls {
        assert_eq!(repeat(&user, &[Path::new(CLAUDE)], call, failure()), "p".repeat(TRIES));
    }
}

#[test]
fn a_codex_failure_is_told_from_its_exit_code_or_else_its_output() {
    let user = User::new();
    user.run(&["init"]);
    let traceback = format!("Traceback (most recent call last):\n  File \"a.py\", line 1\n{ERROR}");
    let cases = [
        ("pytest 2>&1 | tail", json!(traceback), true),
        ("./check", json!("Wall time: 1 seconds\nProcess exited with code 7\nOutput:\nno"), true),
        ("./check", json!({"exit_code": 1, "output": "no"}), true),
        ("./check", json!(format!("Exit code: 0\nWall time: 1 seconds\nOutput:\n{traceback}")), false),
        ("docker logs web", json!(traceback), false),
        ("pytest", json!("12 passed, 0 errors"), false),
    ];
    for (session, (command, response, fails)) in cases.into_iter().enumerate() {
        let call = |number| bash(&session.to_string(), command, number);
        let letters = repeat(&user, &[Path::new(CODEX)], call, ("PostToolUse", "tool_response", response));
        assert_eq!(letters.ends_with("wb"), fails, "case {session}: {letters}");
    }
}

#[test]
fn bad_input_and_a_host_that_never_answers_pass_quietly() {
    let user = User::new();
    let quiet = |done: Done| assert_eq!((done.code, done.stdout + &done.stderr), (Some(0), String::new()));
    for input in ["", "{", "[]", r#"{"session_id": 1}"#, r#"{"session_id": "s", "hook_event_name": "New"}"#] {
        quiet(user.attempt(&["hook", "claude"], input));
    }
    quiet(user.attempt(&["hook", "nobody", "--new-flag"], "{}"));

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut hook = user.host.command_at(binary("memory"));
    hook.env("MOD_URL", format!("http://{}", silent.local_addr().unwrap())).env("MOD_BEARER", "none");
    let event = json!({"session_id": "s", "hook_event_name": "SessionStart", "cwd": user.project});
    let began = std::time::Instant::now();
    quiet(Done::of(hook.args(["hook", "claude"]), event.to_string().as_bytes()));
    assert!((2..30).contains(&began.elapsed().as_secs()));
}

const OPENCODE_SESSION: &str = r#"
import { ModhostMemory } from "./plugin.mjs";
const hooks = await ModhostMemory({ directory: process.cwd() });
const [error, tries] = process.argv.slice(2);
const ends = {
  exit: (call, result) => hooks["tool.execute.after"](call, Object.assign(result, { metadata: { exit: 1 } })),
  fine: (call, result) => hooks["tool.execute.after"](call, result),
  thrown: (call) => {
    const part = { ...call, type: "tool", state: { status: "error", error } };
    return hooks.event({ event: { type: "message.part.updated", properties: { part } } });
  },
};
const seen = {};
for (const [sessionID, end] of Object.entries(ends)) {
  await hooks["chat.message"]({ sessionID }, { parts: [{ type: "text", text: "tidy up" }] });
  const { outputs } = (seen[sessionID] = { outputs: [] });
  try {
    for (let number = 0; number < tries; number++) {
      const [call, result] = [{ tool: "bash", sessionID, callID: `c${number}` }, { output: error }];
      await hooks["tool.execute.before"](call, { args: { command: "pytest" } });
      await end(call, result);
      outputs.push(result.output);
    }
  } catch (block) {
    seen[sessionID].block = block.message;
  }
}
console.log(JSON.stringify(seen));
"#;

#[test]
fn the_opencode_plugin_adds_fixes_to_results_and_throws_to_block() {
    let mut user = User::new();
    user.run(&["init", "--agent", "opencode"]);
    user.resolve(FIX);
    user.write("plugin.mjs", user.read(".opencode/plugins/modhost-memory.js"));
    user.write("session.mjs", OPENCODE_SESSION);
    let play = |user: &User| -> Value {
        let mut node = user.host.command_at("node");
        let done =
            Done::of(node.args(["session.mjs", ERROR, &TRIES.to_string()]).current_dir(&user.project), b"");
        serde_json::from_str(&done.stdout).expect(&done.stderr)
    };

    let seen = play(&user);
    assert_has(seen["exit"]["outputs"][0].as_str().unwrap(), &[ERROR, FIX]);
    assert_has(&seen["exit"]["block"].to_string(), &[FIX]);
    assert_has(&seen["thrown"]["block"].to_string(), &[FIX]);
    assert_eq!(seen["fine"]["block"], Value::Null);

    user.host.stop();
    assert_eq!(play(&user)["exit"], json!({"outputs": vec![ERROR; TRIES]}));
}

#[test]
fn a_team_shares_the_memory_of_a_remote_host_each_with_an_agents_token() {
    let team = Host::with_memory();
    let [ada, bob] = ["ada", "bob"].map(|name| {
        let user = User::on(Host::new());
        user.host.install(Package::memory());
        let token = team.agent(name, &["memory"]);
        let mut init = user.command_with(&["--host", &team.url], &["init"]);
        assert_eq!(Done::of(init.env("MODHOST_TOKEN", &token), b"").code, Some(0));
        assert_has(
            &Done::of(init.env("MODHOST_TOKEN", "mha_mistyped"), b"").stderr,
            &["does not know your token"],
        );
        assert!(!user.host.sh(&format!("grep -rl {token} . || true")).contains("home"));
        user
    });
    let remotely = |user: &User, arguments: &[&str]| {
        Done::of(&mut user.command_with(&["--host", &team.url], arguments), b"")
    };
    let resolve =
        ["resolve", ERROR, "--cause", "It is missing", "--fix", FIX, "--verification", "pytest: 12 passed"];
    assert_eq!(remotely(&ada, &resolve).code, Some(0));
    assert_has(&remotely(&bob, &["search", ERROR]).stdout, &[FIX]);
    assert_eq!(remotely(&bob, &["prune"]).code, Some(1));

    let settings = Path::new(CLAUDE);
    assert_warned_then_blocked(&repeat(&bob, &[settings], |number| bash("s", "pytest", number), failure()));
    assert_eq!(fire(&ada, settings, "PreToolUse", bash("s", "pytest", 0)), Value::Null);
    let runs = team.get("memory/runs").text();
    assert_has(&runs, &[r#""agent":"bob""#]);

    assert_eq!(remotely(&bob, &["init", "--undo"]).code, Some(0));
    assert!(!bob.project.join(CLAUDE).exists());
}
