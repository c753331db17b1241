// The connections to language models.

import { ask, path } from "../../lib/api.js";
import { button, buttons, closer, openDialog, toast } from "../../lib/dialogs.js";
import { field, h, select } from "../../lib/dom.js";
import { formDialog } from "../../lib/form-dialog.js";
import { listing, unpaged } from "../../lib/listing.js";
import { badge, block, muted } from "../../lib/widgets.js";
import { VERBATIM, action, aside, destructive, excerpt, section, vacant } from "./parts.js";

/** @import {Child, Connection} from "../../types.js" */

const ALL = "models/connections";

/** @type {(id: string) => string} */
const one = (id) => path`models/connections/${id}`;

/** @type {(signal: AbortSignal) => Promise<HTMLElement>} */
export async function connectionsSection(signal) {
  /** @type {(connection: Connection) => Child} */
  const actions = (connection) => {
    const { id } = connection;
    const makeDefault = () => ask("PUT", one(id), { json: { default: true } }).then(list.reload);
    return [
      !connection.default && action("Make default", id, makeDefault),
      action("Test", id, () => test(id)),
      action("Edit", id, () => edit(connection, list.reload)),
      destructive("Remove", id, "Its key is deleted, and mods can no longer ask its models.", () =>
        ask("DELETE", one(id)).then(list.reload),
      ),
    ];
  };
  const list = listing(signal, {
    label: "Connections",
    read: unpaged(ALL, ({ connections }) => connections),
    key: (/** @type {Connection} */ { id }) => id,
    columns: [
      ["Connection", title],
      ["Adapter", ({ adapter, url }) => [adapter, aside(url)], "long"],
      ["Models", ({ models }) => excerpt(models.join(", "))],
      ["Key", ({ hasKey }) => (hasKey ? badge("Set", "good") : badge("None"))],
      ["Actions", actions, "actions"],
    ],
    ifEmpty: () => vacant("No model is connected", "Add a connection to a provider, or to a server such as Ollama."),
  });
  await list.start();
  const add = button("Add a connection", () => edit(null, list.reload), { class: "primary" });
  return section("Connections", "Mods ask models through these, and never see a key.", list.node, add);
}

/** @type {(connection: Connection) => Child} */
const title = ({ id, default: isDefault }) =>
  h("div", { class: "row" }, h("strong", { class: "name" }, id), isDefault && badge("Default", "info"));

/** @param {string} id */
async function test(id) {
  /** @type {{model: string, text: string, error: {code: string, message: string} | null}} */
  const { model, text, error } = await ask("POST", `${one(id)}/test`, { json: {} });
  const outcome = error
    ? [muted(`Asking ${model} failed with ${error.code}:`), h("div", { class: "notice bad" }, error.message)]
    : [muted(`${model} answered${text ? ":" : ", with no text."}`), text && block(text, "The answer")];
  openDialog(error ? `${id} does not work` : `${id} works`, outcome, buttons(closer("Close")));
}

/** @type {(old: Connection | null, onSaved: () => Promise<void>) => Promise<void>} */
async function edit(old, onSaved) {
  /** @type {{adapters: string[]}} */
  const { adapters } = await ask("GET", ALL);
  const id = h("input", { required: true, placeholder: "local", ...VERBATIM });
  const adapter = select(
    adapters.map((name) => [name, name]),
    { value: old?.adapter ?? "openai-chat", required: true },
  );
  // The host gives the provider's own URL only to a new connection.
  const url = h("input", { type: "url", value: old?.url, required: Boolean(old?.url), ...VERBATIM });
  const models = h("textarea", { required: true, rows: 2, value: old?.models.join("\n"), ...VERBATIM });
  const context = h("input", { type: "number", min: 1, value: old?.contextTokens });
  const key = h("input", { type: "password", autocomplete: "new-password" });
  const dropKey = h("input", { type: "checkbox", onchange: () => (key.disabled = dropKey.checked) });
  const save = async () => {
    const name = old?.id ?? id.value.trim();
    /** @type {{connections: Connection[]}} */
    const { connections } = await ask("GET", ALL);
    if (!old && connections.some((known) => known.id === name))
      throw new Error(`there is already a connection \`${name}\`; choose another name`);
    const json = {
      adapter: adapter.value,
      url: url.value || undefined,
      models: models.value.split("\n").flatMap((line) => line.trim() || []),
      contextTokens: Number(context.value),
      key: dropKey.checked ? "" : key.value.trim() || undefined,
    };
    await ask("PUT", one(name), { json });
    await onSaved();
    toast(`Saved ${name}.`);
  };
  formDialog(
    old ? `Edit ${old.id}` : "Add a connection",
    "Save",
    save,
    !old && field("Name", id),
    field("Adapter", adapter, "openai-chat also speaks to Ollama, vLLM and llama.cpp."),
    field("URL", url, !old && "Such as http://127.0.0.1:11434/v1. Leave it empty for the provider's own."),
    field("Models", models, "One on each line. Mods may use only these, and get the first unless they choose."),
    field("Context size", context, "In tokens, if you know it."),
    field("Key", key, old?.hasKey ? "Leave it empty to keep the stored one." : "It cannot be read back."),
    old?.hasKey && field("Remove the stored key", dropKey),
  );
}
