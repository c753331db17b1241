// Installing and updating, from a URL or a file.

import { ask, isRefusal, path, pause } from "../lib/api.js";
import { buttons, holdOpen, openDialog, report, tell, toast } from "../lib/dialogs.js";
import { field, h } from "../lib/dom.js";
import { refresh } from "../lib/live.js";
import { go } from "../lib/router.js";
import { block, form, muted, notice, prose } from "../lib/widgets.js";
import { askForMissingValues } from "./missing-values.js";
import { confirmNewPermissions } from "./permissions.js";
import { enable } from "./verbs.js";

/** @import {Refusal} from "../lib/api.js" */
/** @import {Installed, Status} from "../types.js" */

const OUTPUT_LINES = 200;
const CANCEL_AGAIN_MS = 250;

/**
 * @param {object} [preset]
 * @param {string} [preset.id] The mod to update.
 * @param {string} [preset.source]
 * @param {string} [preset.remark]
 * @param {File[]} [preset.files]
 */
export function askForPackage({ id, source, remark, files } = {}) {
  const location = h("input", {
    value: source,
    placeholder: "https://example.com/weather-1.0.0.zip",
    spellcheck: false,
  });
  const [chooser, chosen] = [h("input", { type: "file", multiple: true, hidden: true }), h("p", { role: "status" })];
  const output = Object.assign(block("", "Output"), { hidden: true });
  /** @type {File[]} */
  let picked = [];
  /** @param {File[]} next */
  const pick = (next) => {
    picked = next;
    chosen.textContent = picked.map((file) => file.name).join(" and ");
    if (picked.length) location.value = "";
  };
  pick(files ?? []);
  chooser.onchange = () => pick([...(chooser.files ?? [])]);
  location.oninput = () => pick([]);

  /** @param {string} line */
  const onOutput = (line) => {
    output.append(`${line}\n`);
    if (output.childNodes.length > OUTPUT_LINES) output.firstChild?.remove();
    output.hidden = false;
    output.scrollTop = output.scrollHeight;
  };
  /** @type {AbortController | null} There is one while the host works. */
  let cancelling = null;
  // The dialog stays until the host has said how the install ended.
  const cancel = () => (cancelling ? (cancelling.abort(), (cancelButton.textContent = "Cancelling…")) : dialog.close());
  const cancelButton = h("button", { type: "button", onclick: cancel }, "Cancel");
  const correct = h("button", { type: "button", hidden: true }, "Change the values");
  /** @param {Refusal} refusal */
  const askForValues = (refusal) => {
    // If the release does not start with them, they can be given again.
    correct.onclick = async () => (await askForMissingValues(refusal)) && correct.form?.requestSubmit();
    correct.hidden = false;
    return askForMissingValues(refusal);
  };
  const submit = async () => {
    const { signal } = (cancelling = new AbortController());
    const installed = await install(
      picked.length ? picked : location.value.trim(),
      id,
      { onOutput, askForValues },
      signal,
    ).finally(() => {
      [cancelling, cancelButton.textContent] = [null, "Cancel"];
    });
    if (installed || signal.aborted) dialog.close();
    if (!installed) return void (signal.aborted && toast("Cancelled. Nothing was installed."));
    if (signal.aborted) installed.warnings.unshift("it was already installed when you cancelled");
    conclude(installed).catch((error) => report("Enable failed", error));
  };
  const dialog = openDialog(
    id ? `Update ${id}` : "Install a mod",
    form(
      submit,
      remark && notice(remark, "info"),
      field("URL", location, prose("An archive's `https://` URL, `git+URL#TAG`, or a path on the host's machine.")),
      h(
        "div",
        { class: "drop" },
        muted("Or drop an archive here, with its .minisig if it is signed."),
        h("button", { type: "button", onclick: () => chooser.click() }, "Choose a file"),
        chooser,
        chosen,
      ),
      output,
      buttons(correct, cancelButton, h("button", { class: "primary" }, id ? "Update" : "Install")),
    ),
  );
  holdOpen(dialog, () => Boolean(cancelling), cancel);
  dialog.addEventListener("drop", (event) => {
    event.preventDefault();
    pick([...(event.dataTransfer?.files ?? [])]);
  });
}

