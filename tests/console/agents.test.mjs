import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { callAs, inBrowser, press, sees, until, visit } from "./harness.mjs";

inBrowser(
  "an agent's copied entry reaches just the tools that the grid grants",
  async ({ host, page, context, dialog, open }) => {
    await host.run("panels");
    await context.grantPermissions(["clipboard-read", "clipboard-write"]);
    await open("agents");
    await press(page, "New agent");
    await dialog.getByLabel("Name").fill("My Agent");
    await press(dialog, "Create");
    await sees(dialog, "my-agent");
    await dialog.getByLabel("Name").fill("claude");
    await press(dialog, "Create");
    await sees(dialog, "Copy the entry");
    for (let presses = 0; presses < 3; presses++) await page.keyboard.press("Escape");
    await press(dialog, "Copy the entry");
    await sees(dialog, "Copied");
    const entry = JSON.parse(await page.evaluate(() => navigator.clipboard.readText())).mcpServers.modhost;
    await press(dialog, "Done");

    const grants = (expected) =>
      until(
        `it has ${expected}`,
        async () => JSON.stringify((await host.cli("agents", "list")).agents[0].grants) === expected,
      );
    await press(page, "2 tools of panels");
    await page.getByLabel("Grant claude the tool repeat of panels").check();
    await grants('[{"mod":"panels","tools":["repeat"]}]');
    assert.match(await callAs(entry, "panels__repeat"), /"given":\{"text":"hi"\}/);
    assert.doesNotMatch(await callAs(entry, "panels__forget"), /structuredContent/);
    const whole = page.getByLabel("Grant claude the whole of panels");
    await until("it shows a part", () => whole.evaluate((box) => box.indeterminate));
    await whole.click();
    await press(dialog, "Cancel");
    assert.ok(await whole.evaluate((box) => box.indeterminate && !box.checked));
    await grants('[{"mod":"panels","tools":["repeat"]}]');
    await whole.click();
    await press(dialog, "Revoke all");
    await grants("[]");

    await page.getByLabel("Filter by mod or tool").fill("forg");
    await page.getByLabel("Grant claude the matching tools of panels").check();
    await grants('[{"mod":"panels","tools":["forget"]}]');
    await page.getByLabel("Filter by mod or tool").fill("");
    await until("it shows a part", () => whole.evaluate((box) => box.indeterminate));
    await whole.click();
    await press(dialog, "Grant the whole mod");
    await grants('[{"mod":"panels","tools":null}]');
    await until("it shows the whole", () => whole.isChecked());
    await whole.uncheck();
    await grants("[]");

    await visit(page, "See what it has called");
    await page.getByLabel("action").fill("call");
    await until(
      "only calls are left",
      async () => (await page.locator("tbody tr", { hasText: "grant" }).count()) === 0,
    );
    await sees(page.getByRole("row").filter({ hasText: "ok" }), "repeat");
    await page.getByLabel("mod", { exact: true }).fill("another");
    await sees(page, "No entry matches");
    await page.reload();
    assert.equal(await page.getByLabel("mod", { exact: true }).inputValue(), "another");
  },
);

inBrowser(
  "an agent is given a skill and a profile, a new token, and is removed",
  async ({ host, page, dialog, open }) => {
    const { token } = await host.cli("agents", "add", "claude");
    await open("agents/claude");
    await press(page, "Add a skill");
    await dialog.getByLabel("Id", { exact: true }).fill("review");
    await dialog.getByLabel("SKILL.md").fill("---\nname: review\ndescription: Reviews code.\n---\nRead it twice.");
    await press(dialog, "Store and assign");
    await press(page, "Read review");
    await sees(dialog, "Read it twice.");
    await press(dialog, "Close");
    assert.deepEqual((await host.cli("agents", "list")).agents[0].skills, ["review"]);
    await press(page, "Take away review");
    await sees(page, "Not assigned");

    await page.getByText("RULES").click();
    await page.getByLabel("RULES").fill("Be brief.");
    await press(page, "Save the profile");
    await sees(page, "Saved the profile.");
    assert.deepEqual((await host.call("GET", "api/v1/agents/claude/profile")).body.documents, [
      { name: "RULES", markdown: "Be brief." },
    ]);

    await press(page, "New token");
    await press(dialog, "Replace the token");
    await sees(dialog, "mha_");
    assert.equal((await host.call("GET", "api/v1/mods", undefined, token)).status, 401);
    await press(dialog, "Done");
    await press(page, "Remove");
    await press(dialog, "Remove");
    await sees(page, "No agents yet");
  },
);

inBrowser("a wide grid of grants keeps its place, and its mods' names in sight", async ({ host, page, open }) => {
  await host.run("nosy");
  for (const letter of "abcdefghijkl") await host.cli("agents", "add", `an-agent-with-a-long-name-${letter}`);
  await open("agents");
  const box = page.getByLabel("Grant an-agent-with-a-long-name-h the whole of nosy");
  await box.evaluate((element) => element.scrollIntoView({ inline: "end", block: "center" }));
  const { x } = await box.boundingBox();
  await box.check();
  await page.getByRole("cell", { name: "1 mod" }).waitFor();
  assert.equal((await box.boundingBox()).x, x);
  assert.ok((await page.getByRole("link", { name: "Nosy" }).boundingBox()).x > 0);
  await page.goto(`${host.url}/console#/agents/nobody`);
  await page.getByRole("heading", { name: "No agent is named nobody" }).waitFor();
});

