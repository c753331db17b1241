// Lists of memories: the latest, or those that match.

import { post } from "./actions.js";
import { element } from "./dom.js";
import { listing } from "./listing.js";
import { memoryItem } from "./memory.js";
import { counted, utcOffsetMinutes } from "./words.js";

/** @import {Api, Confirm, Memory} from "./types.js" */

const MOST_RESULTS = 20;

/** @param {{api: Api, confirm: Confirm}} context */
export function memoryList(context) {
  const { nodes, show } = listing(element("ul", { className: "box memories" }));
  /** @type {{key: (memory: Memory) => string, draw: (memory: Memory) => HTMLElement}} */
  const items = { key: ({ id }) => id, draw: (memory) => memoryItem(memory, context) };

  /** @type {(filter: {kind?: string, date?: string}, ifNone: string) => Promise<void>} */
  const showLatest = (filter, ifNone) =>
    show({
      ...items,
      async load(offset) {
        const query = { ...filter, utcOffsetMinutes: utcOffsetMinutes(filter.date), offset: String(offset) };
        const stated = Object.entries(query).filter(([, value]) => value);
        const { total, memories } = await context.api(`/memories?${new URLSearchParams(stated)}`);
        return { total, items: memories };
      },
      describe: (total) => (total ? `${counted(total, "memory", "memories")}, the latest first.` : ifNone),
    });

  /** @type {(query: string) => Promise<void>} */
  const showMatches = (query) =>
    show({
      ...items,
      async load() {
        const { results } = await post(context.api, "/search", { query, limit: MOST_RESULTS });
        return { total: results.length, items: results };
      },
      describe: (total) => (total ? `${counted(total, "match", "matches")}, the best first.` : "Nothing matches."),
    });

  return { nodes, showLatest, showMatches };
}
