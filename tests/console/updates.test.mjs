import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { copyFileSync, mkdirSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

import { inBrowser, press, sees, until } from "./harness.mjs";

const FILES = fileURLToPath(new URL("../packages/files.py", import.meta.url));
const server = (code) => ({ "server.mjs": `export async function activate({ api }) { ${code} }` });
const version = async (host) => (await host.cli("show", "nosy")).version;

async function update(page, dialog, source) {
  await press(page, "Update");
  await dialog.getByLabel("URL").fill(source);
  await press(dialog, "Update");
}

function trustOwnCertificate(host) {
  const words = `req -x509 -newkey ed25519 -nodes -keyout key.pem -out cert.pem -subj /CN=files
    -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE`;
  execFileSync("openssl", words.split(/\s+/), { cwd: host.scratch, stdio: "pipe" });
  const certificate = join(host.scratch, "cert.pem");
  return { SSL_CERT_FILE: certificate, GIT_SSL_CAINFO: certificate };
}

inBrowser(
  "a mod is installed over HTTPS, and updated from a git remote",
  async ({ host, page, dialog, open }) => {
    const [www, folder] = [join(host.scratch, "www"), host.package("nosy", { version: "2.0.0" })];
    mkdirSync(www);
    copyFileSync(await host.pack("nosy"), join(www, "nosy.zip"));
    const script = `git init -q; git add .; git -c user.name=t -c user.email=t@t.test commit -qm a; git tag v2.0.0
      git clone -q --bare . "$0/nosy.git"; git -C "$0/nosy.git" update-server-info`;
    execFileSync("sh", ["-ec", script, www], { cwd: folder, stdio: "pipe" });
    const files = spawn("python3", [FILES, www, "cert.pem", "key.pem"], {
      cwd: host.scratch,
      stdio: ["ignore", "pipe", "ignore"],
    });
    try {
      const url = `https://127.0.0.1:${String(await once(files.stdout, "data")).trim()}`;
      await open();
      await press(page, "Install a mod");
      await dialog.getByLabel("URL").fill(`${url}/nosy.zip`);
      await press(dialog, "Install");
      await press(dialog, "Enable");
      await sees(page, `${url}/nosy.zip`);
      await update(page, dialog, `git+${url}/nosy.git`);
      await sees(page, "Upgraded to 2.0.0");
      await sees(page, `git+${url}/nosy.git#v2.0.0`);
    } finally {
      files.kill();
    }
  },
  { variables: trustOwnCertificate },
);

inBrowser("Cancel ends an update that is downloading, or starting", async ({ host, page, dialog, open }) => {
  await host.run("nosy", {}, server(`api.get("/which", () => ({ which: "first" }));`));
  const cancel = async () => {
    await press(dialog, "Cancel");
    await page.getByRole("dialog").waitFor({ state: "detached" });
    await sees(page, "Cancelled. Nothing was installed.");
    assert.equal(await version(host), "1.0.0");
    assert.deepEqual(await host.ok("GET", "api/mods/nosy/which"), { which: "first" });
  };
  await open("mods/nosy");
  const silent = createServer((socket) => socket.resume()).listen(0, "127.0.0.1");
  try {
    await once(silent, "listening");
    const asked = once(silent, "connection");
    await update(page, dialog, `https://127.0.0.1:${silent.address().port}/nosy.zip`);
    await asked;
    await cancel();
  } finally {
    silent.close();
  }
  // With another version of its data, the release before has to stop for the trial, and to come back.
  for (const dataVersion of [1, 2]) {
    const stalling = server(`console.log("stalling ${dataVersion}"); await new Promise(() => {});`);
    await update(page, dialog, host.package("nosy", { version: "2.0.0", dataVersion }, stalling));
    const log = async () => JSON.stringify(await host.ok("GET", "api/v1/mods/nosy/logs"));
    await until("it is on trial", async () => (await log()).includes(`stalling ${dataVersion}`));
    await cancel();
  }
});

inBrowser("an update asks for the values that the new release needs", async ({ host, page, dialog, open }) => {
  await host.run("nosy");
  await open("mods/nosy");
  const needs = { settings: { region: { type: "string", required: true } }, secrets: { key: { required: true } } };
  await update(page, dialog, host.package("nosy", { version: "2.0.0", ...needs }));
  await dialog.getByLabel("region").fill("12345");
  await dialog.getByLabel("key").fill("hush");
  await press(dialog, "Save and update");
  await sees(page, "Upgraded to 2.0.0");
  assert.equal(await host.cli("settings", "get", "nosy", "region"), "12345");
});

inBrowser("the timeline and the buttons say what is so", async ({ host, page, open }) => {
  await host.run("nosy");
  await host.cli("restart", "nosy");
  await host.cli("uninstall", "nosy", "--purge");
  await assert.rejects(host.run("nosy", { version: "2.0.0", secrets: { key: { required: true } } }));
  await host.ok("PUT", "api/v1/mods/nosy/secrets/key", "hush");
  await assert.rejects(host.run("nosy", { version: "3.0.0" }, server(`throw new Error("no");`)));
  await open("mods/nosy");
  const timeline = page.getByRole("list", { name: "Timeline" });
  await sees(timeline, "3.0.0 did not start");
  assert.equal(await page.getByRole("button", { name: "Roll back" }).count(), 0);
  await host.cli("install", host.package("nosy", { version: "1.5.0" }));
  await sees(timeline, "Downgraded to 1.5.0");
  assert.deepEqual(await timeline.locator("li > span").allInnerTexts(), [
    "Downgraded to 1.5.0",
    "3.0.0 did not start, and was not taken up",
    "Enabled",
    "Installed 2.0.0",
  ]);
  await page.getByRole("button", { name: "Roll back" }).waitFor();
});

inBrowser("a long name leaves its row's button in sight", async ({ host, page, open }) => {
  const name = "W".repeat(60);
  await host.run("nosy", { name, id: "m".repeat(50), version: "1.0.0-release.candidate.1" });
  await open();
  for (const width of [1280, 1100, 800, 360]) {
    await page.setViewportSize({ width, height: 800 });
    const box = await page.getByRole("button", { name: /^Disable/ }).boundingBox();
    const table = await page.getByRole("region", { name: "Mods" }).boundingBox();
    assert.ok(box.x + box.width <= table.x + table.width, `at ${width} px`);
  }
});

inBrowser("settings keep the manifest's order, and a refusal stands by its field", async ({ host, page, open }) => {
  const zone = { type: "object", title: "Zone", properties: { y: { type: "string" }, x: { type: "string" } } };
  const code = { type: "string", title: "Post code", pattern: "^[0-9]+$" };
  await host.run("nosy", { settings: { code, zone, active: { type: "string" } } });
  await open("mods/nosy/settings");
  await page.getByLabel("Post code").fill("none");
  assert.deepEqual(await page.locator(".setting :is(label, legend)").allInnerTexts(), [
    "Post code",
    "Zone",
    "y",
    "x",
    "active",
  ]);
  await press(page, "Save settings");
  const refusal = await page.locator(".setting", { hasText: "Post code" }).getByRole("alert").innerText();
  assert.match(refusal, /^Post code: .*does not match/);
  assert.doesNotMatch(refusal, /schema/);
  await page.getByLabel("Post code").fill("12");
  await press(page, "Save settings");
  await sees(page, "Saved the settings.");
  assert.equal(await page.getByRole("alert").count(), 0);
});
