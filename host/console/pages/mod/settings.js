// A mod's settings, from its manifest's schemas; its secrets; and its own settings page.

import { Refusal, ask, path } from "../../lib/api.js";
import { button, toast } from "../../lib/dialogs.js";
import { fill, h } from "../../lib/dom.js";
import { live, watch } from "../../lib/live.js";
import { guardDraft } from "../../lib/router.js";
import { editor } from "../../lib/schema-form.js";
import { block, card, form, muted, problem } from "../../lib/widgets.js";
import { slot } from "../../slots/slot.js";
import { secretsCard } from "./secrets.js";

/** @import {Child, Schema, View} from "../../types.js" */

/** A mod may keep a hundred thousand values of its own. */
const MOST_UNDECLARED = 100;

/** @type {(id: string) => View} */
export const settingsTab = (id) => async (signal) => {
  const values = h("div", { class: "columns" });
  /** @type {() => boolean} */
  let isDirty = () => false;
  let release = live.mods.get(id)?.release;
  const load = async () => {
    const [settings, secrets] = await Promise.all([settingsCard(id), secretsCard(id)]);
    isDirty = settings.isDirty;
    fill(values, settings.node, secrets);
  };
  await load();
  guardDraft(signal, () => isDirty());
  watch(signal, () => {
    const next = live.mods.get(id)?.release;
    if (!next || next === release || isDirty()) return;
    release = next;
    load().catch((error) => fill(values, problem(error)));
  });
  return h("div", { class: "stack page" }, slot(id, "settings", signal).node, values);
};

/**
 * @param {string} id
 * @returns {Promise<{node: HTMLElement, isDirty: () => boolean}>}
 */
async function settingsCard(id) {
  /** @type {{settings: Record<string, unknown>, schemas: Record<string, Schema>, required: string[]}} */
  const { settings, schemas, required } = await ask("GET", path`mods/${id}/settings`);
  const rows = Object.entries(schemas).map(([key, schema]) =>
    settingRow(id, key, schema, required.includes(key), Object.hasOwn(settings, key) ? settings[key] : undefined),
  );
  const save = async () => {
    const [changed, problems] = [rows.filter((row) => row.isDirty()), /** @type {Child[]} */ ([])];
    // One that is refused keeps what was typed, and does not hold the others back.
    for (const row of changed) await row.save().catch((error) => problems.push(problem(error)));
    if (!problems.length) toast(changed.length ? "Saved the settings." : "Nothing has changed.");
    return problems;
  };
  const others = Object.entries(settings).filter(([key]) => !Object.hasOwn(schemas, key));
  const listed = JSON.stringify(Object.fromEntries(others.slice(0, MOST_UNDECLARED)), null, 2);
  const node = card(
    "Settings",
    rows.length
      ? form(
          save,
          rows.map((row) => row.node),
          h("div", {}, h("button", { class: "primary" }, "Save settings")),
        )
      : muted("Its manifest declares none."),
    others.length > 0 &&
      h(
        "details",
        {},
        h("summary", { class: "muted" }, `Other values that it keeps (${others.length})`),
        block(listed, "Other values"),
      ),
  );
  return { node, isDirty: () => rows.some((row) => row.isDirty()) };
}

/**
 * @param {string} id
 * @param {string} key
 * @param {Schema} schema
 * @param {boolean} isRequired
 * @param {unknown} stored
 * @returns {{node: HTMLElement, isDirty: () => boolean, save: () => Promise<void>}}
 */
function settingRow(id, key, schema, isRequired, stored) {
  const [node, route, standard] = [
    h("div", { class: "stack setting" }),
    path`mods/${id}/settings/${key}`,
    JSON.stringify(schema.default),
  ];
  /** @type {(value: unknown) => ReturnType<typeof editor>} */
  const editorOf = (value) => editor(schema, { name: key, value, isRequired });
  let inputs = editorOf(stored);
  // A required switch shows "off" before it has any value, and that must be savable.
  let saved = isRequired && stored === undefined && schema.type === "boolean" ? undefined : inputs.json();
  const unset = async () => {
    await ask("DELETE", route);
    inputs = editorOf(undefined);
    saved = inputs.json();
    draw(true);
  };
  const reset = button("Use the default", unset, {
    class: "quiet small",
    title: standard,
    ariaLabel: `Use the default for ${key}`,
  });
  /** @param {boolean} isStandard */
  const draw = (isStandard) => {
    if (node.firstChild !== inputs.node) fill(node, inputs.node, reset);
    reset.hidden = isStandard || standard === undefined;
  };
  const isDirty = () => {
    try {
      return inputs.json() !== saved;
    } catch {
      return true;
    }
  };
  const save = async () => {
    const body = inputs.json();
    if (body === undefined && isRequired && standard === undefined) {
      throw new Refusal({ code: "invalid_arguments", message: `\`${key}\` is required`, hint: "fill it in" });
    }
    if (body === undefined) return unset();
    const value = await ask("PUT", route, { body });
    saved = body;
    draw(JSON.stringify(value) === standard);
  };
  draw(JSON.stringify(stored) === standard);
  return { node, isDirty, save };
}
