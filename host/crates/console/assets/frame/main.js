// Runs inside a slot's sandboxed frame: loads the mod's module, and mounts it.

import { h } from "../lib/dom.js";
import { adaptBrowser } from "./browser.js";
import { connect } from "./link.js";
import { mount, showError } from "./mount.js";
import { runSettings } from "./settings.js";
import { watchSize } from "./size.js";

/** @import {SlotStart} from "../types.js" */

addEventListener("error", ({ error, message }) => message.startsWith("ResizeObserver") || showError(error ?? message));
addEventListener("unhandledrejection", ({ reason }) => reason?.name === "AbortError" || showError(reason));
addEventListener("message", function begin({ source, data, ports: [port] }) {
  if (source !== parent || !port) return;
  removeEventListener("message", begin);
  void run(data, port).finally(() => port.postMessage({ type: "ready" }));
});

/**
 * @param {SlotStart} start
 * @param {MessagePort} port
 */
async function run(start, port) {
  const [link, root] = [connect(port, start.routes), document.body.appendChild(h("div"))];
  const { modId, runtimeScope, agents } = start;
  const context = { modId, runtimeScope, api: link.api, confirm: link.confirm, openLink: link.openLink };
  let { date } = start;
  let showDate = () => {};
  document.documentElement.dataset.theme = start.theme;
  port.onmessage = ({ data }) => {
    if (data.type === "theme") document.documentElement.dataset.theme = data.theme;
    if (data.type !== "date") return;
    ({ date } = data);
    showDate();
  };
  watchSize((height) => {
    port.postMessage({ type: "size", height });
    // A mount may draw, and then go on for as long as its page is open.
    if ((root.querySelector(":scope > .panes") ?? root).clientHeight) port.postMessage({ type: "ready" });
  });
  adaptBrowser(link, start);

  const module = await import(start.entry).catch((cause) => {
    const hint = "Its imports must be relative, and it cannot be the server's own module.";
    throw cause instanceof TypeError && /import/i.test(cause.message)
      ? new Error(`${start.entry.split("/").pop()} could not be loaded. ${hint}`, { cause })
      : cause;
  });
  if (start.slot === "settings") return runSettings(module, { ...context, agents }, root, link);
  if (start.slot === "control") return void (await mount(module, "mountControl", { ...context, root }));

  /** @type {Awaited<ReturnType<typeof mount>> | undefined} */
  let mounted;
  const showArchive = async () => {
    if (mounted?.update) return void (await mounted.update({ ...context, root, date }));
    await mounted?.unmount();
    root.replaceChildren();
    mounted = await mount(module, "mountArchive", { ...context, root, date });
  };
  let turn = Promise.resolve();
  showDate = () => void (turn = turn.then(showArchive).catch(showError));
  showDate();
  await turn;
}
