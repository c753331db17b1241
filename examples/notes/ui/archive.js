import { element, newestNotes, noteTable } from "./parts.js";

/** @import {Api, Note} from "./parts.js" */

/**
 * Shows the notes of one day, or of all.
 *
 * @param {{root: HTMLElement, api: Api, date: string}} context
 */
export async function mountArchive({ root, api, date }) {
  const notes = await newestNotes(api, Infinity);
  /** @param {Note} note */
  const written = (note) => new Date(note.written * 1000);
  /** @param {Note} note */
  const time = (note) => element("time", { className: "settings-help" }, written(note).toLocaleString());

  /** @param {{date: string}} context */
  const update = ({ date }) => {
    // With a time and no zone, the day is the browser's own.
    const day = new Date(`${date}T12:00`).toDateString();
    const ofDay = notes.filter((note) => !date || written(note).toDateString() === day);
    root.replaceChildren(noteTable(ofDay, date ? "Nothing was written that day." : "There are no notes yet.", time));
  };
  update({ date });
  return { update };
}
