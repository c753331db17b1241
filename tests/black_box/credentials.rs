//! A secret stays with the origin or program that it was set for, and out of every export.

use std::fs;

use crate::{harness::*, remote::Remote};

/// The `Authorization` header that the server `r` gets.
fn authorization(host: &Host) -> Value {
    host.cli_json(&["call", "r", "headers"])["structuredContent"]["authorization"].take()
}

fn write(host: &Host, name: &str, contents: &str) -> String {
    fs::write(host.outside(name), contents).unwrap();
    host.outside(name).into_os_string().into_string().unwrap()
}

#[test]
fn a_token_stays_with_its_origin_through_a_move_a_rollback_and_an_uninstall() {
    let (host, first, second) = (Host::started(), Remote::start("none"), Remote::start("none"));
    host.cli(&["connect", "r", &first.url(), "--enable"]);
    host.set_secret("r", "token", "of-the-first");
    host.cli(&["connect", "r", &first.url(), "--header", "X-Team: blue"]);
    assert_eq!(authorization(&host), "Bearer of-the-first");

    assert_has(
        &host.cli(&["connect", "r", &second.url()]).stderr,
        &["`token` was set for http://127.0.0.1:"],
    );
    assert_eq!(authorization(&host), Value::Null);
    assert_eq!(host.cli_json(&["secrets", "list", "r"])["secrets"][0]["set"], false);
    host.set_secret("r", "token", "of-the-second");
    assert_eq!(authorization(&host), "Bearer of-the-second");
    host.cli(&["rollback", "r"]);
    host.cli(&["secrets", "rotate-key"]);
    host.cli(&["restart", "r"]);
    assert_eq!(authorization(&host), "Bearer of-the-first");

    host.cli(&["uninstall", "r"]);
    host.run(Package::unruly().id("r"));
    assert_eq!(host.served("r", "secrets.get", json!({"key": "token"})), Value::Null);
    host.cli(&["secrets", "clear", "r", "token"]);
    host.cli(&["uninstall", "r"]);
    host.cli(&[
        "import",
        &write(&host, "mcp.json", &json!({"mcpServers": {"r": {"url": first.url()}}}).to_string()),
    ]);
    host.cli(&["enable", "r"]);
    assert_eq!(authorization(&host), Value::Null);
}

#[test]
fn a_token_stays_behind_when_a_value_names_another_origin() {
    let (mut host, first, second) = (Host::started(), Remote::start("none"), Remote::start("none"));
    host.cli(&["connect", "r", &first.url(), "--secret", "url", "--enable"]);
    host.set_secret("r", "token", "of-the-first");
    let said = host.cli_with_input(&["secrets", "set", "r", "url"], second.url().as_bytes()).stderr;
    assert_has(&said, &["`token` stays with the address before"]);
    assert_eq!(authorization(&host), Value::Null);
    host.set_secret("r", "url", &first.url());
    assert_eq!(authorization(&host), "Bearer of-the-first");

    let file = write(&host, "set-up.toml", &host.cli(&["export"]).stdout);
    host.set_env("SECRET_R_URL", &second.url());
    assert_has(&host.refused(&["apply", &file]), &["SECRET_R_TOKEN", "is for another server"]);
    host.set_env("SECRET_R_TOKEN", "of-the-second");
    host.cli(&["apply", &file]);
    assert_eq!(authorization(&host), "Bearer of-the-second");
    host.cli(&["connect", "r", &first.url(), "--secret", "url"]);
    assert_eq!(authorization(&host), "Bearer of-the-first");
    host.cli(&["connect", "r", &first.url()]);
    assert_eq!(authorization(&host), "Bearer of-the-first");
}

#[test]
fn a_commands_secret_stays_with_the_upstream_that_its_variables_name() {
    let host = Host::new();
    let is_set_after = |url: &str, marks: &[&str]| {
        let variables = ["--env", &format!("API_URL={url}"), "--env", "TOKEN=${secrets.TOKEN}"];
        let said = host.cli(&[&["connect", "s"], marks, &variables[..], &["--", "cat"]].concat()).stderr;
        !said.contains("It needs the secret TOKEN")
    };
    for marks in [&[][..], &["--plain", "API_URL"]] {
        assert!(!is_set_after("https://a.invalid/v1", marks));
        host.set_secret("s", "TOKEN", "of-the-first");
        assert!(is_set_after("https://a.invalid/v2", marks));
        assert!(!is_set_after("https://b.invalid/v2", marks));
        assert!(is_set_after("https://a.invalid/v1", marks));
        host.cli(&["uninstall", "s", "--purge"]);
    }
}

