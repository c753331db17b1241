// The settings slot: its sections, its two panes, its entity selector and its draft.

import { fill, h, redrawing, select } from "../lib/dom.js";
import { declaredSection, hasContent } from "./declarative.js";
import { mount, showError } from "./mount.js";

/** @import {Progress, Section} from "./declarative.js" */
/** @import {Link} from "./link.js" */

/** @typedef {{dirty?: boolean, busy?: boolean, save?: () => unknown, discard?: () => unknown}} Draft */

/**
 * @typedef {object} Selector
 * @property {string} label
 * @property {{id: string, label?: string, name?: string}[]} items
 * @property {string} [selectedId]
 * @property {(id: string) => unknown} onSelect
 * @property {string} [addLabel]
 * @property {() => unknown} [onAdd]
 */

/**
 * @param {Record<string, any>} module
 * @param {{api: Link["api"], agents: object[]}} context
 * @param {HTMLElement} root
 * @param {Link} link
 */
export async function runSettings(module, context, root, link) {
  const [tabs, selector, panes] = [
    h("nav", { class: "tabs", ariaLabel: "Sections" }),
    h("div", { class: "row" }),
    h("div", { class: "panes" }),
  ];
  const [bar, feedback] = [h("div", { class: "row draft" }), h("p", { class: "settings-help", role: "status" })];
  /** @type {Draft | null} */
  let draft = null;
  let [sections, leave, visit] = [await readSections(module, context), () => /** @type {unknown} */ (undefined), 0];

  const drawTabs = redrawing(tabs, (/** @type {{ids: string[][], current: string}} */ { ids, current }) =>
    ids.map(([id, label]) =>
      h("button", { ariaCurrent: id === current ? "page" : null, onclick: () => navigateSection(id) }, label),
    ),
  );
  const drawBar = redrawing(bar, (/** @type {Draft} */ { dirty, busy }) => {
    /** @type {(label: string, verb: "save" | "discard", tone?: string) => HTMLElement} */
    const action = (label, verb, tone) =>
      h("button", { class: tone, ariaDisabled: String(busy), onclick: () => busy || draft?.[verb]?.() }, label);
    return (
      (dirty || busy) && [
        action("Save", "save", "primary"),
        action("Discard", "discard"),
        h("span", { class: "muted" }, busy ? "Saving…" : "Not saved yet"),
      ]
    );
  });

  /** @param {Draft | null} next */
  function setDraft(next) {
    draft = next;
    drawBar({ dirty: Boolean(next?.dirty && next.save), busy: Boolean(next?.busy) });
    link.tellOfDraft(Boolean(next?.dirty));
  }

  /** @type {(proceed: () => unknown) => Promise<boolean>} */
  async function navigate(proceed) {
    const question = {
      title: "Discard your changes?",
      message: "They have not been saved.",
      confirmLabel: "Discard",
      tone: "danger",
    };
    if (draft?.busy || (draft?.dirty && !(await link.confirm(question)))) return false;
    if (draft?.dirty) await draft.discard?.();
    await proceed();
    return true;
  }

  /** @type {(id: string) => Promise<boolean>} */
  const navigateSection = (id) => navigate(() => show(id));

  /** @param {Selector | null} entities */
  function setEntitySelector(entities) {
    if (!entities) return fill(selector);
    const { label, items, selectedId = "", onSelect, addLabel = "Add", onAdd } = entities;
    const hadFocus = selector.contains(document.activeElement);
    const chooser = select(
      items.map((item) => [item.id, item.label ?? item.name ?? item.id]),
      { value: selectedId },
    );
    chooser.onchange = async () => (await navigate(() => onSelect(chooser.value))) || (chooser.value = selectedId);
    fill(
      selector,
      h("label", { class: "check" }, label, chooser),
      onAdd && h("button", { onclick: () => navigate(onAdd) }, addLabel),
    );
    if (hadFocus) chooser.focus();
  }

  /**
   * @param {string} id
   * @param {Progress} [progress]
   */
  async function show(id, progress) {
    const [section, thisVisit, leaving] = [sections.find((each) => each.id === id) ?? sections[0], ++visit, leave];
    leave = () => {};
    await leaving();
    // New panes and guarded setters, so that a section that is slow to mount cannot draw over the next one.
    const [primary, overflow] = [h("div", { class: "stack" }), h("div", { class: "stack" })];
    /** @type {<T>(set: (value: T) => void) => (value: T) => void} */
    const whileCurrent = (set) => (value) => void (visit === thisVisit && set(value));
    drawTabs({ ids: sections.map((each) => [each.id, each.label]), current: section.id });
    [tabs.hidden, feedback.textContent] = [sections.length < 2, ""];
    setDraft(null);
    setEntitySelector(null);
    fill(panes, primary, overflow);
    if (hasContent(section) || !module.mountSettings) {
      /** @type {(action: string, values: object) => Promise<void>} */
      const act = async (action, values) => {
        if (!module.handleSettingsAction) throw new Error("The mod's module exports no function handleSettingsAction.");
        await module.handleSettingsAction(action, values);
      };
      /** @param {() => Progress} progress */
      const conclude = async (progress) => {
        // What it saved may have changed its lists.
        if (module.createSettingsContribution) sections = await readSections(module, context);
        if (visit !== thisVisit) return;
        if (module.createSettingsContribution) await show(section.id, progress());
        feedback.textContent = "Done.";
      };
      const onDraft = whileCurrent((/** @type {boolean} */ dirty) => {
        setDraft({ dirty });
        if (dirty) feedback.textContent = "";
      });
      const place = { primary, overflow, act, conclude, confirm: link.confirm, onDraft };
      return declaredSection(section, place, section.id === id ? progress : undefined);
    }
    const mounted = await mount(module, "mountSettings", {
      ...context,
      section: section.id,
      primary: surface(primary),
      overflow: surface(overflow),
      navigate,
      navigateSection,
      setDraft: whileCurrent(setDraft),
      setEntitySelector: whileCurrent(setEntitySelector),
    }).catch((error) => showError(error));
    if (visit === thisVisit) leave = mounted?.unmount ?? leave;
    else await mounted?.unmount();
  }

  root.className = "stack";
  fill(root, tabs, selector, panes, feedback, bar);
  await show(sections[0].id);
}

/**
 * @param {Record<string, any>} module
 * @param {object} context
 * @returns {Promise<Section[]>}
 */
async function readSections(module, context) {
  const declared = module.createSettingsContribution
    ? await module.createSettingsContribution(context)
    : module.settingsContribution;
  const sections = declared?.sections ?? module.settingsSections;
  if (
    !Array.isArray(sections) ||
    !sections.length ||
    !sections.every((each) => typeof each?.id === "string" && typeof each.label === "string")
  ) {
    throw new Error(
      "its module must export settingsSections, or a settings contribution, with an id and a label for each section",
    );
  }
  if (!declared && !module.mountSettings) throw new Error("its module exports no function mountSettings");
  return sections;
}

/** @param {HTMLElement} pane */
const surface = (pane) => ({
  replace: (/** @type {Node | Node[]} */ content) => pane.replaceChildren(...[content].flat()),
  replaceChildren: (/** @type {Node[]} */ ...content) => pane.replaceChildren(...content),
  clear: () => pane.replaceChildren(),
});
