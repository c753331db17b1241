// `context.storage`. In the handler of a transactional call, its requests are part of that transaction.

import { HostError } from "./errors.mjs";

/** @import { Collection, Storage, StorageChange } from "./modhost.js" */

/** Numbers get leading zeros up to this width, so that they are in order. */
const ID_DIGITS = 20;

/**
 * @param {import("./connection.mjs").Connection} connection
 * @param {{user?: true}} [scope] Whose keys they are.
 * @returns {Storage}
 */
export function createStorage(connection, scope) {
  /** @type {WeakMap<object, Promise<unknown>>} Keeps two parts of one call from taking the same id. */
  const counting = new WeakMap();
  /**
   * @param {string} verb
   * @param {object} params
   */
  async function ask(verb, params) {
    try {
      return await connection.request(`storage.${verb}`, { ...params, ...scope });
    } catch (error) {
      throw error instanceof HostError ? Object.assign(new Error(error.message), { code: error.code }) : error;
    }
  }
  /** @param {StorageChange[]} changes */
  const write = async (changes) => void (await ask("write", { changes }));

  /** @type {Storage} */
  const storage = {
    write,
    entry: (key) => ask("get", { key }),
    get: async (key) => (await storage.entry(key))?.value,
    put: (key, value, { ttlMs, ifVersion } = {}) => write([{ key, value: value ?? null, ttlMs, ifVersion }]),
    delete: (key) => write([{ key, delete: true }]),
    list: ({ prefix, reverse, limit, cursor } = {}) => ask("list", { prefix, reverse, limit, cursor }),
    collection: (name) => Object.freeze(collectionOf(storage, `${escaped(name)}/`)),
    async nextId(name) {
      const call = connection.currentTransaction();
      if (!call) throw new Error("nextId needs a handler that is registered with `transactional: true`");
      const key = `${escaped(name)}#id`;
      const count = async () => {
        const id = ((await storage.get(key)) ?? 0) + 1;
        await storage.put(key, id);
        return id;
      };
      const next = (counting.get(call) ?? Promise.resolve()).then(count, count);
      counting.set(call, next);
      return next;
    },
  };
  return storage;
}

/**
 * @param {Storage} storage
 * @param {string} prefix
 * @returns {Collection}
 */
function collectionOf(storage, prefix) {
  /** @param {string | number} key */
  function keyOf(key) {
    if (typeof key === "string") return prefix + key;
    if (Number.isSafeInteger(key) && key >= 0) return prefix + String(key).padStart(ID_DIGITS, "0");
    throw new TypeError(`a record's key is a string, or a whole number from 0, and not ${String(key)}`);
  }
  /** @type {Collection} */
  const collection = {
    keyOf,
    get: async (key) => storage.get(keyOf(key)),
    put: async (key, value, options) => storage.put(keyOf(key), value, options),
    delete: async (key) => storage.delete(keyOf(key)),
    async list(listing = {}) {
      const { items, nextCursor } = await storage.list({ ...listing, prefix: prefix + (listing.prefix ?? "") });
      return { items: items.map((item) => ({ ...item, key: item.key.slice(prefix.length) })), nextCursor };
    },
    async all() {
      const values = [];
      for (let cursor; cursor !== null; ) {
        /** @type {import("./modhost.js").Page<{value: any}>} */
        const page = await collection.list({ limit: 1000, cursor });
        values.push(...page.items.map((item) => item.value));
        cursor = page.nextCursor;
      }
      return values;
    },
  };
  return collection;
}

/**
 * Keeps one collection's keys from starting with another's prefix.
 *
 * @param {string} name
 */
function escaped(name) {
  return name.replaceAll("%", "%25").replaceAll("/", "%2F");
}
