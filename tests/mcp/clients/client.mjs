// Drives an official TypeScript client: one JSON command a line on standard input, one JSON answer a line on
// standard output. `client.py` takes the same commands.
import { createInterface } from "node:readline";

import { load } from "../peers.mjs";

const IDENTITY = { name: "modhost-tests", version: "1.0.0" };
const capabilities = { sampling: {}, elicitation: {} };

/**
 * A client that is not yet connected, and what differs between the two packages.
 * @typedef {object} Sdk
 * @property {any} client
 * @property {any} Http
 * @property {any} Stdio
 * @property {(transport: any) => Promise<string>} connect Resolves to the revision.
 * @property {(params: object, options: object) => Promise<object>} callTool
 */

let changes = 0;

/** Counts a change to the list of tools. */
function countChange() {
  changes += 1;
}

/**
 * @param {{params: {messages: {content: any}[]}}} request
 * @returns {object}
 */
function sample({ params }) {
  const [first] = [params.messages[0].content].flat();
  return { role: "assistant", model: "echo", content: { type: "text", text: `sampled: ${first.text}` } };
}

/** @returns {object} */
function decline() {
  return { action: "decline" };
}

/** @returns {Sdk} The package that opens with `initialize`. */
function v1() {
  const { Client } = load("@modelcontextprotocol/sdk/client/index.js");
  const types = load("@modelcontextprotocol/sdk/types.js");
  const client = new Client(IDENTITY, { capabilities });
  client.setRequestHandler(types.CreateMessageRequestSchema, sample);
  client.setRequestHandler(types.ElicitRequestSchema, decline);
  client.setNotificationHandler(types.ToolListChangedNotificationSchema, countChange);
  return {
    client,
    Http: load("@modelcontextprotocol/sdk/client/streamableHttp.js").StreamableHTTPClientTransport,
    Stdio: load("@modelcontextprotocol/sdk/client/stdio.js").StdioClientTransport,
    async connect(transport) {
      // This client tells the revision only to its transport.
      let revision;
      const tell = transport.setProtocolVersion?.bind(transport);
      transport.setProtocolVersion = (agreed) => {
        revision = agreed;
        tell?.(agreed);
      };
      await client.connect(transport);
      return revision;
    },
    callTool: (params, options) => client.callTool(params, undefined, options),
  };
}

/** @returns {Sdk} The package that speaks 2026-07-28, with no fallback that could hide a fault. */
function v2() {
  const { Client, StreamableHTTPClientTransport } = load("@modelcontextprotocol/client");
  const client = new Client(IDENTITY, { capabilities, versionNegotiation: { mode: { pin: "2026-07-28" } } });
  client.setRequestHandler("sampling/createMessage", sample);
  client.setRequestHandler("elicitation/create", decline);
  client.setNotificationHandler("notifications/tools/list_changed", countChange);
  return {
    client,
    Http: StreamableHTTPClientTransport,
    Stdio: load("@modelcontextprotocol/client/stdio").StdioClientTransport,
    async connect(transport) {
      await client.connect(transport);
      if (client.getServerCapabilities().tools?.listChanged) await client.listen({ toolsListChanged: true });
      return client.getNegotiatedProtocolVersion();
    },
    callTool: (params, options) => client.callTool(params, options),
  };
}

/**
 * @param {Sdk} sdk
 * @param {string[]} target A URL, or `--` and a command.
 * @returns {any}
 */
function transportTo({ Http, Stdio }, [url, command, ...args]) {
  if (url === "--") return new Stdio({ command, args, env: process.env });
  const token = process.env.MODHOST_TOKEN;
  return new Http(new URL(url), { requestInit: { headers: token ? { Authorization: `Bearer ${token}` } : {} } });
}

/**
 * @param {(params?: {cursor: string}) => Promise<any>} list
 * @param {string} kind The key of a page's items.
 * @param {string} field
 * @returns {Promise<string[]>} That field of each item on every page.
 */
async function allPages(list, kind, field) {
  let page = await list();
  const items = [...page[kind]];
  while (page.nextCursor !== undefined) {
    page = await list({ cursor: page.nextCursor });
    items.push(...page[kind]);
  }
  return items.map((item) => item[field]);
}

/**
 * @param {Sdk} sdk
 * @param {{do: string, name?: string, arguments?: object, uri?: string}} command
 * @returns {Promise<object>}
 */
async function obey({ client, callTool }, command) {
  const named = { name: command.name, arguments: command.arguments };
  switch (command.do) {
    case "tools":
      return { result: await allPages((params) => client.listTools(params), "tools", "name") };
    case "definitions":
      return { result: (await client.listTools()).tools };
    case "prompts":
      return { result: await allPages((params) => client.listPrompts(params), "prompts", "name") };
    case "resources":
      return { result: await allPages((params) => client.listResources(params), "resources", "uri") };
    case "call": {
      const progress = [];
      return { result: await callTool(named, { onprogress: (update) => progress.push(update.progress) }), progress };
    }
    case "prompt":
      return { result: await client.getPrompt(named) };
    case "read":
      return { result: await client.readResource({ uri: command.uri }) };
    case "changes":
      return { result: changes };
    default:
      throw new Error(`no such command: ${command.do}`);
  }
}

/** @param {object} answer */
function print(answer) {
  console.log(JSON.stringify(answer));
}

/**
 * @param {Sdk} sdk
 * @param {string[]} target
 * @returns {Promise<void>}
 */
async function serve(sdk, target) {
  const transport = transportTo(sdk, target);
  print({ revision: await sdk.connect(transport), instructions: sdk.client.getInstructions() ?? null });
  for await (const line of createInterface({ input: process.stdin })) {
    try {
      print(await obey(sdk, JSON.parse(line)));
    } catch (error) {
      print({ error: error.message });
    }
  }
  // A test may have stopped the server, or revoked the token.
  await transport.terminateSession?.().catch(() => {});
}

const [version, ...target] = process.argv.slice(2);
const sdk = { v1, v2 }[version]?.();
if (!sdk || target.length < (target[0] === "--" ? 2 : 1)) {
  console.error("usage: node client.mjs v1|v2 (URL | -- COMMAND ARGUMENT...)");
  process.exit(2);
}
try {
  await serve(sdk, target);
} catch (error) {
  print({ error: error.message });
  process.exitCode = 1;
} finally {
  await sdk.client.close();
}
