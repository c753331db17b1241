// JSON-RPC with the host, one message a line.

import { AsyncLocalStorage, AsyncResource } from "node:async_hooks";
import { setMaxListeners } from "node:events";
import { connect } from "node:net";
import { HostError, UNKNOWN_METHOD, passedOn, statusOf } from "./errors.mjs";
import { serialise } from "./json.mjs";
import { describe } from "./logger.mjs";
import { withoutProtected } from "./protected.mjs";
import { MessageReader } from "./reader.mjs";
import { currentSpan } from "./tracing.mjs";

const FAILED = -32000;
const MAX_ERROR_LENGTH = 16 * 1024;
/** The host refuses a mod that has too many requests unanswered, so the rest wait here. */
const MAX_UNANSWERED = 32;
const FIRST_TRANSACTIONAL_ID = 2 ** 48;

/** @typedef {(params: any, signal: AbortSignal) => string | Promise<string>} Method Gives its result as JSON text. */
/** @typedef {{id: string, baseUrl: string, siteUrl: string | null}} Identity */
/** @typedef {{id: number, signal: AbortSignal}} Call One of the host's requests. */

/**
 * `unsent` has the requests that wait for a turn, and `unanswered` those that have one.
 *
 * @returns {{unsent: Map<number, {line: string, parent?: number}>, unanswered: Set<number>}}
 */
const newLane = () => ({ unsent: new Map(), unanswered: new Set() });

export class Connection {
  #socket;
  #maxMessageBytes = Infinity;
  /** @type {Map<string, Method>} */
  #methods = new Map();
  /** @type {Map<string, (params: any) => void>} */
  #notifications = new Map();
  /** @type {AsyncLocalStorage<Call>} */
  #call = new AsyncLocalStorage();
  /** @type {Map<unknown, AbortController>} */
  #serving = new Map();
  /** @type {Map<unknown, () => Promise<IteratorResult<Buffer, void>>>} The calls whose answers are still being read. */
  #streams = new Map();
  /** @type {Map<number, {resolve: (result: any) => void, reject: (error: Error) => void}>} */
  #requests = new Map();
  /** A plain write may wait for a transaction, so the requests of transactions have turns of their own. */
  #lanes = { plain: newLane(), transactional: newLane() };
  #lastId = 0;

