// Keeps a slot's frame in step with its mod: a new release gets a new frame, and a disabled mod has none.
// A frame that holds a draft stays until that is saved or discarded.

import { ask, path } from "../lib/api.js";
import { fill, h, redrawing } from "../lib/dom.js";
import { live, watch } from "../lib/live.js";
import { guardDraft, mayDiscard } from "../lib/router.js";
import { BASE } from "../lib/session.js";
import { muted, notice, problem } from "../lib/widgets.js";
import { openFrame } from "./frame.js";

/** @import {Agent, Child, Contribution, SlotName, Status} from "../types.js" */

/** After this long, a page that shows nothing can be loaded again. */
const PATIENCE_MS = 3000;
/** The states in which a call is answered, or held until it can be. */
const ANSWERING = ["running", "idle", "starting", "standby"];
const NEW_RELEASE = ["The mod has a new release. This page follows once your changes are saved.", "Load it now"];
const GONE = ["The mod has no such page now. Your changes stay here, to be saved when it is back.", "Discard them"];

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
  let [shown, wasDown, date, showing] = ["", false, "", new AbortController()];

  /** @type {(mod: Status, entry: Status["ui"][number], until: AbortSignal, onReady: (hasEnded: boolean) => void) => Promise<void>} */
  const show = async (mod, { entry, title }, until, onReady) => {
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
    frame = openFrame(url, `${mod.name}: ${title ?? name}`, until, start, onReady);
    fill(content, name === "settings" && introduction(contributions, title ?? mod.name), frame.node);
  };

  const drawNews = redrawing(news, (/** @type {string[] | null} */ offer) => {
    const onclick = async () => (await mayDiscard()) && follow(true);
    return offer && h("div", { class: "row" }, notice(offer[0], "info"), h("button", { onclick }, offer[1]));
  });

  const follow = (isForced = false) => {
    const mod = live.mods.get(id);
    const entry = mod?.ui.find((each) => each.slot === name);
    const wanted = entry ? JSON.stringify([mod?.release, entry.entry]) : "";
    const isDown = !mod || !ANSWERING.includes(mod.state);
    // A page that was opened while its mod was down has failed to read what it shows.
    const isCurrent = wanted === shown && !(wasDown && !isDown);
    const keepsDraft = !isForced && frame?.isDirty();
    drawNews(wanted === shown || !keepsDraft ? null : wanted ? NEW_RELEASE : GONE);
    if (isCurrent || keepsDraft) return;
    showing.abort();
    [shown, wasDown, frame, showing, node.hidden] = [wanted, isDown, null, new AbortController(), !wanted];
    fill(content);
    if (!mod || !entry) return;
    const until = AbortSignal.any([signal, showing.signal]);
    const reload = h("button", { hidden: true, onclick: () => ((shown = ""), follow(true)) }, "Load it again");
    const offerReload = () => ((reload.hidden = false), fill(waiting, reload));
    fill(waiting, muted("Loading…"), reload);
    setTimeout(() => (reload.hidden = false), PATIENCE_MS);
    show(mod, entry, until, (hasEnded) => (hasEnded ? offerReload() : fill(waiting))).catch((error) => {
      if (until.aborted) return;
      fill(content, problem(error));
      offerReload();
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
