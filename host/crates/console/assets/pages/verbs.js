// What an operator does to an installed mod.

import { ask, isRefusal, path } from "../lib/api.js";
import { confirm, toast } from "../lib/dialogs.js";
import { field, h } from "../lib/dom.js";
import { refresh } from "../lib/live.js";
import { go } from "../lib/router.js";
import { muted, notice } from "../lib/widgets.js";
import { confirmNewPermissions, permissions } from "./permissions.js";

/** @import {Child, Status, Timeline} from "../types.js" */

/** @type {(id: string, verb: string, json?: object) => Promise<Status>} */
const change = (id, verb, json) => ask("POST", path`mods/${id}/${verb}`, { json }).finally(() => refresh(id));

/**
 * Shows what the mod may do, and enables it if the operator agrees.
 *
 * @param {string} id
 * @param {Child} [preface]
 */
export async function enable(id, preface) {
  /** @type {Status} */
  const mod = await ask("GET", path`mods/${id}`);
  const question = { title: `Enable ${mod.name}?`, content: [preface, permissions(mod)], yes: "Enable" };
  if (!(await confirm({ ...question, no: preface ? "Not now" : "Cancel" }))) return;
  try {
    await change(id, "enable");
    toast(`Enabled ${id}.`);
  } catch (error) {
    if (!isRefusal(error, "needs_config")) throw error;
    go("mods", id, "settings");
    toast(`${id} starts once its required values are set.`);
  }
}

/** @param {string} id */
export async function disable(id) {
  const content = "Calls in flight finish. After that its routes, tools and pages are gone until you enable it.";
  if (!(await confirm({ title: `Disable ${id}?`, content, yes: "Disable", isDangerous: true }))) return;
  await change(id, "disable");
  toast(`Disabled ${id}.`);
}

/** @param {string} id */
export async function restart(id) {
  await change(id, "restart");
  toast(`Restarted ${id}.`);
}

/** @param {string} id */
export async function rollBack(id) {
  /** @type {Timeline} */
  const { rollbackTo } = await ask("GET", path`mods/${id}/timeline`);
  const content = `It returns to ${rollbackTo}. If that fails to start, this release stays.`;
  if (rollbackTo && !(await confirm({ title: `Roll ${id} back?`, content, yes: "Roll back" }))) return;
  if (await rollBackWith(id, {})) toast(`Rolled ${id} back to ${rollbackTo}.`);
}

/**
 * Asks the operator for each consent that the host misses.
 *
 * @param {string} id
 * @param {{restoreData?: boolean, allowNewPermissions?: boolean}} consents
 * @returns {Promise<boolean>} False if the operator refuses one.
 */
async function rollBackWith(id, consents) {
  try {
    await change(id, "rollback", consents);
    return true;
  } catch (error) {
    if (isRefusal(error, "new_permissions")) {
      const isAllowed = await confirmNewPermissions(error, "Allow and roll back");
      return isAllowed && rollBackWith(id, { ...consents, allowNewPermissions: true });
    }
    if (!isRefusal(error, "conflict") || !error.hint?.includes("--restore-data")) throw error;
    const loss = muted("Its data, settings and secrets go back to what they were before the upgrade.");
    const question = {
      title: "Put its earlier data back?",
      content: [notice(error.message), loss],
      yes: "Restore and roll back",
    };
    return (await confirm({ ...question, isDangerous: true })) && rollBackWith(id, { ...consents, restoreData: true });
  }
}

/** @param {string} id */
export async function uninstall(id) {
  const purge = h("input", { type: "checkbox" });
  const content = [
    muted("Its code, skills and grants are removed."),
    field("Also delete its settings, secrets, data and logs", purge),
  ];
  if (!(await confirm({ title: `Uninstall ${id}?`, content, yes: "Uninstall", isDangerous: true }))) return;
  /** @type {{warnings: string[]}} */
  const { warnings } = await ask("DELETE", path`mods/${id}`, { query: { purge: purge.checked } });
  go("mods");
  await refresh(id);
  [`Uninstalled ${id}.`, ...warnings].forEach(toast);
}
