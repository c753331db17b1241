// From what a route's handler returns to a status, headers and a body.

import { Readable } from "node:stream";
import { types } from "node:util";
import { isObject, kindOf } from "./json.mjs";

/**
 * @typedef {object} Reply
 * @property {number} status
 * @property {Map<string, string[]>} headers By lowercase name.
 * @property {{json: unknown} | Buffer | Readable | Subscription} body
 */

const ENVELOPE_KEYS = ["status", "headers", "body"];
const JSON_TYPE = /^\s*(?:application\/json|[^;]*\+json)\s*(?:;|$)/i;
const EMPTY = Buffer.alloc(0);

/** A body that makes the response an event stream, which the host holds. */
export class Subscription {
  /** @param {string[]} topics */
  constructor(topics) {
    this.topics = topics;
  }
}

/**
 * @param {any} result
 * @returns {Reply}
 */
export function replyFor(result) {
  const envelope = isEnvelope(result) ? result : { body: result };
  const headers = headersOf(envelope.headers);
  // `Response` knows how each of these is written, and under which type.
  const isEncoded = ["Blob", "File", "FormData", "URLSearchParams"].includes(kindOf(envelope.body));
  const body = isEncoded ? new Response(envelope.body) : envelope.body;
  if (kindOf(body) !== "Response") {
    return { status: envelope.status ?? 200, headers, body: bodyOf(body, headers.get("content-type")?.[0]) };
  }
  const own = headersOf(body.headers);
  // `fetch` has decompressed the body, and has left the headers that describe the compressed one.
  if (body.url && own.delete("content-encoding")) own.delete("content-length");
  return {
    status: envelope.status ?? body.status,
    headers: new Map([...own, ...headers]),
    body: bodyOf(body.body ?? EMPTY),
  };
}

/**
 * `{id, body}`, `{status: "ready"}` and `{headers: ["Name"]}` are data. So is an object with a `toJSON`, whose other
 * fields may be private.
 *
 * @param {unknown} result
 */
function isEnvelope(result) {
  if (!isObject(result) || kindOf(result) !== "Object" || typeof result.toJSON === "function") return false;
  const keys = Object.keys(result);
  if (keys.length === 0 || !keys.every((key) => ENVELOPE_KEYS.includes(key))) return false;
  const { status, headers } = result;
  const hasStatus = Number.isInteger(status) && status >= 100 && status <= 599;
  // Without a status, a list of pairs is more likely a table's.
  const hasPairs =
    hasStatus && Array.isArray(headers) && headers.every((pair) => Array.isArray(pair) && pair.length === 2);
  return (hasStatus || status === undefined) && (hasPairs || isObject(headers ?? {}));
}

/**
 * @param {any} given An object, or pairs in a `Headers`, a `Map` or an array.
 * @returns {Reply["headers"]}
 */
function headersOf(given) {
  const headers = new Map();
  for (const [written, value] of given?.[Symbol.iterator] ? given : Object.entries(given ?? {})) {
    const name = written.toLowerCase();
    const values = [value].flat().filter((each) => each !== undefined && each !== null);
    if (values.length) headers.set(name, [...(headers.get(name) ?? []), ...values.map((each) => textOf(name, each))]);
  }
  return headers;
}

/**
 * @param {string} name
 * @param {unknown} value
 */
function textOf(name, value) {
  if (types.isDate(value)) return value.toUTCString();
  if (["string", "number", "bigint", "boolean"].includes(typeof value) || value instanceof URL) return String(value);
  throw new TypeError(`the header \`${name}\` must be text, a number, a Date or a list of those`);
}

/**
 * @param {any} body
 * @param {string} [type] The content type that the mod has named.
 * @returns {Reply["body"]}
 */
function bodyOf(body, type) {
  // A template engine may mark its HTML as safe by giving it as a `String` object.
  if (types.isStringObject(body)) return bodyOf(body.toString(), type);
  if (ArrayBuffer.isView(body)) return Buffer.from(body.buffer, body.byteOffset, body.byteLength);
  if (types.isAnyArrayBuffer(body)) return Buffer.from(body);
  if (body instanceof Readable || body instanceof Subscription) return body;
  if (kindOf(body) === "ReadableStream") return Readable.fromWeb(body, { objectMode: true, highWaterMark: 1 });
  if (body?.[Symbol.asyncIterator]) return Readable.from(body);

  const wantsJson = type === undefined || JSON_TYPE.test(type);
  if (!wantsJson && (body === undefined || body === null)) return EMPTY;
  // Under a JSON type of the mod's own, a string that is JSON has been serialised already.
  if (typeof body === "string" && type !== undefined && (!wantsJson || isJson(body))) return Buffer.from(body);
  return { json: body === undefined ? { ok: true } : body };
}

/** @param {string} text */
function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}
