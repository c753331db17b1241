// Keeps a slot's frame in step with its mod: a new release gets a new frame, and a disabled mod has none.

import { ask, path } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { live, watch } from "../lib/live.js";
import { guardDraft, mayDiscard } from "../lib/router.js";
import { BASE } from "../lib/session.js";
import { muted, notice, problem } from "../lib/widgets.js";
import { openFrame } from "./frame.js";

/** @import {Agent, Child, Contribution, SlotName, Status} from "../types.js" */

/** After this long, a page that shows nothing can be loaded again. */
const PATIENCE_MS = 3000;

/**
 * @param {string} id
 * @param {SlotName} name
 * @param {AbortSignal} signal
 * @param {HTMLElement} [toolbar]
 * @returns {{node: HTMLElement, setDate: (date: string) => void}} The node is hidden while the slot is empty.
 */
export function slot(id, name, signal, toolbar) {
  const [news, content] = [h("div", { class: "outcome" }), h("div", { class: "stack outcome" })];
  const waiting = h("div", { class: "row outcome" });
  const node = h("section", { class: "card stack", hidden: true }, toolbar, news, content, waiting);
  /** @type {ReturnType<typeof openFrame> | null} */
  let frame = null;
  let [shown, date, showing] = ["", "", new AbortController()];

  /** @type {(mod: Status, entry: Status["ui"][number], until: AbortSignal) => Promise<void>} */
  const show = async (mod, { entry, title }, until) => {
    /** @type {[{key: string, contributions: Contribution[]}, Agent[]]} */
    const [{ key, contributions }, agents] = await Promise.all([
      ask("GET", path`mods/${id}/ui`, { signal: until }),
      agentsFor(mod, name),
    ]);
    if (until.aborted) return;
    const file = entry.split("/").map(encodeURIComponent).join("/");
    const start = {
      modId: id,
      slot: name,
      entry: new URL(path`console/files/${id}/${key}/` + file, BASE).href,
      routes: new URL(path`api/mods/${id}/`, BASE).href,
      runtimeScope: BASE.href,
      date: () => date,
      agents: agents.map((agent) => ({ id: agent.id, name: agent.id, enabled: true })),
    };
    const url = new URL(path`console/frames/${id}/${key}`, BASE);
    frame = openFrame(url, `${mod.name}: ${title ?? name}`, until, start, () => fill(waiting));
    fill(content, name === "settings" && introduction(contributions, title ?? mod.name), frame.node);
  };

  const follow = (isForced = false) => {
    const mod = live.mods.get(id);
    const entry = mod?.ui.find((each) => each.slot === name);
    const wanted = entry ? JSON.stringify([mod?.release, entry.entry]) : "";
    if (wanted === shown) return;
    if (wanted && frame?.isDirty() && !isForced) {
      const onclick = async () => (await mayDiscard()) && follow(true);
      const offer = [
        notice("The mod has a new release. This page follows once your changes are saved.", "info"),
        h("button", { onclick }, "Load it now"),
      ];
      if (!news.firstChild) fill(news, h("div", { class: "row" }, offer));
      return;
    }
    showing.abort();
    [shown, frame, showing, node.hidden] = [wanted, null, new AbortController(), !wanted];
    fill(news);
    fill(content);
    if (!mod || !entry) return;
    const until = AbortSignal.any([signal, showing.signal]);
    const reload = h("button", { hidden: true, onclick: () => ((shown = ""), follow()) }, "Load it again");
    fill(waiting, muted("Loading…"), reload);
    setTimeout(() => (reload.hidden = false), PATIENCE_MS);
    show(mod, entry, until).catch((error) => {
      if (until.aborted) return;
      reload.hidden = false;
      fill(content, problem(error));
      fill(waiting, reload);
    });
  };

  guardDraft(signal, () => frame?.isDirty() ?? false);
  watch(signal, () => follow());
  return { node, setDate: (next) => ((date = next), frame?.tell({ type: "date", date })) };
}

/**
 * A page learns no more than its mod's process may.
 *
 * @type {(mod: Status, name: SlotName) => Promise<Agent[]>}
 */
const agentsFor = async (mod, name) =>
  name === "settings" && mod.permissions.services.includes("agents") ? (await ask("GET", "agents")).agents : [];

/** @type {(contributions: Contribution[], title: string) => Child} */
function introduction(contributions, title) {
  if (!contributions.length) return h("h2", {}, title);
  return contributions.map(({ title, description, panes }) => {
    const texts = new Set([description, ...panes.map((pane) => pane.capability === "settingsUi" && pane.description)]);
    const unsupported = panes.filter((pane) => pane.capability !== "settingsUi").map((pane) => pane.title);
    return [
      h(
        "div",
        {},
        h("h2", {}, title),
        [...texts].map((text) => text && muted(text)),
      ),
      unsupported.length > 0 &&
        notice(`${unsupported.join(" and ")}: this manages BURROW's API targets, which modhost does not have.`),
    ];
  });
}
