//! What each field of a manifest means, and what it refuses.

use std::{path::Path, time::Duration};

use modhost_protocol::{
    Slot,
    manifest::{Network, NetworkRule, Permissions, Policy, Program, RestartWhen, SecretDeclaration},
};
use serde_json::json;

use crate::reading::{assert_refused, read, valid};

const SAMPLE: &str = r#"{
  "id": "notes", "name": "Notes", "version": "1.2.0", "description": "Keeps notes.",
  "server": "bin/notes",
  "ui": {"control": "ui/control.js", "settings": "ui/settings.js", "archive": "ui/archive.js"},
  "settings": {"greeting": {"type": "string", "default": "Hello", "title": "Greeting"}},
  "secrets": {"token": {"required": true, "description": "Key for the sync service"}},
  "permissions": {"network": false, "read": [], "write": [], "services": [], "publicRoutes": false},
  "restart": {"policy": "always", "maxRestarts": 10, "windowMs": 60000, "minDelayMs": 50, "maxDelayMs": 30000},
  "timeouts": {"activateMs": 10000, "callMs": 30000, "holdMs": 10000, "pingMs": 10000, "stopMs": 5000},
  "replicas": 1, "exclusive": false
}"#;

#[test]
fn the_documented_sample_reads_and_shows_the_defaults() {
    let reading = read(SAMPLE);
    assert_eq!(reading.diagnostics, []);
    let sample = reading.manifest.unwrap();
    assert_eq!((sample.id.as_str(), sample.name.as_str()), ("notes", "Notes"));
    assert_eq!(sample.description.as_deref(), Some("Keeps notes."));
    assert_eq!(sample.program, Some(Program::Server("bin/notes".parse().unwrap())));
    let ui = [Slot::Control, Slot::Settings, Slot::Archive].map(|slot| sample.ui[&slot].as_str());
    assert_eq!(ui, ["ui/control.js", "ui/settings.js", "ui/archive.js"]);
    assert_eq!(sample.settings["greeting"].default_value(), Some(&json!("Hello")));
    assert_eq!(sample.policy, valid(json!({})).policy);
    assert_eq!((sample.policy.data_version, sample.policy.memory_mb), (1, None));
    assert_eq!((sample.policy.timeouts.idle, sample.policy.permissions.ungranted_tools), (None, false));
}

#[test]
fn id_and_name_are_required_and_not_blank() {
    for field in ["id", "name"] {
        for value in [json!(null), json!(""), json!(" \t"), json!(7)] {
            assert_refused(json!({field: value}), field);
        }
    }
}

