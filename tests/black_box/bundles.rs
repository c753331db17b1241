//! MCP bundles.

use std::fs;

use crate::harness::*;

/// With `tests/mcp/unruly.py` as `server/main.py`.
fn bundle(host: &Host, more: Value) -> String {
    let mut manifest = json!({"manifest_version": "0.3", "name": "Plain Server", "version": "1.0", "description": "A test.", "author": {"name": "Tests"}});
    more.as_object().unwrap().iter().for_each(|(field, value)| manifest[field] = value.clone());
    let server = format!("#!/usr/bin/env python3\n{}", fs::read_to_string(mcp_file("unruly.py")).unwrap());
    let project = "[project]\nname = 'plain'\nversion = '1'\ndependencies = ['idna==3.10']\noptional-dependencies.more = ['six==1.17.0']\n";
    let with_dependency = format!("import sys, idna\nsys.argv[1:] = ['{{}}', idna.__version__]\n{server}");
    let files = [
        ("manifest.json", &*manifest.to_string()),
        ("server/main.py", &server),
        ("pyproject.toml", project),
        ("uv_main.py", &with_dependency),
        ("uv_extra.py", &with_dependency.replacen("idna", "six", 2)),
    ];
    host.folder("bundle", &files)
}

fn python(arguments: &[&str], env: Value) -> Value {
    let arguments = [&["${__dirname}${/}server${pathSeparator}main.py", "{}"], arguments].concat();
    json!({"type": "python", "entry_point": "server/main.py", "mcp_config": {"command": "python", "args": arguments, "env": env}})
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn the_official_packers_signed_bundle_runs_on_the_folders_that_it_is_given() {
    let host = Host::started();
    let folders = json!({"type": "directory", "title": "Folders", "description": "To list.", "multiple": true, "required": true});
    let manifest = json!({
        "manifest_version": "0.3", "name": "Lister", "version": "1.0.0", "description": "Lists folders.", "author": {"name": "Tests"},
        "server": {"type": "node", "entry_point": "index.mjs", "mcp_config": {"command": "node", "args": ["${__dirname}/index.mjs", "${user_config.folders}"]}},
        "user_config": {"folders": folders}, "compatibility": {"platforms": ["linux"], "runtimes": {"node": ">=18.0.0"}},
    });
    let server = fs::read_to_string(repository().join("tests/packages/lister.mjs")).unwrap();
    host.folder("lister", &[("manifest.json", &manifest.to_string()), ("index.mjs", &server)]);
    let mcpb = peers().join("node_modules/.bin/mcpb");
    host.sh(&format!(
        "npm install --silent --prefix lister @modelcontextprotocol/sdk@1.32.3; '{}' pack lister Lister.MCPB",
        mcpb.display()
    ));
    host.sh("printf 'MCPB_SIG_V1\\4\\0\\0\\0signMCPB_SIG_END' >>Lister.MCPB");
    assert_has(
        &host.cli(&["install", host.outside("Lister.MCPB").to_str().unwrap()]).stderr,
        &["`modhost settings set lister folders VALUE`"],
    );

    let [one, two] = ["one", "t w o"].map(|name| host.folder(name, &[(name, "")]));
    for (path, fault) in [("one", "absolute"), (host.root.to_str().unwrap(), "in the host's root")] {
        assert_has(
            &host.refused(&["settings", "set", "lister", "folders", &json!([path]).to_string()]),
            &[fault],
        );
    }
    host.cli(&["settings", "set", "lister", "folders", &one]);
    host.cli(&["enable", "lister"]);
    let list = |path: &str| {
        text_of(&host.cli_json(&["call", "lister", "list", &json!({"path": path}).to_string()])).to_owned()
    };
    let refusal = if host.hides_paths("lister") { "1: ENOENT" } else { "1: EACCES" };
    assert_eq!([list(&one), list(&two)], ["1: one", refusal]);
    host.cli(&["settings", "set", "lister", "folders", &json!([one, two]).to_string()]);
    assert_eq!(list(&two), "2: t w o");
    assert_eq!(host.status("lister")["permissions"]["write"], json!([one, two]));
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn options_arrive_typed_and_one_that_is_unset_or_blank_is_absent() {
    let mut host = Host::new();
    let home = host.folder("home", &[("Documents/a", "")]);
    host.set_env("HOME", &home);
    host.start();
    let options = json!({
        "api_key": {"type": "string", "sensitive": true, "required": true},
        "guest": {"type": "string", "sensitive": true, "default": "anonymous"},
        "region": {"type": "string", "default": ""},
        "timeout": {"type": "number", "default": 30, "min": 1, "max": 300},
        "safe": {"type": "boolean", "default": false},
        "notes": {"type": "directory", "default": "${DOCUMENTS}"},
        "rules": {"type": "file", "default": "${__dirname}/pyproject.toml"},
    });
    let arguments = [
        "--region",
        "${user_config.region}",
        "--verbose",
        "--timeout=${user_config.timeout}",
        "${user_config.notes}",
        "${user_config.rules}",
    ];
    let env = json!({"KEY": "${user_config.api_key}", "GUEST": "${user_config.guest}", "REGION": "${user_config.region}", "SAFE": "${user_config.safe}"});
    let mut server = python(&arguments, json!({"OTHERS": "1"}));
    server["mcp_config"]["platform_overrides"] =
        json!({"win32": {"command": "py.exe"}, "linux": {"env": env}});
    host.set_env("KEY", "from-the-shell");
    let mut more = json!({"server": server, "user_config": options});
    host.cli(&["install", &bundle(&host, more.clone()), "--from-env", "--enable"]);
    let seen = host.described("plain-server");
    let rules = format!("{}/pyproject.toml", seen["cwd"].as_str().unwrap());
    assert_eq!(seen["argv"], json!(["--verbose", "--timeout=30", format!("{home}/Documents"), rules]));
    assert_eq!(
        json!(["KEY", "GUEST", "SAFE", "REGION", "OTHERS"].map(|name| &seen["env"][name])),
        json!(["from-the-shell", "anonymous", "false", null, null])
    );
    assert_eq!(
        [&host.status("plain-server")["version"], &host.status("plain-server")["kind"]],
        ["1.0", "mcp"]
    );

    assert_has(&host.refused(&["settings", "set", "plain-server", "timeout", "301"]), &["300"]);
    for (typed, first) in [("eu", "--region"), ("", "--verbose")] {
        host.cli(&["settings", "set", "plain-server", "region", typed]);
        assert_eq!(host.described("plain-server")["argv"][0], first);
    }
    more["user_config"]["notes"]["default"] = "${HOME}".into();
    assert_has(&host.refused(&["install", &bundle(&host, more)]), &[&format!("to read and write {home}\n")]);
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn a_binary_and_a_uv_server_run_from_a_zip_with_no_modes() {
    let mut host = Host::with_uv();
    host.start();
    let through_uv = json!({"command": "uv", "args": ["run", "--directory", "${__dirname}", "--extra", "more", "uv_extra.py"]});
    let servers = [
        (
            json!({"type": "binary", "entry_point": "server/main.py", "mcp_config": {"command": "server/main.py", "args": ["{}", "own"]}}),
            "own",
        ),
        (json!({"type": "uv", "entry_point": "uv_main.py"}), "3.10"),
        (json!({"type": "python", "entry_point": "uv_main.py", "mcp_config": through_uv}), "1.17.0"),
    ];
    for (server, argument) in servers {
        bundle(&host, json!({"server": server, "manifest_version": null, "dxt_version": "0.1"}));
        host.sh("rm -f plain.dxt; python3 -m zipfile -c plain.dxt bundle");
        host.cli(&["install", host.outside("plain.dxt").to_str().unwrap(), "--enable"]);
        assert_eq!(host.described("plain-server")["argv"], json!([argument]));
    }
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn a_bundle_that_cannot_run_here_is_refused_with_the_reason() {
    let (host, server) = (Host::new(), python(&[], json!({})));
    let cases = [
        (json!({"server": server, "compatibility": {"platforms": ["darwin"]}}), "runs on darwin"),
        (
            json!({"server": server, "compatibility": {"runtimes": {"python": ">=2.6,<3"}}}),
            "needs python3 >=2.6,<3",
        ),
        (json!({"server": {"type": "ruby"}}), "server.type"),
        (
            json!({"server": {"type": "node", "entry_point": "dist/index.js"}}),
            "dist/index.js, which is not in the bundle",
        ),
        (json!({"server": server, "user_config": {"a": {"type": "colour"}}}), "user_config.a.type"),
        (json!({"server": server, "name": "漢字"}), "no id can be made"),
    ];
    for (more, fault) in cases {
        assert_has(&host.refused(&["install", &bundle(&host, more)]), &[fault]);
    }
    assert_eq!(host.names_in("releases"), [""; 0]);
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn an_option_that_cannot_be_left_out_or_joined_is_asked_for() {
    let host = Host::started();
    let options = json!({"extra": {"type": "string"}, "tags": {"type": "string", "multiple": true}});
    let server = python(&["--sandbox", "${user_config.extra}", "--tags=${user_config.tags}"], json!({}));
    host.cli(&["install", &bundle(&host, json!({"server": server, "user_config": options}))]);
    host.refused(&["enable", "plain-server"]);
    assert_has(
        host.until_state("plain-server", "needs-config")["error"].as_str().unwrap(),
        &["whether `--sandbox` belongs to it", "`modhost settings set plain-server extra TEXT`"],
    );

    host.cli(&["settings", "set", "plain-server", "extra", "more"]);
    assert_has(&host.refused(&["settings", "set", "plain-server", "tags", r#"["a,b"]"#]), &["has a comma"]);
    host.cli(&["settings", "set", "plain-server", "tags", r#"["a", "b"]"#]);
    assert_eq!(host.described("plain-server")["argv"], json!(["--sandbox", "more", "--tags=a,b"]));
}

#[test]
fn misspelt_permissions_give_no_mod_the_network() {
    let host = Host::new();
    for (file, more) in [
        ("mod.json", r#""mcp": {"command": ["cat"]}, "permisions": {"network": false}"#),
        ("mod.json", r#""mcp": {"command": ["cat"]}, "network": false"#),
        ("mod.json", r#""mcp": {"command": ["cat"], "permissions": {}}"#),
        ("burrow.mod.json", r#""Permission": {}"#),
    ] {
        let folder = host.folder("m", &[(file, &format!(r#"{{"id": "m", "name": "M", {more}}}"#))]);
        assert_has(&host.refused(&["install", &folder]), &["this mod gets the network"]);
    }
}

#[test]
fn a_mod_cannot_grant_itself_a_path() {
    let host = Host::running(
        Package::unruly().with("settings", json!({"folder": {"type": "string", "grants": "read"}})),
    );
    assert_has(
        &host.ask("m", "settings.set", json!({"key": "folder", "value": "/"})).to_string(),
        &["only the operator"],
    );
    assert_eq!(host.status("m")["permissions"]["read"], json!([]));
}
