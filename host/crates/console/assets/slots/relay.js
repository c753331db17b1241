// Makes a slot's request with the operator's session, if it is for that mod's own routes.

import { token } from "../lib/session.js";

/**
 * Answers on `port` with `{head}`, any `{part}`s and `{isDone}`, or with `{failure}`. Any message back cancels it.
 *
 * @param {{url?: unknown, method?: unknown, headers?: any, body?: unknown}} request
 * @param {MessagePort} port
 * @param {string} routes The URL of the mod's routes, with a final slash.
 * @param {AbortSignal} signal
 */
export async function relay({ url, method, headers, body }, port, routes, signal) {
  const cancelling = new AbortController();
  port.onmessage = () => cancelling.abort();
  try {
    const [target, sent] = [ownRoute(String(url), routes), new Headers(headers)];
    sent.set("authorization", `Bearer ${token()}`);
    const response = await fetch(target, {
      method: String(method),
      headers: sent,
      body: body instanceof ArrayBuffer ? body : null,
      // A redirect would take the token along, to the operator API or to another mod.
      redirect: "manual",
      credentials: "omit",
      cache: "no-store",
      signal: AbortSignal.any([signal, cancelling.signal]),
    });
    if (response.type === "opaqueredirect")
      throw new Error("The route answered with a redirect, which a mod's page cannot follow.");
    port.postMessage({
      head: { status: response.status, statusText: response.statusText, headers: [...response.headers] },
    });
    const reader = response.body?.getReader();
    for (let read; (read = await reader?.read()) && !read.done; ) port.postMessage({ part: read.value });
    port.postMessage({ isDone: true });
  } catch (error) {
    port.postMessage({ failure: error instanceof Error ? error.message : String(error) });
  }
  port.close();
}

/** @type {(url: string, routes: string) => URL} */
function ownRoute(url, routes) {
  const target = new URL(url);
  // The URL has no dot segments left. A proxy in front of the host may make new ones, by decoding or by dropping `;`.
  const hidesClimb = /(^|\/|%2f|%5c)(\.|%2e){2}($|\/|;|%2f|%5c|%3b)/i.test(target.pathname);
  if (hidesClimb || !`${target.origin}${target.pathname}/`.startsWith(routes)) {
    throw new Error("A mod's page can call that mod's own routes, and nothing else.");
  }
  return target;
}
