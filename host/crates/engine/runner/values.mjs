// `context.settings` and `context.secrets`.

/** @typedef {import("./connection.mjs").Connection} Connection */

/**
 * @param {Connection} host
 * @returns {import("./modhost.js").Settings}
 */
export function createSettings(host) {
  return {
    async get(key, fallback) {
      const value = await host.request("settings.get", { key });
      if (value !== null || fallback === undefined || fallback === null) return value;
      // It is asked for again, since it may have been set between the two requests.
      return (await host.request("settings.has", { key })) ? host.request("settings.get", { key }) : fallback;
    },
    async set(key, value) {
      await (value === undefined
        ? host.request("settings.delete", { key })
        : host.request("settings.set", { key, value }));
      return value;
    },
    delete: (key) => host.request("settings.delete", { key }),
  };
}

/**
 * @param {Connection} host
 * @param {{user?: true}} [scope] Whose secrets they are.
 * @returns {import("./modhost.js").Secrets}
 */
export function createSecrets(host, scope) {
  /** @param {string} key */
  const clear = (key) => host.request("secrets.clear", { key, ...scope });
  return {
    get: (key) => host.request("secrets.get", { key, ...scope }),
    async set(key, value) {
      await ((value ?? "") === "" ? clear(key) : host.request("secrets.set", { key, value, ...scope }));
      return true;
    },
    has: (key) => host.request("secrets.has", { key, ...scope }),
    clear,
  };
}
