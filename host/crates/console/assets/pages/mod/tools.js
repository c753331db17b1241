// A mod's tools, each with a form to try it.

import { ask, parseJson, path } from "../../lib/api.js";
import { field, fill, h } from "../../lib/dom.js";
import { milliseconds } from "../../lib/format.js";
import { live, watch } from "../../lib/live.js";
import { jsonControl, objectEditor } from "../../lib/schema-form.js";
import { badge, block, empty, form, matches, muted, problem, search } from "../../lib/widgets.js";

/** @import {Child, Tool, View} from "../../types.js" */
/** @import {Editor} from "../../lib/schema-form.js" */

const FEW = 5;

/** @type {(id: string) => View} */
export const toolsTab = (id) => (signal) => {
  /** @type {Map<string, {tool: Tool, node: HTMLDetailsElement}>} By definition, so that a form outlives a restart. */
  let drawn = new Map();
  /** @type {Tool[] | undefined} */
  let known;
  const filter = () => drawn.forEach(({ tool, node }) => (node.hidden = !matches(text, tool.name, tool.description)));
  const [list, text] = [h("div", { class: "stack" }), search("Filter the tools", filter)];
  const toolbar = h("div", { class: "row toolbar" }, text);
  watch(signal, () => {
    const { tools, enabled } = live.mods.get(id) ?? {};
    if (!tools || tools === known) return;
    const [before, keys] = [drawn, (known = tools).map((tool) => JSON.stringify(tool))];
    if (keys.length && keys.join() === [...before.keys()].join()) return;
    drawn = new Map(
      tools.map((tool, index) => [
        keys[index],
        before.get(keys[index]) ?? { tool, node: entry(id, tool, tools.length === 1) },
      ]),
    );
    const none = empty("No tools", muted(enabled ? "It has registered none." : "A mod registers them when it starts."));
    fill(list, tools.length ? [...drawn.values()].map(({ node }) => node) : none);
    toolbar.hidden = tools.length <= FEW && !text.value;
    filter();
  });
  return h("div", { class: "stack" }, toolbar, list);
};

/** @type {(id: string, tool: Tool, isOpen: boolean) => HTMLDetailsElement} */
function entry(id, tool, isOpen) {
  const { readOnlyHint, destructiveHint } = tool.annotations ?? {};
  const marks = [
    readOnlyHint === true ? badge("Read-only", "good") : destructiveHint === true && badge("Destructive", "bad"),
    tool.availability === "mod-authorized" && badge("Needs no grant", "caution"),
  ];
  const summary = h(
    "summary",
    {},
    h("strong", { class: "mono" }, tool.name),
    marks.map((mark) => mark && [" ", mark]),
    muted(tool.description),
  );
  const node = h("details", { class: "card", open: isOpen }, summary);
  // Built when it is first opened, since a mod may have a thousand.
  node.addEventListener("toggle", () => node.append(h("div", {}, trial(id, tool))), { once: true });
  return node;
}

/** @type {(id: string, tool: Tool) => HTMLElement} */
function trial(id, { name, inputSchema }) {
  const inputs = h("div");
  let current = objectEditor(inputSchema);
  const show = () => fill(inputs, current.node.firstChild ? current.node : muted("It declares no arguments."));
  const asJson = h("input", { type: "checkbox" });
  const refusal = h("div", { class: "outcome" });
  asJson.onchange = () => {
    try {
      const value = parseJson(current.json() ?? "{}");
      current = asJson.checked ? textEditor(value) : formEditor(inputSchema, value);
      fill(refusal);
      show();
    } catch (error) {
      // Switching would lose what was typed.
      asJson.checked = !asJson.checked;
      fill(refusal, problem(error));
    }
  };
  const call = async () => {
    fill(refusal);
    const [body, began] = [current.json(), performance.now()];
    const result = await ask("POST", path`mods/${id}/tools/${name}`, { body });
    const verdict = result.isError ? badge("The tool reports an error", "bad") : badge("Done", "good");
    return [
      h("p", { class: "muted", role: "status" }, verdict, ` in ${milliseconds(performance.now() - began)}`),
      answer(result),
    ];
  };
  show();
  const run = h("button", { class: "primary", ariaLabel: `Run ${name}` }, "Run");
  return form(
    call,
    inputs,
    h("div", { class: "row" }, run, h("label", { class: "check muted" }, asJson, "Edit as JSON")),
    refusal,
  );
}

/** @type {(value: unknown) => Editor} */
function textEditor(value) {
  const { control, json } = jsonControl("The text", value);
  return { node: field("Arguments", control), json };
}

/** @type {(schema: Tool["inputSchema"], value: unknown) => Editor} It throws if the form cannot hold all of the value. */
function formEditor(schema, value) {
  if (!value || typeof value !== "object" || Array.isArray(value)) throw new Error("the arguments must be an object");
  const made = objectEditor(schema, { value });
  const held = JSON.parse(made.json() ?? "{}");
  const lost = Object.keys(value).find((name) => !Object.hasOwn(held, name));
  if (lost !== undefined) throw new Error(`the form cannot hold \`${lost}\` as it is; remove it, or go on in JSON`);
  return made;
}

/** @type {(result: Record<string, any>) => Child} */
function answer(result) {
  if ("json" in result || !Array.isArray(result.content) || !result.content.length) {
    return block(JSON.stringify("json" in result ? result.json : result, null, 2), "Result");
  }
  return result.content.map((part) => {
    if (part?.type === "text") return block(String(part.text), "Result");
    const isPicture = part?.type === "image" && /^image\/(png|jpeg|gif|webp)$/.test(part.mimeType);
    return isPicture
      ? h("img", { class: "picture", src: `data:${part.mimeType};base64,${part.data}`, alt: "The tool's picture" })
      : block(JSON.stringify(part, null, 2), "Result");
  });
}
