use std::io::Read;

use super::*;

#[test]
fn the_public_listener_serves_public_routes_and_shows_nothing_else() {
    let host = Host::configured(&format!(
        "{PUBLIC_LISTEN}public_routes_url = \"https://hooks.example/\"\nlimits.body_bytes = 1000"
    ));
    host.run(Package::unruly().public().with("restart", json!({"policy": "never"})));
    host.run(Package::unruly().id("private"));
    let public = public_side(&host);
    let call = public.send("POST", PUBLIC_ROUTE, &[], b"").json();
    assert_eq!(
        (&call["caller"]["kind"], &call["headers"]["authorization"]),
        (&json!("anonymous"), &Value::Null)
    );

    let absent = public.anonymously("GET", "/nothing", &[]).assert_error(404, "route_not_found");
    let hides_all_else = || {
        let paths = "/ /console /healthz /metrics /mcp /api/v1/mods /api/v1/openapi.json /api/mods/m/whoami \
                     /api/mods/m/echo /api/mods/m/public/../echo /api/mods/private/echo /api/mods/absent/public";
        for path in paths.split(' ') {
            for reply in [public.send("GET", path, &[], b""), public.send("POST", path, &[], &[b' '; 2000])] {
                assert_eq!((reply.status, reply.text()), (404, absent.clone()), "{path}");
            }
        }
    };
    hides_all_else();
    host.post("m/crash", json!({}));
    host.until_state("m", "failed");
    hides_all_else();
    let down = public.send("POST", PUBLIC_ROUTE, &[], b"").assert_error(503, "mod_unavailable");
    assert!(!down.contains("crash") && !down.contains("modhost"), "{down}");

    host.run(
        Package::of("sampler")
            .id("s")
            .file("panel.js", "", 0o644)
            .with("permissions", json!({"publicRoutes": true})),
    );
    assert_eq!(host.get("s/about").json()["baseUrl"], "https://hooks.example/api/mods/s");
}

#[test]
fn each_client_has_a_rate_and_only_a_trusted_proxy_can_name_another() {
    let mut host = Host::configured(&format!("{PUBLIC_LISTEN}limits.public_requests_per_minute = 1"));
    let is_let_in = |host: &Host, forwarded: &str| {
        public_side(host).anonymously("GET", "/", &[("x-forwarded-for", forwarded)]).status != 429
    };
    assert_eq!(["192.0.2.1", "192.0.2.2"].map(|client| is_let_in(&host, client)), [true, false]);
    let refusal = public_side(&host).anonymously("POST", PUBLIC_ROUTE, &[]);
    assert_has(&refusal.assert_error(429, "rate_limited"), &["limits.public_requests_per_minute"]);
    assert!((1..=60).contains(&refusal.header("retry-after").unwrap().parse::<u32>().unwrap()));
    assert_eq!(host.anonymously("GET", "/healthz", &[]).status, 200);

    host.set_env("MODHOST_TRUSTED_PROXIES", "127.0.0.1,10.0.0.0/8");
    host.restart();
    for (forwarded, is_new) in [
        ("192.0.2.1", true),
        ("192.0.2.2:4711", true),
        ("198.51.100.1, 192.0.2.1, 10.1.1.1", false),
        ("::ffff:192.0.2.2", false),
        ("2001:db8:0:1::1", true),
        ("2001:db8:0:1:ffff::2", false),
        ("[2001:db8:0:2::1]:80", true),
        ("unknown", true),
        ("192.0.2.3, nonsense", false),
    ] {
        assert_eq!(is_let_in(&host, forwarded), is_new, "{forwarded}");
    }
}

#[test]
fn a_client_has_only_so_many_connections() {
    let host = Host::configured(&format!(
        "{PUBLIC_LISTEN}limits.public_connections = 2\nlimits.client_ms = 600_000"
    ));
    let public = public_side(&host);
    let [first, _second, mut third] = [(); 3].map(|()| connect(&public.url));
    assert_eq!(third.read(&mut [0]).unwrap(), 0);
    drop(first);
    until("there is room again", || public.try_send("GET", "/", &[], b"").is_ok());
}
