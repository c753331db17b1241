// A job's runs.

import { path } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { NOTHING, milliseconds, sentence } from "../../lib/format.js";
import { listing, paged } from "../../lib/listing.js";
import { link } from "../../lib/router.js";
import { badge, moment } from "../../lib/widgets.js";
import { aside, excerpt, section, vacant } from "./parts.js";

/** @import {Child, Run, View} from "../../types.js" */

/** @type {Record<string, string>} */
const TONES = { succeeded: "good", failed: "bad", interrupted: "bad", running: "info", queued: "info" };

/** @type {(run: Run) => HTMLElement} */
export const runBadge = ({ status }) => badge(sentence(status), TONES[status] ?? "caution");

/** @type {(mod: string, job: string) => View} */
export const runsPage = (mod, job) => async (signal) => {
  const list = listing(signal, {
    label: "Runs",
    read: paged(path`mods/${mod}/jobs/${job}/runs`),
    key: (/** @type {Run} */ { id }) => id,
    columns: [
      ["Due", ({ scheduledAt, manual }) => [moment(scheduledAt), aside(manual && "Triggered")]],
      ["Status", runBadge],
      ["Attempts", ({ attempts }) => String(attempts), "number"],
      ["Took", took, "number"],
      ["Outcome", outcome, "long half"],
    ],
    ifEmpty: () => vacant("It has not run yet", "Wait for its time, or choose Run now in the list of jobs."),
  });
  await list.start();
  const about = ["A job of ", h("a", { href: link("mods", mod) }, mod), ". Its last 100 runs are kept."];
  const back = h("a", { class: "crumb", href: link("services", "jobs") }, "← Jobs");
  return h("div", { class: "stack" }, back, section(`Runs of ${job}`, about, list.node));
};

/** @type {(run: Run) => string} */
const took = ({ startedAt, endedAt }) =>
  milliseconds(startedAt && endedAt ? Date.parse(endedAt) - Date.parse(startedAt) : null);

/** @type {(run: Run) => Child} */
const outcome = ({ error, result }) =>
  error || result !== null
    ? [excerpt(error, "fault"), result !== null && excerpt(JSON.stringify(result), "mono")]
    : NOTHING;
