import assert from "node:assert/strict";

import { MARKUP, inBrowser, press, sees, until, visit } from "./harness.mjs";

const inside = (slot, script, argument) => slot.locator("body").evaluate(script, argument);
const control = (source) => ({ "ui/control.js": source });

inBrowser("the notes example fills all three slots", async ({ host, page, slot, dialog, open }) => {
  await host.run("notes");
  await open("mods/notes/control");
  for (const text of [MARKUP, "Call the plumber"]) {
    await slot.getByLabel("Note").fill(text);
    await press(slot, "Add");
    await sees(slot.getByRole("table"), text);
  }
  await press(slot.getByRole("row", { name: "plumber" }), "Delete");
  await sees(dialog, "Call the plumber");
  await press(dialog, "Delete");
  await slot.getByText("plumber").waitFor({ state: "detached" });

  await visit(page, "Archive");
  await page.getByLabel("Day").fill("2001-02-03");
  await sees(slot, "Nothing was written that day.");
  const [{ written }] = (await host.call("GET", "api/mods/notes/notes")).body;
  await page.getByLabel("Day").fill(new Date(written * 1000).toISOString().slice(0, 10));
  await sees(slot, MARKUP);

  await visit(page, "Settings");
  await press(slot, "Share");
  await sees(slot, "The key is too short.");
  await slot.getByLabel("Share key").fill("a long enough key");
  await press(slot, "Share");
  await sees(slot, "Whoever has the key");
  assert.ok((await fetch(`${host.url}/api/mods/notes/shared`, { headers: { "x-share-key": "a long enough key" } })).ok);
});

inBrowser(
  "a slot cannot read the console, call the operator API, or reach another mod",
  async ({ host, page, slot, open }) => {
    await host.run("nosy");
    await host.run("notes");
    await host.run("nosy", { id: "nosy-too" });
    await open("mods/nosy/control");
    await sees(slot, "Nosy is here");
    const outcomes = await inside(slot, async () => {
      const { api } = window.context;
      const load = (tag, src) =>
        new Promise((onload, onerror) =>
          document.body.append(Object.assign(document.createElement(tag), { onload, onerror, src })),
        );
      const direct = (url) =>
        new Promise((onload, onerror) => {
          const request = Object.assign(new XMLHttpRequest(), { onload, onerror });
          request.open("GET", url);
          request.send();
        });
      const attempts = {
        own: () => api("/echo/hello"),
        ownByFetch: async () =>
          (await fetch("/api/mods/nosy/echo/again", { headers: { authorization: "mine" } })).json(),
        document: () => parent.document.title,
        storage: () => parent.localStorage.length,
        cookies: () => document.cookie,
        database: () => indexedDB.open("x"),
        navigation: () => (top.location.href = "about:blank"),
        climb: () => api("/../../v1/mods"),
        encodedClimb: () => api("/%2e%2e/notes/notes"),
        tabbedClimb: () => api("/.\t./notes/notes"),
        proxiedClimb: () => api("/..%2fnotes/notes"),
        operatorApi: () => fetch("/api/v1/mods"),
        otherMod: () => fetch("/api/mods/notes/notes"),
        longerName: () => fetch("/api/mods/nosy-too/echo/x"),
        redirect: () => api("/bounce?to=/api/v1/mods"),
        publicRoute: () => direct("/api/mods/notes/shared"),
        image: () => load("img", "/api/mods/notes/shared"),
        script: () => load("script", "/api/mods/notes/shared"),
      };
      const outcomes = { origin: window.origin };
      for (const [name, attempt] of Object.entries(attempts))
        outcomes[name] = await Promise.resolve()
          .then(attempt)
          .catch(() => "refused");
      return outcomes;
    });
    const { origin, own, ownByFetch, ...others } = outcomes;
    assert.deepEqual(
      [origin, own, ownByFetch],
      ["null", { word: "hello", credential: null }, { word: "again", credential: null }],
    );
    assert.deepEqual(
      Object.entries(others).filter(([, outcome]) => outcome !== "refused"),
      [],
    );

    await inside(slot, () => void (location.href = "/api/mods/notes/shared"));
    await sees(page, "tried to leave its frame");
    const { mods } = (await host.call("GET", "api/v1/activity")).body;
    assert.deepEqual(
      ["nosy", "notes", "nosy-too"].map((id) => Boolean(mods[id].traffic)),
      [true, false, false],
    );
  },
);

