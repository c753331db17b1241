export function activate({ api, tools, settings, secrets, logger }) {
  api.post("/log", ({ body }) => logger[body.level ?? "info"](body.text));
  api.put("/saved", async ({ body }) => ({ saved: await settings.set("saved", body) }));
  api.get("/key", async () => ({ key: await secrets.get("key") }));
  api.get("/declined", () => ({ ok: false, error: "not today" }));
  api.get("/broken", () => Promise.reject(new Error("broken on purpose")));
  const properties = { text: { type: "string" }, times: { type: "integer" }, upper: { type: "boolean" } };
  tools.register({
    name: "repeat",
    description: "Repeats a text.",
    inputSchema: { type: "object", properties, required: ["text"] },
    handler: (given) => ({ given }),
  });
  tools.register({
    name: "forget",
    description: "Forgets it all.",
    inputSchema: { type: "object" },
    handler: () => ({}),
  });
}
