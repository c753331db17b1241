// What an error carries: an HTTP status, or the host's code.

export const UNKNOWN_METHOD = -32601;
const STORE_UNAVAILABLE = "store_unavailable";
/** Causes may form a circle. */
const MAX_CAUSES = 16;

/**
 * @param {number} statusCode
 * @param {string} message
 */
export function refusal(statusCode, message) {
  return Object.assign(new Error(message), { statusCode });
}

/** @param {any} error Whatever was thrown. */
export function statusOf(error) {
  const status = Number(error?.statusCode);
  return Number.isInteger(status) && status >= 400 && status <= 599 ? status : 500;
}

/**
 * An error that a handler returns fails its call, as if it had been thrown.
 *
 * @template Result
 * @param {Result} result
 */
export function unlessError(result) {
  if (result instanceof Error) throw result;
  return result;
}

/**
 * The `data` that passes on the host's `store_unavailable`, if that is the error or one of its causes.
 *
 * @param {any} error Whatever was thrown.
 */
export function passedOn(error) {
  for (let depth = 0; error && depth < MAX_CAUSES; depth++, error = error.cause) {
    if (error.code === STORE_UNAVAILABLE) return { code: STORE_UNAVAILABLE };
  }
  return undefined;
}

/** The host's answer to a request that it did not carry out. */
export class HostError extends Error {
  /** @param {{code: number, message: string, data?: {code?: string, status?: number}}} error */
  constructor({ code, message, data }) {
    super(message);
    this.code = data?.code ?? (code === UNKNOWN_METHOD ? "method_not_found" : "failed");
    if (data?.status) this.httpStatus = data.status;
  }
}
