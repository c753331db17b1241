// The HTTP status that an error carries.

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
