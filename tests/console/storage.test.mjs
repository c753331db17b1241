import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { MARKUP, inBrowser, press, sees } from "./harness.mjs";

inBrowser("a mod's storage is browsed, exported and deleted", async ({ host, page, dialog, open }) => {
  const changes = Array.from({ length: 60 }, (_, number) => ({ key: `n/${number}`, value: number }));
  changes.push({ key: `a/${MARKUP}`, value: MARKUP }, { key: "z", value: { kept: true } });
  const source = `export const activate = ({ storage }) => storage.write(${JSON.stringify(changes)});`;
  const folder = host.package(null, { id: "keeper", name: "Keeper", server: "server.mjs" }, { "server.mjs": source });
  await host.cli("install", folder, "--enable");
  await open("mods/keeper/storage");
  await sees(page, `a/${MARKUP}`);

  const [download] = await Promise.all([page.waitForEvent("download"), press(page, "Export")]);
  const lines = readFileSync(await download.path(), "utf8").trimEnd();
  assert.equal(lines.split("\n").length, 62);

  await press(page, `Delete a/${MARKUP}`);
  await press(dialog, "Delete");
  await sees(page, "Deleted 1 key.");
  await page.getByLabel("Prefix").fill("n/");
  await press(page, "Delete all keys that start with n/");
  await press(dialog, "Delete all");
  await sees(page, "No key starts with that");
  const { items } = await host.cli("storage", "list", "keeper");
  assert.deepEqual(items, [{ key: "z", value: { kept: true }, version: 1 }]);
});
