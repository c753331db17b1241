// The grid of grants: a row for each mod and tool, and a column for each agent.

import { ask, path, poll } from "../../lib/api.js";
import { buttons, closed, closer, openDialog, report, toast } from "../../lib/dialogs.js";
import { h, redrawing } from "../../lib/dom.js";
import { counted } from "../../lib/format.js";
import { live, watch } from "../../lib/live.js";
import { link } from "../../lib/router.js";
import { empty, matches, muted, search, table } from "../../lib/widgets.js";

/** @import {Agent, Child, Status} from "../../types.js" */

/**
 * @typedef {object} Line
 * @property {string} id
 * @property {string} name
 * @property {string[]} tools
 * @property {boolean} isOpen
 * @property {boolean} [isFiltered] It shows only the tools that match, and its own box stands for just those.
 */

const PAGE = 50;
const WHOLE =
  "A whole mod also covers the tools that it gains later, and its prompts, resources and routes for agents.";

/**
 * @param {Agent[]} agents
 * @param {() => Promise<Agent[]>} read Gives them as they are now.
 * @param {AbortSignal} signal
 * @param {(agents: Agent[]) => void} onChange Hears of changes here and elsewhere.
 * @returns {HTMLElement}
 */
export function grantGrid(agents, read, signal, onChange) {
  /** @type {Set<string>} */
  const opened = new Set();
  let [most, pending, turn] = [PAGE, 0, Promise.resolve()];
  let settled = 0;
  const [grid, text] = [h("div", { class: "stack" }), search("Filter by mod or tool", draw)];

  /** @type {(agent: Agent, mod: string) => string[] | null | undefined} `null` is the whole mod. */
  const grantOf = (agent, mod) => agent.grants.find((grant) => grant.mod === mod)?.tools;

  /** @type {(agent: Agent, verb: string, mod: string, tools?: string[]) => void} */
  const regrant = (agent, verb, mod, tools) => {
    const send = async () => {
      const { warnings, ...changed } = await ask("POST", path`agents/${agent.id}/${verb}`, {
        json: { mod, tools },
      });
      agents = agents.map((each) => (each.id === agent.id ? changed : each));
      warnings.forEach((/** @type {string} */ warning) => toast(warning.replaceAll("`", "")));
    };
    pending++;
    // In the order of the clicks. The grid is drawn after the last, so that no box flips back meanwhile.
    turn = turn
      .then(send)
      .catch((error) => report("The grant was not changed", error))
      .then(() => {
        [pending, settled] = [pending - 1, settled + 1];
        draw();
        onChange(agents);
      });
  };

  /** @type {(agent: Agent, mod: string, tools: string[], what: string) => HTMLElement} */
  const toolsCell = (agent, mod, tools, what) => {
    const granted = grantOf(agent, mod);
    const held = tools.filter((tool) => granted === null || granted?.includes(tool));
    const box = h("input", {
      type: "checkbox",
      ariaLabel: `Grant ${agent.id} ${what} of ${mod}`,
      checked: held.length === tools.length,
      indeterminate: held.length > 0 && held.length < tools.length,
      onchange: () => regrant(agent, box.checked ? "grant" : "revoke", mod, tools),
    });
    return h("td", {}, box);
  };

  /** @type {(agent: Agent, mod: string) => HTMLElement} */
  const modCell = (agent, mod) => {
    const granted = grantOf(agent, mod);
    /** @param {Event} event */
    const onclick = async (event) => {
      const part = grantOf(agents.find(({ id }) => id === agent.id) ?? agent, mod) ?? granted;
      if (!part) return regrant(agent, box.checked ? "grant" : "revoke", mod);
      // A box that shows a part does not say whether a click means all or none.
      event.preventDefault();
      const verb = await askAboutPart(agent.id, mod, part);
      if (verb) regrant(agent, verb, mod);
    };
    const box = h("input", {
      type: "checkbox",
      ariaLabel: `Grant ${agent.id} the whole of ${mod}`,
      checked: granted === null,
      indeterminate: Boolean(granted),
      onclick,
    });
    return h("td", {}, box);
  };

  /** @type {(line: Line) => Child} */
  const rows = ({ id, name, tools, isOpen, isFiltered }) => {
    const onclick = () => (opened.delete(id) || opened.add(id), draw());
    const count = counted(tools.length, isFiltered ? "matching tool" : "tool");
    const toggle = h(
      "button",
      {
        class: "quiet small",
        ariaExpanded: String(isOpen),
        ariaLabel: `${count} of ${id}`,
        onclick,
      },
      `${isOpen ? "▾" : "▸"} ${count}`,
    );
    const title = h(
      "div",
      { class: "row" },
      h("a", { class: "name", href: link("mods", id), title: id, "data-place": id }, name),
      tools.length > 0 && toggle,
    );
    return [
      h(
        "tr",
        {},
        h("th", { scope: "row" }, title),
        agents.map((agent) => (isFiltered ? toolsCell(agent, id, tools, "the matching tools") : modCell(agent, id))),
      ),
      isOpen &&
        tools.map((tool) =>
          h(
            "tr",
            { class: "tool" },
            h("th", { scope: "row", class: "mono" }, tool),
            agents.map((agent) => toolsCell(agent, id, [tool], `the tool ${tool}`)),
          ),
        ),
    ];
  };

  const drawGrid = redrawing(
    grid,
    (/** @type {{lines: Line[], left: number, settled: number, agents: Agent[]}} */ { lines, left }) => {
      if (!lines.length) return empty(live.mods.size ? "No mod matches" : "There is no mod to grant yet");
      const whole = table("Grants", ["Mod", ...agents.map(({ id }) => id)], h("tbody", {}, lines.map(rows)));
      whole.classList.add("grants");
      return [
        whole,
        left > 0 &&
          h("button", { "data-place": "more", onclick: () => ((most += PAGE), draw()) }, `Show more (${left} left)`),
      ];
    },
  );

  /** @type {(mod: Status) => Line[]} */
  const linesOf = ({ id, name, release, tools: offered }) => {
    // A disabled mod offers nothing, and what was granted of it must still be seen.
    const tools = [
      ...new Set([...offered.map((tool) => tool.name), ...agents.flatMap((agent) => grantOf(agent, id) ?? [])]),
    ];
    if (matches(text, id, name)) return release ? [{ id, name, tools, isOpen: opened.has(id) }] : [];
    const found = tools.filter((tool) => matches(text, tool));
    return found.length ? [{ id, name, tools: found, isOpen: true, isFiltered: true }] : [];
  };

  function draw() {
    if (pending) return;
    const lines = [...live.mods.values()].sort((a, b) => (a.id < b.id ? -1 : 1)).flatMap(linesOf);
    const [old, scrolled] = [grid.firstElementChild, grid.firstElementChild?.scrollLeft ?? 0];
    drawGrid({ lines: lines.slice(0, most), left: lines.length - most, settled, agents });
    // With many agents, the next click would otherwise land in another's column.
    if (grid.firstElementChild !== old) grid.firstElementChild?.scrollTo({ left: scrolled });
  }

  watch(signal, draw);
  void poll(signal, async () => {
    const [before, latest] = [settled, await read()];
    // A reading that began before a click would put its box back.
    if (pending || settled !== before) return;
    agents = latest;
    draw();
    onChange(agents);
  });
  return h(
    "section",
    { class: "stack" },
    h("div", {}, h("h2", {}, "Grants"), muted(WHOLE)),
    h("div", { class: "row toolbar" }, text),
    grid,
  );
}

/** @type {(agent: string, mod: string, tools: string[]) => Promise<string>} `grant`, `revoke`, or nothing. */
function askAboutPart(agent, mod, tools) {
  const choices = buttons(
    closer("Cancel"),
    closer("Revoke all", "revoke", "danger"),
    closer("Grant the whole mod", "grant"),
  );
  return closed(openDialog(`${agent} has ${counted(tools.length, "tool")} of ${mod}`, muted(WHOLE), choices));
}
