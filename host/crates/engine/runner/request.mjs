// From the protocol's route call to what a handler takes.

import { isUtf8 } from "node:buffer";
import { refusal } from "./errors.mjs";
import { parse } from "./json.mjs";

/**
 * @typedef {object} Call
 * @property {string} method
 * @property {string} route
 * @property {string} path
 * @property {string} query
 * @property {Record<string, string>} headers
 * @property {{kind: string, id?: string}} caller
 * @property {unknown} [json]
 * @property {string} [text]
 * @property {string} [base64]
 * @property {Buffer} [attachment]
 * @property {number} [bodyLength]
 */

/**
 * @param {Call} call
 * @param {string} method
 * @param {string[]} segments
 * @param {Record<string, string>} params
 * @param {URLSearchParams} searchParams
 * @param {import("./modhost.js").Upload} [upload]
 * @returns {import("./modhost.js").RouteRequest}
 */
export function requestFor(call, method, segments, params, searchParams, upload) {
  return {
    auth: Object.freeze({ enabled: true, authenticated: call.caller.kind === "operator" }),
    body: upload ?? (method === "GET" ? null : bodyOf(call)),
    query: Object.fromEntries(searchParams),
    params,
    method,
    path: segments.map((segment) => `/${segment}`).join(""),
    headers: call.headers,
  };
}

/** @param {{query: string}} call */
export function searchParamsOf({ query }) {
  try {
    // `URLSearchParams` would put U+FFFD in place of what does not decode.
    percentDecode(query);
  } catch {
    throw refusal(400, "the query does not decode to UTF-8; percent-encode the bytes of UTF-8 text");
  }
  return new URLSearchParams(query);
}

/**
 * As the host decodes a path: a `%` that starts no escape stays.
 *
 * @param {string} text
 */
export function percentDecode(text) {
  return text.replace(/(?:%[0-9a-f]{2})+/gi, (escapes) => decodeURIComponent(escapes));
}

/** @param {{text?: string, base64?: string, attachment?: Buffer}} body */
export function bytesOf({ text, base64, attachment }) {
  return attachment ?? (text === undefined ? Buffer.from(base64 ?? "", "base64") : Buffer.from(text));
}

/**
 * A body is JSON whatever its content type says.
 *
 * @param {Call} call
 */
function bodyOf({ json, text, base64, attachment }) {
  if (json !== undefined) return json;
  const bytes = bytesOf({ base64, attachment });
  if (!isUtf8(bytes)) throw refusal(400, "the body is not UTF-8; send JSON in UTF-8");
  const written = (text ?? bytes.toString()).trim();
  try {
    return written ? parse(written) : {};
  } catch {
    throw refusal(400, "the body is not JSON");
  }
}
