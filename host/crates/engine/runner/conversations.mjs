// `context.agents`, `context.operator` and `context.conversations`.

import { continuationOf, pagingOf, rejection } from "./services.mjs";

/** @import { Context, Page } from "./modhost.js" */
/** @import { Services } from "./services.mjs" */

/**
 * @param {Services} services
 * @returns {Context["agents"]}
 */
export function createAgents(services) {
  return {
    list: async (options) =>
      (await services.all("agents.list", options)).map(({ id }) => ({ id, name: id, enabled: true })),
  };
}

/**
 * @param {Services} services
 * @returns {Context["operator"]}
 */
export function createOperator(services) {
  /** @param {import("./modhost.js").CallOptions} [options] */
  const get = (options) => services.ask("operator.get", {}, options);
  return {
    displayIdentity: async (options) => ({ id: "operator", name: (await get(options)).name || null }),
    timezone: async (options) => ({ timezone: (await get(options)).timezone }),
  };
}

/**
 * @param {Services} services
 * @returns {Context["conversations"]}
 */
export function createConversations(services) {
  return {
    async list({ agentId, since, ...paging } = {}, options) {
      /** @type {Page<any>} */
      const page = await services.ask("conversations.list", { agentId, since, ...pagingOf(paging) }, options);
      const conversations = page.items.map(({ sessionId, agentId, title, updatedAt }) => ({
        id: sessionId,
        agentId,
        archiveTitle: title,
        updatedAt: isoOf(updatedAt),
        archived: false,
        archiveId: null,
      }));
      return { conversations, ...continuationOf(page) };
    },
    async read({ agentId, sessionId, limit, before, from, to }, options) {
      const [earliest, latest] = [boundOf(from, -Infinity), boundOf(to, Infinity)];
      const params = { agentId, sessionId, ...pagingOf({ limit, cursor: before }) };
      /** @type {Page<any>} */
      const page = await services.ask("conversations.read", params, options);
      const turns = page.items
        .filter(({ time }) => Date.parse(time) >= earliest && Date.parse(time) <= latest)
        .map(({ id, role, content, time }) => ({ id, role, content, timestamp: isoOf(time) }));
      return { turns, gaps: [], historyStatus: "complete", historyWarnings: [], ...continuationOf(page) };
    },
  };
}

/**
 * Always to the millisecond, so that times compare as text.
 *
 * @param {string} time
 */
function isoOf(time) {
  return new Date(time).toISOString();
}

/**
 * @param {string | undefined} time
 * @param {number} ifNone
 */
function boundOf(time, ifNone) {
  const bound = time ? new Date(time).getTime() : ifNone;
  if (Number.isNaN(bound))
    throw rejection("invalid_arguments", "`from` and `to` are times, as `toISOString()` writes them");
  return bound;
}
