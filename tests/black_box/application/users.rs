use super::*;

const DIARY: &str = r#"
    const forUsers = {access: "user"};
    api.put("/", ({body}) => user.storage.put("entry", body), {...forUsers, transactional: true});
    api.put("/secret", ({body}) => user.secrets.set("token", body), forUsers);
    api.get("/", async () => [(await user.storage.list()).items.map((item) => item.value), await user.secrets.get("token")], forUsers);
    api.get("/print", async () => console.log("it is", await user.secrets.get("token")), forUsers);
    api.get("/late", () => void setTimeout(() => user.storage.get("entry").catch((error) => storage.put("late", error.code))), forUsers);
    api.put("/slow", async ({body}) => {
        if (body) await user.storage.put("entry", body);
        await settings.get("none");
        console.log("has written");
        while (!(await settings.get("go"))) await new Promise((resolve) => setTimeout(resolve, 10));
    }, {...forUsers, transactional: true});
    events.on("user.erased", ({id}) => storage.put("erased", id));
"#;

fn diary(id: &str) -> Package {
    Package::script(id, DIARY).services(&["events"])
}

fn put(user: &Api, path: &str, value: &str, headers: &[(&str, &str)]) -> Reply {
    let headers = [headers, &[("content-type", "application/json")]].concat();
    user.send("PUT", &format!("/api/mods/{path}"), &headers, json!(value).to_string().as_bytes())
}

fn stored(host: &Host, id: &str, key: &str) -> Value {
    until_some(key, || {
        Some(host.v1("GET", &format!("mods/{id}/storage/item?key={key}"), Value::Null))
            .filter(|reply| reply.status == 200)
    })
    .json()["value"]
        .take()
}

#[test]
fn each_user_has_storage_and_secrets_that_one_call_erases_from_every_mod() {
    let host = Host::running(diary("a"));
    host.run(diary("b"));
    // One id starts with the other.
    let [one, other] = ["u", "u/1"].map(|id| signed_in(&host, id));
    for (user, text) in [(&one, "mine-is-secret"), (&other, "theirs-is-secret")] {
        for path in ["a/", "b/", "a/secret"] {
            put(user, path, text, &[("idempotency-key", path)]).json();
        }
    }
    assert_eq!(one.get("a/").json(), json!([["mine-is-secret"], "mine-is-secret"]));
    assert_eq!(host.cli_json(&["storage", "list", "a"])["items"], json!([]));
    assert_eq!(host.cli_json(&["storage", "users", "a"])["items"], json!(["u", "u/1"]));
    assert_eq!(
        host.cli_json(&["storage", "get", "a", "entry", "--user", "u/1"])["value"],
        "theirs-is-secret"
    );
    assert_eq!(host.get("a/").status, 500);
    host.until_logged("a", "this call is not a user's");
    one.get("a/print").json();
    host.until_logged("a", "it is [secret]");
    one.get("a/late").json();
    assert_eq!(stored(&host, "a", "late"), "call_ended");

    host.install(diary("a").release(2).with("dataVersion", 2));
    assert_eq!(host.cli_json(&["users", "erase", "u"])["mods"], json!(["a", "b"]));
    assert_eq!(stored(&host, "b", "erased"), "u");
    one.get("a/").assert_error(401, "unauthenticated");
    host.cli(&["rollback", "a", "--restore-data"]);
    host.cli(&["secrets", "rotate-key"]);
    let [one, other] = ["u", "u/1"].map(|id| signed_in(&host, id));
    assert_eq!([one.get("a/").json(), one.get("b/").json()], [json!([[], null]), json!([[], null])]);
    assert_eq!(other.get("a/").json(), json!([["theirs-is-secret"], "theirs-is-secret"]));
    // The kept answer is gone too, or this would be a key that is used again.
    put(&one, "b/", "new", &[("idempotency-key", "b/")]).json();
}

#[test]
fn a_call_that_is_open_during_an_erasure_writes_nothing() {
    for (entry, headers) in [("slow", &[][..]), ("", &[("idempotency-key", "k")])] {
        let host = Host::running(diary("m"));
        let user = signed_in(&host, "u");
        std::thread::scope(|scope| {
            let call = scope.spawn(|| put(&user, "m/slow", entry, headers));
            host.until_logged("m", "has written");
            host.cli(&["users", "erase", "u"]);
            host.cli(&["settings", "set", "m", "go", "true"]);
            call.join().unwrap().assert_error(403, "forbidden");
        });
        assert_eq!(host.cli_json(&["users", "erase", "u"])["mods"], json!([]));
    }
}

#[test]
fn a_mod_cannot_name_a_user_and_a_token_opens_only_users_routes() {
    let host = Host::running(Package::unruly());
    host.denied("m", "storage.get", json!({"key": "k", "user": "u1"}), "invalid_arguments");
    for parent in [json!(999_999), json!("a-request-id"), Value::Null] {
        host.denied("m", "secrets.get", json!({"key": "k", "user": true, "parent": parent}), "call_ended");
    }
    let user = signed_in(&host, "u1");
    user.v1("GET", "mods", Value::Null).assert_error(403, "forbidden");
    user.get("m/whoami").assert_error(403, "forbidden");
    Api::new(&host.url, &user.token[..user.token.len() - 4])
        .get("m/whoami")
        .assert_error(401, "unauthenticated");
    let brief = host.v1("POST", "user-tokens", json!({"id": "u1", "ttlMs": 1})).json()["token"].take();
    until("the token has expired", || {
        Api::new(&host.url, brief.as_str().unwrap()).get("m/whoami").status == 401
    });
    for request in
        [json!({"id": "", "ttlMs": 1}), json!({"id": "u", "ttlMs": 0}), json!({"id": "u", "ttlMs": u64::MAX})]
    {
        host.v1("POST", "user-tokens", request).assert_error(400, "invalid_arguments");
    }
}
