// The skills that an agent has, and those that it could be given.

import { ask, path, poll } from "../../lib/api.js";
import { button, buttons, closer, confirm, openDialog } from "../../lib/dialogs.js";
import { field, h, redrawing } from "../../lib/dom.js";
import { formDialog } from "../../lib/form-dialog.js";
import { badge, block, card, muted, notice, prose } from "../../lib/widgets.js";
import { mayOverwrite } from "./profile.js";

/** @import {Skill} from "../../types.js" */

/** @typedef {Skill & {isHad: boolean}} Offer */

/** @type {Record<string, string>} */
const SOURCES = { global: "For all agents", agent: "Its own folder", database: "Stored" };

/** @type {(agent: string, signal: AbortSignal) => Promise<HTMLElement>} */
export async function skillsCard(agent, signal) {
  const list = h("div", { class: "stack" });
  const load = async () => {
    /** @type {{skills: Skill[], problems: string[]}[]} */
    const [own, shared] = await Promise.all([ask("GET", "skills", { query: { agent } }), ask("GET", "skills")]);
    const spare = shared.skills.filter(
      (skill) =>
        skill.source === "database" && !own.skills.some(({ id, source }) => id === skill.id && source === "database"),
    );
    const offers = [
      ...own.skills.map((skill) => ({ ...skill, isHad: true })),
      ...spare.map((skill) => ({ ...skill, isHad: false })),
    ];
    draw({ offers: offers.sort((a, b) => a.id.localeCompare(b.id)), problems: own.problems });
  };
  /** @param {Offer} offer */
  const row = ({ id, description, source, mod, label, userInvocable, modelInvocable, shadowed, isHad }) => {
    const read = async () => {
      const { body } = await ask("GET", path`skills/${id}`, { query: { agent: isHad && agent } });
      openDialog(id, block(body, "The skill"), buttons(closer("Close")));
    };
    const verb = isHad ? "Take away" : "Assign";
    const assign = () => ask(isHad ? "DELETE" : "PUT", path`agents/${agent}/skills/${id}`).then(load);
    const marks = [
      badge(isHad ? (SOURCES[source] ?? `From ${mod}`) : "Not assigned", isHad ? "info" : ""),
      isHad && shadowed && badge("Shadowed by another copy", "caution"),
      label && badge(label, "caution"),
      !modelInvocable && badge("Hidden from the model"),
      !userInvocable && badge("Not a prompt"),
    ];
    return h(
      "div",
      { class: "row" },
      h(
        "div",
        { class: "grow skill" },
        h("div", { class: "row" }, h("strong", {}, id), marks),
        h("p", { class: "settings-help" }, description),
      ),
      !shadowed && button("Read", read, { class: "quiet small", ariaLabel: `Read ${id}` }),
      source === "database" && [
        button("Edit", () => edit(id).then(load), { class: "quiet small", ariaLabel: `Edit ${id}` }),
        button("Delete", () => remove(id).then(load), { class: "quiet small", ariaLabel: `Delete ${id}` }),
        button(verb, assign, { class: "small", ariaLabel: `${verb} ${id}`, "data-place": id }),
      ],
    );
  };
  const draw = redrawing(list, (/** @type {{offers: Offer[], problems: string[]}} */ { offers, problems }) => [
    offers.length
      ? offers.map(row)
      : muted(prose("It has none. Mods bring skills, and so do the folders in `workspace/`.")),
    problems.map((text) => notice(text)),
  ]);
  await load();
  void poll(signal, load);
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
  void formDialog("Add a skill", "Store and assign", add, field("Id", id), field("SKILL.md", markdown));
}

/** @param {string} id */
async function edit(id) {
  /** @returns {Promise<string>} */
  const read = async () => (await ask("GET", path`skills/${id}/stored`)).markdown;
  const before = await read();
  const markdown = h("textarea", { class: "mono", required: true, rows: 14, value: before });
  const save = async () => {
    const latest = await read();
    if (latest !== before && !(await mayOverwrite(id, latest))) throw new Error("it is not saved");
    await ask("PUT", path`skills/${id}`, { body: markdown.value, type: "text/markdown" });
  };
  await formDialog(
    `Edit ${id}`,
    "Save",
    save,
    field("SKILL.md", markdown, "Every agent that is assigned it gets the change."),
  );
}

/** @param {string} id */
async function remove(id) {
  const content = "Every agent that is assigned it loses it. It cannot be brought back.";
  if (await confirm({ title: `Delete ${id}?`, content, yes: "Delete", isDangerous: true }))
    await ask("DELETE", path`skills/${id}`);
}
