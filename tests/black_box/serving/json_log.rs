use super::*;

fn objects(log: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str::<Value>(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
    let lines: Vec<_> = log.lines().map(parse).collect();
    assert!(
        lines.iter().all(|line| ["time", "level", "message"].iter().all(|field| line[field].is_string())),
        "{log}"
    );
    lines
}

#[test]
fn every_line_is_an_object_and_mods_secrets_stay_masked() {
    let mut host = Host::new();
    host.configure("log_format = \"json\"");
    host.set_env("MODHOST_LOG_LEVL", "debug");
    host.start();
    host.run(Package::unruly());
    host.set_secret("m", "key", "hunter2-hunter2");
    host.post("m/log", json!({"level": "debug", "message": "too fine"}));
    let logged =
        host.post("m/log", json!({"level": "warn", "message": "a\nb", "fields": {"key": "hunter2-hunter2"}}));
    host.post("m/print", json!({"text": "printed hunter2-hunter2\n", "to": "stderr"}));
    until_said(&host, "printed [secret]");
    until_said(&host, "a\\nb");
    let log = host.process().stderr();
    assert!(!log.contains("hunter2") && !log.contains("too fine"), "{log}");
    assert_has(&log, &["listening on", "did you mean MODHOST_LOG_LEVEL"]);
    assert_eq!(log.matches("is ready").count(), 1, "{log}");
    let mut line = objects(&log).into_iter().find(|line| line["message"] == "a\nb").unwrap();
    let fields = ["level", "mod", "requestId", "fields"].map(|name| line[name].take());
    assert_eq!(json!(fields), json!(["warn", "m", logged.header("x-request-id"), {"key": "[secret]"}]));

    let fatal = |host: &Host| objects(&host.refused(&["serve", "--listen", "127.0.0.1:0"])).pop().unwrap();
    assert_eq!(fatal(&host)["code"], "conflict");
    host.configure("log_format = \"json\"\nlisten = true");
    assert_eq!(fatal(&host)["code"], "invalid_config");
}
