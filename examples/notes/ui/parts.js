// What the three pages share.

/** @typedef {(path: string, init?: RequestInit) => Promise<any>} Api */
/** @typedef {{id: number, text: string, written: number}} Note */

/**
 * Text goes in as text, so a note cannot hold markup.
 *
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {object} properties
 * @param {...(Node | string)} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** @type {(api: Api, most: number) => Promise<Note[]>} */
export async function newestNotes(api, most) {
  /** @type {Note[]} */
  const notes = [];
  for (let before = ""; ; before = `&before=${notes.at(-1)?.id}`) {
    const limit = Math.min(most - notes.length, 1000);
    const page = await api(`/notes?limit=${limit}${before}`);
    notes.push(...page);
    if (page.length < limit || notes.length === most) return notes;
  }
}

/**
 * @param {Note[]} notes
 * @param {string} ifNone
 * @param {(note: Note) => Node} lastCell
 * @returns {HTMLElement}
 */
export function noteTable(notes, ifNone, lastCell) {
  if (!notes.length) return element("p", { className: "settings-help" }, ifNone);
  const rows = notes.map((note) =>
    element(
      "tr",
      {},
      element("td", { style: "padding-left: 0; overflow-wrap: anywhere" }, note.text),
      element("td", { style: "padding-right: 0; text-align: right; white-space: nowrap" }, lastCell(note)),
    ),
  );
  return element("table", {}, element("tbody", {}, ...rows));
}
