// The tabs that a mod fills by itself.

import { h, redrawing } from "../../lib/dom.js";
import { live, watch } from "../../lib/live.js";
import { empty, muted } from "../../lib/widgets.js";
import { slot } from "../../slots/slot.js";

/** @import {SlotName, View} from "../../types.js" */

/** @type {(id: string) => View} */
export const controlTab = (id) => (signal) =>
  h("div", {}, slot(id, "control", signal).node, absence(id, "control", signal));

/** @type {(id: string) => View} */
export const archiveTab = (id) => (signal) => {
  const day = h("input", { type: "date", max: "9999-12-31", onchange: () => archive.setDate(day.value) });
  const everyDay = h("button", { class: "quiet", onclick: () => archive.setDate((day.value = "")) }, "All days");
  const archive = slot(
    id,
    "archive",
    signal,
    h("div", { class: "row" }, h("label", { class: "check" }, "Day", day), everyDay),
  );
  return h("div", {}, archive.node, absence(id, "archive", signal));
};

/** @type {(id: string, name: SlotName, signal: AbortSignal) => HTMLElement} */
function absence(id, name, signal) {
  const node = h("div", { class: "absence" });
  const draw = redrawing(
    node,
    (/** @type {string | null} */ why) => why && empty("This page is not available", muted(why)),
  );
  watch(signal, () => {
    const mod = live.mods.get(id);
    const why = mod?.enabled ? `The mod has no ${name} page at the moment.` : "The mod is disabled.";
    draw(mod?.ui.some((entry) => entry.slot === name) ? null : why);
  });
  return node;
}
