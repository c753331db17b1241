// A list that is fetched a page at a time.

import { actions } from "./actions.js";
import { element, help } from "./dom.js";

/** The mod's page size. A page can hold fewer, since the mod leaves out a ledger that it cannot read. */
const PAGE = 50;

/**
 * @template Item
 * @typedef {object} Source
 * @property {(offset: number) => Promise<{total: number, items: Item[]}>} load
 * @property {(item: Item) => string} key
 * @property {(item: Item) => HTMLElement} draw
 * @property {(total: number) => string} describe
 */

/**
 * @param {HTMLElement} box Hidden while it is empty.
 * @param {HTMLElement} rows Where in the box the items go.
 */
export function listing(box, rows = box) {
  const count = Object.assign(help(), { role: "status" });
  const foot = element("div", { className: "setting-section" });
  let latest = {};

  /**
   * Replaces the list. A slow answer to an earlier call is dropped.
   *
   * @template Item
   * @param {Source<Item>} source
   */
  async function show(source) {
    latest = source;
    const { failure, attempt, button } = actions();
    const seen = new Set();
    let offset = 0;

    const more = Object.assign(button("Show more", extend), { className: "more", hidden: true });
    async function extend() {
      const { total, items } = await source.load(offset);
      if (latest !== source) return;
      // What agents add meanwhile pushes items onto the next page.
      const fresh = items.filter((item) => !seen.has(source.key(item))).map(source.draw);
      for (const item of items) seen.add(source.key(item));
      if (offset) {
        rows.append(...fresh);
        (fresh[0]?.querySelector("summary") ?? fresh[0])?.focus();
      } else rows.replaceChildren(...fresh);
      offset += PAGE;
      box.hidden = !seen.size;
      more.hidden = offset >= total;
      count.textContent = source.describe(total);
    }

    foot.replaceChildren(failure, more);
    await attempt(extend);
    if (latest !== source || offset) return;
    // The old list must not pass for the answer.
    box.hidden = true;
    count.textContent = "";
  }

  box.hidden = true;
  return { nodes: [count, box, foot], show };
}
