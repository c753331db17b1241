import { Hono } from "hono";
import type { Context, FetchCall } from "../modhost.js";

export function activate({ api, tools, sockets, settings, storage, logger }: Context) {
  async function greet({ name = "world" }: { name?: string }) {
    const greeting = await settings.get<string>("greeting");
    logger.info("greeted", name);
    return { message: `${greeting}, ${name}!` };
  }

  api.get("/hello", ({ query }) => greet(query));

  // A transactional handler may run again after a crash, and counts once all the same.
  const visits = storage.collection<number>("visits");
  api.post(
    "/visits",
    async ({ body }) => {
      const name = String(body?.name ?? "world");
      const count = ((await visits.get(name)) ?? 0) + 1;
      await visits.put(name, count);
      return count;
    },
    { transactional: true },
  );

  tools.register({
    name: "greet",
    description: "Greets someone.",
    inputSchema: {
      type: "object",
      properties: { name: { type: "string", description: "Who is greeted. Without it, the world is." } },
    },
    annotations: { readOnlyHint: true },
    handler: greet,
  });

  // The host holds each WebSocket, so its clients stay connected while the mod restarts.
  sockets.handle("/rooms/:room", {
    open: (client) => client.subscribe([client.params.room]),
    message: (client, message) => sockets.publish(client.params.room, String(message)),
  });

  // Any framework with a `fetch` handler can serve a part of the mod.
  const app = new Hono<{ Bindings: FetchCall }>();
  app.get("/whoami", (c) => c.json({ kind: c.env.caller.kind }));
  api.mount("/app", app);
}
