// What the mod gives, as JSON.

/**
 * @param {unknown} value
 * @returns {value is Record<string, any>}
 */
export function isObject(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/**
 * Throws for what JSON cannot hold, where `JSON.stringify` would sometimes give `undefined`.
 *
 * @param {unknown} value
 * @param {(key: string, value: unknown) => unknown} [replacer]
 */
export function serialise(value, replacer) {
  const text = JSON.stringify(value ?? null, replacer);
  if (text === undefined) throw new TypeError(`this ${typeof value} cannot be sent as JSON`);
  return text;
}
