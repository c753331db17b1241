// A request's body that is read from the host a part at a time.

import { randomUUID } from "node:crypto";
import { open, rename, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { HostError, refusal } from "./errors.mjs";
import { bytesOf } from "./request.mjs";

/** @import { Connection } from "./connection.mjs" */

/**
 * Call it while the route's call is the current one.
 *
 * @param {Connection} connection
 * @param {import("./request.mjs").Call} call
 * @param {AbortSignal} signal
 * @returns {import("./modhost.js").Upload}
 */
export function createUpload(connection, { bodyLength, headers }, signal) {
  const id = connection.currentCall()?.id;
  let isTaken = false;
  function take() {
    // A second reader would take the rest of the body for all of it.
    if (isTaken) throw new TypeError("an upload can be read only once; keep what the first read gives");
    isTaken = true;
    return partsOf(connection, id, signal);
  }
  return Object.freeze({
    length: bodyLength ?? null,
    [Symbol.asyncIterator]: take,
    stream: () => streamOf(take()),
    bytes: async () => wholeOf(take()),
    save: async (/** @type {string} */ path) => save(take(), path),
    async formData() {
      const form = new Response(await wholeOf(take()), { headers: { "content-type": headers["content-type"] ?? "" } });
      return form.formData().catch(() => {
        throw refusal(400, "the body is not a form; send multipart/form-data or application/x-www-form-urlencoded");
      });
    },
  });
}

/**
 * @param {Connection} connection
 * @param {number | undefined} id The call's.
 * @param {AbortSignal} signal
 */
async function* partsOf(connection, id, signal) {
  for (let isDone = false; !isDone; ) {
    const part = await connection.request("body.read", { id }, { signals: [signal], isSlow: true }).catch((error) => {
      throw error instanceof HostError && error.httpStatus ? refusal(error.httpStatus, error.message) : error;
    });
    const bytes = bytesOf(part);
    if (bytes.length > 0) yield bytes;
    isDone = part.done;
  }
}

/** @param {AsyncIterator<Buffer, void>} parts */
function streamOf(parts) {
  /** @param {ReadableStreamDefaultController<Uint8Array>} controller */
  async function pull(controller) {
    const part = await parts.next();
    if (part.done) controller.close();
    else controller.enqueue(part.value);
  }
  // Nothing is read ahead, so a handler that refuses a request does not make its client send the body.
  return new ReadableStream({ pull }, { highWaterMark: 0 });
}

/** @param {AsyncIterable<Buffer>} parts */
async function wholeOf(parts) {
  const all = [];
  for await (const part of parts) all.push(part);
  return Buffer.concat(all);
}

/**
 * Writes under a temporary name, so that a file that has its own name is whole.
 *
 * @param {AsyncIterable<Buffer>} parts
 * @param {string} path
 */
async function save(parts, path) {
  const temporary = join(dirname(path), `.upload-${randomUUID()}`);
  const file = await open(temporary, "wx", 0o600);
  try {
    let length = 0;
    for await (const part of parts) {
      await file.appendFile(part);
      length += part.length;
    }
    await file.sync();
    await rename(temporary, path);
    return length;
  } finally {
    await file.close();
    await rm(temporary, { force: true });
  }
}
