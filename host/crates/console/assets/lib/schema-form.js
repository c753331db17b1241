// Controls for a value that a JSON Schema describes. The host checks the value; what no control fits is typed as JSON.

import { field, h, select } from "./dom.js";

/** @import {Schema} from "../types.js" */

const MAX_DEPTH = 3;

/**
 * @typedef {object} Editor
 * @property {HTMLElement} node
 * @property {() => string | undefined} json The value as JSON text, so that no digit is lost, or nothing if it is blank.
 */

/**
 * @typedef {object} Subject
 * @property {string} name
 * @property {unknown} [value]
 * @property {boolean} [isRequired]
 * @property {Schema} [root] What `$ref` points into.
 * @property {number} [depth]
 */

/**
 * @param {Schema} declared
 * @param {Subject} subject
 * @returns {Editor}
 */
export function editor(declared, { name, value, isRequired, root = declared, depth = 0 }) {
  const schema = simplify(declared, root);
  const title = typeof schema.title === "string" ? schema.title : name;
  const label = [title, isRequired && h("span", { class: "muted" }, " (required)")];
  const help = typeof schema.description === "string" ? schema.description : null;
  const shown = value === undefined ? schema.default : value;
  if (schema.type === "object" && schema.properties && depth < MAX_DEPTH && hasOnlyDeclared(shown, schema)) {
    const members = objectEditor(schema, { value: shown, root, depth: depth + 1, isOptional: !isRequired });
    const legend = [h("legend", {}, label), help && h("p", { class: "settings-help" }, help)];
    return { node: h("fieldset", { class: "stack" }, legend, members.node), json: members.json };
  }
  const { control, json, note } = controlFor(schema, shown ?? undefined, title, Boolean(isRequired));
  return { node: field(label, control, [help, note].filter(Boolean).join(" ")), json };
}

/**
 * @param {Schema} declared
 * @param {{value?: any, root?: Schema, depth?: number, isOptional?: boolean}} [subject]
 * @returns {Editor} One editor for each property.
 */
export function objectEditor(declared, { value, root = declared, depth = 0, isOptional } = {}) {
  const schema = simplify(declared, root);
  const members = Object.entries(schema.properties ?? {}).map(([name, property]) => {
    const isRequired = !isOptional && Array.isArray(schema.required) && schema.required.includes(name);
    const own = value && Object.hasOwn(value, name) ? value[name] : undefined;
    return { name, ...editor(property, { name, value: own, isRequired, root, depth }) };
  });
  const written = () => {
    const filled = members
      .map(({ name, json }) => [JSON.stringify(name), json()])
      .filter(([, text]) => text !== undefined);
    return isOptional && !filled.length ? undefined : `{${filled.map((pair) => pair.join(":")).join(",")}}`;
  };
  // Its members' defaults alone must not bring an optional object into being.
  const untouched = isOptional && (value === undefined || value === null) ? written() : undefined;
  const json = () => (written() === untouched ? undefined : written());
  return {
    node: h(
      "div",
      { class: "stack" },
      members.map(({ node }) => node),
    ),
    json,
  };
}

/**
 * @param {string} title
 * @param {unknown} value
 * @returns {{control: HTMLTextAreaElement, json: Editor["json"]}}
 */
export function jsonControl(title, value) {
  const text = JSON.stringify(value, null, 2) ?? "";
  const control = h("textarea", { class: "mono", value: text, rows: rowsFor(text), spellcheck: false });
  const json = () => {
    try {
      if (control.value.trim()) JSON.parse(control.value);
    } catch (error) {
      throw new Error(`${title} is not valid JSON: ${/** @type {Error} */ (error).message}`, { cause: error });
    }
    return control.value.trim() || undefined;
  };
  return { control, json };
}

/**
 * @param {Schema} schema
 * @param {any} value
 * @param {string} title
 * @param {boolean} isRequired
 * @returns {{control: HTMLElement, json: Editor["json"], note?: string}}
 */
