// A mod's settings, from its manifest's schemas; its secrets; and its own settings page.

import { Refusal, ask, isRefusal, path, poll } from "../../lib/api.js";
import { button, toast } from "../../lib/dialogs.js";
import { arrange, fill, h } from "../../lib/dom.js";
import { guardDraft } from "../../lib/router.js";
import { editor } from "../../lib/schema-form.js";
import { block, card, form, muted, problem } from "../../lib/widgets.js";
import { slot } from "../../slots/slot.js";
import { secretsCard } from "./secrets.js";
import { serverSignIn } from "./server-sign-in.js";

/** @import {Schema, View} from "../../types.js" */

/** A mod may keep a hundred thousand values of its own. */
const MOST_UNDECLARED = 100;

/**
 * @typedef {object} Card
 * @property {HTMLElement} node
 * @property {() => boolean} isEdited
 * @property {() => Promise<void>} load Brings what is not being edited up to date.
 */

/** @type {(id: string) => View} */
export const settingsTab = (id) => async (signal) => {
  const cards = [settingsCard(id), secretsCard(id)];
  const load = () => Promise.all(cards.map((each) => each.load()));
  await load();
  guardDraft(signal, () => cards.some((each) => each.isEdited()));
  // The mod, its own page and the CLI change values too.
  void poll(signal, load);
  const values = h(
    "div",
    { class: "columns" },
    cards.map((each) => each.node),
  );
  return h("div", { class: "stack page" }, slot(id, "settings", signal).node, await serverSignIn(id), values);
};

/** @type {(id: string) => Card} */
function settingsCard(id) {
  /** @type {Map<string, ReturnType<typeof settingRow> & {declaration: string}>} */
  let rows = new Map();
  const save = async () => {
    const changed = [...rows.values()].filter((row) => (row.refuse(null), row.needsSaving()));
    // One that is refused keeps what was typed, and does not hold the others back.
    for (const row of changed) await row.save().catch(row.refuse);
    if (!list.querySelector("[role=alert]")) toast(changed.length ? "Saved the settings." : "Nothing has changed.");
  };
  const [list, none] = [h("div", { class: "stack" }), muted("Its manifest declares none.")];
  const declared = form(save, list, h("div", {}, h("button", { class: "primary" }, "Save settings")));
  const [count, listed] = [h("summary", { class: "muted" }), block("", "Other values")];
  const undeclared = h("details", {}, count, listed);

  const load = async () => {
    const askedAt = performance.now();
    /** @type {{settings: Record<string, unknown>, schemas: Record<string, Schema>, required: string[], order: string[]}} */
    const { settings, schemas, required, order } = await ask("GET", path`mods/${id}/settings`);
    const before = rows;
    rows = new Map();
    for (const [key, schema] of inOrder(schemas, new Map(order.map((name, rank) => [name, rank])))) {
      const [isRequired, stored] = [required.includes(key), Object.hasOwn(settings, key) ? settings[key] : undefined];
      const [declaration, old] = [JSON.stringify([schema, isRequired]), before.get(key)];
      const stays = old && (old.declaration === declaration || old.isEdited());
      if (stays) old.follow(stored, askedAt);
      rows.set(key, stays ? old : { declaration, ...settingRow(id, key, schema, isRequired, stored) });
    }
    for (const [key, old] of before) if (!rows.has(key) && old.isEdited()) rows.set(key, old);
    arrange(
      list,
      [...rows.values()].map((row) => row.node),
    );
    const others = Object.entries(settings).filter(([key]) => !Object.hasOwn(schemas, key));
    const text = JSON.stringify(Object.fromEntries(others.slice(0, MOST_UNDECLARED)), null, 2);
    // Writing the same text again would end a selection in it.
    if (listed.textContent !== text) listed.textContent = text;
    count.textContent = `Other values that it keeps (${others.length})`;
    [declared.hidden, none.hidden, undeclared.hidden] = [!rows.size, rows.size > 0, !others.length];
  };
  const isEdited = () => [...rows.values()].some((row) => row.isEdited());
  return { node: card("Settings", declared, none, undeclared), isEdited, load };
}

/**
 * The members of an object, and of those within it, as the manifest has them.
 *
 * @type {(object: Schema, ranks: Map<string, number>, prefix?: string) => [string, any][]}
 */
