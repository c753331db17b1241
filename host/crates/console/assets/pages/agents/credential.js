import { showOnce } from "../../lib/dialogs.js";
import { BASE } from "../../lib/session.js";
import { block, muted, prose } from "../../lib/widgets.js";

/**
 * Shows an agent's client entry, with the token that is never shown again.
 *
 * @param {{id: string, token: string}} credential
 * @returns {HTMLDialogElement}
 */
export function showCredential({ id, token }) {
  // The address that reaches the host from this browser is the likeliest to reach it from the client.
  const entry = { type: "http", url: new URL("mcp", BASE).href, headers: { Authorization: `Bearer ${token}` } };
  const text = block(JSON.stringify({ mcpServers: { modhost: entry } }, null, 2), "Client entry");
  return showOnce(
    `The client entry for ${id}`,
    text,
    "Copy the entry",
    muted("Claude Code and Cursor take it as it is. Its token is not shown again."),
    text,
    muted(
      prose(
        "A client that runs commands, such as Codex or Claude Desktop, runs `modhost mcp` with the token in `MODHOST_TOKEN`.",
      ),
    ),
  );
}
