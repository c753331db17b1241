// The agents, and the grid of what each is granted.

import { ask } from "../../lib/api.js";
import { button, buttons, closed, closer, openDialog } from "../../lib/dialogs.js";
import { field, fill, h } from "../../lib/dom.js";
import { counted } from "../../lib/format.js";
import { go, link } from "../../lib/router.js";
import { empty, form, heading, moment, muted, table } from "../../lib/widgets.js";
import { showCredential } from "./credential.js";
import { grantGrid } from "./grants.js";

/** @import {Agent} from "../../types.js" */

/** @type {(signal: AbortSignal) => Promise<HTMLElement>} */
export async function agentsPage(signal) {
  /** @type {{agents: Agent[]}} */
  const { agents } = await ask("GET", "agents", { signal });
  const add = (label = "New agent") => button(label, askForName, { class: "primary" });
  const top = heading("Agents", "Each has a token of its own, and sees only the tools that it is granted.", add());
  if (!agents.length) {
    const why = muted(
      "An agent is an MCP client, such as Claude Code or Cursor. One entry in its configuration gives it every tool that you grant.",
    );
    return h("div", { class: "stack page" }, top, empty("No agents yet", why, add("Create an agent")));
  }
  const body = h("tbody");
  const drawRows = () => fill(body, agents.map(row));
  drawRows();
  return h(
    "div",
    { class: "stack page" },
    top,
    table("Agents", ["Agent", "Granted", ["Created", "roomy"]], body),
    grantGrid(agents, signal, drawRows),
  );
}

/** @type {(agent: Agent) => HTMLElement} */
const row = ({ id, grants, createdAt }) =>
  h(
    "tr",
    {},
    h("th", { scope: "row" }, h("a", { class: "name", href: link("agents", id) }, id)),
    h("td", { class: "muted" }, grants.length ? counted(grants.length, "mod") : "Nothing"),
    h("td", { class: "roomy" }, moment(createdAt)),
  );

function askForName() {
  const name = h("input", { required: true, placeholder: "claude", autocapitalize: "off", spellcheck: false });
  const create = async () => {
    const credential = await ask("POST", "agents", { json: { id: name.value.trim() } });
    dialog.close();
    await closed(showCredential(credential));
    go("agents", credential.id);
  };
  const choices = buttons(closer("Cancel"), h("button", { class: "primary" }, "Create"));
  const dialog = openDialog(
    "New agent",
    form(create, field("Name", name, "Lowercase letters, digits, - and _."), choices),
  );
}
