// A host that the application starts, or attaches to. `types.d.ts` describes each method.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, readdirSync, readlinkSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

import { open, path, unreachable } from "./api.mjs";
import { serve } from "./services.mjs";

export { HostError } from "./api.mjs";
export { ServiceError } from "./services.mjs";

/** @import { Host as Api, PointOptions, User } from "./types.js" */

/** @implements {Api} */
export class Host {
  #token;
  /** @type {(() => unknown)[]} */
  #onClose = [];

  /**
   * @param {string} url
   * @param {string} token
   */
  constructor(url, token) {
    this.url = url.replace(/\/$/, "");
    this.#token = token;
  }

  /** @param {string} root */
  static attach(root) {
    const announced = announcement(root);
    if (!announced) throw unreachable(`no host is running on ${root}; use Host.start`);
    return new Host(announced.localUrl ?? announced.url, readFileSync(join(root, "operator.token"), "utf8").trim());
  }

  /** @param {string} root */
  static async start(root, { listen = "127.0.0.1:0", program = "modhost" } = {}) {
    if (announcement(root)) return Host.attach(root);
    const words = ["--root", root, "serve", "--listen", listen];
    const child = spawn(program, words, { stdio: ["ignore", "inherit", "inherit"] });
    await once(child, "spawn").catch(({ message }) => {
      throw unreachable(`${message}; install modhost, or pass \`program\``);
    });
    const exited = once(child, "exit");
    while (!announcement(root)) {
      if (await Promise.race([exited, sleep(20)])) throw unreachable(`${program} has exited; see its output`);
    }
    const host = Host.attach(root);
    host.#onClose.push(() => child.kill() && exited);
    return host;
  }

  async close() {
    for (const step of this.#onClose.splice(0)) await step();
  }

  /** @type {Api["chain"]} */
  chain = (name, options) => this.#declare(name, "chain", options);
  /** @type {Api["first"]} */
  first = (name, options) => this.#declare(name, "first", options);
  /** @type {Api["all"]} */
  all = (name, options) => this.#declare(name, "all", options);

  /** @type {Api["serve"]} */
  async serve(name, methods, { port = 0 } = {}) {
    /** @param {string} url */
    const declare = async (url) =>
      (await this.request("PUT", path("services", name), { url, methods: Object.keys(methods) })).token;
    const server = await serve(methods, declare, port);
    this.#onClose.push(() => server.close().closeAllConnections());
  }

  /** @type {Api["callTool"]} */
  async callTool(mod, tool, args = {}, user) {
    const result = await (user
      ? this.request("POST", "user-calls", { user: known(user), mod, tool, arguments: args })
      : this.request("POST", path("mods", mod, "tools", tool), args));
    return "json" in result ? result.json : result;
  }

  /** @type {Api["userToken"]} */
  userToken = async (user, ttlMs) => (await this.request("POST", "user-tokens", { ...known(user), ttlMs })).token;
  /** @type {Api["eraseUser"]} */
  eraseUser = async (id) => (await this.request("DELETE", path("users", id))).mods;
  /** @type {Api["emit"]} */
  emit = (name, payload, id) => this.request("POST", "emit", { name, payload, id });
  /** @type {Api["mods"]} */
  mods = async () => (await this.request("GET", "mods")).mods;
  /** @type {Api["status"]} */
  status = (mod) => this.request("GET", path("mods", mod));
  /** @type {Api["install"]} */
  install = (source, options) => this.request("POST", "mods", { source, ...options });
  /** @type {Api["enable"]} */
  enable = (mod) => this.request("POST", path("mods", mod, "enable"));
  /** @type {Api["disable"]} */
  disable = (mod) => this.request("POST", path("mods", mod, "disable"));
  /** @type {Api["rollback"]} */
  rollback = (mod, options) => this.request("POST", path("mods", mod, "rollback"), options);
  /** @type {Api["uninstall"]} */
  uninstall = (mod, { purge = false } = {}) => this.request("DELETE", `${path("mods", mod)}?purge=${purge}`);
  /** @type {Api["settings"]} */
  settings = async (mod) => (await this.request("GET", path("mods", mod, "settings"))).settings;
  /** @type {Api["setSetting"]} */
  setSetting = (mod, key, value) => this.request("PUT", path("mods", mod, "settings", key), value);
  /** @type {Api["setSecret"]} */
  setSecret = (mod, key, value) => this.request("PUT", path("mods", mod, "secrets", key), value);
  /** @type {Api["setPolicy"]} */
  setPolicy = (mod, key, value) => this.request("PUT", path("mods", mod, "policy", key), value);

  /** @returns {ReturnType<Api["changes"]>} */
  async *changes() {
    const input = await open(this.url, this.#token, { method: "GET", path: "changes" });
    try {
      for await (const line of createInterface({ input })) {
        if (line.startsWith("data:")) yield JSON.parse(line.slice(5)).id ?? null;
      }
    } finally {
      input.destroy();
    }
  }

  /** @type {Api["request"]} */
  async request(method, path, body) {
    return JSON.parse(await text(await open(this.url, this.#token, { method, path, body })));
  }

  /**
   * @param {string} name
   * @param {string} mode
   * @param {PointOptions} [options]
   */
  async #declare(name, mode, options) {
    await this.request("PUT", path("points", name), { ...options, mode });
    /** @type {(input: unknown, user?: User) => Promise<any>} */
    const run = async (input, user) => {
      const result = await this.request("POST", path("points", name, "run"), { input, user: user && known(user) });
      return mode === "all" ? result.outputs : result.output;
    };
    return { run };
  }
}

/** @type {(user: User) => User} An application's own record may hold more, such as a password's hash. */
const known = ({ id, claims }) => ({ id, claims });

/**
 * Nothing, unless the process that wrote it still has the root open. Another may have its port by now.
 *
 * @param {string} root
 * @returns {{url: string, localUrl?: string} | undefined}
 */
function announcement(root) {
  /** @type {<Value>(read: () => Value) => Value | undefined} */
  const unlessGone = (read) => {
    try {
      return read();
    } catch {
      return undefined;
    }
  };
  return unlessGone(() => {
    const announced = JSON.parse(readFileSync(join(root, "host.json"), "utf8"));
    const [folder, lock] = [`/proc/${announced.pid}/fd`, realpathSync(join(root, "host.lock"))];
    const holdsLock = readdirSync(folder).some((name) => unlessGone(() => readlinkSync(join(folder, name))) === lock);
    return holdsLock ? announced : undefined;
  });
}
