// Runs the built mod under a real host, on a temporary root and a free local port.

import { execFile, spawn } from "node:child_process";
import { on, once } from "node:events";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import { WebSocket } from "ws";

const TIMEOUT_MS = 60_000;
/** These variables could lead the tests to a real host or its database. */
const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("MODHOST_")));

export type TestHost = Awaited<ReturnType<typeof startHost>>;

export async function startHost(id = "MOD_ID") {
  const root = await mkdtemp(join(tmpdir(), "modhost-test-"));
  const serve = ["--root", root, "serve", "--listen", "127.0.0.1:0"];
  const child = spawn("modhost", serve, { env, stdio: ["ignore", "ignore", "pipe"] });
  let log = "";
  child.stderr.on("data", (text) => (log += text));
  child.on("error", (error) => (log += `${error.message}; put \`modhost\` on PATH`));
  const closed = new Promise((resolve) => child.on("close", resolve));
  const clients: WebSocket[] = [];

  /** Runs a command of `modhost` on this host, and returns what it prints. */
  async function cli(...words: string[]) {
    return (await promisify(execFile)("modhost", ["--root", root, ...words], { env })).stdout;
  }

  async function stop() {
    clients.forEach((client) => client.terminate());
    if (child.pid !== undefined) child.kill();
    await closed;
    // The host makes the folders of a release read-only.
    await promisify(execFile)("chmod", ["-R", "u+w", root]);
    await rm(root, { recursive: true });
  }

  async function announcedUrl(): Promise<string> {
    for (const deadline = Date.now() + TIMEOUT_MS; child.exitCode === null && Date.now() < deadline; ) {
      const announced = await readFile(join(root, "host.json"), "utf8").catch(() => "");
      if (announced) return JSON.parse(announced).url;
      await setTimeout(20);
    }
    throw new Error(`the host did not start: ${log}`);
  }

  let url: string;
  try {
    url = await announcedUrl();
    await cli("install", ".", "--enable");
  } catch (error) {
    await stop();
    throw error;
  }
  const authorization = `Bearer ${(await readFile(join(root, "operator.token"), "utf8")).trim()}`;

  /** Calls one of the mod's routes as the operator, unless `init` has another `authorization`. */
  function request(path: string, init: RequestInit = {}) {
    const headers = new Headers(init.headers);
    if (!headers.has("authorization")) headers.set("authorization", authorization);
    return fetch(`${url}/api/mods/${id}${path}`, { ...init, headers });
  }

  /** Sends JSON and returns JSON. It throws unless the route succeeds. */
  async function json(method: string, path: string, value?: unknown): Promise<unknown> {
    const headers = { "content-type": "application/json" };
    const response = await request(path, { method, headers, body: JSON.stringify(value) });
    if (!response.ok) throw new Error(`${response.status} ${await response.text()}\n${await cli("logs", id)}`);
    return response.json();
  }

  async function tool(name: string, args: object = {}): Promise<unknown> {
    return JSON.parse(await cli("call", id, name, JSON.stringify(args), "--json")).json;
  }

  /** Opens a WebSocket as the operator. */
  async function socket(path: string) {
    const client = new WebSocket(`${url.replace("http", "ws")}/api/mods/${id}${path}`, { headers: { authorization } });
    clients.push(client);
    const messages = on(client, "message", { close: ["close"] });
    await once(client, "open");
    return {
      send: (message: string | Uint8Array) => client.send(message),
      close: () => client.close(),
      /** The next message, as text. */
      async receive() {
        const late = setTimeout(TIMEOUT_MS, undefined, { ref: false });
        const next = await Promise.race([messages.next(), late]);
        if (!next || next.done) throw new Error(next ? "the socket has closed" : "no message has come");
        return String(next.value[0]);
      },
    };
  }

  return { id, url, cli, request, json, tool, socket, stop };
}
