use std::io::Read;

use super::*;

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

/// Makes `NAME.crt` and `NAME.key` outside the root: self-signed, and for `mods.example` alone.
fn issue(host: &Host, name: &str) {
    host.sh(&format!(
        "openssl req -x509 {NEW_KEY} -keyout {name}.key -out {name}.crt -subj /CN={name} -addext subjectAltName=DNS:mods.example"
    ));
}

fn use_files(host: &mut Host, cert: &str, key: &str) {
    host.set_env("MODHOST_TLS_CERT", &format!("../{cert}"));
    host.set_env("MODHOST_TLS_KEY", host.outside(key).to_str().unwrap());
}

/// The status from a client that trusts only `NAME.crt`, which is 000 if the handshake fails.
fn status(host: &Host, trusted: &str, url: &str, request: &str) -> String {
    let port = url.strip_prefix("https://127.0.0.1:").unwrap();
    host.sh(&format!(
        "curl -s --noproxy '*' -o /dev/null -w '%{{http_code}}' --cacert {trusted}.crt \
         --resolve mods.example:{port}:127.0.0.1 https://mods.example:{port}{request} || true"
    ))
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn both_listeners_speak_tls_and_local_commands_still_work() {
    let mut host = Host::new();
    issue(&host, "first");
    // As it is pasted and saved on Windows: one file, with a byte-order mark, indentation and CRLF.
    host.sh(r"mkdir keys; echo open > keys/other; (printf '\357\273\277'; cat first.key first.crt | sed 's/^/  /; s/$/\r/') > keys/both.pem");
    use_files(&mut host, "keys/both.pem", "keys/both.pem");
    host.configure(PUBLIC_LISTEN);
    host.start();
    let permissions = json!({"publicRoutes": true, "read": [host.outside("keys")]});
    let cli = json!([
        "sh",
        "-c",
        r#"curl -s --noproxy '*' -H "Authorization: Bearer $MOD_BEARER" "$MOD_URL/whoami""#
    ]);
    host.run(Package::unruly().public().with("permissions", permissions).with("cli", cli));
    let (url, public_url) = (announced(&host, "url"), announced(&host, "publicListenerUrl"));
    assert_eq!(status(&host, "first", &url, "/healthz"), "200");
    assert_eq!(status(&host, "first", &public_url, &format!("{PUBLIC_ROUTE} -X POST")), "200");
    let plain = Api::new(&url.replace("https", "http"), &host.token);
    assert_has(&plain.v1("GET", "mods", Value::Null).assert_error(400, "invalid_arguments"), &["https://"]);

    assert_has(&host.cli(&["exec", "m"]).stdout, &["operator"]);
    assert!(host.cli(&["console"]).stdout.starts_with(&url));
    assert_has(&host.refused(&["--host", &url, "list"]), &["CA:FALSE"]);
    let can_read = |name| host.post("m/try", json!({"act": "read", "on": host.outside(name)})).json();
    assert_eq!(["keys/other", "keys/both.pem"].map(can_read), [true, false]);
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn a_chain_joined_without_a_line_break_is_verified_by_a_remote_command() {
    let mut host = Host::new();
    issue(&host, "top");
    host.sh(&format!(
        r#"openssl req -x509 {NEW_KEY} -keyout middle.key -out middle.crt -subj /CN=middle -CA top.crt -CAkey top.key
           openssl req -x509 {NEW_KEY} -keyout own.key -out own.crt -subj /CN=own -CA middle.crt -CAkey middle.key \
               -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE
           printf %s "$(cat own.crt)" | cat - middle.crt > chain.crt"#
    ));
    use_files(&mut host, "chain.crt", "own.key");
    host.start();
    let (url, token) = (announced(&host, "url"), host.token.clone());
    host.set_env("MODHOST_TOKEN", &token);
    assert_has(&host.refused(&["--host", &url, "list"]), &["SSL_CERT_FILE"]);
    host.set_env("SSL_CERT_FILE", host.outside("top.crt").to_str().unwrap());
    assert_eq!(host.cli_json(&["--host", &url, "list"]), json!({"mods": []}));
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn a_renewal_is_taken_up_and_a_bad_one_is_not() {
    let mut host = Host::new();
    ["first", "second"].iter().for_each(|name| issue(&host, name));
    host.sh("ln -s first.crt live.crt; ln -s first.key live.key");
    use_files(&mut host, "live.crt", "live.key");
    host.configure("limits.client_ms = 2000");
    host.start();
    let url = announced(&host, "url");
    let mut silent = connect(&url);
    let trusted = || ["first", "second"].map(|name| status(&host, name, &url, "/healthz"));
    host.sh("ln -sf second.crt live.crt");
    until_said(&host, "the old TLS certificate stays in use");
    assert_eq!(trusted(), ["200", "000"]);
    host.sh("ln -sf second.key live.key");
    until_said(&host, "the renewed TLS certificate is in use");
    assert_eq!(trusted(), ["000", "200"]);
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn a_certificate_or_key_that_cannot_be_used_is_explained() {
    let mut host = Host::new();
    ["a", "b"].iter().for_each(|name| issue(&host, name));
    host.sh("openssl pkey -in a.key -aes128 -passout pass:word -out locked.key; openssl x509 -in a.crt -outform der -out a.der
             openssl ec -in a.key -aes128 -passout pass:word -out old.key; head -n 3 a.crt > cut.crt");
    for (cert, key, fault) in [
        ("a.crt", "absent.key", "absent.key (`tls_key`) cannot be read"),
        ("a.crt", "b.key", "is not the key of the first certificate"),
        ("a.crt", "locked.key", "is encrypted"),
        ("a.crt", "old.key", "is encrypted"),
        ("a.crt", "a.crt", "no whole private key"),
        ("a.key", "a.crt", "no whole certificate"),
        ("cut.crt", "a.key", "no whole certificate"),
        ("a.der", "a.key", "is not PEM"),
    ] {
        use_files(&mut host, cert, key);
        assert_has(&host.refused_to_serve(), &[fault]);
    }
    assert_has(&host.cli_with_input(&["doctor"], b"").stdout, &["is not PEM"]);
}
