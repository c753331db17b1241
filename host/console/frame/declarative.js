// Draws a settings section that a mod describes as data.

import { facts, field, fill, h, select } from "../lib/dom.js";

/** @import {Child} from "../types.js" */
/** @import {Link} from "./link.js" */

/** @typedef {string | {value: string, label?: string}} Choice */
/** @typedef {{id: string, label: string, description?: string, value?: unknown, control?: string, options?: Choice[]}} Field */
/** @typedef {{id: string, label: string, tone?: string, confirm?: string}} Action */
/** @typedef {{id: string, label: string, description?: string, fields?: Field[], actions?: Action[]}} Group */
/** @typedef {Group & {meta?: string, detail?: string, metadata?: {label: string, value: unknown}[]}} Item */
/** @typedef {Group & {items?: Item[]}} Section */

/** @type {(section: Section) => boolean} */
export const hasContent = ({ fields, actions, items }) => [fields, actions, items].some((list) => list?.length);

/**
 * An action gets the value of every field of the section and its items: a boolean for a switch, and otherwise text.
 *
 * @param {Section} section
 * @param {object} place
 * @param {HTMLElement} place.primary
 * @param {HTMLElement} place.overflow
 * @param {(action: string, values: Record<string, string | boolean>) => Promise<void>} place.act
 * @param {Link["confirm"]} place.confirm
 * @param {() => void} place.onEdit
 */
export function declaredSection(section, { primary, overflow, act, confirm, onEdit }) {
  /** @type {Map<string, HTMLInputElement | HTMLSelectElement>} */
  const controls = new Map();
  const values = () =>
    Object.fromEntries(
      [...controls].map(([id, input]) => [
        id,
        input.type === "checkbox" && "checked" in input ? input.checked : input.value,
      ]),
    );
  let isBusy = false;

  /** @type {(group: Group, classes: string, ...preface: Child[]) => HTMLElement} */
  const groupForm = ({ description, fields = [], actions = [] }, classes, ...preface) => {
    const failure = h("p", { class: "settings-request-error", role: "alert" });
    /** @param {Action} action */
    const run = async ({ id, label, tone, confirm: message }) => {
      if (isBusy || (message && !(await confirm({ title: label, message, confirmLabel: label, tone })))) return;
      [isBusy, failure.textContent] = [true, ""];
      await act(id, values()).catch((error) => (failure.textContent = error?.message ?? String(error)));
      isBusy = false;
    };
    // Enter in a field presses the first button that can submit, which must not be one that destroys.
    const buttons = actions.map((action) =>
      h(
        "button",
        { type: action.tone === "danger" ? "button" : "submit", class: action.tone, onclick: () => run(action) },
        action.label,
      ),
    );
    const inputs = fields.map((each) => {
      const input = control(each);
      controls.set(each.id, input);
      return field(each.label, input, each.description);
    });
    const words = description && h("p", { class: "settings-description" }, description);
    return h(
      "form",
      { class: classes, oninput: onEdit },
      preface,
      words,
      inputs,
      h("div", { class: "card-actions" }, buttons),
      failure,
    );
  };

  const items = (section.items ?? []).map((item) => {
    const notes = [item.meta, item.detail].map((text) => text && h("p", { class: "settings-help" }, text));
    const pairs = item.metadata?.length
      ? facts(item.metadata.map(({ label, value }) => [label, String(value ?? "")]))
      : null;
    return groupForm(item, "setting-section item", h("h3", {}, item.label), notes, pairs);
  });
  const hasForm = Boolean(section.fields?.length || section.actions?.length);
  const nothing = !hasContent(section) && h("p", { class: "muted" }, "There is nothing here yet.");
  fill(primary, groupForm(section, "setting-section"), nothing, !hasForm && items);
  fill(overflow, hasForm && items);
}

/** @type {(field: Field) => HTMLInputElement | HTMLSelectElement} */
function control({ control: kind, value, options = [] }) {
  if (kind === "boolean") return h("input", { type: "checkbox", checked: value === true || value === "true" });
  const text = String(value ?? "");
  if (kind !== "select") {
    return h("input", {
      type: kind === "password" || kind === "number" ? kind : "text",
      step: "any",
      autocomplete: "off",
      value: text,
    });
  }
  const choices = options.map((option) => (typeof option === "string" ? { value: option } : option));
  const isAmong = choices.some((choice) => String(choice.value) === text);
  return select(
    choices.map((choice) => [String(choice.value), choice.label ?? String(choice.value)]),
    { value: isAmong ? text : undefined },
  );
}
