import assert from "node:assert/strict";
import { test } from "node:test";
import { activate } from "./server.mjs";

/** Activates the mod with as much of a context as it uses, and returns its handlers. */
async function start(settings) {
  const handlers = {};
  await activate({
    api: { get: (path, handler) => (handlers[`GET ${path}`] = handler) },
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

test("the tool follows the setting", async () => {
  const handlers = await start({ greeting: "Howdy" });
  assert.deepEqual(await handlers.greet({}), { message: "Howdy, world!" });
});
