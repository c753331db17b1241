// An HTTP server that hands each request to a forked child, as BURROW does.
import { fork } from "node:child_process";
import { createServer } from "node:http";

const child = fork(new URL("node-child.mjs", import.meta.url));
/** @type {Map<number, import("node:http").ServerResponse>} */
const waiting = new Map();
let lastId = 0;

child.on("exit", () => process.exit(1));
child.on("message", (/** @type {{id: number, body: unknown}} */ { id, body }) => {
  const text = JSON.stringify(body);
  const headers = { "content-type": "application/json", "content-length": Buffer.byteLength(text) };
  waiting.get(id)?.writeHead(200, headers).end(text);
  waiting.delete(id);
});

createServer({ noDelay: true }, (request, response) => {
  /** @type {Buffer[]} */
  const chunks = [];
  request.on("data", (chunk) => chunks.push(chunk));
  request.on("end", () => {
    waiting.set(++lastId, response);
    child.send({ id: lastId, body: JSON.parse(Buffer.concat(chunks).toString()) });
  });
}).listen(Number(process.argv[2]), "127.0.0.1");
