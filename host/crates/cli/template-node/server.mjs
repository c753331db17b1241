/** @param {import("./modhost.js").Context} context */
export function activate({ api, tools, settings, storage, logger }) {
  /** @param {{name?: string}} person */
  async function greet({ name = "world" }) {
    const greeting = await settings.get("greeting");
    logger.info("greeted", name);
    return { message: `${greeting}, ${name}!` };
  }

  api.get("/hello", ({ query }) => greet(query));

  // A transactional handler may run again after a crash, and counts once all the same.
  const visits = storage.collection("visits");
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
}
