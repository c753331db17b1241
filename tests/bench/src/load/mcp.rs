//! An MCP client over Streamable HTTP, with a session to each connection.

use serde::Deserialize;
use serde_json::json;

use crate::{Result, http::Connection};

/// The latest that all three gateways speak.
const REVISION: &str = "2025-11-25";
const HEADERS: &str = "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n";

pub struct Session {
    connection: Connection,
    headers: String,
    params: String,
    text: String,
    last_id: u64,
}

#[derive(Deserialize)]
struct Reply<'a> {
    id: u64,
    #[serde(borrow)]
    result: Outcome<'a>,
}

#[derive(Deserialize)]
struct Outcome<'a> {
    #[serde(borrow)]
    content: [Content<'a>; 1],
    #[serde(default, rename = "isError")]
    is_error: bool,
}

#[derive(Deserialize)]
struct Content<'a> {
    text: &'a str,
}

impl Session {
    pub async fn open(mut connection: Connection, tool: &str) -> Result<Self> {
        let opening = json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {
            "protocolVersion": REVISION, "capabilities": {}, "clientInfo": {"name": "bench", "version": "1.0.0"},
        }});
        let request = connection.request("POST", HEADERS, opening.to_string().as_bytes());
        let answer = connection.exchange(&request).await?;
        let (200, Some(session)) = (answer.status, &answer.session) else { return Err(answer.unexpected()) };
        let headers = format!("{HEADERS}Mcp-Session-Id: {session}\r\nMcp-Protocol-Version: {REVISION}\r\n");
        let text = crate::text();
        let params = json!({"name": tool, "arguments": {"text": text}}).to_string();
        let mut session = Self { connection, headers, params, text, last_id: 0 };
        session.tell("POST", br#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#).await?;
        Ok(session)
    }

    pub async fn call(&mut self) -> Result<()> {
        self.last_id += 1;
        let (id, params) = (self.last_id, &self.params);
        let call = format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{params}}}"#);
        let request = self.connection.request("POST", &self.headers, call.as_bytes());
        let answer = self.connection.exchange(&request).await?;
        // The reply is the whole body, or the data of one of its events.
        let lines = answer.body.split(|&byte| byte == b'\n');
        let mut messages = lines.map(|line| line.strip_prefix(b"data:").unwrap_or(line).trim_ascii());
        let is_right = |Reply { id: echoed, result }: Reply| {
            echoed == id && !result.is_error && result.content[0].text == self.text
        };
        let is_reply =
            |text: &[u8]| text.starts_with(b"{") && serde_json::from_slice(text).is_ok_and(is_right);
        if answer.status == 200 && messages.any(is_reply) { Ok(()) } else { Err(answer.unexpected()) }
    }

    /// Or each round's sessions would burden the next.
    pub async fn close(mut self) -> Result<()> {
        self.tell("DELETE", b"").await
    }

    async fn tell(&mut self, method: &str, body: &[u8]) -> Result<()> {
        let request = self.connection.request(method, &self.headers, body);
        let answer = self.connection.exchange(&request).await?;
        if (200..300).contains(&answer.status) { Ok(()) } else { Err(answer.unexpected()) }
    }
}