#[test]
fn an_upgrade_takes_no_secret_to_another_origin_or_program() {
    let (host, first, second) = (Host::started(), Remote::start("none"), Remote::start("none"));
    let package = |n, remote: &Remote| {
        let mcp = json!({"url": remote.url(), "headers": {"Authorization": "Bearer ${secrets.key}"}});
        let permissions = json!({"network": ["127.0.0.1:*"]});
        Package::bare()
            .id("r")
            .release(n)
            .with("permissions", permissions)
            .with("mcp", mcp)
            .with("secrets", json!({"key": {}}))
    };
    host.run(package(1, &first));
    host.set_secret("r", "key", "of-the-first");
    host.install(package(2, &first));
    let refusal = host.refused(&["install", &host.write(package(3, &second))]);
    assert_has(&refusal, &["would send it elsewhere", "modhost disable r"]);
    assert_eq!(authorization(&host), "Bearer of-the-first");

    let connect = |script: &str, switch: &str| {
        host.cli(&["connect", "s", "--env", "KEY=${secrets.KEY}", "--", "python3", script, "{}", switch])
            .stderr
    };
    connect(&mcp_file("unruly.py"), "--quiet");
    host.set_secret("s", "KEY", "of-the-first");
    host.cli(&["enable", "s"]);
    connect(&mcp_file("unruly.py"), "--verbose");
    assert_eq!(host.described("s")["env"]["KEY"], "of-the-first");
    let other = write(&host, "other.py", &fs::read_to_string(mcp_file("unruly.py")).unwrap());
    assert_has(&connect(&other, "--verbose"), &["It needs the secret KEY", "set for another command"]);
    assert_eq!(host.status("s")["state"], "needs-config");
}

#[test]
fn a_data_folder_stays_with_its_program() {
    let host = Host::started();
    let first = mcp_file("unruly.py");
    let second = write(&host, "other.py", &fs::read_to_string(&first).unwrap());
    let connect = |script: &str, argument: &str| {
        host.cli(&["connect", "s", "--enable", "--", "python3", script, "{}", argument]).stderr
    };
    let home = || std::path::PathBuf::from(host.described("s")["env"]["HOME"].as_str().unwrap());
    connect(&first, "one");
    assert_eq!(home(), host.data("s"));
    fs::write(home().join("login"), "of-the-first").unwrap();
    connect(&first, "two");
    assert_eq!(home(), host.data("s"));

    // As in a root of 0.1.0, which has no record of the owner.
    host.cli(&["disable", "s"]);
    fs::remove_file(host.root.join("snapshots/s/owner")).unwrap();
    assert_has(&connect(&second, "two"), &["starts with the empty data folder"]);
    let of_second = home();
    assert!(of_second.is_dir() && !of_second.join("login").exists());
    host.cli(&["rollback", "s", "--allow-new-permissions"]);
    assert_eq!(fs::read_to_string(home().join("login")).unwrap(), "of-the-first");

    host.cli(&["uninstall", "s"]);
    let lookalike = json!({"id": "s", "name": "s", "mcp": {"command": ["python3", first]}}).to_string();
    let refusal = host.refused(&["install", &host.folder("lookalike", &[("mod.json", &lookalike)])]);
    assert_has(&refusal, &["a connected server's secrets and data"]);
    connect(&second, "two");
    assert_eq!(home(), of_second);
    host.cli(&["uninstall", "s", "--purge"]);
    assert!(!of_second.exists() && !host.data("s").exists());
}