inBrowser("a slot follows its mod's upgrade and disabling, with no reload", async ({ host, page, slot, open }) => {
  await host.run("panels");
  await open("mods/panels/control");
  await sees(slot, "First release");
  await page.evaluate(() => (window.isSamePage = true));
  await host.run("panels", {}, control(`export const mountControl = ({ root }) => root.append("Second release");`));
  await sees(slot, "Second release");
  await host.cli("disable", "panels");
  await sees(page, "The mod is disabled.");
  assert.equal(await page.locator("iframe").count(), 0);
  await host.cli("enable", "panels");
  await sees(slot, "Second release");
  assert.ok(await page.evaluate(() => window.isSamePage));
});

inBrowser("a slot's errors stay in its panel", async ({ host, page, slot, open }) => {
  const faults = {
    "at mount": `export function mountControl() { throw new Error("at mount"); }`,
    "much later": `export function mountControl() { setTimeout(() => Promise.reject(new Error("much later"))); }`,
    "exports no function mountControl": `export const other = 1;`,
    "could not be loaded": `import "../server.mjs"; export function mountControl() {}`,
    Unexpected: `export function {`,
  };
  await open("mods/panels/control");
  for (const [message, source] of Object.entries(faults)) {
    await host.run("panels", {}, control(source));
    await sees(slot.getByRole("alert"), message);
    assert.equal(await page.getByRole("alert").count(), 0);
  }
});

inBrowser(
  "a slot has the console's theme, its own height, and asks before it opens a link",
  async ({ host, page, context, slot, dialog, open }) => {
    await host.run("panels");
    await open("mods/panels/control");
    await sees(slot, "First release");
    const colour = (element) => getComputedStyle(element).color;
    const light = await inside(slot, colour);
    await page.getByLabel("Theme").selectOption("dark");
    await until("the slot is dark", async () => (await inside(slot, colour)) !== light);
    assert.equal(await inside(slot, colour), await page.locator("body").evaluate(colour));
    await inside(slot, () => void (window.context.root.style.height = "1234px"));
    await until("the frame has grown", async () => (await page.locator("iframe").boundingBox()).height === 1242);

    const failures = await inside(slot, () =>
      Promise.all(
        ["/declined", "/missing"].map((path) =>
          window.context.api(path).catch(({ status, message }) => [status, message]),
        ),
      ),
    );
    assert.deepEqual([failures[0], failures[1][0]], [[200, "not today"], 404]);

    assert.equal(await inside(slot, () => window.context.openLink("javascript:alert(1)")), false);
    await visit(slot, "Guide");
    await sees(dialog, "https://docs.invalid/guide");
    await press(dialog, "Cancel");
    assert.equal(context.pages().length, 1);
    await inside(slot, (_, url) => void window.open(url), `${host.url}/healthz`);
    const [opened] = await Promise.all([context.waitForEvent("page"), press(dialog, "Open")]);
    await opened.waitForURL(/healthz/);
    assert.equal(await opened.evaluate(() => window.opener), null);
    await opened.close();

    await inside(
      slot,
      () =>
        void (async () => {
          for (;;) await window.context.confirm("Again?");
        })(),
    );
    await until("it can be ended", async () => {
      await dialog.getByRole("button", { name: "Cancel" }).waitFor();
      return (await dialog.getByRole("button", { name: "End this page" }).isVisible()) || press(dialog, "Cancel");
    });
    await press(dialog, "End this page");
    await sees(page, "You have ended this page");
  },
);

