// Sends a route's reply to the host: whole, or as a stream that the host reads part by part.

import { Readable, addAbortSignal } from "node:stream";
import { setImmediate } from "node:timers/promises";
import { serialise } from "./json.mjs";
import { protectBytes, protectParts, serialiseProtected } from "./protected.mjs";
import { Subscription } from "./response.mjs";

/** @import { Connection } from "./connection.mjs" */
/** @import { Reply } from "./response.mjs" */

const BODILESS_STATUSES = [204, 205, 304];
const PART_BYTES = 256 * 1024;

/**
 * @param {Reply} reply
 * @param {Connection} connection
 * @param {{signal: AbortSignal, isProtected: boolean}} call Protected values reach the operator alone.
 * @returns {Promise<string>} The call's result, as JSON.
 */
export async function answer({ status, headers, body }, connection, { signal, isProtected }) {
  const toJson = isProtected ? serialiseProtected : serialise;
  /** @type {(fields: string) => string} */
  const withHead = (fields) => `{"status":${status},"headers":${toJson(headers)}${fields}}`;
  // An error between two reads is thrown by the next one, and must not crash the mod meanwhile.
  if (body instanceof Readable) addAbortSignal(signal, body).on("error", () => {});
  if (BODILESS_STATUSES.includes(status)) {
    if (body instanceof Readable) body.destroy();
    return withHead("");
  }
  if (body instanceof Subscription) return withHead(`,"topics":${serialise(body.topics)}`);
  if (!(body instanceof Readable) && !Buffer.isBuffer(body)) return withHead(`,"json":${toJson(body.json)}`);

  // Base64 adds a third, and the head needs room too.
  const maxBytes = Math.floor(connection.maxMessageBytes / 2);
  const isEvents = headers.get("content-type")?.[0].startsWith("text/event-stream");
  // A client waits for the head of an event stream, whose first event may be far off.
  const content = Buffer.isBuffer(body) ? body : isEvents ? chunksOf(body) : await begin(chunksOf(body));
  if (Buffer.isBuffer(content) && content.length <= maxBytes) {
    const bytes = isProtected ? protectBytes(content) : content;
    return withHead(bytes.length ? `,"base64":"${bytes.toString("base64")}"` : "");
  }
  const parts = slices(Buffer.isBuffer(content) ? [content] : content, Math.min(PART_BYTES, maxBytes));
  connection.stream(isProtected ? protectParts(parts) : parts);
  return withHead(',"stream":true');
}

/**
 * @param {Readable} stream
 * @returns {AsyncGenerator<Buffer, void>}
 */
async function* chunksOf(stream) {
  for await (const chunk of stream) {
    if (typeof chunk === "string") yield Buffer.from(chunk);
    else if (ArrayBuffer.isView(chunk)) yield Buffer.from(chunk.buffer, chunk.byteOffset, chunk.byteLength);
    else throw new TypeError("a stream must give strings or bytes; serialise each of its values");
  }
}

/**
 * Waits for the first chunk, so that a stream that cannot be opened fails with a status.
 *
 * @param {AsyncGenerator<Buffer, void>} chunks
 * @returns {Promise<Buffer | AsyncIterable<Buffer>>} The whole body if it ends there, as a `Response` of a string does.
 */
async function begin(chunks) {
  const first = await chunks.next();
  if (first.done) return Buffer.alloc(0);
  const reading = chunks.next();
  if ((await Promise.race([reading, setImmediate(null)]))?.done) return first.value;
  return (async function* () {
    yield first.value;
    const second = await reading;
    if (!second.done) yield second.value;
    yield* chunks;
  })();
}

/**
 * @param {AsyncIterable<Buffer> | Buffer[]} chunks
 * @param {number} size
 */
async function* slices(chunks, size) {
  for await (const chunk of chunks) {
    for (let start = 0; start < chunk.length; start += size) yield chunk.subarray(start, start + size);
  }
}
