// A form in a dialog, which Escape does not close over typed text without asking.

import { buttons, closed, closer, holdOpen, openDialog } from "./dialogs.js";
import { h } from "./dom.js";
import { guardDraft, mayDiscard } from "./router.js";
import { form } from "./widgets.js";

/** @import {Child} from "../types.js" */

/**
 * @param {string} title
 * @param {string} verb
 * @param {() => Promise<unknown>} submit The dialog closes unless it throws.
 * @param {...Child} fields
 * @returns {Promise<boolean>} Whether it was submitted, once it has closed.
 */
export async function formDialog(title, verb, submit, ...fields) {
  const cancel = closer("Cancel");
  const send = async () => {
    // What is being sent cannot be called back.
    cancel.disabled = true;
    await submit().finally(() => (cancel.disabled = false));
    dialog.close("done");
  };
  const element = form(send, fields, buttons(cancel, h("button", { class: "primary" }, verb)));
  const [dialog, open] = [openDialog(title, element), new AbortController()];
  const controls = /** @type {HTMLInputElement[]} */ ([...element.querySelectorAll("input, select, textarea")]);
  const values = () => JSON.stringify(controls.map(({ value, checked }) => [value, checked]));
  const first = values();
  const isEdited = () => values() !== first;
  const askFirst = async () => !cancel.disabled && (await mayDiscard()) && dialog.close();
  holdOpen(dialog, () => cancel.disabled || isEdited(), askFirst);
  guardDraft(open.signal, () => dialog.open && isEdited());
  return (await closed(dialog).finally(() => open.abort())) === "done";
}
