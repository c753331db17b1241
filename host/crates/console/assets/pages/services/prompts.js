// The prompts that wait for the application, which the operator can settle in its place.

import { ask, path } from "../../lib/api.js";
import { confirm } from "../../lib/dialogs.js";
import { field, h } from "../../lib/dom.js";
import { formDialog } from "../../lib/form-dialog.js";
import { listing, paged } from "../../lib/listing.js";
import { link } from "../../lib/router.js";
import { moment } from "../../lib/widgets.js";
import { action, aside, excerpt, section, vacant } from "./parts.js";

/** @import {Child, Prompt} from "../../types.js" */

/** @type {(signal: AbortSignal) => Promise<HTMLElement>} */
export async function promptsSection(signal) {
  /** @type {(prompt: Prompt) => Child} */
  const actions = ({ id, mod, jobId }) => {
    const subject = `${jobId} of ${mod}`;
    /** @param {{error?: string}} json */
    const settle = (json) => ask("POST", path`prompts/${id}/acknowledge`, { json }).then(list.reload);
    const acknowledge = async () => {
      const content = "Its run counts as succeeded, and the application is no longer offered the prompt.";
      if (await confirm({ title: `Acknowledge ${subject}?`, content, yes: "Acknowledge" })) await settle({});
    };
    const fail = () => {
      const reason = h("input", { required: true });
      const why = field("Reason", reason, "It is kept with the run, which is tried again if the job has retries.");
      formDialog(`Fail ${subject}?`, "Fail", () => settle({ error: reason.value }), why);
    };
    return [action("Acknowledge", subject, acknowledge), action("Fail", subject, fail, { class: "small danger" })];
  };
  const list = listing(signal, {
    label: "Waiting prompts",
    read: paged("prompts"),
    key: (/** @type {Prompt} */ { id }) => id,
    columns: [
      [
        "Job",
        ({ mod, jobId }) => [h("a", { class: "name", href: link("services", "jobs", mod, jobId) }, jobId), aside(mod)],
      ],
      ["Agent", ({ agentId }) => h("span", { class: "name" }, agentId)],
      ["Due", ({ scheduledAt }) => moment(scheduledAt)],
      ["Prompt", ({ prompt }) => excerpt(prompt), "long"],
      ["Actions", actions, "actions"],
    ],
    ifEmpty: () => vacant("No prompt is waiting", "One appears here when a job that holds a prompt is due."),
  });
  await list.start();
  const about = "The host runs no agent, so each waits until your application, or you, acknowledge it.";
  return section("Waiting prompts", about, list.node);
}
