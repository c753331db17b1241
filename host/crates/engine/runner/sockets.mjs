// The mod's WebSockets, which the host holds, and its messages to their clients.

import { types } from "node:util";
import { unlessError } from "./errors.mjs";
import { serialise } from "./json.mjs";
import { Pattern } from "./pattern.mjs";
import { protectBytes, protectText, serialiseProtected } from "./protected.mjs";
import { bytesOf, searchParamsOf } from "./request.mjs";

/** @import { Caller, Client, Handshake, SocketHandlers, SocketOptions, Sockets } from "./modhost.js" */

/**
 * @typedef {object} SocketCall
 * @property {string} socket
 * @property {string} route
 * @property {string} path
 * @property {Record<string, string>} [params]
 * @property {Caller} caller
 * @property {unknown} [state]
 * @property {string} [query]
 * @property {Record<string, string>} [headers]
 * @property {string} [text]
 * @property {string} [base64]
 * @property {number} code
 */

const MOMENTS = /** @type {const} */ (["open", "message", "close"]);

export class SocketRoutes {
  /** @type {Map<string, {handlers: SocketHandlers, options: SocketOptions}>} */
  #byPath = new Map();

  /**
   * @param {string} written
   * @param {SocketHandlers} handlers
   * @param {SocketOptions} [options]
   */
  add(written, handlers, { access, idempotent, transactional, timeoutMs } = {}) {
    const { path } = new Pattern(written);
    const given = MOMENTS.map((moment) => handlers?.[moment]).filter((handler) => handler !== undefined);
    if (given.length === 0 || given.some((handler) => typeof handler !== "function")) {
      throw new TypeError(`the socket ${path} needs an object with the functions \`open\`, \`message\` or \`close\``);
    }
    if (this.#byPath.has(path)) throw new TypeError(`the socket ${path} is already registered`);
    this.#byPath.set(path, { handlers, options: { access, idempotent, transactional, timeoutMs } });
  }

  registrations() {
    return [...this.#byPath].map(([path, { options }]) => ({ path, ...options }));
  }

  /**
   * @param {(typeof MOMENTS)[number]} moment
   * @param {SocketCall} call
   * @param {AbortSignal} signal
   */
  async call(moment, call, signal) {
    const handlers = this.#byPath.get(call.route)?.handlers;
    if (!handlers) throw new Error(`there is no socket ${call.route}`);
    /** @type {{topics?: string[], protocol?: string}} */
    const changes = {};
    const client = clientOf(call, signal, changes);
    if (moment === "close") {
      unlessError(await handlers.close?.(client, call.code));
      return "null";
    }
    // The state is compared as JSON, so that a change inside it counts too.
    const before = serialise(client.state);
    const reply = await (moment === "open"
      ? handlers.open?.(client, handshakeOf(call, changes))
      : handlers.message?.(client, call.text ?? bytesOf(call)));
    const message = reply === undefined || reply === null ? {} : fieldsOf(unlessError(reply));
    const state = serialise(client.state) === before ? undefined : (client.state ?? null);
    return serialise({ ...changes, ...message, state });
  }
}

/**
 * @param {SocketCall} call
 * @param {AbortSignal} signal
 * @param {{topics?: string[]}} changes
 * @returns {Client}
 */
function clientOf({ socket, path, params = {}, caller, state = null }, signal, changes) {
  /** @param {Iterable<string>} topics */
  const subscribe = (topics) => void (changes.topics = topicsOf(topics));
  // Sealed, since a property that the mod added would be gone by the next message.
  return Object.seal({ id: socket, path, params, caller: Object.freeze(caller), signal, state, subscribe });
}

/**
 * @param {SocketCall} call
 * @param {{protocol?: string}} changes
 * @returns {Handshake}
 */
function handshakeOf({ query = "", headers = {} }, changes) {
  const searchParams = searchParamsOf({ query });
  const protocols = headers["sec-websocket-protocol"]?.split(",").map((name) => name.trim()) ?? [];
  /** @param {string} name */
  function chooseProtocol(name) {
    if (!protocols.includes(name)) throw new TypeError(`\`${name}\` was not offered; choose one of \`protocols\``);
    changes.protocol = name;
  }
  return Object.freeze({ query: Object.fromEntries(searchParams), searchParams, headers, protocols, chooseProtocol });
}

/** @param {any} topics */
export function topicsOf(topics) {
  // A string is iterable too, and would give a topic for each letter.
  const list = typeof topics === "object" && topics?.[Symbol.iterator] ? [...topics] : undefined;
  if (!list?.every((topic) => typeof topic === "string")) throw new TypeError("topics must be a list of strings");
  return list;
}

/**
 * @param {unknown} message
 * @returns {{text?: string, base64?: string}}
 */
function fieldsOf(message) {
  if (typeof message === "string") return { text: protectText(message).toWellFormed() };
  if (types.isAnyArrayBuffer(message)) return fieldsOf(new Uint8Array(message));
  if (!ArrayBuffer.isView(message)) return { text: serialiseProtected(message) };
  const bytes = Buffer.from(message.buffer, message.byteOffset, message.byteLength);
  return { base64: protectBytes(bytes).toString("base64") };
}

/**
 * @param {import("./connection.mjs").Connection} connection
 * @returns {Pick<Sockets, "publish" | "send" | "close">}
 */
export function createPushes(connection) {
  return {
    async publish(topic, message) {
      const { text } = fieldsOf(message);
      if (text === undefined) throw new TypeError("a topic carries only text; encode the bytes, or use `send`");
      await connection.request("sockets.publish", { topic, text });
    },
    send: async (socket, message) => void (await connection.request("sockets.send", { socket, ...fieldsOf(message) })),
    close: async (socket, code, reason) => void (await connection.request("sockets.close", { socket, code, reason })),
  };
}
