// Makes a slot's request with the page's credentials, if it is for that mod's own routes.

/**
 * Answers on `port` with `{head}`, any `{part}`s and `{isDone}`, or with `{failure}`. Any message back cancels it.
 *
 * @param {{url?: unknown, method?: unknown, headers?: any, body?: unknown}} request
 * @param {MessagePort} port
 * @param {string} routes The URL of the mod's routes, with a final slash.
 * @param {AbortSignal} signal
 * @param {(url: URL, init: RequestInit & {headers: Headers}) => Promise<Response>} send Adds the credentials.
 */
export async function relay({ url, method, headers, body }, port, routes, signal, send) {
  const cancelling = new AbortController();
  port.onmessage = () => cancelling.abort();
  try {
    const response = await send(ownRoute(String(url), routes), {
      method: String(method),
      headers: new Headers(headers),
      body: body instanceof ArrayBuffer ? body : null,
      // A redirect would take the token along, to the operator API or to another mod.
      redirect: "manual",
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
