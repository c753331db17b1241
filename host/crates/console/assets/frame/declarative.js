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

/** @typedef {string | boolean} Value */

/**
 * @typedef {object} Entry
 * @property {string} id
 * @property {Group} group
 * @property {HTMLInputElement | HTMLSelectElement} input
 * @property {Value} declared
 * @property {Value} settled What it held when it was drawn, or last saved.
 */

/** @typedef {{entries: Map<string, Entry>, focus: string[]}} Progress What a section hands to its next drawing. */

/**
 * An action gets the value of every field of the section and its items: a boolean for a switch, and otherwise text.
 *
 * @param {Section} section
 * @param {object} place
 * @param {HTMLElement} place.primary
 * @param {HTMLElement} place.overflow
 * @param {(action: string, values: Record<string, Value>) => Promise<void>} place.act
 * @param {(progress: () => Progress) => Promise<void>} place.conclude Follows an action that has worked.
 * @param {Link["confirm"]} place.confirm
 * @param {(isDirty: boolean) => void} place.onDraft
 * @param {Progress} [before]
 */
export function declaredSection(section, { primary, overflow, act, conclude, confirm, onDraft }, before) {
  /** @type {Map<string, Entry>} */
  const entries = new Map();
  /** @type {Map<string, HTMLElement>} Each control by its key, and each group's first by the group's. */
  const stops = new Map();
  let isBusy = false;
  const tellOfDraft = () => onDraft([...entries.values()].some(({ input, settled }) => valueOf(input) !== settled));

  /** @type {(group: Group, action: string, pressed: HTMLElement | undefined) => Promise<void>} */
  const submit = async (group, action, pressed) => {
    // Items often share their fields' ids, and the last one counts.
    const rank = (/** @type {Entry} */ entry) => [section, group].lastIndexOf(entry.group);
    const sent = [...entries.values()]
      .sort((a, b) => rank(a) - rank(b))
      .map((entry) => ({ entry, value: valueOf(entry.input) }));
    const winners = new Map(sent.map(({ entry }) => [entry.id, entry]));
    await act(action, Object.fromEntries(sent.map(({ entry, value }) => [entry.id, value])));
    for (const { entry, value } of sent) {
      // A group with buttons of its own is not saved by another's.
      const isSaved = entry.group === group || (!entry.group.actions?.length && winners.get(entry.id) === entry);
      if (isSaved) entry.settled = value;
    }
    tellOfDraft();
    await conclude(() => {
      // The console's dialog takes the focus away, and gives it back to the frame as a whole.
      const focused = document.activeElement === document.body ? pressed : document.activeElement;
      const own = [...stops].find(([, stop]) => stop === focused)?.[0];
      return { entries, focus: own && document.hasFocus() ? [own, keyOf(group), keyOf(section)] : [] };
    });
  };

  /** @type {(group: Group, ...rest: string[]) => string} */
  const keyOf = (group, ...rest) => JSON.stringify([group === section ? null : (group.id ?? group.label), ...rest]);

  /** @type {(group: Group, classes: string, ...preface: Child[]) => HTMLElement} */
  const groupForm = (group, classes, ...preface) => {
    const { description, fields = [], actions = [] } = group;
    const failure = h("p", { class: "settings-request-error", role: "alert" });
    /** @param {Action} action */
    const run = async ({ id, label, tone, confirm: message }) => {
      if (isBusy || (message && !(await confirm({ title: label, message, confirmLabel: label, tone })))) return;
      [isBusy, failure.textContent] = [true, ""];
      await submit(group, id, stops.get(keyOf(group, "action", id))).catch(
        (error) => (failure.textContent = error?.message ?? String(error)),
      );
      isBusy = false;
    };
    /** @type {<Stop extends HTMLElement>(key: string, stop: Stop) => Stop} */
    const register = (key, stop) => {
      stops.set(key, stop);
      if (!stops.has(keyOf(group))) stops.set(keyOf(group), stop);
      return stop;
    };
    const inputs = fields.map((each) => {
      const [key, input] = [keyOf(group, "field", each.id), control(each)];
      const entry = { id: each.id, group, input, declared: valueOf(input), settled: valueOf(input) };
      entries.set(key, entry);
      carryOver(before?.entries.get(key), entry);
      return field(each.label, register(key, input), each.description);
    });
    const buttons = actions.map((action) => {
      // Enter in a field presses the first button that can submit, which must not be one that destroys.
      const type = action.tone === "danger" ? "button" : "submit";
      const button = h("button", { type, class: action.tone, onclick: () => run(action) }, action.label);
      return register(keyOf(group, "action", action.id), button);
    });
    const words = description && h("p", { class: "settings-description" }, description);
    return h(
      "form",
      { class: classes, oninput: tellOfDraft },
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
  tellOfDraft();
  before?.focus
    .map((key) => stops.get(key))
    .find(Boolean)
    ?.focus();
}

/** @type {(input: Entry["input"]) => Value} */
const valueOf = (input) => (input.type === "checkbox" && "checked" in input ? input.checked : input.value);

/**
 * Keeps an edit, unless the mod now declares another value or it is a password that has been saved.
 *
 * @type {(old: Entry | undefined, entry: Entry) => void}
 */
function carryOver(old, entry) {
  const { input } = entry;
  if (old?.declared !== entry.declared || old.input.type !== input.type) return;
  const value = valueOf(old.input);
  if (input.type === "password" && value === old.settled) return;
  if ("options" in input && ![...input.options].some((option) => option.value === value)) return;
  Object.assign(input, typeof value === "boolean" ? { checked: value } : { value });
  entry.settled = old.settled;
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
