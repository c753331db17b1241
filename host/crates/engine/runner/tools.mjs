// The mod's tools, and its calls to those of other mods.

import { unlessError } from "./errors.mjs";
import { isObject, parse, serialise } from "./json.mjs";
import { serialiseProtected } from "./protected.mjs";

/** @import { Caller, Mods, Tool } from "./modhost.js" */

const DRAFT_07 = "http://json-schema.org/draft-07/schema#";

export class Tools {
  /** @type {Map<string, {registration: {transactional?: boolean}, handler: Tool["handler"]}>} */
  #byName = new Map();

  /**
   * The host checks the name, the schema and the availability.
   *
   * @param {Tool} tool
   */
  add({ name, description, inputSchema, handler, availability, annotations, transactional }) {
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
    const registration = { name, description, inputSchema: schema, availability, annotations, transactional };
    this.#byName.set(name, { registration, handler });
  }

  registrations() {
    return [...this.#byName.values()].map((tool) => tool.registration);
  }

  /**
   * @param {{name: string, arguments?: unknown, caller: Caller}} call
   * @param {AbortSignal} signal
   */
  async call({ name, arguments: args, caller }, signal) {
    const handler = this.#byName.get(name)?.handler;
    if (!handler) throw new Error(`there is no tool \`${name}\``);
    const agentId = (caller.kind === "agent" && caller.id) || null;
    const run = caller.session ?? null;
    const frozen = Object.freeze({ agentId, sessionId: run, conversationId: null, runId: run, caller, signal });
    return `{"json":${serialiseProtected(unlessError(await handler(args ?? {}, frozen)))}}`;
  }
}

/**
 * @param {import("./connection.mjs").Connection} connection
 * @returns {Mods}
 */
export function createMods(connection) {
  return {
    async call(mod, tool, args = {}, options) {
      const signals = [options?.signal, connection.currentCall()?.signal].filter((each) => each instanceof AbortSignal);
      const result = await connection.request("mods.call", { mod, tool, arguments: args }, { signals, isSlow: true });
      const value = "json" in result ? result.json : (result.structuredContent ?? result.content);
      if (result.isError) throw new Error(`the tool \`${tool}\` of \`${mod}\` failed: ${serialise(value)}`);
      return value;
    },
  };
}
