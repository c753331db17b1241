//! `dev` and `check`, with no application.

use nix::sys::signal::Signal;

use super::*;

const AS_USER: [&str; 6] =
    ["--user", "u1", "--claim", "tenant=red", "--service", r#"app.price={"cents": 5}"#];

fn pricing() -> Package {
    extender(
        "m",
        0,
        "async (_, {caller}) => [caller.claims.tenant, await services.call('app', 'price', 'tea')]",
    )
    .services(&["app"])
}

#[test]
fn check_runs_a_point_as_a_user_on_a_stub() {
    let host = Host::new();
    let folder = host.write(pricing());
    let checked = host.cli(&[&["check", &folder, "--point", "p=1"][..], &AS_USER].concat());
    assert_has(&checked.stdout, &[r#"p: it gives ["red",{"cents":5}]"#]);
    assert_has(&checked.stderr, &[r#"app.price was called with "tea""#, r#""via":["m"]"#]);
    host.refused(&["check", &folder, "--point", "p=1"]);
}

#[test]
fn dev_declares_the_points_and_runs_the_mods_that_one_needs() {
    let host = Host::new();
    let package =
        pricing().with("dependsOn", json!({"base": "*"})).with("ui", json!({"issue.sidebar": "panel.js"}));
    let [folder, base] =
        [package.file("panel.js", "", 0o644), Package::bare().id("base")].map(|package| host.write(package));
    assert_has(&host.refused(&["dev", &folder]), &["--with PATH"]);
    let mut dev = host.spawn(&[&["dev", &folder, "--with", &base][..], &AS_USER].concat());
    dev.until_it_says("points run p", 1);
    assert_has(&dev.stderr(), &["  point p", "preview.html"]);
    assert_eq!(
        host.cli_json(&[&["points", "run", "p", "1"][..], &AS_USER[..4]].concat())["output"],
        json!(["red", {"cents": 5}])
    );
    assert!(dev.end_with(Signal::SIGTERM).success());
}