  /**
   * @param {string} path
   * @param {() => void} onClose
   */
  constructor(path, onClose) {
    this.#socket = connect(path);
    const reader = new MessageReader((message) => this.#receive(message));
    this.#socket.on("data", (chunk) => reader.read(chunk));
    this.#socket.once("connect", () => this.#socket.on("error", onClose).on("end", onClose));
  }

  /**
   * @param {Record<string, Method>} methods
   * @param {Record<string, (params: any) => void>} notifications
   */
  serve(methods, notifications) {
    this.#methods = new Map(Object.entries(methods));
    this.#notifications = new Map(Object.entries(notifications));
  }

  /** The call whose handler began the running code. One that ended uncancelled has no more hold on what it began. */
  currentCall() {
    const call = this.#call.getStore();
    return call && (call.signal.aborted || this.#serving.has(call.id)) ? call : undefined;
  }

  /** The same, if it is transactional, even once it has ended: a late write must be refused, and not made by itself. */
  currentTransaction() {
    const call = this.#call.getStore();
    return call && call.id >= FIRST_TRANSACTIONAL_ID ? call : undefined;
  }

  /**
   * @param {string} token
   * @returns {Promise<Identity>}
   */
  async greet(token) {
    const { id, baseUrl, siteUrl, maxMessageBytes } = await this.request("hello", {
      protocol: 1,
      token,
      features: ["attachments", "streams", "traces", "storage", "points", "sockets", "uploads"],
    });
    this.#maxMessageBytes = maxMessageBytes;
    return { id, baseUrl, siteUrl: siteUrl ?? null };
  }

  /**
   * Any of `signals` cancels it. A slow one takes no turn, or a few would hold up all the rest.
   *
   * @param {string} method
   * @param {object} params
   * @param {{signals?: AbortSignal[], isSlow?: boolean}} [options]
   * @returns {Promise<any>}
   */
  async request(method, params, { signals = [], isSlow = false } = {}) {
    signals.forEach((signal) => signal.throwIfAborted());
    const id = (this.#lastId += 1);
    const transaction = this.currentTransaction();
    const traced = { ...params, parent: (transaction ?? this.currentCall())?.id, traceparent: currentSpan.getStore() };
    const line = this.#bounded(serialise({ jsonrpc: "2.0", id, method, params: traced }));
    const answer = new Promise((resolve, reject) => this.#requests.set(id, { resolve, reject }));
    const cancel = () => this.#cancel(id);
    for (const signal of signals) {
      // Node would take many requests under one signal for a leak.
      setMaxListeners(0, signal);
      signal.addEventListener("abort", cancel);
    }
    if (isSlow) this.#write(line);
    else this.#lanes[transaction ? "transactional" : "plain"].unsent.set(id, { line, parent: transaction?.id });
    this.#sendRequests();
    try {
      return await answer;
    } finally {
      signals.forEach((signal) => signal.removeEventListener("abort", cancel));
    }
  }

  /**
   * @param {string} method
   * @param {object} params
   */
  notify(method, params) {
    this.#write(this.#bounded(JSON.stringify({ jsonrpc: "2.0", method, params })));
  }

  get maxMessageBytes() {
    return this.#maxMessageBytes;
  }

  /**
   * Keeps the current call open after its answer, until the host has read all of these or has cancelled it.
   *
   * @param {AsyncIterator<Buffer, void>} parts
   */
  stream(parts) {
    const call = this.#call.getStore();
    call?.signal.throwIfAborted();
    // Bound, so that what the mod does to make a part belongs to the call and to its trace.
    this.#streams.set(
      call?.id,
      AsyncResource.bind(() => parts.next()),
    );
  }

  /**
   * @param {number} id The call's.
   * @returns {Promise<string>} The next part, as JSON.
   */
  async readStream(id) {
    try {
      const part = await this.#streams.get(id)?.();
      if (!part) throw new Error("the stream has ended");
      if (!part.done) return `{"base64":"${part.value.toString("base64")}"}`;
      this.#endStream(id);
      return '{"done":true}';
    } catch (error) {
      this.#abort(id);
      throw error;
    }
  }

  /** @param {unknown} id One of the host's requests. */
  #abort(id) {
    this.#serving.get(id)?.abort();
    this.#endStream(id);
  }

  /** @param {unknown} id */
  #endStream(id) {
    if (this.#streams.delete(id)) this.#serving.delete(id);
  }

  #sendRequests() {
    for (const { unsent, unanswered } of Object.values(this.#lanes)) {
      for (const [id, { line }] of unsent) {
        if (unanswered.size >= MAX_UNANSWERED) break;
        unsent.delete(id);
        unanswered.add(id);
        this.#write(line);
      }
    }
  }

  /**
   * What a transactional call has asked for must reach the host before its answer, which commits it.
   *
   * @param {number} call
   */
  #sendRequestsOf(call) {
    const { unsent } = this.#lanes.transactional;
    for (const [id, { line, parent }] of unsent) if (parent === call && unsent.delete(id)) this.#write(line);
  }

  /** @param {number} id */
  #cancel(id) {
    const wasUnsent = Object.values(this.#lanes).some(({ unsent }) => unsent.delete(id));
    if (this.#requests.has(id) && !wasUnsent) this.notify("$/cancel", { id });
    this.#take(id)?.reject(new Error("the request was cancelled"));
  }

  /**
   * Ends a request, and gives its turn to the next.
   *
   * @param {number} id
   */
  #take(id) {
    const request = this.#requests.get(id);
    this.#requests.delete(id);
    Object.values(this.#lanes).forEach(({ unanswered }) => unanswered.delete(id));
    this.#sendRequests();
    return request;
  }

  /** @param {string} line */
  #write(line) {
    this.#socket.write(`${line}\n`);
  }

  /**
   * A longer line would end the connection.
   *
   * @param {string} line
   */
  #bounded(line) {
    const bytes = Buffer.byteLength(line);
    if (bytes <= this.#maxMessageBytes) return line;
    throw new RangeError(`a message of ${bytes} bytes is too large: the host's limit is ${this.#maxMessageBytes}`);
  }

  /** @param {{id?: number, method?: string, params?: any, result?: unknown, error?: any}} message */
  #receive({ id, method, params, result, error }) {
    if (id === undefined) {
      if (method === "$/cancel") this.#abort(params?.id);
      else this.#notifications.get(method ?? "")?.(params);
    } else if (method !== undefined) {
      void this.#answer(id, method, params ?? {});
    } else if (error) {
      this.#take(id)?.reject(new HostError(error));
    } else {
      this.#take(id)?.resolve(result);
    }
  }

  /**
   * @param {number} id
   * @param {string} name
   * @param {{traceparent?: string}} params
   */
  async #answer(id, name, params) {
    /** @param {object} error */
    const fail = (error) => this.#write(JSON.stringify({ jsonrpc: "2.0", id, error }));
    const method = this.#methods.get(name);
    if (!method) return fail({ code: UNKNOWN_METHOD, message: `there is no method ${name}` });

    const cancellation = new AbortController();
    this.#serving.set(id, cancellation);
    try {
      const { signal } = cancellation;
      const serve = () => this.#call.run({ id, signal }, method, params, signal);
      const result = await (params.traceparent ? currentSpan.run(params.traceparent, serve) : serve());
      if (id >= FIRST_TRANSACTIONAL_ID) this.#sendRequestsOf(id);
      this.#write(this.#bounded(`{"jsonrpc":"2.0","id":${JSON.stringify(id)},"result":${result}}`));
    } catch (error) {
      fail(this.#errorFor(error));
      if (this.#streams.has(id)) this.#abort(id);
    } finally {
      if (!this.#streams.has(id)) this.#serving.delete(id);
    }
  }

  /**
   * The message of a refusal goes to the caller. Any other goes to the log, and so has its stack.
   *
   * @param {any} error
   */
  #errorFor(error) {
    const status = statusOf(error);
    const isRefusal = status < 500;
    const text = isRefusal && typeof error.message === "string" ? withoutProtected(error.message) : describe(error);
    // Escaping makes at most six bytes of a character, which leaves room for the rest of the line.
    const message = text.slice(0, Math.min(MAX_ERROR_LENGTH, this.#maxMessageBytes / 8)).toWellFormed();
    return { code: FAILED, message, data: isRefusal ? { status } : passedOn(error) };
  }
}