const inOrder = (object, ranks, prefix = "") =>
  Object.entries(object)
    .sort(([a], [b]) => (ranks.get(prefix + a) ?? 0) - (ranks.get(prefix + b) ?? 0))
    .map(([name, member]) => {
      const isObject = member?.constructor === Object;
      return [name, isObject ? Object.fromEntries(inOrder(member, ranks, `${prefix}${name}/`)) : member];
    });

/**
 * @typedef {object} Row
 * @property {HTMLElement} node
 * @property {() => boolean} isEdited
 * @property {() => boolean} needsSaving
 * @property {() => Promise<void>} save
 * @property {(error: unknown) => void} refuse Shows why it was not saved, or with `null` stops showing that.
 * @property {(value: unknown, askedAt: number) => void} follow
 */

/** @type {(id: string, key: string, schema: Schema, isRequired: boolean, stored: unknown) => Row} */
function settingRow(id, key, schema, isRequired, stored) {
  const [node, route, standard] = [
    h("div", { class: "stack setting" }),
    path`mods/${id}/settings/${key}`,
    JSON.stringify(schema.default),
  ];
  /** @type {ReturnType<typeof editor>} */
  let inputs;
  /** @type {string | undefined | null} What the controls would hold for the stored value, or `null` if that is not known. */
  let saved;
  let writtenAt = 0;
  const [title, refusal] = [typeof schema.title === "string" ? schema.title : key, h("div", { class: "outcome" })];
  /** @type {Row["refuse"]} */
  const refuse = (error) => {
    // The control stands for the key and the schema that the host names.
    const misfit = isRefusal(error, "invalid_arguments") && error.message.split(`fit the setting \`${key}\`: `)[1];
    fill(refusal, error !== null && problem(misfit ? `${title}: ${misfit}` : error));
    for (const control of controls()) control.ariaInvalid = error === null ? null : "true";
  };

  /** @type {(method: string, body?: string) => Promise<unknown>} */
  const write = async (method, body) => {
    writtenAt = Infinity;
    try {
      return await ask(method, route, { body });
    } catch (error) {
      // A value that fails to start the mod is stored all the same, so the one before it has to be sent again.
      if (!isRefusal(error, "invalid_arguments")) saved = null;
      throw error;
    } finally {
      writtenAt = performance.now();
    }
  };
  const unset = () => write("DELETE").then(() => draw(schema.default));
  const reset = button("Use the default", unset, {
    class: "quiet small",
    title: standard,
    ariaLabel: `Use the default for ${key}`,
  });
  /** @param {unknown} value */
  const note = (value) => {
    stored = value;
    reset.hidden = standard === undefined || JSON.stringify(value) === standard;
  };
  const controls = () => /** @type {HTMLElement[]} */ ([...node.querySelectorAll("input, select, textarea")]);
  /** @param {unknown} value */
  const draw = (value) => {
    const hadFocus = node.contains(document.activeElement);
    const place = controls().findIndex((control) => control === document.activeElement);
    inputs = editor(schema, { name: key, value, isRequired });
    saved = inputs.json();
    fill(refusal);
    fill(node, inputs.node, refusal, reset);
    note(value);
    if (hadFocus) (controls()[place] ?? controls()[0])?.focus({ preventScroll: true });
  };
  const isEdited = () => {
    try {
      return inputs.json() !== saved;
    } catch {
      return true;
    }
  };
  // A required switch shows "off" before it has any value, and that must be savable.
  const needsSaving = () => isEdited() || (isRequired && stored === undefined && schema.type === "boolean");
  const save = async () => {
    const body = inputs.json();
    if (body === undefined && isRequired && standard === undefined) {
      throw new Refusal({ code: "invalid_arguments", message: `${title} is required`, hint: "fill it in" });
    }
    if (body === undefined) return unset();
    note(await write("PUT", body));
    saved = body;
    // A group that was drawn for no value would take its defaults to mean none.
    if (inputs.node instanceof HTMLFieldSetElement && !isEdited()) draw(stored);
  };
  /** @type {Row["follow"]} */
  const follow = (value, askedAt) => {
    const isKnown = saved !== null && JSON.stringify(value) === JSON.stringify(stored);
    if (askedAt <= writtenAt || isKnown) return;
    if (!isEdited()) return draw(value);
    // What was typed stays, and counts as an edit of what is stored now.
    saved = editor(schema, { name: key, value, isRequired }).json();
    note(value);
  };
  draw(stored);
  return { node, isEdited, needsSaving, save, refuse, follow };
}
