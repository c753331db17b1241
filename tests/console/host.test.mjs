import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";

import { inBrowser, press, sees, until, visit } from "./harness.mjs";

const UNRULY = fileURLToPath(new URL("../mcp/unruly.py", import.meta.url));

inBrowser("an operator is given a token, and is removed", async ({ host, page, dialog, open }) => {
  await open("host");
  await sees(page.getByRole("region", { name: "Checks" }), "SQLite opens");
  await press(page, "New operator");
  await dialog.getByLabel("Name").fill("ada");
  await press(dialog, "Create");
  const token = await dialog.getByRole("group", { name: "Token" }).innerText();
  await press(dialog, "Done");
  assert.deepEqual(await host.ok("GET", "api/v1/whoami", undefined, token), { name: "ada", role: "viewer" });
  await press(page, "Remove ada");
  await press(dialog, "Remove");
  await sees(page, "No operator has a name yet");
  assert.equal((await host.call("GET", "api/v1/whoami", undefined, token)).status, 401);
});

inBrowser("a server is connected, and an agent is given a secret of its own", async ({ host, page, dialog, open }) => {
  await host.cli("agents", "add", "claude");
  await open();
  await press(page, "Connect a server");
  await dialog.getByLabel("Id", { exact: true }).fill("tracker");
  await dialog.getByLabel("Command or URL").fill(`python3 '${UNRULY}' {}`);
  await dialog.getByLabel("Variables").fill("API_TOKEN=hush\r\n\n");
  await press(dialog, "Connect");
  await press(dialog, "Enable");
  await sees(page, "Agents' instances");
  await visit(page, "Settings");
  await press(page, "Give an agent its own API_TOKEN");
  await dialog.getByLabel("Value").fill("own");
  await press(dialog, "Save");
  const owners = async () => (await host.cli("secrets", "list", "tracker")).secrets[0].agents;
  await press(page, "Clear that of claude");
  assert.deepEqual(await owners(), ["claude"]);
  await press(dialog, "Clear");
  await until("it is cleared", async () => !(await owners()));
});

inBrowser("signing out while the host is away keeps the session in sight", async ({ host, page, dialog, open }) => {
  await open();
  await page.route("**/console/sign-out", (route) => route.abort());
  await press(page, "Sign out");
  await sees(dialog, "The session is still valid");
  await press(dialog, "Stay signed in");
  const token = await page.evaluate(() => localStorage.getItem("modhost.session:/"));
  await page.unrouteAll();
  await press(page, "Sign out");
  await sees(page, "operator's token");
  assert.equal((await host.call("GET", "api/v1/mods", undefined, token)).status, 401);
});