function controlFor(schema, value, title, isRequired) {
  const [text, isBlank] = [JSON.stringify(value), value === undefined];
  const choices = choicesOf(schema, isBlank && !isRequired);
  if (choices && (isBlank || choices.some(([choice]) => choice === text))) {
    const control = select(isBlank ? [["", isRequired ? "Choose one" : "Not set"], ...choices] : choices, {
      value: text ?? "",
    });
    return { control, json: () => control.value || undefined };
  }
  if (schema.type === "boolean" && (isBlank || typeof value === "boolean")) {
    const control = h("input", { type: "checkbox", checked: value === true });
    return { control, json: () => String(control.checked) };
  }
  if ((schema.type === "integer" || schema.type === "number") && (isBlank || /^-?\d/.test(text))) {
    const limits = { min: schema.minimum, max: schema.maximum, step: schema.type === "integer" ? 1 : "any" };
    const control = h("input", { type: "number", value: text, ...limits });
    // A browser also takes `007` and `.5`, which JSON does not.
    const json = () => control.value.replace(/^(-?)0*(?=\d)/, "$1").replace(/^(-?)\./, "$10.") || undefined;
    return { control, json };
  }
  if (schema.type === "string" && (isBlank || typeof value === "string")) {
    const isLong = /[\r\n]/.test(value ?? "") || schema.contentMediaType || schema.maxLength > 500;
    const control = isLong ? h("textarea", { value, rows: rowsFor(value ?? "") }) : h("input", { value });
    // Where blank would bring a default back, it stands for empty text.
    const keepsBlank = schema.default !== undefined && schema.default !== null;
    return { control, json: () => (control.value || keepsBlank ? JSON.stringify(control.value) : undefined) };
  }
  /** @type {(item: unknown) => boolean} */
  const isLine = (item) => typeof item === "string" && /^[^\r\n]+$/.test(item);
  if (
    schema.type === "array" &&
    schema.items?.type === "string" &&
    (isBlank || (Array.isArray(value) && value.every(isLine)))
  ) {
    const lines = (value ?? []).join("\n");
    const control = h("textarea", { value: lines, rows: rowsFor(lines) });
    const json = () =>
      control.value || isRequired || !isBlank ? JSON.stringify(control.value.split("\n").filter(Boolean)) : undefined;
    return { control, json, note: "One on each line." };
  }
  return { ...jsonControl(title, value), note: "Write it as JSON." };
}

/**
 * @param {Schema} schema
 * @param {boolean} mayStayUnset A checkbox cannot say that.
 * @returns {[json: string, label: string][] | undefined}
 */
function choicesOf(schema, mayStayUnset) {
  const variants = schema.oneOf ?? schema.anyOf;
  /** @type {(value: unknown, title?: unknown) => [string, string]} */
  const choice = (value, title = value) => [
    JSON.stringify(value),
    typeof title === "string" ? title : JSON.stringify(title),
  ];
  if (Array.isArray(schema.enum)) return schema.enum.map((value) => choice(value));
  if (Array.isArray(variants) && variants.every((variant) => variant?.const !== undefined)) {
    return variants.map((variant) => choice(variant.const, variant.title));
  }
  return schema.type === "boolean" && mayStayUnset ? [choice(true, "Yes"), choice(false, "No")] : undefined;
}

/**
 * Follows references, and takes "or null" away.
 *
 * @param {Schema} declared
 * @param {Schema} root
 * @returns {Schema}
 */
function simplify(declared, root) {
  let schema = { ...declared };
  for (let step = 0; step < 8; step++) {
    const { $ref, allOf, anyOf, ...rest } = schema;
    const others = [allOf ?? anyOf ?? []].flat().filter((variant) => variant?.type !== "null");
    if (typeof $ref === "string" && $ref.startsWith("#/")) {
      schema = {
        ...$ref
          .split("/")
          .slice(1)
          .reduce((part, name) => part?.[name], root),
        ...rest,
      };
    } else if (others.length === 1) schema = { ...others[0], ...rest };
    else break;
  }
  const types = [schema.type].flat().filter((type) => type !== "null");
  return { ...schema, type: types.length === 1 ? types[0] : undefined };
}

/** @type {(value: unknown, schema: Schema) => boolean} */
const hasOnlyDeclared = (value, schema) =>
  value === undefined ||
  (typeof value === "object" && Object.keys(value ?? {}).every((name) => Object.hasOwn(schema.properties, name)));

/** @type {(text: string) => number} */
const rowsFor = (text) => Math.min(14, Math.max(3, text.split("\n").length));
