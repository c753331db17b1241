// Mods' hooks around agents' tool calls.

import { ask, path } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { NOTHING, milliseconds, sentence } from "../../lib/format.js";
import { listing, unpaged } from "../../lib/listing.js";
import { badge } from "../../lib/widgets.js";
import { aside, modLink, pauseSwitch, section, vacant } from "./parts.js";

/** @import {Child, Hooks} from "../../types.js" */

/** @type {(signal: AbortSignal) => Promise<HTMLElement>} */
export async function hooksPage(signal) {
  /** @type {(hooks: Hooks) => Child} */
  const actions = ({ mod, paused }) =>
    pauseSwitch(paused, `the hooks of ${mod}`, (verb) =>
      ask("POST", path`mods/${mod}/hooks/${verb}`).then(list.reload),
    );
  const list = listing(signal, {
    label: "Hooks",
    read: unpaged("hooks", ({ hooks }) => hooks),
    key: (/** @type {Hooks} */ { mod }) => mod,
    columns: [
      ["Mod", ({ mod }) => modLink(mod)],
      ["State", ({ paused }) => (paused ? badge("Paused", "state caution") : badge("In force", "state good"))],
      ["Before a call", ({ before }) => [deadline(before), aside(before && ifFailing(before.onFailure))]],
      ["After", ({ after }) => deadline(after)],
      count("passed"),
      count("warned"),
      count("blocked"),
      count("failed"),
      ["Actions", actions, "actions"],
    ],
    ifEmpty: () => vacant("No enabled mod has a hook", "Enable a mod that has the service `hooks` to guard calls."),
  });
  await list.start();
  const about = "Asked about each agent's tool call, unless paused. The counts are since the host started.";
  return section("Tool hooks", about, list.node);
}

/** @type {(hook: Hooks["before"]) => Child} */
const deadline = (hook) => (hook ? h("span", { class: "whole" }, `Within ${milliseconds(hook.timeoutMs)}`) : NOTHING);

/** @type {(onFailure: string) => string} */
const ifFailing = (onFailure) => (onFailure === "block" ? "Blocks if it fails" : "Passes if it fails");

/** @type {(name: "passed" | "warned" | "blocked" | "failed") => [string, (hooks: Hooks) => Child, string]} */
const count = (name) => [sentence(name), (hooks) => hooks[name].toLocaleString(), "number"];
