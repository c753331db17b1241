// A mod's page: its heading, its verbs and its tabs.

import { ask, path } from "../../lib/api.js";
import { button } from "../../lib/dialogs.js";
import { fill, h, redrawing } from "../../lib/dom.js";
import { live, watch } from "../../lib/live.js";
import { link } from "../../lib/router.js";
import { block, empty, heading, notice, problem, stateBadge } from "../../lib/widgets.js";
import { update } from "../install.js";
import { jobsSection } from "../services/jobs.js";
import { disable, enable, restart, rollBack, uninstall } from "../verbs.js";
import { logsTab } from "./logs.js";
import { overviewTab } from "./overview.js";
import { policyTab } from "./policy.js";
import { routesTab } from "./routes.js";
import { settingsTab } from "./settings.js";
import { archiveTab, controlTab } from "./slot-tabs.js";
import { storageTab } from "./storage.js";
import { toolsTab } from "./tools.js";

/** @import {Child, SlotName, Status, View} from "../../types.js" */

/**
 * @typedef {object} Tab
 * @property {string} name
 * @property {string} title
 * @property {(id: string) => View} view
 * @property {(mod: Status) => boolean} [isOffered]
 */

/** @type {(slot: SlotName) => (mod: Status) => boolean} */
const fills = (slot) => (mod) => mod.ui.some((entry) => entry.slot === slot);

/** @type {Tab[]} */
const TABS = [
  { name: "overview", title: "Overview", view: overviewTab },
  { name: "control", title: "Control", view: controlTab, isOffered: fills("control") },
  { name: "archive", title: "Archive", view: archiveTab, isOffered: fills("archive") },
  { name: "logs", title: "Logs", view: logsTab },
  { name: "routes", title: "Routes", view: routesTab },
  { name: "tools", title: "Tools", view: toolsTab },
  {
    name: "jobs",
    title: "Jobs",
    view: jobsSection,
    isOffered: (mod) => mod.permissions.services.includes("scheduler"),
  },
  { name: "storage", title: "Storage", view: storageTab },
  { name: "settings", title: "Settings", view: settingsTab },
  { name: "policy", title: "Policy", view: policyTab },
];

/** @type {(id: string, tab?: string) => View} */
export const modPage = (id, tab) => async (signal) => {
  const current = TABS.find(({ name }) => name === tab) ?? TABS[0];
  const [top, tabs, content] = [
    h("div", { class: "stack" }),
    h("nav", { class: "tabs", ariaLabel: "The mod's pages" }),
    h("div"),
  ];
  const missing = empty(`No mod is named ${id}`, h("a", { href: link("mods") }, "Go to the mods"));
  const [state, trouble] = [h("span", { role: "status" }), h("div", { class: "outcome" })];
  const whole = h("div", { class: "stack page" }, top, trouble, tabs, content);

  const rollback = button("Roll back", () => rollBack(id), { hidden: true });
  /** @type {Status | undefined} */
  let known;
  /** @param {Status} mod */
  const offerRollback = async (mod) => {
    const { rollbackTo } = await ask("GET", path`mods/${id}/timeline`, { signal }).catch(() => ({}));
    if (mod === known) rollback.hidden = !rollbackTo;
  };
  const drawTop = redrawing(top, (/** @type {Pick<Status, "name" | "description" | "enabled" | "release">} */ mod) => [
    h("a", { class: "crumb", href: link("mods") }, "← Mods"),
    heading(
      h("span", { class: "row" }, h("bdi", {}, mod.name), state),
      mod.description,
      mod.release && verbs(id, mod.enabled, rollback),
    ),
  ]);
  const drawState = redrawing(state, stateBadge);
  const drawTrouble = redrawing(trouble, errorNotice);
  const drawTabs = redrawing(tabs, (/** @type {string[][]} */ offered) =>
    offered.map(([name, title]) =>
      h("a", { href: link("mods", id, name), ariaCurrent: name === current.name ? "page" : null }, title),
    ),
  );
  /** @type {Promise<void> | null} */
  let filling = null;
  const fillTab = async () => fill(content, await current.view(id)(signal));

  watch(signal, () => {
    const mod = live.mods.get(id);
    [whole.hidden, missing.hidden] = [!mod, Boolean(mod)];
    if (!mod) return;
    const { name, description, enabled, release } = mod;
    const offered = TABS.filter((each) => each === current || (each.isOffered?.(mod) ?? true));
    /** @type {(tab: Tab) => string} */
    const titleOf = ({ name, title }) =>
      (name !== "settings" && mod.ui.find(({ slot }) => slot === name)?.title) || title;
    drawTop({ name, description, enabled, release });
    if (release && mod !== known) void offerRollback((known = mod));
    drawState(mod.state);
    drawTrouble({ error: mod.error, state: mod.state });
    drawTabs(release ? offered.map((each) => [each.name, titleOf(each)]) : []);
    if (release) filling ??= fillTab().catch((error) => fill(content, problem(error)));
  });
  await filling;
  return h("div", {}, whole, missing);
};

/**
 * An error may go on for a screenful, which would push the tabs out of sight. An invalid drop-in has none.
 *
 * @type {(mod: Pick<Status, "error" | "state">) => Child}
 */
function errorNotice({ error, state }) {
  if (!error) return null;
  const [first, ...rest] = state === "invalid" ? [error] : error.trim().split("\n");
  const node = notice(first, "bad");
  if (state === "invalid") node.append(h("p", {}, "Mend its folder, then choose Reload drop-ins in the list of mods."));
  if (rest.length)
    node.append(h("details", {}, h("summary", {}, "More"), block(rest.join("\n"), "The rest of the error")));
  return node;
}

/** @type {(id: string, isEnabled: boolean, rollback: HTMLElement) => HTMLElement[]} */
const verbs = (id, isEnabled, rollback) => [
  ...(isEnabled
    ? [button("Restart", () => restart(id)), button("Disable", () => disable(id), { "data-place": "switch" })]
    : [button("Enable", () => enable(id), { class: "primary", "data-place": "switch" })]),
  button("Update", () => update(/** @type {Status} */ (live.mods.get(id)))),
  rollback,
  button("Uninstall", () => uninstall(id), { class: "danger" }),
];
