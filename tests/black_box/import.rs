//! `modhost import`.

use std::fs;

use crate::harness::*;

fn unruly(more: &[&str]) -> Value {
    json!({"command": "python3", "args": ([&[&*mcp_file("unruly.py"), "{}"], more].concat())})
}

fn write(host: &Host, name: &str, contents: impl AsRef<[u8]>) -> String {
    let path = host.outside(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, contents).unwrap();
    path.into_os_string().into_string().unwrap()
}

fn described(host: &Host, id: &str) -> Value {
    host.cli(&["enable", id]);
    host.described(id)
}

#[test]
fn claude_codes_file_is_imported_with_its_projects_variables_and_secrets() {
    let mut host = Host::started();
    host.set_env("MY_TOKEN", "from-the-shell");
    host.set_env("MY_REGION", "eu");
    let mut main = unruly(&["${MY_REGION}", "${UNSET_LEVEL:-info}", "${MY_TOKEN}"]);
    main["env"] =
        json!({"GITHUB_TOKEN": "written-out", "AUTH": "Bearer ${MY_TOKEN}", "PORT": 8080, "OFF": null});
    let file = json!({
        "numStartups": 7,
        "mcpServers": {
            "My Server": main,
            "needy": {"command": "x", "env": {"KEY": "${NOT_SET_ANYWHERE}"}},
            "tracker": {"type": "http", "url": "https://example.invalid/mcp", "headers": {"Authorization": "Bearer in-a-header"}},
            "old": {"type": "sse", "url": "https://example.invalid/sse"},
            "broken": {"command": "x", "args": "a b"},
            "gateway": {"command": "/usr/bin/modhost", "args": ["mcp"]},
        },
        "projects": {"/srv/one": {"mcpServers": {"db": unruly(&["1"])}}, "/srv/same": {"mcpServers": {"db": unruly(&["1"])}},
                     "/srv/two": {"mcpServers": {"db": unruly(&["2"])}}, "/srv/none": {}},
    });
    let (file, token) = (write(&host, ".claude.json", file.to_string()), host.agent("ada", &[]));
    assert_has(&host.refused(&["import", &file, "--grant", "nobody"]), &["no agent is named `nobody`"]);
    let plan = host.cli(&["import", &file, "--dry-run", "--grant", "ada"]).stdout;
    assert_has(
        &plan,
        &[
            "my-server (from \"My Server\"): would be imported",
            "For the vault: GITHUB_TOKEN, MY_TOKEN, PORT.",
            "`args` is not a list",
            "modhost itself",
        ],
    );
    assert_eq!(host.cli_json(&["list"])["mods"], json!([]));

    let report = host.cli(&["import", &file, "--grant", "ada"]).stdout;
    assert_has(&report, &["`modhost secrets set needy NOT_SET_ANYWHERE`", "In the vault: token."]);
    let mods = host.cli_json(&["list"])["mods"].take();
    let states: Vec<_> = mods
        .as_array()
        .unwrap()
        .iter()
        .map(|status| format!("{} {}", status["id"], status["state"]).replace('"', ""))
        .collect();
    assert_eq!(
        states,
        [
            "db disabled",
            "db-two disabled",
            "my-server disabled",
            "needy disabled",
            "old disabled",
            "tracker disabled"
        ]
    );
    let on_disk = Done::of(
        std::process::Command::new("grep")
            .args(["-rahoE", "written-out|from-the-shell|in-a-header"])
            .arg(&host.root),
        b"",
    );
    assert_eq!((on_disk.code, &*on_disk.stdout), (Some(1), ""));
    assert!(!(plan + &report).contains("written-out"));
    let seen = described(&host, "my-server");
    assert_eq!(seen["argv"], json!(["eu", "info", "from-the-shell"]));
    assert_eq!(
        [&seen["env"]["GITHUB_TOKEN"], &seen["env"]["AUTH"], &seen["env"]["PORT"]],
        ["written-out", "Bearer from-the-shell", "8080"]
    );
    assert_eq!(Mcp::stateless(&host, &token, "/mcp").tools().len(), 9);
    assert_has(&host.refused(&["enable", "needy"]), &["the secret `NOT_SET_ANYWHERE`"]);

    host.set_secret("my-server", "GITHUB_TOKEN", "rotated");
    host.set_secret("my-server", "PORT", "9090");
    let again = host.cli(&["import", &file]).stdout;
    assert_eq!(again.matches("already there").count(), 6);
    assert_has(&again, &["keeps its stored `PORT`, which differs"]);
    host.refused(&[
        "connect",
        "my-server",
        "--env",
        "GITHUB_TOKEN=untried",
        "--env",
        "PORT=1",
        "--",
        "absent",
    ]);
    let seen = described(&host, "my-server");
    assert_eq!([&seen["env"]["GITHUB_TOKEN"], &seen["env"]["PORT"]], ["rotated", "9090"]);
    host.set_env("MY_REGION", "us");
    assert_has(
        &host.cli(&["import", &file]).stdout,
        &["`my-server` is taken by a server that is set up differently"],
    );
}

