// An agent's profile: the documents that it gets as the server's instructions.

import { ask, path, poll } from "../../lib/api.js";
import { confirm, toast } from "../../lib/dialogs.js";
import { h } from "../../lib/dom.js";
import { guardDraft } from "../../lib/router.js";
import { block, card, form, muted } from "../../lib/widgets.js";

const DOCUMENTS = ["SOUL", "RULES", "ORIENTATION", "PREFERENCES", "TOOLS"];

/** @type {(agent: string, signal: AbortSignal) => Promise<HTMLElement>} */
export async function profileCard(agent, signal) {
  const editors = DOCUMENTS.map((name) => {
    const text = h("textarea", { class: "mono", rows: 7, ariaLabel: name });
    const node = h("details", {}, h("summary", {}, name), h("div", { class: "field" }, text));
    return { name, text, node, saved: "" };
  });
  const changed = () => editors.filter(({ text, saved }) => text.value !== saved);
  let saves = 0;

  /** Brings up to date what is not being edited, and returns every document by its name. */
  const load = async () => {
    const before = saves;
    /** @type {{documents: {name: string, markdown: string}[]}} */
    const { documents } = await ask("GET", path`agents/${agent}/profile`, { signal });
    const stored = new Map(documents.map(({ name, markdown }) => [name, asTyped(markdown)]));
    for (const editor of editors.filter(({ text, saved }) => text.value === saved && saves === before)) {
      const latest = stored.get(editor.name) ?? "";
      if (latest !== editor.saved) [editor.text.value, editor.saved, editor.node.open] = [latest, latest, true];
    }
    return stored;
  };
  const save = async () => {
    const stored = await load();
    for (const editor of changed()) {
      const [body, latest] = [editor.text.value, stored.get(editor.name) ?? ""];
      if (latest.trim() !== editor.saved.trim() && !(await mayOverwrite(editor.name, latest))) return;
      await ask("PUT", path`agents/${agent}/profile/${editor.name}`, { body, type: "text/markdown" });
      [editor.saved, saves] = [body, saves + 1];
    }
    toast("Saved the profile.");
  };
  await load();
  void poll(signal, load);
  guardDraft(signal, () => changed().length > 0);
  const about = muted("Markdown that the agent reads, in this order, when it next connects.");
  const parts = editors.map(({ node }) => node);
  return card("Profile", about, form(save, parts, h("div", {}, h("button", { class: "primary" }, "Save the profile"))));
}

/** @type {(text: string) => string} A text area has only one kind of line break. */
const asTyped = (text) => text.replace(/\r\n?/g, "\n");

/** @type {(name: string, latest: string) => Promise<boolean>} */
export const mayOverwrite = (name, latest) =>
  confirm({
    title: `${name} has changed elsewhere`,
    content: [muted("This is what it says now. Saving puts your text in its place."), block(latest, "The newer text")],
    yes: "Overwrite it",
    no: "Keep editing",
    isDangerous: true,
  });
