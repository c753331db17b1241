// Making elements. Agents wrote what is shown, so text only ever goes in as text.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {object} properties
 * @param {...(Node | string | false)} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child !== false));
  return made;
}

/** @type {(...words: (Node | string)[]) => HTMLElement} */
export const help = (...words) => element("p", { className: "settings-help" }, ...words);

/** @type {(text: string, tone?: string) => HTMLElement} */
export const badge = (text, tone = "") => element("span", { className: `badge ${tone}` }, text);

/** @type {(title: string, ...children: Node[]) => HTMLElement} */
export const section = (title, ...children) =>
  element("section", { className: "setting-section", ariaLabel: title }, element("h2", {}, title), ...children);

/** Waited for, so that nothing is drawn unstyled. */
export function loadStyles() {
  const href = new URL("./styles.css", import.meta.url).href;
  return new Promise((onload, reject) => {
    const onerror = () => reject(new Error("its style sheet did not load"));
    document.head.append(element("link", { rel: "stylesheet", href, onload, onerror }));
  });
}
