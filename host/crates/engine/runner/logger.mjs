// `context.logger`, and how any value reads in a log.

import { inspect } from "node:util";
import { hasMark, serialiseRedacted, withoutProtected } from "./protected.mjs";

const MAX_CAUSES = 4;
const RUNNER = new URL(".", import.meta.url).href;

/**
 * @param {import("./connection.mjs").Connection} connection
 * @returns {import("./modhost.js").Logger}
 */
export function createLogger(connection) {
  /** @type {(level: string) => (...parts: unknown[]) => void} */
  const at =
    (level) =>
    (...parts) => {
      const message = parts.map(describe).join(" ").toWellFormed();
      try {
        connection.notify("log", { level, message, parent: connection.currentCall()?.id });
      } catch {
        // It is too large for a message. The host cuts a line of output to size.
        console.error(message);
      }
    };
  return Object.freeze({ debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") });
}

/** What `console.log` and its like print goes to the mod's log too, so it is cut where a protected value begins. */
export function protectOutput() {
  for (const stream of [process.stdout, process.stderr]) {
    const write = stream.write.bind(stream);
    stream.write = (/** @type {string | Uint8Array} */ chunk, /** @type {any[]} */ ...rest) => {
      const bytes = Buffer.from(chunk);
      return write(hasMark(bytes) ? `${withoutProtected(bytes.toString())}\n` : chunk, ...rest);
    };
  }
}

/**
 * Never throws, and shows no protected value.
 *
 * @param {unknown} value
 */
export function describe(value) {
  try {
    return withoutProtected(textOf(value, MAX_CAUSES));
  } catch {
    return "[unserialisable]";
  }
}

/**
 * @param {unknown} value
 * @param {number} causes How many more to follow.
 * @returns {string}
 */
function textOf(value, causes) {
  if (!(value instanceof Error)) return typeof value === "object" ? objectText(value) : String(value);
  const cause = value.cause !== undefined && causes > 0 ? `\ncaused by ${textOf(value.cause, causes - 1)}` : "";
  const lines = (value.stack ?? String(value)).split("\n");
  return lines.filter((line) => !isForeignFrame(line)).join("\n") + cause;
}

/**
 * A log is where a `NaN`, a cycle or a promise that was not awaited should be seen.
 *
 * @param {unknown} value
 */
function objectText(value) {
  try {
    return serialiseRedacted(value);
  } catch {
    return inspect(value, { breakLength: Infinity });
  }
}

/**
 * The frames of the runner and of Node would bury the mod's own.
 *
 * @param {string} line
 */
function isForeignFrame(line) {
  return line.startsWith("    at ") && (line.includes(RUNNER) || /[ (]node:|\(<anonymous>\)$/.test(line));
}
