//! An MCP client that shows the wire, and the servers that tests connect.

use std::{
    io::{BufRead, BufReader},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use super::{Api, Host, Value, json, repository};

pub const STATELESS: &str = "2026-07-28";

pub struct Mcp {
    pub api: Api,
    pub path: String,
    /// `None` in the stateless revision.
    pub session: Option<String>,
    /// The result of `initialize` or `server/discover`.
    pub about: Value,
    next_id: AtomicU64,
}

/// The messages of one response. Dropping it closes the connection.
pub struct Messages {
    pub status: u16,
    pub session: Option<String>,
    body: Box<dyn BufRead + Send>,
}

impl Host {
    /// Runs `tests/mcp/fixture` in one revision.
    pub fn connect_fixture(&self, id: &str, revision: &str) {
        let (folder, server) = (mcp_file("fixture"), mcp_file("fixture/server.py"));
        self.cli(&[
            "connect",
            id,
            "--enable",
            "--read",
            &folder,
            "--",
            "python3",
            &server,
            "--revision",
            revision,
        ]);
    }

    /// Adds an agent that is granted these mods, and returns its token.
    #[track_caller]
    pub fn agent(&self, name: &str, granted: &[&str]) -> String {
        let token =
            self.v1("POST", "agents", json!({"id": name})).json()["token"].as_str().unwrap().to_owned();
        granted
            .iter()
            .for_each(|id| _ = self.v1("POST", &format!("agents/{name}/grant"), json!({"mod": id})).json());
        token
    }

    /// Runs one `tests/mcp/unruly.py` for all agents. It is labelled with its id.
    #[track_caller]
    pub fn connect(&self, id: &str, options: Value, flags: &[&str]) {
        self.connect_per_agent(id, options, &[&["--shared"], flags].concat());
    }

    #[track_caller]
    pub fn connect_per_agent(&self, id: &str, mut options: Value, flags: &[&str]) {
        options["label"] = id.into();
        let options = options.to_string();
        let command = ["--enable", "--plain", &options, "--", "python3", &mcp_file("unruly.py"), &options];
        self.cli(&[&["connect", id], flags, &command].concat());
    }
}

pub fn mcp_file(name: &str) -> String {
    repository().join("tests/mcp").join(name).into_os_string().into_string().unwrap()
}

/// The first text of a tool's result.
#[track_caller]
pub fn text_of(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("no text in {result}"))
}

#[track_caller]
pub fn json_of(result: &Value) -> Value {
    serde_json::from_str(text_of(result)).unwrap_or_else(|_| panic!("no JSON in {result}"))
}

impl Mcp {
    /// In the revision 2025-11-25.
    #[track_caller]
    pub fn in_session(host: &Api, token: &str, path: &str) -> Self {
        Self::with_capabilities(host, token, path, json!({"elicitation": {}}))
    }

    #[track_caller]
    pub fn with_capabilities(host: &Api, token: &str, path: &str, capabilities: Value) -> Self {
        let mut client = Self::unopened(host, token, path);
        let client_info = json!({"name": "test", "version": "1"});
        let opening =
            json!({"protocolVersion": "2025-11-25", "capabilities": capabilities, "clientInfo": client_info});
        let mut opened = client.send(
            "POST",
            &json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": opening}).to_string(),
            &[],
        );
        assert!(opened.status == 200, "{:?}", opened.next());
        (client.about, client.session) = (opened.answer()["result"].take(), opened.session);
        client.tell(json!({"method": "notifications/initialized"}));
        client
    }

    #[track_caller]
    pub fn stateless(host: &Api, token: &str, path: &str) -> Self {
        let client = Self::unopened(host, token, path);
        Self { about: client.result("server/discover", json!({})), ..client }
    }

    pub fn of_both_kinds(host: &Api, token: &str, path: &str) -> [Self; 2] {
        [Self::in_session(host, token, path), Self::stateless(host, token, path)]
    }

    /// The same client, whose requests a load balancer sends to another host.
    pub fn through(&self, host: &Api) -> Self {
        Self { session: self.session.clone(), ..Self::unopened(host, &self.api.token, &self.path) }
    }

    pub fn unopened(host: &Api, token: &str, path: &str) -> Self {
        Self {
            api: Api::new(&host.url, token),
            path: path.into(),
            session: None,
            about: Value::Null,
            next_id: 1000.into(),
        }
    }

