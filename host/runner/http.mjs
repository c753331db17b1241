// Between the protocol's route calls and what a handler takes and returns.

import { refusal } from "./errors.mjs";
import { isObject } from "./json.mjs";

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

const BODILESS_STATUSES = [204, 205, 304];

/**
 * @param {Call} call
 * @param {string} method
 * @param {string[]} segments
 * @param {Record<string, string>} params
 * @returns {import("./modhost.js").RouteRequest}
 */
export function requestFor(call, method, segments, params) {
  return {
    auth: Object.freeze({ enabled: true, authenticated: call.caller.kind === "operator" }),
    body: method === "GET" ? null : bodyOf(call),
    query: Object.fromEntries(new URLSearchParams(call.query)),
    params,
    method,
    path: segments.map((segment) => `/${segment}`).join(""),
    headers: call.headers,
  };
}

/**
 * A body is JSON whatever its content type says.
 *
 * @param {Call} call
 */
function bodyOf({ json, text, base64 }) {
  if (json !== undefined) return json;
  const written = (text ?? Buffer.from(base64 ?? "", "base64").toString()).trim();
  try {
    return written ? JSON.parse(written) : {};
  } catch {
    throw refusal(400, "the body is not JSON");
  }
}

/**
 * @param {unknown} result What a handler returned.
 * @param {(body: unknown) => string} serialiseBody
 * @returns {string} The call's result, as JSON.
 */
export function answerFor(result, serialiseBody) {
  const { status = 200, headers, body = { ok: true } } = isEnvelope(result) ? result : { body: result };
  const head = `"status":${status},"headers":${JSON.stringify(headersFor(headers))}`;
  return BODILESS_STATUSES.includes(status) ? `{${head}}` : `{${head},"json":${serialiseBody(body)}}`;
}

/**
 * `{status: "ready"}` is data.
 *
 * @param {unknown} result
 * @returns {result is import("./modhost.js").Envelope}
 */
function isEnvelope(result) {
  if (!isObject(result) || (result.status !== undefined && !Number.isInteger(result.status))) return false;
  return ["status", "headers", "body"].some((key) => Object.hasOwn(result, key));
}

/** @param {unknown} headers */
function headersFor(headers) {
  const given = Object.entries(isObject(headers) ? headers : {}).filter(([, value]) => value !== undefined);
  return Object.fromEntries(given.map(([name, value]) => [name.toLowerCase(), [value].flat().map(String)]));
}
