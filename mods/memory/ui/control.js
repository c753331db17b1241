// The dashboard.

import { element, help, loadStyles } from "./dom.js";
import { figures, stored } from "./figures.js";
import { searchSection } from "./search.js";
import { upkeepSection } from "./upkeep.js";
import { utcOffsetMinutes } from "./words.js";

/** @import {Api, Confirm, Usage} from "./types.js" */

const firstSteps = () =>
  element(
    "div",
    { className: "welcome setting-section" },
    element("h2", {}, "Nothing is remembered yet"),
    help("Grant this mod to an agent on the Agents page, and what the agent learns appears here."),
    help("For a coding agent's own commands, add the skill and the hooks in its project's folder:"),
    element("pre", {}, "modhost exec memory init"),
  );

/** @param {{root: HTMLElement, api: Api, confirm: Confirm}} context */
export async function mountControl(context) {
  const [welcome, head] = [firstSteps(), element("div", { className: "figures" })];
  const refresh = () => Promise.all([showUsage(), search.reset()]);
  const search = searchSection(context);
  const upkeep = upkeepSection(context, refresh);

  async function showUsage() {
    /** @type {Usage} */
    const usage = await context.api(`/usage?utcOffsetMinutes=${utcOffsetMinutes()}`);
    head.replaceChildren(...figures(usage));
    upkeep.draw(usage);
    search.node.hidden = !stored(usage);
    welcome.hidden = !search.node.hidden;
  }

  await Promise.all([loadStyles(), refresh()]);
  // The list is last, since it can be long.
  context.root.append(element("div", { className: "page" }, welcome, head, upkeep.node, search.node));
}
