// A mod's life: its context, its activation and its cleanup.

import { createAgents, createConversations, createOperator } from "./conversations.mjs";
import { diagnosticRoutes } from "./diagnostics.mjs";
import { fileResponse } from "./file.mjs";
import { serialise } from "./json.mjs";
import { Hooks, Listeners } from "./listeners.mjs";
import { createLogger } from "./logger.mjs";
import { Deltas, createModels } from "./models.mjs";
import { Mounts } from "./mounts.mjs";
import { Points } from "./points.mjs";
import { Subscription } from "./response.mjs";
import { Routes } from "./routes.mjs";
import { createJobs, createScheduler } from "./scheduler.mjs";
import { Services } from "./services.mjs";
import { SocketRoutes, createPushes, topicsOf } from "./sockets.mjs";
import { createStorage } from "./storage.mjs";
import { Tools, createMods } from "./tools.mjs";
import { createTracing } from "./tracing.mjs";
import { createSecrets, createSettings } from "./values.mjs";

/** @import { Identity } from "./connection.mjs" */
/** @import { Activate, AddRoute, Cleanup, Context } from "./modhost.js" */

export class Mod {
  routes;
  mounts;
  sockets = new SocketRoutes();
  tools = new Tools();
  points = new Points();
  jobs = new Listeners("job");
  events = new Listeners("event");
  hooks = new Hooks();
  deltas = new Deltas();
  #connection;
  #logger;
  #activate;
  #identity;
  #isRegistering = true;
  /** @type {Promise<string> | undefined} */
  #registrations;
  /** @type {Cleanup | void} */
  #cleanup = undefined;

  /**
   * @param {import("./connection.mjs").Connection} connection
   * @param {Activate} activate
   * @param {Promise<Identity>} identity
   */
  constructor(connection, activate, identity) {
    this.#connection = connection;
    this.#logger = createLogger(connection);
    this.#activate = activate;
    this.#identity = identity;
    this.routes = new Routes(connection, this.#logger);
    this.mounts = new Mounts(connection, identity);
  }

  /** The host may ask again, but the mod's `activate` runs once. */
  activate() {
    return (this.#registrations ??= this.#runActivate());
  }

  async deactivate() {
    // What an unfinished activation opens must be closed too. One that failed was reported then.
    await this.#registrations?.catch(() => {});
    const cleanup = this.#cleanup;
    this.#cleanup = undefined;
    if (typeof cleanup === "function") await cleanup();
    else if (typeof cleanup?.close === "function") await cleanup.close();
    return "null";
  }

  async #runActivate() {
    const activate = this.#activate;
    try {
      this.#cleanup = await activate(this.#context(await this.#identity));
    } finally {
      this.#isRegistering = false;
    }
    const [jobs, events, hooks] = [this.jobs.registrations(), this.events.registrations(), this.hooks.registrations()];
    const requires = Object.entries({ scheduler: jobs, events, hooks })
      .filter(([, registered]) => Object.keys(registered).length > 0)
      .map(([service]) => service);
    const routes = [...this.routes.registrations(), ...this.mounts.registrations()];
    const [sockets, tools] = [this.sockets.registrations(), this.tools.registrations()];
    /** @type {{transactional?: boolean, [field: string]: unknown}[]} */
    const handlers = [routes, sockets, tools, jobs, events].flat();
    if (handlers.some((each) => each.transactional)) requires.push("storage");
    return serialise({ routes, sockets, tools, jobs, events, hooks, points: this.points.registrations(), requires });
  }

  /**
   * @param {Identity} identity
   * @returns {Context}
   */
  #context({ id, baseUrl, siteUrl }) {
    const { freeze } = Object;
    /** @type {(method: string) => AddRoute} */
    const route = (method) => (path, handler, options) =>
      this.#register(() => this.routes.add(method, path, handler, options));
    /** @type {Context["api"]} */
    const api = {
      get: route("GET"),
      post: route("POST"),
      put: route("PUT"),
      patch: route("PATCH"),
      delete: route("DELETE"),
      mount: (...mount) => this.#register(() => this.mounts.add(...mount)),
      topics: (topics) => new Subscription(topicsOf(topics)),
      file: fileResponse,
    };
    /** @type {Context["sockets"]} */
    const sockets = {
      handle: (...socket) => this.#register(() => this.sockets.add(...socket)),
      ...createPushes(this.#connection),
    };
    /** @type {Context["tools"]} */
    const tools = { register: (tool) => this.#register(() => this.tools.add(tool)) };
    /** @type {Context["points"]} */
    const points = { extend: (...point) => this.#register(() => this.points.add(...point)) };
    /** @type {Context["diagnostics"]} */
    const diagnostics = {
      register: (source) => this.#register(() => this.routes.addReserved(diagnosticRoutes(source))),
    };
    return freeze({
      id,
      baseUrl,
      siteUrl,
      logger: this.#logger,
      tracing: freeze(createTracing(this.#connection)),
      settings: freeze(createSettings(this.#connection)),
      secrets: freeze(createSecrets(this.#connection)),
      storage: freeze(createStorage(this.#connection)),
      user: freeze({
        storage: freeze(createStorage(this.#connection, { user: true })),
        secrets: freeze(createSecrets(this.#connection, { user: true })),
      }),
      api: freeze(api),
      sockets: freeze(sockets),
      tools: freeze(tools),
      points: freeze(points),
      mods: freeze(createMods(this.#connection)),
      diagnostics: freeze(diagnostics),
      ...this.#services(id),
    });
  }

  /** @param {string} id */
  #services(id) {
    const services = new Services(this.#connection, this.#logger);
    const jobs = createJobs(services);
    /** @type {import("./modhost.js").HostServices} */
    const all = {
      agents: createAgents(services),
      operator: createOperator(services),
      conversations: createConversations(services),
      models: createModels(services, this.deltas),
      scheduler: createScheduler(jobs, id),
      jobs: { ...jobs, handle: (...listener) => this.#register(() => this.jobs.add(...listener)) },
      events: { on: (...listener) => this.#register(() => this.events.add(...listener)) },
      hooks: {
        beforeTool: (...hook) => this.#register(() => this.hooks.add("before", ...hook)),
        afterTool: (...hook) => this.#register(() => this.hooks.add("after", ...hook)),
      },
      services: {
        call: (name, verb, input, options) => services.ask(`${name}.${verb}`, { input: input ?? null }, options, true),
      },
    };
    Object.values(all).forEach(Object.freeze);
    return all;
  }

  /** @param {() => void} add */
  #register(add) {
    if (!this.#isRegistering) throw new Error("register every handler before `activate` ends");
    add();
  }
}
