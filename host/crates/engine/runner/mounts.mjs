// The `fetch` handlers that serve every request below a prefix.

import { isUtf8 } from "node:buffer";
import { answer } from "./answer.mjs";
import { refusal, unlessError } from "./errors.mjs";
import { kindOf } from "./json.mjs";
import { Pattern } from "./pattern.mjs";
import { replyFor } from "./response.mjs";
import { createUpload } from "./upload.mjs";

/** @import { Connection, Identity } from "./connection.mjs" */
/** @import { FetchHandler, MountOptions } from "./modhost.js" */
/** @import { Call } from "./request.mjs" */
/** @typedef {{depth: number, fetch: FetchHandler, options: MountOptions}} Mount */

/** A `Request` cannot have these methods. */
const FORBIDDEN_METHODS = ["CONNECT", "TRACE", "TRACK"];

export class Mounts {
  /** @type {Map<string, Mount>} By each of the paths that it is registered under. */
  #byRoute = new Map();
  #connection;
  #identity;

  /**
   * @param {Connection} connection
   * @param {Promise<Identity>} identity
   */
  constructor(connection, identity) {
    this.#connection = connection;
    this.#identity = identity;
  }

  /**
   * @param {string} prefix
   * @param {FetchHandler | {fetch: FetchHandler}} application
   * @param {MountOptions & {transactional?: boolean}} [options]
   */
  add(prefix, application, { access, timeoutMs, maxBodyBytes, transactional } = {}) {
    const { path, segments } = new Pattern(prefix);
    /** @param {string} why */
    const invalid = (why) => new TypeError(`the mount at ${path} ${why}`);
    const fetch = typeof application === "function" ? application : application?.fetch?.bind?.(application);
    if (!fetch) throw invalid("needs a function from a `Request` to a `Response`, or an object with one as `fetch`");
    if (segments.some((segment) => segment.startsWith(":")))
      throw invalid("has a parameter; match that in the handler");
    if (transactional) throw invalid("cannot be `transactional`; register those routes with `api.post` and its like");
    if (this.#byRoute.has(path)) throw invalid("is already registered");
    const mount = { depth: segments.length, fetch, options: { access, timeoutMs, maxBodyBytes } };
    const folder = segments.length > 0 ? `${path}/` : path;
    for (const route of [path, folder, `${folder}{*rest}`]) this.#byRoute.set(route, mount);
  }

  registrations() {
    return [...this.#byRoute].map(([path, { options }]) => ({ method: "*", path, streamBody: true, ...options }));
  }

  /**
   * @param {Call} call
   * @param {AbortSignal} signal
   */
  async call(call, signal) {
    const mount = this.#byRoute.get(call.route);
    if (!mount) throw refusal(404, "no route matches this path");
    const { fetch, depth } = mount;
    const caller = Object.freeze(call.caller);
    const request = await this.#requestFor(call, depth, signal);
    const result = unlessError(await fetch(request, Object.freeze({ caller, signal })));
    if (kindOf(result) !== "Response") {
      throw new TypeError(`the mounted handler gave ${kindOf(result)} for ${call.path}; return a \`Response\``);
    }
    const reply = replyFor(result);
    reply.headers.forEach((values, name) => reply.headers.set(name, values.map(fromByteString)));
    return answer(reply, this.#connection, { signal, isProtected: caller.kind !== "operator" });
  }

  /**
   * @param {Call} call
   * @param {number} depth The prefix is cut by its number of segments, since the client may have escaped it in any way.
   * @param {AbortSignal} signal
   */
  async #requestFor(call, depth, signal) {
    const { method, path, query, headers, bodyLength } = call;
    if (FORBIDDEN_METHODS.includes(method.toUpperCase())) throw refusal(405, `${method} is not served here`);
    const rest = path.split("/").slice(depth + 1);
    const hasBody = method !== "GET" && method !== "HEAD" && bodyLength !== 0;
    const origin = originOf(headers.host, await this.#identity);
    return new Request(`${origin}/${rest.join("/")}${query ? `?${query}` : ""}`, {
      method,
      headers: Object.entries(headers).map(([name, value]) => [name, Buffer.from(value).toString("latin1")]),
      body: hasBody ? createUpload(this.#connection, call, signal).stream() : null,
      duplex: "half",
      signal,
    });
  }
}

/**
 * The origin that the client has asked for, which a framework compares with `Origin`. Only the mod's own URLs show the
 * scheme, since a proxy may have ended TLS.
 *
 * @param {string | undefined} host The header.
 * @param {Identity} identity
 */
function originOf(host, { baseUrl, siteUrl }) {
  const own = [baseUrl, siteUrl ?? ""].filter((url) => URL.canParse(url)).map((url) => new URL(url));
  const known = host ? own.find((url) => url.host === host.toLowerCase()) : own[0];
  return (
    known?.origin ?? (host && URL.canParse(`http://${host}`) ? new URL(`http://${host}`).origin : "http://localhost")
  );
}

/**
 * `Headers` holds one byte in each character, and the protocol holds text.
 *
 * @param {string} value
 */
function fromByteString(value) {
  const bytes = Buffer.from(value, "latin1");
  return isUtf8(bytes) ? bytes.toString() : value;
}