#[test]
fn an_export_refers_to_every_doubtful_value_and_prints_what_is_marked_plain() {
    let (host, mut fresh) = (Host::new(), Host::new());
    let variables = ["--env", "MYSQLPASS=Hidden1", "--env", "SORT_KEY=name", "--plain", "SORT_KEY"];
    let command = [
        "--",
        "cat",
        "-p",
        "Hidden2",
        "scott/Hidden3@db",
        "Hidden4",
        "--zone",
        "Europe/Berlin",
        "--mode",
        "read-only",
    ];
    host.cli(&[&["connect", "db", "--plain", "--zone"], &variables[..], &command].concat());
    host.cli(&["connect", "far", "https://far.invalid/mcp?u=Hidden5", "--header", "X-Login: ada:Hidden6"]);
    host.install(Package::bare());
    host.cli(&["settings", "set", "m", "dbPass", "Hidden7"]);
    let printed = host.cli(&["export"]);
    let all =
        [&["export", "--json"][..], &["list", "--json"]].map(|command| host.cli(command).stdout).concat();
    assert!(
        !format!("{}{}{all}", printed.stdout, printed.stderr).contains("Hidden"),
        "{}{all}",
        printed.stdout
    );
    assert_has(
        &printed.stdout,
        &[r#"SORT_KEY = "name""#, r#"plain = ["SORT_KEY"]"#, "Europe/Berlin", "read-only"],
    );
    let file = write(&host, "set-up.toml", &printed.stdout);
    assert_has(&host.cli(&["apply", &file, "--prune"]).stderr, &["Nothing to change"]);

    let variables: Vec<_> = printed.stdout.split('"').filter(|word| word.starts_with("SECRET_")).collect();
    assert_eq!(variables.len(), 7, "{}", printed.stdout);
    assert_has(&fresh.refused(&["apply", &file]), &variables);
    variables.iter().for_each(|name| fresh.set_env(name, "Given8"));
    assert!(!fresh.cli(&["apply", &file]).stdout.contains("Given8"));
    assert_eq!(fresh.cli(&["settings", "get", "m", "dbPass"]).stdout, "Given8\n");
    assert_eq!(fresh.cli(&["export"]).stdout, printed.stdout);
}

fn assert_servers_of_the_first_release_are_whole(mut host: Host) {
    let compatibility = repository().join("tests/compatibility");
    let key = fs::read_to_string(compatibility.join("versions/0.1.0/test-only.key")).unwrap();
    host.set_env("MODHOST_MASTER_KEY", key.trim());
    host.cli(&["restore", compatibility.join("servers/backup.tar.gz").to_str().unwrap()]);
    host.start();
    let printed = host.cli(&["export"]).stdout;
    assert!(
        ["InVariable1", "InArgument2", "InSetting3", "InHeader4"]
            .iter()
            .all(|value| !printed.contains(value)),
        "{printed}"
    );
    assert_has(
        &host.cli(&["apply", &write(&host, "set-up.toml", &printed), "--prune"]).stderr,
        &["Nothing to change"],
    );
    // It is no MCP server, and only notes what it was given.
    host.refused(&["enable", "db"]);
    let seen = || fs::read_to_string(host.data("db").join("seen")).unwrap_or_default();
    until("it has its values", || seen() == "in-the-vault InVariable1 InSetting3 InArgument2\n");

    host.run(Package::unruly().id("gone"));
    assert_eq!(host.served("gone", "secrets.get", json!({"key": "API_KEY"})), Value::Null);
    assert_eq!(host.cli_json(&["secrets", "list", "gone"])["secrets"][0]["keptFor"], "an uninstalled server");

    let token = || host.cli_json(&["secrets", "list", "tracker"])["secrets"][0].take();
    assert_eq!(token()["set"], true);
    host.cli(&["connect", "tracker", "https://other.invalid/mcp"]);
    assert_eq!([&token()["set"], &token()["keptFor"]], [&json!(false), &json!("https://tracker.invalid")]);
}

#[test]
fn servers_of_the_first_release_keep_their_values_and_print_none() {
    assert_servers_of_the_first_release_are_whole(Host::new());
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn servers_of_the_first_release_keep_their_values_on_postgres() {
    let mut host = Host::new();
    host.use_postgres();
    assert_servers_of_the_first_release_are_whole(host);
}
