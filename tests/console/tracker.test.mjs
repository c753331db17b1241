// `examples/embed`: mods' panels in an application's own page, on its origin and on another.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";

import { MARKUP, TRACKER_MODS, inBrowser, press, sees, until } from "./harness.mjs";

const panelIn = (page) => page.frameLocator("modhost-slot iframe").frameLocator("iframe");
const inside = (page, script, argument) => panelIn(page).locator("body").evaluate(script, argument);

async function save(page, title) {
  await page.getByLabel("Title").fill(title);
  await press(page, "Save");
}

for (const application of ["rust", "python"]) {
  inBrowser(
    `the ${application} tracker's panel is the user's own, takes the theme and follows upgrades`,
    async ({ host, page }) => {
      for (const name of ["guard", "sidebar", "badges"]) await host.run(`${TRACKER_MODS}/${name}`);
      await page.goto(`${host.site}/sign-in/red/1`);
      await save(page, "My password");
      await sees(page, 'A title must not hold "password".');
      for (const title of [MARKUP, "Second"]) await save(page, title).then(() => sees(page.getByRole("list"), title));
      await press(page, MARKUP);
      await panelIn(page).getByLabel(`Your note on ${MARKUP}`).fill("Mine alone");
      await press(panelIn(page), "Save note");
      await sees(panelIn(page), "Saved.");
      const redIssue = await page.locator("modhost-slot").evaluate((slot) => slot.context);
      await press(page, "Second");
      await sees(panelIn(page), "Your note on Second");

      const colours = () =>
        inside(page, (body) => [getComputedStyle(body).color, document.documentElement.dataset.theme].join());
      assert.equal(await colours(), "rgb(0, 0, 0),light");
      await page.emulateMedia({ colorScheme: "dark" });
      await until("the panel is dark", async () => (await colours()) === "rgb(255, 255, 255),dark");
      assert.equal(await inside(page, (body) => getComputedStyle(body).getPropertyValue("--accent")), "teal");

      const module = readFileSync(`${TRACKER_MODS}/sidebar/ui/panel.js`, "utf8").replace("Your note", "Your memo");
      await host.run(`${TRACKER_MODS}/sidebar`, { version: "1.1.0" }, { "ui/panel.js": module });
      // The upgrade replaces the frame, which fails a wait that is inside it.
      const memo = panelIn(page).getByText("Your memo on Second").first();
      await until("the panel is the new release's", () => memo.isVisible().catch(() => false));
      await page.reload();
      await sees(page.getByRole("list"), "noted");

      await press(page, MARKUP);
      await sees(panelIn(page), `Your memo on ${MARKUP}`);
      // Another user signs in, and the page stays open.
      await page.evaluate(async () => {
        await fetch("/sign-in/red/2");
        const { token } = await (await fetch("/slots")).json();
        document.querySelector("modhost-slot").token = token;
      });
      const isBlank = () =>
        panelIn(page)
          .getByRole("textbox")
          .inputValue()
          .then(
            (text) => text === "",
            () => false,
          );
      await until("the first user's note is gone", isBlank);
      await page.reload();
      await press(page, MARKUP);
      assert.equal(await panelIn(page).getByLabel(`Your memo on ${MARKUP}`).inputValue(), "");
      await page.goto(`${host.site}/sign-in/blue/1`);
      await save(page, "Blue");
      await press(page, "Blue");
      await sees(panelIn(page), "Your memo on Blue");
      await page.locator("modhost-slot").evaluate((slot, context) => (slot.context = context), redIssue);
      await sees(panelIn(page), "There is no such issue.");

      if (application === "python") {
        const token = await page.locator("modhost-slot").getAttribute("token");
        await page.locator("modhost-slot").evaluate((slot) => (slot.token = null));
        await page.locator("modhost-slot iframe").waitFor({ state: "detached" });
        await page.locator("modhost-slot").evaluate((slot, token) => (slot.token = token), token);
        await page.locator("modhost-slot iframe").waitFor();
      }
      for (const name of ["badges", "sidebar"]) await host.cli("disable", name);
      await page.locator("modhost-slot iframe").waitFor({ state: "detached" });
    },
    { application },
  );
}

inBrowser(
  "a panel reaches its own routes, and not the page, the application or another site",
  async ({ host, page }) => {
    const requests = [];
    const elsewhere = createServer((request, response) => (requests.push(request.url), response.end()));
    await once(elsewhere.listen(0, "127.0.0.1"), "listening");
    const url = `http://127.0.0.1:${elsewhere.address().port}/`;
    try {
      await host.run(`${TRACKER_MODS}/sidebar`);
      await page.goto(`${host.site}/sign-in/red/1`);
      await save(page, "Tea");
      await press(page, "Tea");
      await sees(panelIn(page), "Your note on Tea");
      const attempts = async (_, urls) => {
        const fails = (attempt) =>
          Promise.resolve()
            .then(attempt)
            .then(() => false, Boolean);
        const reads = [() => top.document.title, () => document.cookie, ...urls.map((url) => () => fetch(url))];
        return Promise.all(reads.map(fails));
      };
      const urls = [url, `${host.site}/issues`, `${host.site}/plugins/slots/routes/guard/`];
      assert.deepEqual(await inside(page, attempts, urls), [true, true, true, true, true]);
      await inside(page, (_, url) => void setTimeout(() => (location.href = url)), url);
      await page.frameLocator("modhost-slot iframe").locator("iframe").waitFor({ state: "detached" });
      assert.deepEqual(requests, []);
    } finally {
      elsewhere.close();
    }
  },
  { application: "rust" },
);
