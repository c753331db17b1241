// Runs inside a slot's sandboxed frame: loads the mod's module, and mounts it.

import { h } from "../lib/dom.js";
import { adaptBrowser } from "./browser.js";
import { watchTyping } from "./drafts.js";
import { connect } from "./link.js";
import { mount, showError } from "./mount.js";
import { runSettings } from "./settings.js";
import { watchSize } from "./size.js";

/** @import {SlotStart, Theme} from "../types.js" */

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
  const { modId, runtimeScope, agents = [] } = start;
  const context = { modId, runtimeScope, api: link.api, confirm: link.confirm, openLink: link.openLink };
  // What the page may change while the module is mounted.
  let shown = "context" in start ? { slot: start.slot, context: start.context } : { date: start.date };
  let showAgain = () => {};
  takeTheme(start);
  port.onmessage = ({ data: { type, ...data } }) => {
    if (type === "theme") takeTheme(data);
    if (type !== "date" && type !== "context") return;
    shown = { ...shown, ...data };
    showAgain();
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
  watchTyping(link);
  if (start.slot === "control") return void (await mount(module, "mountControl", { ...context, root }));

  /** @type {Awaited<ReturnType<typeof mount>> | undefined} */
  let mounted;
  const show = async () => {
    if (mounted?.update) return void (await mounted.update({ ...context, root, ...shown }));
    await mounted?.unmount();
    root.replaceChildren();
    mounted = await mount(module, start.slot === "archive" ? "mountArchive" : "mount", { ...context, root, ...shown });
  };
  let turn = Promise.resolve();
  showAgain = () => void (turn = turn.then(show).catch(showError));
  showAgain();
  await turn;
}

/** @param {Theme} theme */
function takeTheme({ theme, styles = {} }) {
  document.documentElement.dataset.theme = theme;
  for (const [name, value] of Object.entries(styles)) document.documentElement.style.setProperty(name, value);
}
