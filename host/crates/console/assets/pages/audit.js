// The audit trail. Its filters are in the URL, so that a view can be linked to.

import { ask } from "../lib/api.js";
import { button } from "../lib/dialogs.js";
import { fill, h, select } from "../lib/dom.js";
import { milliseconds } from "../lib/format.js";
import { live } from "../lib/live.js";
import { link, place } from "../lib/router.js";
import { badge, empty, heading, moment, muted, problem, table } from "../lib/widgets.js";

/** @import {Agent, AuditEntry, Child} from "../types.js" */

const PAGE = 100;
const ACTIONS = [
  "call",
  "point",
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
  const tools = [...new Set([...live.mods.values()].flatMap((mod) => mod.tools.map(({ name }) => name)))];
  const suggestions = {
    agent: agents.map(({ id }) => id),
    mod: [...live.mods.keys()],
    action: ACTIONS,
    subject: tools,
  };
  // Text, since the trail also holds agents and mods that are gone.
  const texts = Object.keys(suggestions).map((name) =>
    h("input", {
      type: "search",
      name,
      value: query.get(name),
      list: `known-${name}`,
      placeholder: name === "subject" ? "Any tool" : `Any ${name}`,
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
    ["Time", "Action", "By", "Mod", "Subject", "Outcome", ["Took", "number"], "Request"],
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
  return h("div", { class: "stack page" }, top, filters, h("div", { class: "records" }, grid), outcome, more);
}

/** @type {(entry: AuditEntry) => HTMLElement} */
function row({ time, actor, action, agent, mod, subject, outcome, durationMs, requestId }) {
  const about = [actor !== "agent" && agent, subject].filter(Boolean).join(": ");
  /** @type {(title: string, content: Child, classes?: string) => HTMLElement} */
  const cell = (title, content, classes) => h("td", { class: classes, "data-title": title }, content);
  return h(
    "tr",
    {},
    cell("Time", moment(time)),
    cell("Action", h("span", { class: "mono" }, action)),
    cell("By", actor === "agent" ? agent : actor),
    cell("Mod", mod && h("span", { class: "name" }, mod)),
    cell("Subject", about && h("span", { class: "name", title: about }, about)),
    cell("Outcome", badge(outcome.replaceAll("_", " "), outcome === "ok" ? "good" : "bad")),
    cell("Took", milliseconds(durationMs), "number muted"),
    cell("Request", requestId && h("span", { class: "name mono muted request", title: requestId }, requestId)),
  );
}
