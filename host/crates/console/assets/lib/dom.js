// Builds elements. Text only ever becomes a text node, and the page's policy refuses every way of parsing markup.

/** @import {Child} from "../types.js" */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, unknown>} [properties] `class`, `role`, `list` and names with a hyphen are attributes.
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  // First, since a `select` takes a value only from among its options.
  fill(element, children);
  for (const [name, value] of Object.entries(properties)) {
    if (value === undefined || value === null) continue;
    if (/^(class|role|list)$|-/.test(name)) element.setAttribute(name, String(value));
    else Reflect.set(element, name, value);
  }
  return element;
}

/**
 * @param {Element} parent
 * @param {...Child} children
 */
export function fill(parent, ...children) {
  /** @type {(child: Child) => (Node | string)[]} */
  const flatten = (child) => (Array.isArray(child) ? child.flatMap(flatten) : child ? [child] : []);
  parent.replaceChildren(...flatten(children));
}

/**
 * Returns a function that draws into `parent` when its data has changed, and keeps the keyboard's place.
 *
 * @template Data
 * @param {HTMLElement} parent
 * @param {(data: Data) => Child} draw
 * @returns {(data: Data) => void}
 */
export function redrawing(parent, draw) {
  /** @type {string | null} */
  let drawn = null;
  const controls = () =>
    /** @type {HTMLElement[]} */ ([...parent.querySelectorAll("a, button, input, select, summary")]);
  /** @type {(control: HTMLElement) => string | null} */
  const nameOf = (control) => control.dataset.place ?? control.ariaLabel ?? control.textContent;
  return (data) => {
    const next = JSON.stringify([data]);
    if (next === drawn) return;
    const focused = controls().find((control) => control === document.activeElement);
    drawn = next;
    fill(parent, draw(data));
    if (focused) (controls().find((control) => nameOf(control) === nameOf(focused)) ?? controls()[0])?.focus();
  };
}

/**
 * Gives `parent` these children. Those that stay are not moved, which would take the keyboard's place away.
 *
 * @param {Element} parent
 * @param {Element[]} nodes
 */
export function arrange(parent, nodes) {
  for (const old of [...parent.children]) if (!nodes.includes(old)) old.remove();
  nodes.forEach((node, at) => parent.children[at] === node || parent.insertBefore(node, parent.children[at] ?? null));
}

let lastId = 0;

/**
 * A control with its label and its help.
 *
 * @param {Child} label
 * @param {HTMLElement} control
 * @param {Child} [help]
 * @returns {HTMLElement}
 */
export function field(label, control, help) {
  control.id = `field-${++lastId}`;
  const note = help ? h("p", { class: "settings-help", id: `${control.id}-help` }, help) : null;
  if (note) control.setAttribute("aria-describedby", note.id);
  return control instanceof HTMLInputElement && control.type === "checkbox"
    ? h("div", { class: "field" }, h("label", { class: "check" }, control, label), note)
    : h("div", { class: "field" }, h("label", { htmlFor: control.id }, label), control, note);
}

/**
 * @param {[value: string, label: string][]} choices
 * @param {Record<string, unknown>} [properties]
 * @returns {HTMLSelectElement}
 */
export function select(choices, properties) {
  return h(
    "select",
    properties,
    choices.map(([value, label]) => h("option", { value }, label)),
  );
}

/**
 * Leaves out those with no value.
 *
 * @param {[string, Child][]} pairs
 * @returns {HTMLElement}
 */
export function facts(pairs) {
  return h(
    "dl",
    { class: "facts" },
    pairs.map(([name, value]) => value && [h("dt", {}, name), h("dd", {}, value)]),
  );
}
