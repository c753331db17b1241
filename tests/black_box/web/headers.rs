use std::io::Write;

use flate2::{Compression, write::GzEncoder};

use super::*;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn encoded_json_is_decoded_within_the_limit_and_any_other_body_passes_as_it_came() {
    let host = Host::configured("limits.body_bytes = 100_000");
    host.run(web_mod());
    let send = |method, path: &str, encoding, body: &[u8]| {
        let headers = [("content-type", "application/json"), ("content-encoding", encoding)];
        host.send(method, &format!("/api/mods/m/{path}"), &headers, body)
    };
    assert_eq!(send("POST", "echo", "GZIP", &gzip(b"[1]")).json(), json!([1]));
    send("POST", "echo", "gzip", &gzip(&[b' '; 5_000_000])).assert_error(413, "too_large");
    send("POST", "echo", "gzip", b"[1]").assert_error(400, "invalid_arguments");
    send("POST", "echo", "br", b"[1]").assert_error(415, "unsupported_encoding");
    assert_eq!(send("PUT", "upload", "gzip", &gzip(b"[1]")).json()["length"], gzip(b"[1]").len());
}

#[test]
fn a_header_that_is_dropped_is_logged_once_for_each_release() {
    let host = Host::running(web_mod());
    let said = || host.cli(&["logs", "m"]).stdout.matches("`set-cookie` was dropped").count();
    for _ in 0..3 {
        let reply = host.send("GET", "/api/mods/m/app/cookies", &[("cookie", "c=3")], b"");
        assert_eq!((reply.header("set-cookie"), reply.text()), (None, String::new()));
    }
    host.get("m/broken");
    assert_has(&host.until_logged("m", "a private detail"), &["permissions.site"]);
    assert_eq!(said(), 1);
    host.install(web_mod().release(2));
    host.get("m/app/cookies");
    until("the new release is told", || said() == 2);
}

#[test]
fn a_nested_service_gets_any_method_and_keeps_the_length_of_a_head() {
    let host = Host::running(web_mod());
    assert_eq!(host.send("HEAD", "/api/mods/m/app", &[], b"").header("content-length"), Some("8"));
    let (status, _) = host.begin_sending("PROPFIND", "m/app/cookies", Some(0), "").answer();
    assert_eq!(status, 405);
}

#[test]
fn a_browser_that_is_signed_out_is_not_sent_to_the_operators_token() {
    let host = Host::running(web_mod());
    let refusal =
        |headers| host.anonymously("GET", "/api/mods/m/app", headers).assert_error(401, "unauthenticated");
    assert!(!refusal(&[("sec-fetch-site", "same-origin")]).contains("operator"));
    assert_has(&refusal(&[]), &["operator.token"]);
}
