use std::io::Read;

use ureq::{
    Agent,
    http::{HeaderMap, Request},
};

use super::{PATIENCE, Value, json, until_some};

/// A client of one host, as its operator.
#[derive(Clone)]
pub struct Api {
    pub url: String,
    pub token: String,
    agent: Agent,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Api {
    pub fn new(url: &str, token: &str) -> Self {
        assert!(url.starts_with("http://127.0.0.1:"), "{url}");
        let config = Agent::config_builder().http_status_as_error(false).proxy(None).max_redirects(0);
        let config = config
            .timeout_global(Some(PATIENCE * 2))
            .max_idle_connections(128)
            .max_idle_connections_per_host(128);
        Self { url: url.into(), token: token.into(), agent: config.build().into() }
    }

    /// With only the given headers. Returns once the response's have come.
    pub fn begin(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<ureq::http::Response<ureq::Body>, ureq::Error> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        match method {
            "POST" | "PUT" => self.agent.run(request.body(body)?),
            _ => self.agent.run(request.body(())?),
        }
    }

    /// With only the given headers.
    pub fn try_send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<Reply, ureq::Error> {
        let (parts, body) = self.begin(method, path, headers, body)?.into_parts();
        let mut reply = Reply { status: parts.status.as_u16(), headers: parts.headers, body: Vec::new() };
        body.into_reader().read_to_end(&mut reply.body)?;
        Ok(reply)
    }

    /// Returns once the headers have come, with the body still to read.
    pub fn open(&self, path: &str) -> ureq::http::Response<impl std::io::BufRead + use<>> {
        let request =
            self.agent.get(format!("{}/api/mods/{path}", self.url)).header("authorization", self.bearer());
        request.call().unwrap().map(|body| std::io::BufReader::new(body.into_reader()))
    }

    pub fn anonymously(&self, method: &str, path: &str, headers: &[(&str, &str)]) -> Reply {
        self.try_send(method, path, headers, b"").unwrap()
    }

    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Reply {
        self.try_send(method, path, &[&[("authorization", self.bearer().as_str())], headers].concat(), body)
            .unwrap()
    }

    pub fn bearer(&self) -> String {
        format!("Bearer {}", self.token)
    }

    /// A path below `/api/v1/`.
    pub fn v1(&self, method: &str, path: &str, body: Value) -> Reply {
        self.send(method, &format!("/api/v1/{path}"), &[], body.to_string().as_bytes())
    }

    /// A path below `/api/mods/`.
    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", &format!("/api/mods/{path}"), &[], b"")
    }

    pub fn post(&self, path: &str, body: Value) -> Reply {
        self.post_as(path, "application/json", body.to_string().as_bytes())
    }

    pub fn post_as(&self, path: &str, content_type: &str, body: &[u8]) -> Reply {
        self.send("POST", &format!("/api/mods/{path}"), &[("content-type", content_type)], body)
    }

    /// Has an unruly mod call the host, and returns the host's JSON-RPC reply.
    #[track_caller]
    pub fn ask(&self, id: &str, method: &str, params: Value) -> Value {
        self.post(&format!("{id}/host"), json!({"method": method, "params": params})).json()
    }

    /// The result of [`Api::ask`], which must have one.
    #[track_caller]
    pub fn served(&self, id: &str, method: &str, params: Value) -> Value {
        let mut reply = self.ask(id, method, params);
        assert!(reply["error"].is_null(), "{method}: {reply}");
        reply["result"].take()
    }

    /// The message with which the host refuses [`Api::ask`], under this code.
    #[track_caller]
    pub fn denied(&self, id: &str, method: &str, params: Value, code: &str) -> String {
        let reply = self.ask(id, method, params);
        assert_eq!(reply["error"]["data"]["code"], code, "{method}: {reply}");
        reply["error"]["message"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn label(&self, id: &str) -> Value {
        self.get(&format!("{id}/whoami")).json()["label"].take()
    }

    #[track_caller]
    pub fn status(&self, id: &str) -> Value {
        self.v1("GET", &format!("mods/{id}"), Value::Null).json()
    }

    #[track_caller]
    pub fn until_state(&self, id: &str, state: &str) -> Value {
        until_some(&format!("{id} is {state}"), || {
            Some(self.status(id)).filter(|status| status["state"] == state)
        })
    }

    #[track_caller]
    pub fn pids(&self, id: &str) -> Vec<u32> {
        serde_json::from_value(self.status(id)["pids"].take()).unwrap()
    }

    #[track_caller]
    pub fn crashes(&self, id: &str) -> Vec<Value> {
        serde_json::from_value(
            self.v1("GET", &format!("mods/{id}/crashes"), Value::Null).json()["crashes"].take(),
        )
        .unwrap()
    }

    /// The value of one series in `/metrics`, or 0.
    pub fn metric(&self, series: &str) -> f64 {
        let text = self.send("GET", "/metrics", &[], b"").text();
        text.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok()).unwrap_or(0.0)
    }
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    /// It must be a success.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert!(self.status < 300, "HTTP {}: {}", self.status, self.text());
        serde_json::from_slice(&self.body).unwrap()
    }

    #[track_caller]
    pub fn assert_error(&self, status: u16, code: &str) -> String {
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        assert_eq!((self.status, body["error"]["code"].as_str()), (status, Some(code)), "{}", self.text());
        self.text()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }
}