/** @param {Status} mod */
export async function update({ id, source: { location, revision } }) {
  const latest = await ask("GET", path`mods/${id}/latest`).catch((error) => {
    if (isRefusal(error, "conflict")) return null;
    return { failure: `its tags could not be read: ${error.message}` };
  });
  const known = location ? [location, revision].filter(Boolean).join("#") : undefined;
  const news = latest?.outdated
    ? `${latest.latest} is out; this is ${latest.current}.`
    : `${latest?.current} is its newest tag.`;
  askForPackage({ id, source: latest?.source ?? known, remark: latest ? (latest.failure ?? news) : undefined });
}

/**
 * Takes a package that is dropped anywhere on the page.
 *
 * @param {AbortSignal} signal
 */
export function acceptDrops(signal) {
  /** @param {DragEvent} event */
  const handle = (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    const isFree = !document.querySelector("dialog");
    event.preventDefault();
    document.body.classList.toggle("dragging", isFree && event.type === "dragover");
    if (isFree && event.type === "drop") askForPackage({ files: [...event.dataTransfer.files] });
  };
  for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"]))
    addEventListener(type, handle, { signal });
}

/**
 * @param {string | File[]} source
 * @param {string | undefined} id
 * @param {{onOutput: (line: string) => void, askForValues: typeof askForMissingValues}} dialog
 * @param {AbortSignal} cancelled
 * @returns {Promise<Installed | null>} Nothing if the operator cancels it, or refuses what it needs.
 */
async function install(source, id, { onOutput, askForValues }, cancelled) {
  if (!source) throw new Error("give a URL, or choose a file");
  const requestId = crypto.getRandomValues(new BigUint64Array(2)).join("-");
  const ended = new AbortController();
  cancelled.addEventListener("abort", () => cancelInstall(requestId, ended.signal));
  /** @param {boolean} allowNewPermissions */
  const send = async (allowNewPermissions) => {
    const how = { onOutput, requestId };
    if (typeof source === "string") return ask("POST", "mods", { json: { source, id, allowNewPermissions }, ...how });
    const archives = source.filter((file) => !file.name.endsWith(".minisig"));
    if (archives.length !== 1) throw new Error("choose one archive, with its .minisig file if it has one");
    const signature = await source.find((file) => file !== archives[0])?.text();
    const body = await archives[0]
      .slice(0, 1)
      .text()
      .then(
        () => archives[0],
        () =>
          Promise.reject(new Error(`${archives[0].name} cannot be read; if it is a folder, choose a ZIP file of it`)),
      );
    return ask("POST", "packages", {
      body,
      type: "application/octet-stream",
      query: { id, signature, allowNewPermissions },
      ...how,
    });
  };
  /** @type {(allowNewPermissions: boolean) => Promise<Installed | null>} */
  const attempt = (allowNewPermissions) =>
    send(allowNewPermissions).catch(async (error) => {
      if (cancelled.aborted && !isRefusal(error, "unreachable")) return null;
      if (isRefusal(error, "needs_config")) return (await askForValues(error)) ? attempt(allowNewPermissions) : null;
      if (!isRefusal(error, "new_permissions")) throw error;
      return (await confirmNewPermissions(error, "Allow and update")) ? attempt(true) : null;
    });
  return attempt(false).finally(() => (ended.abort(), refresh()));
}

/**
 * Asks until the install has ended, since it may not have arrived yet, and another host of a fleet may answer.
 *
 * @type {(requestId: string, ended: AbortSignal) => Promise<void>}
 */
async function cancelInstall(requestId, ended) {
  while (!ended.aborted) {
    await ask("POST", path`installs/${requestId}/cancel`).catch(() => {});
    await pause(CANCEL_AGAIN_MS, ended);
  }
}

/** @param {Installed} installed */
async function conclude({ id, version, outcome, warnings, enabled, unset }) {
  const label = [id, version].filter(Boolean).join(" ");
  go("mods", id);
  if (outcome === "installed" && !enabled) {
    const needed = unset.filter(({ required }) => required).map(({ key }) => `\`${key}\``);
    const wants = needed.length > 0 && notice(`It starts once you have set ${needed.join(", ")}.`, "info");
    return enable(id, [
      h("p", {}, `${label} is installed, and disabled.`),
      warnings.map((warning) => notice(warning)),
      wants,
    ]);
  }
  const news = outcome === "unchanged" ? `${label} was installed already.` : `Updated to ${label}.`;
  tell(news, warnings);
}
