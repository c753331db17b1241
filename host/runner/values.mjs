// `context.settings` and `context.secrets`.

/** @typedef {import("./connection.mjs").Connection} Connection */

/**
 * @param {Connection} host
 * @returns {import("./modhost.js").Settings}
 */
export function createSettings(host) {
  return {
    get: async (key, fallback) => (await host.request("settings.get", { key })) ?? fallback ?? null,
    async set(key, value) {
      await host.request("settings.set", { key, value: value ?? null });
      return value;
    },
    delete: (key) => host.request("settings.delete", { key }),
  };
}

/**
 * @param {Connection} host
 * @returns {import("./modhost.js").Secrets}
 */
export function createSecrets(host) {
  /** @param {string} key */
  const clear = (key) => host.request("secrets.clear", { key });
  return {
    get: (key) => host.request("secrets.get", { key }),
    async set(key, value) {
      await ((value ?? "") === "" ? clear(key) : host.request("secrets.set", { key, value }));
      return true;
    },
    has: (key) => host.request("secrets.has", { key }),
    clear,
  };
}
