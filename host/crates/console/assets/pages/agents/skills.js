// The skills that an agent has, and those that it could be given.

import { ask, path } from "../../lib/api.js";
import { button, buttons, closer, openDialog } from "../../lib/dialogs.js";
import { field, h, redrawing } from "../../lib/dom.js";
import { formDialog } from "../../lib/form-dialog.js";
import { badge, block, card, muted, notice, prose } from "../../lib/widgets.js";

/** @import {Skill} from "../../types.js" */

/** @typedef {Skill & {isHad: boolean}} Offer */

/** @type {Record<string, string>} */
const SOURCES = { global: "For all agents", agent: "Its own folder", database: "Stored" };

/** @type {(agent: string) => Promise<HTMLElement>} */
export async function skillsCard(agent) {
  const list = h("div", { class: "stack" });
  const load = async () => {
    /** @type {{skills: Skill[], problems: string[]}[]} */
    const [own, shared] = await Promise.all([ask("GET", "skills", { query: { agent } }), ask("GET", "skills")]);
    const had = own.skills.filter((skill) => !skill.shadowed);
    const spare = shared.skills.filter(
      (skill) => skill.source === "database" && !had.some(({ id }) => id === skill.id),
    );
    const offers = [
      ...had.map((skill) => ({ ...skill, isHad: true })),
      ...spare.map((skill) => ({ ...skill, isHad: false })),
    ];
    draw({ offers: offers.sort((a, b) => (a.id < b.id ? -1 : 1)), problems: own.problems });
  };
  /** @param {Offer} offer */
  const row = ({ id, description, source, mod, label, userInvocable, modelInvocable, isHad }) => {
    const read = async () => {
      const { body } = await ask("GET", path`skills/${id}`, { query: { agent: isHad && agent } });
      openDialog(id, block(body, "The skill"), buttons(closer("Close")));
    };
    const verb = isHad ? "Take away" : "Assign";
    const assign = () => ask(isHad ? "DELETE" : "PUT", path`agents/${agent}/skills/${id}`).then(load);
    const marks = [
      badge(isHad ? (SOURCES[source] ?? `From ${mod}`) : "Not assigned", isHad ? "info" : ""),
      label && badge(label, "caution"),
      !modelInvocable && badge("Hidden from the model"),
      !userInvocable && badge("Not a prompt"),
    ];
    return h(
      "div",
      { class: "row" },
      h(
        "div",
        { class: "grow" },
        h("div", { class: "row" }, h("strong", {}, id), marks),
        h("p", { class: "settings-help" }, description),
      ),
      button("Read", read, { class: "quiet small", ariaLabel: `Read ${id}` }),
      source === "database" && button(verb, assign, { class: "small", ariaLabel: `${verb} ${id}`, "data-place": id }),
    );
  };
  const draw = redrawing(list, (/** @type {{offers: Offer[], problems: string[]}} */ { offers, problems }) => [
    offers.length
      ? offers.map(row)
      : muted(prose("It has none. Mods bring skills, and so do the folders in `workspace/`.")),
    problems.map((text) => notice(text)),
  ]);
  await load();
  return card(
    "Skills",
    list,
    h(
      "div",
      {},
      button("Add a skill", () => askForSkill(agent, load)),
    ),
  );
}

/** @type {(agent: string, onAdded: () => Promise<void>) => void} */
function askForSkill(agent, onAdded) {
  const id = h("input", { required: true, placeholder: "code-review", autocapitalize: "off", spellcheck: false });
  const placeholder = "---\nname: code-review\ndescription: When to use it.\n---\nWhat to do.";
  const markdown = h("textarea", { class: "mono", required: true, rows: 10, placeholder });
  const add = async () => {
    const name = id.value.trim();
    /** @type {{skills: Skill[]}} */
    const { skills } = await ask("GET", "skills");
    if (skills.some((skill) => skill.id === name && skill.source === "database"))
      throw new Error(`there is already a skill \`${name}\`; choose another id`);
    await ask("PUT", path`skills/${name}`, { body: markdown.value, type: "text/markdown" });
    await ask("PUT", path`agents/${agent}/skills/${name}`);
    await onAdded();
  };
  formDialog("Add a skill", "Store and assign", add, field("Id", id), field("SKILL.md", markdown));
}