#[test]
fn vs_codes_and_cursors_files_read_as_they_are_saved() {
    let host = Host::started();
    write(&host, "project/.env", "# keys\r\nexport FROM_FILE='a b'\r\n");
    let script = write(&host, "project/tools/server.py", fs::read(mcp_file("unruly.py")).unwrap());
    let vs_code = r#"{ // my servers
        "inputs": [{"id": "api-key", "password": true}],
        "servers": {"code": {"type": "stdio", "command": "python3", "args": ["tools/server.py", "{}", "${workspaceFolderBasename}",],
                             "envFile": "${workspaceFolder}/.env", "env": {"KEY": "${input:api-key}"},},},}"#;
    let utf16: Vec<_> = format!("\u{feff}{}", vs_code.replace('\n', "\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    host.cli(&["import", &write(&host, "project/.vscode/mcp.json", utf16)]);
    host.set_secret("code", "api-key", "typed-in");
    let seen = described(&host, "code");
    assert_eq!(
        [&seen["argv"][0], &seen["env"]["FROM_FILE"], &seen["env"]["KEY"]],
        ["project", "a b", "typed-in"]
    );

    let cursor =
        json!({"mcpServers": {"line": {"command": format!("cmd /c python3 '{script}' {{}} 'a b'")}}});
    host.cli(&["import", &write(&host, "project/.cursor/mcp.json", cursor.to_string())]);
    assert_eq!(described(&host, "line")["argv"], json!(["a b"]));
    for (contents, fault) in [
        ("{\n\"mcpServers\": {", "line 2"),
        ("{}", "lists no MCP server"),
        (r#"{"servers": []}"#, "not an object"),
        (r#"{"servers": {"a": 1}}"#, "could be imported"),
    ] {
        assert_has(&host.refused(&["import", &write(&host, "bad.json", contents)]), &["bad.json", fault]);
    }
}

#[test]
fn what_a_server_will_lack_comes_with_the_command_that_allows_it() {
    let mut host = Host::new();
    let (notes, home) = (
        write(&host, "notes/a.txt", "from the notes").replace("/a.txt", ""),
        write(&host, "home/.aws/config", "").replace("/.aws/config", ""),
    );
    host.set_env("HOME", &home);
    host.start();
    let reads = |path: &str| json!({"command": "sh", "args": ["-c", "cat \"$2/a.txt\" >&2 && exec python3 \"$1\" {}", "sh", mcp_file("unruly.py"), path]});
    let mut cloud = unruly(&[]);
    cloud["env"] = json!({"AWS_PROFILE": "work"});
    let servers = json!({"files": reads(&notes), "cloud": cloud, "boxed": {"command": "docker", "args": ["run", "-i", "image"]}});
    let report = host.cli_json(&[
        "import",
        &write(&host, "claude_desktop_config.json", json!({"mcpServers": servers}).to_string()),
    ]);
    let [boxed, cloud, files] = [0, 1, 2].map(|n| &report["servers"][n]);
    assert_eq!(
        boxed["allowedBy"],
        r#"modhost policy set boxed permissions.write '["/var/run/docker.sock"]'"#
    );
    assert_has(
        &format!("{}{}", cloud["lacks"], files["lacks"]),
        &["the real home folder", &format!("the folder {notes}")],
    );
    assert_has(
        &host.refused(&["enable", "files"]),
        &["it may not read", "modhost policy set files permissions.read"],
    );

    for server in [cloud, files] {
        let hint = server["allowedBy"].as_str().unwrap().replace("modhost ", "\"$0\" ");
        let mut shell = host.command_at("sh");
        assert!(
            shell
                .env("MODHOST_ROOT", &host.root)
                .args(["-ec", &hint])
                .arg(binary("modhost"))
                .status()
                .unwrap()
                .success()
        );
    }
    assert_eq!(described(&host, "cloud")["env"]["HOME"], home);
    host.until_state("files", "running");
    host.cli(&[
        "import",
        &write(&host, "more.json", json!({"mcpServers": {"allowed": reads(&notes)}}).to_string()),
        "--allow-paths",
    ]);
    host.cli(&["enable", "allowed"]);
}

#[test]
fn what_is_not_carried_over_is_said_and_no_key_is_shown() {
    let (host, mut entry) = (Host::started(), unruly(&["notes", "./new/data.db", "${config:a.b}"]));
    write(&host, "project/notes/a.txt", "");
    (entry["disabledTools"], entry["timeout"]) = (json!(["crash"]), json!(5));
    let remote = json!({"url": format!("{}/absent?api_key=in-the-url", host.url)});
    let file = json!({"mcpServers": {"picky": entry, "remote": remote}});
    let (file, token) = (write(&host, "project/.mcp.json", file.to_string()), host.agent("ada", &[]));
    let report = host.cli(&["import", &file, "--grant", "ada"]).stdout;
    assert_has(
        &report,
        &["`disabledTools`", "`timeout`", "if `notes` means", "`${config:a.b}`", "project/new"],
    );
    assert_eq!(described(&host, "picky")["argv"][1], json!(host.outside("project/new/data.db")));
    assert_eq!(
        host.cli_json(&["agents", "list"])["agents"][0]["grants"],
        json!([{"mod": "remote", "tools": null}])
    );
    let providers = Mcp::stateless(&host, &token, "/mcp/menu").call("mcp_providers", json!({})).to_string();
    assert!(providers.contains("mod.picky") && !providers.contains("unruly.py"), "{providers}");
    let refusal = host.refused(&["login", "remote"]);
    assert!(!refusal.contains("in-the-url"), "{refusal}");
}

#[test]
fn a_server_that_its_client_switches_off_in_whole_or_in_part_is_not_granted() {
    let mut host = Host::new();
    let project = host.outside("project");
    let names = ["wanted", "off-here", "off-itself", "denied", "off-in-project"];
    let mut servers: Value = names.iter().map(|name| (*name, json!({"command": "cat"}))).collect();
    servers["off-itself"]["disabled"] = true.into();
    let projects = json!({project.to_str().unwrap(): {"disabledMcpServers": ["off-in-project"]}});
    let home = write(&host, "home/.claude.json", json!({"projects": projects}).to_string());
    host.set_env("HOME", &home.replace("/.claude.json", ""));
    let settings =
        json!({"disabledMcpjsonServers": ["off-here"], "permissions": {"deny": ["mcp__denied__drop"]}});
    write(&host, "project/.claude/settings.local.json", settings.to_string());
    host.cli(&["agents", "add", "ada"]);
    let file = write(&host, "project/.mcp.json", json!({"mcpServers": servers}).to_string());
    let report = host.cli(&["import", &file, "--grant", "ada"]).stdout;
    assert_eq!(report.matches("it is granted to no agent").count(), 4, "{report}");
    assert_eq!(
        host.cli_json(&["agents", "list"])["agents"][0]["grants"],
        json!([{"mod": "wanted", "tools": null}])
    );
}

#[test]
fn a_plugins_flat_file_and_codexs_toml_are_read_with_their_own_variables() {
    let mut host = Host::started();
    host.set_env("TRACKER_TOKEN", "from-the-shell");
    let flat =
        write(&host, "plugin/.mcp.json", json!({"flat": unruly(&["${CLAUDE_PLUGIN_ROOT}"])}).to_string());
    host.cli(&["import", &flat]);
    assert_eq!(described(&host, "flat")["argv"], json!([host.outside("plugin")]));

    let toml = format!(
        "\u{feff}model = 'any'\r\n[mcp_servers.local]\r\ncommand = 'python3'\nargs = ['{}', '{{}}', '${{HOME}}']\n\
         env_vars = ['TRACKER_TOKEN']\ntool_timeout_sec = 5\n\
         [mcp_servers.far]\nurl = 'https://example.invalid/mcp'\nbearer_token_env_var = 'TRACKER_TOKEN'\nenabled = false\n",
        mcp_file("unruly.py")
    );
    let said = host.cli(&["import", &write(&host, ".codex/config.toml", toml)]).stdout;
    assert_has(
        &said,
        &["`tool_timeout_sec` is not carried over", "far: imported", "switched off in its client"],
    );
    let local = described(&host, "local");
    assert_eq!([&local["argv"][0], &local["env"]["TRACKER_TOKEN"]], ["${HOME}", "from-the-shell"]);
    assert_has(&host.cli(&["secrets", "list", "far"]).stdout, &["TRACKER_TOKEN  set"]);
    let refusal = host.refused(&["import", &write(&host, "bad.toml", "a = 1\nkey = hunter2")]);
    assert!(refusal.contains("line 2") && !refusal.contains("hunter2"), "{refusal}");
}
