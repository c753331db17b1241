// A real OpenID Connect provider on loopback, whose sign-in page takes any password. It prints its URL.
// Arguments: the console's URL, and the signing key as a JWK.
import { once } from "node:events";
import { createServer } from "node:http";

import { load } from "../mcp/peers.mjs";

const [consoleUrl, key] = process.argv.slice(2);
const GROUPS = { admin: ["operations"], viewer: ["support"], ada: ["engineers"], bob: ["engineers"] };
const claimsOf = (name) => ({ preferred_username: name, groups: GROUPS[name] ?? [] });

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;
const provider = new (load("oidc-provider").Provider)(issuer, {
  clients: [{ client_id: "console", client_secret: "console-secret", redirect_uris: [consoleUrl] }],
  jwks: { keys: [JSON.parse(key)] },
  scopes: ["openid", "mcp"],
  claims: { profile: ["preferred_username", "groups"], email: ["email"] },
  findAccount: (_, name) => ({ accountId: name, claims: () => ({ sub: `id-${name}`, ...claimsOf(name) }) }),
  extraTokenClaims: (_, token) => claimsOf(token.accountId),
  features: {
    registration: { enabled: true },
    resourceIndicators: { getResourceServerInfo: () => ({ scope: "mcp", accessTokenFormat: "jwt" }) },
  },
});
server.on("request", provider.callback());
console.log(`listening on ${issuer}`);
