use super::*;

#[test]
fn a_site_has_its_cookies_and_scripts_and_none_of_the_hosts_pages() {
    let host = Host::configured("site_url = \"https://*.example.net\"");
    host.run(web_mod());
    host.run(Package::unruly().id("plain"));
    assert_eq!(host.status("m")["siteUrl"], "https://m.example.net");
    for name in ["m.localhost:7420", "M.example.net"] {
        let on_site = |path, more: &[(&str, &str)]| {
            host.send("GET", path, &[&[("host", name), ("cookie", "c=3")], more].concat(), b"")
        };
        let reply = on_site("/app/cookies", &[]);
        assert_eq!(Vec::from_iter(reply.headers.get_all("set-cookie")), ["a=1", "b=2; HttpOnly"]);
        assert_eq!((reply.text(), reply.header("content-security-policy")), ("c=3".into(), None));
        let cookie_for = |headers| on_site("/app/cookies", headers).text();
        assert_eq!(cookie_for(&[("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "document")]), "c=3");
        assert_eq!(cookie_for(&[("sec-fetch-site", "same-site"), ("sec-fetch-dest", "script")]), "");
        assert_eq!(cookie_for(&[("origin", "https://other.example.net")]), "");
        for path in ["/console", "/api/v1/mods", "/api/mods/plain/whoami", "/mcp", "/metrics", "/healthz"] {
            assert_has(&on_site(path, &[]).assert_error(404, "route_not_found"), &["the mod has no route"]);
        }
        host.anonymously("GET", "/app", &[("host", name)]).assert_error(401, "unauthenticated");
        let mut socket =
            host.try_socket("/live/a", &[("host", name), ("authorization", &host.bearer())]).ok().unwrap();
        assert_eq!(socket.ask("a"), "1 a");
    }
    host.send("GET", "/api/v1/mods", &[("origin", "http://m.localhost:7420")], b"")
        .assert_error(403, "forbidden");
    let no_site = |name| host.send("GET", "/", &[("host", name)], b"").assert_error(404, "route_not_found");
    assert_has(&[no_site("plain.example.net"), no_site("plain.localhost")].concat(), &["permissions.site"]);
    host.cli(&["policy", "set", "m", "permissions.site", "false"]);
    no_site("m.example.net");
}
