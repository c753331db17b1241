/** @param {import("./modhost.js").Context} context */
export function activate({ api, tools, settings, logger }) {
  /** @param {{name?: string}} person */
  async function greet({ name = "world" }) {
    const greeting = await settings.get("greeting");
    logger.info("greeted", name);
    return { message: `${greeting}, ${name}!` };
  }

  api.get("/hello", ({ query }) => greet(query));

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
