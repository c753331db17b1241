// A mod's secrets. A value goes in, and no answer of the host's ever holds it.

import { ask, path } from "../../lib/api.js";
import { button, confirm, toast } from "../../lib/dialogs.js";
import { fill, h } from "../../lib/dom.js";
import { badge, card, form, muted } from "../../lib/widgets.js";

/** @import {Secret} from "../../types.js" */

/** @type {(id: string) => Promise<HTMLElement>} */
export async function secretsCard(id) {
  /** @type {{secrets: Secret[]}} */
  const { secrets } = await ask("GET", path`mods/${id}/secrets`);
  const about = secrets.length ? "They are encrypted, and cannot be shown again." : "It has none.";
  return card(
    "Secrets",
    muted(about),
    secrets.map((secret) => secretRow(id, secret)),
  );
}

/** @type {(id: string, secret: Secret) => HTMLElement} */
function secretRow(id, { key, set, required, description }) {
  const [route, state] = [path`mods/${id}/secrets/${key}`, h("span")];
  const input = h("input", {
    type: "password",
    required: true,
    autocomplete: "new-password",
    ariaLabel: `New value of ${key}`,
  });
  // An input drops line breaks, which a private key needs.
  let pasted = "";
  input.onpaste = ({ clipboardData }) =>
    void (pasted = (clipboardData?.getData("text") ?? "").replaceAll("\r\n", "\n"));
  /** @type {(text: string) => string} */
  const unspaced = (text) => text.replace(/\s/g, "");
  /** @param {boolean} isSet */
  const draw = (isSet) => {
    fill(state, isSet ? badge("Set", "good") : required ? badge("Required", "caution") : badge("Not set"));
    [input.value, input.placeholder, clear.hidden] = ["", isSet ? "Replace the value" : "Value", !isSet];
    pasted = "";
  };
  const save = async () => {
    const isPasted = pasted.trim().includes("\n") && unspaced(pasted) === unspaced(input.value);
    await ask("PUT", route, { json: isPasted ? pasted : input.value });
    draw(true);
    toast(`Saved ${key}.`);
  };
  const erase = async () => {
    const content = required ? "The mod cannot start without it." : "The value cannot be brought back.";
    if (!(await confirm({ title: `Clear ${key}?`, content, yes: "Clear", isDangerous: true }))) return;
    await ask("DELETE", route);
    draw(false);
    input.focus();
  };
  const clear = button("Clear", erase, { class: "danger", ariaLabel: `Clear ${key}` });
  draw(set);
  return form(
    save,
    h(
      "div",
      { class: "field" },
      h("div", { class: "row" }, h("strong", { class: "mono" }, key), state),
      h("div", { class: "row setting-row" }, input, h("button", { ariaLabel: `Save ${key}` }, "Save"), clear),
      description && h("p", { class: "settings-help" }, description),
    ),
  );
}
