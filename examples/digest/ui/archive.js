/**
 * Shows the digest of one day, or those of the latest days.
 *
 * @param {{root: HTMLElement, api: (path: string) => Promise<any>, date: string}} context
 */
export async function mountArchive({ root, api, date }) {
  /** @type {{date: string, text: string}[]} */
  const digests = await api(`/digests?date=${encodeURIComponent(date)}`);
  const days = digests.flatMap((digest) => [
    element("h3", digest.date),
    element("p", digest.text, { style: "white-space: pre-wrap" }),
  ]);
  const ifNone = date ? "There is no digest of that day." : "There are no digests yet.";
  root.replaceChildren(...(days.length ? days : [element("p", ifNone, { className: "settings-help" })]));
}

/**
 * Text goes in as text, so a model's answer cannot hold markup.
 *
 * @param {string} tag
 * @param {string} textContent
 * @param {object} [properties]
 */
function element(tag, textContent, properties) {
  return Object.assign(document.createElement(tag), { textContent }, properties);
}
