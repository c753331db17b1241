// A real host and a real browser for each test.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

const HERE = dirname(fileURLToPath(import.meta.url));
const REPOSITORY = resolve(HERE, "../..");
const BINARIES = resolve(REPOSITORY, process.env.CARGO_TARGET_DIR ?? "target", "debug");
const PATIENCE_MS = 60_000;

export const driver = createRequire(join(REPOSITORY, "target/browser/"));
export const TRACKER_MODS = join(REPOSITORY, "examples/embed/mods");
export const MARKUP = `<img src=x onerror="document.title='ran'"><b>bold</b>`;

const browser = await driver("playwright-core").chromium.launch({ executablePath: process.env.CHROMIUM });
after(() => browser.close());

export async function until(what, probe) {
  for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await sleep(25)) {
    const found = await probe();
    if (found) return found;
  }
  assert.fail(`gave up waiting until ${what}`);
}

export class Host {
  scratch = mkdtempSync(join(tmpdir(), "modhost-console-"));
  root = join(this.scratch, "root");

  async start({ listen = "127.0.0.1:0", application = "none", config, variables } = {}) {
    if (config) {
      mkdirSync(this.root, { mode: 0o700 });
      writeFileSync(join(this.root, "modhost.toml"), config);
    }
    const tracker = join(REPOSITORY, "examples/embed/tracker.py");
    const [program, ...words] = {
      none: ["modhost", "--root", this.root, "serve", "--listen", listen],
      rust: ["embed", this.root, listen],
      python: ["python3", "-B", tracker, this.root, listen],
    }[application];
    const env = {
      ...process.env,
      ...variables?.(this),
      PATH: `${BINARIES}:${process.env.PATH}`,
      PYTHONPATH: join(REPOSITORY, "host/clients/python"),
    };
    this.process = spawn(program, words, { env, stdio: ["ignore", "pipe", "ignore"] });
    let output = "";
    this.process.stdout.on("data", (text) => (output += text));
    if (application !== "none")
      this.site = await until("the tracker listens", () => /listening on (.*)\n/.exec(output)?.[1]);
    const file = join(this.root, "host.json");
    this.url = await until("the host listens", () => existsSync(file) && JSON.parse(readFileSync(file, "utf8")).url);
    this.token = readFileSync(join(this.root, "operator.token"), "utf8").trim();
  }

  async stop() {
    if (this.process.kill()) await once(this.process, "exit");
  }

  async cli(...words) {
    return JSON.parse(
      (await promisify(execFile)(join(BINARIES, "modhost"), ["--root", this.root, "--json", ...words])).stdout,
    );
  }

  async call(method, path, json, token = this.token) {
    const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
    const response = await fetch(`${this.url}/${path}`, { method, headers, body: JSON.stringify(json) });
    return { status: response.status, body: await response.json().catch(() => null) };
  }

  /** The body of a call that must succeed. */
  async ok(...request) {
    const { status, body } = await this.call(...request);
    assert.equal(status, 200, JSON.stringify(body));
    return body;
  }

  /** Copies a mod's folder, with these fields and files in place of its own. */
  package(name, fields = {}, files = {}) {
    const folder = mkdtempSync(join(this.scratch, "package-"));
    if (["notes", "digest", "chat"].includes(name)) {
      for (const part of ["mod.json", "ui"])
        cpSync(join(REPOSITORY, "examples", name, part), join(folder, part), { recursive: true });
      cpSync(join(BINARIES, name), join(folder, "bin", name));
    } else if (name?.startsWith(TRACKER_MODS)) {
      cpSync(name, folder, { recursive: true, filter: (path) => !/\/(src|Cargo.toml)$/.test(path) });
      if (existsSync(join(name, "src"))) cpSync(join(BINARIES, basename(name)), join(folder, "bin", basename(name)));
    } else if (name) cpSync(join(HERE, "mods", name), folder, { recursive: true });
    const manifest = name ? JSON.parse(readFileSync(join(folder, "mod.json"), "utf8")) : {};
    for (const [file, text] of Object.entries({ ...files, "mod.json": JSON.stringify({ ...manifest, ...fields }) })) {
      mkdirSync(dirname(join(folder, file)), { recursive: true });
      writeFileSync(join(folder, file), text);
    }
    return folder;
  }

  run(...recipe) {
    return this.cli("install", this.package(...recipe), "--enable");
  }

  async pack(...recipe) {
    const folder = this.package(...recipe);
    await this.cli("pack", folder, "--output", `${folder}.zip`);
    return `${folder}.zip`;
  }

  /** Kills a mod's process, which this host has started. */
  async crash(id) {
    const [pid] = (await this.cli("show", id)).pids;
    process.kill(pid, "SIGKILL");
    return pid;
  }
}

/** A test with a host, and a page that `open` signs in. An error that the console does not handle fails it. */
export function inBrowser(name, body, options) {
  const timezoneId = options?.timezoneId ?? "UTC";
  test(name, async () => {
    const [host, context, errors] = [new Host(), await browser.newContext({ locale: "en-GB", timezoneId }), []];
    try {
      await host.start(options);
      context.setDefaultTimeout(PATIENCE_MS);
      await context.exposeFunction("reportFault", (fault) => errors.push(fault));
      await context.addInitScript(() => {
        if (window !== top) return;
        addEventListener("error", (event) => window.reportFault(event.message));
        addEventListener("unhandledrejection", (event) => window.reportFault(String(event.reason?.stack)));
      });
      const page = await context.newPage();
      const open = async (place = "") => {
        await page.goto(`${(await host.cli("console")).url}/${place}`);
        await page.getByRole("button", { name: "Sign out" }).waitFor();
      };
      await body({
        host,
        context,
        page,
        open,
        dialog: page.getByRole("dialog").last(),
        slot: page.frameLocator("iframe"),
      });
      assert.deepEqual(errors, []);
    } finally {
      await context.close();
      await host.stop();
      await promisify(execFile)("chmod", ["-R", "u+w", host.scratch]);
      rmSync(host.scratch, { recursive: true });
    }
  });
}

/** Calls a tool over MCP, with an agent's client entry. */
export async function callAs({ url, headers }, name) {
  const meta = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
  };
  const protocol = { "mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": name };
  const response = await fetch(url, {
    method: "POST",
    headers: {
      ...headers,
      ...protocol,
      "content-type": "application/json",
      accept: "application/json, text/event-stream",
    },
    body: JSON.stringify({
      jsonrpc: "2.0",
      id: 1,
      method: "tools/call",
      params: { name, arguments: { text: "hi" }, _meta: meta },
    }),
  });
  return response.text();
}

export const press = (scope, name) => scope.getByRole("button", { name, exact: true }).click();
export const visit = (scope, name) => scope.getByRole("link", { name, exact: true }).click();
export const sees = (scope, text) => scope.getByText(text).filter({ visible: true }).first().waitFor();
