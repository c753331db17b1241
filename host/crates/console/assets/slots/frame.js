// The console's end of a slot's frame. All that comes out of a frame is a mod's word, and is checked here.

import { buttons, closed, closer, openDialog } from "../lib/dialogs.js";
import { h } from "../lib/dom.js";
import { token } from "../lib/session.js";
import { theme, themes } from "../lib/theme.js";
import { block, muted, notice } from "../lib/widgets.js";
import { relay } from "./relay.js";

/** @import {Child, SlotStart} from "../types.js" */

const MAX_HEIGHT = 50_000;
/** For a page that fills whatever it is given. */
const WINDOWFUL = "max(24rem, 100vh - 20rem)";
const MAX_TEXT = 2000;
/** After this many refusals in a row, a dialog also offers to end the page that keeps asking. */
const PATIENCE = 2;

/** @type {Parameters<typeof relay>[4]} */
function asOperator(url, init) {
  init.headers.set("authorization", `Bearer ${token()}`);
  return fetch(url, { ...init, credentials: "omit" });
}

/**
 * @param {URL} url
 * @param {string} title
 * @param {AbortSignal} signal
 * @param {Omit<SlotStart, "theme" | "date"> & {date: () => string}} start
 * @param {(hasEnded: boolean) => void} onReady Hears that the frame has something to show, or has ended.
 * @returns {{node: HTMLElement, isDirty: () => boolean, tell: (message: object) => void}}
 */
export function openFrame(url, title, signal, start, onReady) {
  // Without `allow-same-origin` it has an origin of its own, and so none of this page's storage or elements.
  const sandbox = "allow-scripts allow-forms allow-modals allow-downloads";
  const node = h("iframe", { class: "slot", title, sandbox, allow: "clipboard-write *", src: url.href });
  const [{ port1: port, port2: theirs }, ending] = [new MessageChannel(), new AbortController()];
  const running = AbortSignal.any([signal, ending.signal]);
  let [isDirty, refusals, hasLoaded] = [false, 0, false];

  /** @param {string} why */
  const end = (why) => {
    ending.abort();
    onReady(true);
    node.replaceWith(notice(why));
  };
  /** @type {(title: string, content: Child, yes: HTMLElement) => Promise<boolean>} */
  const askOperator = async (title, content, yes) => {
    if (document.querySelector("dialog")) return false;
    const choices = buttons(refusals >= PATIENCE && closer("End this page", "end", "danger"), closer("Cancel"), yes);
    const dialog = openDialog(title, content, muted(`The page of the mod ${start.modId} asks this.`), choices);
    running.addEventListener("abort", () => dialog.close());
    const answer = await closed(dialog);
    refusals = answer === "yes" ? 0 : refusals + 1;
    if (answer === "end") end("You have ended this page.");
    else node.focus({ preventScroll: true });
    return answer === "yes";
  };
  /** @type {(value: unknown, otherwise?: string) => string} */
  const text = (value, otherwise = "") => (typeof value === "string" && value ? value.slice(0, MAX_TEXT) : otherwise);

  port.onmessage = async ({ data, ports: [reply] }) => {
    switch (data?.type) {
      case "size": {
        const height = `${Math.min(Number(data.height) || 0, MAX_HEIGHT)}px`;
        return void (node.style.height = data.height === null ? WINDOWFUL : height);
      }
      case "ready":
        return onReady(false);
      case "draft":
        return void (isDirty = data.isDirty === true);
      case "fetch":
        return reply && relay(data, reply, start.routes, running, asOperator);
      case "confirm": {
        const yes = closer(
          text(data.confirmLabel, "Confirm").slice(0, 40),
          "yes",
          data.tone === "danger" ? "danger" : "primary",
        );
        return reply?.postMessage(
          await askOperator(text(data.title, "Are you sure?"), h("p", {}, text(data.message)), yes),
        );
      }
      case "link": {
        const target = URL.parse(String(data.url));
        if (!target || !["https:", "http:", "mailto:"].includes(target.protocol)) return reply?.postMessage(false);
        const yes = closer("Open", "yes", "primary");
        yes.addEventListener("click", () => open(target, "_blank", "noopener,noreferrer"));
        return reply?.postMessage(
          await askOperator(`Open ${target.host || "this link"}?`, block(target.href, "Link"), yes),
        );
      }
    }
  };
  node.addEventListener("load", () => {
    // Whatever the frame has gone on to is not the mod's page, and gets no port.
    if (hasLoaded) return end("The mod's page tried to leave its frame, and was ended.");
    hasLoaded = true;
    node.contentWindow?.postMessage({ ...start, theme: theme(), date: start.date() }, "*", [theirs]);
  });
  themes.addEventListener("change", () => port.postMessage({ type: "theme", theme: theme() }), { signal: running });
  running.addEventListener("abort", () => port.close());
  return { node, isDirty: () => isDirty && !running.aborted, tell: (message) => port.postMessage(message) };
}
