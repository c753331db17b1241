import assert from "node:assert/strict";

import { inBrowser, press, sees, visit } from "./harness.mjs";

inBrowser("a policy is changed and reset, and follows the command line", async ({ host, page, dialog, open }) => {
  await host.cli("install", host.package("nosy"), "--enable");
  await open("mods/nosy/policy");
  const row = (key) => page.getByRole("row").filter({ hasText: key });
  await press(page, "Change timeouts.callMs");
  await dialog.getByLabel("Value").fill("0");
  await press(dialog, "Save");
  await sees(dialog.getByRole("alert"), "a whole number");
  await dialog.getByLabel("Value").fill("1234");
  await press(dialog, "Save");
  await sees(row("timeouts.callMs"), "policy");
  assert.deepEqual((await host.cli("show", "nosy")).overrides, [
    { key: "timeouts.callMs", value: 1234, source: "policy" },
  ]);

  await host.cli("policy", "set", "nosy", "memoryMb", "777");
  await sees(row("memoryMb"), "777");
  await press(page, "Reset memoryMb");
  await press(dialog, "Reset");
  await sees(row("memoryMb"), "none");
});

inBrowser(
  "a policy takes a bare word, keeps its warnings in view, and shows what modhost.toml hides",
  async ({ host, page, dialog, open }) => {
    await host.cli("install", host.package("nosy"));
    await host.cli("policy", "set", "nosy", "memoryMb", "512");
    await page.setViewportSize({ width: 360, height: 740 });
    await open("mods/nosy/policy");
    const row = (key) => page.getByRole("row").filter({ hasText: key });
    const change = async (key, text) => {
      await press(page, `Change ${key}`);
      await dialog.getByLabel("Value").fill(text);
      await press(dialog, "Save");
    };
    await sees(row("memoryMb"), "It hides the policy's 512.");
    await change("restart.policy", "never");
    await sees(row("restart.policy"), '"never"');

    const paths = ["first", "second"].map((name) => `/absent/${name.repeat(20)}`);
    await change("permissions.read", JSON.stringify(paths));
    const warnings = page.getByRole("dialog", { name: "Changed permissions.read" });
    for (const path of paths) await sees(warnings, path);
    await press(warnings, "Close");
    const { x, width } = await page.getByRole("button", { name: "Change permissions.read" }).boundingBox();
    assert.ok(x >= 0 && x + width <= 360, "a long value leaves its buttons in view");
  },
  { config: "[mods.nosy]\nmemoryMb = 256" },
);

inBrowser("a denial leads to the policy that allows it, and then goes", async ({ host, page, dialog, open }) => {
  const server = `export function activate({ api }) {
    api.get("/try", () => fetch("${host.url}").then(() => true, () => false));
  }`;
  await host.run("nosy", { permissions: { network: ["a.example:443"] } }, { "server.mjs": server });
  await open("mods/nosy");
  const main = page.getByRole("main");
  await sees(main, "Connect to a.example:443");
  assert.equal(await host.ok("GET", "api/mods/nosy/try"), false);
  await sees(main, "to allow that, use the Policy tab of nosy");
  await visit(main, "the Policy tab of nosy");
  await press(dialog, "Save");
  await sees(page, "Changed permissions.network.");
  assert.equal(await host.ok("GET", "api/mods/nosy/try"), true);
  await visit(main, "Overview");
  await sees(main, "Connect to a.example:443");
  assert.doesNotMatch(await main.innerText(), /Denied/);
});
