// Buttons that call the mod, and say how it went.

import { element } from "./dom.js";

/** @import {Api} from "./types.js" */

/** @type {(api: Api, path: string, body?: object) => Promise<any>} */
export const post = (api, path, body = {}) => api(path, { method: "POST", body: JSON.stringify(body) });

/** Buttons that share a line for their outcome, and that work one at a time: feedback sent twice counts twice. */
export function actions() {
  const status = element("span", { className: "settings-help", role: "status" });
  const failure = element("p", { className: "settings-request-error", role: "alert" });
  let isBusy = false;

  /** @param {() => Promise<string | void>} work Resolves to what to say. */
  async function attempt(work) {
    if (isBusy) return;
    isBusy = true;
    status.textContent = failure.textContent = "";
    try {
      status.textContent = (await work()) ?? "";
    } catch (error) {
      failure.textContent = /** @type {Error} */ (error).message;
    } finally {
      isBusy = false;
    }
  }

  /** @type {(label: string, work: () => Promise<string | void>) => HTMLButtonElement} */
  const button = (label, work) => element("button", { type: "button", onclick: () => attempt(work) }, label);
  return { status, failure, attempt, button };
}
