// The operator API.

import { BASE, keepToken, token } from "./session.js";

const EVENTS = "text/event-stream";
const RETRY_MS = 1000;
const POLL_MS = 2000;
const SLOWEST_POLL_MS = 30_000;

/** The host's own kind of error. */
export class Refusal extends Error {
  /** @param {{code: string, message: string, hint?: string | null}} error */
  constructor({ code, message, hint }) {
    super(message);
    this.code = code;
    this.hint = hint;
  }
}

/** @type {(error: unknown, code: string) => error is Refusal} */
export const isRefusal = (error, code) => error instanceof Refusal && error.code === code;

/**
 * A template tag for paths: what is put in stays one segment.
 *
 * @type {(parts: TemplateStringsArray, ...values: string[]) => string}
 */
export const path = (parts, ...values) =>
  String.raw({ raw: parts }, ...values.map((value) => encodeURIComponent(value).replace(/^\.{0,2}$/, "$&%00")));

/**
 * @typedef {object} Options
 * @property {unknown} [json]
 * @property {BodyInit} [body]
 * @property {string} [type] Of `body`.
 * @property {Record<string, string | number | boolean | null | undefined>} [query] Empty values are left out.
 * @property {string} [bearer] In place of the session's token.
 * @property {(line: string) => void} [onOutput] Hears what a slow change says as it works.
 * @property {string} [requestId]
 * @property {AbortSignal} [signal]
 */

/**
 * @param {string} method
 * @param {string} route Below `/api/v1/`.
 * @param {Options} [options]
 * @returns {Promise<any>}
 */
export async function ask(method, route, options = {}) {
  const response = await send(method, route, options);
  if (response.headers.get("content-type") !== EVENTS) return parseJson(await response.text());
  for await (const { name, data } of eventsIn(response)) {
    if (name === "result") return parseJson(data);
    if (name === "error") throw new Refusal(JSON.parse(data).error);
    options.onOutput?.(JSON.parse(data));
  }
  throw unreachable();
}

/**
 * Follows a stream of events until the signal fires, and connects again whenever it breaks. A hidden tab lets go of
 * it, since a browser has only six connections to a host for all its tabs.
 *
 * @param {string} route
 * @param {object} how
 * @param {AbortSignal} how.signal
 * @param {() => Options["query"]} [how.query]
 * @param {(isOpen: boolean) => void} [how.onState]
 * @param {(name: string, data: string) => void} how.onEvent
 */
export async function follow(route, { signal, query, onState, onEvent }) {
  while (!signal.aborted) {
    const turned = new AbortController();
    document.addEventListener("visibilitychange", () => turned.abort(), { signal: turned.signal });
    const either = AbortSignal.any([signal, turned.signal]);
    if (!document.hidden) {
      try {
        const response = await send("GET", route, { query: query?.(), signal: either });
        onState?.(true);
        for await (const { name, data } of eventsIn(response)) onEvent(name, data);
      } catch {
        // Whatever broke it, the cure is to connect again.
      }
      if (!either.aborted) onState?.(false);
    }
    await pause(RETRY_MS, either);
    turned.abort();
  }
}

/** @type {(milliseconds: number, signal: AbortSignal) => Promise<void>} */
export const pause = (milliseconds, signal) =>
  new Promise((resolve) => {
    const over = AbortSignal.any([signal, AbortSignal.timeout(milliseconds)]);
    if (over.aborted) resolve();
    over.addEventListener("abort", () => resolve());
  });

/**
 * Calls `load` every few seconds, for what changes elsewhere. A slow reading is work for the host, so it is rarer.
 *
 * @type {(signal: AbortSignal, load: () => Promise<unknown>) => Promise<void>}
 */
export async function poll(signal, load) {
  for (let took = 0; ; ) {
    await pause(Math.min(Math.max(POLL_MS, 20 * took), SLOWEST_POLL_MS), signal);
    if (signal.aborted) return;
    const began = performance.now();
    // The shell says when the host is away.
    if (!document.hidden) await load().catch(() => {});
    took = performance.now() - began;
  }
}

/**
 * Keeps the digits of an integer that is too long for a double, where the browser can.
 *
 * @param {string} text
 * @returns {any}
 */
export function parseJson(text) {
  const raw = Reflect.get(JSON, "rawJSON");
  /** @type {(key: string, value: unknown, context?: {source?: string}) => unknown} */
  const keep = (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context?.source ? raw(context.source) : value;
  return JSON.parse(text, raw && /\d{16}/.test(text) ? keep : undefined);
}

/**
 * @param {string} method
 * @param {string} route
 * @param {Options} options
 * @returns {Promise<Response>}
 */
async function send(method, route, { json, body, type, query = {}, bearer, onOutput, requestId, signal }) {
  const [url, shown] = [new URL(`api/v1/${route}`, BASE), bearer ?? token()];
  // A page that keeps a draft goes on asking after its session has ended.
  if (!shown && !route.startsWith("console/"))
    throw new Refusal({ code: "unauthenticated", message: "you are signed out" });
  for (const [name, value] of Object.entries(query)) if (value) url.searchParams.set(name, String(value));
  const headers = {
    authorization: `Bearer ${shown}`,
    accept: onOutput ? EVENTS : "application/json",
    "content-type": type ?? "application/json",
    ...(requestId && { "x-request-id": requestId }),
  };
  const request = { method, headers, signal, body: json === undefined ? body : JSON.stringify(json) };
  const response = await fetch(url, { ...request, cache: "no-store" }).catch(() => {
    throw signal?.aborted ? signal.reason : unreachable();
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  if (error?.code === "unauthenticated" && !bearer && shown === token()) keepToken(null);
  throw new Refusal(error?.code ? error : { code: "unknown", message: `the answer was HTTP ${response.status}` });
}

const unreachable = () =>
  new Refusal({ code: "unreachable", message: "the host does not answer", hint: "try again once it is back" });

/**
 * @param {Response} response
 * @returns {AsyncGenerator<{name: string, data: string}>}
 */
async function* eventsIn(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let part; (part = await reader?.read()) && !part.done; ) {
    const blocks = (unread + part.value).split("\n\n");
    unread = blocks.pop() ?? "";
    for (const lines of blocks.map((block) => block.split("\n"))) {
      const [name, data] = ["event: ", "data: "].map((start) =>
        lines.find((line) => line.startsWith(start))?.slice(start.length),
      );
      if (data !== undefined) yield { name: name ?? "message", data };
    }
  }
}
