//! Variables without which a widely used MCP server would lose its data, or not start, when it is confined.

use std::{ffi::OsString, path::Path};

use modhost_common::release::Sandbox;

const MEMORY: &str = "@modelcontextprotocol/server-memory";
const PLAYWRIGHT: &str = "@playwright/mcp";

/// `words` is the server's command. Its entry may set these otherwise.
pub(super) fn defaults(
    words: &[String],
    sandbox: Sandbox,
    data: &Path,
    has_npm_in_cache: bool,
) -> Vec<(OsString, OsString)> {
    let runs = |package: &str| words.iter().any(|word| word.starts_with(package));
    let mut variables = Vec::new();
    // It keeps its data beside its own code, where it would go with the cache.
    let graph = data.join("memory.jsonl");
    if runs(MEMORY) && (has_npm_in_cache || graph.exists()) {
        variables.push(("MEMORY_FILE_PATH".into(), graph.into()));
    }
    // Chromium cannot set up a sandbox of its own inside this one, and does not start unless it is told to go without.
    if runs(PLAYWRIGHT) && sandbox != Sandbox::Off {
        variables.push(("PLAYWRIGHT_MCP_SANDBOX".into(), "false".into()));
    }
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_memory_server_keeps_its_graph_where_it_has_it() {
        let data = tempfile::tempdir().unwrap();
        let graph = data.path().join("memory.jsonl");
        let found = |has_npm_in_cache| {
            defaults(&["npx".into(), MEMORY.into()], Sandbox::Off, data.path(), has_npm_in_cache)
        };
        let moved = [("MEMORY_FILE_PATH".into(), graph.clone().into())];
        assert_eq!(found(true), moved);
        assert_eq!(found(false), []);
        std::fs::write(graph, "").unwrap();
        assert_eq!(found(false), moved);
    }
}
