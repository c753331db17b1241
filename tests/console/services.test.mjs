import assert from "node:assert/strict";

import { MARKUP, callAs, inBrowser, press, sees, until, visit } from "./harness.mjs";
import { KEY, PROVIDER, connect } from "./provider.mjs";

const YEARLY = "0 0 1 1 *";

const row = (page, hasText) => page.getByRole("row").filter({ hasText });
const cells = (found) => found.getByRole("cell").allInnerTexts();
const setJob = (host, job) => host.ok("POST", "api/mods/clerk/jobs", job);
const append = (host, place, body) => host.ok("POST", `api/v1/conversations/${place}`, body);
const isFocused = (target) => target.evaluate((element) => element === document.activeElement);
const fillIn = async (scope, texts) => {
  for (const [label, text] of Object.entries(texts)) await scope.getByLabel(label, { exact: true }).fill(text);
};
async function staysText(scope) {
  await sees(scope, MARKUP);
  assert.equal(await scope.locator("img[src=x], b").count(), 0);
}

inBrowser(
  "the overview says who may use what, and sets the operator",
  async ({ host, page, dialog, open }) => {
    await open("services");
    await sees(row(page, "tracker"), "issue");
    await fillIn(page, { Name: "Ada", "Time zone": "Mars/Olympus" });
    await host.cli("install", host.package("clerk", { permissions: { services: ["hooks", "models", "tracker"] } }));
    await sees(row(page, "hooks"), "clerk");
    await sees(row(page, "scheduler"), "No mod");
    await press(page, "Save");
    await sees(page.getByRole("alert"), "Mars/Olympus");
    assert.equal(await page.locator("datalist option[value='Asia/Tokyo']").count(), 1);
    await fillIn(page, { "Time zone": "Asia/Tokyo" });
    await press(page, "Save");
    await sees(page, "Saved your name");
    assert.deepEqual(await host.cli("operator"), { name: "Ada", timezone: "Asia/Tokyo" });

    await visit(page, "Mods");
    await press(page, "Enable clerk");
    for (const words of ["block any call", "spending on your connections", "the application's service tracker"])
      await sees(dialog, words);
  },
  { application: "rust" },
);

inBrowser("a job is run, paused, resumed and removed, and shows its runs", async ({ host, page, dialog, open }) => {
  await host.run("clerk");
  await open("services/jobs");
  await sees(page, "No job is scheduled");
  await setJob(host, { id: "bad", name: MARKUP, cron: YEARLY, handler: "work", payload: { error: MARKUP } });
  await setJob(host, { id: "good", everyMs: 5_400_000, handler: "work", payload: { filed: 3 } });
  await sees(row(page, "good"), "Every 1 h 30 min");
  for (const id of ["bad", "good"]) await press(page, `Run now ${id} of clerk`);
  await sees(row(page, "good"), "Succeeded");
  await sees(row(page, YEARLY), "Failed");
  assert.ok(await isFocused(page.getByRole("button", { name: "Run now good" })), "a refresh keeps the focus");
  await visit(page, MARKUP);
  await staysText(row(page, "Triggered"));
  await visit(page, "← Jobs");
  await visit(page, "good");
  await sees(row(page, "Triggered"), '{"filed":3}');

  const pauses = async () => (await host.cli("jobs", "list")).items.map(({ id, paused }) => [id, paused]);
  await open("mods/clerk");
  await visit(page, "Jobs");
  await press(page, "Pause good of clerk");
  await sees(row(page, "good"), "Paused");
  await press(page, "Remove good of clerk");
  await press(dialog, "Cancel");
  await press(page, "Remove bad of clerk");
  await press(dialog, "Remove");
  await row(page, YEARLY).waitFor({ state: "detached" });
  assert.deepEqual(await pauses(), [["good", true]]);
  await press(page, "Resume good of clerk");
  await page.getByRole("button", { name: "Pause good" }).waitFor();
  assert.deepEqual(await pauses(), [["good", false]]);
});

inBrowser("a waiting prompt is acknowledged, or failed with a reason", async ({ host, page, dialog, open }) => {
  await host.run("clerk");
  await host.cli("agents", "add", "a");
  for (const id of ["one", "two"]) await setJob(host, { id, at: "2020-01-01T00:00:00Z", agentId: "a", prompt: MARKUP });
  await open("services/jobs");
  await staysText(page.getByRole("region", { name: "Waiting prompts" }));
  await press(page, "Acknowledge one of clerk");
  await press(dialog, "Acknowledge");
  await press(page, "Fail two of clerk");
  await fillIn(dialog, { Reason: "Not today" });
  await press(dialog, "Fail");
  await sees(page, "No prompt is waiting");
  const ends = (await host.cli("jobs", "list")).items.map(({ lastRun }) => `${lastRun.status}: ${lastRun.error}`);
  assert.deepEqual(ends, ["succeeded: null", "failed: Not today"]);
});

