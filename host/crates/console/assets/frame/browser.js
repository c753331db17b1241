// Makes the sandbox feel like an ordinary page, for modules that were written to run in one. None of it is a guard.

/** @import {SlotStart} from "../types.js" */
/** @import {Link} from "./link.js" */

/**
 * @param {Link} link
 * @param {SlotStart} start
 */
export function adaptBrowser(link, { modId, routes }) {
  const [direct, plainPrefix] = [fetch, `/api/mods/${modId}/`];
  const files = location.href.replace(/\/frames(\/[^/]+\/[^/]+)$/, "/files$1/");
  /** @type {(url: string) => string} The host may be served under a prefix that the module does not know. */
  const located = (url) => (url.startsWith(plainPrefix) ? routes + url.slice(plainPrefix.length) : url);

  window.fetch = async (input, init) => {
    const request = new Request(input instanceof Request ? input : located(String(input)), init);
    const isOwnFile = !request.url.startsWith("http") || request.url.startsWith(files);
    return isOwnFile ? direct(request) : link.fetch(request);
  };
  window.open = (url) => (url && void link.openLink(located(String(url))), null);
  addEventListener("click", (event) => {
    const anchor = event.composedPath().find((node) => node instanceof HTMLAnchorElement);
    const href = anchor?.getAttribute("href");
    if (event.defaultPrevented || !href || href.startsWith("#") || /^(blob|data):/.test(href)) return;
    event.preventDefault();
    void link.openLink(located(href));
  });
  // The policy would block a form that no script handles, and leave an empty frame.
  addEventListener(
    "submit",
    (event) => (event.target instanceof HTMLFormElement && event.target.method === "dialog") || event.preventDefault(),
  );

  for (const name of ["localStorage", "sessionStorage"])
    Object.defineProperty(window, name, { value: passingStorage() });
}

/** @returns {Storage} It lasts as long as the frame. */
function passingStorage() {
  /** @type {Map<string, string>} */
  const kept = new Map();
  return {
    get length() {
      return kept.size;
    },
    key: (index) => [...kept.keys()][index] ?? null,
    getItem: (key) => kept.get(key) ?? null,
    setItem: (key, value) => void kept.set(key, String(value)),
    removeItem: (key) => void kept.delete(key),
    clear: () => kept.clear(),
  };
}
