// What the services' pages share.

import { button, confirm } from "../../lib/dialogs.js";
import { h } from "../../lib/dom.js";
import { live } from "../../lib/live.js";
import { link } from "../../lib/router.js";
import { muted, prose } from "../../lib/widgets.js";

/** @import {Child} from "../../types.js" */
/** @import {Reader} from "../../lib/listing.js" */

/** For a box that takes a name, and not words. */
export const VERBATIM = { autocapitalize: "off", autocomplete: "off", spellcheck: false };

/** @type {(title: Child, about: Child, list: HTMLElement, ...tools: Child[]) => HTMLElement} */
export function section(title, about, list, ...tools) {
  const words = h("div", { class: "grow" }, h("h2", {}, title), muted(about));
  const top = h("div", { class: "heading" }, words, tools.length > 0 && h("div", { class: "row" }, tools));
  return h("section", { class: "stack" }, top, list);
}

/** @type {(...sections: Child[]) => HTMLElement} */
export const sections = (...content) => h("div", { class: "stack sections" }, content);

/** @type {(fact: string, advice: string) => Child} */
export const vacant = (fact, advice) => [h("h3", {}, fact), muted(prose(advice))];

/** @type {(id: string) => HTMLElement} */
export const modLink = (id) => h("a", { class: "name", href: link("mods", id) }, id);

/**
 * Marks the rows of disabled mods, whose work waits.
 *
 * @type {(read: Reader<any>) => Reader<any>}
 */
export const markingDisabled = (read) => async (pages, signal) => {
  const { items, hasMore } = await read(pages, signal);
  return {
    items: items.map((item) => ({ ...item, isModDisabled: live.mods.get(item.mod)?.enabled === false })),
    hasMore,
  };
};

/** @type {(text: Child) => Child} */
export const aside = (text) => text && h("p", { class: "settings-help" }, text);

/**
 * Text of any length, of which a table's cell shows the start.
 *
 * @type {(text: string | null, classes?: string) => Child}
 */
export function excerpt(text, classes = "") {
  if (!text) return null;
  if (text.length <= 160 && !text.includes("\n")) return h("p", { class: `said ${classes}` }, text);
  const [line] = text.trimStart().split("\n", 1);
  const start = h("summary", {}, line.length > 80 ? `${line.slice(0, 80).toWellFormed()}…` : line);
  return h("details", { class: classes }, start, h("p", { class: "said" }, text));
}

/**
 * A row's button, named after its row for those who do not see the table.
 *
 * @type {(verb: string, subject: string, act: () => unknown, properties?: Record<string, unknown>) => HTMLElement}
 */
export const action = (verb, subject, act, properties) =>
  button(verb, act, { class: "small", ariaLabel: `${verb} ${subject}`, ...properties });

/**
 * A row's button that asks first.
 *
 * @type {(verb: string, subject: string, consequence: string, act: () => unknown) => HTMLElement}
 */
export function destructive(verb, subject, content, act) {
  const question = { title: `${verb} ${subject}?`, content, yes: verb, isDangerous: true };
  return action(verb, subject, async () => (await confirm(question)) && act(), { class: "small danger" });
}

/** @type {(isPaused: boolean, subject: string, post: (verb: string) => unknown) => HTMLElement} */
export const pauseSwitch = (isPaused, subject, post) =>
  action(isPaused ? "Resume" : "Pause", subject, () => post(isPaused ? "resume" : "pause"), { "data-place": "switch" });
