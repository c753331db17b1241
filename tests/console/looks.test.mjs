import assert from "node:assert/strict";
import { join } from "node:path";

import { driver, inBrowser, press, sees, until } from "./harness.mjs";
import { connect } from "./provider.mjs";

const LOOKS = {
  light: { colorScheme: "light", width: 1240, height: 800 },
  dark: { colorScheme: "dark", width: 1240, height: 800 },
  phone: { colorScheme: "light", width: 360, height: 740 },
};

/** Each place, a text that shows it is ready, and a button to press there. */
const TOUR = [
  ["mods", "Weather"],
  ["mods", "Choose a file", "Install a mod"],
  ["mods", "Use the network", "Enable calendar"],
  ["mods/panels", "Last crash"],
  ["mods/panels/logs", "slow answer"],
  ["mods/notes/routes", "/shared"],
  ["mods/notes/tools", "Edit as JSON"],
  ["mods/panels/settings", "Panel workshop"],
  ["mods/notes/settings", "Longest note"],
  ["mods/calendar/policy", "/usr/share"],
  ["mods/calendar/storage", "Nothing is stored"],
  ["mods/notes/control", "Control"],
  ["mods/notes/archive", "All days"],
  ["mods/weather/settings", "Required"],
  ["agents", "forget", "2 tools of panels"],
  ["agents/claude", "ORIENTATION"],
  ["agents/claude", "Calls that wait for a person", "Change the terms of notes"],
  ["approvals", "No call waits"],
  ["host", "SQLite opens"],
  ["mods", "Command or URL", "Connect a server"],
  ["services/points", "issue.before_save"],
  ["audit", "agents.add"],
  ["services", "Time zone"],
  ["services/jobs", "The archive is locked"],
  ["services/jobs/clerk/tidy", "Succeeded"],
  ["mods/clerk/jobs", "Tidy the inbox"],
  ["services/models", "37%"],
  ["services/models", "Context size", "Edit local"],
  ["services/events", "The ledger is closed"],
  ["services/events", "Any JSON.", "Emit an event"],
  ["services/hooks", "In force"],
  ["services/conversations", "The parser"],
  ["services/conversations/claude/monday", "Ship it"],
];

async function furnish(host) {
  await host.run("notes");
  await host.run("panels");
  await host.run("panels", { version: "1.1.0" });
  await host.cli(
    "install",
    host.package("nosy", { id: "calendar", name: "Calendar", permissions: { network: true, read: ["/usr/share"] } }),
  );
  await host.run("nosy", { id: "weather", name: "Weather", secrets: { apiKey: { required: true } } }).catch(() => {});
  for (const name of ["claude", "cursor"]) await host.cli("agents", "add", name);
  await host.cli("grant", "claude", "notes");
  await host.ok("POST", "api/v1/tokens", { name: "prometheus", role: "metrics" });
  await host.ok("PUT", "api/v1/points/issue.before_save", { mode: "chain", timeoutMs: 500 });
  await host.cli("grant", "cursor", "panels", "repeat");
  for (const text of ["Buy milk", "Renew the certificate"]) await host.call("POST", "api/mods/notes/notes", { text });
  await host.call("POST", "api/mods/panels/log", { level: "warn", text: "a slow answer from the relay" });
  await host.call("GET", "api/mods/panels/broken");
  await host.crash("panels");
  await host.cli("call", "panels", "forget");
}

async function furnishServices(host) {
  await host.run("clerk");
  for (const id of ["local", "spare"]) await connect(host, id);
  await host.ok("POST", "api/mods/clerk/ask");
  await host.cli("models", "budget", "clerk", "40");
  const at = "2020-01-01T00:00:00Z";
  for (const job of [
    { id: "tidy", name: "Tidy the inbox", cron: "0 3 * * *", timezone: "Europe/Oslo", handler: "work", payload: [3] },
    { id: "backup", everyMs: 3_600_000, handler: "work", payload: { error: "The archive is locked" } },
    { id: "review", at, agentId: "claude", prompt: "Review yesterday's orders, and list those that are unpaid." },
  ])
    await host.ok("POST", "api/mods/clerk/jobs", job);
  for (const id of ["tidy", "backup"]) await host.cli("jobs", "run", "clerk", id);
  await host.cli("emit", "order.paid", '{"error": "The ledger is closed"}');
  const messages = [
    { role: "user", content: "Is the parser ready?" },
    {
      role: "assistant",
      content: `Nearly.\n\n${"It reads every sample, and reports where a bad one fails. ".repeat(4)}`,
    },
    { role: "user", content: "Ship it" },
  ];
  await host.ok("POST", "api/v1/conversations/claude/monday", { title: "The parser", messages });
}

