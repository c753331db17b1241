// One agent: its grants, its skills and its profile.

import { ask, isRefusal, path } from "../../lib/api.js";
import { button, confirm, toast } from "../../lib/dialogs.js";
import { h } from "../../lib/dom.js";
import { dateAndTime } from "../../lib/format.js";
import { go, link } from "../../lib/router.js";
import { empty, heading } from "../../lib/widgets.js";
import { showCredential } from "./credential.js";
import { grantGrid } from "./grants.js";
import { profileCard } from "./profile.js";
import { skillsCard } from "./skills.js";

/** @import {Agent, View} from "../../types.js" */

/** @type {(id: string) => View} */
export const agentPage = (id) => async (signal) => {
  /** @type {Agent | null} */
  const agent = await ask("GET", path`agents/${id}`, { signal }).catch((error) =>
    isRefusal(error, "agent_not_found") ? null : Promise.reject(error),
  );
  if (!agent) return empty(`No agent is named ${id}`, h("a", { href: link("agents") }, "Go to the agents"));
  const [skills, profile] = await Promise.all([skillsCard(id), profileCard(id, signal)]);
  const actions = [button("New token", () => rotate(id)), button("Remove", () => remove(id), { class: "danger" })];
  const about = [
    `Created ${dateAndTime(agent.createdAt)}. `,
    h("a", { href: `${link("audit")}?agent=${id}` }, "See what it has called"),
    ".",
  ];
  return h(
    "div",
    { class: "stack page" },
    h(
      "div",
      { class: "stack" },
      h("a", { class: "crumb", href: link("agents") }, "← Agents"),
      heading(id, about, actions),
    ),
    grantGrid([agent], signal),
    h("div", { class: "columns" }, skills, profile),
  );
};

/** @param {string} id */
async function rotate(id) {
  const content = "The old token ends at once, and the agent's connections with it.";
  if (!(await confirm({ title: `Give ${id} a new token?`, content, yes: "Replace the token", isDangerous: true })))
    return;
  showCredential(await ask("POST", path`agents/${id}/rotate`));
}

/** @param {string} id */
async function remove(id) {
  const content =
    "Its token ends, its grants and profile are deleted, and jobs with prompts for it are paused. " +
    `Its skills folder and its conversations are kept, under the name ${id}.removed-….`;
  if (!(await confirm({ title: `Remove ${id}?`, content, yes: "Remove", isDangerous: true }))) return;
  await ask("DELETE", path`agents/${id}`);
  go("agents");
  toast(`Removed ${id}.`);
}
