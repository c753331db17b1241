//! The JavaScript SDK's side of the scenarios, what only that SDK has, and mods with npm dependencies.

use std::{env, fs, path::Path};

use crate::harness::*;

pub fn package() -> Package {
    let source = include_str!("../../sdks/javascript/server.mjs");
    let installed = repository().join("target/javascript-scenario");
    assert!(installed.join("installed").is_file(), "Hono is missing; run tests/sdks/javascript/install");
    let package = Package::bare().with("server", "server.mjs").file("server.mjs", source, 0o644);
    with_files(package, &installed, Path::new("node_modules/hono"))
}

/// Hono's types and its CommonJS build are left out, since each file slows every install.
fn with_files(package: Package, base: &Path, path: &Path) -> Package {
    if base.join(path).is_file() {
        return package.file(path.to_str().unwrap(), fs::read(base.join(path)).unwrap(), 0o644);
    }
    let names = fs::read_dir(base.join(path)).unwrap().map(|entry| entry.unwrap().file_name());
    let needed = names.filter(|name| name != "types" && name != "cjs");
    needed.fold(package, |package, name| with_files(package, base, &path.join(name)))
}

fn module(body: &str) -> Package {
    let source = format!("export function activate({{api, siteUrl, sockets, storage}}) {{\n{body}\n}}");
    Package::bare().with("server", "server.mjs").file("server.mjs", source, 0o644)
}

