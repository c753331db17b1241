// `context.models`.

import { AsyncResource } from "node:async_hooks";
import { rejection } from "./services.mjs";

/** @import { Delta, Generation, GenerationJob, ModelRequest, Models, TextRequest } from "./modhost.js" */

const INCOMPLETE = "model_output_incomplete";

/** Passes the pieces of answers that are being written to their readers. */
export class Deltas {
  /** @type {Map<number, (delta: Delta) => void>} */
  readers = new Map();
  lastStream = 0;

  /** @param {{stream: number, text?: string, thoughts?: string}} piece */
  passOn({ stream, text = "", thoughts = "" }) {
    this.readers.get(stream)?.({ text, thoughts });
  }
}

/**
 * @param {import("./services.mjs").Services} services
 * @param {Deltas} deltas
 * @returns {Models}
 */
export function createModels(services, deltas) {
  /** @type {(params: object, options?: import("./modhost.js").CallOptions) => Promise<Generation>} */
  const generate = (params, options) => services.ask("models.generate", params, options, true);
  return {
    list: async (options) =>
      (await services.all("models.list", options)).map(({ connection, model, adapter, contextTokens }) => ({
        connectionId: connection,
        model,
        provider: adapter,
        ...(contextTokens ? { contextWindow: contextTokens } : {}),
      })),
    async generateText(request, options) {
      const { text, error, incomplete } = await generate(textParams(request), options);
      if (error) throw rejection(error.code, error.message);
      // A caller that reads only `text` would take a part for the whole.
      if (incomplete) {
        const cause = `the model's answer is not whole (${incomplete}); raise \`maxTokens\`, or use this error's \`text\``;
        throw Object.assign(rejection(INCOMPLETE, cause), { text, incomplete });
      }
      return { text };
    },
    generations: Object.freeze({
      async submit(request, options) {
        const params = { ...textParams(request), idempotencyKey: request.idempotencyKey };
        const submission = await services.ask("models.submit", params, options);
        return { job: jobOf(submission), replayed: submission.replayed };
      },
      read: async (id, options) => jobOf(await services.ask("models.read", { id }, options)),
    }),
    generate: async (request, options) => generate(paramsOf(request), options),
    inspect: async (request, options) => services.ask("models.inspect", paramsOf(request), options),
    async stream(request, onDelta, options) {
      if (typeof onDelta !== "function") throw new TypeError("`stream` needs a function for the pieces");
      const [stream, stop] = [(deltas.lastStream += 1), new AbortController()];
      const abort = () => stop.abort();
      /** @type {unknown[]} */
      const thrown = [];
      // It runs on the connection's reader, where an error would crash the mod.
      const read = AsyncResource.bind((/** @type {Delta} */ delta) => {
        try {
          if (!stop.signal.aborted) onDelta(delta);
        } catch (error) {
          thrown.push(error);
          abort();
        }
      });
      if (options?.signal?.aborted) abort();
      options?.signal?.addEventListener("abort", abort);
      deltas.readers.set(stream, read);
      try {
        return await generate({ ...paramsOf(request), stream }, { signal: stop.signal });
      } catch (error) {
        throw thrown.length ? thrown[0] : error;
      } finally {
        deltas.readers.delete(stream);
        options?.signal?.removeEventListener("abort", abort);
      }
    },
  };
}

/** @param {ModelRequest} request */
function paramsOf({ connectionId: connection, model, prompt, messages, tools, maxTokens, temperature, effort }) {
  return { connection, model, prompt, messages, tools, maxTokens, temperature, effort };
}

/** @param {TextRequest} request */
function textParams({
  connectionId,
  model,
  prompt,
  maxTokens,
  temperature,
  reasoningEffort,
  effort = reasoningEffort,
}) {
  return {
    connection: connectionId,
    model,
    prompt,
    maxTokens,
    temperature,
    effort: effort === "off" ? undefined : effort,
  };
}

/**
 * @param {{id: string, status: GenerationJob["status"], generation: Generation | null}} submission
 * @returns {GenerationJob}
 */
function jobOf({ id, status, generation }) {
  if (status === "succeeded" && generation?.incomplete)
    return { id, status: "failed", text: generation.text, error: INCOMPLETE };
  const text = status === "succeeded" ? (generation?.text ?? "") : null;
  return { id, status, text, error: generation?.error?.code ?? null };
}
