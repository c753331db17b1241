// A mod's jobs, for the operator. Only labels, counts and times pass, so that a job's content stays in the mod.

import { refusal } from "./errors.mjs";
import { isObject } from "./json.mjs";

/** @import { Diagnostics, Job, JobProgress, RouteHandler } from "./modhost.js" */
/** @typedef {(value: any) => unknown} Filter Gives what may be shown of a value, or `undefined`. */

const DEFAULT_PAGE = 50;
const MAX_PAGE = 100;
const MAX_CURSOR_LENGTH = 256;

/** @type {(allows: (value: any) => boolean) => Filter} */
const only = (allows) => (value) => (allows(value) ? value : undefined);
const label = only((value) => typeof value === "string" && /^[\w.:-]{1,80}$/.test(value));
const time = only((value) => typeof value === "string" && /^[\d-]{10}T[\d:.]{5,18}Z$/.test(value));
const count = only((value) => Number.isSafeInteger(value) && value >= 0);

/** @type {(filters: Record<string, Filter>) => Filter} */
const fields = (filters) => (value) =>
  isObject(value)
    ? Object.fromEntries(Object.entries(filters).map(([name, filter]) => [name, filter(value[name])]))
    : undefined;

/** @type {Filter} */
const countsByLabel = (value) =>
  isObject(value)
    ? Object.fromEntries(Object.entries(value).flatMap(([name, n]) => (label(name) ? [[name, count(n)]] : [])))
    : undefined;

/** @type {Record<keyof JobProgress, Filter>} */
const PROGRESS = {
  phase: label,
  completed: count,
  total: count,
  messagesRead: count,
  modelCalls: count,
  accountsProduced: count,
};

/** @type {Record<keyof Job, Filter>} */
const JOB = {
  id: label,
  status: label,
  kind: label,
  phase: label,
  completeness: label,
  createdAt: time,
  updatedAt: time,
  startedAt: time,
  finishedAt: time,
  phaseStartedAt: time,
  elapsedMs: count,
  resumable: only((value) => typeof value === "boolean"),
  progress: fields(PROGRESS),
  collectionStats: fields(PROGRESS),
  phaseTimings: countsByLabel,
};

/**
 * @param {Diagnostics} source
 * @returns {Record<string, RouteHandler>}
 */
export function diagnosticRoutes(source) {
  if (typeof source?.listJobs !== "function" || typeof source.getJob !== "function") {
    throw new TypeError("diagnostics need the functions `listJobs` and `getJob`");
  }
  return {
    "/jobs": ({ query }) => listJobs(source, Number(query.limit ?? DEFAULT_PAGE), query.cursor),
    async "/jobs/:id"({ params }) {
      const job = label(params.id) && (await source.getJob(params.id));
      if (!job) throw refusal(404, "there is no such job");
      return { job: shown(job) };
    },
  };
}

/**
 * @param {Diagnostics} source
 * @param {number} limit
 * @param {string | undefined} cursor
 */
async function listJobs(source, limit, cursor) {
  if (!Number.isInteger(limit) || limit < 1 || limit > MAX_PAGE) {
    throw refusal(400, `\`limit\` must be from 1 to ${MAX_PAGE}`);
  }
  if (cursor !== undefined && !isCursor(cursor)) {
    throw refusal(400, `\`cursor\` has at most ${MAX_CURSOR_LENGTH} characters`);
  }
  const { jobs, hasMore, nextCursor } = (await source.listJobs({ limit, cursor })) ?? {};
  if (!Array.isArray(jobs) || jobs.length > limit || typeof hasMore !== "boolean") {
    throw new TypeError(`\`listJobs\` must give at most ${limit} \`jobs\`, and a boolean \`hasMore\``);
  }
  if (hasMore && !isCursor(nextCursor)) {
    throw new TypeError(`\`hasMore\` needs a \`nextCursor\` of at most ${MAX_CURSOR_LENGTH} characters`);
  }
  return { jobs: jobs.map(shown), hasMore, nextCursor: hasMore ? nextCursor : null };
}

/** @param {unknown} value */
function isCursor(value) {
  return typeof value === "string" && value.length <= MAX_CURSOR_LENGTH;
}

/** @param {any} job */
function shown(job) {
  if (!label(job?.id) || !label(job.status)) {
    throw new TypeError("a job needs an `id` and a `status`, each of 1 to 80 letters, digits and `_.:-`");
  }
  return fields(JOB)(job);
}
