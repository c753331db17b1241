// A mod's permissions, limits and timeouts, each with its source.

import { ask, path } from "../../lib/api.js";
import { button, confirm, tell } from "../../lib/dialogs.js";
import { field, h } from "../../lib/dom.js";
import { formDialog } from "../../lib/form-dialog.js";
import { listing, unpaged } from "../../lib/listing.js";
import { refresh } from "../../lib/live.js";
import { takeQuery } from "../../lib/router.js";
import { badge, muted } from "../../lib/widgets.js";

/** @import {Child, PolicyValue, View} from "../../types.js" */

/** @typedef {(method: string, key: string, json?: unknown) => Promise<void>} Send */

/** @type {(id: string) => View} */
export const policyTab = (id) => async (signal) => {
  /** @type {Send} */
  const send = async (method, key, json) => {
    const { warnings } = await ask(method, path`mods/${id}/policy/${key}`, { json });
    // Not awaited, so that the form's dialog has closed before the warnings' opens.
    void Promise.allSettled([refresh(id), list.reload()]).then(() => tell(`Changed ${key}.`, warnings));
  };
  const list = listing(signal, {
    label: "Policy",
    read: unpaged(path`mods/${id}/policy`, (answer) => answer.policy),
    key: (/** @type {PolicyValue} */ each) => each.key,
    columns: [
      ["Key", ({ key }) => h("span", { class: "mono" }, key)],
      ["Value", valueOf, "half"],
      ["Source", ({ source }) => badge(source, source === "manifest" ? "" : "info")],
      ["Actions", (each) => actions(each, send), "actions"],
    ],
    ifEmpty: () => null,
  });
  await list.start();
  // A link from a denial brings the value that allows it.
  const { key, value } = Object.fromEntries(takeQuery());
  if (key) askForValue(key, value, send);
  const about = muted("A change takes effect at once, on every host. The host's modhost.toml wins over it.");
  return h("div", { class: "stack" }, about, list.node);
};

/** @type {(field: PolicyValue) => Child} */
const valueOf = ({ value, hidden }) => [
  h("p", { class: "mono" }, value === null ? "none" : JSON.stringify(value)),
  hidden !== undefined && muted(`It hides the policy's ${JSON.stringify(hidden)}.`),
];

/** @type {(field: PolicyValue, send: Send) => Child} */
function actions({ key, value, source, hidden }, send) {
  const change = () => askForValue(key, value === null ? "" : JSON.stringify(value), send);
  const reset = async () => {
    const content =
      source === "policy"
        ? "The manifest's value then holds, which may let the mod do more."
        : "The policy's value is deleted, and that of modhost.toml still holds.";
    if (await confirm({ title: `Reset ${key}?`, content, yes: "Reset" })) await send("DELETE", key);
  };
  const isStored = source === "policy" || hidden !== undefined;
  return [
    isStored && button("Reset", reset, { class: "small", ariaLabel: `Reset ${key}` }),
    source !== "modhost.toml" && button("Change", change, { class: "small", ariaLabel: `Change ${key}` }),
  ];
}

/** @type {(key: string, value: string, send: Send) => void} */
function askForValue(key, value, send) {
  const input = h("input", { class: "mono", required: true, value });
  const help = "As JSON, in the form that mod.json has. A bare word is taken as text.";
  void formDialog(`Change ${key}`, "Save", () => send("PUT", key, typed(input.value)), field("Value", input, help));
}

/**
 * What is not JSON goes as text, as on the command line. The host knows what the key takes, and says so.
 *
 * @type {(text: string) => unknown}
 */
function typed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text.trim();
  }
}
