// Adding an MCP server as a mod.

import { ask } from "../lib/api.js";
import { wordsOf } from "../lib/commands.js";
import { report } from "../lib/dialogs.js";
import { field, h } from "../lib/dom.js";
import { formDialog } from "../lib/form-dialog.js";
import { refresh } from "../lib/live.js";
import { go } from "../lib/router.js";
import { notice, prose } from "../lib/widgets.js";
import { VERBATIM } from "./services/parts.js";
import { enable } from "./verbs.js";

export async function askForServer() {
  const id = h("input", { required: true, placeholder: "time", ...VERBATIM });
  const target = h("input", { class: "mono", required: true, placeholder: "uvx mcp-server-time", ...VERBATIM });
  const values = h("textarea", { class: "mono", rows: 3, placeholder: "NAME=value", ...VERBATIM });
  const shared = h("input", { type: "checkbox" });
  /** @type {string[]} */
  let cautions = [];
  const connect = async () => {
    const [typed, pairs] = [target.value.trim(), pairsIn(values.value)];
    const server = /^https?:\/\//.test(typed)
      ? { url: typed, headers: pairs }
      : { command: wordsOf(typed), env: pairs };
    const { lacks, warnings } = await ask("POST", "servers", {
      json: { id: id.value.trim(), server, shared: shared.checked },
    });
    cautions = [
      ...warnings,
      ...lacks.map((/** @type {string} */ lack) => `it lacks ${lack}; its Policy tab can allow that`),
    ];
    await refresh();
  };
  const isConnected = await formDialog(
    "Connect an MCP server",
    "Connect",
    connect,
    field("Id", id),
    field("Command or URL", target, prose("A command for the host's machine, or an `https://` URL.")),
    field("Variables, or headers for a URL", values, "One on each line. What looks secret is stored encrypted."),
    field("All agents share one instance", shared),
  );
  if (!isConnected) return;
  const name = id.value.trim();
  go("mods", name);
  const preface = [h("p", {}, `${name} is connected.`), cautions.map((caution) => notice(caution))];
  await enable(name, preface).catch((error) => report("Enable failed", error));
}

/** @type {(text: string) => Record<string, string>} */
function pairsIn(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  const pairs = lines.map((line, index) => {
    const [, name, value] = /^\s*([^\s=:]+)\s*[=:](.*)$/.exec(line) ?? [];
    if (!name) throw new Error(`value ${index + 1} has no name; write it as NAME=value`);
    return [name, value.trim()];
  });
  return Object.fromEntries(pairs);
}
