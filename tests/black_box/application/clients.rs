//! The clients for applications in Python and Node. `tests/clients` has what each does.

use std::{env, process::Command};

use super::*;

/// A script that is given the root, and finds the client and `modhost`.
pub fn application(host: &Host, interpreter: &str, script: &str) -> Command {
    let mut command = host.command_at(interpreter);
    let path = format!("{}:{}", binary("modhost").parent().unwrap().display(), env::var("PATH").unwrap());
    command.env("PATH", path).env("PYTHONPATH", repository().join("host/clients/python"));
    command.env("PYTHONDONTWRITEBYTECODE", "1").arg(repository().join(script)).arg(&host.root);
    command
}

#[test]
fn each_client_starts_a_host_and_has_points_users_and_services() {
    for (interpreter, script) in [("python3", "tests/clients/use.py"), ("node", "tests/clients/use.mjs")] {
        let host = Host::new();
        let body = r#"
            const ask = (input) => services.call("app", "who", input).catch((error) => error.code);
            points.extend("p", (input, {reject}) => (input === "bad" ? reject("No.") : ask(input)));
            const handler = async () => (await user.storage.put("k", 1), settings.get("size"));
            tools.register({name: "size", description: "Reads it.", inputSchema: {type: "object"}, handler});
            api.get("/", (_, {caller}) => caller.claims, {access: "user"});
        "#;
        let package = Package::script("m", body).with("extends", json!({"p": {}})).services(&["app"]);
        let done = Done::of(application(&host, interpreter, script).arg(host.write(package)), b"");
        assert_eq!(done.stdout.lines().last(), Some("all is well"), "{script}: {}", done.stderr);
        assert!(!host.root.join("host.json").exists());
    }
}
