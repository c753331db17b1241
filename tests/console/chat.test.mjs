// `examples/chat`: a mod's page on its own origin.

import assert from "node:assert/strict";

import { MARKUP, inBrowser, press, sees } from "./harness.mjs";

async function say(page, text) {
  await page.getByLabel("Message").fill(text);
  await press(page, "Send");
}

async function join(page, url, name) {
  await page.goto(url);
  await page.getByLabel("Name").fill(name);
  await press(page, "Join");
  await sees(page, "Connected.");
}

inBrowser("two visitors chat through a kill and an upgrade, on one socket each", async ({ host, page, context }) => {
  const { siteUrl } = await host.run("chat");
  const other = await context.newPage();
  let sockets = 0;
  for (const each of [page, other]) each.on("websocket", () => sockets++);
  await join(page, siteUrl, "first");
  await context.clearCookies();
  await join(other, siteUrl, "second");

  await say(page, MARKUP);
  await sees(other, `first: ${MARKUP}`);
  await host.crash("chat");
  await say(other, "after the kill");
  await sees(page, "second: after the kill");
  await host.run("chat", { version: "2.0.0" });
  await say(page, "after the upgrade");
  await sees(other, "first: after the upgrade");
  assert.equal(sockets, 2);

  await other.reload();
  await sees(other, "first: after the upgrade");
  assert.equal(await other.getByRole("listitem").count(), 3);
});

inBrowser("a site reaches neither the console's session nor another site's cookies", async ({ host, page, open }) => {
  await open();
  const [chat, twin] = [await host.run("chat"), await host.run("chat", { id: "twin" })];
  await join(page, chat.siteUrl, "first");
  await page.goto(twin.siteUrl);
  await page.getByLabel("Name").waitFor();
  const found = await page.evaluate(async () => ({
    cookies: document.cookie,
    stored: localStorage.length + sessionStorage.length,
    api: (await fetch("/api/v1/mods")).status,
  }));
  assert.deepEqual(found, { cookies: "", stored: 0, api: 401 });
});
