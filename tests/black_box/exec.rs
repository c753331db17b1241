//! `modhost exec`.

use crate::harness::*;

const SCRIPT: &str =
    r#"printf '%s|' "$@" "$MOD_ID" "${MOD_URL-none}" "$(cat)"; pwd; "$MODHOST_BIN" list >&2; exit 7"#;

#[test]
fn it_becomes_the_mods_program_with_or_without_a_host() {
    let mut host = Host::new();
    host.install(
        Package::bare().with("cli", json!(["sh", "${package}/cli.sh", "own"])).file("cli.sh", SCRIPT, 0o644),
    );
    let here = std::env::current_dir().unwrap();
    let run = |host: &Host, url: &str| {
        let done = host.cli_with_input(&["exec", "m", "--json", "a b", "--help"], b"input");
        assert_eq!(
            (done.code, done.stdout),
            (Some(7), format!("own|--json|a b|--help|m|{url}|input|{}\n", here.display()))
        );
        assert!(done.stderr.contains("Unruly") && !done.stderr.contains("warn"), "{}", done.stderr);
    };
    run(&host, "none");
    host.start();
    run(&host, &format!("{}/api/mods/m", host.url));
}

#[test]
fn what_cannot_be_run_says_why() {
    let host = Host::new();
    host.install(Package::bare());
    host.install(Package::bare().id("lost").with("cli", json!(["bin/gone"])));
    assert_has(&host.refused(&["exec", "m"]), &["no command line", "`cli`"]);
    assert_has(&host.refused(&["exec", "lost"]), &["bin/gone does not exist"]);
    assert_has(&host.refused(&["exec", "nobody"]), &["no mod is named"]);
}
