// A form in a dialog, which Escape does not close over typed text without asking.

import { buttons, closer, openDialog } from "./dialogs.js";
import { h } from "./dom.js";
import { mayDiscard } from "./router.js";
import { form } from "./widgets.js";

/** @import {Child} from "../types.js" */

/**
 * @param {string} title
 * @param {string} verb
 * @param {() => Promise<unknown>} submit The dialog closes unless it throws.
 * @param {...Child} fields
 */
export function formDialog(title, verb, submit, ...fields) {
  const choices = buttons(closer("Cancel"), h("button", { class: "primary" }, verb));
  const element = form(() => submit().then(() => dialog.close()), fields, choices);
  const [dialog, open] = [openDialog(title, element), new AbortController()];
  const controls = /** @type {HTMLInputElement[]} */ ([...element.querySelectorAll("input, select, textarea")]);
  const values = () => JSON.stringify(controls.map(({ value, checked }) => [value, checked]));
  const first = values();
  /** @param {Event} event */
  const askFirst = async (event) => {
    if (values() === first) return;
    event.preventDefault();
    if (await mayDiscard()) dialog.close();
  };
  // A browser lets `cancel` be refused only once in a row, so the key itself is caught too.
  dialog.addEventListener("keydown", (event) => void (event.key === "Escape" && askFirst(event)));
  dialog.addEventListener("cancel", (event) => void (event.cancelable && askFirst(event)));
  dialog.addEventListener("close", () => open.abort());
  addEventListener("beforeunload", (event) => void (values() !== first && event.preventDefault()), {
    signal: open.signal,
  });
}
