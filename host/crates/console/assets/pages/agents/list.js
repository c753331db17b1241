// The agents, and the grid of what each is granted.

import { ask } from "../../lib/api.js";
import { button, closed } from "../../lib/dialogs.js";
import { field, h, redrawing } from "../../lib/dom.js";
import { formDialog } from "../../lib/form-dialog.js";
import { NOTHING, counted } from "../../lib/format.js";
import { issuer } from "../../lib/provider.js";
import { go, link } from "../../lib/router.js";
import { empty, heading, moment, muted, table } from "../../lib/widgets.js";
import { VERBATIM } from "../services/parts.js";
import { showCredential } from "./credential.js";
import { grantGrid } from "./grants.js";

/** @import {Agent} from "../../types.js" */

export const GROUP = "group:";

/** @type {(signal: AbortSignal) => Promise<HTMLElement>} */
export async function agentsPage(signal) {
  /** @returns {Promise<Agent[]>} */
  const read = () => ask("GET", "agents", { signal }).then(({ agents, groups = [] }) => [...agents, ...groups]);
  const [agents, provider] = await Promise.all([read(), issuer()]);
  const add = (label = "New agent") => button(label, askForName, { class: "primary" });
  const about = "Each has a token of its own, and sees only the tools that it is granted.";
  const top = heading("Agents", about, provider && button("Grant to a group", askForGroup), add());
  const why = muted(
    "An agent is an MCP client, such as Claude Code or Cursor. One entry in its configuration gives it every tool that you grant.",
  );
  const list = h("div");
  const drawList = redrawing(list, (/** @type {Agent[]} */ all) =>
    all.length
      ? table("Agents", ["Agent", "Granted", ["Created", "roomy"]], h("tbody", {}, all.map(row)))
      : empty("No agents yet", why, add("Create an agent")),
  );
  /** @param {Agent[]} all */
  const draw = (all) => (drawList(all), (grid.hidden = !all.length));
  const grid = grantGrid(agents, read, signal, draw);
  draw(agents);
  return h("div", { class: "stack page" }, top, list, grid);
}

/** @type {(agent: Agent) => HTMLElement} */
const row = ({ id, grants, createdAt }) =>
  h(
    "tr",
    {},
    h("th", { scope: "row" }, h("a", { class: "name", href: link("agents", id) }, id)),
    h("td", { class: "muted" }, grants.length ? counted(grants.length, "mod") : "Nothing"),
    h("td", { class: "roomy" }, id.startsWith(GROUP) ? NOTHING : moment(createdAt)),
  );

async function askForName() {
  const name = h("input", { required: true, placeholder: "claude", ...VERBATIM });
  let credential = { id: "", token: "" };
  const create = async () => (credential = await ask("POST", "agents", { json: { id: name.value.trim() } }));
  if (!(await formDialog("New agent", "Create", create, field("Name", name, "Lowercase letters, digits, - and _."))))
    return;
  await closed(showCredential(credential));
  go("agents", credential.id);
}

async function askForGroup() {
  const name = h("input", { required: true, ...VERBATIM });
  const fields = field("Group", name, "As the identity provider names it. Each member has the group's grants.");
  if (await formDialog("Grant to a group", "Open", async () => {}, fields)) go("agents", GROUP + name.value.trim());
}
