export function activate(context) {
  const { api, settings, models, jobs, events, hooks, tools } = context;
  const settled = (work) =>
    work.then(
      (result) => ({ result }),
      ({ message, code }) => ({ message, code }),
    );

  api.post("/call/:path", ({ params, body }) => {
    const method = params.path.split(".").reduce((parent, name) => parent[name], context);
    return settled(method(...body));
  });
  api.post("/aborted", () => {
    const controller = new AbortController();
    const asking = models.generateText({ prompt: "Hi" }, { signal: controller.signal });
    controller.abort();
    return settled(asking);
  });
  api.post("/stream", async () => {
    let pieces = "";
    const { text } = await models.stream({ prompt: "Hi" }, (delta) => (pieces += delta.text));
    return { text, pieces };
  });

  // Both ask only once their call is over: one has timed out, and the other has answered.
  const askAndLog = async (label) => context.logger.info(label, await settled(context.operator.timezone()));
  const outstay = async (_, { signal }) => {
    await new Promise((resolve) => signal.addEventListener("abort", resolve));
    await askAndLog("after a timeout");
  };
  jobs.handle("outstay", outstay, { timeoutMs: 200 });
  api.post("/outlive", () => void setImmediate(() => askAndLog("after an answer")));

  jobs.handle("double", (n, { name, attempt }) => [name, attempt, n * 2]);
  events.on("order.*", (payload, { id, name }) => settings.set("event", { id, name, payload }));
  tools.register({
    name: "echo",
    description: "Echoes.",
    inputSchema: { type: "object" },
    handler: ({ text }) => text,
  });
  hooks.beforeTool(
    ({ agentId, arguments: { text } }) =>
      text === "bad" ? { decision: "block", message: `not you, ${agentId}` } : undefined,
    { timeoutMs: 5000 },
  );
  hooks.afterTool(({ failed, text }) => (failed ? undefined : { decision: "warn", message: `it said ${text}` }), {
    timeoutMs: 5000,
  });
}
