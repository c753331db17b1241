// A mod's secrets. A value goes in, and no answer of the host's ever holds it.

import { ask, path } from "../../lib/api.js";
import { button, confirm, toast } from "../../lib/dialogs.js";
import { arrange, field, h, redrawing, select } from "../../lib/dom.js";
import { formDialog } from "../../lib/form-dialog.js";
import { live } from "../../lib/live.js";
import { badge, card, form } from "../../lib/widgets.js";

/** @import {Agent, Child, Secret} from "../../types.js" */
/** @import {Card} from "./settings.js" */

/** @typedef {{node: HTMLElement, isEdited: () => boolean, follow: (secret: Secret, askedAt: number) => void}} Row */

/** @type {(id: string) => Card} */
export function secretsCard(id) {
  /** @type {Map<string, Row>} */
  let rows = new Map();
  const [about, list] = [h("p", { class: "muted" }), h("div", { class: "stack outcome" })];
  const load = async () => {
    const askedAt = performance.now();
    /** @type {{secrets: Secret[]}} */
    const { secrets } = await ask("GET", path`mods/${id}/secrets`);
    const before = rows;
    rows = new Map(secrets.map((secret) => [secret.key, before.get(secret.key) ?? secretRow(id, secret)]));
    for (const secret of secrets) before.get(secret.key)?.follow(secret, askedAt);
    for (const [key, old] of before) if (old.isEdited()) rows.set(key, old);
    about.textContent = rows.size ? "They are encrypted, and cannot be shown again." : "It has none.";
    arrange(
      list,
      [...rows.values()].map((row) => row.node),
    );
  };
  return { node: card("Secrets", about, list), isEdited: () => [...rows.values()].some((row) => row.isEdited()), load };
}

/** @type {(id: string, secret: Secret) => Row} */
function secretRow(id, secret) {
  const { key } = secret;
  const [route, state] = [path`mods/${id}/secrets/${key}`, h("span")];
  const input = h("input", {
    type: "password",
    required: true,
    autocomplete: "new-password",
    ariaLabel: `New value of ${key}`,
  });
  // An input drops line breaks, which a private key needs.
  let pasted = "";
  input.onpaste = ({ clipboardData }) =>
    void (pasted = (clipboardData?.getData("text") ?? "").replaceAll("\r\n", "\n"));
  /** @type {(text: string) => string} */
  const unspaced = (text) => text.replace(/\s/g, "");
  const help = h("p", { class: "settings-help outcome" });
  const drawState = redrawing(state, (/** @type {Secret} */ { set, required }) =>
    set ? badge("Set", "good") : required ? badge("Required", "caution") : badge("Not set"),
  );
  const owners = h("div", { class: "row outcome" });
  /** @type {(agents: string[]) => void} */
  const drawOwners = redrawing(owners, (/** @type {string[]} */ agents) => ownValues(id, key, agents, drawOwners));
  const draw = () => {
    drawState(secret);
    drawOwners(secret.agents ?? []);
    [input.placeholder, clear.hidden] = [secret.set ? "Replace the value" : "Value", !secret.set];
    help.textContent =
      !secret.set && secret.keptFor ? `The stored value is for ${secret.keptFor}.` : secret.description;
  };
  let writtenAt = 0;
  /** @param {boolean} set */
  const noteWrite = (set) => {
    [secret, writtenAt, input.value, pasted] = [{ ...secret, set }, performance.now(), "", ""];
    draw();
  };
  /** @type {Row["follow"]} */
  const follow = (latest, askedAt) => {
    if (askedAt > writtenAt) secret = latest;
    draw();
  };
  const save = async () => {
    const isPasted = pasted.trim().includes("\n") && unspaced(pasted) === unspaced(input.value);
    await ask("PUT", route, { json: isPasted ? pasted : input.value });
    noteWrite(true);
    toast(`Saved ${key}.`);
  };
  const erase = async () => {
    const content = secret.required ? "The mod cannot start without it." : "The value cannot be brought back.";
    if (!(await confirm({ title: `Clear ${key}?`, content, yes: "Clear", isDangerous: true }))) return;
    await ask("DELETE", route);
    noteWrite(false);
    input.focus();
  };
  const clear = button("Clear", erase, { class: "danger", ariaLabel: `Clear ${key}` });
  draw();
  const node = form(
    save,
    h(
      "div",
      { class: "field" },
      h("div", { class: "row" }, h("strong", { class: "mono" }, key), state),
      h("div", { class: "row setting-row" }, input, h("button", { ariaLabel: `Save ${key}` }, "Save"), clear),
      help,
      owners,
    ),
  );
  return { node, isEdited: () => input.value !== "", follow };
}

/**
 * The agents that have a value of their own, for a mod of which each has an instance.
 *
 * @type {(id: string, key: string, agents: string[], onChange: (agents: string[]) => void) => Child}
 */
function ownValues(id, key, agents, onChange) {
  const route = path`mods/${id}/secrets/${key}`;
  /** @param {string} agent */
  const erase = async (agent) => {
    const content = "The value cannot be brought back. The agent then gets the mod's.";
    if (!(await confirm({ title: `Clear ${key} of ${agent}?`, content, yes: "Clear", isDangerous: true }))) return;
    await ask("DELETE", route, { query: { agent } });
    onChange(agents.filter((other) => other !== agent));
  };
  const give = async () => {
    /** @type {{agents: Agent[]}} */
    const all = await ask("GET", "agents");
    const agent = select(
      all.agents.map(({ id }) => [id, id]),
      { required: true },
    );
    const value = h("input", { type: "password", required: true, autocomplete: "new-password" });
    const save = () => ask("PUT", route, { json: value.value, query: { agent: agent.value } });
    if (await formDialog(`An agent's own ${key}`, "Save", save, field("Agent", agent), field("Value", value)))
      onChange([...new Set([...agents, agent.value])].sort());
  };
  return [
    agents.map((agent) => button(`Clear that of ${agent}`, () => erase(agent), { class: "quiet small" })),
    live.mods.get(id)?.perAgent &&
      button("Give an agent its own", give, { class: "quiet small", ariaLabel: `Give an agent its own ${key}` }),
  ];
}
