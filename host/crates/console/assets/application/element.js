// `<modhost-slot name context token>`: shows the panels of all mods that fill a slot, and keeps in step with them.

import { BASE, openPanel } from "./panel.js";
import { themeOf } from "./theme.js";

/** @import {Panel} from "../types.js" */
/** @import {OpenPanel} from "./panel.js" */

const POLL_MS = 3000;
const STYLES = new CSSStyleSheet();
// The span's transition tells of a change of the page's text colour or font, however the page makes it.
STYLES.replaceSync(`
  :host { display: block; }
  :host([hidden]) { display: none; }
  iframe { display: block; box-sizing: content-box; width: 100%; height: 0; border: 0; }
  span { position: absolute; visibility: hidden; transition: color 1ms, font-size 1ms; }
`);

class ModhostSlot extends HTMLElement {
  static observedAttributes = ["name", "context", "token"];

  #root = this.attachShadow({ mode: "open" });
  /** @type {Map<string, OpenPanel>} By all that would need a new frame. */
  #panels = new Map();
  /** @type {unknown} */
  #context = null;
  #theme = "";
  #following = new AbortController();

  constructor() {
    super();
    this.#root.adoptedStyleSheets = [STYLES];
    this.#root.appendChild(document.createElement("span")).ontransitionend = () => this.#followTheme();
  }

  /** Any JSON. Every panel is given it, and the user can change it, so a mod's routes must not trust it. */
  get context() {
    return this.#context;
  }

  set context(context) {
    this.#context = context;
    for (const panel of this.#panels.values()) panel.setContext(context);
  }

  get token() {
    return this.getAttribute("token");
  }

  set token(token) {
    if (token) this.setAttribute("token", token);
    else this.removeAttribute("token");
  }

  connectedCallback() {
    // A page may set a property before this script has loaded.
    for (const name of ["context", "token"].filter((name) => Object.hasOwn(this, name))) {
      const value = Reflect.get(this, name);
      Reflect.deleteProperty(this, name);
      Reflect.set(this, name, value);
    }
    void this.#follow();
  }

  disconnectedCallback() {
    this.#following.abort();
    this.#show([]);
  }

  /** @type {(name: string, old: string | null, value: string | null) => void} */
  attributeChangedCallback(name, old, value) {
    if (name === "context") this.context = JSON.parse(value || "null");
    else if (old !== value && this.isConnected) void this.#follow();
  }

  async #follow() {
    this.#following.abort();
    const { signal } = (this.#following = new AbortController());
    // The other attributes are set by then.
    await Promise.resolve();
    for (let isFirst = true; !signal.aborted; isFirst = false) {
      const isKnown = (!isFirst && document.hidden) || (await this.#refresh(signal));
      // Panels stay while the host restarts, unless they may be those of a user who has left.
      if (isFirst && !isKnown && !signal.aborted) {
        this.#show([]);
        console.warn("modhost-slot: the host does not answer. On another origin, it needs a user's `token`.");
      }
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    }
  }

  /** @type {(signal: AbortSignal) => Promise<boolean>} Whether the host has answered. */
  async #refresh(signal) {
    this.#followTheme();
    const url = new URL(`slots/panels/${encodeURIComponent(this.getAttribute("name") ?? "")}`, BASE);
    try {
      const response = await this.#send(url, { headers: new Headers(), signal });
      const panels = response.ok ? await response.json() : [];
      if (response.status < 500 && !signal.aborted) this.#show(panels);
      return response.status < 500;
    } catch {
      return false;
    }
  }

  /** @param {Panel[]} wanted */
  #show(wanted) {
    const slot = this.getAttribute("name") ?? "";
    const byKey = new Map(wanted.map((panel) => [JSON.stringify([slot, panel]), panel]));
    for (const [key, panel] of this.#panels) {
      if (!byKey.has(key) && this.#panels.delete(key)) panel.close();
    }
    // A frame that is moved loads again, so only new ones are placed.
    let before = this.#root.firstElementChild;
    for (const [key, panel] of byKey) {
      const current = () => ({ slot, context: this.#context, ...themeOf(this) });
      /** @type {Parameters<typeof openPanel>[2]} */
      const send = (url, init) => {
        init.headers.set("modhost-viewer", panel.viewer);
        return this.#send(url, init);
      };
      const open = this.#panels.get(key) ?? openPanel(panel, current, send);
      if (!open.node.isConnected) before?.after(open.node);
      this.#panels.set(key, open);
      before = open.node;
    }
  }

  #followTheme() {
    const theme = themeOf(this);
    if (this.#theme === JSON.stringify(theme)) return;
    this.#theme = JSON.stringify(theme);
    for (const panel of this.#panels.values()) panel.setTheme(theme);
  }

  /** @type {(url: URL, init: RequestInit & {headers: Headers}) => Promise<Response>} */
  #send(url, init) {
    const { token } = this;
    init.headers.set("modhost-slot", "1");
    if (token) init.headers.set("authorization", `Bearer ${token}`);
    else init.headers.delete("authorization");
    return fetch(url, { ...init, credentials: token ? "omit" : "same-origin" });
  }
}

if (!customElements.get("modhost-slot")) customElements.define("modhost-slot", ModhostSlot);
