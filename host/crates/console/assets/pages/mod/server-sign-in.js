// Signing in to a remote MCP server with OAuth. The server sends the browser back to the console.

import { ask, path } from "../../lib/api.js";
import { button, report, toast } from "../../lib/dialogs.js";
import { field, h } from "../../lib/dom.js";
import { formDialog } from "../../lib/form-dialog.js";
import { live, refresh } from "../../lib/live.js";
import { link } from "../../lib/router.js";
import { BASE } from "../../lib/session.js";
import { card, muted } from "../../lib/widgets.js";
import { VERBATIM } from "../services/parts.js";

/** @import {Child, Secret} from "../../types.js" */

const KEY = `modhost.server-sign-in:${BASE.pathname}`;
const RETURN_URL = new URL("console", BASE).href;

/** @type {(id: string) => Promise<Child>} */
export async function serverSignIn(id) {
  if (!live.mods.get(id)?.isRemote) return null;
  /** @type {{secrets: Secret[]}} */
  const { secrets } = await ask("GET", path`mods/${id}/secrets`);
  const about = secrets.some(({ key, set }) => key === "oauth" && set)
    ? "The host is signed in, and renews its tokens. To sign out, clear the secret oauth."
    : "The host is not signed in. If the server takes OAuth, sign in to it.";
  return card(
    "Sign-in",
    muted(about),
    h(
      "div",
      {},
      button("Sign in to the server", () => begin(id)),
    ),
  );
}

/** @param {string} id */
async function begin(id) {
  const [agent, clientId, scopes] = [0, 1, 2].map(() => h("input", VERBATIM));
  const clientSecret = h("input", { type: "password", autocomplete: "new-password" });
  let url = "";
  const submit = async () => {
    const json = {
      redirectUri: RETURN_URL,
      clientId: clientId.value.trim() || null,
      clientSecret: clientSecret.value || null,
      scopes: scopes.value.split(/[\s,]+/).filter(Boolean),
    };
    ({ url } = await ask("POST", path`mods/${id}/login`, { json, query: { agent: agent.value.trim() } }));
    if (!/^https?:\/\//.test(url)) throw new Error("the server's sign-in page is not a web page");
  };
  const isBegun = await formDialog(
    `Sign in to ${id}`,
    "Go to the server",
    submit,
    live.mods.get(id)?.perAgent &&
      field("Agent", agent, "Leave it empty for the sign-in that all agents fall back on."),
    field("Scopes", scopes, "Leave it empty for those that the server names."),
    field("Client id", clientId, `Only for a client that you registered by hand, with the redirect URL ${RETURN_URL}.`),
    field("Client secret", clientSecret),
  );
  if (!isBegun) return;
  const state = new URL(url).searchParams.get("state");
  sessionStorage.setItem(KEY, JSON.stringify({ id, agent: agent.value.trim(), state }));
  location.assign(url);
}

/** @returns {{id?: string, agent?: string, state?: string}} */
const begun = () => JSON.parse(sessionStorage.getItem(KEY) ?? "{}");

/** @returns {boolean} */
export const isBackFromServer = () =>
  Boolean(location.search) && new URLSearchParams(location.search).get("state") === begun().state;

/** Goes to the mod's page before it waits for the host. */
export async function finishServerSignIn() {
  const [{ id = "", agent }, url] = [begun(), location.href];
  sessionStorage.removeItem(KEY);
  history.replaceState(null, "", location.pathname + link("mods", id));
  try {
    await ask("PUT", path`mods/${id}/login`, { json: { url }, query: { agent } });
    toast(`Signed in to ${id}.`);
  } catch (error) {
    report("The sign-in failed", error);
  }
  await refresh(id);
}
