// The page's place is in the URL's fragment, so the host serves one document at whatever prefix it has.

import { confirm } from "./dialogs.js";

/** @type {Set<() => boolean>} */
const drafts = new Set();

/** @returns {{segments: string[], query: URLSearchParams}} */
export function place() {
  const [route, query] = location.hash.slice(1).split(/\?(.*)/);
  /** @type {(segment: string) => string} */
  const decode = (segment) => {
    try {
      return decodeURIComponent(segment);
    } catch {
      return segment;
    }
  };
  return { segments: route.split("/").filter(Boolean).map(decode), query: new URLSearchParams(query) };
}

/** @type {(...segments: string[]) => string} */
export const link = (...segments) => `#/${segments.map(encodeURIComponent).join("/")}`;

/**
 * Reads the query of a link that opens a dialog, and takes it away, so that a reload does not open it again.
 *
 * @returns {URLSearchParams}
 */
export function takeQuery() {
  const { segments, query } = place();
  if (query.size) history.replaceState(null, "", link(...segments));
  return query;
}

/** @type {(...segments: string[]) => void} */
export const go = (...segments) => void (location.hash = link(...segments));

/**
 * Asks before the page is left with changes that are not saved.
 *
 * @param {AbortSignal} signal
 * @param {() => boolean} isDirty
 */
export function guardDraft(signal, isDirty) {
  if (signal.aborted) return;
  drafts.add(isDirty);
  signal.addEventListener("abort", () => drafts.delete(isDirty));
}

/** @returns {Promise<boolean>} */
export const mayDiscard = () =>
  confirm({
    title: "Discard your changes?",
    content: "They have not been saved.",
    yes: "Discard",
    no: "Keep editing",
    isDangerous: true,
  });

/** @returns {boolean} */
export const hasDraft = () => [...drafts].some((isDirty) => isDirty());

/** For a page that is about to go, once the operator has agreed to that. */
export const forgetDrafts = () => drafts.clear();

/**
 * @param {() => void} show
 * @param {(code: string) => void} signIn For a sign-in link that is opened over a draft, which stays.
 */
export function onNavigation(show, signIn) {
  addEventListener("beforeunload", (event) => void (hasDraft() && event.preventDefault()));
  addEventListener("hashchange", async ({ oldURL }) => {
    const [first, code = ""] = place().segments;
    if (!hasDraft() || (first !== "sign-in" && (await mayDiscard()))) return show();
    if (first !== "sign-in") return history.pushState(null, "", oldURL);
    history.replaceState(null, "", oldURL);
    signIn(code);
  });
}
