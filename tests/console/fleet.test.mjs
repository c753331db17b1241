import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { cpSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { Host, MARKUP, inBrowser, sees, visit } from "./harness.mjs";

const NAME = "each host of a fleet is shown, with the mod's state there";
const [folder, database] = [process.env.TEST_POSTGRES_SOCKET_FOLDER, `console_${randomUUID().slice(0, 8)}`];
const configOf = (name) =>
  `database_url = "postgres://postgres@localhost/${database}?host=${folder}"\nhost_name = ${JSON.stringify(name)}`;
const row = (page, table, hasText) => page.getByRole("region", { name: table }).getByRole("row").filter({ hasText });

if (folder) {
  execFileSync("createdb", ["-h", folder, "-U", "postgres", database]);
  inBrowser(NAME, showsEachHost, { config: configOf("first") });
} else test(NAME, { skip: "needs PostgreSQL, which tests/run starts" });

async function showsEachHost({ host, page, open }) {
  await host.run("notes", { singleton: true });
  await open();
  await sees(row(page, "Hosts", "first"), "Up");
  const second = new Host();
  mkdirSync(second.root, { mode: 0o700 });
  writeFileSync(join(second.root, "modhost.toml"), configOf(MARKUP));
  cpSync(join(host.root, "master.key"), join(second.root, "master.key"));
  try {
    await second.start();
    await sees(row(page, "Hosts", MARKUP), "Up");
    assert.equal(await page.getByRole("button", { name: "Reload drop-ins" }).count(), 0);
    if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, "fleet.png") });
    await visit(page, "Notes");
    await sees(row(page, "On each host", "first"), "Running");
    await sees(row(page, "On each host", MARKUP), "Standby");
    assert.equal(await page.locator("img[src=x], b").count(), 0);
    if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, "fleet-mod.png") });
  } finally {
    await second.stop();
    rmSync(second.scratch, { recursive: true });
  }
  await row(page, "On each host", MARKUP).waitFor({ state: "detached" });
}
