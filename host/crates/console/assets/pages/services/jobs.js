// Mods' jobs.

import { ask, path } from "../../lib/api.js";
import { toast } from "../../lib/dialogs.js";
import { h } from "../../lib/dom.js";
import { interval } from "../../lib/format.js";
import { listing, paged } from "../../lib/listing.js";
import { link } from "../../lib/router.js";
import { badge, moment } from "../../lib/widgets.js";
import { action, aside, destructive, excerpt, markingDisabled, pauseSwitch, section, vacant } from "./parts.js";
import { runBadge } from "./runs.js";

/** @import {Child, Job, View} from "../../types.js" */

/** @type {(onlyOf?: string) => View} */
export const jobsSection = (onlyOf) => async (signal) => {
  /** @type {(job: Job) => Child} */
  const actions = ({ mod, id, paused, lastRun }) => {
    const [route, subject] = [path`mods/${mod}/jobs/${id}`, `${id} of ${mod}`];
    /** @param {string} verb */
    const post = (verb) => ask("POST", `${route}/${verb}`).then(list.reload);
    return [
      action("Run now", subject, () => post("run").then(() => toast(`Queued a run of ${id}.`))),
      lastRun &&
        !lastRun.endedAt &&
        destructive("End the run", `of ${subject}`, "It is not tried again, and may be partly done.", () =>
          post("cancel"),
        ),
      pauseSwitch(paused, subject, post),
      destructive("Remove", subject, "Its runs are deleted too. Its mod may set it again; a pause would last.", () =>
        ask("DELETE", route).then(list.reload),
      ),
    ];
  };
  const list = listing(signal, {
    label: "Jobs",
    read: markingDisabled(paged(onlyOf ? path`mods/${onlyOf}/jobs` : "jobs")),
    key: (/** @type {Job} */ { mod, id }) => [mod, id],
    columns: [
      ["Job", title],
      ["Schedule", schedule],
      ["Next run", next],
      ["Last run", last, "long"],
      ["Actions", actions, "actions"],
    ],
    ifEmpty: () =>
      onlyOf
        ? vacant("It has set no job", "A mod sets its own jobs, usually as it starts. Check that it is enabled.")
        : vacant("No job is scheduled", "Enable a mod that has the service `scheduler`, and its jobs appear here."),
  });
  await list.start();
  return section("Scheduled jobs", "Open a job to see its runs. Times are in this browser's time zone.", list.node);
};

/** @type {(job: Job) => Child} */
const title = ({ mod, id, name }) => [
  h("a", { class: "name", href: link("services", "jobs", mod, id), title: name }, name || id),
  aside([mod, name && id].filter(Boolean).join(" · ")),
];

/** @type {(job: Job) => Child} */
function schedule({ cron, timezone, everyMs, at }) {
  if (everyMs) return `Every ${interval(everyMs)}`;
  return at ? ["Once", aside(moment(at))] : [h("code", {}, cron), aside(timezone)];
}

/** @type {(job: Job) => Child} */
function next({ nextRunAt, paused, enabled, isModDisabled }) {
  if (isModDisabled) return badge("Its mod is disabled", "caution");
  if (paused) return badge("Paused", "caution");
  return nextRunAt ? moment(nextRunAt) : h("span", { class: "muted" }, enabled ? "Never" : "Disabled");
}

/** @type {(job: Job) => Child} */
const last = ({ lastRun }) =>
  lastRun
    ? [
        h("div", { class: "row" }, runBadge(lastRun), moment(lastRun.startedAt ?? lastRun.scheduledAt)),
        excerpt(lastRun.error, "fault"),
      ]
    : h("span", { class: "muted" }, "None yet");
