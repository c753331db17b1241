// JSON-RPC with the host, one message a line.

import { connect } from "node:net";
import { statusOf } from "./errors.mjs";
import { describe } from "./logger.mjs";
import { withoutProtected } from "./protected.mjs";

const NEWLINE = 10;
const UNKNOWN_METHOD = -32601;
const FAILED = -32000;
const MAX_ERROR_LENGTH = 16 * 1024;
/** The host refuses a mod that has too many requests unanswered, so the rest wait here. */
const MAX_UNANSWERED = 32;

/** @typedef {(params: any, signal: AbortSignal) => string | Promise<string>} Method Gives its result as JSON text. */

export class Connection {
  #socket;
  #maxMessageBytes = Infinity;
  /** @type {Map<string, Method>} */
  #methods = new Map();
  /** @type {Buffer[]} */
  #partialLine = [];
  /** @type {Map<unknown, AbortController>} */
  #serving = new Map();
  /** @type {Map<number, {line: string, resolve: (result: any) => void, reject: (error: Error) => void}>} */
  #requests = new Map();
  #lastId = 0;
  #lastSentId = 0;
  #unanswered = 0;

  /**
   * @param {string} path
   * @param {() => void} onClose
   */
  constructor(path, onClose) {
    this.#socket = connect(path);
    this.#socket.on("data", (chunk) => this.#read(chunk));
    this.#socket.once("connect", () => this.#socket.on("error", onClose).on("end", onClose));
  }

  /** @param {Record<string, Method>} methods */
  serve(methods) {
    this.#methods = new Map(Object.entries(methods));
  }

  /**
   * @param {string} token
   * @returns {Promise<string>} The mod's id.
   */
  async greet(token) {
    const { id, maxMessageBytes } = await this.request("hello", { protocol: 1, token });
    this.#maxMessageBytes = maxMessageBytes;
    return id;
  }

  /**
   * @param {string} method
   * @param {object} params
   * @returns {Promise<any>}
   */
  request(method, params) {
    return new Promise((resolve, reject) => {
      const id = this.#lastId + 1;
      const line = this.#bounded(JSON.stringify({ jsonrpc: "2.0", id, method, params }));
      this.#lastId = id;
      this.#requests.set(id, { line, resolve, reject });
      this.#sendRequests();
    });
  }

  /**
   * @param {string} method
   * @param {object} params
   */
  notify(method, params) {
    this.#write(this.#bounded(JSON.stringify({ jsonrpc: "2.0", method, params })));
  }

  #sendRequests() {
    while (this.#unanswered < MAX_UNANSWERED) {
      const next = this.#requests.get(this.#lastSentId + 1);
      if (!next) return;
      this.#lastSentId += 1;
      this.#unanswered += 1;
      this.#write(next.line);
    }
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

  /**
   * Decodes whole lines only, since a chunk may end inside a character.
   *
   * @param {Buffer} chunk
   */
  #read(chunk) {
    let start = 0;
    for (let end; (end = chunk.indexOf(NEWLINE, start)) !== -1; start = end + 1) {
      const line = Buffer.concat([...this.#partialLine.splice(0), chunk.subarray(start, end)]);
      this.#receive(JSON.parse(line.toString()));
    }
    if (start < chunk.length) this.#partialLine.push(chunk.subarray(start));
  }

  /** @param {{id?: number, method?: string, params?: any, result?: unknown, error?: {message: string}}} message */
  #receive({ id, method, params, result, error }) {
    if (id === undefined) {
      if (method === "$/cancel") this.#serving.get(params?.id)?.abort();
    } else if (method !== undefined) {
      void this.#answer(id, method, params ?? {});
    } else {
      const request = this.#requests.get(id);
      if (!request) return;
      this.#requests.delete(id);
      this.#unanswered -= 1;
      if (error) request.reject(new Error(error.message));
      else request.resolve(result);
      this.#sendRequests();
    }
  }

  /**
   * @param {number} id
   * @param {string} name
   * @param {unknown} params
   */
  async #answer(id, name, params) {
    /** @param {object} error */
    const fail = (error) => this.#write(JSON.stringify({ jsonrpc: "2.0", id, error }));
    const method = this.#methods.get(name);
    if (!method) return fail({ code: UNKNOWN_METHOD, message: `there is no method ${name}` });

    const cancellation = new AbortController();
    this.#serving.set(id, cancellation);
    try {
      const result = await method(params, cancellation.signal);
      this.#write(this.#bounded(`{"jsonrpc":"2.0","id":${JSON.stringify(id)},"result":${result}}`));
    } catch (error) {
      fail(this.#errorFor(error));
    } finally {
      this.#serving.delete(id);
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
    return { code: FAILED, message, data: isRefusal ? { status } : undefined };
  }
}