inBrowser("a connection is added, tested, edited, made default and removed", async ({ host, page, dialog, open }) => {
  await connect(host, "first");
  await open("services/models");
  await press(page, "Add a connection");
  await fillIn(dialog, { Name: "first", URL: PROVIDER, Models: "small\nlarge\n", Key: "wrong" });
  await press(dialog, "Save");
  await sees(dialog, "already a connection");
  await fillIn(dialog, { Name: "second" });
  await press(dialog, "Save");
  await press(page, "Test second");
  await staysText(dialog);
  await press(dialog, "Close");
  for (const change of [{ Key: KEY }, { "Context size": "8000" }]) {
    await press(page, "Edit second");
    assert.equal(await dialog.getByLabel("Key", { exact: true }).inputValue(), "");
    await fillIn(dialog, change);
    await press(dialog, "Save");
    await press(page, "Test second");
    await sees(dialog, "small answered");
    await press(dialog, "Close");
  }
  await press(page, "Make default second");
  await row(page, "second").getByText("Default", { exact: true }).waitFor();
  await press(page, "Edit second");
  await dialog.getByLabel("Remove the stored key").check();
  await press(dialog, "Save");
  await press(page, "Remove first");
  await press(dialog, "Remove");
  await row(page, "first").waitFor({ state: "detached" });
  const kept = { id: "second", adapter: "openai-chat", url: PROVIDER, models: ["small", "large"], contextTokens: 8000 };
  const { connections } = await host.ok("GET", "api/v1/models/connections");
  assert.deepEqual(connections, [{ ...kept, default: true, hasKey: false }]);
});

inBrowser("a mod's usage is shown, against a budget that is set and removed", async ({ host, page, dialog, open }) => {
  await connect(host);
  await host.run("clerk");
  await open("services/models");
  await sees(page, "Nothing was spent");
  await press(page, "Set the budget of clerk");
  await fillIn(dialog, { "Tokens a day": "60" });
  await host.ok("POST", "api/mods/clerk/ask");
  const spent = row(page.getByRole("region", { name: "Usage" }), "clerk");
  await spent.waitFor();
  assert.deepEqual((await cells(spent)).slice(-3), ["1", "10", "5"]);
  await page.keyboard.press("Enter");
  await sees(page, "25%");
  assert.deepEqual((await host.cli("models", "usage")).budgets, { clerk: 60 });
  await press(page, "Remove the budget of clerk");
  await press(dialog, "Remove");
  await sees(page, "No limit");
  assert.deepEqual((await host.cli("models", "usage")).budgets, {});
});

inBrowser(
  "an event is emitted, and those that fail are retried or discarded",
  async ({ host, page, dialog, open }) => {
    await host.run("clerk");
    await open("services/events");
    await sees(row(page, "clerk"), "order.*");
    await press(page, "Emit an event");
    await fillIn(dialog, { Name: "order.paid", Payload: "{", Id: "kept" });
    await press(dialog, "Emit");
    await sees(dialog, "not JSON");
    await fillIn(dialog, { Payload: JSON.stringify({ error: MARKUP }) });
    await press(dialog, "Emit");
    await sees(page, "Emitted order.paid to clerk.");
    for (const id of ["lost", "rest"]) await host.cli("emit", "order.paid", '{"error": "no"}', "--id", id);
    await page.getByLabel("Only failed").check();
    await sees(row(page, "rest"), "Failed");
    await staysText(row(page, "kept"));
    await press(page, "Discard lost for clerk");
    await press(dialog, "Discard");
    await host.ok("POST", "api/mods/clerk/mend");
    await press(page, "Retry kept for clerk");
    await until("it is taken", async () => (await host.cli("deliveries", "list")).items.length === 1);
    await press(page, "Discard all events for clerk");
    await press(dialog, "Discard all");
    await sees(page, "No delivery has failed");
    assert.deepEqual((await host.ok("GET", "api/mods/clerk/taken")).taken, [
      { id: "kept", payload: { error: MARKUP } },
    ]);
  },
  { config: "[limits]\nevent_attempts = 1" },
);

inBrowser("a mod's hooks are counted, and paused and resumed by keyboard", async ({ host, page, open }) => {
  await host.run("clerk");
  const { token } = await host.cli("agents", "add", "claude");
  await host.cli("grant", "claude", "clerk");
  const agent = { url: `${host.url}/mcp`, headers: { authorization: `Bearer ${token}` } };
  const call = () => callAs(agent, "clerk__file");
  await open("services/hooks");
  await sees(page, "Blocks if it fails");
  assert.match(await call(), /Ask first/);
  await until("it is counted", async () => (await cells(row(page, "clerk"))).slice(4, 8).join() === "0,0,1,0");
  await page.getByRole("button", { name: "Pause the hooks of clerk" }).press("Enter");
  await sees(row(page, "clerk"), "Paused");
  assert.match(await call(), /filed/);
  await page.keyboard.press("Enter");
  await sees(row(page, "clerk"), "In force");
  assert.match(await call(), /Ask first/);
});

