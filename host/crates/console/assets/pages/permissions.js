// What a mod may do, in words.

import { confirm } from "../lib/dialogs.js";
import { h } from "../lib/dom.js";
import { muted, notice } from "../lib/widgets.js";
import { BUILT_IN } from "./services/built-in.js";

/** @import {Child, Status} from "../types.js" */

/**
 * @param {Status} mod
 * @returns {Child}
 */
export function permissions({
  permissions: { network, read, write, services, publicRoutes, ungrantedTools },
  sandbox,
  notes,
}) {
  /** @type {(verb: string, items: string[]) => Child[]} */
  const each = (verb, items) => items.map((item) => [verb, h("code", {}, item)]);
  const allowed = [
    network === true && "Use the network",
    Array.isArray(network) && `Connect to TCP port ${network.join(", ")}`,
    ...each("Read ", read),
    ...each("Read and write ", write),
    ...services.map((name) => [
      BUILT_IN.get(name)?.allows ?? "Call the application's service",
      " ",
      h("code", {}, name),
    ]),
    publicRoutes && "Serve routes to anyone, with no token",
    ungrantedTools && "Offer tools to every agent, with no grant",
  ].filter(Boolean);
  return [
    allowed.length
      ? [
          muted("Besides its own data, settings and secrets, it may:"),
          h(
            "ul",
            { class: "list" },
            allowed.map((item) => h("li", {}, item)),
          ),
        ]
      : muted("It asks for nothing beyond its own data, settings and secrets: no network, and no other files."),
    sandbox.mode === "off" && notice("Its sandbox is off, so it can do all that the host's user can."),
    sandbox.unenforced.length > 0 &&
      notice(`This kernel cannot enforce all of that: ${sandbox.unenforced.join("; ")}.`),
    notes.map((note) => notice(note, "info")),
  ];
}

/**
 * @param {Error} refusal The host's `new_permissions`, which lists them.
 * @param {string} yes
 */
export function confirmNewPermissions(refusal, yes) {
  return confirm({ title: "Allow new permissions?", content: notice(refusal.message), yes });
}
