import { element, newestNotes, noteTable } from "./parts.js";

/** @import {Api, Note} from "./parts.js" */

const PAGE = 100;

/**
 * Adds and deletes notes.
 *
 * @param {{root: HTMLElement, api: Api, confirm: (question: object) => Promise<boolean>}} context
 */
export async function mountControl({ root, api, confirm }) {
  const text = element("input", { ariaLabel: "Note", placeholder: "Write a note", required: true, style: "flex: 1" });
  const form = element("form", { className: "card-actions" }, text, element("button", { className: "primary" }, "Add"));
  const failure = element("p", { className: "settings-request-error", role: "alert" });
  const list = element("div", {});
  const more = element("button", { onclick: () => ((most += PAGE), show()) }, "Show more");
  let [most, isAdding] = [PAGE, false];

  /** @param {Note} note */
  const remove = async ({ id, text }) => {
    if (!(await confirm({ title: "Delete this note?", message: text, confirmLabel: "Delete", tone: "danger" }))) return;
    await api(`/notes/${id}`, { method: "DELETE" });
    await show();
  };
  /** @param {Note} note */
  const removeButton = (note) => element("button", { className: "danger", onclick: () => remove(note) }, "Delete");
  const show = async () => {
    const notes = await newestNotes(api, most + 1);
    more.hidden = notes.length <= most;
    list.replaceChildren(noteTable(notes.slice(0, most), "There are no notes yet.", removeButton));
  };

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (isAdding) return;
    isAdding = true;
    try {
      await api("/notes", { method: "POST", body: JSON.stringify({ text: text.value }) });
      text.value = failure.textContent = "";
      await show();
    } catch (error) {
      failure.textContent = /** @type {Error} */ (error).message;
    } finally {
      isAdding = false;
    }
  });
  root.append(element("div", { className: "setting-section" }, form, failure, list, more));
  await show();
}
