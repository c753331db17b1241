// A mod's life: its context, its activation and its cleanup.

import { createAgents, createConversations, createOperator } from "./conversations.mjs";
import { diagnosticRoutes } from "./diagnostics.mjs";
import { serialise } from "./json.mjs";
import { Hooks, Listeners } from "./listeners.mjs";
import { createLogger } from "./logger.mjs";
import { Deltas, createModels } from "./models.mjs";
import { Points } from "./points.mjs";
import { Routes } from "./routes.mjs";
import { createJobs, createScheduler } from "./scheduler.mjs";
import { Services } from "./services.mjs";
import { createStorage } from "./storage.mjs";
import { Tools, createMods } from "./tools.mjs";
import { createTracing } from "./tracing.mjs";
import { createSecrets, createSettings } from "./values.mjs";

/** @import { Activate, AddRoute, Cleanup, Context } from "./modhost.js" */

export class Mod {
  routes;
  tools = new Tools();
  points = new Points();
  jobs = new Listeners("job");
  events = new Listeners("event");
  hooks = new Hooks();
  deltas = new Deltas();
  #connection;
  #logger;
  #activate;
  #id;
  #isRegistering = true;
  /** @type {Promise<string> | undefined} */
  #registrations;
  /** @type {Cleanup | void} */
  #cleanup = undefined;

  /**
   * @param {import("./connection.mjs").Connection} connection
   * @param {Activate} activate
   * @param {Promise<string>} id
   */
  constructor(connection, activate, id) {
    this.#connection = connection;
    this.#logger = createLogger(connection);
    this.#activate = activate;
    this.#id = id;
    this.routes = new Routes(connection, this.#logger);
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
      this.#cleanup = await activate(this.#context(await this.#id));
    } finally {
      this.#isRegistering = false;
    }
    const [jobs, events, hooks] = [this.jobs.registrations(), this.events.registrations(), this.hooks.registrations()];
    const requires = Object.entries({ scheduler: jobs, events, hooks })
      .filter(([, registered]) => Object.keys(registered).length > 0)
      .map(([service]) => service);
    const [routes, tools] = [this.routes.registrations(), this.tools.registrations()];
    if ([routes, tools, jobs, events].flat().some((each) => each.transactional)) requires.push("storage");
    return serialise({ routes, tools, jobs, events, hooks, points: this.points.registrations(), requires });
  }

  /**
   * @param {string} id
   * @returns {Context}
   */
  #context(id) {
    const { freeze } = Object;
    /** @type {(method: string) => AddRoute} */
    const route = (method) => (path, handler, options) =>
      this.#register(() => this.routes.add(method, path, handler, options));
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
      logger: this.#logger,
      tracing: freeze(createTracing(this.#connection)),
      settings: freeze(createSettings(this.#connection)),
      secrets: freeze(createSecrets(this.#connection)),
      storage: freeze(createStorage(this.#connection)),
      user: freeze({
        storage: freeze(createStorage(this.#connection, { user: true })),
        secrets: freeze(createSecrets(this.#connection, { user: true })),
      }),
      api: freeze({
        get: route("GET"),
        post: route("POST"),
        put: route("PUT"),
        patch: route("PATCH"),
        delete: route("DELETE"),
      }),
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
