// A mod's log, as it is written.

import { follow, path } from "../../lib/api.js";
import { h, select } from "../../lib/dom.js";
import { clock, counted, withoutColours } from "../../lib/format.js";
import { matches, search } from "../../lib/widgets.js";

/** @import {LogEntry, View} from "../../types.js" */

const KEPT = 2000;
/** A mod can write faster than a page can draw, so lines are drawn in batches. */
const BATCH_MS = 100;
/** A batch that was slow to draw is followed by a rest this many times as long, in which the page answers. */
const REST = 4;

/** @type {Record<string, (kind: string) => boolean>} */
const LEVELS = {
  "All lines": () => true,
  "Warnings and errors": (kind) => ["warn", "error", "stderr"].includes(kind),
  "From the host": (kind) => kind === "host",
};

/** @type {(id: string) => View} */
export const logsTab = (id) => (signal) => {
  const lines = h("div", { class: "card log mono", role: "log", ariaLive: "off", ariaLabel: "Log", tabIndex: 0 });
  const [text, count] = [search("Filter the log", filter), h("span", { class: "muted grow number" })];
  const level = select(
    Object.keys(LEVELS).map((name) => [name, name]),
    { ariaLabel: "Level", onchange: filter },
  );
  const pause = h("button", { onclick: togglePause }, "Pause");
  /** @type {LogEntry[]} */
  let waiting = [];
  let [isPaused, replaces, timer, cost] = [false, false, 0, 0];

  /** @type {(line: HTMLElement) => void} */
  const judge = (line) =>
    void (line.hidden = !LEVELS[level.value](line.dataset.kind ?? "") || !matches(text, line.textContent));

  function filter() {
    for (const line of lines.children) judge(/** @type {HTMLElement} */ (line));
    lines.scrollTop = lines.scrollHeight;
    tally();
  }

  function togglePause() {
    isPaused = !isPaused;
    pause.textContent = isPaused ? "Resume" : "Pause";
    flush();
  }

  function tally() {
    const [all, shown] = [lines.childElementCount, lines.querySelectorAll(".line:not([hidden])").length];
    count.textContent = (shown < all ? `${shown} of ` : "") + counted(all, "line");
  }

  function flush() {
    timer = 0;
    if (isPaused || !waiting.length) return;
    const began = performance.now();
    const wasAtEnd = replaces || lines.scrollHeight - lines.scrollTop - lines.clientHeight < 40;
    const fresh = waiting.slice(-KEPT).map(line);
    fresh.forEach(judge);
    if (replaces) lines.replaceChildren();
    [waiting, replaces] = [[], false];
    lines.append(...fresh);
    while (lines.childElementCount > KEPT) lines.firstChild?.remove();
    if (wasAtEnd) lines.scrollTop = lines.scrollHeight;
    tally();
    cost = performance.now() - began;
  }

  tally();
  void follow(path`mods/${id}/logs`, {
    signal,
    query: () => ({ follow: true, lines: KEPT }),
    // Each connection begins with the last lines again.
    onState: (isOpen) => void (isOpen && ([waiting, replaces] = [[], true])),
    onEvent(name, data) {
      const gap = {
        time: new Date().toISOString(),
        source: "host",
        message: `${data} lines came too fast to be shown`,
      };
      if (waiting.push(name === "skipped" ? gap : JSON.parse(data)) > 2 * KEPT) waiting = waiting.slice(-KEPT);
      timer ||= setTimeout(flush, Math.max(BATCH_MS, REST * cost));
    },
  });
  return h("div", { class: "stack" }, h("div", { class: "row toolbar" }, text, level, pause, count), lines);
};

/** @type {(entry: LogEntry) => HTMLElement} */
function line({ time, source, level, message, fields, requestId }) {
  const kind = source === "host" ? source : (level ?? source);
  const pairs = Object.entries({ ...fields, ...(requestId && { request: requestId }) });
  const extra = pairs.map(([name, value]) => ` ${name}=${typeof value === "string" ? value : JSON.stringify(value)}`);
  return h(
    "div",
    { class: `line ${["error", "warn", "host"].includes(kind) ? kind : ""}`, "data-kind": kind },
    h("time", { class: "muted", title: time }, `${clock(time)} `),
    h("span", { class: "muted whole" }, `${kind} `),
    h("span", {}, h("bdi", {}, withoutColours(message)), h("span", { class: "muted" }, extra)),
  );
}
