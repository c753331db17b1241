//! Storage outside transactional calls, and what the operator can do with it.

use super::*;

on_both_databases![
    keys_are_in_byte_order_and_values_keep_their_text,
    a_batch_is_all_or_none_and_versions_never_repeat,
    the_quota_counts_what_has_not_expired,
    storage_follows_data_versions_and_a_purge,
];

fn keys_are_in_byte_order_and_values_keep_their_text(host: Host) {
    let host = started(host, Package::unruly());
    host.run(Package::unruly().id("other"));
    let keys = ["a", "a\0", "a\u{1}", "a%", "aB", "a_", "aa", "aé", "a😀", "b"];
    let changes = Vec::from_iter(keys.iter().rev().map(|key| json!({"key": key, "value": key})));
    host.served("m", "storage.write", json!({"changes": changes}));
    assert_eq!(all_keys(&host, json!({"limit": 3})), keys);
    assert!(
        all_keys(&host, json!({"prefix": "a", "reverse": true, "limit": 2}))
            .iter()
            .eq(keys[..9].iter().rev())
    );
    assert_eq!(all_keys(&host, json!({"prefix": "a%"})), ["a%"]);
    assert_eq!(
        (stored(&host, "a\0"), host.served("other", "storage.get", json!({"key": "b"}))),
        (json!("a\0"), Value::Null)
    );

    host.served("m", "storage.write", put("nothing", Value::Null));
    assert!(host.served("m", "storage.get", json!({"key": "nothing"}))["version"].is_u64());
    (0..6).for_each(|number| {
        _ = host.served("m", "storage.write", put(&format!("long/{number}"), "x".repeat(1_000_000)))
    });
    assert_eq!(keys_of(&host.served("m", "storage.list", json!({"prefix": "long/"}))).len(), 5);
    assert_eq!(all_keys(&host, json!({"prefix": "long/"})).len(), 6);
}

fn a_batch_is_all_or_none_and_versions_never_repeat(host: Host) {
    let host = started(host, Package::unruly());
    let version = || host.served("m", "storage.get", json!({"key": "k"}))["version"].clone();
    host.served("m", "storage.write", put("k", 1));
    let first = version();
    host.served("m", "storage.write", json!({"changes": [{"key": "k", "delete": true, "ifVersion": first}]}));
    host.served("m", "storage.write", json!({"changes": [{"key": "k", "value": 2, "ifVersion": null}]}));
    assert!(version().as_u64() > first.as_u64());
    for (change, code, why) in [
        (json!({"key": "k", "value": 3, "ifVersion": first}), "conflict", "has the version"),
        (json!({"key": "k".repeat(1025), "value": 3}), "invalid_arguments", "1024 bytes"),
        (json!({"key": "k", "value": "x".repeat(1 << 20)}), "too_large", "1048576 bytes"),
        (json!({"key": "k", "valu": 3}), "invalid_arguments", "needs `value`"),
    ] {
        let batch = json!({"changes": [{"key": "beside", "value": 1}, change]});
        assert_has(&host.denied("m", "storage.write", batch, code), &[why]);
    }
    assert_eq!(all_keys(&host, json!({})), ["k"]);
}

fn the_quota_counts_what_has_not_expired(host: Host) {
    host.configure("limits.storage_bytes = 10_000");
    let host = started(host, Package::unruly());
    let large = "x".repeat(6000);
    let for_a_time = |ttl: u64| json!({"changes": [{"key": "first", "value": large, "ttlMs": ttl}]});
    host.served("m", "storage.write", for_a_time(600_000));
    assert_has(
        &host.denied("m", "storage.write", put("second", &*large), "too_large"),
        &["limits.storage_bytes"],
    );
    host.served("m", "storage.write", for_a_time(1));
    until("it has expired", || stored(&host, "first").is_null());
    host.served("m", "storage.write", put("second", &*large));
    assert_eq!(all_keys(&host, json!({})), ["second"]);
}

fn storage_follows_data_versions_and_a_purge(host: Host) {
    let host = started(host, Package::unruly().release(1));
    host.served("m", "storage.write", put("k", "old"));
    host.install(Package::unruly().release(2).with("dataVersion", 2));
    host.served(
        "m",
        "storage.write",
        json!({"changes": [{"key": "k", "value": "new"}, {"key": "more", "value": 1}]}),
    );
    host.cli(&["rollback", "m", "--restore-data"]);
    assert_eq!((stored(&host, "k"), stored(&host, "more")), (json!("old"), Value::Null));
    assert_eq!(host.v1("GET", "mods/m/storage/usage", Value::Null).json()["bytes"], 71);
    host.cli(&["uninstall", "m"]);
    host.run(Package::unruly());
    assert_eq!(stored(&host, "k"), "old");
    host.cli(&["uninstall", "m", "--purge"]);
    host.run(Package::unruly());
    assert!(all_keys(&host, json!({})).is_empty());
}

#[test]
fn the_operator_browses_exports_backs_up_and_deletes() {
    let mut host = Host::running(Package::unruly());
    let changes =
        Vec::from_iter((0..1200).map(|number| json!({"key": format!("n/{number:04}"), "value": number})));
    host.served("m", "storage.write", json!({"changes": changes}));
    host.served("m", "storage.write", put("z\u{1b}[2J", "last"));
    host.stop();
    let listed = host.cli(&["storage", "list", "m", "--after", "n/1198"]).stdout;
    assert!(
        listed.contains("n/1199") && !listed.contains("n/1198") && !listed.contains('\u{1b}'),
        "{listed}"
    );
    assert_eq!(host.cli(&["storage", "get", "m", "n/0007"]).stdout.trim(), "7");
    assert_has(&host.refused(&["storage", "get", "m", "none"]), &["has no key `none`"]);
    let exported = host.cli(&["storage", "export", "m"]).stdout;
    assert_eq!(exported.lines().count(), 1201);

    let (backup, restored) = (host.outside("backup").display().to_string(), Host::new());
    host.cli(&["backup", &backup]);
    restored.cli(&["restore", &backup]);
    assert_eq!(restored.cli(&["storage", "export", "m"]).stdout, exported);

    assert_eq!(host.cli_json(&["storage", "delete", "m", "n/0007"])["count"], 1);
    assert_eq!(host.cli_json(&["storage", "delete", "m", "--prefix", "n/"])["count"], 1199);
    assert_eq!(host.cli(&["storage", "export", "m"]).stdout.lines().count(), 1);
}
