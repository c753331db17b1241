// Agents' conversations, as the application has recorded them.

import { ask, path } from "../../lib/api.js";
import { toast } from "../../lib/dialogs.js";
import { h } from "../../lib/dom.js";
import { listing, paged } from "../../lib/listing.js";
import { go, link, place } from "../../lib/router.js";
import { moment } from "../../lib/widgets.js";
import { aside, destructive, section, vacant } from "./parts.js";

/** @import {Agent, Child, Conversation, Message, View} from "../../types.js" */

const LIST = ["services", "conversations"];

/** @type {(signal: AbortSignal) => Promise<HTMLElement>} */
export async function conversationsPage(signal) {
  const filter = () => {
    const query = agent.value.trim() && `?${new URLSearchParams({ agent: agent.value.trim() })}`;
    history.replaceState(null, "", link(...LIST) + query);
    return list.reset();
  };
  // Text, since the application may record agents that the host does not have.
  const agent = h("input", {
    type: "search",
    list: "known-agents",
    placeholder: "Any agent",
    ariaLabel: "Agent",
    value: place().query.get("agent"),
    oninput: filter,
  });
  /** @type {ReturnType<typeof listing>} */
  const list = listing(signal, {
    label: "Conversations",
    read: paged("conversations", () => ({ agent: agent.value.trim() })),
    key: (/** @type {Conversation} */ { agentId, sessionId }) => [agentId, sessionId],
    columns: [
      ["Conversation", name],
      ["Agent", ({ agentId }) => h("span", { class: "name" }, agentId)],
      ["Messages", ({ messageCount }) => messageCount.toLocaleString(), "number"],
      ["Last message", ({ updatedAt }) => moment(updatedAt)],
      ["Actions", ({ agentId, sessionId }) => deleter(agentId, sessionId, list.reload), "actions"],
    ],
    ifEmpty: () =>
      agent.value.trim()
        ? vacant("That agent has no conversation", "Type an agent's whole id, or clear the filter.")
        : vacant("No conversations yet", "Your application adds them: `POST /api/v1/conversations/<agent>/<session>`"),
  });
  /** @type {[{agents: Agent[]}, void]} */
  const [{ agents }] = await Promise.all([ask("GET", "agents", { signal }), list.start()]);
  const known = h(
    "datalist",
    { id: "known-agents" },
    agents.map(({ id }) => h("option", { value: id })),
  );
  const about = "The latest to begin first. A mod that has this service reads them all.";
  return section("Recorded conversations", about, list.node, agent, known);
}

/** @type {(agent: string, session: string) => View} */
export const conversationPage = (agent, session) => async (signal) => {
  const list = listing(signal, {
    label: "Messages",
    read: paged(path`conversations/${agent}/${session}`),
    key: (/** @type {Message} */ { id }) => id,
    columns: [
      ["From", ({ role, time }) => [h("strong", { class: "name" }, role), moment(time)]],
      ["Message", ({ content }) => h("p", { class: "said", dir: "auto" }, content), "long message"],
    ],
    ifEmpty: () => vacant("It has no messages", "They appear here as your application adds them."),
  });
  await list.start();
  const remove = deleter(agent, session, () => go(...LIST));
  return h(
    "div",
    { class: "stack transcript" },
    h("a", { class: "crumb", href: link(...LIST) }, "← Conversations"),
    section(h("bdi", {}, session), `A conversation of ${agent}, newest first.`, list.node, remove),
  );
};

/** @type {(conversation: Conversation) => Child} */
const name = ({ agentId, sessionId, title }) => [
  h("a", { class: "name", href: link(...LIST, agentId, sessionId), title }, title || sessionId),
  aside(title && sessionId),
];

/** @type {(agent: string, session: string, onDeleted: () => unknown) => HTMLElement} */
const deleter = (agent, session, onDeleted) =>
  destructive("Delete", `${session} of ${agent}`, "All its messages are deleted for good.", async () => {
    await ask("DELETE", path`conversations/${agent}/${session}`);
    await onDeleted();
    toast("Deleted the conversation.");
  });
