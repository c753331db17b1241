// How kinds, numbers and times are written.

/** @import {Kind} from "./types.js" */

/** @type {Record<Kind, {label: string, one: string, many: string}>} */
export const KINDS = {
  playbook: { label: "Playbook", one: "playbook", many: "playbooks" },
  signal: { label: "Signal", one: "signal", many: "signals" },
  rule: { label: "Rule", one: "rule", many: "rules" },
  strategy: { label: "Strategy", one: "strategy", many: "strategies" },
  avoid: { label: "Avoid", one: "thing to avoid", many: "things to avoid" },
};

/** @type {(count: number, one: string, many?: string) => string} */
export const counted = (count, one, many = `${one}s`) => `${count.toLocaleString()} ${count === 1 ? one : many}`;

/** @type {(share: number) => string} */
export const percent = (share) => `${Math.round(share * 100)}%`;

/** @type {(time: string) => string} */
export const moment = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/** @type {(day?: string) => string} How far this browser is ahead of UTC on that day, or today. */
export const utcOffsetMinutes = (day) => String(-(day ? new Date(`${day}T12:00`) : new Date()).getTimezoneOffset());

/** @type {(day: string) => string} A date with no time is parsed as UTC's. */
export const shortDay = (day) =>
  new Date(day).toLocaleDateString([], { day: "numeric", month: "short", timeZone: "UTC" });
