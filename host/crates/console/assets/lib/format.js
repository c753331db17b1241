// Numbers and times, for people.

export const NOTHING = "–";

/** @type {(value: number) => string} */
const brief = (value) => value.toLocaleString(undefined, { maximumFractionDigits: value < 1 ? 2 : value < 10 ? 1 : 0 });

/** @type {(count: number | undefined) => string} */
export const bytes = (count) =>
  !count ? NOTHING : count < 1e9 ? `${brief(count / 1e6)} MB` : `${brief(count / 1e9)} GB`;

/** @type {(count: number | null) => string} */
export const milliseconds = (count) =>
  count === null ? NOTHING : count < 1000 ? `${brief(count)} ms` : `${brief(count / 1000)} s`;

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(text: string) => string} */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * @param {string | null} time
 * @returns {string} How long ago that was, such as `3 h 20 min`.
 */
export function since(time) {
  if (!time) return NOTHING;
  const seconds = Math.max(0, Math.floor((Date.now() - Date.parse(time)) / 1000));
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min` : `${seconds} s`;
}

/**
 * @param {number} count Of milliseconds.
 * @returns {string} Such as `1 h 30 min`, with nothing rounded.
 */
export function interval(count) {
  const [d, h, min] = [count / 86_400_000, (count / 3_600_000) % 24, (count / 60_000) % 60].map(Math.floor);
  const parts = Object.entries({ d, h, min, s: (count % 60_000) / 1000 });
  return parts.flatMap(([unit, amount]) => (amount ? `${amount} ${unit}` : [])).join(" ");
}

const CLOCK = /** @type {const} */ ({ hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });
const DAY = /** @type {const} */ ({ month: "short", day: "numeric", ...CLOCK });
const [TIME, DATE_AND_TIME, WITH_YEAR] = [CLOCK, DAY, /** @type {const} */ ({ year: "numeric", ...DAY })].map(
  (options) => new Intl.DateTimeFormat(undefined, options),
);

/** @type {(time: string) => string} */
export const clock = (time) => TIME.format(new Date(time));

/** @type {(time: string) => string} */
export function dateAndTime(time) {
  const date = new Date(time);
  return (date.getFullYear() === new Date().getFullYear() ? DATE_AND_TIME : WITH_YEAR).format(date);
}

/** @type {(text: string) => string} */
// eslint-disable-next-line no-control-regex -- These are a terminal's colour codes.
export const withoutColours = (text) => text.replace(/\u001b\[[0-9;]*m/g, "");
