import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { createHmac, generateKeyPairSync, sign } from "node:crypto";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

import { load, modules } from "../mcp/peers.mjs";
import { MARKUP, callAs, inBrowser, press, sees, until, visit } from "./harness.mjs";

const UNRULY = fileURLToPath(new URL("../mcp/unruly.py", import.meta.url));
const newKey = () => generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;
const KEY = newKey();

const connect = (host, tools) =>
  host.cli("connect", "s", "--enable", "--", "python3", UNRULY, JSON.stringify({ tools }));

const entryOf = (host, token) => ({ url: `${host.url}/mcp`, headers: { authorization: `Bearer ${token}` } });

/** A test whose host trusts a provider of its own. */
function withProvider(name, body) {
  inBrowser(name, async (parts) => {
    const { host, context } = parts;
    // The provider's pages ask for a web font.
    await context.route(/^https:/, (route) => route.abort());
    const script = fileURLToPath(new URL("identity-provider.mjs", import.meta.url));
    const jwk = JSON.stringify({ ...KEY.export({ format: "jwk" }), kid: "first" });
    const provider = spawn(join(modules, ".bin/node"), [script, `${host.url}/console`, jwk]);
    try {
      let output = "";
      [provider.stdout, provider.stderr].forEach((stream) => stream.on("data", (text) => (output += text)));
      const issuer = await until("the provider listens", () => {
        assert.equal(provider.exitCode, null, output);
        return /listening on (.*)\n/.exec(output)?.[1];
      });
      const settings = { issuer, client_id: "console", client_secret: "console-secret", mcp_scopes: ["mcp"] };
      const lines = Object.entries({ ...settings, admin_groups: ["operations"], viewer_groups: ["support"] });
      writeFileSync(
        join(host.root, "modhost.toml"),
        lines.map(([key, value]) => `oidc.${key} = ${JSON.stringify(value)}\n`).join(""),
      );
      const restart = () => host.stop().then(() => host.start({ listen: new URL(host.url).host }));
      await restart();
      await body({ ...parts, issuer, restart, stopProvider: () => (provider.kill(), once(provider, "exit")) });
    } finally {
      provider.kill();
    }
  });
}

/** Goes through the provider's own pages, and has it forget the user afterwards. */
async function consentAs(page, name) {
  await page.getByPlaceholder("Enter any login").fill(name);
  await page.getByPlaceholder("and password").fill("any");
  await press(page, "Sign-in");
  await page.getByRole("button", { name: "Continue" }).waitFor();
  const provider = new URL(page.url()).origin;
  await press(page, "Continue");
  await page.waitForURL((url) => url.origin !== provider);
  await page.context().clearCookies();
}

/** The official client, once it has found the provider, registered, and sent the user there. */
async function signedInClient(host, page, name) {
  const { Client } = load("@modelcontextprotocol/sdk/client/index.js");
  const { UnauthorizedError } = load("@modelcontextprotocol/sdk/client/auth.js");
  const { StreamableHTTPClientTransport } = load("@modelcontextprotocol/sdk/client/streamableHttp.js");
  const callback = createServer((_, response) => response.end("done")).listen(0, "127.0.0.1");
  await once(callback, "listening");
  const [redirectUrl, kept] = [`http://127.0.0.1:${callback.address().port}/callback`, {}];
  const authProvider = {
    redirectUrl,
    clientMetadata: { redirect_uris: [redirectUrl], token_endpoint_auth_method: "none" },
    clientInformation: () => kept.client,
    saveClientInformation: (client) => void (kept.client = client),
    tokens: () => kept.tokens,
    saveTokens: (tokens) => void (kept.tokens = tokens),
    codeVerifier: () => kept.verifier,
    saveCodeVerifier: (verifier) => void (kept.verifier = verifier),
    redirectToAuthorization: (url) => page.goto(url.href),
  };
  const transport = () => new StreamableHTTPClientTransport(new URL(`${host.url}/mcp`), { authProvider });
  const [client, first] = [new Client({ name: "test", version: "1" }), transport()];
  try {
    await assert.rejects(client.connect(first), UnauthorizedError);
    await consentAs(page, name);
    await first.finishAuth(new URL(page.url()).searchParams.get("code"));
  } finally {
    callback.close();
  }
  await client.connect(transport());
  return { client, token: kept.tokens.access_token };
}

function jwt(claims, { alg = "RS256", key = KEY } = {}) {
  const text = [{ alg, kid: "first" }, claims].map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"));
  const signature = {
    RS256: () => sign("sha256", Buffer.from(text.join(".")), key),
    HS256: () =>
      createHmac("sha256", KEY.export({ format: "jwk" }).n)
        .update(text.join("."))
        .digest(),
    none: () => Buffer.alloc(0),
  }[alg]();
  return [...text, signature.toString("base64url")].join(".");
}

