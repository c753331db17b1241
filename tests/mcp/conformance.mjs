// Runs the official conformance suite against a gateway, and prints the outcome of each required scenario as JSON.
// Warnings, which fail nothing, go to standard error. The exit status is 0 whenever there is a report.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { createServer, request } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pipeline } from "node:stream";

import { load, modules } from "./peers.mjs";

/** @typedef {{id: string, status: string, description: string, errorMessage?: string}} Check */

const SUITE = join(modules, "@modelcontextprotocol/conformance");

/**
 * Starts a proxy that adds the credential, which the suite cannot send, and changes nothing else.
 * @param {URL} gateway
 * @param {string} token
 * @returns {Promise<import("node:http").Server>}
 */
async function startProxy(gateway, token) {
  const proxy = createServer((incoming, outgoing) => {
    const headers = [...incoming.rawHeaders, "Authorization", `Bearer ${token}`];
    const upstream = request(gateway, { method: incoming.method, path: incoming.url, headers, agent: false });
    upstream.on("response", (response) => {
      outgoing.writeHead(response.statusCode, response.rawHeaders);
      // A stream may stay silent for long, and the client waits for its headers.
      outgoing.flushHeaders();
      pipeline(response, outgoing, () => {});
    });
    upstream.on("error", (error) => {
      if (outgoing.headersSent) outgoing.destroy();
      else outgoing.writeHead(502).end(error.message);
    });
    outgoing.on("close", () => upstream.destroy());
    incoming.pipe(upstream);
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  return proxy;
}

/**
 * @param {string} url
 * @param {string} revision
 * @param {string} folder Where the suite leaves its results.
 * @returns {Promise<void>}
 */
async function runSuite(url, revision, folder) {
  const options = ["--url", url, "--requirements", revision, "--output-dir", folder];
  // With no environment, no proxy setting can send its requests elsewhere.
  const suite = spawn(join(modules, ".bin/node"), [join(SUITE, "dist/index.js"), "server", ...options], {
    cwd: folder,
    env: {},
    stdio: ["ignore", "ignore", "inherit"],
  });
  for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => suite.kill());
  const [, signal] = await once(suite, "exit");
  if (signal) throw new Error(`the suite was ended by ${signal}`);
}

/**
 * @param {string} folder
 * @param {string} scenario
 * @returns {Check[]} None if the scenario did not run to its end.
 */
function readChecks(folder, scenario) {
  const pattern = new RegExp(`^server-${scenario}-\\d{4}-\\d\\d-\\d\\dT`);
  const file = readdirSync(folder)
    .filter((name) => pattern.test(name))
    .map((name) => join(folder, name, "checks.json"))
    .find(existsSync);
  return file ? JSON.parse(readFileSync(file, "utf8")) : [];
}

/**
 * @param {Check[]} checks
 * @param {string} status
 * @returns {string[]}
 */
function messages(checks, status) {
  return checks
    .filter((check) => check.status === status)
    .map((check) => `${check.id}: ${check.errorMessage ?? check.description}`);
}

/**
 * @param {string} folder
 * @param {string[]} scenarios
 * @returns {{passed: string[], failed: Record<string, string[]>}}
 */
function report(folder, scenarios) {
  const outcome = { passed: [], failed: {} };
  for (const scenario of scenarios) {
    const checks = readChecks(folder, scenario);
    const failures = checks.length > 0 ? messages(checks, "FAILURE") : ["the suite recorded no checks"];
    if (failures.length > 0) outcome.failed[scenario] = failures;
    else outcome.passed.push(scenario);
    for (const warning of messages(checks, "WARNING")) console.error(`warning: ${scenario}: ${warning}`);
  }
  return outcome;
}

const [url, revision] = process.argv.slice(2);
const token = process.env.MODHOST_TOKEN;
if (!revision || !token) {
  console.error("usage: MODHOST_TOKEN=TOKEN node conformance.mjs URL REVISION");
  process.exit(2);
}
const gateway = new URL(url);
const required = load("yaml").parse(readFileSync(join(SUITE, "requirements", `${revision}.yaml`), "utf8")).server;
const proxy = await startProxy(gateway, token);
const folder = mkdtempSync(join(tmpdir(), "modhost-conformance-"));
try {
  await runSuite(`http://127.0.0.1:${proxy.address().port}${gateway.pathname}${gateway.search}`, revision, folder);
  console.log(JSON.stringify(report(folder, required)));
} finally {
  proxy.close();
  proxy.closeAllConnections();
  rmSync(folder, { recursive: true, force: true });
}
