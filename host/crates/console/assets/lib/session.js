// The credential. It is in this origin's storage and not in a cookie, which would also go to every other port.

/** Where the host is served, with a final slash. */
export const BASE = new URL("../../../", import.meta.url);

/** One origin may serve several hosts, under different paths. */
const KEY = `modhost.session:${BASE.pathname}`;

/** @type {Pick<Storage, "getItem" | "setItem" | "removeItem">} */
export const storage = (() => {
  try {
    return localStorage;
  } catch {
    // A browser that blocks storage is signed in until the page is closed.
    const kept = new Map();
    return {
      getItem: (key) => kept.get(key) ?? null,
      setItem: (key, value) => void kept.set(key, value),
      removeItem: (key) => void kept.delete(key),
    };
  }
})();

/** Fires `change` when this browser signs in or out, in any tab. */
export const session = new EventTarget();

/** @returns {string | null} */
export const token = () => storage.getItem(KEY);

/** @param {string | null} next */
export function keepToken(next) {
  if (next) storage.setItem(KEY, next);
  else storage.removeItem(KEY);
  session.dispatchEvent(new Event("change"));
}

addEventListener("storage", ({ key }) => {
  if (key === KEY || key === null) session.dispatchEvent(new Event("change"));
});
