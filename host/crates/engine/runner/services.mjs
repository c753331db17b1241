// How every service is asked: what a rejection looks like, and what stops a request.

import { HostError } from "./errors.mjs";

/** @import { CallOptions, Logger, Page, Paging } from "./modhost.js" */

const CANCELLED = "mod_capability_cancelled";
const DENIED = "permission_denied";

export class Services {
  #connection;
  #logger;
  /** @type {Set<string>} */
  #deniedServices = new Set();

  /**
   * @param {import("./connection.mjs").Connection} connection
   * @param {Logger} logger
   */
  constructor(connection, logger) {
    this.#connection = connection;
    this.#logger = logger;
  }

  /**
   * @param {string} method
   * @param {object} params
   * @param {CallOptions} [options]
   * @param {boolean} [isSlow] Whether the host waits for something outside it.
   * @returns {Promise<any>}
   */
  async ask(method, params, options, isSlow = false) {
    const call = this.#connection.currentCall();
    const signals = [options?.signal, call?.signal].filter((signal) => signal instanceof AbortSignal);
    try {
      return await this.#connection.request(method, params, { signals, isSlow });
    } catch (error) {
      if (signals.some((signal) => signal.aborted)) throw rejection(CANCELLED, `${method} was cancelled`);
      if (!(error instanceof HostError)) throw error;
      if (error.code === DENIED) this.#reportDenial(method, error.message);
      throw rejection(error.code, error.message);
    }
  }

  /**
   * Every item of a list.
   *
   * @param {string} method
   * @param {CallOptions} [options]
   */
  async all(method, options) {
    const items = [];
    for (let cursor; cursor !== null; ) {
      /** @type {Page<any>} */
      const page = await this.ask(method, { limit: 100, cursor }, options);
      items.push(...page.items);
      cursor = page.nextCursor ?? null;
    }
    return items;
  }

  /**
   * Many mods swallow a service's errors, and would then lack it with no word of why.
   *
   * @param {string} method
   * @param {string} message
   */
  #reportDenial(method, message) {
    const [service] = method.split(".");
    if (!this.#deniedServices.has(service)) this.#logger.warn(message);
    this.#deniedServices.add(service);
  }
}

/**
 * BURROW's mods compare the message with a code. BURROW has no permissions, so that message is free to name one.
 *
 * @param {string} code
 * @param {string} cause
 */
export function rejection(code, cause) {
  return Object.assign(code === DENIED ? new Error(`${code}: ${cause}`) : new Error(code, { cause }), { code });
}

/** @param {Paging} [paging] */
export function pagingOf(paging) {
  return { limit: paging?.limit ?? undefined, cursor: paging?.cursor || undefined };
}

/**
 * How BURROW says that a list goes on.
 *
 * @param {Page<unknown>} page
 */
export function continuationOf({ nextCursor }) {
  return { hasMore: typeof nextCursor === "string", nextCursor: nextCursor ?? null };
}
