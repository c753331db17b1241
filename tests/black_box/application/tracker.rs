//! `examples/embed`, in Rust and in Python.

use nix::sys::signal::Signal;

use super::*;
use crate::examples::example;

struct Member {
    site: Api,
    cookie: String,
}

impl Member {
    fn sign_in(site: &str, name: &str) -> Self {
        let site = Api::new(site, "");
        let reply = site.anonymously("GET", &format!("/sign-in/{name}"), &[]);
        Self { cookie: reply.header("set-cookie").unwrap().split(';').next().unwrap().into(), site }
    }

    fn send(&self, method: &str, path: &str, body: Value) -> Reply {
        let headers = [("cookie", &*self.cookie), ("content-type", "application/json")];
        self.site.send(
            method,
            path,
            &headers,
            if body.is_null() { String::new() } else { body.to_string() }.as_bytes(),
        )
    }

    /// As the sidebar's panel does.
    fn note(&self, method: &str, issue: &Value, note: Value) -> Reply {
        let slots = self.send("GET", "/slots", Value::Null).json();
        let host = slots["script"].as_str().unwrap().strip_suffix("/slots.js").unwrap();
        let path = format!("/api/mods/sidebar/issues/{}", issue["id"]);
        match slots["token"].as_str() {
            Some(token) => {
                Self { site: Api::new(host, token), cookie: String::new() }.send(method, &path, note)
            }
            None => self.send(method, &format!("{host}{path}"), note),
        }
    }
}

fn keeps_its_promises(mut host: Host, mut application: Running) {
    let site = until_some("it listens", || {
        assert!(!application.has_ended(), "{}", application.stderr());
        Some(application.stdout().strip_prefix("listening on ")?.split_once('\n')?.0.to_owned())
    });
    let guard = |version: u32| {
        let manifest =
            std::fs::read_to_string(repository().join("examples/embed/mods/guard/mod.json")).unwrap();
        example("embed/mods/guard").file(
            "mod.json",
            manifest.replace("1.0.0", &format!("1.0.{version}")),
            0o644,
        )
    };
    host.adopt(application);
    host.run(guard(0));
    for (key, value) in [("restart", tireless()), ("timeouts.probationMs", json!(0))] {
        host.cli(&["policy", "set", "guard", key, &value.to_string()]);
    }
    host.cli(&["install", repository().join("examples/embed/mods/sidebar").to_str().unwrap(), "--enable"]);
    host.run(example("embed/mods/badges"));

    let [red, colleague, blue] = ["red/1", "red/2", "blue/1"].map(|name| Member::sign_in(&site, name));
    let issue = red.send("POST", "/issues", json!({"title": " Red plans "})).json();
    red.note("PUT", &issue, json!({"note": "Mine"})).json();
    assert_eq!(red.note("GET", &issue, Value::Null).json(), json!({"title": "Red plans", "note": "Mine"}));
    assert_eq!(colleague.note("GET", &issue, Value::Null).json()["note"], "");
    assert_eq!(blue.note("GET", &issue, Value::Null).status, 404);
    let list = |member: &Member| member.send("GET", "/issues", Value::Null).json();
    until("the badge shows", || list(&red)[0]["badges"] == json!(["noted"]));
    assert_eq!((&list(&colleague)[0]["badges"], list(&blue)), (&json!([]), json!([])));
    assert_eq!(red.send("DELETE", "/me", Value::Null).json(), json!(["sidebar"]));
    assert_eq!(red.note("GET", &issue, Value::Null).json()["note"], "");

    let save = |number: usize| {
        let (title, expected) = if number.is_multiple_of(2) { (" Fine ", 200) } else { ("My password", 422) };
        let reply = blue.send("POST", "/issues", json!({"title": title}));
        let is_right = reply.status == expected && (expected == 422 || reply.json()["title"] == "Fine");
        (!is_right).then(|| format!("{title}: {} {}", reply.status, reply.text()))
    };
    for version in 1..=4 {
        under_load_of(save, || {
            host.own_pids("guard").into_iter().for_each(|pid| _ = host.signal(pid, Signal::SIGKILL))
        });
        under_load_of(save, || host.install(guard(version)));
    }
    assert_eq!(host.status("guard")["restarts"], 4);
    let tree = processes::descendants(host.pid());
    host.stop();
    assert!(!tree.into_iter().any(processes::is_live));
}

#[test]
fn in_rust_no_save_fails_or_slips_past_the_guard_and_no_tenant_sees_another() {
    let host = Host::new();
    let application = Running::spawn(host.command("embed").arg(&host.root).arg("127.0.0.1:0"));
    keeps_its_promises(host, application);
}

#[test]
fn in_python_no_save_fails_or_slips_past_the_guard_and_no_tenant_sees_another() {
    let host = Host::new();
    let mut command = super::clients::application(&host, "python3", "examples/embed/tracker.py");
    let application = Running::spawn(command.arg("127.0.0.1:0"));
    keeps_its_promises(host, application);
}
