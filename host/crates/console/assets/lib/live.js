// The mods as they are now. The host says which one has changed, and the page asks for its status.

import { ask, follow, isRefusal, path, pause } from "./api.js";

/** @import {Activity, Host, Status} from "../types.js" */

const ACTIVITY_MS = 3000;
const GATHERING_MS = 60;
/** Past this many, one request for all is quicker. */
const MOST_ASKED_SINGLY = 4;
/** No mod has this id. */
const ALL = "";

export const live = {
  /** @type {Map<string, Status>} */
  mods: new Map(),
  /** @type {Map<string, Activity>} */
  activity: new Map(),
  /** @type {Host[]} Empty unless this is a fleet. */
  hosts: [],
  isOnline: true,
};

const changes = new EventTarget();
/** @type {Set<string>} */
const stale = new Set();
/** Readings take turns, so that an older one never replaces a newer one. */
let reading = Promise.resolve();

/**
 * Calls `draw` now, after each change, and each second, for the clocks.
 *
 * @param {AbortSignal} signal
 * @param {() => void} draw
 */
export function watch(signal, draw) {
  changes.addEventListener("change", draw, { signal });
  draw();
}

/**
 * @param {string} [id] Without one, all mods.
 * @returns {Promise<void>} Resolves once the pages show what the host has said.
 */
export function refresh(id = ALL) {
  stale.add(id);
  return (reading = reading.then(readStale).catch(() => void stale.add(ALL)));
}

/**
 * Resolves once the mods are known, and goes on until the signal fires.
 *
 * @param {AbortSignal} signal
 */
export async function start(signal) {
  await readAll();
  void follow("changes", {
    signal,
    onEvent: (name, data) => void refresh(name === "skipped" ? ALL : JSON.parse(data).id),
    onState(isOpen) {
      live.isOnline = isOpen;
      announce();
      if (isOpen) void refresh();
    },
  });
  void pollActivity(signal);
  const clock = setInterval(() => document.hidden || announce(), 1000);
  signal.addEventListener("abort", () => clearInterval(clock));
}

function announce() {
  changes.dispatchEvent(new Event("change"));
}

async function readStale() {
  if (!stale.size) return;
  await new Promise((resolve) => setTimeout(resolve, GATHERING_MS));
  const ids = [...stale];
  stale.clear();
  await (ids.includes(ALL) || ids.length > MOST_ASKED_SINGLY ? readAll() : Promise.all(ids.map(readOne)));
  announce();
}

async function readAll() {
  /** @type {{mods: Status[]}} */
  const { mods } = await ask("GET", "mods");
  live.mods = new Map(mods.map((mod) => [mod.id, mod]));
}

/** @param {string} id */
async function readOne(id) {
  try {
    live.mods.set(id, await ask("GET", path`mods/${id}`));
  } catch (error) {
    if (!isRefusal(error, "mod_not_found")) throw error;
    live.mods.delete(id);
  }
}

/** @param {AbortSignal} signal */
async function pollActivity(signal) {
  while (!signal.aborted) {
    const began = performance.now();
    const answer = document.hidden ? null : await ask("GET", "activity", { signal }).catch(() => null);
    if (answer) {
      live.activity = new Map(Object.entries(answer.mods));
      live.hosts = answer.hosts ?? [];
      if (stale.size) void refresh();
      announce();
    }
    // Reading the memory of a thousand processes is work, so a busy host is asked less often.
    await pause(Math.max(ACTIVITY_MS, 20 * Math.min(performance.now() - began, ACTIVITY_MS)), signal);
  }
}
