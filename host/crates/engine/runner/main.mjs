// Runs a JavaScript mod: `node main.mjs SERVER`, in the mod's folder.

import { pathToFileURL } from "node:url";
import { Connection } from "./connection.mjs";
import { describe, protectOutput } from "./logger.mjs";
import { Mod } from "./mod.mjs";

const [server] = process.argv.slice(2);
const { MOD_SOCKET, MOD_TOKEN } = process.env;
if (!server || !MOD_SOCKET || !MOD_TOKEN) {
  console.error("a host starts this as `node main.mjs SERVER`, with MOD_SOCKET and MOD_TOKEN set");
  process.exit(2);
}

protectOutput();

// Left uncaught, because only Node's own report says where a syntax error is.
const exported = await import(pathToFileURL(server).href);
const activate = exported.activate ?? exported.default?.activate;
if (typeof activate !== "function") {
  console.error(`${server} exports no \`activate\`; add \`export function activate(context) {}\``);
  process.exit(1);
}

// From here on, Node's report could print a protected value among an error's properties.
process.on("uncaughtException", (error) => {
  if (process.listenerCount("uncaughtException") > 1) return;
  console.error(`uncaught: ${describe(error)}`);
  process.exit(1);
});

// The mod's timers and servers must not keep the process alive without a host.
const connection = new Connection(MOD_SOCKET, () => process.exit(0));
const mod = new Mod(connection, activate, connection.greet(MOD_TOKEN));
/** @type {Record<string, import("./connection.mjs").Method>} */
const methods = {
  activate: () => mod.activate(),
  deactivate: () => mod.deactivate(),
  ping: () => "null",
  "route.call": (call, signal) => (mod.routes.takes(call) ? mod.routes : mod.mounts).call(call, signal),
  "socket.open": (call, signal) => mod.sockets.call("open", call, signal),
  "socket.message": (call, signal) => mod.sockets.call("message", call, signal),
  "socket.close": (call, signal) => mod.sockets.call("close", call, signal),
  "stream.read": ({ id }) => connection.readStream(id),
  "tool.call": (call, signal) => mod.tools.call(call, signal),
  "point.call": (call, signal) => mod.points.call(call, signal),
  "job.run": (call, signal) => mod.jobs.call(call, signal),
  "event.deliver": (call, signal) => mod.events.call(call, signal),
  "hook.before": (call, signal) => mod.hooks.call("before", call, signal),
  "hook.after": (call, signal) => mod.hooks.call("after", call, signal),
};
connection.serve(methods, { "models.delta": (piece) => mod.deltas.passOn(piece) });
