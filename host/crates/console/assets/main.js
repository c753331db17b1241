// Shows the sign-in page or the console, whichever the session calls for.

import { buttons, closed, closer, holdOpen, openDialog, report, toasts } from "./lib/dialogs.js";
import { fill } from "./lib/dom.js";
import { finishWithProvider, isBackFromProvider } from "./lib/provider.js";
import { hasDraft, link, onNavigation, place } from "./lib/router.js";
import { session, token } from "./lib/session.js";
import { setTheme, theme } from "./lib/theme.js";
import { muted } from "./lib/widgets.js";
import { finishServerSignIn, isBackFromServer } from "./pages/mod/server-sign-in.js";
import { shell } from "./pages/shell.js";
import { signIn, signInForms, signInPage } from "./pages/sign-in.js";

let running = new AbortController();
/** @type {(() => void) | null} */
let showPlace = null;
/** @type {unknown} */
let linkFailure = null;

function showSession() {
  running.abort();
  running = new AbortController();
  const signedIn = token() ? shell(running.signal) : null;
  showPlace = signedIn?.showPlace ?? null;
  fill(document.body, signedIn?.node ?? signInPage(linkFailure), toasts);
  linkFailure = null;
}

/** A session that ends, or changes, does not take a draft with it. */
async function followSession() {
  if (!showPlace || !hasDraft()) return showSession();
  if (token() || document.querySelector("dialog.covering")) return;
  const kept = muted("Your session has ended. The changes that you have not saved are kept until you sign in.");
  const dialog = openDialog("Sign in again", kept, signInForms(), buttons(closer("Discard them", "", "danger")));
  dialog.classList.add("covering");
  holdOpen(dialog, () => true);
  session.addEventListener("change", () => dialog.close(), { once: true });
  await closed(dialog);
  if (!token()) showSession();
}

async function navigate() {
  if (isBackFromServer()) void finishServerSignIn();
  const [first, code = "", ...next] = place().segments;
  const isLink = first === "sign-in";
  if (!isLink && !isBackFromProvider()) return showPlace ? showPlace() : showSession();
  if (isLink) history.replaceState(null, "", link(...next));
  try {
    await (isLink ? signIn(code) : finishWithProvider());
  } catch (error) {
    linkFailure = error;
    showSession();
  }
}

setTheme(theme());
session.addEventListener("change", followSession);
// The second click of a double click would act again, or on whatever has taken the button's place.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !(event.target instanceof HTMLButtonElement)) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
onNavigation(navigate, (code) => void signIn(code).catch((error) => report("The sign-in failed", error)));
void navigate();