inBrowser(
  "every page passes an accessibility audit and fits its width: light, dark, and on a phone",
  async ({ host, page, slot, open }) => {
    const faults = [];
    const inspect = async (name) => {
      for (const [look, { colorScheme, width, height }] of Object.entries(LOOKS)) {
        await page.emulateMedia({ colorScheme });
        await page.setViewportSize({ width, height });
        const tall = await page.evaluate(() => document.documentElement.scrollHeight);
        if (process.env.SCREENSHOTS) await page.setViewportSize({ width, height: tall });
        await page.evaluate(`void (window.axe || (() => { ${driver("axe-core").source} })())`);
        const { violations } = await page.evaluate(() =>
          window.axe.run({ iframes: false, resultTypes: ["violations"] }),
        );
        faults.push(...violations.map(({ id, nodes }) => `${name}, ${look}: ${id} at ${nodes[0].target}`));
        if (await page.evaluate(() => document.documentElement.scrollWidth > innerWidth))
          faults.push(`${name}, ${look}: too wide`);
        if (process.env.SCREENSHOTS)
          await page.screenshot({ path: join(process.env.SCREENSHOTS, `${look}-${name}.png`) });
      }
    };
    await page.goto(host.url);
    await sees(page, "operator's token");
    await inspect("sign-in");
    await open();
    await sees(page, "Install your first mod");
    await inspect("first-visit");
    await furnish(host);
    await furnishServices(host);
    for (const [place, text, button] of TOUR) {
      await page.goto(`${host.url}/console#/${place}`);
      if (button) await press(page, button);
      await sees(page, text);
      if (/notes\/(control|archive|settings)/.test(place)) await sees(slot, /Buy milk|Share key/);
      assert.doesNotMatch(await page.locator("body").innerText(), /(run|with|see):? modhost /i, place);
      await inspect([place, button].filter(Boolean).join("-").replace(/\W/g, "-"));
      await page.keyboard.press("Escape");
    }
    assert.deepEqual(faults, []);
  },
);

inBrowser(
  "the keyboard alone enables a mod, uses its slot and changes a setting",
  async ({ host, page, slot, dialog, open }) => {
    await host.cli("install", host.package("notes"));
    await open();
    const hasFocus = (target) =>
      target.evaluate((element) => element === document.activeElement && document.hasFocus());
    const tabTo = async (target) => {
      await target.waitFor();
      await until("the focus is there", async () => (await hasFocus(target)) || page.keyboard.press("Tab"));
    };
    const activate = async (scope, role, name) => {
      await tabTo(scope.getByRole(role, { name, exact: true }));
      await page.keyboard.press("Enter");
    };
    await activate(page, "button", "Enable notes");
    await activate(dialog, "button", "Enable");
    await sees(page, "Enabled notes.");
    assert.ok(
      await hasFocus(page.getByRole("button", { name: "Disable notes" })),
      "the row keeps the focus as it is redrawn",
    );
    await activate(page, "link", "Notes");
    await activate(page, "link", "Control");
    await tabTo(slot.getByLabel("Note"));
    await page.keyboard.type("Typed\n");
    await sees(slot.getByRole("table"), "Typed");
    await activate(page, "link", "Settings");
    await tabTo(page.getByLabel("Longest note"));
    await page.keyboard.type("42\n");
    await until("it is saved", async () => (await host.cli("settings", "get", "notes", "maxLength")) === 42);
  },
);
