import assert from "node:assert/strict";
import { test } from "node:test";
import { activate } from "./server.mjs";

/** Activates the mod with as much of a context as it uses, and returns its handlers. */
async function start(settings) {
  const handlers = {};
  const route = (method) => (path, handler) => (handlers[`${method} ${path}`] = handler);
  const records = new Map();
  await activate({
    api: { get: route("GET"), post: route("POST") },
    storage: { collection: () => ({ get: async (key) => records.get(key), put: records.set.bind(records) }) },
    tools: { register: ({ name, handler }) => (handlers[name] = handler) },
    settings: { get: async (name) => settings[name] },
    logger: console,
  });
  return handlers;
}

test("the route greets by name", async () => {
  const handlers = await start({ greeting: "Hello" });
  assert.deepEqual(await handlers["GET /hello"]({ query: { name: "Ada" } }), { message: "Hello, Ada!" });
});

test("visits are counted for each name", async () => {
  const handlers = await start({});
  const visit = (name) => handlers["POST /visits"]({ body: { name } });
  assert.deepEqual([await visit("Ada"), await visit("Ada"), await visit("Bo")], [1, 2, 1]);
});

test("the tool follows the setting", async () => {
  const handlers = await start({ greeting: "Howdy" });
  assert.deepEqual(await handlers.greet({}), { message: "Howdy, world!" });
});
