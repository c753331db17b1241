// The audit trail. Its filters are in the URL, so that a view can be linked to.

import { ask } from "../lib/api.js";
import { button } from "../lib/dialogs.js";
import { fill, h, select } from "../lib/dom.js";
import { NOTHING, milliseconds } from "../lib/format.js";
import { live } from "../lib/live.js";
import { link, place } from "../lib/router.js";
import { badge, empty, heading, moment, muted, problem, table } from "../lib/widgets.js";

/** @import {Agent, AuditEntry} from "../types.js" */

const PAGE = 100;
const ACTIONS = [
  "call",
  "install",
  "enable",
  "disable",
  "restart",
  "rollback",
  "uninstall",
  "grant",
  "revoke",
  "settings.set",
  "secrets.set",
];
/** @type {[string, string][]} */
const HOURS = [
  ["", "Any time"],
  ["1", "Last hour"],
  ["24", "Last day"],
  ["168", "Last week"],
];

/** @type {(signal: AbortSignal) => Promise<HTMLElement>} */
export async function auditPage(signal) {
  /** @type {{agents: Agent[]}} */
  const { agents } = await ask("GET", "agents", { signal });
  const { query } = place();
  const suggestions = { agent: agents.map(({ id }) => id), mod: [...live.mods.keys()], action: ACTIONS };
  // Text, since the trail also holds agents and mods that are gone.
  const texts = Object.keys(suggestions).map((name) =>
    h("input", {
      type: "search",
      name,
      value: query.get(name),
      list: `known-${name}`,
      placeholder: `Any ${name}`,
      ariaLabel: name,
      size: 14,
    }),
  );
  const lists = Object.entries(suggestions).map(([name, known]) =>
    h(
      "datalist",
      { id: `known-${name}` },
      known.map((value) => h("option", { value })),
    ),
  );
  const hours = select(HOURS, { name: "hours", ariaLabel: "Time", value: query.get("hours") ?? "" });
  const failed = h("input", { type: "checkbox", name: "failed", value: "true", checked: query.has("failed") });
  const filters = h(
    "form",
    { class: "row filters" },
    texts,
    lists,
    hours,
    h("label", { class: "check" }, failed, "Only failures"),
  );
  const [body, outcome] = [h("tbody", { class: "trail" }), h("div", { class: "outcome" })];
  const grid = table(
    "Audit trail",
    ["Time", "Action", ["By", "roomy"], "Mod", ["Subject", "roomy"], "Outcome", ["Took", "number wide"]],
    body,
  );
  /** @type {string | undefined} */
  let oldest;
  let latest = 0;

  /** @param {string} [before] */
  const load = async (before) => {
    const given = [...new FormData(filters)]
      .map(([name, value]) => [name, String(value).trim()])
      .filter(([, value]) => value);
    const [{ hours, ...exact }, turn] = [Object.fromEntries(given), ++latest];
    const since = hours && new Date(Date.now() - hours * 3_600_000).toISOString();
    /** @type {{entries: AuditEntry[]}} */
    const { entries } = await ask("GET", "audit", { query: { ...exact, since, before, limit: PAGE }, signal });
    if (turn !== latest) return;
    history.replaceState(null, "", [link("audit"), new URLSearchParams(given)].join("?").replace(/\?$/, ""));
    if (!before) fill(body);
    body.append(...entries.map(row));
    [oldest, more.hidden, grid.hidden] = [entries.at(-1)?.time, entries.length < PAGE, !body.firstChild];
    fill(
      outcome,
      grid.hidden &&
        empty(
          "Nothing is on record",
          muted(given.length ? "No entry matches these filters." : "Tool calls and changes appear here."),
        ),
    );
  };
  const more = button("Show older entries", () => load(oldest));
  const reload = () => load().catch((error) => signal.aborted || fill(outcome, problem(error)));
  filters.oninput = reload;
  filters.onsubmit = (event) => (event.preventDefault(), reload());
  await load();
  const top = heading(
    "Audit",
    "Every tool call and every change. Arguments, results and secrets are never kept.",
    button("Refresh", reload),
  );
  return h("div", { class: "stack page" }, top, filters, grid, outcome, more);
}

/** @type {(entry: AuditEntry) => HTMLElement} */
function row({ time, actor, action, agent, mod, subject, outcome, durationMs }) {
  const about = [actor !== "agent" && agent, subject].filter(Boolean).join(": ");
  return h(
    "tr",
    {},
    h("td", {}, moment(time)),
    h("td", { class: "mono" }, action),
    h("td", { class: "roomy" }, actor === "agent" ? agent : actor),
    h("td", {}, h("span", { class: "name" }, mod ?? NOTHING)),
    h("td", { class: "roomy" }, h("span", { class: "name", title: about }, about || NOTHING)),
    h("td", {}, badge(outcome.replaceAll("_", " "), outcome === "ok" ? "good" : "bad")),
    h("td", { class: "number muted wide" }, milliseconds(durationMs)),
  );
}
