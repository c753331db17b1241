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
  permissions: { network, read, write, services, mods, publicRoutes, site, ungrantedTools },
  extends: points,
  dependsOn,
  sandbox,
  notes,
}) {
  /** @type {(verb: string, items: string[]) => Child[]} */
  const each = (verb, items) => items.map((item) => [verb, h("code", {}, item)]);
  const rules = Array.isArray(network) ? network : [];
  const ports = rules.filter((rule) => typeof rule === "number");
  const hosts = rules.filter((rule) => typeof rule === "string").filter((rule) => rule !== "*:*");
  const allowed = [
    (network === true || rules.includes("*:*")) && "Use the network",
    ...each("Connect to ", hosts),
    ports.length > 0 && `Connect to TCP port ${ports.join(", ")}`,
    ...each("Read ", read),
    ...each("Read and write ", write),
    ...services.map((name) => [
      BUILT_IN.get(name)?.allows ?? "Call the application's service",
      " ",
      h("code", {}, name),
    ]),
    ...each("Call the tools of the mod ", mods),
    ...each("See, answer and reject what the application runs through ", Object.keys(points)),
    publicRoutes && "Serve routes to anyone, with no token",
    site && "Serve pages with scripts and cookies on an origin of its own",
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
    Object.entries(dependsOn).map(([id, range]) => muted(`It depends on the mod ${id} ${range}.`)),
    sandbox.mode === "off" && notice("Its sandbox is off, so it can do all that the host's user can."),
    sandbox.unenforced.map((gap) => muted(`It can also ${gap}.`)),
    sandbox.denials.map((denial) => notice(`Denied: ${denial}`)),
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
