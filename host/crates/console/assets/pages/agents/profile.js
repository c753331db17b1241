// An agent's profile: the documents that it gets as the server's instructions.

import { ask, path } from "../../lib/api.js";
import { toast } from "../../lib/dialogs.js";
import { h } from "../../lib/dom.js";
import { guardDraft } from "../../lib/router.js";
import { card, form, muted } from "../../lib/widgets.js";

const DOCUMENTS = ["SOUL", "RULES", "ORIENTATION", "PREFERENCES", "TOOLS"];

/** @type {(agent: string, signal: AbortSignal) => Promise<HTMLElement>} */
export async function profileCard(agent, signal) {
  /** @type {{documents: {name: string, markdown: string}[]}} */
  const { documents } = await ask("GET", path`agents/${agent}/profile`, { signal });
  const editors = DOCUMENTS.map((name) => {
    const text = h("textarea", {
      class: "mono",
      rows: 7,
      ariaLabel: name,
      value: documents.find((each) => each.name === name)?.markdown,
    });
    return { name, text, saved: text.value };
  });
  const changed = () => editors.filter(({ text, saved }) => text.value !== saved);
  const save = async () => {
    for (const editor of changed()) {
      const body = editor.text.value;
      await ask("PUT", path`agents/${agent}/profile/${editor.name}`, { body, type: "text/markdown" });
      editor.saved = body;
    }
    toast("Saved the profile.");
  };
  guardDraft(signal, () => changed().length > 0);
  const parts = editors.map(({ name, text, saved }) =>
    h("details", { open: Boolean(saved) }, h("summary", {}, name), h("div", { class: "field" }, text)),
  );
  const about = muted("Markdown that the agent reads, in this order, when it next connects.");
  return card("Profile", about, form(save, parts, h("div", {}, h("button", { class: "primary" }, "Save the profile"))));
}
