//! Memories as files that people edit, import and restore.

use super::*;

#[test]
fn files_that_people_edit_are_followed_and_bad_ones_are_reported_and_left_alone() {
    let host = Host::with_memory();
    let id = post(&host, "resolve", playbook(ERROR, Value::Null))["id"].take();
    let edited =
        fs::read_to_string(file(&host, &id)).unwrap().replace(FIX, "Vendor it.").replace('\n', "\r\n");
    fs::write(
        file(&host, &id),
        format!("\u{feff}{edited}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    )
    .unwrap();
    assert_eq!(found(&host, ERROR, Value::Null)[0]["fix"], "Vendor it.");

    let named = |name: &str| file(&host, &name.into());
    fs::write(named("broken"), "---\nkind: playbook\n---\nnothing").unwrap();
    fs::write(named("huge"), "x".repeat(70_000)).unwrap();
    symlink(file(&host, &id), named("link")).unwrap();
    nix::unistd::mkfifo(&named("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    for report in [host.get("memory/usage").json(), post(&host, "reindex", json!({}))] {
        assert_has(
            &report["invalid"].to_string(),
            &["broken.md", "`## Error`", "shorten it", "links are refused", "not a plain file"],
        );
    }
    assert_eq!(found(&host, ERROR, Value::Null).len(), 1);
    fs::remove_file(file(&host, &id)).unwrap();
    assert!(found(&host, ERROR, Value::Null).is_empty() && named("broken").exists());
}

#[test]
fn burrs_markdown_is_imported_once() {
    let host = Host::with_memory();
    let text = format!(
        "---\ntitle: ModuleNotFoundError: No module\nsignature: s-1\nkind: playbook\n---\n\n# ModuleNotFoundError: No module\n\n## Error\n\n{ERROR}\n\n\
         ## Root Cause\n\nMissing.\n\n## Fix\n\n{FIX}\n\n## Failed Attempts\n\n- a reboot\n\n## Verification\n\npytest\n\n\
         ## Context\n\nLanguage / Framework / Risk / Confidence\npython / — / low / high\n"
    );
    let files = json!({"files": [{"name": "playbooks/a.md", "text": text}, {"name": "signals/b.md", "text": "nothing"}]});
    let done = post(&host, "import", files.clone());
    assert_eq!(
        json!([done["imported"], done["skipped"][0]["file"], post(&host, "import", files)["known"]]),
        json!([1, "signals/b.md", 1])
    );
    let memory = found(&host, ERROR, Value::Null).remove(0);
    assert_eq!(
        json!([memory["cause"], memory["fix"], memory["scope"]]),
        json!(["Missing.", FIX, {"language": "python"}])
    );
    assert_has(&fs::read_to_string(file(&host, &memory["id"])).unwrap(), &["- a reboot"]);
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn a_fleet_has_one_memory_with_all_that_each_host_had_and_any_hosts_files_can_be_edited() {
    let [a, b] = crate::fleet::pair();
    let memory = |error: &str, fix: &str| format!("## Error\n{error}\n## Fix\n{fix}\n");
    let today = a.sh("date -u +%F").trim().to_owned();
    // As 0.1.0 leaves them.
    for (host, name) in [(&a, "Alpha"), (&b, "Beta")] {
        let put = |path: &str, text: String| put_file(&host.data("memory").join(path), &text, days_ago(1));
        put(&format!("memories/{name}.md"), memory(&format!("{name}Error"), "Own."));
        put("memories/same.md", memory("SameError", "Same."));
        put(
            "memories/rated.md",
            format!("---\nhelped: {}\n---\n{}", name.len(), memory("RatedError", "Rated.")),
        );
        put("memories/twin.md", memory("TwinError", name));
        put(&format!("archive/{name}-old.md"), memory("OldError", name));
        put(
            "runs/0a.json",
            json!({"run": name, "started": format!("2020-01-0{}T00:00:00Z", name.len())}).to_string(),
        );
        put(&format!("receipts/{name}.json"), json!({"verified": true}).to_string());
        put("usage.json", json!({"days": {&today: {"helped": name.len()}}}).to_string());
    }
    a.run(Package::memory());
    let fixes = |host: &Host, error: &str| {
        let mut fixes =
            Vec::from_iter(found(host, error, Value::Null).iter().map(|memory| memory["fix"].to_string()));
        fixes.sort();
        fixes.join(" ").replace('"', "")
    };
    for host in [&a, &b] {
        assert_eq!(
            ["BetaError", "SameError", "TwinError"].map(|error| fixes(host, error)),
            ["Own.", "Same.", "Alpha Beta"]
        );
        assert_eq!(fixes(host, "RatedError"), "Rated.");
        assert_has(&fs::read_to_string(file(host, &"rated".into())).unwrap(), &["helped: 9"]);
        assert_eq!(host.get("memory/runs").json()["total"], 2);
        assert_eq!(host.get("memory/usage").json()["totals"]["helped"], 9);
        assert_eq!(
            host.names_in("mods/mod-data/memory/archive"),
            [".synced.json", "Alpha-old.md", "Beta-old.md"]
        );
    }
    assert_has(&a.cli(&["storage", "list", "memory", "receipts/"]).stdout, &["Alpha", "Beta"]);

    let step = json!({"run": "r", "tool": "make", "ok": false, "output": ERROR});
    [&a, &b].iter().for_each(|host| _ = post(host, "record", step.clone()));
    assert_eq!(post(&a, "check", step)["decision"], "warn");
    let id = post(&a, "resolve", playbook(ERROR, Value::Null))["id"].take();
    assert_eq!(fixes(&b, ERROR), FIX);
    let edited = fs::read_to_string(file(&b, &id)).unwrap().replace(FIX, "Vendor it.");
    put_file(&file(&b, &id), &edited, SystemTime::now());
    fs::remove_file(file(&a, &"Beta".into())).unwrap();
    until("both follow", || fixes(&a, ERROR) == "Vendor it." && !file(&b, &"Beta".into()).exists());

    // A folder that is lost is no order to forget.
    fs::rename(a.data("memory").join("memories"), a.outside("lost")).unwrap();
    assert_eq!(fixes(&a, "AlphaError"), "Own.");
    assert_eq!(fs::read_to_string(file(&a, &id)).unwrap(), edited);
}

#[test]
fn files_that_are_newer_than_a_restored_storage_are_kept_once() {
    let mut host = Host::with_memory();
    let id = post(&host, "resolve", playbook(ERROR, Value::Null))["id"].take();
    let backup = host.outside("backup").display().to_string();
    host.cli(&["backup", &backup]);
    let rated = post(&host, "feedback", json!({"id": id, "helped": true}))["confidence"].take();
    host.stop();
    // A backup of a running host has its tables from before its files.
    let mut restored = Host::new();
    restored.cli(&["restore", &backup]);
    host.sh(&format!("cp -a {}/. {}", host.data("memory").display(), restored.data("memory").display()));
    restored.start();
    let memories = found(&restored, ERROR, Value::Null);
    assert_eq!(json!([memories.len(), memories[0]["confidence"]]), json!([1, rated]));
}
