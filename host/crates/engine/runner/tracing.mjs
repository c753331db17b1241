// `context.tracing`: the mod's own spans, which the host exports.

import { AsyncLocalStorage } from "node:async_hooks";
import { randomBytes } from "node:crypto";
import { describe } from "./logger.mjs";

/** @type {AsyncLocalStorage<string | undefined>} The `traceparent` of the span that the running code is in. */
export const currentSpan = new AsyncLocalStorage();

/**
 * @param {import("./connection.mjs").Connection} connection
 * @returns {import("./modhost.js").Tracing}
 */
export function createTracing(connection) {
  return {
    traceparent: () => currentSpan.getStore() ?? null,
    async span(name, work, attributes) {
      if (typeof work !== "function") throw new TypeError(`the span \`${name}\` needs a function to run`);
      const traceparent = currentSpan.getStore();
      const [version, trace, , flags] = traceparent?.split("-") ?? [];
      if (flags !== "01") return work();

      const id = randomBytes(8).toString("hex");
      const startMicros = nowInMicros();
      let failed = true;
      try {
        const result = await currentSpan.run([version, trace, id, flags].join("-"), work);
        failed = false;
        return result;
      } finally {
        const span = { traceparent, id, name: textOf(name), startMicros, endMicros: nowInMicros(), failed };
        report(connection, span, attributes);
      }
    },
  };
}

/**
 * @param {import("./connection.mjs").Connection} connection
 * @param {object} span
 * @param {Record<string, unknown>} [attributes]
 */
function report(connection, span, attributes) {
  /** @param {unknown} value */
  const plain = (value) => (typeof value === "boolean" || Number.isFinite(value) ? value : textOf(value));
  try {
    const entries = Object.entries(attributes ?? {}).map(([name, value]) => [textOf(name), plain(value)]);
    connection.notify("span", { ...span, attributes: Object.fromEntries(entries) });
  } catch {
    // It is too large for a message, which is no reason for the work to fail.
  }
}

/** @param {unknown} value */
function textOf(value) {
  return describe(value).toWellFormed();
}

/** The fine clock, unless the wall clock, which counts only milliseconds, has been set since the process began. */
function nowInMicros() {
  const [fine, wall] = [performance.timeOrigin + performance.now(), Date.now()];
  return Math.round((Math.abs(fine - wall) < 2 ? fine : wall) * 1000);
}