inBrowser("conversations are filtered, read in pages and deleted", async ({ host, page, dialog, open }) => {
  const messages = Array.from({ length: 60 }, (_, at) => ({ role: "user", content: `Line ${at}.` }));
  await append(host, "ada/long", { title: MARKUP, messages });
  await append(host, "bob/short", { messages: messages.slice(0, 1) });
  await open("services/conversations");
  await press(page, "Delete short of bob");
  await press(dialog, "Cancel");
  await page.getByLabel("Agent", { exact: true }).fill("ada");
  await row(page, "short").waitFor({ state: "detached" });
  await visit(page, MARKUP);
  await sees(page, "Line 59.");
  assert.equal(await row(page, "Line").count(), 50);
  await press(page, "Show more");
  await sees(page, "Line 0.");
  await append(host, "ada/long", { messages: [{ role: "assistant", content: MARKUP }] });
  await staysText(row(page, "assistant"));
  assert.equal(await row(page, "Line").count(), 60, "a refresh keeps the pages that were asked for");
  await press(page, "Delete long of ada");
  await press(dialog, "Delete");
  await press(page, "Delete short of bob");
  await press(dialog, "Delete");
  await sees(page, "No conversations yet");
  assert.deepEqual((await host.cli("conversations", "list")).items, []);
});

inBrowser("on its schedule, the digest example sums up the day in its archive", async ({ host, page, slot, open }) => {
  // Where it is about noon, the day cannot end during the test.
  const offset = new Date().getUTCHours() - 12;
  await host.cli("operator", "--timezone", `Etc/GMT${offset < 0 ? "" : "+"}${offset}`);
  await connect(host);
  await append(host, "ada/today", { messages: [{ role: "user", content: `Ship the parser ${MARKUP}` }] });
  await host.run("digest");
  await open("mods/digest/settings");
  await page.getByLabel("When, as a cron pattern").fill("* * * * * *");
  await page.keyboard.press("Enter");
  await until("it is saved", async () => (await host.cli("settings", "get", "digest", "schedule")) === "* * * * * *");
  await open("services/jobs/digest/digest");
  const { today } = await host.cli("models", "usage");
  await sees(row(page, "Succeeded"), `"${today}"`);
  await visit(page, "digest");
  await visit(page, "Archive");
  await sees(slot, /answer to: .*Ship the parser/s);
  await page.getByLabel("Day").fill("2001-02-03");
  await sees(slot, "There is no digest of that day.");
  await page.getByLabel("Day").fill(today);
  await sees(slot, today);
  await staysText(slot);
});

inBrowser("a pause holds a run's next attempt, and the run can be ended", async ({ host, page, dialog, open }) => {
  await host.run("clerk");
  const job = { id: "backup", everyMs: 3_600_000, handler: "work", payload: { error: "Locked" } };
  await host.ok("POST", "api/mods/clerk/jobs", { ...job, retries: 10, retryDelayMs: 1000 });
  await host.ok("POST", "api/mods/clerk/jobs", { ...job, id: "clock", everyMs: 1000, payload: null });
  const runs = async (id) => (await host.ok("GET", `api/v1/mods/clerk/jobs/${id}/runs`)).items;
  await open("services/jobs");
  await page.getByRole("button", { name: "Pause backup of clerk" }).dblclick();
  await press(page, "Run now backup of clerk");
  await until("it has failed once", async () => (await runs("backup"))[0]?.error);
  const ticks = (await runs("clock")).length;
  await until("its next attempt is long due", async () => (await runs("clock")).length > ticks + 2);
  assert.equal((await runs("backup"))[0].attempts, 1);
  await press(page, "End the run of backup of clerk");
  await press(dialog, "End the run");
  await sees(page, "Cancelled");
  await page.getByRole("button", { name: "Resume backup of clerk" }).waitFor();
});

inBrowser(
  "work says that its mod is disabled, and a discarded event is named in the audit trail",
  async ({ host, page, dialog, open }) => {
    await host.run("clerk");
    await host.ok("POST", "api/mods/clerk/jobs", { id: "tidy", everyMs: 3_600_000, handler: "work" });
    await host.ok("POST", "api/v1/emit", { name: "order.paid", id: "first", payload: { error: "Closed" } });
    await open("services/jobs");
    await host.cli("disable", "clerk");
    await sees(page, "Its mod is disabled");
    await visit(page, "Events");
    await sees(page, "Waits until its mod is enabled");
    await press(page, "Discard first for clerk");
    await press(dialog, "Discard");
    await sees(page, "Discarded 1 event");
    assert.equal((await host.cli("audit", "--action", "deliveries.discard")).entries[0].subject, "first");
  },
);

inBrowser("a change of time zone leaves a spent budget spent", async ({ host, page, open }) => {
  await host.run("clerk");
  await connect(host, "local");
  await host.ok("PUT", "api/v1/operator", { timezone: "Pacific/Pago_Pago" });
  await host.ok("POST", "api/mods/clerk/ask");
  await host.cli("models", "budget", "clerk", "15");
  await open("services");
  await page.getByLabel("Time zone").fill("Pacific/Kiritimati");
  await press(page, "Save");
  await sees(page, "Saved your name and time zone.");
  await visit(page, "Models");
  await sees(page, "100%");
});
