// The table of runs.

import { badge, element, help } from "./dom.js";
import { listing } from "./listing.js";
import { counted, moment, utcOffsetMinutes } from "./words.js";

/** @import {Api, Run} from "./types.js" */

const COUNTS = /** @type {const} */ ([
  ["Calls", "calls"],
  ["Failures", "failures"],
  ["Warned", "warned"],
  ["Blocked", "blocked"],
]);

/** @type {(title: string, content: Node | string, className?: string) => HTMLElement} */
function cell(title, content, className = "") {
  const made = element("td", { className }, content);
  // A phone shows it in place of the table's head.
  made.dataset.title = title;
  return made;
}

/** @param {Run} run */
const row = (run) =>
  element(
    "tr",
    { tabIndex: -1 },
    element(
      "td",
      { className: "task" },
      element("p", { className: "title" }, run.task || run.run),
      help(moment(run.updated)),
      run.lastBlocked !== null && help("Blocked: ", element("code", {}, run.lastBlocked)),
    ),
    cell("Agent", run.agent ?? "–", "agent"),
    ...COUNTS.map(([title, name]) => cell(title, run[name].toLocaleString(), "number")),
    cell("Outcome", run.verified ? badge("Verified", "info") : badge("Not verified"), "outcome"),
  );

/** @param {Api} api */
export function runTable(api) {
  /** @type {(title: string, className?: string) => HTMLElement} */
  const heading = (title, className = "") => element("th", { scope: "col", className }, title);
  const numbers = COUNTS.map(([title]) => heading(title, "number"));
  const head = element("tr", {}, heading("Task"), heading("Agent"), ...numbers, heading("Outcome"));
  const body = element("tbody", {});
  const table = element("table", {}, element("thead", {}, head), body);
  const { nodes, show } = listing(element("div", { className: "box runs" }, table), body);

  /** @type {(date: string, ifNone: string) => Promise<void>} */
  const showDay = (date, ifNone) =>
    show({
      async load(offset) {
        const query = { date, utcOffsetMinutes: utcOffsetMinutes(date), offset: String(offset) };
        const { total, runs } = await api(`/runs?${new URLSearchParams(query)}`);
        return { total, items: runs };
      },
      key: (/** @type {Run} */ { agent, run, started }) => JSON.stringify([agent, run, started]),
      draw: row,
      describe: (total) => (total ? `${counted(total, "run")}, the latest first.` : ifNone),
    });
  return { nodes, showDay };
}
