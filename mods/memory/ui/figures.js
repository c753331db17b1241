// The figures at the head of the dashboard.

import { chart } from "./chart.js";
import { element, help } from "./dom.js";
import { KINDS, counted, percent } from "./words.js";

/** @import {Counts, Kind, Usage} from "./types.js" */

/** @type {(title: string, value: string, tone: string, ...details: Node[]) => HTMLElement} */
const figure = (title, value, tone, ...details) =>
  element(
    "div",
    { className: `figure ${tone}`, role: "group", ariaLabel: title },
    help(title),
    element("strong", {}, value),
    ...details,
  );

/** @type {(counts: Counts) => string} */
const hitWords = ({ hits, searches }) => `${counted(hits, "hit")} in ${counted(searches, "search", "searches")}`;

/** @type {(counts: Counts) => string} */
const loopWords = ({ warned, blocked }) =>
  `${warned.toLocaleString()}\u00a0warned, ${blocked.toLocaleString()}\u00a0blocked`;

/** @type {(usage: Usage) => number} */
export const stored = ({ memories }) => Object.values(memories).reduce((sum, count) => sum + count, 0);

/** @param {Usage} usage */
export function figures(usage) {
  const { memories, totals, days } = usage;
  const kinds = Object.entries(KINDS).map(([kind, { one, many }]) =>
    element("li", {}, counted(memories[/** @type {Kind} */ (kind)], one, many)),
  );
  return [
    figure("Memories", stored(usage).toLocaleString(), "", element("ul", { className: "settings-help" }, ...kinds)),
    figure(
      `Hit rate, ${days.length} days`,
      totals.searches ? percent(totals.hits / totals.searches) : "–",
      "",
      help(hitWords(totals)),
      chart(days, (day) => ({ whole: day.searches, part: day.hits, words: hitWords(day) })),
    ),
    figure(
      `Loops, ${days.length} days`,
      (totals.warned + totals.blocked).toLocaleString(),
      "caution",
      help(loopWords(totals)),
      chart(days, (day) => ({ whole: day.warned + day.blocked, part: day.blocked, words: loopWords(day) })),
    ),
    figure(
      `Runs, ${days.length} days`,
      totals.runs.toLocaleString(),
      "",
      help(`${days[days.length - 1].runs.toLocaleString()} today`),
      chart(days, ({ runs }) => ({ whole: runs, part: runs, words: counted(runs, "run") })),
    ),
  ];
}
