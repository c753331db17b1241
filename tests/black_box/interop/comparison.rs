//! If a client and a server work together directly, they work through modhost.

use super::*;

struct Server {
    id: &'static str,
    command: Vec<String>,
    /// Each tool with its arguments. A repeat gives the same result.
    calls: Value,
}

fn servers(files: &str) -> Vec<Server> {
    let server = |id, program: &str, arguments: &[&str], calls| {
        let program = peers().join(program).canonicalize().unwrap().into_os_string().into_string().unwrap();
        Server {
            id,
            command: [&[&*program], arguments].concat().into_iter().map(Into::into).collect(),
            calls,
        }
    };
    let npm = |id, name: &str, arguments: &[&str], calls| {
        server(id, &format!("node_modules/.bin/{name}"), arguments, calls)
    };
    let thought =
        json!({"thought": "a", "thoughtNumber": "many", "totalThoughts": 1, "nextThoughtNeeded": false});
    let first_thought =
        json!({"thought": "a", "thoughtNumber": 1, "totalThoughts": 1, "nextThoughtNeeded": false});
    let conversion = json!({"source_timezone": "Nowhere", "time": "12:00", "target_timezone": "Asia/Tokyo"});
    vec![
        npm(
            "everything",
            "mcp-server-everything",
            &[],
            json!([["get-sum", {"a": 1, "b": 2}], ["get-sum", {"a": "1"}], ["get-tiny-image", {}]]),
        ),
        npm(
            "files",
            "mcp-server-filesystem",
            &[files],
            json!([["read_text_file", {"path": format!("{files}/a.js")}], ["list_directory", {"path": "/"}]]),
        ),
        npm("graph", "mcp-server-memory", &[], json!([["search_nodes", {"query": "nothing"}]])),
        npm(
            "thinking",
            "mcp-server-sequential-thinking",
            &[],
            json!([["sequentialthinking", thought], ["sequentialthinking", first_thought]]),
        ),
        npm("app", "mcp-server-basic-vanillajs", &["--stdio"], json!([])),
        npm("browser", "playwright-mcp", &["--headless"], json!([["browser_navigate", {"url": 7}]])),
        server(
            "lint",
            "node_modules/@eslint/mcp/src/mcp-cli.js",
            &[],
            json!([["lint-files", {"filePaths": []}]]),
        ),
        server("git", "python/bin/mcp-server-git", &[], json!([["git_status", {"repo_path": files}]])),
        server(
            "time",
            "python/bin/mcp-server-time",
            &["--local-timezone", "UTC"],
            json!([["convert_time", conversion]]),
        ),
    ]
}

/// What the client is told of the server's tools and gets from its calls. Through modhost, the names have a prefix.
fn outcomes(client: &mut Client, server: &Server, prefix: &str) -> Value {
    let listed = client.ask(json!({"do": "definitions"}))["result"].take();
    let describe = |tool: &Value| {
        let name = tool["name"].as_str()?.strip_prefix(prefix)?;
        // modhost makes room there for a hook's warnings.
        let mut output = tool["outputSchema"]["properties"].as_object().cloned().unwrap_or_default();
        output.remove("modhostWarnings");
        Some(json!([
            name,
            tool["description"],
            tool["inputSchema"]["properties"],
            output,
            tool["annotations"]
        ]))
    };
    let tools: Vec<_> = listed.as_array().unwrap().iter().filter_map(describe).collect();
    let call = |call: &Value| {
        let name = format!("{prefix}{}", call[0].as_str().unwrap());
        writeln!(client.process.stdin(), "{}", json!({"do": "call", "name": name, "arguments": call[1]}))
            .unwrap();
        let mut answer = client.next_line();
        // A server signs its results there in the newest revision, which modhost speaks to it and these clients do not.
        answer["result"].as_object_mut().and_then(|result| result.remove("_meta"));
        answer
    };
    assert!(!tools.is_empty(), "{}", server.id);
    json!({"tools": tools, "calls": server.calls.as_array().unwrap().iter().map(call).collect::<Value>()})
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn the_official_clients_get_the_same_from_nine_real_servers_directly_and_through_modhost() {
    let host = Host::started();
    let files = host.folder("files", &[("a.js", "let a = 1;\n")]);
    host.sh("git init --quiet --initial-branch main files");
    let (servers, installed) = (servers(&files), peers().canonicalize().unwrap());
    for Server { id, command, .. } in &servers {
        let flags = [
            "connect",
            id,
            "--enable",
            "--shared",
            "--read",
            installed.to_str().unwrap(),
            "--read",
            &files,
            "--",
        ];
        host.cli(&[&flags[..], &Vec::from_iter(command.iter().map(String::as_str))].concat());
    }
    let token = host.agent("ada", &Vec::from_iter(servers.iter().map(|server| server.id)));
    for kind in ["v1", "legacy"] {
        // It counts the thoughts that it has had.
        host.cli(&["restart", "thinking"]);
        let mut through = Client::start(kind, &token, &[&format!("{}/mcp", host.url)]);
        for server in &servers {
            let target: Vec<_> =
                ["--"].into_iter().chain(server.command.iter().map(String::as_str)).collect();
            let direct = outcomes(&mut Client::start(kind, "", &target), server, "");
            let relayed = outcomes(&mut through, server, &format!("{}__", server.id));
            assert_eq!(relayed["calls"], direct["calls"], "{kind} {}", server.id);
            // A server may offer more to modhost, which can do more than this client.
            for tool in direct["tools"].as_array().unwrap() {
                assert!(relayed["tools"].as_array().unwrap().contains(tool), "{kind} {}: {tool}", server.id);
            }
        }
    }
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn one_servers_faulty_tools_cost_an_official_client_no_tool() {
    let host = Host::started();
    let object = |properties: Value| json!({"type": "object", "properties": properties});
    let tools = json!([
        {"name": "a", "description": null, "annotations": {"title": null}, "inputSchema": object(json!({"x": true, "required": ["x"]}))},
        {"name": "b", "outputSchema": object(json!({"x": {"$ref": "#/$defs/Gone"}}))},
        {"name": "c", "outputSchema": object(json!({"x": {"type": "string", "pattern": "(?P<x>a)"}})), "icons": [{}]},
    ]);
    host.connect("bad", json!({"listed": {"first": {"tools": tools}}}), &[]);
    host.connect("good", json!({"tools": ["reply"]}), &[]);
    let token = host.agent("ada", &["bad", "good"]);
    for kind in ["v1", "v2", "legacy"] {
        let listed = Client::start(kind, &token, &[&format!("{}/mcp", host.url)]).ask(json!({"do": "tools"}));
        assert_eq!(listed["result"], json!(["bad__a", "bad__b", "bad__c", "good__reply"]), "{kind}");
    }
    assert_has(&host.cli(&["logs", "bad"]).stdout, &["its tool `a`", "its tool `b`, so `outputSchema`"]);
}