inBrowser(
  "the settings slot has sections, drafts, a selector and declared forms",
  async ({ host, page, slot, dialog, open }) => {
    await host.run("panels");
    for (const name of ["ada", "bot"]) await host.cli("agents", "add", name);
    const saved = (expected) =>
      until(
        `it has saved ${JSON.stringify(expected)}`,
        async () => JSON.stringify(await host.cli("settings", "get", "panels", "saved")) === JSON.stringify(expected),
      );
    await open("mods/panels/settings");
    await sees(page, "Where panels are tuned.");
    await sees(slot, "panels/people");
    await slot.getByLabel("Agent").selectOption("bot");
    await slot.getByLabel("Nickname").fill("Robbie");
    await press(slot, "Relays");
    await press(dialog, "Cancel");
    await visit(page, "Logs");
    await press(dialog, "Keep editing");
    await host.run("panels", { version: "2.0.0" });
    await sees(page, "The mod has a new release");
    const before = await page.locator("iframe").getAttribute("src");
    await press(slot, "Save");
    await saved({ bot: "Robbie" });
    await page.locator(`iframe:not([src="${before}"])`).waitFor();

    await press(slot, "Relays");
    await slot.getByLabel("Speed").selectOption("Fast");
    await press(slot, "Drop");
    await sees(dialog, "It cannot be undone.");
    await press(dialog, "Drop");
    await saved({ action: "drop", values: { host: "relay.test", port: "25", tls: true, speed: "f" } });
    await sees(slot, "Done.");

    // The item's button has not saved the section's own form.
    await visit(page, "Archive");
    await press(dialog, "Discard");
    await sees(slot, "Day [] after 0 unmounts");
    await page.getByLabel("Day").fill("2026-01-31");
    await sees(slot, "Day [2026-01-31] after 1 unmounts");
  },
);

inBrowser("a slot that fills its frame scrolls, and one's own dialog fits", async ({ host, page, slot, open }) => {
  const drawing = (markup) => control(`export const mountControl = ({ root }) => void (root.innerHTML = '${markup}');`);
  await host.run("panels", {}, drawing(`<div style="height: 100vh">Tall</div><p>Footer</p>`));
  await open("mods/panels/control");
  await slot.locator("html.scrolls").waitFor();
  await until("the frame is a windowful", async () => (await page.locator("iframe").boundingBox()).height === 440);
  await slot.getByText("Tall").hover();
  await page.mouse.wheel(0, 100);
  await until("it has scrolled", () => inside(slot, () => scrollY > 0));
  assert.equal((await page.locator("iframe").boundingBox()).height, 440);

  await host.run("panels", {}, drawing(`Short<dialog><div style="height: 300px">Asking</div></dialog>`));
  await sees(slot, "Short");
  const own = slot.locator("dialog");
  await own.evaluate((dialog) => dialog.showModal());
  await until("it is whole", () => own.evaluate((dialog) => dialog.clientHeight === 348 && innerHeight > 350));
  await own.evaluate((dialog) => dialog.close());
  await until("the frame has shrunk", async () => (await page.locator("iframe").boundingBox()).height < 50);
});

inBrowser("a slot that never mounts says so, and can be loaded again", async ({ host, page, slot, open }) => {
  await host.run(
    "panels",
    {},
    control(`export const mountControl = ({ root }) => new Promise(() => (window.root = root));`),
  );
  await open("mods/panels/control");
  await sees(page, "Loading…");
  const first = await page.locator("iframe").elementHandle();
  await press(page, "Load it again");
  assert.equal(await first.evaluate((frame) => frame.isConnected), false);
  await until("it is mounting", () => inside(slot, () => Boolean(window.root)));
  await inside(slot, () => window.root.append("At last"));
  await page.getByText("Loading…").waitFor({ state: "detached" });
});

inBrowser("a slot cannot load server code that lies beside its entry", async ({ host, slot, open }) => {
  const files = {
    "server.mjs": 'export const activate = async () => void (await import(`./lib/${"db"}.mjs`));',
    "lib/db.mjs": `export const word = "private";`,
    "lib/words.js": `export const word = "public";`,
    "lib/ui.js": `import { word } from "./words.js";
      const other = await import(import.meta.url.replace(/ui.js$/, "db.mjs")).catch(() => ({ word: "refused" }));
      export const mountControl = ({ root }) => root.append("Got " + word + " and " + other.word);`,
  };
  await host.run("nosy", { ui: { control: "lib/ui.js" } }, files);
  await open("mods/nosy/control");
  assert.equal(await slot.getByText("Got").textContent(), "Got public and refused");
});

