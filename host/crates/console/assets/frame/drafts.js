// Tells the console of text that has been typed into a mod's page and not sent, so that nothing discards it unasked.

/** @import {Link} from "./link.js" */

/** A script that empties or removes a box fires no event. */
const RECHECK_MS = 300;

/** @param {Link} link */
export function watchTyping(link) {
  /** @type {Map<HTMLInputElement | HTMLTextAreaElement, string>} What each box held before it was typed in. */
  const before = new Map();
  let timer = 0;
  const tell = () => {
    for (const [box, text] of before) if (!box.isConnected || !box.value || box.value === text) before.delete(box);
    link.tellOfDraft(before.size > 0);
    clearTimeout(timer);
    if (before.size) timer = setTimeout(tell, RECHECK_MS);
  };
  /** @param {Event} event */
  const note = ({ target }) => {
    const isBox =
      target instanceof HTMLTextAreaElement || (target instanceof HTMLInputElement && target.type !== "search");
    if (isBox && !before.has(target)) before.set(target, target.value);
  };
  addEventListener("beforeinput", note, { capture: true });
  addEventListener("input", tell, { capture: true });
  link.writes.addEventListener("write", (event) => {
    const sent = /** @type {MessageEvent<string>} */ (event).data;
    for (const box of before.keys())
      if (formsOf(box.value.trim()).some((text) => sent.includes(text))) before.delete(box);
    tell();
  });
}

/** @type {(text: string) => string[]} As it is, in JSON, and in a form's encoding. */
const formsOf = (text) => [text, JSON.stringify(text).slice(1, -1), String(new URLSearchParams({ "": text })).slice(1)];
