//! `allowed_hosts`, and what is said about bad keys.

use super::*;

#[test]
fn allowed_hosts_admits_a_proxys_names_and_no_others() {
    let host = Host::configured(r#"allowed_hosts = ["Mods.Example:8443", "*.inner.example"]"#);
    host.run(Package::unruly().public());
    for (name, status) in [
        ("mods.example", 200),
        ("a.inner.example:80", 200),
        ("10.1.2.3:7420", 200),
        ("xinner.example", 403),
        ("other.example", 403),
    ] {
        for path in ["/api/v1/mods", "/console", "/api/mods/m/whoami"] {
            assert_eq!(host.send("GET", path, &[("host", name)], b"").status, status, "{name} {path}");
        }
        assert_eq!(host.anonymously("GET", "/readyz", &[("host", name)]).status, 200);
    }
    let refusal = host.anonymously("POST", PUBLIC_ROUTE, &[("host", "other.example")]);
    assert_has(&refusal.assert_error(403, "forbidden"), &["other.example", "allowed_hosts"]);
    // Behind a proxy that sends its own `Host`.
    for (origin, status) in [
        ("https://mods.example:8443", 200),
        ("https://mods.example:1", 403),
        ("https://a.inner.example", 403),
    ] {
        assert_eq!(host.send("GET", "/api/v1/mods", &[("origin", origin)], b"").status, status, "{origin}");
    }
}

#[test]
fn every_bad_key_for_serving_is_named_with_its_fix() {
    let mut host = Host::new();
    host.set_env("MODHOST_TRUSTED_PROXIES", "10.0.0.0/33");
    host.configure(
        "public_listen = \"out\"\ntls_cert = \"c.pem\"\nallowed_hosts = [\"a.example/mods\", \"a.*.example\", 7]\n\
         log_format = \"xml\"\notlp_endpoint = \"collector:4317\"",
    );
    let keys = [
        "public_listen:",
        "without `tls_key`",
        "log_format:",
        "otlp_endpoint:",
        "MODHOST_TRUSTED_PROXIES: `10.0.0.0/33`",
    ];
    assert_has(
        &host.refused(&["serve"]),
        &[&keys[..], &["`a.example/mods`", "`a.*.example`", "`7`"]].concat(),
    );
}
