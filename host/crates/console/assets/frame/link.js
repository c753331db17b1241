// What a slot can ask of the page that shows it.

/** @typedef {ReturnType<typeof connect>} Link */

const WITHOUT_BODY = [204, 205, 304];

/**
 * @param {MessagePort} port
 * @param {string} routes The URL of the mod's routes, with a final slash.
 */
export function connect(port, routes) {
  /** @type {(message: object) => MessagePort} */
  const send = (message) => {
    const { port1, port2 } = new MessageChannel();
    port.postMessage(message, [port2]);
    return port1;
  };
  /** @type {(message: object) => Promise<boolean>} */
  const ask = async (message) => {
    const focused = document.hasFocus() && document.activeElement;
    const answer = await new Promise((resolve) => (send(message).onmessage = ({ data }) => resolve(data)));
    // The page's dialog has taken the focus, and can give it back only to the frame as a whole.
    if (focused instanceof HTMLElement) focused.focus({ preventScroll: true });
    return answer;
  };
  /** Fires `write`, with the URL and the body as its `data`, when a request that changes something has succeeded. */
  const writes = new EventTarget();

  /** @type {(request: Request) => Promise<Response>} */
  const fetch = async (request) => {
    const { url, method, headers, signal } = request;
    const body = await request.arrayBuffer();
    signal.throwIfAborted();
    const response = await responseFrom(
      send({ type: "fetch", url, method, headers: [...headers], body: body.byteLength ? body : null }),
      signal,
    );
    if (response.ok && !["GET", "HEAD"].includes(method)) {
      writes.dispatchEvent(new MessageEvent("write", { data: url + new TextDecoder().decode(body) }));
    }
    return response;
  };

  /** @type {(path: string, init?: RequestInit) => Promise<any>} */
  const api = async (path, init = {}) => {
    if (/(^|[/\\])(\.|%2e){2}($|[/\\])/i.test(path.split(/[?#]/)[0])) throw new Error("An API path cannot hold `..`.");
    const headers = new Headers(init.headers);
    if (typeof init.body === "string" && !headers.has("content-type")) headers.set("content-type", "application/json");
    const response = await fetch(new Request(routes + path.replace(/^\//, ""), { ...init, headers }));
    const text = await response.text();
    const body = text && /json/.test(response.headers.get("content-type") ?? "") ? JSON.parse(text) : text || null;
    if (response.ok && body?.ok !== false) return body;
    const said = [body?.error?.message, body?.error, body?.message, body].find((each) => typeof each === "string");
    throw Object.assign(new Error(said ?? `The request failed with HTTP ${response.status}.`), {
      status: response.status,
      body,
    });
  };

  /** @type {(question: string | {title?: string, message?: string, confirmLabel?: string, tone?: string}) => Promise<boolean>} */
  const confirm = (question) => {
    const { title, message, confirmLabel, tone } = typeof question === "string" ? { message: question } : question;
    return ask({ type: "confirm", title, message, confirmLabel, tone });
  };

  return {
    fetch,
    api,
    confirm,
    writes,
    /** @type {(url: string | URL) => Promise<boolean>} */
    openLink: (url) => ask({ type: "link", url: String(URL.parse(url, routes) ?? url) }),
    /** @type {(isDirty: boolean) => void} */
    tellOfDraft: (isDirty) => port.postMessage({ type: "draft", isDirty }),
  };
}

/** @type {(port: MessagePort, signal: AbortSignal) => Promise<Response>} */
const responseFrom = (port, signal) =>
  new Promise((resolve, reject) => {
    const body = new ReadableStream({
      cancel: () => ((port.onmessage = null), port.postMessage("cancel")),
      start(parts) {
        /** @param {unknown} error */
        const fail = (error) => ((port.onmessage = null), reject(error), parts.error(error));
        signal.addEventListener("abort", () => (port.postMessage("cancel"), fail(signal.reason)));
        port.onmessage = ({ data: { head, part, isDone, failure } }) => {
          if (head) resolve(new Response(WITHOUT_BODY.includes(head.status) ? null : body, head));
          else if (part) parts.enqueue(part);
          else if (isDone) parts.close();
          else fail(new TypeError(failure));
        };
      },
    });
  });
