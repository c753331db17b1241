// Shows the sign-in page or the console, whichever the session calls for.

import { toasts } from "./lib/dialogs.js";
import { fill } from "./lib/dom.js";
import { finishWithProvider, isBackFromProvider } from "./lib/provider.js";
import { link, onNavigation, place } from "./lib/router.js";
import { session, token } from "./lib/session.js";
import { setTheme, theme } from "./lib/theme.js";
import { shell } from "./pages/shell.js";
import { signIn, signInPage } from "./pages/sign-in.js";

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

async function navigate() {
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
session.addEventListener("change", showSession);
onNavigation(navigate);
void navigate();
