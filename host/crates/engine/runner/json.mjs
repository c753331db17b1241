// Between JSON and the mod's values, without the silent losses of `JSON.stringify` and `JSON.parse`.

import { randomUUID } from "node:crypto";
import { types } from "node:util";

/** Starts a string that stands in for a long integer, since Node 20 can neither write nor read one's digits. */
const STAND_IN = randomUUID();
const STAND_INS = new RegExp(`"${STAND_IN}(-?\\d+)"`, "g");

/**
 * @param {unknown} value
 * @returns {value is Record<string, any>}
 */
export function isObject(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/**
 * Such as `Object`, `Map` or `Response`. Unlike `instanceof`, this knows a package's own `Response` too, and does
 * not make Node load `fetch`.
 *
 * @param {unknown} value
 */
export function kindOf(value) {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}

/**
 * Throws for what JSON cannot hold.
 *
 * @param {unknown} value
 * @param {(value: unknown, source: unknown) => unknown} [replace] Gets each value as JSON holds it, and as it was given.
 */
export function serialise(value, replace = (plain) => plain) {
  let hasStandIns = false;
  /** @type {(this: any, key: string, given: any) => unknown} */
  function replacer(key, given) {
    // `toJSON` has already run, and has made these of an invalid `Date` and of a `Buffer`.
    const source = given === null || given?.type === "Buffer" ? this[key] : given;
    const plain = replace(plainOf(given, source, key, Array.isArray(this)), source);
    if (typeof plain !== "bigint") return plain;
    hasStandIns = true;
    return `${STAND_IN}${plain}`;
  }
  const text = JSON.stringify(value ?? null, replacer);
  if (text === undefined) throw unfit(`a ${typeof value}`, "");
  return hasStandIns ? text.replace(STAND_INS, "$1") : text;
}

/**
 * @param {any} value
 * @param {unknown} source
 * @param {string} key
 * @param {boolean} isItem In an array, what an object would leave out becomes `null`.
 * @returns {unknown}
 */
function plainOf(value, source, key, isItem) {
  if (typeof value === "number" && !Number.isFinite(value)) throw unfit(String(value), key);
  if (isItem && (typeof value === "function" || typeof value === "symbol")) throw unfit(`a ${typeof value}`, key);
  if (value === null && types.isDate(source)) throw unfit("an invalid Date", key);
  if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
  if (types.isTypedArray(source)) return [...source];
  if (Symbol.asyncIterator in value) throw unfit("a stream", key);
  if (value instanceof Error) return { ...value, name: value.name, message: value.message };

  const kind = kindOf(value);
  if (kind === "Object") return value;
  if (kind === "Set") return [...value];
  if (kind === "Map" || kind === "Headers") return objectOf([...value], key);
  if (types.isBoxedPrimitive(value)) return plainOf(value.valueOf(), undefined, key, isItem);
  // Such as a `Promise`, a `RegExp` or a `Blob`, which would be written as `{}`.
  if (Object.keys(value).length === 0) throw unfit(`an instance of ${kind}`, key);
  return value;
}

/**
 * @param {[any, unknown][]} entries
 * @param {string} key
 */
function objectOf(entries, key) {
  const hasPlainKeys = entries.every(([name]) => ["string", "number", "bigint"].includes(typeof name));
  const object = hasPlainKeys ? Object.fromEntries(entries) : {};
  if (Object.keys(object).length < entries.length) throw unfit("a Map whose keys are not distinct as text", key);
  return object;
}

/**
 * @param {string} what
 * @param {string} key
 */
function unfit(what, key) {
  return new TypeError(
    `${what}${key && `, at \`${key}\`,`} cannot be sent as JSON; await it, convert it or leave it out`,
  );
}

/**
 * An integer whose digits a number would change is read as a `BigInt`.
 *
 * @param {string} text
 * @returns {any}
 */
export function parse(text) {
  const parsed = JSON.parse(text);
  const marked = /\d{16}/.test(text) ? withStandIns(text) : text;
  if (marked.length === text.length) return parsed;
  return JSON.parse(marked, (_key, value) =>
    typeof value === "string" && value.startsWith(STAND_IN) ? BigInt(value.slice(STAND_IN.length)) : value,
  );
}

/** @param {string} json Known to be valid. */
function withStandIns(json) {
  let marked = "";
  let copied = 0;
  let isInString = false;
  // A pattern for a whole string would overflow the stack on a long one.
  for (const { 0: token, index } of json.matchAll(/\\.|"|-?\d[\d.eE+-]{15,}/g)) {
    if (token === '"') isInString = !isInString;
    if (isInString || !needsBigInt(token)) continue;
    marked += `${json.slice(copied, index)}"${STAND_IN}${token}"`;
    copied = index + token.length;
  }
  return marked + json.slice(copied);
}

/**
 * Past 308 digits it stays `Infinity`, since reading a `BigInt` takes more than linear time.
 *
 * @param {string} token
 */
function needsBigInt(token) {
  return /^-?\d{16,308}$/.test(token) && String(Number(token)) !== token;
}
