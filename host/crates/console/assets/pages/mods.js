// The list of mods.

import { ask } from "../lib/api.js";
import { trafficCharts } from "../lib/charts.js";
import { button, buttons, closer, openDialog, toast } from "../lib/dialogs.js";
import { arrange, facts, h, redrawing, select } from "../lib/dom.js";
import { NOTHING, bytes, counted, since } from "../lib/format.js";
import { live, refresh, watch } from "../lib/live.js";
import { link } from "../lib/router.js";
import { empty, heading, matches, muted, prose, search, stateBadge, table } from "../lib/widgets.js";
import { askForServer } from "./connect.js";
import { hostsTable } from "./hosts.js";
import { askForPackage } from "./install.js";
import { disable, enable } from "./verbs.js";

/** @import {Status, Traffic, View} from "../types.js" */

const PAGE = 100;

/** @type {(mod: Status) => boolean} */
const needsAttention = ({ state, error, hosts }) =>
  Boolean(error || hosts?.some((there) => there.error)) ||
  ["failed", "invalid", "backoff", "needs-config"].includes(state);

/** @type {Record<string, (mod: Status) => boolean>} */
const STATES = {
  "All states": () => true,
  "Needs attention": needsAttention,
  Enabled: (mod) => mod.enabled,
  Disabled: (mod) => !mod.enabled,
};

/** @type {View} */
export function modsPage(signal) {
  /** @type {Map<string, ReturnType<typeof row>>} */
  const rows = new Map();
  let most = PAGE;
  const [summary, body, text] = [h("span"), h("tbody"), search("Filter by name or id", draw)];
  const state = select(
    Object.keys(STATES).map((name) => [name, name]),
    { ariaLabel: "State", onchange: draw },
  );
  const more = h("button", { onclick: () => ((most += PAGE), draw()) });
  const [firstVisit, noMatch] = [welcome(), empty("No mod matches", muted("Change the filter to see more."))];
  const grid = table("Mods", COLUMNS, body);
  const list = h("div", { class: "stack mods" }, h("div", { class: "row toolbar" }, text, state), grid, noMatch, more);
  const [fleet, reloading] = [h("div", { class: "outcome" }), button("Reload drop-ins", reload)];
  const drawFleet = redrawing(fleet, hostsTable);

  function draw() {
    drawFleet(live.hosts);
    reloading.hidden = live.hosts.length > 0;
    const all = [...live.mods.values()].sort((a, b) => (a.id < b.id ? -1 : 1));
    const wanted = all.filter((mod) => STATES[state.value](mod) && matches(text, mod.id, mod.name));
    const nodes = wanted.slice(0, most).map((mod) => {
      const drawn = rows.get(mod.id) ?? row(mod.id);
      rows.set(mod.id, drawn);
      drawn.update(mod);
      return drawn.node;
    });
    arrange(body, nodes);
    const [running, troubled] = [
      all.filter((mod) => mod.state === "running").length,
      all.filter(needsAttention).length,
    ];
    const parts = [counted(all.length, "mod"), `${running} running`, troubled && `${troubled} in need of attention`];
    summary.textContent = all.length ? parts.filter(Boolean).join(" · ") : "Nothing is installed.";
    more.textContent = `Show more (${wanted.length - most} left)`;
    [firstVisit.hidden, list.hidden] = [all.length > 0, !all.length];
    [grid.hidden, noMatch.hidden, more.hidden] = [!wanted.length, wanted.length > 0, wanted.length <= most];
  }

  watch(signal, draw);
  const actions = [
    reloading,
    button("Connect a server", askForServer),
    button("Install a mod", () => askForPackage(), { class: "primary" }),
  ];
  return h("div", { class: "stack page" }, heading("Mods", summary, actions), firstVisit, list, fleet);
}

/** @type {Parameters<typeof table>[1]} */
const COLUMNS = [
  "Mod",
  "State",
  ["Version", "roomy"],
  ["Uptime", "number roomy"],
  ["Restarts", "number roomy"],
  ["Memory", "number roomy"],
  ["Calls", "wide"],
  ["Errors", "wide"],
  ["Latency", "wide"],
  [h("span", { class: "unseen" }, "Action"), ""],
];

/**
 * @param {string} id
 * @returns {{node: HTMLTableRowElement, update: (mod: Status) => void}}
 */
function row(id) {
  const [name, state, action] = [h("th", { scope: "row" }), h("td"), h("td", { class: "number" })];
  const figures = ["roomy", "number roomy", "number roomy", "number roomy"].map((classes) =>
    h("td", { class: classes }),
  );
  const charts = [0, 1, 2].map(() => h("td", { class: "wide" }));
  const drawName = redrawing(name, (/** @type {string} */ title) => [
    h("a", { class: "name", href: link("mods", id), title }, title),
    h("span", { class: "name settings-help" }, id),
  ]);
  const drawState = redrawing(state, stateBadge);
  const drawFigures = figures.map((cell, index) =>
    redrawing(cell, (/** @type {string} */ text) => (index ? text : h("span", { class: "name version" }, text))),
  );
  const drawCharts = charts.map((cell, index) =>
    redrawing(cell, (/** @type {Traffic | null} */ traffic) => trafficCharts(traffic, 4)[index].chart),
  );
  const drawAction = redrawing(action, (/** @type {string} */ verb) => {
    const act = () => (verb === "Enable" ? enable(id) : disable(id));
    return verb && button(verb, act, { class: "small", ariaLabel: `${verb} ${id}` });
  });
  /** @param {Status} mod */
  const update = (mod) => {
    const activity = live.activity.get(id);
    const memory = bytes(mod.pids.length && activity?.memoryBytes);
    drawName(mod.name);
    drawState(mod.state);
    [mod.version ?? NOTHING, since(mod.startedAt), String(mod.restarts), memory].forEach((text, at) =>
      drawFigures[at](text),
    );
    drawCharts.forEach((drawChart) => drawChart(activity?.traffic ?? null));
    drawAction(mod.enabled ? "Disable" : mod.release ? "Enable" : "");
  };
  return { node: h("tr", {}, name, state, figures, charts, action), update };
}

/** @returns {HTMLElement} */
function welcome() {
  return empty(
    "Install your first mod",
    muted(
      "Drop a package on this page, or give its URL. MCP bundles, Biorouter extensions and BURROW mods work as they are.",
    ),
    button("Choose a package", () => askForPackage(), { class: "primary" }),
    muted("For an MCP server that is a command or a URL, choose Connect a server."),
  );
}

async function reload() {
  /** @type {{mods: {id: string, outcome: string, error?: string | null}[]}} */
  const { mods } = await ask("POST", "reload");
  await refresh();
  const changed = mods.filter(({ outcome }) => outcome !== "unchanged");
  if (!changed.length) return toast("No drop-in has changed.");
  openDialog(
    "Drop-ins",
    facts(changed.map(({ id, outcome, error }) => [id, prose(error ?? outcome)])),
    buttons(closer("Close")),
  );
}