scenarios!(package(), #[ignore = "needs Hono, which tests/run installs"]);

#[test]
#[ignore = "needs node and npm, which tests/run installs"]
fn a_new_typescript_mod_goes_from_its_tests_to_a_served_request() {
    let mut host = Host::new();
    let modhost = binary("modhost");
    host.set_env("PATH", &format!("{}:{}", modhost.parent().unwrap().display(), env::var("PATH").unwrap()));
    host.start();
    let (folder, zip) = (host.outside("greeter"), host.outside("greeter.zip"));
    let (path, zip) = (folder.to_str().unwrap(), zip.to_str().unwrap());
    host.cli(&["new", path, "--lang", "typescript"]);
    assert!(!fs::read_to_string(folder.join("package-lock.json")).unwrap().contains("resolved"));

    // This also installs the compiler, which the tests then use.
    let report = host.cli_json(&["check", path]);
    let mut checks = report["checks"].as_array().unwrap().iter();
    assert!(checks.all(|check| check["verdict"] == "ok" || check["verdict"] == "skipped"), "{report:#}");
    let tests = Done::of(host.command_at("npm").arg("test").current_dir(&folder), b"");
    assert_eq!(tests.code, Some(0), "{}{}", tests.stdout, tests.stderr);
    assert_has(&tests.stdout, &["pass 5", "fail 0"]);

    host.cli(&["pack", path, "--output", zip]);
    host.cli(&["install", zip, "--enable"]);
    assert_eq!(host.get("greeter/hello?name=Ada").json()["message"], "Hello, Ada!");
    assert_eq!(host.get("greeter/app/whoami").json()["kind"], "operator");
    let copy = format!("envs/greeter/{}/latest/project", host.names_in("envs/greeter")[0]);
    let mut files = host.names_in(&copy);
    files.retain(|name| name != ".modignore");
    assert_eq!(
        files,
        [".build", "README.md", "mod.json", "node_modules", "package-lock.json", "package.json", "ui"]
    );
    assert_eq!(host.names_in(format!("{copy}/.build")), ["src"]);
    let installed = host.root.join(copy).join("node_modules");
    assert_eq!(["hono", "typescript", "ws"].map(|name| installed.join(name).exists()), [true, false, false]);
    assert!(fs::metadata(zip).unwrap().len() < 20_000);
}

#[test]
#[ignore = "needs node and npm, which tests/run installs"]
fn npm_installs_from_the_lock_file_and_is_confined() {
    let host = Host::started();
    let private = host.outside("private");
    fs::write(&private, "text").unwrap();
    let install = format!("(cat {} || echo denied) > seen", private.display());
    let project = |dependencies: Value| {
        let scripts = json!({"prepare": "exit 1", "postinstall": install});
        let route = r#"api.get("/", async () => (await import("node:fs")).readFileSync("seen", "utf8"));"#;
        let text = json!({"name": "m", "scripts": scripts, "dependencies": dependencies}).to_string();
        module(route).with("dependencies", "npm").file("package.json", text, 0o644)
    };
    let lock = json!({"name": "m", "lockfileVersion": 3, "packages": {"": {"name": "m"}}}).to_string();
    let locked = |dependencies| project(dependencies).file("package-lock.json", lock.clone(), 0o644);

    assert_has(&host.refused_to_run(project(json!({}))), &["package-lock.json", "run `npm install`"]);
    let outdated =
        locked(json!({"own": "file:own"})).file("own/package.json", r#"{"version": "1.0.0"}"#, 0o644);
    assert_has(&host.refused_to_run(outdated), &["Missing: own", "does not match its package.json"]);
    host.run(locked(json!({})));
    assert_eq!(host.get("m/").json(), "denied\n");
}

#[test]
#[ignore = "needs node, which tests/run installs"]
fn an_upload_is_saved_and_served_in_ranges() {
    let host = Host::running(module(
        r#"const path = `${process.env.HOME}/file.txt`;
        api.put("/file", ({body}) => body.save(path), {streamBody: true, maxBodyBytes: 2_000_000});
        api.get("/file", (request) => api.file(request, path));"#,
    ));
    let get = |headers: &[(&str, &str)]| host.send("GET", "/api/mods/m/file", headers, b"");
    let mut too_long = host.begin_sending("PUT", "m/file", None, "");
    too_long.part(&vec![0; 2_000_001]);
    assert_eq!(too_long.answer().0, 413);
    get(&[]).assert_error(404, "mod_refused");

    let text = "0123456789".repeat(100_000);
    assert_eq!(host.send("PUT", "/api/mods/m/file", &[], text.as_bytes()).json(), text.len());
    until("only the whole file is left", || host.names_in(host.data("m")) == ["file.txt"]);
    let whole = get(&[]);
    assert!(whole.text() == text);
    for (range, status, part) in
        [("bytes=2-4", 206, "234"), ("bytes=-2", 206, "89"), ("bytes=1000000-", 416, "")]
    {
        let reply = get(&[("range", range)]);
        assert_eq!((reply.status, &*reply.text()), (status, part));
    }
    assert_eq!(get(&[("range", "bytes=2-4"), ("if-range", "\"old\"")]).status, 200);
    assert_eq!(get(&[("if-none-match", whole.header("etag").unwrap())]).status, 304);
}

#[test]
#[ignore = "needs node, which tests/run installs"]
fn a_mount_reads_forms_and_does_not_open_the_routes_beside_it() {
    let body = r#"api.get("/private", () => siteUrl);
        api.post("/form", async ({body}) => (await body.formData()).get("a"), {streamBody: true});
        api.mount("/", async (request) => {
            if (request.method === "GET") return Response.json([request.url, request.headers.get("cookie")]);
            return new Response((await request.formData()).get("a"));
        }, {access: "public"});"#;
    let host = Host::running(module(body).with("permissions", json!({"publicRoutes": true, "site": true})));
    let site = host.get("m/private").json();
    let site = site.as_str().unwrap().trim_end_matches('/');
    for path in ["private", "private/", "%70rivate"] {
        assert_eq!(host.anonymously("GET", &format!("/api/mods/m/{path}"), &[]).status, 401);
    }
    let headers = [("host", site.strip_prefix("http://").unwrap()), ("cookie", "c=3")];
    assert_eq!(
        host.anonymously("GET", "/a/b?c=d", &headers).json(),
        json!([format!("{site}/a/b?c=d"), "c=3"])
    );

    let form = b"--x\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\ntea\r\n--x--\r\n";
    let post = |path, body: &[u8]| {
        host.send("POST", path, &[("content-type", "multipart/form-data; boundary=x")], body)
    };
    assert_eq!(post("/api/mods/m/private", form).text(), "tea");
    assert_eq!(post("/api/mods/m/form", form).json(), "tea");
    assert_has(&post("/api/mods/m/form", b"no").assert_error(400, "mod_refused"), &["not a form"]);
}

#[test]
#[ignore = "needs node, which tests/run installs"]
fn a_transactional_socket_counts_once_through_a_crash() {
    let host = Host::running(module(
        r#"sockets.handle("/count", {
            open(client) { client.state = {seen: []}; client.subscribe(["all"]); },
            async message(client, text) {
                client.state.seen.push(text);
                await sockets.publish("all", {id: await storage.nextId("n"), ...client.state});
                const {existsSync, writeFileSync} = await import("node:fs");
                const crashed = `${process.env.HOME}/crashed`;
                if (!existsSync(crashed)) { writeFileSync(crashed, ""); process.exit(3); }
            },
        }, {transactional: true});"#,
    ));
    let mut socket = host.socket("m/count");
    assert_eq!(
        [socket.ask("a"), socket.ask("b")],
        [r#"{"id":1,"seen":["a"]}"#, r#"{"id":2,"seen":["a","b"]}"#]
    );
    assert!(host.data("m").join("crashed").exists());
}
