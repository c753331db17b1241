// Signs in through the identity provider. This tab keeps what the host needs to finish, so any host of a fleet can.

import { Refusal, ask } from "./api.js";
import { BASE, keepToken } from "./session.js";

const KEY = `modhost.sign-in:${BASE.pathname}`;
const AGAIN = "sign in again from this page";

/** @returns {Promise<string | null>} The provider's URL, if the console signs in through one. */
export const issuer = async () => (await ask("GET", "console/provider")).issuer;

/** Leaves for the provider's page. */
export async function leaveForProvider() {
  const { url, ...kept } = await ask("POST", "console/provider");
  sessionStorage.setItem(KEY, JSON.stringify({ ...kept, place: location.hash }));
  location.assign(url);
}

/** @returns {boolean} */
export const isBackFromProvider = () => new URLSearchParams(location.search).has("state");

/** Trades the code that the provider has sent the browser back with for a session. */
export async function finishWithProvider() {
  const answer = new URLSearchParams(location.search);
  const { state, verifier, nonce, place = "" } = JSON.parse(sessionStorage.getItem(KEY) ?? "{}");
  sessionStorage.removeItem(KEY);
  history.replaceState(null, "", location.pathname + place);
  // Otherwise a link could sign this browser in as someone else, or put its own words on the page.
  if (!state || state !== answer.get("state")) {
    throw new Refusal({ code: "unauthenticated", message: "that sign-in did not begin in this tab", hint: AGAIN });
  }
  const code = answer.get("code");
  if (!code) {
    const why = answer.get("error_description") ?? answer.get("error") ?? "it gave no reason";
    throw new Refusal({ code: "unauthenticated", message: `the identity provider refused: ${why}`, hint: AGAIN });
  }
  keepToken((await ask("PUT", "console/provider", { json: { code, verifier, nonce } })).token);
}
