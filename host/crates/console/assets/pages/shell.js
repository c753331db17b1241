// The frame around every page, and which page a place names.

import { ask } from "../lib/api.js";
import { button } from "../lib/dialogs.js";
import { fill, h, redrawing, select } from "../lib/dom.js";
import { live, start, watch } from "../lib/live.js";
import { link, place } from "../lib/router.js";
import { setTheme, theme } from "../lib/theme.js";
import { empty, notice, problem } from "../lib/widgets.js";
import { agentPage } from "./agents/agent.js";
import { agentsPage } from "./agents/list.js";
import { approvalsPage } from "./approvals.js";
import { auditPage } from "./audit.js";
import { hostPage } from "./host/page.js";
import { acceptDrops } from "./install.js";
import { modPage } from "./mod/page.js";
import { modsPage } from "./mods.js";
import { servicesPage } from "./services/page.js";
import { brand, signOut } from "./sign-in.js";

/** @import {View} from "../types.js" */

/** @type {{name: string, title: string, view: (below: string[]) => View}[]} */
const SECTIONS = [
  { name: "mods", title: "Mods", view: ([id, tab]) => (id ? modPage(id, tab) : modsPage) },
  { name: "agents", title: "Agents", view: ([id]) => (id ? agentPage(id) : agentsPage) },
  { name: "approvals", title: "Approvals", view: () => approvalsPage },
  { name: "services", title: "Services", view: servicesPage },
  { name: "audit", title: "Audit", view: () => auditPage },
  { name: "host", title: "Host", view: () => hostPage },
];

/** @type {View} */
const lostPage = () => empty("There is no such page", h("a", { href: link("mods") }, "Go to the mods"));

/**
 * @param {AbortSignal} signal Fires when the session ends.
 * @returns {{node: HTMLElement, showPlace: () => Promise<void>}}
 */
export function shell(signal) {
  const [tabs, page] = [h("nav", { class: "tabs", ariaLabel: "Sections" }), h("div", { tabIndex: -1 })];
  const drawTabs = redrawing(tabs, (/** @type {string} */ current) =>
    SECTIONS.map(({ name, title }) =>
      h("a", { href: link(name), ariaCurrent: name === current ? "page" : null }, title),
    ),
  );
  /** @type {Promise<void> | null} */
  let started = null;
  let visit = new AbortController();

  async function showPlace() {
    const [name = "mods", ...below] = place().segments;
    const section = SECTIONS.find((known) => known.name === name);
    visit.abort();
    visit = new AbortController();
    const staying = AbortSignal.any([signal, visit.signal]);
    drawTabs(name);
    document.title = [below[0], section?.title, "modhost"].filter(Boolean).join(" · ");
    let node;
    try {
      await (started ??= start(signal).catch((error) => ((started = null), Promise.reject(error))));
      node = await (section?.view(below) ?? lostPage)(staying);
    } catch (error) {
      node = h("div", { class: "stack" }, problem(error), h("div", {}, button("Try again", showPlace)));
    }
    if (staying.aborted) return;
    const [isFirst, wasInTabs] = [!page.firstChild, page.querySelector(".tabs:focus-within")];
    fill(page, node);
    if (wasInTabs) return /** @type {HTMLElement | null} */ (page.querySelector(".tabs [aria-current]"))?.focus();
    if (!isFirst) page.focus({ preventScroll: true });
    scrollTo(0, 0);
  }

  const offline = h("div", { class: "offline", role: "status" });
  const drawOffline = redrawing(offline, (isOnline) => !isOnline && notice("The host does not answer. Trying again…"));
  watch(signal, () => drawOffline(live.isOnline));
  const limits = h("div", { class: "offline outcome" });
  acceptDrops(signal);
  void showPlace();
  const skip = h("button", { class: "skip", onclick: () => page.focus() }, "Skip to the page");
  const top = h("header", { class: "top" }, h("div", { class: "width" }, skip, brand(), tabs, account(limits)));
  return { node: h("div", {}, top, h("main", { class: "width" }, offline, limits, page)), showPlace };
}

/** @type {(limits: HTMLElement) => HTMLElement} A viewer is told in `limits` what they cannot do. */
function account(limits) {
  const themes = select(
    [
      ["system", "Auto theme"],
      ["light", "Light"],
      ["dark", "Dark"],
    ],
    {
      ariaLabel: "Theme",
      value: theme(),
      onchange: () => setTheme(themes.value),
    },
  );
  const who = h("span", { class: "muted name" });
  /** @type {(operator: {name: string | null, role: string}) => void} */
  const showWho = ({ name, role }) => {
    fill(who, name && `${name} (${role})`);
    fill(
      limits,
      role === "viewer" && notice("You are a viewer. Changes, and what mods keep for people, need an admin.", "info"),
    );
  };
  // The page below reports a host that does not answer.
  ask("GET", "whoami").then(showWho, () => {});
  return h("div", { class: "row" }, who, themes, button("Sign out", signOut, { class: "quiet small" }));
}
