// Uses the Node client. Usage: use.mjs ROOT PACKAGE

import assert from "node:assert/strict";

import { Host, ServiceError } from "../../host/clients/node/index.mjs";

const [root, source] = process.argv.slice(2);
const user = { id: "red/../1", claims: { tenant: "red" }, passwordHash: "x" };
const host = await Host.start(root);
try {
  const who = ({ mod, caller }, input) => {
    if (input === "refuse") throw new ServiceError("not_yours", "no");
    return [mod, caller.id, caller.claims.tenant, caller.via];
  };
  await host.serve("app", { who });
  const point = await host.first("p");
  assert.equal(await point.run("x", user), null);
  assert.deepEqual((await host.install(source, { enable: true })).extends, { p: 0 });
  assert.deepEqual(await point.run("x", user), ["m", user.id, "red", ["m"]]);
  assert.deepEqual([await point.run("refuse", user), await point.run("x")], ["not_yours", "internal"]);
  assert.deepEqual(await (await host.all("p")).run("refuse"), [{ mod: "m", output: "not_yours" }]);
  await assert.rejects((await host.chain("p")).run("bad", user), { rejection: { mod: "m", reason: "No." } });

  const attached = await Host.start(root);
  await attached.setSetting("m", "size", 3);
  await attached.close();
  await host.setSecret("m", "key", "some-key");
  await host.setPolicy("m", "timeouts.callMs", 90000);
  await host.emit("seen");
  assert.deepEqual([await host.callTool("m", "size", {}, user), await host.settings("m")], [3, { size: 3 }]);
  const headers = { authorization: `Bearer ${await host.userToken(user, 60000)}` };
  assert.deepEqual(await (await fetch(`${host.url}/api/mods/m/`, { headers })).json(), user.claims);
  assert.deepEqual(await host.eraseUser(user.id), ["m"]);

  let heard;
  const changes = host.changes();
  changes.next().then(({ value }) => (heard = value));
  while (!heard) await host.disable("m").then(() => host.enable("m"));
  await changes.return();
  assert.equal(heard, "m");
  await assert.rejects(host.rollback("m"), { code: "conflict" });
  await host.uninstall("m", { purge: true });
  assert.deepEqual(await host.mods(), []);
} finally {
  await host.close();
}
assert.throws(() => Host.attach(root), { code: "unreachable" });
console.log("all is well");
