// Keeps the values that a mod marks as protected inside its process.

import { randomBytes } from "node:crypto";
import { isObject, serialise } from "./json.mjs";

const SENSITIVE = "$burrowSensitive";
const MANAGED = "$burrowManaged";
const MARK = /\$burrow(?:Sensitive|Managed)/;
const TYPES = ["credential", "secret", "token", "password", "private-key"];

/**
 * JSON with a handle in place of each protected value. It throws if one is malformed.
 *
 * @param {unknown} result
 * @returns {string}
 */
export function serialiseProtected(result) {
  return serialise(result, (_key, value) => {
    if (typeof value === "string") return protectNestedJson(value);
    return isMarked(value) ? handleFor(value) : value;
  });
}

/**
 * JSON for a log, with no protected value, whether or not it is well formed.
 *
 * @param {unknown} part
 */
export function serialiseRedacted(part) {
  return serialise(part, (_key, value) => (isMarked(value) ? "[protected]" : value));
}

/**
 * Text does not show where a protected value ends, so all that follows its mark goes.
 *
 * @param {string} text
 */
export function withoutProtected(text) {
  const mark = text.search(MARK);
  return mark === -1 ? text : `${text.slice(0, mark)}[protected]`;
}

/**
 * @param {unknown} value
 * @returns {value is Record<string, any>}
 */
function isMarked(value) {
  return isObject(value) && (Object.hasOwn(value, SENSITIVE) || Object.hasOwn(value, MANAGED));
}

/**
 * A result in MCP's shape holds its JSON in a string.
 *
 * @param {string} text
 */
function protectNestedJson(text) {
  if (!MARK.test(text)) return text;
  let nested;
  try {
    nested = JSON.parse(text);
  } catch {
    return text;
  }
  return serialiseProtected(nested);
}

/** @param {Record<string, any>} marked */
function handleFor(marked) {
  const isSensitive = Object.hasOwn(marked, SENSITIVE);
  const declared = marked[isSensitive ? SENSITIVE : MANAGED];
  const type = typeof declared?.type === "string" ? declared.type.trim().toLowerCase() : "";
  if (!TYPES.includes(type)) throw withheld(`a \`type\` among ${TYPES.join(", ")}`);
  if (isSensitive && !["string", "number", "boolean"].includes(typeof declared.value)) {
    throw withheld("a `value` that is a string, a number or a boolean");
  }
  if (!isSensitive && (typeof declared.reference !== "string" || !declared.reference)) {
    throw withheld("a `reference` that is a string");
  }
  return `[protected ${type}: protected://${randomBytes(18).toString("base64url")}]`;
}

/** @param {string} lacking */
function withheld(lacking) {
  return new TypeError(`the result was withheld: a protected value in it needs ${lacking}`);
}
