//! An MCP server on standard input and output that costs next to nothing, so that the gateway is what is measured.

use std::{
    error::Error,
    io::{self, BufRead, BufReader, BufWriter, Write},
};

use serde::Deserialize;
use serde_json::{json, value::RawValue};

#[derive(Deserialize)]
struct Request<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<String>,
    #[serde(borrow, default)]
    params: Params<'a>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Params<'a> {
    protocol_version: Option<String>,
    #[serde(borrow)]
    arguments: Option<Arguments<'a>>,
}

#[derive(Deserialize)]
struct Arguments<'a> {
    #[serde(borrow)]
    text: &'a RawValue,
}

fn main() -> Result<(), Box<dyn Error>> {
    let (mut input, mut output) = (BufReader::new(io::stdin().lock()), BufWriter::new(io::stdout().lock()));
    let mut line = String::new();
    while input.read_line(&mut line)? > 0 {
        if let Request { id: Some(id), method: Some(method), params } = serde_json::from_str(&line)? {
            match result(&method, params) {
                Some(result) => writeln!(output, r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#)?,
                None => writeln!(output, r#"{{"jsonrpc":"2.0","id":{id},"error":{UNKNOWN}}}"#)?,
            }
        }
        if !input.buffer().contains(&b'\n') {
            output.flush()?;
        }
        line.clear();
    }
    Ok(())
}

const UNKNOWN: &str = r#"{"code":-32601,"message":"Method not found"}"#;

fn result(method: &str, params: Params) -> Option<String> {
    let result = match method {
        "tools/call" => {
            return Some(format!(r#"{{"content":[{{"type":"text","text":{}}}]}}"#, params.arguments?.text));
        }
        "initialize" => json!({
            "protocolVersion": params.protocol_version,
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "bench", "version": "1.0.0"},
        }),
        "tools/list" => json!({"tools": [{
            "name": "echo",
            "description": "Returns its text.",
            "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
        }]}),
        "ping" => json!({}),
        _ => return None,
    };
    Some(result.to_string())
}
