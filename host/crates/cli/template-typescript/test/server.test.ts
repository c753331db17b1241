import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { startHost, type TestHost } from "./host.js";

let host: TestHost;
before(async () => (host = await startHost()));
after(() => host?.stop());

test("the route greets by name", async () => {
  assert.deepEqual(await host.json("GET", "/hello?name=Ada"), { message: "Hello, Ada!" });
});

test("visits are counted for each name, and outlast a restart", async () => {
  const visit = (name: string) => host.json("POST", "/visits", { name });
  assert.deepEqual([await visit("Ada"), await visit("Bo")], [1, 1]);
  await host.cli("restart", host.id);
  assert.equal(await visit("Ada"), 2);
});

test("the tool follows the setting", async (context) => {
  await host.cli("settings", "set", host.id, "greeting", "Howdy");
  context.after(() => host.cli("settings", "set", host.id, "greeting", "Hello"));
  assert.deepEqual(await host.tool("greet"), { message: "Howdy, world!" });
});

test("a message reaches everyone in its room", async () => {
  const [first, second] = [await host.socket("/rooms/tea"), await host.socket("/rooms/tea")];
  first.send("hi");
  assert.deepEqual([await first.receive(), await second.receive()], ["hi", "hi"]);
});

test("the mounted application knows its caller", async () => {
  assert.deepEqual(await host.json("GET", "/app/whoami"), { kind: "operator" });
});
