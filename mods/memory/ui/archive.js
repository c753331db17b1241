// The runs and the memories of one day, or of all.

import { element, loadStyles, section } from "./dom.js";
import { memoryList } from "./memories.js";
import { runTable } from "./runs.js";

/** @import {Api, Confirm} from "./types.js" */

/** @param {{root: HTMLElement, api: Api, confirm: Confirm, date: string}} context */
export async function mountArchive(context) {
  const [runs, memories] = [runTable(context.api), memoryList(context)];

  /** @param {{date: string}} context */
  function update({ date }) {
    return Promise.all([
      runs.showDay(date, date ? "No run was recorded that day." : "No run has been recorded yet."),
      memories.showLatest({ date }, date ? "Nothing was learnt that day." : "Nothing has been learnt yet."),
    ]);
  }

  await Promise.all([loadStyles(), update(context)]);
  const sections = [section("Runs", ...runs.nodes), section("Memories learnt", ...memories.nodes)];
  context.root.append(element("div", { className: "page" }, ...sections));
  return { update };
}
