// The handlers that the host calls by itself: those of jobs and events, and hooks.

import { unlessError } from "./errors.mjs";
import { serialise } from "./json.mjs";
import { serialiseProtected, withoutProtected } from "./protected.mjs";

/** @import { Caller, Delivery, Hook, HookOptions, Listener, TransactionalOptions } from "./modhost.js" */

/** The handlers of jobs, or those of events. */
export class Listeners {
  /** @type {Map<string, {handler: Listener} & TransactionalOptions>} */
  #byName = new Map();
  /** @type {Set<string>} The jobs whose handlers have not settled. */
  #running = new Set();
  #kind;

  /** @param {string} kind */
  constructor(kind) {
    this.#kind = kind;
  }

  /**
   * The host checks the name and the timeout.
   *
   * @param {string} name
   * @param {Listener} handler
   * @param {TransactionalOptions} [options]
   */
  add(name, handler, { timeoutMs, transactional } = {}) {
    if (typeof handler !== "function") throw new TypeError(`the ${this.#kind} \`${name}\` needs a handler function`);
    if (this.#byName.has(name)) throw new TypeError(`the ${this.#kind} \`${name}\` already has a handler`);
    this.#byName.set(name, { handler, timeoutMs, transactional });
  }

  registrations() {
    return [...this.#byName].map(([name, { timeoutMs, transactional }]) => ({ name, timeoutMs, transactional }));
  }

  /**
   * @param {{handler: string, delivery: Delivery, payload: unknown}} call
   * @param {AbortSignal} signal
   */
  async call({ handler: name, delivery, payload }, signal) {
    const handler = this.#byName.get(name)?.handler;
    if (!handler) throw new Error(`the ${this.#kind} \`${name}\` has no handler`);
    // A handler that was told to cancel may not have stopped, and the host cannot see that.
    if (this.#running.has(delivery.name)) throw new Error("its last attempt was cancelled, and has not stopped yet");
    if (this.#kind === "job") this.#running.add(delivery.name);
    try {
      const result = unlessError(await handler(payload, Object.freeze({ ...delivery, signal })));
      // A run's result is stored in the clear. Nothing reads an event's, which must not fail a delivery that was made.
      return this.#kind === "job" ? serialiseProtected(result) : "null";
    } finally {
      this.#running.delete(delivery.name);
    }
  }
}

export class Hooks {
  /** @type {Map<string, {handler: Hook<any>, options: HookOptions}>} */
  #byMoment = new Map();

  /**
   * @param {"before" | "after"} moment
   * @param {Hook<any>} handler
   * @param {HookOptions} [options]
   */
  add(moment, handler, { timeoutMs, onFailure } = {}) {
    if (typeof handler !== "function") throw new TypeError(`${moment}Tool needs a handler function`);
    if (this.#byMoment.has(moment)) throw new TypeError(`a mod has one ${moment}Tool hook; call the others from it`);
    this.#byMoment.set(moment, { handler, options: { timeoutMs, onFailure } });
  }

  registrations() {
    return Object.fromEntries([...this.#byMoment].map(([moment, { options }]) => [moment, options]));
  }

  /**
   * @param {"before" | "after"} moment
   * @param {{mod: string, tool: string, arguments: unknown, caller: Caller, outcome?: any}} call
   * @param {AbortSignal} signal
   */
  async call(moment, { mod, tool, arguments: args, caller, outcome }, signal) {
    const handler = this.#byMoment.get(moment)?.handler;
    if (!handler) throw new Error(`there is no ${moment}Tool hook`);
    // A `BigInt` would make many a guard throw, or skip a check of numbers, and so let the call pass.
    const rounded = JSON.parse(serialise(args));
    const use = { mod, tool, arguments: rounded, agentId: caller.id ?? null, sessionId: caller.session ?? null };
    const result = outcome ? { outcome, failed: Boolean(outcome.error || outcome.isError), text: textOf(outcome) } : {};
    const verdict = await handler(Object.freeze({ ...use, ...result }), Object.freeze({ signal }));
    return JSON.stringify(verdictOf(moment, verdict));
  }
}

/**
 * @param {"before" | "after"} moment
 * @param {any} verdict
 */
function verdictOf(moment, verdict) {
  const { decision, message } = verdict ?? { decision: "pass" };
  if (decision === "pass") return moment === "before" ? { decision } : null;
  // A guard that returns `false` must not be taken to pass.
  if (!["warn", "block"].includes(decision) || typeof message !== "string") {
    throw new TypeError('a hook returns nothing, or {decision: "warn" or "block", message}');
  }
  return { decision: moment === "before" ? decision : "warn", message: withoutProtected(message).toWellFormed() };
}

/** @param {{json?: unknown, content?: {text?: unknown}[], error?: {message: string}}} outcome */
function textOf({ json, content, error }) {
  if (error) return error.message;
  if (json !== undefined && json !== null) return typeof json === "string" ? json : serialise(json);
  return (content ?? []).flatMap((part) => (typeof part?.text === "string" ? [part.text] : [])).join("\n");
}