withProvider(
  "the console signs in through the provider, with a role by group",
  async ({ host, page, stopProvider }) => {
    const signIn = async (name) => {
      await page.getByRole("button", { name: "Sign in with 127.0.0.1" }).click();
      await consentAs(page, name);
    };
    await page.goto(`${host.url}/#/agents`);
    await signIn("admin");
    await sees(page, "admin (admin)");
    assert.equal(page.url(), `${host.url}/console#/agents`);
    await press(page, "Create an agent");
    await page.getByLabel("Name").fill("made");
    await press(page, "Create");
    await until("the trail names them", async () =>
      (await host.cli("audit")).entries.some(
        ({ actor, action }) => actor === "operator admin" && action === "agents.add",
      ),
    );
    await page.reload();
    await press(page, "Sign out");

    await signIn("stranger");
    await sees(page, "has no role here");
    await page.goto(`${host.url}/console?code=planted&state=planted`);
    await sees(page, "did not begin in this tab");

    await signIn("viewer");
    await sees(page, "viewer (viewer)");
    await visit(page, "Agents");
    await visit(page, "made");
    await press(page, "Remove");
    await press(page.getByRole("dialog"), "Remove");
    await sees(page, "takes the role admin");

    await stopProvider();
    await page.reload();
    await sees(page, "viewer (viewer)");
  },
);

withProvider("an MCP client signs in by OAuth, and only good tokens pass", async (parts) => {
  const { host, page, issuer, restart, stopProvider } = parts;
  await connect(host, ["note"]);
  await host.cli("grant", "group:engineers", "s");
  const [ada, bob] = [await signedInClient(host, page, "ada"), await signedInClient(host, page, "bob")];
  const note = async ({ client }, text) => (await client.callTool({ name: "s__note", arguments: { text } })).content;
  assert.deepEqual([(await note(ada, "a"))[0].text, (await note(bob, "b"))[0].text], ['["a"]', '["b"]']);
  await Promise.all([ada.client.close(), bob.client.close()]);
  assert.deepEqual(
    (await host.cli("agents", "list")).agents.map(({ id }) => id),
    ["ada", "bob"],
  );

  const now = Math.floor(Date.now() / 1000);
  const good = { iss: issuer, aud: `${host.url}/mcp`, sub: "ada", exp: now + 600, groups: ["engineers"] };
  const answer = (token) => callAs(entryOf(host, token), "s__note");
  assert.match(await answer(jwt(good)), /"a\\", \\"hi/);
  const refusals = [
    [jwt({ ...good, exp: now - 1 }), /has expired/],
    [jwt({ ...good, exp: undefined }), /no usable `exp`/],
    [jwt({ ...good, aud: "https://other.example/mcp" }), /its audience/],
    [jwt({ ...good, aud: "console" }), /its audience/],
    [jwt({ ...good, iss: "https://other.example" }), /its issuer/],
    [jwt(good, { alg: "none" }), /unauthenticated/],
    [jwt(good, { alg: "HS256" }), /unauthenticated/],
    [jwt(good, { key: newKey() }), /no key of the identity provider/],
    [jwt({ ...good, groups: undefined }), /names no group/],
    [jwt({ ...good, sub: "guest", groups: ["guests"] }), /granted nothing here/],
  ];
  for (const [token, why] of refusals) assert.match(await answer(token), why);
  assert.equal((await host.call("GET", "api/v1/mods", undefined, ada.token)).status, 401);

  await assert.rejects(host.cli("agents", "rotate", "ada"), /signs in through the identity provider/);
  const { token } = await host.cli("agents", "add", "robot");
  await host.cli("grant", "robot", "s");
  await stopProvider();
  await restart();
  for (const held of [token, bob.token]) assert.match(await answer(held), /hi/);
  await host.cli("revoke", "group:engineers", "s");
  assert.doesNotMatch(await answer(bob.token), /"result"/);
});

inBrowser("a person allows and denies calls, and accepts a changed tool", async ({ host, page, open }) => {
  await connect(host, ["note"]);
  const entry = entryOf(host, (await host.cli("agents", "add", "ada")).token);
  await host.cli("grant", "ada", "s", "--ask", "--pinned");
  await open("approvals");
  for (const [verdict, outcome] of [
    ["Deny", /not_approved/],
    ["Allow", /hi/],
  ]) {
    await sees(page, "No call waits");
    const answer = callAs(entry, "s__note");
    await sees(page, '{"text":"hi"}');
    await press(page, verdict);
    assert.match(await answer, outcome);
  }

  await connect(host, ["note", MARKUP]);
  await sees(page, MARKUP);
  await press(page, "Accept");
  await sees(page, "No tool has changed");
});
