// What waits for a person: calls under a grant that asks, and tools that are new or have changed.

import { ask, path } from "../lib/api.js";
import { button, toast } from "../lib/dialogs.js";
import { h } from "../lib/dom.js";
import { listing, unpaged } from "../lib/listing.js";
import { badge, block, heading, moment } from "../lib/widgets.js";
import { aside, modLink, section, sections, vacant } from "./services/parts.js";

/** @import {Approval, Child, ToolChange} from "../types.js" */

/** @type {(signal: AbortSignal) => Promise<HTMLElement>} */
export async function approvalsPage(signal) {
  const [calls, changes] = [waitingCalls(signal), toolChanges(signal)];
  await Promise.all([calls.start(), changes.start()]);
  return h(
    "div",
    { class: "stack page" },
    heading("Approvals", "What waits for a person, on every host."),
    sections(
      section("Calls", "An allowed call is made once, with exactly these arguments.", calls.node),
      section("Changed tools", "A pinned grant withholds a new or changed tool until it is accepted.", changes.node),
    ),
  );
}

/** @type {(signal: AbortSignal) => ReturnType<typeof listing>} */
function waitingCalls(signal) {
  /** @type {(call: Approval, verb: string, done: string) => () => Promise<void>} */
  const decide =
    ({ id, agent, tool }, verb, done) =>
    async () => {
      await ask("POST", path`approvals/${id}/${verb}`).finally(list.reload);
      toast(`${done} the call of ${agent} to ${tool}.`);
    };
  /** @type {(call: Approval) => Child} */
  const actions = (call) =>
    h(
      "div",
      { class: "row" },
      button("Allow", decide(call, "allow", "Allowed"), { class: "primary small" }),
      button("Deny", decide(call, "deny", "Denied"), { class: "danger small" }),
    );
  const list = listing(signal, {
    label: "Waiting calls",
    read: unpaged("approvals", (calls) => calls),
    key: (/** @type {Approval} */ { id }) => id,
    columns: [
      ["Agent", ({ agent }) => agent],
      ["Tool", ({ mod, tool }) => [h("span", { class: "mono" }, visible(tool)), aside(modLink(mod))]],
      ["Arguments", ({ id, argumentsText }) => block(visible(argumentsText), `Arguments of the call ${id}`)],
      ["Expires", ({ expiresAt }) => moment(expiresAt)],
      ["Actions", actions, "actions"],
    ],
    ifEmpty: () => vacant("No call waits", "A call waits here if its agent's grant asks for a person."),
  });
  return list;
}

/** @type {(signal: AbortSignal) => ReturnType<typeof listing>} */
function toolChanges(signal) {
  // By digest, so that a definition which has changed again since it was drawn is not accepted unseen.
  /** @type {(change: ToolChange) => Promise<unknown>} */
  const accept = ({ mod, digest }) =>
    ask("POST", path`mods/${mod}/accept-tools`, { json: { only: [digest] } }).finally(list.reload);
  /** @type {(change: ToolChange) => Child} */
  const name = ({ mod, tool, agent }) => [
    h("span", { class: "mono" }, visible(tool)),
    aside([modLink(mod), agent && `, in the instance of ${agent}`]),
  ];
  const list = listing(signal, {
    label: "Changed tools",
    read: unpaged("tool-changes", ({ changes }) => changes),
    key: (/** @type {ToolChange} */ { mod, digest }) => [mod, digest],
    columns: [
      ["Tool", name],
      ["Change", ({ isNew }) => badge(isNew ? "New" : "Changed", "caution")],
      ["Difference", ({ tool, difference }) => block(visible(difference), `How ${tool} differs`)],
      ["Actions", (change) => button("Accept", () => accept(change), { class: "small" }), "actions"],
    ],
    ifEmpty: () => vacant("No tool has changed", "Every mod offers the tools that were last accepted."),
  });
  return list;
}

/**
 * Shows as escapes the characters that hide or reorder text, since a person decides by what they read here.
 *
 * @type {(text: string) => string}
 */
const visible = (text) =>
  text.replace(/(?!\n)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (hidden) => `\\u{${hidden.codePointAt(0)?.toString(16)}}`);
