// Serves one of the application's services to a host on this machine.

import { createHash, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

/** @import { Method } from "./types.js" */

export class ServiceError extends Error {
  /**
   * @param {string} code
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** @param {string} secret */
const digest = (secret) => createHash("sha256").update(secret).digest();

/**
 * @param {Record<string, Method>} methods
 * @param {(url: string) => Promise<string>} declare Tells the host the URL, and resolves to the token that it will send.
 * @param {number} port
 */
export async function serve(methods, declare, port) {
  const server = createServer().listen(port, "127.0.0.1");
  // The host closes an idle connection first, so that it sends no call into one that is closing.
  server.keepAliveTimeout = 120_000;
  await once(server, "listening");
  const declared = declare(`http://127.0.0.1:${/** @type {{port: number}} */ (server.address()).port}/`);
  server.on("request", async (request, response) => {
    try {
      const isHost = timingSafeEqual(digest(request.headers.authorization ?? ""), digest(`Bearer ${await declared}`));
      if (!isHost) return void response.writeHead(401).end();
      const { method, input, mod, caller } = JSON.parse(await text(request));
      response.end(JSON.stringify({ output: await methods[method]({ mod, caller }, input) }));
    } catch (error) {
      if (!(error instanceof ServiceError)) console.error(error);
      const { code, message } =
        error instanceof ServiceError ? error : new ServiceError("internal", "the application failed");
      response.end(JSON.stringify({ error: { code, message } }));
    }
  });
  await declared.catch((error) => {
    server.close();
    throw error;
  });
  return server;
}
