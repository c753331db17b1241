//! A release that does clearly worse than the one before is taken back.

use super::*;

fn probation(host: &Host) -> Value {
    host.status("m")["probation"].take()
}

#[test]
fn a_release_that_crashes_is_taken_back_unnoticed_and_everyone_is_told_why() {
    let webhook = Webhook::start();
    let host = Host::configured(&webhook.setting());
    host.run(Package::unruly().release(1));
    let bad = host.write(Package::unruly().release(2).option("calls", "crash"));
    let why = ["2.0.0 was taken back, and 1.0.0 serves again", "crashed 2 times", "exited with status 4"];
    under_load(&host, "GET", "m/work", || assert_has(&host.refused(&["install", &bad, "--wait"]), &why));
    assert_eq!((host.label("m"), &probation(&host)["takenBack"]), (json!("1"), &json!(true)));
    assert_has(&host.cli(&["show", "m"]).stdout, &why);
    assert_has(&host.cli(&["audit", "--json"]).stdout, &why);
    assert_has(
        &host.v1("GET", "mods/m/timeline", Value::Null).text(),
        &[&why[..], &["failed-probation", "rolled-back"]].concat(),
    );
    assert_has(&webhook.next().to_string(), &why);

    let good = host.write(Package::unruly().release(3).timeout("probationMs", 300));
    assert_eq!(host.cli_json(&["install", &good, "--wait"])["probation"], Value::Null);
    host.get("m/crash");
    assert_eq!(host.label("m"), "3");
}

#[test]
fn a_release_that_fails_its_calls_is_taken_back_though_it_came_while_no_host_ran() {
    let mut host = Host::running(Package::unruly().release(1));
    host.stop();
    let bad = host.write(Package::unruly().release(2).option("calls", "fail"));
    assert_has(&host.refused(&["install", &bad, "--wait"]), &["no verdict yet"]);
    host.start();
    until("the release before answers", || host.get("m/whoami").status == 200);
    assert_has(probation(&host)["message"].as_str().unwrap(), &["where the release before failed 0%"]);
    host.restart();
    assert_eq!(host.label("m"), "1");
}

#[test]
fn a_bad_release_on_top_of_another_is_taken_back_to_the_last_good_one() {
    let host = Host::running(Package::unruly().release(1));
    for release in [2, 3] {
        host.install(Package::unruly().release(release).option("calls", "fail"));
        assert_eq!(host.get("m/whoami").status, 500);
    }
    until("the good release answers", || host.get("m/whoami").status == 200);
    assert_has(probation(&host)["message"].as_str().unwrap(), &["2.0.0 was taken back, and 1.0.0 serves"]);
}

#[test]
fn a_release_that_has_migrated_data_stays() {
    let host = Host::running(Package::unruly().release(1));
    host.install(Package::unruly().release(2).with("dataVersion", 2));
    host.get("m/crash");
    let failure =
        until_some("it is judged", || Some(probation(&host)).filter(|found| found["verdict"] == "failed"));
    assert_has(failure["message"].as_str().unwrap(), &["it stays", "modhost rollback m --restore-data"]);
    assert_eq!((host.label("m"), &failure["takenBack"]), (json!("2"), &json!(false)));
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn one_hosts_verdict_takes_a_release_back_on_every_host() {
    let [a, b] = crate::fleet::pair();
    a.run(Package::unruly().release(1));
    a.install(Package::unruly().release(2));
    assert_eq!(b.label("m"), "2");
    b.post("m/crash", Value::Null);
    b.post("m/crash", Value::Null);
    assert_eq!(b.label("m"), "1");
    until("the other host follows", || a.label("m") == "1");
    assert_eq!(probation(&a)["takenBack"], true);
}
