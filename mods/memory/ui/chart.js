// A bar for each day.

import { element } from "./dom.js";
import { shortDay } from "./words.js";

/** @import {Counts, Usage} from "./types.js" */

/**
 * @param {Usage["days"]} days
 * @param {(counts: Counts) => {whole: number, part: number, words: string}} read `part` is drawn solid, within `whole`.
 */
export function chart(days, read) {
  const bars = days.map((counts) => ({ day: shortDay(counts.day), ...read(counts) }));
  const peak = bars.reduce((most, bar) => (bar.whole > most.whole ? bar : most));
  /** @type {(className: string, count: number) => HTMLElement | false} */
  const fill = (className, count) =>
    count > 0 && element("span", { className, style: `height: ${(100 * count) / peak.whole}%` });
  const columns = bars.map(({ day, whole, part, words }) =>
    element("span", { title: `${day}: ${words}` }, fill("whole", whole), fill("part", part)),
  );
  const ariaLabel = peak.whole ? `By day. The busiest was ${peak.day}: ${peak.words}.` : "By day. None on any day.";
  return element(
    "div",
    { className: "chart", role: "img", ariaLabel },
    element("div", { className: "bars" }, ...columns),
    element("div", { className: "axis" }, element("span", {}, bars[0].day), element("span", {}, "Today")),
  );
}
