use std::{fs, net::Shutdown};

use super::*;

const MIB: usize = 1 << 20;

/// Returns once the mod has a part of it in a temporary file.
fn begin_upload(through: &Api, host: &Host, length: Option<usize>) -> Sending {
    let mut upload = through.begin_sending("PUT", "m/file", length, "");
    upload.part(&vec![b'a'; MIB]);
    until("a part has arrived", || {
        let mut files = fs::read_dir(host.data("m")).unwrap().flatten();
        files.any(|file| file.file_name() != "file.txt" && file.metadata().is_ok_and(|file| file.len() > 0))
    });
    upload
}

#[test]
fn a_large_form_takes_little_memory_on_either_side_and_its_file_is_served_in_ranges() {
    let host = Host::running(web_mod());
    let pids = [host.pid(), host.pids("m")[0]];
    let before = pids.map(processes::peak_memory_mib);
    let mut form =
        host.begin_sending("POST", "m/form", None, "content-type: multipart/form-data; boundary=b\r\n");
    for name in ["\"skipped\"", "\"file\"; filename=\"résumé.txt\""] {
        form.part(format!("--b\r\ncontent-disposition: form-data; name={name}\r\n\r\n").as_bytes());
        (0..48).for_each(|_| form.part(&vec![b'a'; MIB]));
        form.part(b"the end\r\n");
    }
    form.part(b"--b\r\ncontent-disposition: form-data; name=\"title\"\r\n\r\nTea\r\n--b--\r\n");
    form.part(b"");
    let length = 48 * MIB + 7;
    assert_eq!(form.answer(), (200, json!([["résumé.txt", length], "Tea"]).to_string()));
    assert_eq!(host.get("m/file").body.len(), length);
    let after = pids.map(processes::peak_memory_mib);
    assert!(after[0] < before[0] + 24 && after[1] < before[1] + 24, "{before:?} {after:?}");

    let get = |headers: &[(&str, &str)]| host.send("GET", "/api/mods/m/file", headers, b"");
    let tail = get(&[("range", "bytes=-7")]);
    let range = format!("bytes {}-{}/{length}", length - 7, length - 1);
    assert_eq!(
        (tail.status, tail.text(), tail.header("content-range")),
        (206, "the end".into(), Some(&*range))
    );
    let tag = tail.header("etag").unwrap();
    assert_eq!(
        [get(&[("if-none-match", tag)]).status, get(&[("range", "bytes=99999999-")]).status],
        [304, 416]
    );
    let head = host.send("HEAD", "/api/mods/m/file", &[], b"");
    assert_eq!(head.header("content-length"), Some(&*length.to_string()));
    host.send("PUT", "/api/mods/m/file", &[], b"another").json();
    assert_eq!(get(&[("range", "bytes=3-"), ("if-range", tag)]).text(), "another");

    let unfinished = b"--b\r\ncontent-disposition: form-data; name=\"a\"\r\n\r\nTe";
    host.post_as("m/form", "multipart/form-data; boundary=b", unfinished).assert_error(400, "mod_refused");
    host.post("m/form", json!({})).assert_error(415, "mod_refused");
}

#[test]
fn an_upload_that_is_cut_is_never_taken_for_whole() {
    let host = Host::running(web_mod());
    for length in [None, Some(2 * MIB)] {
        let upload = begin_upload(&host, &host, length);
        upload.stream.shutdown(Shutdown::Both).unwrap();
        until("its part is removed", || host.names_in(host.data("m")).is_empty());
    }
    // The route is idempotent, but its body cannot be read again.
    let upload = begin_upload(&host, &host, None);
    host.kill_mod("m");
    let (status, refusal) = upload.answer();
    assert!(status == 502 && refusal.contains("during this upload"), "{refusal}");
    host.get("m/file").assert_error(404, "mod_refused");
}

#[test]
fn an_upload_outlasts_its_deadline_and_an_upgrade() {
    let host = Host::running(web_mod().timeout("callMs", 2000));
    let mut upload = begin_upload(&host, &host, Some(2 * MIB));
    host.run(Package::unruly().id("clock").timeout("callMs", 2500));
    let old = host.pids("m");
    let mut installing = host.spawn(&["install", &host.write(web_mod().release(2))]);
    until("the new release serves", || host.status("m")["version"] == "2.0.0" && host.pids("m") != old);
    host.get("clock/work?until=never").assert_error(504, "timeout");
    upload.part(&vec![b'b'; MIB]);
    assert_eq!(upload.answer(), (200, (2 * MIB).to_string()));
    assert!(installing.wait().success());
}

#[test]
fn a_length_past_the_routes_limit_is_refused_before_the_body_is_sent() {
    let host = Host::running(web_mod());
    for (method, path, limit) in [("PUT", "m/small", "maxBodyBytes"), ("POST", "m/echo", "limits.body_bytes")]
    {
        let (status, refusal) =
            host.begin_sending(method, path, Some(17 * MIB), "expect: 100-continue\r\n").answer();
        assert!(status == 413 && refusal.contains(limit), "{refusal}");
    }
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn an_upload_streams_through_another_host() {
    let [a, b] = crate::fleet::pair();
    a.run(web_mod().with("singleton", true));
    let (runs, forwards) = if a.get("m/values").status == 200
        && a.pids("m").iter().any(|pid| processes::descendants(a.pid()).contains(pid))
    {
        (&a, &b)
    } else {
        (&b, &a)
    };
    drop(begin_upload(forwards, runs, None));
    until("its part is removed", || runs.names_in(runs.data("m")).is_empty());
    let mut upload = begin_upload(forwards, runs, None);
    (0..20).for_each(|_| upload.part(&vec![b'b'; MIB]));
    upload.part(b"");
    assert_eq!(upload.answer(), (200, (21 * MIB).to_string()));
    assert_eq!(forwards.post("m/echo", json!("x".repeat(MIB))).body.len(), MIB + 2);
}
