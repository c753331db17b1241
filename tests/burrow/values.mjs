export async function activate(context) {
  const { id, api, settings } = context;
  await settings.set("activated:by.id", id);
  setInterval(() => {}, 1000);

  api.post("/call/:service/:method", async ({ params, body }) => {
    const method = context[params.service][params.method];
    return { result: await method(...body) };
  });
  api.get("/services", () => Object.keys(context).sort());
  api.post("/burst", async () => {
    const reads = await Promise.all(Array.from({ length: 5000 }, () => settings.get("activated:by.id")));
    return reads.filter((value) => value === id).length;
  });
  api.post("/late", () => api.get("/too-late", () => {}));

  // The write follows an answer from the host, so it happens only if the cleanup is awaited.
  async function record(form) {
    await settings.set("closed", await settings.get("absent", form));
  }
  const closable = {
    form: "object",
    close() {
      return record(this.form);
    },
  };
  return (await settings.get("closable")) ? closable : () => record("function");
}
