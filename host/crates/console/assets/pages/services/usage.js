// What mods have spent on models, and what they may.

import { ask, path } from "../../lib/api.js";
import { field, h, select } from "../../lib/dom.js";
import { formDialog } from "../../lib/form-dialog.js";
import { listing, unpaged } from "../../lib/listing.js";
import { live } from "../../lib/live.js";
import { action, aside, destructive, modLink, section, vacant } from "./parts.js";

/** @import {Child, Spending} from "../../types.js" */

/** @typedef {{mod: string, used: number, budget: number | null}} Share */

/** @type {(signal: AbortSignal) => Promise<HTMLElement>} */
export async function budgetsSection(signal) {
  /** @type {(share: Share) => Child} */
  const actions = ({ mod, budget }) => {
    const route = path`mods/${mod}/budget`;
    const set = () => {
      const tokens = h("input", { type: "number", min: 0, required: true, value: budget });
      const save = () => ask("PUT", route, { json: { dailyTokens: Number(tokens.value) } }).then(list.reload);
      formDialog(`Budget of ${mod}`, "Save", save, field("Tokens a day", tokens, "Input and output together."));
    };
    const subject = `the budget of ${mod}`;
    return [
      action(budget === null ? "Set" : "Change", subject, set, { "data-place": "set" }),
      budget !== null &&
        destructive("Remove", subject, "It can then spend without limit.", () =>
          ask("DELETE", route).then(list.reload),
        ),
    ];
  };
  const list = listing(signal, {
    label: "Budgets",
    read: unpaged("models/usage", shares, () => ({ days: "1" })),
    key: (/** @type {Share} */ { mod }) => mod,
    columns: [
      ["Mod", ({ mod }) => modLink(mod)],
      ["Tokens today", ({ used }) => used.toLocaleString(), "number"],
      ["Budget", ({ budget }) => budget?.toLocaleString() ?? h("span", { class: "muted" }, "No limit"), "number"],
      ["Share used", gauge],
      ["Actions", actions, "actions"],
    ],
    ifEmpty: () => vacant("No mod may ask a model", "Install one that has the service `models` to give it a budget."),
  });
  await list.start();
  return section("Daily budgets", "A mod that has used its tokens is refused until the next day.", list.node);
}

/** @type {(answer: {usage: Spending[], budgets: Record<string, number>}) => Share[]} */
function shares({ usage, budgets }) {
  const limits = new Map(Object.entries(budgets));
  return [...live.mods.values()]
    .filter(({ id, permissions }) => limits.has(id) || permissions.services.includes("models"))
    .map(({ id }) => ({
      mod: id,
      used: usage.reduce((sum, each) => (each.mod === id ? sum + each.inputTokens + each.outputTokens : sum), 0),
      budget: limits.get(id) ?? null,
    }))
    .sort((a, b) => (a.mod < b.mod ? -1 : 1));
}

/** @type {(share: Share) => Child} */
function gauge({ used, budget }) {
  if (budget === null) return null;
  const percent = budget ? Math.floor((100 * used) / Number(budget)) : 100;
  const bar = h("span");
  bar.style.width = `${Math.min(percent, 100)}%`;
  const tone = percent >= 100 ? "bad" : percent >= 80 ? "caution" : "";
  return h("div", { class: "row" }, h("span", { class: `gauge ${tone}` }, bar), `${percent}%`);
}

/** @type {(signal: AbortSignal) => Promise<HTMLElement>} */
export async function usageSection(signal) {
  const days = select(
    ["7", "30", "90"].map((count) => [count, `Last ${count} days`]),
    { ariaLabel: "Period", onchange: () => list.reset() },
  );
  const list = listing(signal, {
    label: "Usage",
    read: unpaged(
      "models/usage",
      ({ usage }) => usage,
      () => ({ days: days.value }),
    ),
    key: (/** @type {Spending} */ { day, mod, connection, model }) => [day, mod, connection, model],
    columns: [
      ["Day", ({ day }) => h("time", {}, day)],
      ["Mod", ({ mod }) => modLink(mod)],
      ["Model", ({ model, connection }) => [model, aside(connection)]],
      ["Requests", ({ requests }) => requests.toLocaleString(), "number"],
      ["Tokens in", ({ inputTokens }) => inputTokens.toLocaleString(), "number"],
      ["Tokens out", ({ outputTokens }) => outputTokens.toLocaleString(), "number"],
    ],
    ifEmpty: () => vacant("Nothing was spent in these days", "Tokens are counted here once a mod asks a model."),
  });
  await list.start();
  return section("Usage", "By day, in the operator's time zone.", list.node, days);
}
