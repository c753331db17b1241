// Splits what the host sends into messages: a line of JSON each, and the bytes that are attached to it.

import { parse } from "./json.mjs";

const NEWLINE = 10;

export class MessageReader {
  /** @type {Buffer[]} The start of a line, or of an attachment. */
  #pieces = [];
  /** @type {any} The message whose attachment is being read. */
  #message;
  #missingBytes = 0;
  #receive;

  /** @param {(message: any) => void} receive Finds attached bytes as `attachment`, in the params or the result. */
  constructor(receive) {
    this.#receive = receive;
  }

  /** @param {Buffer} chunk */
  read(chunk) {
    while (chunk.length > 0)
      chunk = chunk.subarray(this.#message ? this.#readAttachment(chunk) : this.#readLine(chunk));
  }

  /**
   * Decodes whole lines only, since a chunk may end inside a character.
   *
   * @param {Buffer} chunk
   * @returns {number} How many bytes it has used.
   */
  #readLine(chunk) {
    const end = chunk.indexOf(NEWLINE);
    this.#pieces.push(end === -1 ? chunk : chunk.subarray(0, end));
    if (end === -1) return chunk.length;
    const message = parse(Buffer.concat(this.#pieces.splice(0)).toString());
    if (message.attached > 0) [this.#message, this.#missingBytes] = [message, message.attached];
    else this.#receive(message);
    return end + 1;
  }

  /**
   * @param {Buffer} chunk
   * @returns {number} How many bytes it has used.
   */
  #readAttachment(chunk) {
    const piece = chunk.subarray(0, this.#missingBytes);
    this.#pieces.push(piece);
    this.#missingBytes -= piece.length;
    if (this.#missingBytes === 0) {
      const message = this.#message;
      this.#message = undefined;
      const field = message.method === undefined ? "result" : "params";
      this.#receive({ ...message, [field]: { ...message[field], attachment: Buffer.concat(this.#pieces.splice(0)) } });
    }
    return piece.length;
  }
}
