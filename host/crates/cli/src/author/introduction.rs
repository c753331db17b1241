//! What `modhost dev` tells an author about the mod that it runs.

use std::{fs, time::Duration};

use modhost_console::sessions::console_link;
use modhost_engine::{
    instance::{Attachment, data_folder::create, runner},
    operations::status::Status,
    operators::Operator,
};
use modhost_protocol::{
    Caller, CallerKind, SOCKET_VARIABLE, Slot, TOKEN_VARIABLE, User,
    manifest::{Manifest, Program},
    registrations::{Route, UiEntry},
    routes::parameter_names,
    shell::quote,
};
use serde_json::json;

use crate::{
    serve::Served,
    terminal::{
        output,
        output::{BOLD, paint},
    },
};

const USER_TOKEN_LIFETIME: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const PREVIEW: &str = r#"<!doctype html>
<meta charset="utf-8">
<title>Slots</title>
<body style="font-family: system-ui; max-width: 40rem; margin: 2rem auto">
<script type="module" src="{url}/slots.js"></script>
<label>Context, as JSON
<input value="{}" onchange="for (const slot of document.querySelectorAll('modhost-slot')) slot.setAttribute('context', value)">
</label>
"#;

/// Lists the mod's site, routes, sockets, tools and points, one on each line.
pub fn routes_and_tools(status: &Status) -> String {
    let routes =
        status.routes.iter().map(|route| format!("  {} {}\n", route.method, output::one_line(&route.path)));
    let tools = status.tools.iter().map(|tool| format!("  tool {}\n", tool.name));
    let sockets =
        status.sockets.iter().map(|socket| format!("  socket {}\n", output::one_line(&socket.path)));
    let site = status.site_url.iter().map(|url| format!("  site {url}\n"));
    site.chain(routes)
        .chain(sockets)
        .chain(tools)
        .chain(status.extends.keys().map(|name| format!("  point {name}\n")))
        .collect()
}

pub async fn introduce(served: &Served, status: &Status, user: Option<&User>, as_json: bool) {
    let root = served.host.engine().root().path().to_string_lossy();
    let user_token = match user {
        Some(user) => {
            served.host.engine().context().users.issue_token(user.clone(), USER_TOKEN_LIFETIME).await.ok()
        }
        None => None,
    };
    let curl = curl_line(served, status, user_token.as_deref());
    let preview = user_token.as_ref().and_then(|token| write_preview(served, status, token));
    let link = console_link(served.host.engine(), Operator::ROOT).await.ok();
    let console = link.map(|link| format!("{}/mods/{}", link.url, status.id));
    if as_json {
        let token = served.host.engine().operator_token();
        return output::json(
            &json!({"url": served.url, "root": root, "token": token, "userToken": user_token, "preview": preview, "curl": curl, "console": console, "mod": status})
                .to_string(),
        );
    }
    let pids: String = status.pids.iter().map(|pid| format!(", pid {pid}")).collect();
    let console =
        console.map(|url| format!("Its console, by a link that works once: {url}\n")).unwrap_or_default();
    let preview =
        preview.map(|url| format!("Its panels, as that user sees them: {url}\n")).unwrap_or_default();
    output::eprint(format_args!(
        "\n{id} is running at {}/api/mods/{id}{pids}\n{}{console}{preview}Operate it with `modhost --root {} …`. Ctrl-C stops it. Try:\n",
        served.url,
        routes_and_tools(status),
        quote(&root),
        id = status.id,
    ));
    output::print(paint(BOLD, output::one_line(&curl)));
    let flag = |name, value: &str| format!(" --{name} {}", quote(value));
    let as_user = user.into_iter().flat_map(|user| {
        let claims = Caller::from(user.clone())
            .claims
            .into_iter()
            .flatten()
            .map(move |(name, value)| flag("claim", &format!("{name}={value}")));
        [flag("user", user.id())].into_iter().chain(claims)
    });
    let as_user: String = as_user.collect();
    for point in status.extends.keys() {
        let line = format!("modhost --root {} points run {point} '{{}}'{as_user}", quote(&root));
        output::eprint(output::one_line(&line));
    }
    output::note("");
}