inBrowser(
  "what is typed in a slot outlasts a disable, an upgrade and the session",
  async ({ host, page, slot, dialog, open }) => {
    await host.run("notes");
    await host.call("POST", "api/mods/notes/notes", { text: "Old" });
    await open("mods/notes/control");
    await slot.getByLabel("Note").pressSequentially("Half a thought");
    await press(slot, "Delete");
    await press(dialog, "Delete");
    await sees(slot, "There are no notes yet.");
    await host.cli("disable", "notes");
    await sees(page, "Your changes stay here");
    await host.run("notes", { version: "9.0.0" });
    await sees(page, "The mod has a new release");
    await host.cli("rollback", "notes");
    await page.getByText("The mod has a new release").waitFor({ state: "detached" });
    await press(page, "Sign out");
    await press(dialog, "Keep editing");
    await host.cli("console", "--sign-out");
    await sees(dialog, "Your session has ended.");
    await page.evaluate((link) => (location.hash = new URL(link).hash), (await host.cli("console")).url);
    await page.getByRole("dialog").waitFor({ state: "detached" });
    await slot.getByRole("button", { name: "Add" }).dblclick();
    await sees(slot.getByRole("table"), "Half a thought");
    assert.equal((await host.ok("GET", "api/mods/notes/notes")).length, 1);
  },
);

inBrowser(
  "a slot recovers with its mod, keeps the focus, and comes back once ended",
  async ({ host, page, slot, dialog, open }) => {
    const source = `export async function mountControl({ root, api, confirm }) {
    await api("/key");
    root.append(Object.assign(document.createElement("button"), { textContent: "Ask", onclick: () => confirm("Sure?") }));
  }`;
    await host.run("panels", { restart: { maxRestarts: 0 } }, control(source));
    await host.crash("panels");
    await until("it has failed", async () => (await host.cli("show", "panels")).state === "failed");
    await open("mods/panels/control");
    await sees(slot, "This page of the mod's failed");
    await press(page, "Restart");
    const ask = slot.getByRole("button", { name: "Ask" });
    await ask.click();
    for (let refusals = 0; refusals < 2; refusals++) {
      await press(dialog, "Cancel");
      await until("the focus is back", () =>
        ask.evaluate((button) => button === document.activeElement && document.hasFocus()),
      );
      await page.keyboard.press("Enter");
    }
    await press(dialog, "End this page");
    await press(page, "Load it again");
    await ask.waitFor();
  },
);

inBrowser("every note can be reached and deleted, on a phone too", async ({ host, page, slot, open }) => {
  await host.run("notes");
  for (let n = 0; n < 101; n++) await host.call("POST", "api/mods/notes/notes", { text: `Note ${n}.` });
  await host.call("POST", "api/mods/notes/notes", { text: `https://example.com/${"a".repeat(200)}` });
  await page.setViewportSize({ width: 360, height: 740 });
  await open("mods/notes/control");
  const box = await slot.getByRole("button", { name: "Delete" }).first().boundingBox();
  assert.ok(box.x + box.width <= 360);
  // A click just after a long scroll can land where the frame was, so the keyboard is used.
  await slot.getByRole("button", { name: "Show more" }).press("Enter");
  await sees(slot, "Note 0.");
  const older = await host.ok("GET", "api/mods/notes/notes?before=3");
  assert.deepEqual(
    older.map(({ text }) => text),
    ["Note 1.", "Note 0."],
  );
  await page.getByRole("link", { name: "Settings" }).press("Enter");
  await slot.getByLabel("Share key").fill("a key that is long");
  await slot.getByLabel("Share key").press("Enter");
  await sees(slot, "Whoever has the key can read the notes.");
});
