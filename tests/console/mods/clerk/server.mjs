export function activate({ api, tools, jobs, events, hooks, models }) {
  const taken = [];
  let isMended = false;
  const obey = (payload) => {
    if (payload?.error && !isMended) throw new Error(payload.error);
    return payload;
  };
  jobs.handle("work", obey);
  events.on("order.*", (payload, { id }) => void taken.push({ id, payload: obey(payload) }));
  hooks.beforeTool(() => ({ decision: "block", message: "Ask first." }), { timeoutMs: 5000, onFailure: "block" });
  tools.register({ name: "file", description: "Files it.", inputSchema: { type: "object" }, handler: () => "filed" });
  api.post("/jobs", ({ body }) => jobs.set(body));
  api.post("/ask", () => models.generateText({ prompt: "Hello" }));
  api.post("/mend", () => ({ isMended: (isMended = true) }));
  api.get("/taken", () => ({ taken }));
}
