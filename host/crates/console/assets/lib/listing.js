// Lists that grow a page at a time, and keep themselves up to date.

import { ask, isRefusal, poll } from "./api.js";
import { button } from "./dialogs.js";
import { arrange, fill, h, redrawing } from "./dom.js";
import { problem, table } from "./widgets.js";

/** @import {Child} from "../types.js" */

const PAGE = 50;

/**
 * @template Item
 * @typedef {(pages: number, signal: AbortSignal) => Promise<{items: Item[], hasMore: boolean}>} Reader
 */

/**
 * Reads from the start each time, since rows come and go on every page.
 *
 * @param {string} route
 * @param {() => Record<string, string | boolean>} [query]
 * @returns {Reader<any>}
 */
export const paged = (route, query) => async (pages, signal) => {
  const items = [];
  let cursor = null;
  do {
    /** @type {{items: unknown[], nextCursor: string | null}} */
    const page = await ask("GET", route, { query: { ...query?.(), limit: PAGE, cursor }, signal });
    items.push(...page.items);
    cursor = page.nextCursor;
  } while (cursor && --pages);
  return { items, hasMore: Boolean(cursor) };
};

/**
 * For a list that the host gives all at once.
 *
 * @param {string} route
 * @param {(answer: any) => unknown[]} pick
 * @param {() => Record<string, string>} [query]
 * @returns {Reader<any>}
 */
export const unpaged = (route, pick, query) => async (pages, signal) => {
  const all = pick(await ask("GET", route, { query: query?.(), signal }));
  return { items: all.slice(0, pages * PAGE), hasMore: all.length > pages * PAGE };
};

/**
 * Only a row that has changed is drawn again, so the others keep their selection and what is unfolded.
 *
 * @template Item
 * @param {AbortSignal} signal
 * @param {object} how
 * @param {string} how.label
 * @param {Reader<Item>} how.read
 * @param {(item: Item) => unknown} how.key
 * @param {[title: string, cell: (item: Item) => Child, classes?: string][]} how.columns
 * @param {() => Child} how.ifEmpty
 * @returns {{node: HTMLElement, start: () => Promise<void>, reload: () => Promise<void>, reset: () => Promise<void>}}
 *   `start` resolves once it is first drawn. `reset` goes back to one page, as a new filter should.
 */
export function listing(signal, { label, read, key, columns, ifEmpty }) {
  const [body, trouble, vacancy] = [h("tbody"), h("div", { class: "outcome" }), h("div", { class: "outcome" })];
  const grid = table(
    label,
    columns.map(([title, , classes = ""]) => [
      h("span", { class: classes === "actions" ? "unseen" : null }, title),
      classes,
    ]),
    body,
  );
  const more = button("Show more", () => (pages++, reload()), { hidden: true });
  const node = h("div", { class: "stack records", tabIndex: -1 }, trouble, grid, vacancy, more);
  /** @type {(item: Item) => Child} */
  const cells = (item) =>
    columns.map(([title, cell, classes]) => h("td", { class: classes, "data-title": title }, cell(item)));
  /** @type {Map<string, {row: HTMLElement, draw: (item: Item) => void}>} */
  let rows = new Map();
  let [pages, asked, shown] = [1, 0, 0];

  /** @type {(list: {items: Item[], hasMore: boolean}) => void} */
  function show({ items, hasMore }) {
    const [old, hadFocus] = [rows, node.contains(document.activeElement)];
    rows = new Map();
    for (const item of items) {
      const id = JSON.stringify(key(item));
      let known = old.get(id);
      if (!known) {
        const row = h("tr");
        known = { row, draw: redrawing(row, cells) };
      }
      known.draw(item);
      rows.set(id, known);
    }
    arrange(
      body,
      [...rows.values()].map(({ row }) => row),
    );
    [grid.hidden, more.hidden] = [!items.length, !hasMore];
    settle(vacancy, !items.length && h("div", { class: "card empty" }, ifEmpty()));
    const focused = document.activeElement;
    if (hadFocus && !(node.contains(focused) && focused?.checkVisibility())) node.focus({ preventScroll: true });
  }

  async function reload() {
    const turn = ++asked;
    const answer = await read(pages, signal).catch((/** @type {Error} */ error) => error);
    if (signal.aborted || turn < shown) return;
    // The shell says when the host is away, and the last rows are worth keeping.
    if (shown && isRefusal(answer, "unreachable")) return;
    shown = turn;
    settle(trouble, answer instanceof Error && problem(answer));
    if (answer instanceof Error) grid.hidden = more.hidden = true;
    else show(answer);
  }

  return {
    node,
    reload,
    start: () => reload().then(() => void poll(signal, reload)),
    reset: () => ((pages = 1), reload()),
  };
}

/**
 * Leaves the same words alone, which a screen reader would otherwise read out at each refresh.
 *
 * @type {(parent: HTMLElement, child: HTMLElement | false) => void}
 */
function settle(parent, child) {
  if (parent.textContent !== (child ? child.textContent : "")) fill(parent, child);
}
