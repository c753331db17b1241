// The mod's tools.

import { unlessError } from "./errors.mjs";
import { isObject, parse, serialise } from "./json.mjs";
import { serialiseProtected } from "./protected.mjs";

/** @import { Tool } from "./modhost.js" */

const DRAFT_07 = "http://json-schema.org/draft-07/schema#";

export class Tools {
  /** @type {Map<string, {registration: object, handler: Tool["handler"]}>} */
  #byName = new Map();

  /**
   * The host checks the name, the schema and the availability.
   *
   * @param {Tool} tool
   */
  add({ name, description, inputSchema, handler, availability, annotations }) {
    /** @param {string} why */
    const invalid = (why) => new TypeError(`the tool \`${name}\` ${why}`);
    if (typeof name !== "string") throw new TypeError("a tool needs a `name`");
    if (this.#byName.has(name)) throw invalid("is already registered");
    if (typeof description !== "string" || !description.trim()) throw invalid("needs a `description`");
    if (!isObject(inputSchema) || inputSchema.type !== "object") {
      throw invalid('needs an `inputSchema` with `type: "object"`');
    }
    if (typeof handler !== "function") throw invalid("needs a `handler` function");
    // A copy, since a mod may change one schema object between registrations.
    const schema = { $schema: DRAFT_07, ...parse(serialise(inputSchema)) };
    const registration = { name, description, inputSchema: schema, availability, annotations };
    this.#byName.set(name, { registration, handler });
  }

  registrations() {
    return [...this.#byName.values()].map((tool) => tool.registration);
  }

  /**
   * @param {{name: string, arguments?: unknown, caller: {kind: string, id?: string, session?: string}}} call
   * @param {AbortSignal} signal
   */
  async call({ name, arguments: args, caller }, signal) {
    const handler = this.#byName.get(name)?.handler;
    if (!handler) throw new Error(`there is no tool \`${name}\``);
    const agentId = (caller.kind === "agent" && caller.id) || null;
    const run = caller.session ?? null;
    const frozen = Object.freeze({ agentId, sessionId: run, conversationId: null, runId: run, signal });
    return `{"json":${serialiseProtected(unlessError(await handler(args ?? {}, frozen)))}}`;
  }
}
