// The page's end of one panel's frame. All that comes out of a frame is a mod's word, and is checked here.

import { relay } from "../slots/relay.js";

/** @import {Panel, Theme} from "../types.js" */
/** @typedef {ReturnType<typeof openPanel>} OpenPanel */

/** Where the application has mounted the host's router. */
export const BASE = new URL("../../../", import.meta.url);
const MAX_HEIGHT = 5000;
/** For a panel that fills whatever it is given. */
const DEFAULT_HEIGHT = 400;
const MAX_TEXT = 2000;

/**
 * @param {Panel} panel
 * @param {() => {slot: string, context: unknown} & Theme} current What the panel is to show now.
 * @param {Parameters<typeof relay>[4]} send Adds the user's credentials.
 */
export function openPanel({ mod, title, entry, key }, current, send) {
  const [{ port1: port, port2: theirs }, ending] = [new MessageChannel(), new AbortController()];
  const routes = new URL(`slots/routes/${mod}/`, BASE).href;
  const node = document.createElement("iframe");
  node.setAttribute("sandbox", "allow-scripts allow-forms allow-modals allow-downloads");
  node.part.add("panel");
  Object.assign(node, { title, allow: "clipboard-write *", src: new URL(`slots/holders/${mod}/${key}`, BASE).href });
  node.dataset.mod = mod;

  /** @type {(...lines: unknown[]) => boolean} */
  const ask = (...lines) => confirm([`${title} asks:`, ...lines.filter(Boolean)].join("\n").slice(0, MAX_TEXT));
  port.onmessage = ({ data, ports: [reply] }) => {
    switch (data?.type) {
      case "size":
        return void (node.style.height = `${Math.min(Number(data.height ?? DEFAULT_HEIGHT) || 0, MAX_HEIGHT)}px`);
      case "fetch":
        return reply && relay(data, reply, routes, ending.signal, send);
      case "confirm":
        return reply?.postMessage(ask(data.title, data.message));
      case "link": {
        const target = URL.parse(String(data.url));
        const opens = !!target && /^(https?|mailto):$/.test(target.protocol) && ask("Open this link?", target.href);
        if (opens) open(target, "_blank", "noopener,noreferrer");
        return reply?.postMessage(opens);
      }
    }
  };
  const begin = () => {
    const file = entry.split("/").map(encodeURIComponent).join("/");
    const module = new URL(`slots/files/${mod}/${key}/${file}`, BASE).href;
    const start = { ...current(), modId: mod, title, entry: module, routes, runtimeScope: BASE.href };
    node.style.colorScheme = start.theme;
    node.contentWindow?.postMessage(start, "*", [theirs]);
  };
  node.addEventListener("load", begin, { once: true });

  return {
    node,
    /** @param {unknown} context */
    setContext: (context) => port.postMessage({ type: "context", context }),
    /** @param {Theme} theme */
    setTheme(theme) {
      node.style.colorScheme = theme.theme;
      node.contentWindow?.postMessage({ theme: theme.theme }, "*");
      port.postMessage({ type: "theme", ...theme });
    },
    close() {
      ending.abort();
      port.close();
      node.remove();
    },
  };
}
