// `context.jobs`, which is the host's scheduler, and `context.scheduler`, which is BURROW's view of it.

import { randomUUID } from "node:crypto";
import { continuationOf, pagingOf } from "./services.mjs";

/** @import { Jobs, PromptJob, PromptJobInput, ScheduledJob, Scheduler } from "./modhost.js" */

/**
 * @param {import("./services.mjs").Services} services
 * @returns {Omit<Jobs, "handle">}
 */
export function createJobs(services) {
  return {
    set: (job, options) => services.ask("scheduler.set", job, options),
    get: (id, options) => services.ask("scheduler.get", { id }, options),
    list: (paging, options) => services.ask("scheduler.list", pagingOf(paging), options),
    delete: (id, options) => services.ask("scheduler.delete", { id }, options),
    trigger: (id, options) => services.ask("scheduler.trigger", { id }, options),
    runs: (id, paging, options) => services.ask("scheduler.runs", { id, ...pagingOf(paging) }, options),
  };
}

/**
 * @param {Omit<Jobs, "handle">} jobs
 * @param {string} ownerModId
 * @returns {Scheduler}
 */
export function createScheduler(jobs, ownerModId) {
  /** @type {Promise<unknown>} */
  let lastChange = Promise.resolve();
  /**
   * A change reads and then writes, so two at once would lose one, or bring back a deleted job.
   *
   * @template T
   * @param {() => Promise<T>} change
   */
  function inTurn(change) {
    const changing = lastChange.then(change);
    lastChange = changing.catch(() => {});
    return changing;
  }
  /** @param {ScheduledJob} job */
  const view = (job) => viewOf(job, ownerModId);

  return {
    create: async (input, options) =>
      view(await jobs.set(changed({ id: randomUUID(), prompt: "", enabled: false }, input), options)),
    read: async (id, options) => view(await jobs.get(id, options)),
    update: (id, patch, options) =>
      inTurn(async () => view(await jobs.set(changed(await jobs.get(id, options), patch), options))),
    delete: (id, options) =>
      inTurn(async () => {
        const job = await jobs.get(id, options);
        await jobs.delete(id, options);
        return view(job);
      }),
    trigger: jobs.trigger,
    async list({ enabled, ...paging } = {}, options) {
      const page = await jobs.list(paging, options);
      const wanted = page.items.filter((job) => job.prompt && job.enabled === (enabled ?? job.enabled));
      return { jobs: wanted.map(view), ...continuationOf(page) };
    },
    async runs(id, paging, options) {
      const page = await jobs.runs(id, paging, options);
      return { runs: page.items, ...continuationOf(page) };
    },
  };
}

/**
 * @param {import("./modhost.js").JobSpec} job
 * @param {Partial<PromptJobInput>} patch
 */
function changed(
  job,
  { agentId, name, prompt, enabled, cron, runAt, scheduleKind, sessionId, modelConnectionId, model },
) {
  const isOnce = scheduleKind ? scheduleKind === "once" : Boolean(runAt || (job.at && !cron));
  const schedule = isOnce ? { at: runAt ?? job.at, cron: null } : { cron: cron ?? job.cron, at: null };
  // The host hands these from the payload to the application that runs the prompt.
  const extras = given({ sessionId, modelConnectionId, model });
  const payload = Object.keys(extras).length ? { ...job.payload, ...extras } : job.payload;
  return { ...job, ...given({ agentId, name, prompt, enabled }), ...schedule, payload };
}

/** @param {object} fields */
function given(fields) {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined));
}

/**
 * @param {ScheduledJob} job
 * @param {string} ownerModId
 * @returns {PromptJob}
 */
function viewOf({ id, agentId, name, prompt, cron, at, enabled, nextRunAt, lastRun, payload }, ownerModId) {
  const { sessionId = null, modelConnectionId = null, model = null } = payload ?? {};
  const schedule = {
    scheduleKind: at ? /** @type {const} */ ("once") : /** @type {const} */ ("cron"),
    cron,
    runAt: at,
  };
  const times = { nextRunAt, lastRunAt: lastRun?.startedAt ?? null };
  return { id, ownerModId, agentId, name, prompt, enabled, ...schedule, ...times, sessionId, modelConnectionId, model };
}
