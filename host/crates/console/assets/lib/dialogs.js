// Dialogs, passing notes, and buttons that report their own failures.

import { h } from "./dom.js";
import { guardDraft } from "./router.js";
import { notice, problem, whileBusy } from "./widgets.js";

/** @import {Child} from "../types.js" */

const TOAST_MS = 5000;

export const toasts = h("div", { class: "toasts", ariaLive: "polite" });

/** @param {string} text */
export function toast(text) {
  const note = toasts.appendChild(h("p", {}, text));
  setTimeout(() => note.remove(), TOAST_MS);
}

/**
 * Shows a modal dialog, which Escape closes too.
 *
 * @param {string} title
 * @param {...Child} content
 * @returns {HTMLDialogElement}
 */
export function openDialog(title, ...content) {
  const dialog = h("dialog", { ariaLabel: title }, h("div", { class: "stack" }, h("h2", {}, title), content));
  dialog.addEventListener("close", () => {
    dialog.remove();
    // The button that opened it may have been drawn again meanwhile.
    const page = /** @type {HTMLElement | null} */ (document.querySelector("main > [tabindex]"));
    if (document.activeElement === document.body) page?.focus({ preventScroll: true });
  });
  dialog.addEventListener("click", (event) => {
    if (!(event.target instanceof HTMLAnchorElement) || !event.target.getAttribute("href")?.startsWith("#/")) return;
    // A link leaves the dialog as Escape does.
    if (dialog.dispatchEvent(new Event("cancel", { cancelable: true }))) dialog.close();
    else event.preventDefault();
  });
  document.body.appendChild(dialog).showModal();
  return dialog;
}

/**
 * Has Escape call `act`, and leave the dialog open, whenever `isHeld` says so.
 *
 * @type {(dialog: HTMLDialogElement, isHeld: () => boolean, act?: () => unknown) => void}
 */
export function holdOpen(dialog, isHeld, act) {
  /** @param {Event} event */
  const hold = (event) => {
    if (!isHeld()) return;
    event.preventDefault();
    act?.();
  };
  // A browser lets `cancel` be refused only once in a row, so the key itself is caught too.
  dialog.addEventListener("keydown", (event) => void (event.key === "Escape" && hold(event)));
  dialog.addEventListener("cancel", (event) => void (event.cancelable && hold(event)));
}

/**
 * Shows a credential that is never shown again. Only its button closes it.
 *
 * @type {(title: string, source: HTMLElement, copy: string, ...content: Child[]) => HTMLDialogElement}
 */
export function showOnce(title, source, copy, ...content) {
  const dialog = openDialog(title, content, buttons(closer("Done"), copyButton(copy, source)));
  const open = new AbortController();
  holdOpen(dialog, () => true);
  guardDraft(open.signal, () => dialog.open);
  dialog.addEventListener("close", () => open.abort());
  return dialog;
}

/** @type {(dialog: HTMLDialogElement) => Promise<string>} */
export const closed = (dialog) =>
  new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue)));

/**
 * A button that closes the dialog that it is in.
 *
 * @type {(label: string, value?: string, tone?: string) => HTMLButtonElement}
 */
export const closer = (label, value = "", tone = undefined) => {
  const element = h(
    "button",
    { type: "button", class: tone, onclick: () => element.closest("dialog")?.close(value) },
    label,
  );
  return element;
};

/** @type {(...content: Child[]) => HTMLElement} */
export const buttons = (...content) => h("div", { class: "row buttons" }, content);

/**
 * @param {object} question
 * @param {string} question.title
 * @param {Child} question.content
 * @param {string} question.yes
 * @param {string} [question.no]
 * @param {boolean} [question.isDangerous]
 * @returns {Promise<boolean>}
 */
export async function confirm({ title, content, yes, no = "Cancel", isDangerous }) {
  const choices = buttons(closer(no), closer(yes, "yes", isDangerous ? "danger" : "primary"));
  return (
    (await closed(openDialog(title, typeof content === "string" ? h("p", {}, content) : content, choices))) === "yes"
  );
}

/**
 * A warning stays until it is closed.
 *
 * @type {(news: string, warnings: string[]) => void}
 */
export function tell(news, warnings) {
  if (!warnings.length) return toast(news);
  const notices = warnings.map((warning) => notice(warning));
  openDialog(news, notices, buttons(closer("Close")));
}

/** @type {(title: string, error: unknown) => void} */
export const report = (title, error) => void openDialog(title, problem(error), buttons(closer("Close")));

/**
 * @param {string} label
 * @param {() => unknown} act If it throws, a dialog says why.
 * @param {Record<string, unknown>} [properties]
 * @returns {HTMLButtonElement}
 */
export function button(label, act, properties) {
  const onclick = () => whileBusy(element, act).catch((error) => report(`${label} failed`, error));
  const element = h("button", { type: "button", onclick, ...properties }, label);
  return element;
}

/**
 * @param {string} label
 * @param {HTMLElement} source
 * @returns {HTMLButtonElement}
 */
function copyButton(label, source) {
  const copy = async () => {
    getSelection()?.selectAllChildren(source);
    // A page that is served without TLS from another machine has no `navigator.clipboard`.
    if (navigator.clipboard) await navigator.clipboard.writeText(source.textContent ?? "");
    else if (!document.execCommand("copy"))
      throw new Error("the browser refused; the text is selected, for you to copy");
    element.textContent = "Copied";
  };
  const element = button(label, copy, { class: "primary", ariaLive: "polite" });
  return element;
}
