// The mod's routes. The host picks the most specific match and a mod expects the first, so calls are matched again.

import { answer } from "./answer.mjs";
import { refusal, statusOf, unlessError } from "./errors.mjs";
import { Pattern, segmentsOf } from "./pattern.mjs";
import { percentDecode, requestFor, searchParamsOf } from "./request.mjs";
import { replyFor } from "./response.mjs";
import { createUpload } from "./upload.mjs";

/** @import { Logger, RouteHandler, RouteOptions } from "./modhost.js" */
/** @typedef {{method: string, pattern: Pattern, handler: RouteHandler, options: RouteOptions}} Route */

const RESERVED = "_diagnostics";
const OPTIONS = /** @type {const} */ ([
  "access",
  "transactional",
  "idempotent",
  "streamBody",
  "maxBodyBytes",
  "timeoutMs",
]);

export class Routes {
  /** @type {Route[]} */
  #routes = [];
  /** @type {Set<string>} */
  #names = new Set();
  #connection;
  #logger;

  /**
   * @param {import("./connection.mjs").Connection} connection
   * @param {Logger} logger
   */
  constructor(connection, logger) {
    this.#connection = connection;
    this.#logger = logger;
  }

  /**
   * @param {string} method
   * @param {string} path
   * @param {RouteHandler} handler
   * @param {RouteOptions} [options]
   */
  add(
    method,
    path,
    handler,
    { access = "operator", transactional, idempotent, streamBody, maxBodyBytes, timeoutMs } = {},
  ) {
    const pattern = new Pattern(path);
    const name = `${method} ${pattern.path}`;
    if (typeof handler !== "function") throw new TypeError(`${name} needs a handler function`);
    if (pattern.segments[0] === RESERVED) throw new TypeError(`${name} is under /${RESERVED}, which is reserved`);
    if (this.#names.has(name)) throw new TypeError(`${name} is already registered`);
    this.#names.add(name);

    // A flag that has its default is left out, so that two routes' options can be compared.
    const options = {
      access,
      transactional: transactional || undefined,
      idempotent: idempotent === (method === "GET") ? undefined : idempotent,
      streamBody: streamBody || undefined,
      maxBodyBytes,
      timeoutMs,
    };
    const earlier = this.#routes.filter((route) => route.method === method);
    const covering = earlier.find((route) => route.pattern.covers(pattern));
    if (covering) return this.#logger.warn(`${name} is never called, because ${covering.pattern.path} comes first`);
    // The host would treat a call by this route's options, and the other's handler would run.
    for (const rival of earlier.filter((route) => route.pattern.yieldsTo(pattern))) {
      const option = OPTIONS.find((option) => rival.options[option] !== options[option]);
      if (!option) continue;
      throw new TypeError(
        `${name} overlaps ${rival.pattern.path}, whose \`${option}\` differs; register it before that`,
      );
    }
    this.#routes.push({ method, pattern, handler, options });
  }

  /**
   * The operator's own `GET` routes, which no route of the mod's can hide.
   *
   * @param {Record<string, RouteHandler>} handlers By path, below the reserved prefix.
   */
  addReserved(handlers) {
    if (this.#routes[0]?.pattern.segments[0] === RESERVED) throw new TypeError("diagnostics are already registered");
    for (const [path, handler] of Object.entries(handlers)) {
      this.#routes.unshift({
        method: "GET",
        pattern: new Pattern(`/${RESERVED}${path}`),
        handler,
        options: { access: "operator" },
      });
    }
  }

  registrations() {
    return this.#routes.map(({ method, pattern: { path }, options }) => ({ method, path, ...options }));
  }

  /**
   * Whether the host has picked one of these, and so has checked the caller against its `access` and not a mount's.
   *
   * @param {import("./request.mjs").Call} call
   */
  takes({ method, route }) {
    const wanted = method === "HEAD" ? "GET" : method;
    return this.#routes.some((own) => own.method === wanted && own.pattern.path === route);
  }

  /**
   * @param {import("./request.mjs").Call} call
   * @param {AbortSignal} signal
   */
  async call(call, signal) {
    const method = call.method === "HEAD" ? "GET" : call.method;
    const segments = segmentsOf(call.path).map(percentDecode);
    const { handler, options, params } = this.#find(method, segments);
    const searchParams = searchParamsOf(call);
    const upload = options.streamBody ? createUpload(this.#connection, call, signal) : undefined;
    const request = requestFor(call, method, segments, params, searchParams, upload);
    const caller = Object.freeze(call.caller);
    /** @param {unknown} result */
    const send = (result) =>
      answer(replyFor(result), this.#connection, { signal, isProtected: caller.kind !== "operator" });
    try {
      return await send(unlessError(await handler(request, Object.freeze({ signal, caller, searchParams }))));
    } catch (error) {
      const status = statusOf(error);
      if (status <= 500) throw error;
      // The host would make 500 of an error with this status.
      this.#logger.error(`${method} ${request.path} failed:`, error);
      const body = { error: { code: "mod_error", message: "the mod failed", hint: "its log has the detail" } };
      return send({ status, body });
    }
  }

  /**
   * @param {string} method
   * @param {string[]} segments
   */
  #find(method, segments) {
    for (const route of this.#routes) {
      const params = route.method === method && route.pattern.match(segments);
      if (params) return { ...route, params };
    }
    throw refusal(404, "no route matches this path");
  }
}
