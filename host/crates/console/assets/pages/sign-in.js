import { ask } from "../lib/api.js";
import { confirm } from "../lib/dialogs.js";
import { field, fill, h } from "../lib/dom.js";
import { issuer, leaveForProvider } from "../lib/provider.js";
import { forgetDrafts, hasDraft, mayDiscard } from "../lib/router.js";
import { keepToken, token } from "../lib/session.js";
import { form, muted, problem, prose } from "../lib/widgets.js";

/** @import {Child} from "../types.js" */

/**
 * Trades a link's code, or the operator's token, for a session. Only that is stored.
 *
 * @param {string} secret
 */
export async function signIn(secret) {
  // What a header cannot carry is in no token, and the host's answer says what to do.
  const bearer = secret.replace(/[^!-~]/g, "") || "none";
  keepToken((await ask("POST", "console/session", { bearer })).token);
}

/** @returns {HTMLElement} */
export const brand = () =>
  h(
    "a",
    { class: "brand", href: "#/mods" },
    h("img", { src: "console/assets/icon.svg", alt: "", width: 22, height: 22 }),
    "modhost",
  );

/**
 * @param {unknown} linkFailure
 * @returns {HTMLElement}
 */
export function signInPage(linkFailure) {
  document.title = "Sign in · modhost";
  const content = [h("h1", {}, "Sign in"), Boolean(linkFailure) && problem(linkFailure), signInForms()];
  return h("main", { class: "sign-in stack" }, brand(), h("div", { class: "card stack" }, content));
}

/** @returns {Child} */
export function signInForms() {
  const secret = h("input", { type: "password", required: true, autocomplete: "off", autofocus: true });
  const submit = () => signIn(secret.value.match(/#\/sign-in\/([^/]+)/)?.[1] ?? secret.value);
  const provider = h("div", { class: "outcome" });
  /** @type {(url: string | null) => void} */
  const offerProvider = (url) =>
    fill(
      provider,
      url && form(leaveForProvider, h("button", { class: "primary" }, `Sign in with ${new URL(url).host}`)),
    );
  // If the host does not answer, the form below says so when it is used.
  issuer().then(offerProvider, () => {});
  return [
    provider,
    muted(prose("Run `modhost console` on the host's machine, and open the link that it prints.")),
    form(
      submit,
      field(
        "Or use the operator's token",
        secret,
        prose("Your own, or the one in `operator.token`, in the host's root."),
      ),
      h("button", { class: "primary" }, "Sign in"),
    ),
  ];
}

/** The token is forgotten once the host has ended the session, since nothing else can end it from here. */
export async function signOut() {
  if (hasDraft() && !(await mayDiscard())) return;
  try {
    await ask("POST", "console/sign-out");
  } catch (error) {
    const stays = muted("The session is still valid, so try again later. Forgetting it here does not end it.");
    const question = { title: "You are not signed out", content: [problem(error), stays], no: "Stay signed in" };
    if (token() && !(await confirm({ ...question, yes: "Forget it here", isDangerous: true }))) return;
  }
  forgetDrafts();
  keepToken(null);
}
