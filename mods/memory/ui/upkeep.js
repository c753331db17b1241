// The memories' files: where they are, which are invalid, and pruning.

import { actions, post } from "./actions.js";
import { element, help, section } from "./dom.js";
import { counted } from "./words.js";

/** @import {Api, Confirm, Pruning, Usage} from "./types.js" */

const NAMED = 5;

/** @param {Pruning} plan */
function describe({ stale, archived, ledgers }) {
  /** @type {(ids: string[], verb: string, days: number) => string | false} */
  const paragraph = (ids, verb, days) =>
    ids.length > 0 &&
    [
      `${verb} ${counted(ids.length, "memory", "memories")}, unused for ${days} days:`,
      ...ids.slice(0, NAMED).map((id) => `• ${id}`),
      ...(ids.length > NAMED ? [`and ${ids.length - NAMED} more`] : []),
    ].join("\n");
  const runs = ledgers > 0 && `Delete the ledgers of ${counted(ledgers, "run")}, idle for 7 days.`;
  return [paragraph(stale, "Mark as stale", 30), paragraph(archived, "Archive", 60), runs].filter(Boolean).join("\n\n");
}

/** @param {Usage["invalid"]} invalid */
function invalidFiles(invalid) {
  const files = invalid.map(({ file, reason }) => element("li", {}, element("code", {}, file), `: ${reason}`));
  const lead = `${counted(invalid.length, "file is", "files are")} invalid, and skipped until mended:`;
  return element("div", { className: "invalid" }, element("p", {}, lead), element("ul", {}, ...files));
}

/**
 * @param {{api: Api, confirm: Confirm}} context
 * @param {() => Promise<unknown>} onChanged
 */
export function upkeepSection({ api, confirm }, onChanged) {
  const { status, failure, button } = actions();
  const files = element("div", { className: "setting-section" });

  const prune = button("Prune…", async () => {
    const message = describe(await post(api, "/prune", { dryRun: true }));
    if (!message) return "There is nothing to prune.";
    if (!(await confirm({ title: "Prune the memory?", message, confirmLabel: "Prune", tone: "danger" }))) return;
    /** @type {Pruning} */
    const { stale, archived, ledgers } = await post(api, "/prune");
    await onChanged();
    return `Marked ${stale.length} as stale, archived ${archived.length}, and deleted ${counted(ledgers, "ledger")}.`;
  });
  const reindex = button("Reread the files", async () => {
    const { memories } = await post(api, "/reindex");
    await onChanged();
    return `Read ${counted(memories, "memory", "memories")}.`;
  });

  /** @param {Usage} usage */
  const draw = ({ folder, invalid }) =>
    files.replaceChildren(
      help("Each memory is a Markdown file that you can edit, in ", element("code", {}, folder)),
      ...(invalid.length ? [invalidFiles(invalid)] : []),
    );
  const buttons = element("div", { className: "card-actions" }, prune, reindex, status);
  return { node: section("Files", files, buttons, failure), draw };
}
