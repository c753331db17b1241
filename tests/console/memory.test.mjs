import assert from "node:assert/strict";
import { cpSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

import { MARKUP, driver, inBrowser, press, sees, until, visit } from "./harness.mjs";

const REPOSITORY = fileURLToPath(new URL("../..", import.meta.url));
const LOOKS = { dark: ["dark", 1240], phone: ["light", 360], light: ["light", 1240] };
const ERROR = "TypeError: Cannot read properties of undefined (reading 'basket')";
const PLAYBOOK = {
  error: `${ERROR}\n    at total (src/cart.js:14:9)`,
  cause: "The session is read before it has loaded.",
  fix: "Await loadSession() in the checkout handler.",
  verification: "npm test: 14 passed",
  scope: { repository: "shop", language: "javascript" },
};

const post = (host, path, ...request) => host.ok("POST", `api/mods/memory/${path}`, ...request);
const item = (slot, hasText) => slot.locator(".memories > li").filter({ hasText });
const figure = async (slot, name) =>
  (await slot.getByRole("group", { name }).innerText()).replaceAll("\u00a0", " ").split(/\n+/).slice(1);
const daysAgo = (days) => new Date(Date.now() - days * 86_400_000).toISOString();
const rule = (text, updated) => `---\nkind: rule\nupdated: ${updated}\n---\n## Lesson\n${text}\n`;

async function install(host) {
  const source = join(REPOSITORY, "mods/memory");
  const folder = host.package(null, JSON.parse(readFileSync(join(source, "mod.json"), "utf8")));
  cpSync(join(source, "ui"), join(folder, "ui"), { recursive: true });
  cpSync(resolve(REPOSITORY, process.env.CARGO_TARGET_DIR ?? "target", "debug/memory"), join(folder, "bin/memory"));
  await host.cli("install", folder, "--enable");
}

/** Fails three times, and so is warned once and blocked once. */
async function loop(host, run, task) {
  const call = { run, tool: "shell", arguments: { command: "make" } };
  await post(host, "start", { run, task });
  for (let tries = 0; tries < 3; tries++) {
    await post(host, "check", call);
    await post(host, "record", { ...call, ok: false, output: "ld: undefined reference to `deflate'" });
  }
  assert.equal((await post(host, "check", call)).decision, "block");
}

/** Audits the inside of the slot, which the tour of the console's pages leaves out. */
async function audit(page, name) {
  const frame = await (await page.locator("iframe").elementHandle()).contentFrame();
  await frame.evaluate(`void (window.axe || (() => { ${driver("axe-core").source} })())`);
  // The frame is transparent, and axe cannot see the console behind it.
  await frame.evaluate(() => (document.body.style.background = "var(--panel)"));
  for (const [look, [colorScheme, width]] of Object.entries(LOOKS)) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 1800 });
    await until("the frame has its look", () =>
      frame.evaluate(
        ([scheme, width]) =>
          matchMedia(`(prefers-color-scheme: ${scheme})`).matches && innerWidth <= width && innerWidth > width / 2,
        [colorScheme, width],
      ),
    );
    const { violations } = await frame.evaluate(() => window.axe.run(".page", { resultTypes: ["violations"] }));
    const faults = violations.map(({ id, nodes }) => `${name}, ${look}: ${id} at ${nodes[0].target}`);
    assert.deepEqual(faults, []);
    assert.ok(await frame.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${look} is too wide`);
    if (process.env.SCREENSHOTS)
      await page.screenshot({ path: join(process.env.SCREENSHOTS, `${look}-memory-${name}.png`) });
  }
  assert.equal(await frame.locator("img, b").count(), 0, "markup stays text");
}

inBrowser("the memory's dashboard counts, searches, rates and promotes", async ({ host, page, slot, dialog, open }) => {
  await install(host);
  await open("mods/memory/control");
  for (const step of ["modhost exec memory init", "Grant this mod to an agent"]) await sees(slot, step);

  await post(host, "resolve", PLAYBOOK);
  const marked = { cause: MARKUP, fix: MARKUP, verification: `${MARKUP}: 2 passed`, scope: { tool: MARKUP } };
  await post(host, "resolve", { error: MARKUP, ...marked });
  await post(host, "capture", { error: "ModuleNotFoundError: No module named 'yaml'" });
  await post(host, "search", { query: ERROR, asAgent: true });
  await loop(host, "first", "Link zlib");
  const { folder } = await host.ok("GET", "api/mods/memory/usage");
  writeFileSync(join(folder, "<b>draft.md"), "---\nkind: rule\n---\nUnfinished\n");
  await page.reload();
  await sees(slot, "<b>draft.md: a rule needs text under the heading");
  await sees(slot, folder);
  assert.deepEqual((await figure(slot, "Memories")).slice(0, 4), ["3", "2 playbooks", "1 signal", "0 rules"]);
  // A capture, the start of a task and a new failure each search too.
  assert.deepEqual((await figure(slot, "Hit rate")).slice(0, 2), ["25%", "1 hit in 4 searches"]);
  assert.deepEqual((await figure(slot, "Loops")).slice(0, 2), ["2", "1 warned, 1 blocked"]);
  assert.equal((await figure(slot, "Runs"))[0], "1");
  await slot.getByRole("img", { name: /The busiest was .*1\swarned, 1\sblocked/ }).waitFor();
  for (const text of [MARKUP, ERROR]) await item(slot, text).locator("summary").click();
  assert.equal(await item(slot, MARKUP).getByRole("definition").filter({ hasText: MARKUP }).count(), 4);
  await audit(page, "control");

  await slot.getByLabel("Kind").selectOption("Signal");
  await sees(slot, "1 memory, the latest first");
  await sees(slot, "No module named");
  const box = slot.getByRole("searchbox");
  await box.fill("giraffes eat acacia");
  await box.press("Enter");
  await sees(slot, "Nothing matches");
  await box.fill(`${ERROR} at sum (lib/till.js:80:2)`);
  await box.press("Enter");
  await sees(slot, "1 match, the best first");
  const found = item(slot, ERROR);
  for (const key of ["Tab", "Tab", "Enter"]) await page.keyboard.press(key);
  await sees(found, PLAYBOOK.fix);
  await sees(found, "67% confidence");
  for (const key of ["Tab", "Enter"]) await page.keyboard.press(key);
  await sees(found, "75% confidence");
  await press(found, "Promote");
  await press(dialog, "Promote");
  await sees(found, "all projects · language javascript");
  assert.equal(await found.locator("summary:focus").count(), 1, "the focus outlives the button");
  const [kept] = (await post(host, "search", { query: ERROR })).results;
  assert.deepEqual([kept.confidence, kept.scope], [0.75, { language: "javascript" }]);
  await box.fill("");
  await sees(slot, "3 memories, the latest first");
  const { totals } = await host.ok("GET", "api/mods/memory/usage");
  assert.deepEqual([totals.hits, totals.searches], [1, 4], "the operator's searches do not count");
});

inBrowser("the memory is paged and pruned, and its archive goes by day", async ({ host, page, slot, dialog, open }) => {
  await install(host);
  const { folder } = await host.ok("GET", "api/mods/memory/usage");
  const [stale, ancient] = [daysAgo(40), daysAgo(70)];
  for (let n = 0; n < 50; n++) writeFileSync(join(folder, `rule-${n}.md`), rule(`Keep rule ${n}`, daysAgo(2)));
  writeFileSync(join(folder, "tabs.md"), rule("Indent with tabs", stale));
  writeFileSync(join(folder, "grunt.md"), rule("Bundle with Grunt", ancient));
  await open("mods/memory/control");
  await sees(slot, "52 memories");
  assert.equal(await item(slot).count(), 50);
  await press(slot, "Show more");
  await sees(slot.locator("summary:focus"), "Indent with tabs");
  assert.equal(await item(slot).count(), 52);

  await press(slot, "Prune…");
  await sees(dialog, /Mark as stale 1 memory.*\s+• tabs\s+Archive 1 memory.*\s+• grunt/);
  assert.ok(existsSync(join(folder, "grunt.md")), "a dry run changes nothing");
  await press(dialog, "Prune");
  await sees(slot, "Marked 1 as stale, archived 1");
  assert.ok(!existsSync(join(folder, "grunt.md")));
  assert.equal((await figure(slot, "Memories"))[0], "51");
  await press(slot, "Prune…");
  await sees(slot, "There is nothing to prune");

  await loop(host, "stuck", MARKUP);
  const { token } = await host.cli("agents", "add", "claude");
  await host.cli("grant", "claude", "memory");
  await post(host, "start", { run: "done", task: "Mend the checkout" }, token);
  const lessons = [{ kind: "strategy", text: "Run the migrations before the checkout tests." }];
  await post(host, "finish", { run: "done", verification: "npm test: 14 passed", lessons }, token);
  await visit(page, "Archive");
  await sees(slot, "52 memories");
  const cells = (hasText) => slot.getByRole("row").filter({ hasText }).getByRole("cell").allInnerTexts();
  assert.deepEqual((await cells(MARKUP)).slice(2), ["3", "3", "1", "1", "Not verified"]);
  assert.deepEqual((await cells("Mend the checkout")).slice(1), ["claude", "0", "0", "0", "0", "Verified"]);

  await page.getByLabel("Day").fill(stale.slice(0, 10));
  await sees(slot, "No run was recorded that day");
  await sees(item(slot, "Indent with tabs"), "Stale");
  assert.equal(await item(slot).count(), 1);
  const [{ updated }] = (await host.ok("GET", "api/mods/memory/runs")).runs;
  await page.getByLabel("Day").fill(updated.slice(0, 10));
  await sees(slot, "Mend the checkout");
  await sees(slot, lessons[0].text);
  await audit(page, "archive");
});

inBrowser(
  "the memory shows notes and a blocked call, goes by local days, and takes one rating",
  async ({ host, page, slot, open }) => {
    await install(host);
    const { folder } = await host.ok("GET", "api/mods/memory/usage");
    writeFileSync(
      join(folder, "rule-1.md"),
      `${rule("Indent with tabs", "2026-05-01T20:00:00Z")}## Notes\nAsked for twice.\n`,
    );
    await post(host, "reindex");
    await loop(host, "stuck", "Build it");
    await open("mods/memory/archive");
    await sees(slot, "Blocked: make");
    await page.getByLabel("Day").fill("2026-05-01");
    await sees(slot, "Nothing was learnt that day");
    await page.getByLabel("Day").fill("2026-05-02");
    await item(slot, "Indent with tabs").locator("summary").press("Enter");
    await sees(slot, "Asked for twice.");
    const helped = slot.getByRole("button", { name: "Helped" });
    await helped.press("Enter");
    await sees(slot, "Noted that it helped.");
    await helped.dispatchEvent("click");
    await sees(slot, "Noted that it helped.");
    assert.equal((await host.ok("GET", "api/mods/memory/usage")).totals.helped, 1);
  },
  { timezoneId: "Asia/Tokyo" },
);
