//! MCP Apps: tools whose results a client shows in a page, which the server offers as a `ui://` resource.

use modhost_common::json::Fields;
use serde_json::{Value, json};

pub const EXTENSION: &str = "io.modelcontextprotocol/ui";
/// The places where a tool names its page: in MCP Apps, in its earlier form, and in OpenAI's Apps SDK.
pub const PAGE_LINKS: [&[&str]; 3] =
    [&["_meta", "ui", "resourceUri"], &["_meta", "ui/resourceUri"], &["_meta", "openai/outputTemplate"]];

/// The `extensions` of one who takes part in MCP Apps.
pub fn extensions() -> Value {
    json!({EXTENSION: {"mimeTypes": ["text/html;profile=mcp-app"]}})
}

pub fn is_shown_by(capabilities: &Value) -> bool {
    capabilities["extensions"][EXTENSION].is_object()
}

pub fn page_of(tool: &Fields) -> Option<String> {
    let meta: Value = tool.get("_meta")?;
    let link = |path: &&[&str]| Some(path[1..].iter().fold(&meta, |inner, key| &inner[key]).as_str()?.into());
    PAGE_LINKS.iter().find_map(link)
}

/// Whether only a page is meant to call the tool, and no model.
pub fn is_for_pages_only(tool: &Fields) -> bool {
    let visibility = tool.object("_meta").object("ui").get::<Vec<String>>("visibility");
    visibility.is_some_and(|callers| callers.iter().all(|caller| caller != "model"))
}

pub fn is_part_of_app(tool: &Fields) -> bool {
    page_of(tool).is_some() || is_for_pages_only(tool)
}