inBrowser("the grid and a profile follow changes made elsewhere", async ({ host, page, dialog, open }) => {
  await host.run("panels");
  await host.cli("agents", "add", "claude");
  const write = (name, body) =>
    fetch(`${host.url}/api/v1/agents/claude/profile/${name}`, {
      method: "PUT",
      headers: { authorization: `Bearer ${host.token}` },
      body,
    });
  await write("RULES", "First.");
  await open("agents/claude");
  await page.getByLabel("RULES").fill("Mine.");
  await host.cli("grant", "claude", "panels");
  await Promise.all([write("RULES", "Theirs."), write("SOUL", "Calm.")]);
  await until("the grid follows", () => page.getByLabel("Grant claude the whole of panels").isChecked());
  await until("the other document follows", async () => (await page.getByLabel("SOUL").inputValue()) === "Calm.");
  const rules = async () => (await host.ok("GET", "api/v1/agents/claude/profile")).documents[1].markdown;
  await press(page, "Save the profile");
  await sees(dialog, "Theirs.");
  await press(dialog, "Keep editing");
  assert.equal(await rules(), "Theirs.");
  await press(page, "Save the profile");
  await press(dialog, "Overwrite it");
  await sees(page, "Saved the profile.");
  assert.equal(await rules(), "Mine.");
});

inBrowser("a shadowed skill is shown, edited and deleted", async ({ host, page, dialog, open }) => {
  await host.cli("agents", "add", "claude");
  const skill = (body) => `---\nname: review\ndescription: Reviews code.\n---\n${body}`;
  for (const folder of [join(host.scratch, "review"), join(host.root, "workspace/claude/skills/review")]) {
    mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, "SKILL.md"), skill(folder));
  }
  await host.cli("skills", "import", join(host.scratch, "review"));
  await host.ok("PUT", "api/v1/agents/claude/skills/review");
  await open("agents/claude");
  await sees(page, "Shadowed by another copy");
  await press(page, "Edit review");
  await dialog.getByLabel("SKILL.md").fill(skill("Twice."));
  await press(dialog, "Save");
  await until(
    "it is stored",
    async () => (await host.ok("GET", "api/v1/skills/review/stored")).markdown === skill("Twice."),
  );
  await press(page, "Delete review");
  await press(dialog, "Delete");
  await page.getByText("Shadowed by another copy").waitFor({ state: "detached" });
  assert.deepEqual((await host.cli("agents", "list")).agents[0].skills, []);
});

inBrowser("a grant's terms are changed, and grant no further tool", async ({ host, page, dialog, open }) => {
  await host.run("panels");
  await host.cli("agents", "add", "claude");
  await host.cli("grant", "claude", "panels", "repeat", "--ask");
  await open("agents/claude");
  const save = async (edit) => {
    await press(page, "Change the terms of panels");
    await edit();
    await press(dialog, "Save");
    await page.getByRole("dialog").waitFor({ state: "detached" });
    return (await host.cli("agents", "list")).agents[0];
  };
  const strict = await save(async () => {
    await dialog.getByLabel("Calls a minute").fill("30");
    await dialog.getByLabel("Withhold new and changed tools").check();
  });
  assert.deepEqual(strict.grants, [{ mod: "panels", tools: ["repeat"], askedTools: ["repeat"], pinned: true }]);
  assert.deepEqual(strict.modCallsPerMinute, { panels: 30 });
  await sees(page, "Withheld until accepted");
  const loose = await save(() => dialog.getByLabel("repeat").uncheck());
  assert.deepEqual(loose.grants, [{ mod: "panels", tools: ["repeat"], pinned: true }]);
  await host.cli("grant", "claude", "panels");
  assert.equal((await save(() => dialog.getByLabel("Calls that wait").selectOption("all"))).grants[0].ask, true);
  const some = await save(async () => {
    await dialog.getByLabel("Calls that wait").selectOption("some");
    await dialog.getByLabel("forget").check();
  });
  assert.deepEqual(some.grants, [{ mod: "panels", tools: null, askedTools: ["forget"], pinned: true }]);
});

inBrowser("the audit trail is filtered by tool, and says all on a phone", async ({ host, page, open }) => {
  await host.run("panels");
  const { token } = await host.cli("agents", "add", "claude");
  await host.cli("grant", "claude", "panels");
  for (const tool of ["repeat", "forget"])
    await callAs({ url: `${host.url}/mcp`, headers: { authorization: `Bearer ${token}` } }, `panels__${tool}`);
  const [{ requestId }] = (await host.cli("audit", "--tool", "repeat")).entries;
  await page.setViewportSize({ width: 360, height: 740 });
  await open("audit");
  await page.getByLabel("subject").fill("repeat");
  await until("one is left", async () => (await page.locator("tbody tr").count()) === 1);
  for (const text of ["claude", "repeat", requestId]) await sees(page.locator("tbody"), text);
});
