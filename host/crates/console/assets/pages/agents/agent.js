// One agent: its grants with their terms, its skills and its profile.

import { ask, isRefusal, path } from "../../lib/api.js";
import { button, confirm, toast } from "../../lib/dialogs.js";
import { h } from "../../lib/dom.js";
import { dateAndTime } from "../../lib/format.js";
import { go, link } from "../../lib/router.js";
import { empty, heading } from "../../lib/widgets.js";
import { showCredential } from "./credential.js";
import { grantGrid } from "./grants.js";
import { GROUP } from "./list.js";
import { profileCard } from "./profile.js";
import { skillsCard } from "./skills.js";
import { termsSection } from "./terms.js";

/** @import {Agent, View} from "../../types.js" */

/** @type {(id: string) => View} */
export const agentPage = (id) => async (signal) => {
  /** @returns {Promise<Agent[]>} */
  const read = () =>
    ask("GET", path`agents/${id}`, { signal }).then(
      (agent) => [agent],
      (error) => (isRefusal(error, "agent_not_found") ? [] : Promise.reject(error)),
    );
  const missing = empty(`No agent is named ${id}`, h("a", { href: link("agents") }, "Go to the agents"));
  const [agent] = await read();
  if (!agent) return missing;
  const isGroup = id.startsWith(GROUP);
  const terms = termsSection(id, signal);
  const [, ...cards] = await Promise.all([
    terms.start(),
    ...(isGroup ? [] : [skillsCard(id, signal), profileCard(id, signal)]),
  ]);
  const actions = [
    !agent.groups && button("New token", () => rotate(id)),
    button("Remove", () => remove(id), { class: "danger" }),
  ];
  const about = [
    `Created ${dateAndTime(agent.createdAt)}. `,
    agent.groups &&
      `Signs in through the identity provider, and also has the grants of ${agent.groups.join(", ") || "no group"}. `,
    h("a", { href: `${link("audit")}?${new URLSearchParams({ agent: id })}` }, "See what it has called"),
    ".",
  ];
  const top = isGroup ? heading(id, "Each member has these grants, and these limits.") : heading(id, about, actions);
  /** @type {(agents: Agent[]) => unknown} */
  const follow = ([latest]) => (latest ? terms.reload() : page.replaceWith(missing));
  const page = h(
    "div",
    { class: "stack page" },
    h("div", { class: "stack" }, h("a", { class: "crumb", href: link("agents") }, "← Agents"), top),
    grantGrid([agent], read, signal, follow),
    terms.node,
    h("div", { class: "columns" }, cards),
  );
  return page;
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