/// Writes a page with the application's slots that the mod fills, and returns its URL. The names of slots and the token
/// hold no character that HTML would read.
fn write_preview(served: &Served, status: &Status, token: &str) -> Option<String> {
    let slot = |entry: &UiEntry| {
        let Slot::Application(name) = &entry.slot else { return None };
        Some(format!(
            "<h2>{name}</h2>\n<modhost-slot name=\"{name}\" token=\"{token}\" context=\"{{}}\"></modhost-slot>\n"
        ))
    };
    let slots =
        Some(status.ui.iter().filter_map(slot).collect::<String>()).filter(|slots| !slots.is_empty())?;
    let file = served.host.engine().root().path().join("preview.html");
    fs::write(&file, PREVIEW.replace("{url}", &served.url) + &slots).ok()?;
    Some(reqwest::Url::from_file_path(file).ok()?.into())
}

pub fn explain_manual_start(served: &Served, manifest: &Manifest, attachment: &Attachment, as_json: bool) {
    let root = served.host.engine().root();
    let socket = attachment.socket().to_string_lossy();
    let data = create(root, manifest).unwrap_or_default();
    let mut variables = vec![(SOCKET_VARIABLE, &*socket), (TOKEN_VARIABLE, &attachment.token)];
    let data = data.to_string_lossy();
    let command = match &manifest.program {
        Some(Program::Command(words)) => {
            // The SDK learns its data folder from `hello`, and Cargo needs the real home.
            variables.push(("HOME", &data));
            words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ")
        }
        Some(program) if program.is_burrow() => {
            variables.extend([
                ("HOME", &*data),
                ("BURROW_RUNTIME_ROOT", root.path().to_str().unwrap_or_default()),
            ]);
            let runner = runner::write_in(&root.run().join("runner")).unwrap_or_default();
            runner.iter().chain(&program.words()).map(|word| quote(word)).collect::<Vec<_>>().join(" ")
        }
        Some(Program::Server(server)) if manifest.build.is_some() => format!("./{}", quote(server.as_str())),
        _ => "cargo run".into(),
    };
    if as_json {
        let env = variables.into_iter().collect::<std::collections::BTreeMap<_, _>>();
        let token = served.host.engine().operator_token();
        return output::json(
            &json!({"url": served.url, "root": root.path(), "token": token, "env": env}).to_string(),
        );
    }
    output::eprint(format_args!(
        "Waiting for `{}`, with no deadlines and no confinement. Start it in its folder, under a debugger or not, as \
         often as you like:\n",
        manifest.id
    ));
    let assignments: String =
        variables.iter().map(|(name, value)| format!("{name}={} ", quote(value))).collect();
    output::print(paint(BOLD, output::one_line(&(assignments + &command))));
    let settings = manifest.settings.values().filter_map(|setting| setting.env.as_deref());
    let handed_over: Vec<_> =
        settings.chain(manifest.secrets.values().filter_map(|secret| secret.env.as_deref())).collect();
    if !handed_over.is_empty() {
        output::eprint(format_args!("\nA host would also set {}.", handed_over.join(", ")));
    }
}

/// The request most likely to succeed with no knowledge of the mod, and to change nothing.
fn curl_line(served: &Served, status: &Status, user_token: Option<&str>) -> String {
    let caller = user_token.map_or(CallerKind::Operator, |_| CallerKind::User);
    let plain = |method: &str| {
        let needs_query = |route: &Route| {
            route.query_schema.as_ref().is_some_and(|schema| schema.get("required").is_some())
        };
        let is_plain = |route: &&Route| {
            route.method == method
                && route.access.admits(caller)
                && parameter_names(&route.path).next().is_none()
                && !needs_query(route)
        };
        let path = &status.routes.iter().find(is_plain)?.path;
        let url = reqwest::Url::parse(&format!("{}/api/mods/{}{path}", served.url, status.id)).ok()?;
        Some(quote(url.as_str()).into_owned())
    };
    let post = || {
        Some(format!(r#"-H 'Content-Type: application/json' -d '{{"hello": "world"}}' {}"#, plain("POST")?))
    };
    let route = plain("GET").or_else(post);
    let token = user_token.filter(|_| route.is_some()).unwrap_or(served.host.engine().operator_token());
    let request = route.unwrap_or_else(|| format!("{}/api/v1/mods/{}", served.url, status.id));
    format!("curl -H {} {request}", quote(&format!("Authorization: Bearer {token}")))
}