    pub fn send(&self, method: &str, body: &str, headers: &[(&str, &str)]) -> Messages {
        let bearer = self.api.bearer();
        let usual = [
            ("authorization", &*bearer),
            ("accept", "application/json, text/event-stream"),
            ("content-type", "application/json"),
        ];
        let session = self
            .session
            .iter()
            .flat_map(|id| [("mcp-session-id", id.as_str()), ("mcp-protocol-version", "2025-11-25")]);
        let headers: Vec<_> = usual.into_iter().chain(session).chain(headers.iter().copied()).collect();
        let (parts, body) =
            self.api.begin(method, &self.path, &headers, body.as_bytes()).unwrap().into_parts();
        let session = parts.headers.get("mcp-session-id").map(|id| id.to_str().unwrap().into());
        Messages {
            status: parts.status.as_u16(),
            session,
            body: Box::new(BufReader::new(body.into_reader())),
        }
    }

    /// A notification, or the answer to a server's request.
    #[track_caller]
    pub fn tell(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        assert_eq!(self.send("POST", &message.to_string(), &[]).status, 202);
    }

    pub fn begin(&self, id: u64, method: &str, mut params: Value) -> Messages {
        let name = params["name"].as_str().or(params["uri"].as_str()).unwrap_or_default().to_owned();
        let headers = [("mcp-protocol-version", STATELESS), ("mcp-method", method), ("mcp-name", &name)];
        if self.session.is_none() {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = STATELESS.into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({"elicitation": {}});
        }
        let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        self.send("POST", &request.to_string(), if self.session.is_none() { &headers } else { &[] })
    }

    /// With the progress token `p`.
    pub fn begin_call(&self, id: u64, name: &str, arguments: Value) -> Messages {
        self.begin(
            id,
            "tools/call",
            json!({"name": name, "arguments": arguments, "_meta": {"progressToken": "p"}}),
        )
    }

    /// The whole answer.
    #[track_caller]
    pub fn rpc(&self, method: &str, params: Value) -> Value {
        self.begin(self.next_id.fetch_add(1, Relaxed), method, params).answer()
    }

    #[track_caller]
    pub fn result(&self, method: &str, params: Value) -> Value {
        let answer = self.rpc(method, params);
        answer.get("result").unwrap_or_else(|| panic!("{method}: {answer}")).clone()
    }

    /// The result, which may be a tool's error.
    #[track_caller]
    pub fn call(&self, name: &str, arguments: Value) -> Value {
        self.result("tools/call", json!({"name": name, "arguments": arguments}))
    }

    #[track_caller]
    pub fn assert_lacks(&self, name: &str) {
        let answer = self.rpc("tools/call", json!({"name": name, "arguments": {}}));
        assert_eq!(answer["error"]["code"], -32602, "{answer}");
    }

    #[track_caller]
    pub fn tools(&self) -> Vec<String> {
        self.list("tools", "name")
    }

    /// One field of each item, over all pages.
    #[track_caller]
    pub fn list(&self, kind: &str, field: &str) -> Vec<String> {
        let (mut all, mut params) = (Vec::new(), json!({}));
        loop {
            let page = self.result(&format!("{kind}/list"), params);
            all.extend(
                page[kind].as_array().unwrap().iter().map(|item| item[field].as_str().unwrap().to_owned()),
            );
            let Some(cursor) = page.get("nextCursor") else { return all };
            params = json!({"cursor": cursor});
        }
    }

    /// The stream of changes to all lists, and to these resources.
    #[track_caller]
    pub fn listen(&self, resources: &[&str]) -> Messages {
        if self.session.is_some() {
            resources.iter().for_each(|uri| _ = self.result("resources/subscribe", json!({"uri": uri})));
            return self.send("GET", "", &[]);
        }
        let filter = json!({"toolsListChanged": true, "promptsListChanged": true, "resourcesListChanged": true, "resourceSubscriptions": resources});
        let mut stream = self.begin(1, "subscriptions/listen", json!({"notifications": filter}));
        assert_eq!(stream.next().unwrap()["method"], "notifications/subscriptions/acknowledged");
        stream
    }
}

impl Messages {
    /// `None` at the end of the response.
    pub fn next_text(&mut self) -> Option<String> {
        let lines = (&mut self.body).lines().map_while(Result::ok);
        lines
            .map(|line| line.trim_start_matches("data:").trim().to_owned())
            .find(|line| line.starts_with('{'))
    }

    #[track_caller]
    pub fn answer(&mut self) -> Value {
        self.find(|message| message.get("method").is_none())
            .unwrap_or_else(|| panic!("HTTP {} with no answer", self.status))
    }

    /// Returns the parameters of the next message with this method.
    #[track_caller]
    pub fn until(&mut self, method: &str) -> Value {
        self.find(|message| message["method"] == method).unwrap_or_else(|| panic!("no {method} came"))["params"].take()
    }
}

impl Iterator for Messages {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        self.next_text().map(|text| serde_json::from_str(&text).unwrap())
    }
}
