// The values that a new release needs, which the installed one's settings page does not know.

import { ask, path } from "../lib/api.js";
import { wordsOf } from "../lib/commands.js";
import { field, h } from "../lib/dom.js";
import { formDialog } from "../lib/form-dialog.js";
import { muted } from "../lib/widgets.js";

/** @import {Refusal} from "../lib/api.js" */

/**
 * @param {Refusal} refusal The host's `needs_config`, whose hint has a command for each value.
 * @returns {Promise<boolean>} Whether the operator has given them.
 */
export function askForMissingValues(refusal) {
  const commands = [...(refusal.hint ?? "").matchAll(/`(modhost (?:settings|secrets) set [^`]+)`/g)];
  const values = commands.map(([, command]) => {
    const [, kind, , id, key, form] = wordsOf(command);
    const type = kind === "secrets" ? "password" : form === "NUMBER" ? "number" : "text";
    const input = h("input", { type, step: "any", required: true, autocomplete: "off" });
    // The installed release may not declare it, so the host cannot tell that `12345` is meant as text.
    const sent = () => (form === "TEXT" ? { json: input.value } : { body: input.value, type: "text/plain" });
    const save = () => ask("PUT", path`mods/${id}/${kind}/${key}`, sent());
    return { node: field(key, input, form === "VALUE" && "As text, or as JSON."), save };
  });
  if (!values.length) throw refusal;
  return formDialog(
    "The new release needs values",
    "Save and update",
    () => Promise.all(values.map(({ save }) => save())),
    muted("The installed release stays until they are set."),
    values.map(({ node }) => node),
  );
}
