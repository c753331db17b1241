// Requests to the operator API.

import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";

export class HostError extends Error {
  /**
   * @param {number} status
   * @param {{code: string, message: string, hint?: string, rejection?: {mod: string, reason: string}}} error
   */
  constructor(status, { code, message, hint, rejection }) {
    super(hint ? `${message}; ${hint}` : message);
    this.name = "HostError";
    this.status = status;
    this.code = code;
    this.rejection = rejection;
  }
}

/** @param {string} message */
export const unreachable = (message) => new HostError(0, { code: "unreachable", message });

/** @type {(...segments: string[]) => string} Each segment may hold any text. */
export const path = (...segments) => segments.map(encodeURIComponent).join("/");

/**
 * Resolves to the answer once it is known to be a success. `fetch` would resolve a segment such as `..`, and gives up
 * on a long install.
 *
 * @param {string} base
 * @param {string} token
 * @param {{method: string, path: string, body?: unknown}} request
 * @returns {Promise<http.IncomingMessage>}
 */
export async function open(base, token, { method, path, body }) {
  const url = new URL(base);
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const options = { method, headers, path: `${url.pathname.replace(/\/$/, "")}/api/v1/${path}` };
  /** @type {http.IncomingMessage} */
  const response = await new Promise((resolve, reject) => {
    const request = (url.protocol === "https:" ? https : http).request(url, options, resolve);
    request.on("error", (cause) => reject(unreachable(`the host at ${base} gave no answer: ${cause.message}`)));
    request.end(JSON.stringify(body));
  });
  if (response.statusCode === 200) return response;
  const error = await text(response)
    .then((json) => JSON.parse(json).error)
    .catch(() => null);
  if (!error?.code) throw unreachable(`something other than the host answered ${response.statusCode}`);
  throw new HostError(response.statusCode ?? 0, error);
}
