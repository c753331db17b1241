// From the protocol's route call to what a handler takes.

import { isUtf8 } from "node:buffer";
import { refusal } from "./errors.mjs";
import { parse } from "./json.mjs";

/**
 * @typedef {object} Call
 * @property {string} method
 * @property {string} path
 * @property {string} query
 * @property {Record<string, string>} headers
 * @property {{kind: string, id?: string}} caller
 * @property {unknown} [json]
 * @property {string} [text]
 * @property {string} [base64]
 */

/**
 * @param {Call} call
 * @param {string} method
 * @param {string[]} segments
 * @param {Record<string, string>} params
 * @param {URLSearchParams} searchParams
 * @returns {import("./modhost.js").RouteRequest}
 */
export function requestFor(call, method, segments, params, searchParams) {
  return {
    auth: Object.freeze({ enabled: true, authenticated: call.caller.kind === "operator" }),
    body: method === "GET" ? null : bodyOf(call),
    query: Object.fromEntries(searchParams),
    params,
    method,
    path: segments.map((segment) => `/${segment}`).join(""),
    headers: call.headers,
  };
}

/** @param {Call} call */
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

/**
 * A body is JSON whatever its content type says.
 *
 * @param {Call} call
 */
function bodyOf({ json, text, base64 }) {
  if (json !== undefined) return json;
  const bytes = Buffer.from(base64 ?? "", "base64");
  if (!isUtf8(bytes)) throw refusal(400, "the body is not UTF-8; send JSON in UTF-8");
  const written = (text ?? bytes.toString()).trim();
  try {
    return written ? parse(written) : {};
  } catch {
    throw refusal(400, "the body is not JSON");
  }
}