#[test]
fn an_id_is_short_lowercase_segments_and_not_the_data_folder() {
    assert_eq!(valid(json!({"id": "a".repeat(64)})).id.as_str().len(), 64);
    for id in ["a--b", "-a", "a_b", "../a", "mod-data", &"a".repeat(65)] {
        assert_refused(json!({"id": id}), "id");
    }
    assert_eq!(assert_refused(json!({"id": "My Notes"}), "id"), r#"use "my-notes""#);
}

#[test]
fn a_version_is_semver_or_a_date() {
    for version in ["0.1.0", "1.2.3-rc.1+build", "2026.01.31", "2026.01.31.2"] {
        assert_eq!(valid(json!({"version": version})).version.as_deref(), Some(version));
    }
    for version in [json!("1.2"), json!("v1.2.0"), json!("2026.13.01"), json!("2026.01.31."), json!(1)] {
        assert_refused(json!({"version": version}), "version");
    }
}

#[test]
fn a_mod_has_a_server_or_a_command_or_neither() {
    let command = valid(json!({"command": ["python3", "mod.py"]})).program;
    assert_eq!(command, Some(Program::Command(vec!["python3".into(), "mod.py".into()])));
    assert_eq!(valid(json!({})).program, None);
    assert_refused(json!({"server": "a", "command": ["b"]}), "command");
}

#[test]
fn command_and_build_are_argument_lists() {
    assert_eq!(valid(json!({"build": ["make", ""]})).build.unwrap(), ["make", ""]);
    for field in ["command", "build"] {
        for value in [json!("make all"), json!([]), json!([""])] {
            assert_refused(json!({field: value}), field);
        }
        for argument in [json!(1), json!("a\0")] {
            assert_refused(json!({field: ["make", argument]}), &format!("{field}[1]"));
        }
    }
}

#[test]
fn a_path_stays_in_the_package() {
    for path in ["", "/bin/sh", "../a", "a/../b", "./a", "a//b", "a/", "a\\b", "C:/a"] {
        assert_refused(json!({"server": path}), "server");
        assert_refused(json!({"ui": {"control": path}}), "ui.control");
    }
}

#[test]
fn a_setting_is_a_schema_with_required_and_env_taken_out() {
    let settings = valid(json!({"settings": {
        "url": {"type": "string", "required": true, "env": "URL"},
        "point": {"type": "object", "required": ["x"]},
    }}))
    .settings;
    let (url, point) = (&settings["url"], &settings["point"]);
    assert_eq!(
        (&url.schema, url.required, url.env.as_deref()),
        (&json!({"type": "string"}), true, Some("URL"))
    );
    assert_eq!((&point.schema["required"], point.required), (&json!(["x"]), false));
    assert_refused(json!({"settings": {"url": "text"}}), "settings.url");
    assert_refused(json!({"settings": {"": {}}}), "settings.");
}

#[test]
fn a_secret_is_optional_unless_required() {
    let declared = json!({"a": {}, "b": {"required": true, "description": "Key", "env": "KEY"}});
    let secrets = valid(json!({"secrets": declared})).secrets;
    assert_eq!(secrets["a"], SecretDeclaration::default());
    let (description, env) = (Some("Key".into()), Some("KEY".into()));
    assert_eq!(secrets["b"], SecretDeclaration { description, required: true, env, default: None });
}

#[test]
fn env_names_a_variable_that_nothing_else_sets() {
    for name in ["", "1A", "A=B", "A B", "MOD_TOKEN", "MOD_SOCKET", "HOME", "TMPDIR"] {
        assert_refused(json!({"secrets": {"a": {"env": name}}}), "secrets.a.env");
    }
    assert_refused(json!({"settings": {"a": {"env": "X"}}, "secrets": {"b": {"env": "X"}}}), "secrets.b.env");
}

#[test]
fn network_is_off_or_on_or_a_list_of_ports() {
    let network = |value| valid(json!({"permissions": {"network": value}})).policy.permissions.network;
    assert_eq!(network(json!(true)), Network::open());
    assert_eq!(network(json!([])), Network::default());
    assert_eq!(network(json!([443, 65535])), Network([443, 65535].map(NetworkRule::Port).into()));
    assert_refused(json!({"permissions": {"network": "yes"}}), "permissions.network");
    for port in [json!(0), json!(65536), json!("443")] {
        assert_refused(json!({"permissions": {"network": [80, port]}}), "permissions.network[1]");
    }
}

#[test]
fn read_and_write_take_absolute_paths() {
    let granted =
        valid(json!({"permissions": {"read": ["/srv/in"], "write": ["/srv/out"]}})).policy.permissions;
    assert_eq!(granted.read, [Path::new("/srv/in")]);
    assert_eq!(granted.write, [Path::new("/srv/out")]);
    for field in ["read", "write"] {
        for path in ["data", "~/data", "/srv/../etc", ""] {
            assert_refused(json!({"permissions": {field: [path]}}), &format!("permissions.{field}[0]"));
        }
    }
}

#[test]
fn services_may_be_the_embedding_applications_own() {
    let permissions =
        json!({"services": ["agents", "billing"], "publicRoutes": true, "ungrantedTools": true});
    let services = vec!["agents".into(), "billing".into()];
    assert_eq!(
        valid(json!({"permissions": permissions})).policy.permissions,
        Permissions { services, public_routes: true, ungranted_tools: true, ..Permissions::default() }
    );
}

#[test]
fn there_are_three_restart_policies() {
    use RestartWhen::{Always, Never, OnFailure};
    for (name, when) in [("always", Always), ("on-failure", OnFailure), ("never", Never)] {
        assert_eq!(valid(json!({"restart": {"policy": name}})).policy.restart.when, when);
    }
    assert!(assert_refused(json!({"restart": {"policy": "often"}}), "restart.policy").contains("on-failure"));
}

#[test]
fn each_number_sets_its_own_field() {
    let Policy { restart, timeouts, replicas, data_version, memory_mb, .. } = valid(json!({
        "restart": {"windowMs": 1, "minDelayMs": 2, "maxDelayMs": 3, "maxRestarts": 0},
        "timeouts": {"activateMs": 4, "callMs": 5, "holdMs": 6, "pingMs": 7, "stopMs": 8.0, "idleMs": 9},
        "replicas": 2, "dataVersion": 3, "memoryMb": 4,
    }))
    .policy;
    let delays = [restart.window, restart.min_delay, restart.max_delay];
    assert_eq!(delays, [1, 2, 3].map(Duration::from_millis));
    let waits = [timeouts.activate, timeouts.call, timeouts.hold, timeouts.ping, timeouts.stop];
    assert_eq!(waits, [4, 5, 6, 7, 8].map(Duration::from_millis));
    assert_eq!(timeouts.idle, Some(Duration::from_millis(9)));
    assert_eq!((restart.max_restarts, replicas, data_version, memory_mb), (0, 2, 3, Some(4)));
}

#[test]
fn numbers_are_whole_and_in_range() {
    for value in [json!(-1), json!(1.5), json!("5s"), json!(1e30), json!(u64::MAX)] {
        for field in ["replicas", "dataVersion", "memoryMb"] {
            assert_refused(json!({field: value}), field);
        }
        assert_refused(json!({"timeouts": {"callMs": value}}), "timeouts.callMs");
    }
    assert_refused(json!({"replicas": 0}), "replicas");
    assert_refused(json!({"timeouts": {"pingMs": 0}}), "timeouts.pingMs");
}

#[test]
fn an_exclusive_mod_has_no_replicas() {
    assert!(valid(json!({"exclusive": true})).policy.exclusive);
    assert_refused(json!({"exclusive": true, "replicas": 2}), "replicas");
}

#[test]
fn a_burrow_mod_is_exclusive_unless_it_says_otherwise() {
    for server in ["server.mjs", "lib/server.js"] {
        assert!(valid(json!({"server": server})).policy.exclusive);
        assert!(!valid(json!({"server": server, "exclusive": false})).policy.exclusive);
        assert!(assert_refused(json!({"server": server, "replicas": 2}), "replicas").contains("false"));
    }
    assert!(!valid(json!({"server": "bin/nodejs"})).policy.exclusive);
    assert!(!valid(json!({"command": ["node", "mod.js"]})).policy.exclusive);
}

#[test]
fn an_operators_table_overrides_only_the_fields_that_it_names() {
    let mut policy = valid(json!({"timeouts": {"callMs": 1, "stopMs": 2}, "replicas": 3})).policy;
    assert_eq!(policy.apply("modhost.toml", &json!({"timeouts": {"callMs": 9}, "exclusive": true})), []);
    assert_eq!([policy.timeouts.call, policy.timeouts.stop], [9, 2].map(Duration::from_millis));
    assert_eq!(policy.instance_count(), 1);

    let found = policy.apply("modhost.toml", &json!({"replicas": "many"}));
    let places: Vec<_> = found.iter().map(|d| (d.file.as_str(), d.field.as_str())).collect();
    assert_eq!(places, [("modhost.toml", "replicas")]);
}
