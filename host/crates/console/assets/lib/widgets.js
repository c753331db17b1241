// The parts that pages share.

import { Refusal } from "./api.js";
import { destinationOf } from "./commands.js";
import { fill, h } from "./dom.js";
import { dateAndTime, sentence } from "./format.js";

/** @import {Child} from "../types.js" */

/** @type {Record<string, string>} */
const STATE_TONES = {
  running: "good",
  idle: "info",
  starting: "info",
  stopping: "info",
  backoff: "caution",
  "needs-config": "caution",
  failed: "bad",
  invalid: "bad",
};

/** @type {(text: string, tone?: string) => HTMLElement} */
export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);

/** @type {(state: string) => HTMLElement} */
export const stateBadge = (state) => badge(sentence(state.replace("-", " ")), `state ${STATE_TONES[state] ?? ""}`);

/** @type {(time: string) => HTMLElement} */
export const moment = (time) => h("time", { class: "muted", dateTime: time, title: time }, dateAndTime(time));

/** @type {(text: Child) => HTMLElement} */
export const muted = (text) => h("p", { class: "muted" }, text);

/** @type {(title: string, ...content: Child[]) => HTMLElement} */
export const card = (title, ...content) => h("section", { class: "card stack" }, h("h2", {}, title), content);

/** @type {(title: string, ...content: Child[]) => HTMLElement} */
export const empty = (title, ...content) => h("div", { class: "card empty" }, h("h2", {}, title), content);

/** @type {(text: string, label: string) => HTMLElement} */
export const block = (text, label) => h("pre", { tabIndex: 0, role: "group", ariaLabel: label }, text);

/** @type {(label: string, oninput: () => void) => HTMLInputElement} */
export const search = (label, oninput) => h("input", { type: "search", placeholder: label, ariaLabel: label, oninput });

/** @type {(box: HTMLInputElement, ...texts: (string | null | undefined)[]) => boolean} */
export const matches = (box, ...texts) => texts.join("\n").toLowerCase().includes(box.value.trim().toLowerCase());

/**
 * The host's messages put commands between backticks, or at the end of a line after `run:`. One that a page can do
 * becomes a link to that page.
 *
 * @type {(text: string) => Child}
 */
export function prose(text) {
  const parts = text.replace(/\brun: (modhost [^`\n]+)/g, "run `$1`").split(/`([^`\n]+)`/);
  const links = parts.map((part, index) => (index % 2 ? destinationOf(part) : undefined));
  return parts.map((part, index) => {
    const destination = links[index];
    if (destination) {
      return h(
        "a",
        { href: destination.href },
        index === 1 && !parts[0] ? sentence(destination.label) : destination.label,
      );
    }
    if (index % 2) return h("code", {}, part);
    return links[index + 1] ? part.replace(/\brun $/, "use ").replace(/\bRun $/, "Use ") : part;
  });
}

/** @type {(text: string, tone?: string) => HTMLElement} */
export const notice = (text, tone = "caution") => h("div", { class: `notice ${tone}` }, prose(sentence(text)));

/**
 * @param {unknown} error
 * @returns {HTMLElement} Its cause and its fix.
 */
export function problem(error) {
  const lines = [error instanceof Error ? error.message : String(error), error instanceof Refusal && error.hint];
  return h(
    "div",
    { class: "notice bad", role: "alert" },
    lines.map((line) => line && h("p", {}, prose(sentence(line)))),
  );
}

/**
 * @param {Child} title
 * @param {Child} subtitle
 * @param {...Child} actions
 * @returns {HTMLElement}
 */
export function heading(title, subtitle, ...actions) {
  const words = h("div", { class: "grow" }, h("h1", {}, title), subtitle && muted(subtitle));
  return h("header", { class: "heading" }, words, h("div", { class: "row" }, actions));
}

/**
 * @param {string} label
 * @param {(string | [title: Child, classes: string])[]} columns
 * @param {HTMLElement} body
 * @returns {HTMLElement} It scrolls sideways by itself, where the page is too narrow.
 */
export function table(label, columns, body) {
  const cells = columns.map((column) => {
    const [title, classes] = Array.isArray(column) ? column : [column];
    return h("th", { class: classes, scope: "col" }, title);
  });
  const whole = h("table", {}, h("thead", {}, h("tr", {}, cells)), body);
  return h("div", { class: "card flush", role: "region", ariaLabel: label, tabIndex: 0 }, whole);
}

/**
 * Runs `work` unless the control's last run is still going. It is not disabled meanwhile, which would take the
 * keyboard's place away.
 *
 * @param {HTMLElement | null} control
 * @param {() => unknown} work
 */
export async function whileBusy(control, work) {
  if (control?.ariaBusy) return;
  if (control) control.ariaBusy = control.ariaDisabled = "true";
  try {
    await work();
  } finally {
    if (control) control.ariaBusy = control.ariaDisabled = null;
  }
}

/**
 * A form that shows below itself what `submit` returns or throws.
 *
 * @param {() => Promise<Child | void>} submit
 * @param {...Child} content
 * @returns {HTMLFormElement}
 */
export function form(submit, ...content) {
  const outcome = h("div", { class: "stack outcome" });
  const element = h("form", { class: "stack" }, content, outcome);
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    void whileBusy(element.querySelector("button.primary") ?? event.submitter, async () => {
      fill(outcome);
      fill(outcome, (await submit().catch(problem)) ?? null);
      (element.querySelector("[role=alert]") ?? outcome).scrollIntoView({ block: "nearest" });
    });
  });
  return element;
}
