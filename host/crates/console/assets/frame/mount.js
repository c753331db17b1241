// Calls a mod's mount function, and shows its errors in its own panel.

import { fill, h } from "../lib/dom.js";

const trouble = h("div", { class: "outcome" });
trouble.style.marginBottom = "14px";

/** @param {unknown} error */
export function showError(error) {
  const words = h(
    "span",
    { class: "grow" },
    `This page of the mod's failed: ${error instanceof Error ? error.message : error}`,
  );
  const dismiss = h("button", { class: "quiet small", onclick: () => fill(trouble) }, "Dismiss");
  fill(trouble, h("div", { class: "notice bad row", role: "alert" }, words, dismiss));
  document.body.prepend(trouble);
}

/**
 * @param {Record<string, any>} module
 * @param {string} name
 * @param {object} context
 * @returns {Promise<{unmount: () => unknown, update?: (context: object) => unknown}>}
 */
export async function mount(module, name, context) {
  if (typeof module[name] !== "function") throw new Error(`its module exports no function ${name}`);
  const mounted = await module[name](context);
  const unmount = async () => {
    removeEventListener("pagehide", unmount);
    try {
      await (typeof mounted === "function" ? mounted() : mounted?.unmount?.());
    } catch (error) {
      showError(error);
    }
  };
  addEventListener("pagehide", unmount);
  return { unmount, update: typeof mounted?.update === "function" ? mounted.update.bind(mounted) : undefined };
}
