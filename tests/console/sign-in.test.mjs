import assert from "node:assert/strict";

import { inBrowser, press, sees } from "./harness.mjs";

const stored = (page) => page.evaluate(() => Object.values(localStorage).find((value) => value.startsWith("mhc_")));

inBrowser(
  "a link signs one browser in, and leaves nothing in the URL or in a cookie",
  async ({ host, page, context }) => {
    const { url } = await host.cli("console");
    await page.goto(url);
    await sees(page, "Install your first mod");
    assert.doesNotMatch(page.url(), /mhl_/);
    assert.deepEqual(await context.cookies(), []);
    await page.reload();
    await sees(page, "Install your first mod");

    const session = await stored(page);
    assert.equal((await host.call("GET", "api/v1/mods", undefined, session)).status, 200);
    await press(page, "Sign out");
    await sees(page, "Or use the operator's token");
    assert.equal((await host.call("GET", "api/v1/mods", undefined, session)).status, 401);
    await page.goto(url);
    await sees(page, "link works once");
  },
);

inBrowser("the operator's token signs in, and is not what the browser keeps", async ({ host, page }) => {
  await page.goto(`${host.url}/#/agents`);
  await page.getByLabel("operator's token").fill("wrong ✗");
  await press(page, "Sign in");
  await sees(page, "That is not the operator's token");
  await page.getByLabel("operator's token").fill(` ${host.token} `);
  await page.keyboard.press("Enter");
  await sees(page, "No agents yet");
  assert.ok(!(await page.evaluate(() => JSON.stringify(localStorage))).includes(host.token));

  await host.cli("console", "--sign-out");
  await sees(page, "Or use the operator's token");
});

inBrowser("the page says when the host is away, and carries on when it is back", async ({ host, page, open }) => {
  await open();
  await sees(page, "Install your first mod");
  await host.stop();
  await sees(page, "The host does not answer");
  await host.cli("install", host.package(null, { id: "late", name: "Latecomer" }));
  await host.start({ listen: new URL(host.url).host });
  await sees(page, "Latecomer");
  await page.getByText("The host does not answer").waitFor({ state: "hidden" });
});

inBrowser("the page runs no script but its own, not even one from its own origin", async ({ host, page, open }) => {
  await host.run("nosy");
  await open();
  const { key } = (await host.call("GET", "api/v1/mods/nosy/ui")).body;
  const outcomes = await page.evaluate(async (url) => {
    const outcome = (attempt) =>
      attempt().then(
        () => "ran",
        () => "refused",
      );
    const isServed = (await fetch(url)).ok;
    return [isServed, await outcome(() => import(url)), await outcome(async () => (document.body.innerHTML = "<b>"))];
  }, `${host.url}/console/files/nosy/${key}/ui/control.js`);
  assert.deepEqual(outcomes, [true, "refused", "refused"]);
});

inBrowser(
  "an application serves the console and its slots under its own prefix",
  async ({ host, page, slot, open }) => {
    await host.run("panels");
    await open();
    await page.goto(`${host.url}#/mods/panels/settings`);
    await press(slot, "Relays");
    await press(slot, "Add the relay");
    await sees(slot, "Done.");
    assert.equal((await host.cli("settings", "get", "panels", "saved")).action, "add");
    assert.match(page.url(), /\/plugins\/console#/);
  },
  { application: "rust" },
);
