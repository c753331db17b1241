// The terms of an agent's grants: approval, pinned tools and rate limits.

import { ask, path } from "../../lib/api.js";
import { tell } from "../../lib/dialogs.js";
import { field, h, select } from "../../lib/dom.js";
import { formDialog } from "../../lib/form-dialog.js";
import { NOTHING } from "../../lib/format.js";
import { listing, unpaged } from "../../lib/listing.js";
import { live } from "../../lib/live.js";
import { action, modLink, section } from "../services/parts.js";

/** @import {Agent, Child, Grant} from "../../types.js" */

/** @typedef {Partial<Grant> & {rate?: number}} Terms With no mod, those of all mods together. */

/** @type {(agent: Agent) => Terms[]} */
const termsOf = ({ grants, callsPerMinute, modCallsPerMinute = {} }) => [
  ...grants.map((grant) => ({ ...grant, rate: modCallsPerMinute[grant.mod] })),
  { rate: callsPerMinute },
];

/** @type {(agent: string, signal: AbortSignal) => ReturnType<typeof listing>} */
export function termsSection(agent, signal) {
  /** @type {(terms: Terms) => Child} */
  const change = (terms) =>
    action("Change", `the terms of ${terms.mod ?? "all mods"}`, () => askForTerms(agent, terms).then(list.reload));
  const list = listing(signal, {
    label: "Terms",
    read: unpaged(path`agents/${agent}`, termsOf),
    key: (/** @type {Terms} */ { mod }) => mod ?? null,
    columns: [
      ["Mod", ({ mod }) => (mod ? modLink(mod) : "All mods together")],
      [
        "Waits for a person",
        ({ ask, askedTools }) => (ask ? "Every call" : (askedTools?.join(", ") ?? NOTHING)),
        "long",
      ],
      ["Changed tools", ({ mod, pinned }) => (!mod ? NOTHING : pinned ? "Withheld until accepted" : "Offered at once")],
      ["Calls a minute", ({ rate }) => rate?.toLocaleString() ?? "No limit"],
      ["Actions", change, "actions"],
    ],
    ifEmpty: () => null,
  });
  return {
    ...list,
    node: section("Terms", "Calls that wait, and tools that are withheld, are under Approvals.", list.node),
  };
}

/** @type {(agent: string, terms: Terms) => Promise<void>} */
async function askForTerms(agent, { mod, rate }) {
  // A grant adds to what is there, so one from an old drawing would give back what has been revoked.
  /** @returns {Promise<Grant | undefined>} */
  const readGrant = async () =>
    /** @type {Agent} */ (await ask("GET", path`agents/${agent}`)).grants.find((each) => each.mod === mod);
  const grant = await readGrant();
  const limit = h("input", { type: "number", min: 1, step: 1, value: rate });
  const pinned = h("input", { type: "checkbox", checked: grant?.pinned });
  const names = grant?.tools ?? live.mods.get(mod ?? "")?.tools.map(({ name }) => name) ?? [];
  const boxes = [...new Set([...names, ...(grant?.askedTools ?? [])])].map((name) =>
    h("input", { type: "checkbox", name, checked: grant?.askedTools?.includes(name) }),
  );
  const choices = h(
    "div",
    { class: "stack", hidden: grant?.ask },
    boxes.map((box) => field(box.name, box)),
  );
  const waiting = select(
    [
      ["some", "Only those to the tools that are ticked"],
      ["all", "Every call"],
    ],
    { value: grant?.ask ? "all" : "some", onchange: () => (choices.hidden = waiting.value === "all") },
  );
  /** @type {string[]} */
  const warnings = [];
  const save = async () => {
    const now = await readGrant();
    if (JSON.stringify(now) !== JSON.stringify(grant))
      throw new Error("the grant has changed elsewhere; open this again");
    const ticked = boxes.filter((box) => box.checked).map(({ name }) => name);
    for (const step of now ? stepsTo(now, waiting.value === "all" ? null : ticked, pinned.checked) : [])
      warnings.push(...(await ask("POST", path`agents/${agent}/grant`, { json: { mod, ...step } })).warnings);
    const callsPerMinute = limit.value ? limit.valueAsNumber : undefined;
    if (callsPerMinute !== rate) await ask("PUT", path`agents/${agent}/rate-limit`, { json: { mod, callsPerMinute } });
  };
  const isSaved = await formDialog(
    `The terms of ${mod ?? "all mods"} for ${agent}`,
    "Save",
    save,
    field("Calls a minute", limit, "On each host. Leave it empty for no limit."),
    grant && [field("Withhold new and changed tools", pinned), field("Calls that wait for a person", waiting), choices],
  );
  if (isSaved) tell("Saved the terms.", [...new Set(warnings)]);
}

/**
 * The requests that lead to these terms, none of which grants a further tool.
 *
 * @type {(grant: Grant, asked: string[] | null, pinned: boolean) => object[]} `null` is every call.
 */
function stepsTo({ tools, ask: asksAll, askedTools = [], pinned: isPinned = false }, asked, pinned) {
  const lifted = asksAll ? tools : askedTools.filter((name) => !asked?.includes(name));
  return [
    pinned !== isPinned && { tools, pinned },
    asked && (asksAll || lifted?.length) && { tools: lifted, ask: false },
    (asked ? asked.length : !asksAll) && { tools: asked ?? tools, ask: true },
  ].flatMap((step) => step || []);
}
