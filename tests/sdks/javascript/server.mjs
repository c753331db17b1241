// The mod that `black_box/sdks` tries, in JavaScript. It is the same mod as `../scenario.rs`.

import { existsSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { Hono } from "hono";

/** @import { Context, FetchCall, RouteRequest } from "../../../host/crates/engine/runner/modhost.js" */

/** @type {(statusCode: number, message: string) => never} */
const refuse = (statusCode, message) => {
  throw Object.assign(new Error(message), { statusCode });
};

/** @param {Context} context */
export function activate(context) {
  const { api, tools, settings, secrets, storage, user, jobs, events, points, sockets } = context;
  const orders = storage.collection("orders");

  api.get("/items/:id", ({ params, query, headers }, { caller }) => {
    if (!/^\d+$/.test(params.id)) refuse(400, "the id is not a number");
    const limit = query.limit === undefined ? null : Number(query.limit);
    return { id: Number(params.id), limit, caller: caller.kind, own: headers["x-own"] ?? null };
  });
  api.post("/echo", ({ body }) => ({ body }));
  api.get("/teapot", () => refuse(418, "short and stout"));
  api.get("/broken", () => new Error("a private detail"));
  api.get("/bytes", () => ({
    status: 201,
    headers: { "content-type": "image/png", "x-own": "é" },
    body: Uint8Array.from({ length: 256 }, (_, index) => index),
  }));
  tools.register({
    name: "add",
    description: "Adds two numbers.",
    inputSchema: {
      type: "object",
      properties: { a: { type: "integer" }, b: { type: "integer" } },
      required: ["a", "b"],
    },
    handler: ({ a, b }) => ({ sum: a + b }),
  });

  api.get("/values", async () => ({
    greeting: await settings.get("greeting"),
    keyLength: (await secrets.get("key"))?.length ?? null,
  }));
  api.put("/greeting", ({ body }) => settings.set("greeting", body));
  api.put("/kv/:key", ({ params, body }) => storage.put(params.key, body));
  api.get("/kv/:key", async ({ params }) => ({ body: (await storage.get(params.key)) ?? null }));
  api.get("/kv", async () =>
    (await storage.list({ prefix: "k", reverse: true, limit: 2 })).items.map(({ key }) => key),
  );
  async function visit() {
    const visits = ((await user.storage.get("visits")) ?? 0) + 1;
    await user.storage.put("visits", visits);
    return visits;
  }
  api.post("/visits", visit, { access: "user", transactional: true });

  /** @param {RouteRequest} request */
  async function place({ body: { fate } }) {
    const id = await storage.nextId("orders");
    await orders.put(id, "placed");
    await jobs.set({ id: `ship-${id}`, at: new Date().toISOString(), handler: "ship", payload: id });
    await sockets.publish("orders", `${id} ${fate}`);
    const crashed = join(homedir(), "crashed");
    if (fate === "crash" && !existsSync(crashed)) {
      writeFileSync(crashed, "");
      process.exit(3);
    }
    return fate === "refuse" ? refuse(400, "no") : id;
  }
  api.post("/orders", place, { transactional: true });
  api.get("/orders", () => orders.all());
  jobs.handle("ship", (id) => orders.put(id, "shipped"), { transactional: true });
  events.on("order.paid", (payload) => storage.put("paid", payload));
  points.extend("title", (title, { reject }) => {
    if (title.trim() === "bad") reject("not that title");
    return title.trim() === title ? undefined : title.trim();
  });

  sockets.handle("/live/:room", live(context), { access: "user", idempotent: true });
  api.get("/events/:room", ({ params }) => api.topics([params.room]));
  api.put("/upload", measure, { streamBody: true, maxBodyBytes: 2 ** 30 });
  api.put("/small", measure, { streamBody: true, maxBodyBytes: 100_000 });
  api.mount("/app", app(), { access: "user", maxBodyBytes: 2 ** 30 });
}

/**
 * @param {Context} context
 * @returns {import("../../../host/crates/engine/runner/modhost.js").SocketHandlers<number>}
 */
function live({ sockets, storage }) {
  return {
    open(client, { query }) {
      if (query.deny === "true") refuse(403, "not this room");
      client.subscribe([client.params.room]);
      client.state = 0;
    },
    async message(client, message) {
      client.state += 1;
      if (typeof message !== "string") return message.toReversed();
      const [verb] = message.split(" ");
      const rest = message.slice(verb.length + 1);
      if (verb === "say") await sockets.publish(client.params.room, rest);
      if (verb === "tell") await sockets.send(rest, "psst");
      if (verb === "join") client.subscribe([rest]);
      if (verb === "bye") await sockets.close(client.id, 4001, "as asked");
      if (verb === "id") return client.id;
      if (verb === "who") return client.caller.id ?? "";
      if (verb === "refuse") refuse(400, "not that");
      if (verb === "fail") throw new Error("a private detail");
      return `${client.state} ${message}`;
    },
    close: (client, code) => storage.put("closed", [code, client.state]),
  };
}

/** @param {RouteRequest} request */
async function measure({ body }) {
  let [length, last] = [0, null];
  for await (const part of body) [length, last] = [length + part.length, part.at(-1)];
  return { length, last };
}

function app() {
  /** @type {Hono<{Bindings: FetchCall}>} */
  const app = new Hono();
  app.use(async (c, next) => {
    await next();
    c.header("x-layer", "seen");
  });
  app.get("/", (c) => c.text("the root"));
  app.get("/hello/:name", (c) => {
    const { kind, id } = c.env.caller;
    return c.json({ name: c.req.param("name"), user: kind === "user" ? id : null });
  });
  app.get("/cookies", (c) => {
    c.header("set-cookie", "a=1", { append: true });
    c.header("set-cookie", "b=2; Domain=localhost; HttpOnly", { append: true });
    return c.text(c.req.header("cookie") ?? "");
  });
  app.post("/echo", (c) => new Response(c.req.raw.body));
  return app;
}
