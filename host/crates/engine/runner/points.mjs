// The mod's handlers for the application's extension points.

import { statusOf, unlessError } from "./errors.mjs";
import { serialise } from "./json.mjs";
import { withoutProtected } from "./protected.mjs";

/** @import { Caller, PointHandler, PointOptions } from "./modhost.js" */

/** @type {(reason: string) => never} */
const reject = (reason) => {
  if (typeof reason !== "string" || !reason) throw new TypeError("`reject` takes a text for the user");
  throw Object.assign(new Error(reason), { statusCode: 422 });
};

export class Points {
  /** @type {Map<string, {handler: PointHandler, options: PointOptions}>} */
  #byName = new Map();

  /**
   * The host compares the names with the manifest's, and the options with the application's.
   *
   * @param {string} name
   * @param {PointHandler} handler
   * @param {PointOptions} [options]
   */
  add(name, handler, { mode, inputSchema, outputSchema } = {}) {
    if (typeof handler !== "function") throw new TypeError(`the point \`${name}\` needs a handler function`);
    if (this.#byName.has(name)) throw new TypeError(`the point \`${name}\` already has a handler`);
    this.#byName.set(name, { handler, options: { mode, inputSchema, outputSchema } });
  }

  registrations() {
    return [...this.#byName].map(([name, { options }]) => ({ name, ...options }));
  }

  /**
   * @param {{point: string, input: unknown, caller: Caller}} call
   * @param {AbortSignal} signal
   */
  async call({ point, input, caller }, signal) {
    const handler = this.#byName.get(point)?.handler;
    if (!handler) throw new Error(`the point \`${point}\` has no handler`);
    try {
      const output = unlessError(await handler(input, Object.freeze({ caller, signal, reject })));
      return output === undefined || output === null ? "null" : `{"output":${serialise(output)}}`;
    } catch (error) {
      if (statusOf(error) >= 500 || !(error instanceof Error)) throw error;
      return serialise({ reject: withoutProtected(error.message) });
    }
  }
}
