// Keeps the values that a mod marks as protected inside its process.

import { randomBytes } from "node:crypto";
import { isObject, parse, serialise } from "./json.mjs";

const SENSITIVE = "$burrowSensitive";
const MANAGED = "$burrowManaged";
const MARK = /\$burrow(?:Sensitive|Managed)/;
/** A mark as a key, in quotes or escaped quotes or neither, and not one that a text only mentions. */
const MARK_AS_KEY = new RegExp(`${MARK.source}\\\\*\\S{0,12}\\s*:`);
const TYPES = ["credential", "secret", "token", "password", "private-key"];
const TO_BE_IN_JSON = "to be in JSON that is sent whole, and not in other text, bytes or a stream";

/**
 * JSON with a handle in place of each protected value. It throws if one is malformed.
 *
 * @param {unknown} result
 * @returns {string}
 */
export function serialiseProtected(result) {
  return serialise(result, (value, source) => {
    if (typeof value === "string") return protectText(value);
    if (source instanceof Uint8Array && hasMark(Buffer.from(source))) throw withheld(TO_BE_IN_JSON);
    return isMarked(value) ? handleFor(value) : value;
  });
}

/**
 * A body that the mod has written itself. Unless that is JSON, nothing shows where a protected value ends.
 *
 * @param {Buffer} bytes
 */
export function protectBytes(bytes) {
  if (!hasMark(bytes)) return bytes;
  const json = protectJson(bytes.toString());
  if (json === undefined) throw withheld(TO_BE_IN_JSON);
  return Buffer.from(json);
}

/**
 * Fails at the first mark, which comes before its value.
 *
 * @param {AsyncIterable<Buffer>} parts
 * @returns {AsyncGenerator<Buffer, void>}
 */
export async function* protectParts(parts) {
  let seen = Buffer.alloc(0);
  for await (const part of parts) {
    // A mark may begin in an earlier part.
    seen = Buffer.concat([seen.subarray(-SENSITIVE.length), part]);
    if (hasMark(seen)) throw withheld(TO_BE_IN_JSON);
    yield part;
  }
}

/**
 * JSON for a log, with no protected value, whether or not it is well formed.
 *
 * @param {unknown} part
 */
export function serialiseRedacted(part) {
  return serialise(part, (value) => (isMarked(value) ? "[protected]" : value));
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

/** @param {Buffer} bytes */
export function hasMark(bytes) {
  return bytes.includes(SENSITIVE) || bytes.includes(MANAGED);
}

/**
 * A result in MCP's shape holds its JSON in a string, and a message may quote some.
 *
 * @param {string} text
 */
export function protectText(text) {
  if (!MARK.test(text)) return text;
  return protectJson(text) ?? (MARK_AS_KEY.test(text) ? withoutProtected(text) : text);
}

/**
 * @param {string} text
 * @returns {string | undefined} Nothing if it is not JSON.
 */
function protectJson(text) {
  let parsed;
  try {
    parsed = parse(text);
  } catch {
    return undefined;
  }
  return serialiseProtected(parsed);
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
