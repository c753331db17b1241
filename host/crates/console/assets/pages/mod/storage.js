// What a mod has in its storage.

import { ask, path } from "../../lib/api.js";
import { button, toast } from "../../lib/dialogs.js";
import { fill, h } from "../../lib/dom.js";
import { counted } from "../../lib/format.js";
import { listing, paged } from "../../lib/listing.js";
import { VERBATIM, destructive, excerpt, section, vacant } from "../services/parts.js";

/** @import {View} from "../../types.js" */
/** @typedef {{key: string, value: unknown, version: number}} Item */

/** @type {(id: string) => View} */
export const storageTab = (id) => async (signal) => {
  const route = path`mods/${id}/storage`;
  const [usage, deleteAll] = [h("span"), h("span")];
  const prefix = h("input", {
    ...VERBATIM,
    type: "search",
    placeholder: "Keys that start with",
    ariaLabel: "Prefix",
    oninput: () => (drawDeleteAll(), list.reset()),
  });
  const readItems = paged(route, () => ({ prefix: prefix.value }));

  /** @param {{key: string} | {prefix: string}} json */
  async function remove(json) {
    const { count } = await ask("POST", `${route}/delete`, { json });
    await list.reload();
    toast(`Deleted ${counted(count, "key")}.`);
  }

  function drawDeleteAll() {
    const chosen = { prefix: prefix.value };
    const subject = chosen.prefix ? `keys that start with ${chosen.prefix}` : `keys of ${id}`;
    const deleter = destructive("Delete all", subject, "They are deleted for good.", () => remove(chosen));
    fill(deleteAll, deleter);
  }

  async function download() {
    const { items } = await readItems(Infinity, signal);
    const lines = items.map((item) => `${JSON.stringify(item)}\n`);
    const href = URL.createObjectURL(new Blob(lines, { type: "application/jsonl" }));
    h("a", { href, download: `${id}-storage.jsonl` }).click();
    URL.revokeObjectURL(href);
  }

  /** @type {ReturnType<typeof listing>} */
  const list = listing(signal, {
    label: "Stored keys",
    async read(pages) {
      const { bytes, limit } = await ask("GET", `${route}/usage`, { signal });
      usage.textContent = `It holds ${bytes.toLocaleString()} of ${counted(limit, "byte")}.`;
      return readItems(pages, signal);
    },
    key: (/** @type {Item} */ { key }) => key,
    columns: [
      ["Key", ({ key }) => h("bdi", { class: "name" }, key)],
      ["Value", ({ value }) => excerpt(JSON.stringify(value)), "long"],
      ["Version", ({ version }) => String(version), "number"],
      ["Actions", ({ key }) => destructive("Delete", key, "It is deleted for good.", () => remove({ key })), "actions"],
    ],
    ifEmpty: () =>
      prefix.value
        ? vacant("No key starts with that", "Type less, or clear the filter.")
        : vacant("Nothing is stored", "Keys appear here as the mod writes them."),
  });
  drawDeleteAll();
  await list.start();
  return section("Storage", usage, list.node, prefix, button("Export", download), deleteAll);
};
